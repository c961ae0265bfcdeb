"""Which of many waiting pods could preempt. The core rules out most nodes, so that few need a trial."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import groupby
from operator import attrgetter

from extender.disruption.preemption import find_preemption, is_kept_out_of_reservations, resolvable_nodes
from extender.model.pod import SYSTEM_CRITICAL, Pod
from extender.scheduling.evaluator import evaluate_some, without_own_room
from extender.scheduling.rule import Rule, Scope
from extender.scheduling.upstream.inter_pod_affinity import PodAffinity
from extender.scheduling.upstream.node_resources_fit import NO_ROOM, amounts_on_nodes
from extender.scheduling.upstream.pod_topology_spread import PodTopologySpread
from extender.state.cluster import Cluster
from extender_core.column import Column
from extender_core.fit import NodeLimit, fit
from extender_core.ledger import Plane
from extender_core.offer import Offer, Verdict

_FIRST_TRIALS = 8
_PRIORITY = attrgetter("priority")


def preemptors(cluster: Cluster, pods: list[Pod]) -> set[str]:
    """The UIDs of the unplaced pods for which there are victims."""

    def has_victims(pod: Pod, nodes: list[str]) -> bool:
        return bool(nodes and find_preemption(cluster, pod, Offer.of(cluster.ledger, nodes), most=1))

    pinned = {pod.uid: node for pod in pods if pod.daemon_set and (node := pod.constraints.pinned_to)}
    found = {pod.uid for pod in pods if pod.uid in pinned and has_victims(pod, [pinned[pod.uid]])}
    undecided = []
    for pod, offer in _with_room_by_sums(cluster, [pod for pod in pods if pod.uid not in pinned]):
        nodes = _likely_nodes(cluster, pod, offer)
        if has_victims(pod, nodes[:_FIRST_TRIALS]):
            found.add(pod.uid)
        elif rest := nodes[_FIRST_TRIALS:]:
            undecided.append((pod, rest))
    narrowed = _without_the_outranked(cluster, undecided)
    return found | {pod.uid for pod, nodes in narrowed if has_victims(pod, nodes)}


def _with_room_by_sums(cluster: Cluster, pods: list[Pod]) -> Iterator[tuple[Pod, Offer]]:
    """Each pod that outranks any, with the nodes that would have room for it if all those were gone."""
    lowest = min(cluster.placed.priorities, default=0)
    pods = sorted((pod for pod in pods if pod.priority > lowest), key=_PRIORITY)
    for is_kept_out, alike in groupby(pods, key=partial(is_kept_out_of_reservations, cluster)):
        staying = _Staying(cluster, with_reservations=is_kept_out)
        for pod in alike:
            staying.evict_below(pod.priority)
            offer = Offer.of_all(cluster.ledger)
            fit(offer, [staying.limit(*each) for each in amounts_on_nodes(cluster, pod) if each[1]])
            yield pod, offer.survivors()


class _Staying:
    """What stays taken on each node while ever more of its pods are evicted."""

    def __init__(self, cluster: Cluster, *, with_reservations: bool) -> None:
        self._cluster, self._with_reservations = cluster, with_reservations
        self._bound = sorted((pod for pod in cluster.pods.values() if pod.node), key=_PRIORITY, reverse=True)
        self._taken: dict[str, Column] = defaultdict(Column)
        for node in cluster.nodes:
            for name, amount in cluster.ledger.read(Plane.REQUESTED, node).items():
                self._taken[name][cluster.ledger.row(node)] = max(amount, 0)

    def evict_below(self, priority: int) -> None:
        cluster = self._cluster
        while self._bound and self._bound[-1].priority < priority:
            pod = self._bound.pop()
            if pod.daemon_set and self._with_reservations and cluster.reservations.kept_after(pod):
                continue
            row = cluster.ledger.row(pod.node or "")
            for name, amount in pod.footprint.requests.items():
                self._taken[name][row] = max(self._taken[name][row] - amount, 0)

    def limit(self, name: str, amount: int) -> NodeLimit:
        allocatable = self._cluster.ledger.column(Plane.ALLOCATABLE, name)
        return NodeLimit(NO_ROOM, name, amount, allocatable, self._taken[name])


def _likely_nodes(cluster: Cluster, pod: Pod, offer: Offer) -> list[str]:
    # No eviction brings a pod the neighbours that it wants, and only kube-scheduler's refusals begin one.
    lasting = evaluate_some(
        cluster, pod, lambda r: r.reads_only_the_node or isinstance(r, PodAffinity), offer
    )
    offer = evaluate_some(cluster, pod, lambda rule: rule.scope > Scope.POLICY, lasting.survivors())
    refused = offer.names(Verdict.CONTESTED, Verdict.REFUSED)
    return sorted(resolvable_nodes(cluster, pod, refused)) if refused else []


def _without_the_outranked(
    cluster: Cluster, cases: list[tuple[Pod, list[str]]]
) -> list[tuple[Pod, list[str]]]:
    """Narrows each pod's nodes to those that could take it if all the pods that it outranks were gone."""
    nodes = {node for _, each in cases for node in each}
    bound = [each for node in nodes for each in cluster.placed.on(node) if each.node]
    bound.sort(key=_PRIORITY, reverse=True)
    narrowed, namespaces = [], set()
    with cluster.fork():
        # A placeholder may give way to the pod, which only a trial can tell.
        for uid in list(cluster.placeholders.items):
            cluster.placeholders.drop(uid)
        for pod, own in sorted(cases, key=lambda each: each[0].priority):
            while bound and bound[-1].priority < pod.priority:
                namespaces.add(bound[-1].namespace)
                cluster.remove_pod(bound.pop().uid)
            only = partial(_is_no_stricter, pod, pod.namespace in namespaces)
            with without_own_room(cluster, pod):
                offer = evaluate_some(cluster, pod, only, Offer.of(cluster.ledger, own))
            narrowed.append((pod, offer.names(Verdict.PASSED, Verdict.CONTESTED)))
    return narrowed


def _is_no_stricter(pod: Pod, changes_spread: bool, rule: Rule) -> bool:
    """Whether the rule refuses nothing more here, where pods leave other nodes too, than in a trial."""
    if pod.priority >= SYSTEM_CRITICAL and not rule.binds_critical_pods:
        return False
    return not (isinstance(rule, PodAffinity) or (changes_spread and isinstance(rule, PodTopologySpread)))
