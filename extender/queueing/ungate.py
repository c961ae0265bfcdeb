"""Which gates to lift next."""

import logging
from collections import Counter
from collections.abc import Container, Hashable, Iterable
from itertools import islice

from extender.model.pod import Pod
from extender.model.shapes import GATE
from extender.queueing.cycle import AdmissionCycle, Admitted
from extender.queueing.gang_placement import Shortages
from extender.queueing.gangs import for_gang
from extender.queueing.pod_sets import PodSet
from extender.queueing.pods_ahead import can_be_counted_on
from extender.queueing.running import AdmissionTimer, resume_gang
from extender.queueing.steering import steered_pods
from extender.scheduling.placement import find_node
from extender.state.cluster import Cluster
from extender.state.placeholders import Placeholder, PlaceholderCause
from extender.state.queues.classes import (
    ClassKey,
    EquivalenceClass,
    Path,
    Rank,
    Standing,
    size_and_constraints,
)
from extender_core.ledger import Plane

# An ungated pod has a placeholder until it is bound, or for this long.
PLACEHOLDER_SECONDS = 30
# kube-scheduler has usually placed an ungated pod by now, if it is going to.
PLACING_SECONDS = 3
# A pod whose patch is refused, or that Berth fails on, stands aside for this long so that others can go.
SET_ASIDE_SECONDS = 30.0

_Asked = dict[Path, tuple[ClassKey, str]]  # the last pod that a cycle looked at in each queue

log = logging.getLogger(__name__)


def pods_to_ungate(
    cluster: Cluster, timer: AdmissionTimer, most: int, set_aside: dict[str, float] | None = None
) -> list[Pod]:
    """Returns about `most` gated pods, and counts them as admitted. A gang is never divided.

    Each has the node affinity that its patch is to write.
    `set_aside` says until when each pod stands aside, by UID. It gains the pods that raise an error.
    """
    set_aside = {} if set_aside is None else set_aside
    if cluster.policy.mode == "shadow":
        return _ungate_any(cluster, most, set_aside)
    _move_displaced_placeholders(cluster)
    cycle, ungated = _run_past_failures(cluster, most, set_aside), list[Pod]()
    starting = [admitted for admitted in cycle if admitted.starts]
    timer.note([admitted for admitted in starting if not any(each.pod.gates for each in admitted.plan)])
    kept_nodes: set[str] = set()
    for admitted in cycle:
        if not admitted.starts:
            kept_nodes.update(each.node for each in admitted.plan if each.node)
            continue
        ungated += steered_pods(cluster, admitted, kept_nodes)
        gated = [each for each in admitted.plan if each.pod.gates]
        for pod, node, *_ in gated:
            cluster.take_placeholder(pod, node)
            cluster.waiting.set_ungated(pod.uid, cluster.unix_time())
            _keep_node(cluster, pod, node)
        if gated and admitted.terms:
            rest = [each for each in admitted.plan if not each.pod.gates]
            for placeholder in for_gang(cluster, rest, gated[0].pod, admitted.terms):
                cluster.placeholders.add(placeholder)
            cluster.placeholders.granted.update(filter(None, [admitted.key.gang]))
    return ungated


def resume_ungated(cluster: Cluster) -> None:
    """Keep nodes for the pods that an earlier process ungated, and that are not bound yet."""
    for gang in list(cluster.waiting.gangs.values()):
        resume_gang(cluster, gang)
    for pod, *_ in [each for each in cluster.waiting.entries.values() if each.pod_class]:
        is_unkept = cluster.waiting.is_admitted(pod) and pod.uid not in cluster.placeholders.items
        if is_unkept and (node := _node_for(cluster, pod)):
            _keep_node(cluster, pod, node)


def _ungate_any(cluster: Cluster, most: int, set_aside: Container[str]) -> list[Pod]:
    """This includes the pods that have another tool's gate too."""
    gated = (
        pod for pod in cluster.pods.values() if GATE in pod.gates and not cluster.waiting.is_admitted(pod)
    )
    pods = list(islice((pod for pod in gated if pod.uid not in set_aside), most))
    for pod in pods:
        cluster.waiting.set_ungated(pod.uid, cluster.unix_time())
    return pods


def _keep_node(cluster: Cluster, pod: Pod, node: str | None) -> None:
    deadline = cluster.clock() + PLACEHOLDER_SECONDS
    cluster.placeholders.add(Placeholder(pod, node, PlaceholderCause.LIFTED_GATE, deadline))


