"""The waiting pods that room is made for, and what would keep them waiting however much room there was."""

from collections.abc import Iterable
from typing import NamedTuple

from extender.disruption.goals.start_pod import is_waiting
from extender.disruption.plan import Stuck
from extender.disruption.search import unchecked_of
from extender.model.membership import GangMark
from extender.model.owners import belongs_to
from extender.model.pod import Pod
from extender.model.resources import is_extended
from extender.model.shapes import GATE
from extender.model.units import counted
from extender.state.cluster import Cluster

GANG = "Gang"
MOST_PODS = 256


class Subject(NamedTuple):
    """A pod, a workload or a gang."""

    kind: str
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}"

    def pods(self, cluster: Cluster) -> list[Pod]:
        return [pod for pod in cluster.pods_in(self.namespace) if self._has(cluster, pod)]

    def _has(self, cluster: Cluster, pod: Pod) -> bool:
        if self.kind == GANG:
            return (gang := gang_of(cluster, pod)) is not None and gang[1] == self.name
        return pod.name == self.name if self.kind == "Pod" else belongs_to(pod, self.kind, self.name)


class Claimants(NamedTuple):
    pods: list[Pod]  # The oldest comes first. Of a gang, these are the members that it can't start without.
    least: int = 1  # Room for fewer would be of no use.
    gang: str | None = None


def claimants_of(cluster: Cluster, subject: Subject) -> Claimants:
    """A member stands for its whole gang. Raises Stuck if room is not what the pods lack."""
    named = subject.pods(cluster)
    found = Claimants(_in_order(named))
    gangs = {gang_of(cluster, pod) for pod in found.pods or named[:1]}
    if len(gangs) > 1:
        names = ", ".join(sorted(f"gang/{each[1]}" for each in gangs if each)[:3])
        raise Stuck("its waiting pods are not all in the same gang", f"name one pod or gang, such as {names}")
    if gang := next(iter(gangs), None):
        members = [pod for pod in cluster.pods_in(subject.namespace) if gang_of(cluster, pod) == gang]
        found = _of_gang(cluster, gang[1], members) or found
    for pod in found.pods:
        _check(cluster, pod)
    return found


def gang_of(cluster: Cluster, pod: Pod) -> tuple[str, str] | None:
    """The tool and the name."""
    mark = _mark_of(cluster, pod)
    return None if mark is None else (mark.tool, mark.name or pod.app_id)


def starts_as_one(cluster: Cluster, pod: Pod) -> bool:
    """Whether Berth holds the pod back until all of its gang have room."""
    gang = cluster.waiting.gangs.get(cluster.waiting.gang_key_of(pod) or ("", "", ""))
    return not cluster.policy.is_stock and gang is not None and gang.terms is not None and not gang.placed


def size_of(pod: Pod) -> tuple[int, int, int]:
    requests = pod.footprint.requests
    extended = sum(amount for name, amount in requests.items() if is_extended(name))
    return extended, requests.get("cpu", 0), requests.get("memory", 0)


def _mark_of(cluster: Cluster, pod: Pod) -> GangMark | None:
    """A stock scheduler knows no gangs, but room for a part of one is of no use there either."""
    return next(iter(pod.membership.gangs), None) if cluster.policy.is_stock else cluster.waiting.mark_of(pod)


def _of_gang(cluster: Cluster, name: str, members: list[Pod]) -> Claimants | None:
    marked = [(pod, mark) for pod in members if not pod.terminating and (mark := _mark_of(cluster, pod))]
    if not marked or (terms := cluster.waiting.terms_stated_by(marked)) is None:
        return None
    if isinstance(terms, str):
        raise Stuck(f"gang {name} can't start: {terms}", "correct that")
    needed: list[Pod] = []
    for group in terms.groups:
        own = [pod for pod, mark in marked if group.name in (None, mark.task_group)]
        lacking, waiting = max(group.minimum - sum(map(_runs, own)), 0), _in_order(own)
        if lacking > len(waiting):
            of = f" of {group.name}" if group.name else ""
            exist = group.minimum - lacking + len(waiting)
            reason = f"gang {name} needs {counted(group.minimum, 'member')}{of}, and only {exist:,} exist"
            raise Stuck(reason, "run this again once they all do")
        needed += waiting[:lacking]
    if len(needed) > MOST_PODS:
        reason = f"gang {name} needs room for {len(needed):,} pods, and the limit is {MOST_PODS}"
        raise Stuck(reason, "empty some nodes with `berth drain`")
    return Claimants(_in_order(needed), len(needed), name) if needed else None


def _runs(pod: Pod) -> bool:
    return pod.node is not None and not pod.state.finished


def _in_order(pods: Iterable[Pod]) -> list[Pod]:
    return sorted(filter(is_waiting, pods), key=lambda pod: (-pod.priority, pod.created, pod.name))


def _check(cluster: Cluster, pod: Pod) -> None:
    if gates := [each for each in pod.gates if each != GATE or cluster.policy.is_stock]:
        raise Stuck(f"{pod.key} is held by the scheduling gate {gates[0]}", "have its owner lift that first")
    if pod.nominated:
        reason = f"the scheduler is already making room for {pod.key} on {pod.nominated}"
        raise Stuck(reason, "wait for that", transient=True)
    if unchecked := unchecked_of(cluster, pod):
        reason = f"{pod.key} uses {unchecked}, so Berth can't tell whether it would start"
        raise Stuck(reason, f"see `berth explain {pod.key}`")
