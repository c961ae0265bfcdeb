"""The DoNotSchedule topology spread constraints."""

from collections import Counter
from collections.abc import Hashable, Iterator
from functools import cached_property

from msgspec.structs import replace

from extender.model.constraints import Spread
from extender.model.kinds import Kind
from extender.model.node import Node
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
from extender.scheduling.unseen import unseen
from extender.scheduling.upstream.terms import narrowed, nominees, spread_selector, takes_part
from extender.state.cluster import Cluster
from extender.state.indexes.columns import Domains
from extender_core.fit import Check, Predicate


class PodTopologySpread(UpstreamFilter):
    name = "spread"

    def has_lasting_checks(self, cluster: Cluster, pod: Pod) -> bool:
        return not cluster.hard_spread_of(pod)

    def depends_on(self, cluster: Cluster, pod: Pod) -> Hashable:
        by_default = not pod.constraints.spread and (pod.scheduler, pod.workload)
        return cluster.hard_spread_of(pod) and (
            pod.namespace,
            id(pod.labels),
            id(pod.constraints),
            by_default,
        )

    def checks(self, cycle: CycleState) -> Iterator[Check]:
        for skew in cycle.once(_skews):
            domains = cycle.cluster.columns.label(skew.key)
            reason = self.reason(skew.obstacle.reason, subject=skew.obstacle.subject)
            yield domains.check_labelled(reason)
            if not (cycle.counting_replicas and skew.counts_replicas):
                yield domains.check(reason, skew.full_domains(), inside=False)
                if skew.nominees:
                    yield Predicate(reason, skew.allows)

    def resolvable_rows(self, cycle: CycleState) -> Iterator[int]:
        for skew, constraint in zip(cycle.once(_skews), cycle.once_for_class(_constraints), strict=True):
            domains = cycle.cluster.columns.label(skew.key)
            for row, count in constraint.rows.items():
                domain = domains.values.get(domains.column[row])
                if domain is not None and skew.room(domain) + count >= constraint.itself:
                    yield row

    def describe(self, cycle: CycleState, node: str, failed: list[Measure]) -> Iterator[Obstacle]:
        for skew in cycle.once(_skews):
            if detail := skew.fault_on(node):
                yield skew.obstacle._replace(detail=detail)

    def remedies(self, cycle: CycleState, node: str, obstacle: Obstacle) -> Iterator[Remedy]:
        honouring = CycleState(cycle.cluster, _honouring_taints(cycle.pod))
        if honouring.pod.constraints != cycle.pod.constraints and not any(
            skew.fault_on(node) for skew in _skews(honouring)
        ):
            text = "set nodeTaintsPolicy: Honor in its topology spread"
            yield Remedy(self.name, text, 0.5, _honouring_taints)
        text = "let its topology spread ScheduleAnyway"
        yield Remedy(self.name, text, 3, lambda pod: with_constraints(pod, spread=()))

    def unchecked(self, cycle: CycleState) -> Iterator[Unchecked]:
        own, profile = cycle.pod.constraints, cycle.cluster.profile_of(cycle.pod)
        if profile and profile.hard_default_spread and not (own.spread or own.soft_spread):
            yield from unseen(cycle.cluster, [Kind.SERVICE], "which pods the scheduler spreads by default")

    def limit_replicas(self, cycle: CycleState, limits: ReplicaLimits) -> None:
        limits.domains += [skew for skew in cycle.once(_skews) if skew.counts_replicas]


class _Constraint:
    """What one constraint means for an equivalence class. Its `domains` and `rows` stay current."""

    def __init__(self, cluster: Cluster, pod: Pod, spread: Spread) -> None:
        self.spread, key = spread, spread.topology_key
        selector = narrowed(spread.label_selector, pod.labels, spread.match_label_keys)
        whose = "" if pod.constraints.spread else "its scheduler's default "
        text = f"{whose}topology spread ({show_selector(selector)} by {key})"
        self.obstacle = Obstacle(PodTopologySpread.name, text, subject=(key, repr(selector)))
        self.itself = int(selector is not None and selector.matches(pod.labels))
        counted, namespace = spread_selector(cluster, selector), pod.namespace

        def counts(other: Pod) -> bool:
            if other.terminating or counted is None:
                return False
            return other.namespace == namespace and counted.matches(other.labels)

        self.counts, self.domains = counts, _eligible_domains(cluster, spread, pod)
        self.rows, _ = cluster.placed.matching(("spread", repr(counted)), counts, namespace, counted)


