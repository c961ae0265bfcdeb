"""Required pod affinity, and anti-affinity in both directions."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import cached_property, partial
from typing import NamedTuple

from extender.model.constraints import PodTerm
from extender.model.kinds import Kind
from extender.model.namespace import NAME_LABEL
from extender.model.pod import Pod
from extender.model.selectors import show_selector
from extender.model.unchecked import Unchecked
from extender.scheduling.changes import with_constraints
from extender.scheduling.rule import (
    CycleState,
    DomainLimit,
    Measure,
    Obstacle,
    Remedy,
    ReplicaLimits,
    UpstreamFilter,
)
from extender.scheduling.upstream.terms import nominees, selected_by_all, selector_of, selects
from extender.state.cluster import Cluster
from extender_core.fit import Check
from extender_core.offer import Reason


class _PodTerms(UpstreamFilter):
    kinds = (Kind.NAMESPACE,)

    def depends_on(self, cluster: Cluster, pod: Pod) -> Hashable:
        return pod.namespace, id(pod.labels), id(pod.constraints)


class PodAffinity(_PodTerms):
    """Only a pod that matches every term counts, for each of them."""

    name = "pod_affinity"

    def has_lasting_checks(self, cluster: Cluster, pod: Pod) -> bool:
        return not pod.constraints.affinity

    def checks(self, cycle: CycleState) -> Iterator[Check]:
        for term in cycle.pod.constraints.affinity:
            reason = self.reason(_about("affinity", term, cycle.pod), subject=_subject(term, cycle.pod))
            key, wanted = term.topology_key, cycle.once(_wanted_domains)
            domains = cycle.cluster.columns.label(key)
            yield domains.check(reason, wanted[key]) if wanted else domains.check_labelled(reason)

    def describe(self, cycle: CycleState, node: str, failed: list[Measure]) -> Iterator[Obstacle]:
        labels, wanted = cycle.cluster.nodes[node].labels, cycle.once(_wanted_domains)
        for term in cycle.pod.constraints.affinity:
            key, text = term.topology_key, _about("affinity", term, cycle.pod)
            if key not in labels:
                yield self.obstacle(text, _subject(term, cycle.pod), f"has no {key} label")
            elif wanted and labels[key] not in wanted[key]:
                yield self.obstacle(text, _subject(term, cycle.pod), f"no such pod in {labels[key]}")

    def remedies(self, cycle: CycleState, node: str, obstacle: Obstacle) -> Iterator[Remedy]:
        yield Remedy(self.name, "make its pod affinity preferred", 3, partial(with_constraints, affinity=()))

    def limit_replicas(self, cycle: CycleState, limits: ReplicaLimits) -> None:
        """Replicas that want each other all follow the first, which is taken to pick the roomiest domain."""
        terms = cycle.pod.constraints.affinity
        if not terms or cycle.once(_wanted_domains):
            return
        domains: dict[tuple[str, ...], list[str]] = {}
        for node in filter(limits.rooms.get, limits.rooms):
            labels = cycle.cluster.nodes[node].labels
            domains.setdefault(tuple(labels[term.topology_key] for term in terms), []).append(node)
        by_room = sorted(domains.values(), key=lambda nodes: -sum(limits.rooms[each] for each in nodes))
        for nodes in by_room[1:]:
            limits.exact = False
            for node in nodes:
                limits.lower(node, 0, Obstacle(self.name, _about("affinity", terms[0], cycle.pod)))

    def unchecked(self, cycle: CycleState) -> Iterator[Unchecked]:
        if cycle.cluster.stores[Kind.NAMESPACE].available:
            return
        pod, placed = cycle.pod, cycle.cluster.placed
        own = (*pod.constraints.affinity, *pod.constraints.anti_affinity)
        if not (
            _selects_namespaces(own)
            or placed.matching(
                "selects namespaces", lambda other: _selects_namespaces(other.constraints.anti_affinity)
            )[0]
        ):
            return
        others = placed.examples()
        pairs = [(term, pod, other) for term in own for other in (pod, *others)]
        pairs += [(term, other, pod) for other in others for term in other.constraints.anti_affinity]
        if any(_needs_unknown_labels(cycle.cluster, *each) for each in pairs):
            yield Unchecked(
                "Namespaces",
                "An affinity term selects namespaces by label, and their labels are unknown. "
                "Add namespaces to the snapshot, or allow listing them.",
            )


def _wanted_domains(cycle: CycleState) -> dict[str, dict[str, int]] | None:
    """By topology key. None for the first of some pods that want each other, which may start anywhere."""
    cluster, pod, terms = cycle.cluster, cycle.pod, cycle.pod.constraints.affinity
    rows = selected_by_all(cluster, terms, pod)
    wanted = {term.topology_key: cluster.columns.label(term.topology_key).count(rows) for term in terms}
    is_first = not any(wanted.values()) and all(selects(cluster, term, pod, pod) for term in terms)
    return None if is_first else wanted


class _Neighbours(NamedTuple):
    """Some pods that this one may not share a domain with."""

    reason: Reason
    key: str
    matches: Callable[[Pod], bool]
    rows: dict[int, int]


class _Clash:
    """Where such pods are, for putting a refusal into words."""

    def __init__(self, cluster: Cluster, neighbours: _Neighbours) -> None:
        self._cluster, (self.reason, self.key, self.matches, self._rows) = cluster, neighbours
        self.domains = cluster.columns.label(self.key).count(self._rows)
        self._holders: dict[str, Pod] = {}

    @cached_property
    def _first_nodes(self) -> dict[str | None, str]:
        """By domain, the first by name of the nodes that have such a pod."""
        nodes = self._cluster.nodes
        names = sorted((self._cluster.ledger.name(row) or "" for row in self._rows), reverse=True)
        return {nodes[name].labels.get(self.key): name for name in names if name in nodes}

    def holder_in(self, domain: str) -> Pod:
        if domain not in self._holders:
            pods = self._cluster.placed.on(self._first_nodes[domain])
            found = (each for each in pods if each.node and self.matches(each))
            self._holders[domain] = min(found, key=lambda each: each.key)
        return self._holders[domain]


class _AntiAffinity(_PodTerms):
    def neighbours(self, cycle: CycleState) -> list[_Neighbours]:
        raise NotImplementedError

    def clashes(self, cycle: CycleState) -> list[_Clash]:
        return [_Clash(cycle.cluster, each) for each in self.neighbours(cycle)]

    def checks(self, cycle: CycleState) -> Iterable[Check]:
        cluster, nodes = cycle.cluster, cycle.cluster.nodes
        for reason, key, matches, rows in self.neighbours(cycle):
            if rows:
                yield cluster.columns.label(key).check_apart(reason, rows)
            if not cluster.placed.nominated:
                continue
            # A nominated pod counts on its own node, and not in the rest of its domain.
            taken = {node for node, pods in cycle.once(nominees).items() if any(map(matches, pods))}
            if taken := {node for node in taken if node in nodes and key in nodes[node].labels}:
                yield cluster.columns.among(reason, taken, inside=False)

    def resolvable_rows(self, cycle: CycleState) -> Iterator[int]:
        for _, key, _, rows in self.neighbours(cycle):
            column = cycle.cluster.columns.label(key).column
            in_domain = column.group(rows)
            yield from (row for row, count in rows.items() if count == in_domain[column[row]])

    def describe(self, cycle: CycleState, node: str, failed: list[Measure]) -> Iterator[Obstacle]:
        for clash in cycle.once(self.clashes):
            if (domain := cycle.cluster.nodes[node].labels.get(clash.key)) is None:
                continue
            bound = [clash.holder_in(domain)] if domain in clash.domains else []
            for other in (*bound, *filter(clash.matches, cycle.once(nominees).get(node, ()))):
                where = {node: "", None: " is nominated here"}.get(other.node, f" on {other.node}")
                if not self.is_said_already(cycle, clash.key, other):
                    yield self.obstacle(
                        clash.reason.text, clash.reason.subject, other.key + where, (other.key,)
                    )

    def remedies(self, cycle: CycleState, node: str, obstacle: Obstacle) -> Iterator[Remedy]:
        if cycle.pod.constraints.anti_affinity:
            text = "make its anti-affinity preferred"
            yield Remedy("anti-affinity", text, 3, partial(with_constraints, anti_affinity=()))

    def is_said_already(self, cycle: CycleState, key: str, other: Pod) -> bool:
        return False


class PodAntiAffinity(_AntiAffinity):
    name = "pod_anti_affinity"

    def has_lasting_checks(self, cluster: Cluster, pod: Pod) -> bool:
        return not pod.constraints.anti_affinity

    def neighbours(self, cycle: CycleState) -> list[_Neighbours]:
        return cycle.once_for_class(self._of_each_term)

    def _of_each_term(self, cycle: CycleState) -> list[_Neighbours]:
        cluster, pod = cycle.cluster, cycle.pod
        return [
            _Neighbours(
                self.reason(_about("anti-affinity", term, pod), subject=_subject(term, pod)),
                term.topology_key,
                partial(selects, cluster, term, pod),
                selected_by_all(cluster, (term,), pod),
            )
            for term in pod.constraints.anti_affinity
        ]

    def limit_replicas(self, cycle: CycleState, limits: ReplicaLimits) -> None:
        nodes, clashes = cycle.cluster.nodes, cycle.once(self.clashes)
        for key, clash in {each.key: each for each in clashes if each.matches(cycle.pod)}.items():
            obstacle = Obstacle(self.name, clash.reason.text)
            domains = {node: nodes[node].labels[key] for node in limits.rooms if key in nodes[node].labels}
            if len(set(domains.values())) < len(domains):
                limits.domains.append(DomainLimit(key, obstacle, {}, 1))
            else:
                for node in domains:
                    limits.lower(node, 1, obstacle)


class ExistingAntiAffinity(_AntiAffinity):
    name = "existing_pod_anti_affinity"

    def checks(self, cycle: CycleState) -> Iterable[Check]:
        return super().checks(cycle) if cycle.cluster.placed.may_repel(cycle.pod) else ()

    def neighbours(self, cycle: CycleState) -> list[_Neighbours]:
        cluster, pod, found = cycle.cluster, cycle.pod, []
        for key in sorted(cluster.placed.anti_affinity_keys):
            matches = partial(_repels, cluster, key, target=pod)
            reason = self.reason(f"another pod's anti-affinity (by {key})", subject=key)
            found.append(_Neighbours(reason, key, matches, cluster.placed.repelling(pod, matches)))
        return found

    def is_said_already(self, cycle: CycleState, key: str, other: Pod) -> bool:
        # Replicas repel each other both ways, and saying it once is enough.
        return _repels(cycle.cluster, key, cycle.pod, other)


def _repels(cluster: Cluster, key: str, owner: Pod, target: Pod) -> bool:
    terms = owner.constraints.anti_affinity
    return bool(terms) and any(
        each.topology_key == key and selects(cluster, each, owner, target) for each in terms
    )


def _about(kind: str, term: PodTerm, owner: Pod) -> str:
    return f"pod {kind} ({show_selector(selector_of(term, owner))} by {term.topology_key})"


def _subject(term: PodTerm, owner: Pod) -> str:
    """This is the same whether or not the API server has merged the term's label keys into its selector."""
    return repr((term.topology_key, selector_of(term, owner), term.namespaces, term.namespace_selector))


def _selects_namespaces(terms: tuple[PodTerm, ...]) -> bool:
    selectors = (term.namespace_selector for term in terms)
    return any(each and (each.match_labels or each.match_expressions) for each in selectors)


def _needs_unknown_labels(cluster: Cluster, term: PodTerm, owner: Pod, other: Pod) -> bool:
    if (wanted := term.namespace_selector) is None or other.namespace in cluster.namespaces:
        return False
    keys = {*(wanted.match_labels or ()), *(each.key for each in wanted.match_expressions or ())}
    selector = selector_of(term, owner)
    return bool(keys - {NAME_LABEL}) and selector is not None and selector.matches(other.labels)
