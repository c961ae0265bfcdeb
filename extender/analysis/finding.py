"""One fault that an audit has found."""

from typing import NamedTuple


class Finding(NamedTuple):
    kind: str
    message: str
    causes: tuple[str, ...] = ()
    nodes: tuple[str, ...] = ()
    daemon_sets: tuple[str, ...] = ()
    pods: tuple[str, ...] = ()