class _Skew(DomainLimit):
    """The matching pods in each domain of one constraint."""

    def __init__(self, cycle: CycleState, constraint: _Constraint) -> None:
        cluster, spread, domains = cycle.cluster, constraint.spread, constraint.domains
        super().__init__(spread.topology_key, constraint.obstacle, {}, 0, shifts=True)
        self._nodes, self._max_skew, self._itself = cluster.nodes, spread.max_skew, constraint.itself
        self.counts_replicas = constraint.counts(cycle.pod)
        self._counts = domains.count(constraint.rows)
        self.nominees = {
            node: count
            for node, pods in (cycle.once(nominees).items() if cluster.placed.nominated else ())
            if domains.column[cluster.ledger.row(node)] and (count := sum(map(constraint.counts, pods)))
        }
        self._domains, self._min_domains = len(domains.numbers), max(spread.min_domains or 1, 1)
        has_none_empty = len(self._counts) == self._domains >= self._min_domains
        self._least = min(self._counts.values()) if has_none_empty else 0

    @cached_property
    def _sizes(self) -> Counter[int]:
        """How many domains have each count."""
        return Counter(self._counts.values()) + Counter({0: self._domains - len(self._counts)})

    def room(self, domain: str) -> int:
        """How many replicas the domain can take before any other takes one."""
        return self._least + self._max_skew - self._counts.get(domain, 0)

    def add(self, domain: str, replicas: int) -> None:
        before = self._counts.get(domain, 0)
        self._sizes[before + replicas] += 1
        self._counts[domain] = before + replicas
        self._sizes[before] -= 1
        if not self._sizes[before]:
            del self._sizes[before]
            if before == self._least and self._domains >= self._min_domains:
                self._least = min(self._sizes)

    def full_domains(self) -> list[str]:
        most = self._least + self._max_skew - self._itself
        return [domain for domain, count in self._counts.items() if count > most]

    def allows(self, node: str) -> bool:
        return node not in self.nominees or not self.fault_on(node)

    def fault_on(self, node: str) -> str | None:
        if (domain := self._nodes[node].labels.get(self.key)) is None:
            return f"has no {self.key} label"
        count, least = self._counts.get(domain, 0), self._least
        if self.room(domain) >= self._itself and node in self.nominees:
            sizes = self._sizes - Counter([count]) + Counter([count + self.nominees[node]])
            count += self.nominees[node]
            least = min(sizes) if self._domains >= self._min_domains else 0
        if count + self._itself - least <= self._max_skew:
            return None
        emptiest = f"the emptiest has {least}"
        if self._domains < self._min_domains:
            emptiest = f"there are {self._domains} of minDomains {self._min_domains}"
        return f"{domain} has {count}, {emptiest}, maxSkew {self._max_skew}"


def _honouring_taints(pod: Pod) -> Pod:
    """By default, a domain counts as the emptiest even if taints keep the pod off all its nodes."""
    spread = tuple(replace(each, node_taints_policy="Honor") for each in pod.constraints.spread)
    return with_constraints(pod, spread=spread)


def _skews(cycle: CycleState) -> list[_Skew]:
    return [_Skew(cycle, each) for each in cycle.once_for_class(_constraints)]


def _constraints(cycle: CycleState) -> list[_Constraint]:
    return [_Constraint(cycle.cluster, cycle.pod, each) for each in cycle.cluster.hard_spread_of(cycle.pod)]


def _eligible_domains(cluster: Cluster, spread: Spread, pod: Pod) -> Domains:
    """The constraint's domains, over the nodes that take part in it."""
    wishes, keys = pod.constraints, tuple(each.topology_key for each in cluster.hard_spread_of(pod))
    by_affinity, by_taints = spread.node_affinity_policy != "Ignore", spread.node_taints_policy == "Honor"

    def domain_of(node: Node) -> str | None:
        return node.labels[spread.topology_key] if takes_part(wishes, spread, keys, node) else None

    affinity = by_affinity and (wishes.node_selector, wishes.node_terms)
    return cluster.columns.domains(
        (spread.topology_key, keys, affinity, by_taints and wishes.tolerations), domain_of
    )
