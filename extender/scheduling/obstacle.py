"""Why a pod can't use a node, as data."""

from typing import NamedTuple


class Obstacle(NamedTuple):
    rule: str  # a fixed name, for programs
    reason: str  # the same for every node that fails in this way, so that they can be grouped
    detail: str = ""  # this node's numbers
    holders: tuple[str, ...] = ()  # the pods or DaemonSets in the way, as namespace/name
    resource: str | None = None
    short: int | None = None  # how much more of `resource` the pod needs