def _move_displaced_placeholders(cluster: Cluster) -> None:
    """kube-scheduler may put a pod on another's placeholder. That one will then take room elsewhere."""
    placeholders, column = cluster.placeholders, cluster.ledger.column
    for placeholder in [each for each in placeholders.items.values() if each.node]:
        row = cluster.ledger.row(placeholder.node or "")
        # A resource that the node doesn't list is not counted there.
        if cluster.devices.is_displaced(placeholder.pod) or any(
            0
            < column(Plane.ALLOCATABLE, name)[row]
            < placeholders.requests[name][row] + column(Plane.REQUESTED, name)[row]
            for name in placeholder.pod.footprint.requests
        ):
            placeholders.add(
                placeholder._replace(node=_node_for(cluster, placeholder.pod) or placeholder.node)
            )


def _node_for(cluster: Cluster, pod: Pod) -> str | None:
    try:
        return find_node(cluster, pod)
    except Exception:
        log.exception("could not find a node for pod %.320s", pod.key)
        return None


def _run_past_failures(cluster: Cluster, most: int, set_aside: dict[str, float]) -> list[Admitted]:
    """An error costs only the pod that raises it, or its class once two of its pods have."""
    failed: set[Hashable] = set()
    while True:
        asked: _Asked = {}
        try:
            return _run_cycle(cluster, most, set_aside, list(cluster.waiting.queues), asked)
        except Exception:
            if not asked:
                raise
            log.exception("could not admit a gated pod, so it stands aside")
        # Any queue's head may be to blame. In a cycle of one queue, it is the last pod that was looked at.
        blamed: set[tuple[ClassKey, str]] = set()
        for path in asked:
            alone: _Asked = {}
            try:
                _run_cycle(cluster, most, set_aside, [path], alone)
            except Exception:
                blamed.update(list(alone.values())[-1:])
        for key, uid in blamed or asked.values():
            entries = cluster.waiting.entries if key in failed else {}
            alike = [other for other, each in entries.items() if each.pod_class and each.pod_class.key == key]
            set_aside.update(dict.fromkeys((uid, *alike), cluster.clock() + SET_ASIDE_SECONDS))
            failed.add(key)


def _run_cycle(
    cluster: Cluster, most: int, set_aside: Container[str], paths: list[Path], asked: _Asked
) -> list[Admitted]:
    waiting, found, pods = cluster.waiting, [], 0
    schedulers = set(waiting.gated)

    def takes_part(pod_class: EquivalenceClass, rank: Rank) -> bool:
        if rank.uid not in set_aside:
            asked.pop(pod_class.key.path, None)
            asked[pod_class.key.path] = pod_class.key, rank.uid
        # A pod without a gate keeps its place too, if gated pods use its scheduler and that has tried it.
        if (key := pod_class.key).standing is Standing.GATED:
            return True
        return key.scheduler in schedulers and can_be_counted_on(pod_class) and not waiting.is_absent(key)

    unbound = _JustUngated(cluster)
    with cluster.fork():
        cycle = AdmissionCycle(cluster, takes_part, stand_aside=set_aside).run(paths)
        for admitted in cycle:
            if not admitted.starts:
                found.append(admitted)
                continue
            if unbound.could_clash_with(admitted.plan):
                break
            unbound.add(each.pod for each in admitted.plan if each.node and each.pod.gates)
            found.append(admitted)
            if (pods := pods + len(admitted.plan)) >= most:
                break
    return found


class _JustUngated:
    """Pods that kube-scheduler is about to place, on nodes that may not be the ones planned for them."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._shortages = cluster, Shortages(cluster)
        self._classes: Counter[Hashable] = Counter()
        self._has_gang = False
        recent = cluster.clock() + PLACEHOLDER_SECONDS - PLACING_SECONDS
        kept = (each for each in cluster.placeholders.items.values() if each.node and each.deadline > recent)
        self.add(each.pod for each in kept if each.cause is PlaceholderCause.LIFTED_GATE)

    def add(self, pods: Iterable[Pod]) -> None:
        for pod in pods:
            self._classes[size_and_constraints(pod)] += 1
            self._has_gang = self._has_gang or self._cluster.waiting.mark_of(pod) is not None

    def could_clash_with(self, plan: list[Placeholder]) -> bool:
        """Whether a pod that was just ungated could land on the nodes that the plan needs.

        Pods that are alike never clash, because they can swap nodes.
        """
        pod, classes = plan[0].pod, {size_and_constraints(each.pod) for each in plan}
        if not (self._classes and plan[0].node) or len(classes | self._classes.keys()) == 1:
            return False
        if self._has_gang or len(plan) > 1:
            return True
        # Each of the others could spoil one place that this pod might take.
        others = self._classes.total() - self._classes[size_and_constraints(pod)]
        return self._shortages.lacks_room(PodSet(pod, others, None))
