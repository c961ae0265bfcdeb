"""Finding nodes for all of a gang. Each function leaves the cluster as it was."""

from collections.abc import Hashable, Iterable, Sequence
from itertools import chain, product

from extender.model.pod import Pod
from extender.model.resources import Amounts
from extender.queueing.domains import (
    Closeness,
    choices_of_domains,
    limits_when_empty,
    required_closeness,
    selected_nodes,
)
from extender.queueing.pod_sets import PodSet
from extender.scheduling.evaluator import evaluate_some
from extender.scheduling.placement import bind, place_all
from extender.scheduling.scoring import choose_node
from extender.scheduling.upstream.node_resources_fit import amounts_on_nodes, plain_limits
from extender.state.cluster import Cluster
from extender.state.placeholders import Placeholder
from extender.state.queues.classes import size_and_constraints
from extender_core import fit as core
from extender_core import score
from extender_core.column import Column
from extender_core.fit import Check
from extender_core.ledger import Plane
from extender_core.offer import Offer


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
        copies = core.count_copies(selected_nodes(cluster, pod), limits, pod_set.number)
        for limit in limits if not copies else ():
            if not core.count_copies(Offer.of_all(cluster.ledger), [limit], 1):
                self._scarce[limit.resource] = pod.footprint.requests[limit.resource]
        if copies < pod_set.number:
            self._most[size_and_constraints(pod)] = copies, pod
        return copies < pod_set.number


def without_nodes(pod_sets: Iterable[PodSet]) -> list[Placeholder]:
    """Lists the pods in the order in which to place them. The largest are the hardest, so they go first."""

    def ease(pod_set: PodSet) -> tuple[bool, int, int, int]:
        requests = pod_set.example.charge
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
    offered = offer.survivors() if first and offer is not None else None
    is_mixed = len({each.example.footprint for each in pod_sets}) > 1
    # The other members could take all of a small offer, so that pod is also tried before them.
    orders = [
        sorted(plan, key=lambda each: not (offered is not None and first and each.pod.uid == first.uid)),
        plan,
    ]
    choosers = (choose_node, _tightest) if is_mixed else (choose_node,)
    anywhere: tuple[Closeness | None, list[str]] = None, []
    for closeness, domains in chain(choices_of_domains(cluster, pod_sets), [anywhere]):
        inside = _narrowed(cluster, None, closeness.check(domains)) if closeness else None
        offers = {each.pod.uid: inside for each in plan if closeness and closeness.ties(each.pod)}
        if first and offered is not None:
            is_tied = closeness is not None and first.uid in offers
            own = _narrowed(cluster, offered, closeness.check(domains)) if closeness and is_tied else offered
            if not len(own):
                continue
            offers[first.uid] = own
        for choose, order in product(choosers, orders if orders[0] != plan else [plan]):
            with cluster.fork():
                nodes = place_all(cluster, [(each.pod, offers.get(each.pod.uid)) for each in order], choose)
            if len(nodes) == len(plan):
                return [each._replace(node=node) for each, node in zip(order, nodes, strict=True)]
    return []


def place_when_emptied(
    cluster: Cluster, pod_sets: list[PodSet], checks: Sequence[Check] = ()
) -> list[Placeholder]:
    """The nodes that are nearest to fitting the pods, or none if even empty nodes would not do.

    Only nodes that pass `checks` are used.
    """
    for example, number, *_ in (each for each in pod_sets if each.number > 1):
        limits = limits_when_empty(cluster, example, {})
        if core.count_copies(selected_nodes(cluster, example), limits, number) < number:
            return []
    plan, closeness = without_nodes(pod_sets), required_closeness(cluster, pod_sets)
    for domain in closeness.large_enough() if closeness else ():
        assert closeness is not None
        inside = [*checks, closeness.check([domain])]
        if found := _place_emptied(
            cluster, [(each, inside if closeness.ties(each.pod) else checks) for each in plan]
        ):
            return found
    return _place_emptied(cluster, [(each, checks) for each in plan])


def _place_emptied(cluster: Cluster, plan: list[tuple[Placeholder, Sequence[Check]]]) -> list[Placeholder]:
    found = []
    taken: dict[str, Column] = {}
    with cluster.fork():
        for placeholder, checks in plan:
            pod = placeholder.pod
            offer = evaluate_some(cluster, pod, lambda rule: not rule.counts_room)
            core.fit(offer, [*checks, *limits_when_empty(cluster, pod, taken)])
            core.score_nearness(offer, plain_limits(cluster, pod, Plane.EXPECTED))
            if (position := score.pick_best(offer, -1)) < 0:
                return []
            node = score.name_at(offer, position)
            for name, amount in amounts_on_nodes(cluster, pod):
                taken.setdefault(name, Column())[cluster.ledger.row(node)] += amount
            bind(cluster, pod, node)
            found.append(placeholder._replace(node=node))
    return found


def _narrowed(cluster: Cluster, offer: Offer | None, check: Check) -> Offer:
    offer = Offer.of_all(cluster.ledger) if offer is None else offer
    offer.reset()
    core.fit(offer, [check])
    return offer.survivors()


def _tightest(cluster: Cluster, pod: Pod, offer: Offer) -> int:
    score.clear(offer)
    for name, _ in amounts_on_nodes(cluster, pod):
        score.add_free_share(offer, pod.footprint, name, -1)
    return score.pick_best(offer, -1)
