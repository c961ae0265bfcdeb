"""The domains, such as racks, in which a gang's members must or would like to sit together."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence

from extender.model.constraints import HOSTNAME, PodTerm
from extender.model.node import Node
from extender.model.pod import Pod
from extender.queueing.pod_sets import PodSet
from extender.scheduling.evaluator import evaluate_some
from extender.scheduling.upstream.node_resources_fit import NO_ROOM, amounts_on_nodes, plain_limits
from extender.scheduling.upstream.terms import selects
from extender.state.cluster import Cluster
from extender.state.queues.classes import size_and_constraints
from extender_core import fit as core
from extender_core.column import Column
from extender_core.fit import Check, NodeLimit
from extender_core.footprint import limit_column
from extender_core.ledger import Plane
from extender_core.offer import Offer

_MOST_ON_A_NODE = 10_000


class Closeness:
    """The members that pod affinity ties together by one label, and how many of them each domain holds."""

    def __init__(self, cluster: Cluster, key: str, kinds: list[tuple[Pod, int]]) -> None:
        self.key = key
        self._cluster, self._kinds = cluster, sorted(kinds, key=lambda each: -each[1])
        self._tied = {size_and_constraints(pod) for pod, _ in kinds}
        self._free = self._count(lambda pod: plain_limits(cluster, pod, Plane.EXPECTED))

    def ties(self, pod: Pod) -> bool:
        return size_and_constraints(pod) in self._tied

    def check(self, domains: Iterable[str]) -> Check:
        return self._cluster.columns.label(self.key).check(NO_ROOM, domains)

    def with_room(self) -> list[str]:
        """The domains that have room for all the members, the tightest first."""
        return sorted(self._holding(self._free), key=lambda domain: (self._free[0][domain], domain))

    def with_some_room(self) -> set[str]:
        return set().union(*self._free)

    def large_enough(self) -> list[str]:
        """The domains that would hold all the members if they were empty, the nearest to that first."""
        counts = self._count(lambda pod: limits_when_empty(self._cluster, pod, {}))
        return sorted(self._holding(counts), key=lambda domain: (-self._free[0][domain], domain))

    def fewest(self) -> list[str]:
        """The roomiest domains, and then the tightest one that takes the rest."""
        free, left, chosen = self._free[0], self._kinds[0][1], list[str]()
        domains = sorted(free, key=lambda domain: (-free[domain], domain))
        for at, domain in enumerate(domains):
            if free[domain] >= left:
                return [
                    *chosen,
                    min((each for each in domains[at:] if free[each] >= left), key=free.__getitem__),
                ]
            chosen.append(domain)
            left -= free[domain]
        return []

    def _holding(self, counts: list[Counter[str]]) -> Iterator[str]:
        needs = [(copies, number) for copies, (_, number) in zip(counts, self._kinds, strict=True)]
        return (domain for domain in counts[0] if all(copies[domain] >= number for copies, number in needs))

    def _count(self, limits_of: Callable[[Pod], list[NodeLimit]]) -> list[Counter[str]]:
        cluster, domains, counts = self._cluster, self._cluster.columns.label(self.key), []
        for pod, _ in self._kinds:
            apart = (term for term in pod.constraints.anti_affinity if term.topology_key == HOSTNAME)
            is_alone = pod.footprint.ports or any(selects(cluster, term, pod, pod) for term in apart)
            found = core.count_copies_by_domain(
                selected_nodes(cluster, pod),
                limits_of(pod),
                domains.column,
                1 if is_alone else _MOST_ON_A_NODE,
            )
            counts.append(
                Counter({domains.values[number]: copies for number, copies in found.items() if number})
            )
        return counts


def required_closeness(cluster: Cluster, pod_sets: Sequence[PodSet]) -> Closeness | None:
    return next(_closenesses(cluster, pod_sets, lambda pod: pod.constraints.affinity), None)


def choices_of_domains(cluster: Cluster, pod_sets: Sequence[PodSet]) -> Iterator[tuple[Closeness, list[str]]]:
    """Yields the sets of domains to try, the best first."""
    gang = next(filter(None, (cluster.waiting.gang_key_of(each.example) for each in pod_sets)), None)
    # Members that have a node draw the others to them by their scores.
    if not (gang in cluster.waiting.gangs and gang and cluster.waiting.gangs[gang].placed):
        liked = list(_closenesses(cluster, pod_sets, _preferred_terms))
        for closeness in liked:
            yield from ((closeness, [domain]) for domain in closeness.with_room())
        for closeness in reversed(liked):
            if len(domains := closeness.fewest()) > 1:
                yield closeness, domains
    if required := required_closeness(cluster, pod_sets):
        yield from ((required, [domain]) for domain in required.with_room())


def selected_nodes(cluster: Cluster, pod: Pod) -> Offer:
    return evaluate_some(cluster, pod, lambda rule: rule.reads_only_the_node)


def limits_when_empty(cluster: Cluster, pod: Pod, taken: dict[str, Column]) -> list[NodeLimit]:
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


def nodes_large_enough(cluster: Cluster, pod: Pod) -> Offer:
    """The nodes that the pod could use if they were empty."""
    offer = selected_nodes(cluster, pod)
    core.fit(offer, limits_when_empty(cluster, pod, {}))
    return offer.survivors()


def outside_reach(cluster: Cluster, pod: Pod) -> Check:
    """Passes the nodes that the pod could not use even if they were empty."""
    wishes, amounts = pod.constraints, tuple(amounts_on_nodes(cluster, pod))

    def is_outside(node: Node) -> bool:
        is_small = any(node.allocatable.get(name, 0) < amount for name, amount in amounts)
        return is_small or not wishes.selects(node.name, node.labels) or bool(wishes.forbidding(node.taints))

    key = "reach", wishes.node_selector, wishes.node_terms, wishes.tolerations, amounts
    return cluster.columns.predicate(NO_ROOM, key, is_outside)


def _preferred_terms(pod: Pod) -> list[PodTerm]:
    return [term for term, weight in pod.constraints.preferred_pods if weight > 0]


def _closenesses(
    cluster: Cluster, pod_sets: Sequence[PodSet], terms_of: Callable[[Pod], Sequence[PodTerm]]
) -> Iterator[Closeness]:
    """One for each label, from that of the smallest domains up."""
    if not any(terms_of(each.example) for each in pod_sets):
        return
    examples: dict[Hashable, Pod] = {}
    numbers: Counter[Hashable] = Counter()
    for each in pod_sets:
        examples.setdefault(size_and_constraints(each.example), each.example)
        numbers[size_and_constraints(each.example)] += each.number
    tied: dict[str, dict[Hashable, None]] = {}
    for kind, pod in examples.items():
        for term in terms_of(pod):
            if others := [other for other, each in examples.items() if selects(cluster, term, pod, each)]:
                tied.setdefault(term.topology_key, {}).update(dict.fromkeys((kind, *others)))
    for key in sorted(tied, key=lambda key: (-len(cluster.columns.label(key).numbers), key)):
        yield Closeness(cluster, key, [(examples[kind], numbers[kind]) for kind in tied[key]])
