"""Finding nodes for all of a gang. Each function leaves the cluster as it was."""

from collections.abc import Hashable, Iterable
from itertools import product

from extender.model.pod import Pod
from extender.model.resources import Amounts
from extender.queueing.pod_sets import PodSet
from extender.scheduling.evaluator import evaluate_some
from extender.scheduling.placement import bind, place_all
from extender.scheduling.scoring import choose_node
from extender.scheduling.upstream.node_resources_fit import NO_ROOM, amounts_on_nodes, plain_limits
from extender.state.cluster import Cluster
from extender.state.placeholders import Placeholder
from extender.state.queues.classes import size_and_constraints
from extender_core import fit as core
from extender_core import score
from extender_core.column import Column
from extender_core.fit import Check, NodeLimit
from extender_core.footprint import limit_column
from extender_core.ledger import Plane
from extender_core.offer import Offer

# A gang whose members must share a domain, such as a zone, is tried in this many.
MOST_DOMAINS = 8


class Shortages:
    """A quick test, of amounts and of what selects nodes. Between its calls the cluster may only fill."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._most: dict[Hashable, tuple[int, Pod]] = {}
        self._scarce: dict[str, int] = {}  # No node at all has this much free.

    def is_known_for(self, amounts: Amounts) -> bool:
        return any(amounts.get(name, 0) >= amount for name, amount in self._scarce.items())

    def is_known(self, pod_set: PodSet) -> bool:
        most, _ = self._most.get(size_and_constraints(pod_set.example), (pod_set.number, None))
        return most < pod_set.number or self.is_known_for(pod_set.example.footprint.requests)

    def lacks_room(self, pod_set: PodSet) -> bool:
        if self.is_known(pod_set):
            return True
        cluster, pod = self._cluster, pod_set.example
        limits = plain_limits(cluster, pod, Plane.EXPECTED)
        copies = core.count_copies(_selected_nodes(cluster, pod), limits, pod_set.number)
        for limit in limits if not copies else ():
            if not core.count_copies(Offer.of_all(cluster.ledger), [limit], 1):
                self._scarce[limit.resource] = pod.footprint.requests[limit.resource]
        if copies < pod_set.number:
            self._most[size_and_constraints(pod)] = copies, pod
        return copies < pod_set.number


def without_nodes(pod_sets: Iterable[PodSet]) -> list[Placeholder]:
    """Lists the pods in the order in which to place them. The largest are the hardest, so they go first."""

    def ease(pod_set: PodSet) -> tuple[bool, int, int, int]:
        requests = pod_set.example.footprint.requests
        extended = sum(amount for name, amount in requests.items() if "/" in name)
        # A pod that must be near others has to follow them.
        follows = bool(pod_set.example.constraints.affinity)
        return follows, -extended, -requests.get("cpu", 0), -requests.get("memory", 0)

    return [
        Placeholder(pod, None, awaited=pod_set.source is None, task_group=pod_set.task_group)
        for pod_set in sorted(pod_sets, key=ease)
        for pod in pod_set.pods()
    ]


def place_together(
    cluster: Cluster, pod_sets: list[PodSet], first: Pod | None = None, offer: Offer | None = None
) -> list[Placeholder]:
    """A node for every pod, or an empty list. `first` must go to a node that passed in `offer`."""
    if any(Shortages(cluster).lacks_room(each) for each in pod_sets if each.number > 1):
        return []
    plan = without_nodes(pod_sets)
    offers = {first.uid: offer.survivors()} if first and offer is not None else {}
    is_mixed = len({each.example.footprint for each in pod_sets}) > 1
    terms = [term for each in pod_sets for term in each.example.constraints.affinity]
    # The other members could take all of a small offer, so that pod is also tried before them.
    orders = [sorted(plan, key=lambda each: each.pod.uid not in offers), plan]
    choosers = (choose_node, _tightest) if is_mixed else (choose_node,)
    for choose, order in product(choosers, orders if orders[0] != plan else [plan]):
        pods = [(each.pod, offers.get(each.pod.uid)) for each in order]
        for _ in range(MOST_DOMAINS):
            with cluster.fork():
                nodes = place_all(cluster, pods, choose)
            if len(nodes) == len(plan):
                return [each._replace(node=node) for each, node in zip(order, nodes, strict=True)]
            key = terms[0].topology_key if terms else ""
            if not nodes or (domain := cluster.nodes[nodes[0]].labels.get(key)) is None:
                break
            elsewhere = cluster.columns.label(key).check(NO_ROOM, [domain], inside=False)
            pods[0] = pods[0][0], _narrowed(cluster, pods[0][1], elsewhere)
    return []


def place_when_emptied(cluster: Cluster, pod_sets: list[PodSet]) -> list[Placeholder]:
    """The nodes that are nearest to fitting the pods, or none if even empty nodes would not do."""
    found = []
    taken: dict[str, Column] = {}
    for example, number, *_ in (each for each in pod_sets if each.number > 1):
        limits = _limits_when_empty(cluster, example, taken)
        if core.count_copies(_selected_nodes(cluster, example), limits, number) < number:
            return []
    with cluster.fork():
        for placeholder in without_nodes(pod_sets):
            pod = placeholder.pod
            offer = evaluate_some(cluster, pod, lambda rule: not rule.counts_room)
            core.fit(offer, _limits_when_empty(cluster, pod, taken))
            core.score_nearness(offer, plain_limits(cluster, pod, Plane.EXPECTED))
            if (position := score.pick_best(offer, -1)) < 0:
                return []
            node = score.name_at(offer, position)
            for name, amount in amounts_on_nodes(cluster, pod):
                taken.setdefault(name, Column())[cluster.ledger.row(node)] += amount
            bind(cluster, pod, node)
            found.append(placeholder._replace(node=node))
    return found


def _selected_nodes(cluster: Cluster, pod: Pod) -> Offer:
    return evaluate_some(cluster, pod, lambda rule: rule.reads_only_the_node)


def _narrowed(cluster: Cluster, offer: Offer | None, check: Check) -> Offer:
    offer = Offer.of_all(cluster.ledger) if offer is None else offer
    offer.reset()
    core.fit(offer, [check])
    return offer.survivors()


def _limits_when_empty(cluster: Cluster, pod: Pod, taken: dict[str, Column]) -> list[NodeLimit]:
    """DaemonSets' pods never leave. `taken` has the room of the gang's other members."""
    column, limits = cluster.ledger.column, []
    for name, amount in amounts_on_nodes(cluster, pod):
        allocatable, daemons = column(Plane.ALLOCATABLE, name), column(Plane.DAEMON, name)
        for also in (taken.get(name), column(Plane.RESERVED, name)):
            limits.append(NodeLimit(NO_ROOM, name, amount, allocatable, daemons, also))
    for name, ratio in cluster.policy.limit_ratios.items():
        if amount := pod.footprint.limits.get(name, 0):
            room = column(Plane.ALLOCATABLE, name), column(Plane.DAEMON, limit_column(name))
            limits.append(NodeLimit(NO_ROOM, name, amount, *room, ratio=ratio.as_integer_ratio()))
    return limits


def _tightest(cluster: Cluster, pod: Pod, offer: Offer) -> int:
    score.clear(offer)
    for name, _ in amounts_on_nodes(cluster, pod):
        score.add_free_share(offer, pod.footprint, name, -1)
    return score.pick_best(offer, -1)
