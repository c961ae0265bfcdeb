"""The one evaluator. The verbs, wake-ups, commands and controllers all get their verdicts here."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import starmap
from typing import NamedTuple

from msgspec.structs import replace

from extender.model.pod import SYSTEM_CRITICAL, Pod
from extender.model.unchecked import Unchecked
from extender.scheduling.registry import RULES, in_words, rule_named
from extender.scheduling.rule import CycleState, Measure, Obstacle, ReplicaLimits, Rule, Scope
from extender.scheduling.rule_sets import RuleSet, Steps, rule_set_of, rules_for
from extender.state.cluster import Cluster
from extender.state.placeholders import Placeholder
from extender_core import fit as core
from extender_core.offer import Offer, Reason, Verdict
from extender_core.score import count_passing

_MOST_REMEMBERED, _MOST_REMEMBERED_IN_A_FORK = 512, 8192
_NO_FORK = nullcontext()
_PASSED, _CROWDED, _FILTERED = Verdict.PASSED, Verdict.CROWDED, Scope.FILTERED
_COUNTABLE = (core.NodeLimit, core.SharedLimit, core.FreePorts)


class FailedCheck(NamedTuple):
    rule: str
    resource: str | None
    shared: bool  # It fails on every node alike.


class RefusedGroup(NamedTuple):
    """Nodes that fail the same checks, and that have the same taints."""

    failed: list[FailedCheck]
    size: int
    nearest: str  # This node lacks the least.


def evaluate(
    cluster: Cluster,
    pod: Pod,
    offer: Offer | None = None,
    scope: Scope = Scope.ALL,
    *,
    sampled: bool = False,
    last_resort: bool = True,
    also: Sequence[core.Check] = (),
    yielding: Sequence[core.Check] = (),
) -> "Evaluation":
    """Give a verdict to each node of the offer, or of the cluster. A pod never counts against itself.

    `sampled` says that nodes outside the offer may take the pod too. A caller that will ask again
    turns `last_resort` off, and then no rule gives way to a system-critical pod. The checks in `also`
    and `yielding` follow those of the rules, and the latter give way as a last resort.
    """
    offer = Offer.of_all(cluster.ledger) if offer is None else offer
    own_room = without_own_room(cluster, pod)
    if own_room is _NO_FORK and not cluster.placeholders.items and pod.priority < SYSTEM_CRITICAL:
        # Nothing could give way to the pod.
        return _judge(cluster, pod, offer, scope, sampled, [*also, *yielding])
    with own_room:
        found = _judge(cluster, pod, offer, scope, sampled, [*also, *yielding])
        woken, moves = cluster.placeholders.woken, cluster.placeholders.by_workload
        lost = cluster.placeholders.lost_members
        if not (woken or moves or lost or pod.priority >= SYSTEM_CRITICAL) or found.passes:
            return found
        with cluster.fork():
            # Room that is kept for a moved pod's replacement gives way to any pod that has no other.
            outranked = [uid for kept in moves.values() for uid in kept]
            # A pod that could have preempted a member need not wait for that member's replacement.
            if pod.may_preempt and not pod.gates and cluster.waiting.mark_of(pod) is None:
                members = (each.pod for kept in lost.values() for each in kept.values())
                outranked += [each.uid for each in members if each.priority < pod.priority]
            if outranked := outranked + [uid for uid in woken if _outranks(cluster, pod, uid)]:
                for uid in outranked:
                    cluster.placeholders.drop(uid)
                found = _judge(cluster, pod, offer, scope, sampled, [*also, *yielding])
            if found.passes or pod.priority < SYSTEM_CRITICAL or not last_resort:
                return found
            if sampled and evaluate(cluster, pod, last_resort=False).passes:
                return found
            for placeholder in list(cluster.placeholders.items.values()):
                cluster.placeholders.add(placeholder._replace(node=None))
            return _judge(cluster, pod, offer, scope, sampled, also, last_resort=True)


def _judge(
    cluster: Cluster,
    pod: Pod,
    offer: Offer,
    scope: Scope,
    sampled: bool,
    also: Sequence[core.Check],
    last_resort: bool = False,
) -> "Evaluation":
    rules = rules_for(cluster, pod, scope, last_resort)
    found = Evaluation(CycleState(cluster, pod), rules, offer, sampled, also)
    if scope is not _FILTERED or found.passes or not disagrees_with_scheduler(offer):
        return found
    own_rules = rules_for(cluster, pod, Scope.POLICY, last_resort)
    found = Evaluation(CycleState(cluster, pod), own_rules, offer, sampled, also)
    found.agrees_with_scheduler = False
    if not found.passes and not is_at_stake(cluster, pod):
        found.pass_unseen()
    # The first reasons are the ones to give, since they show that a refusal may come from a late watch.
    return found if found.passes else Evaluation(CycleState(cluster, pod), rules, offer, sampled, also)


class Evaluation:
    """The verdicts are in `offer`. The methods that go into detail need the cluster to be unchanged."""

    __slots__ = ("_checks", "_final_checks", "_rules", "agrees_with_scheduler", "cycle", "offer")

    def __init__(
        self,
        cycle: CycleState,
        rule_set: RuleSet,
        offer: Offer,
        sampled: bool = False,
        also: Sequence[core.Check] = (),
    ) -> None:
        self.cycle, self.offer, self._rules = cycle, offer, rule_set.rules
        steps, final = cycle.once_for_class(rule_set.for_class)
        self.agrees_with_scheduler = True  # If not, the nodes pass only on kube-scheduler's word.
        self._checks = _apply(cycle, steps, offer, also)
        self._final_checks: list[core.Check] = []
        for rule in final:
            if checks := list(rule.final_checks(cycle, offer, self._whole_cluster if sampled else None)):
                self.narrow(checks)

    def narrow(self, checks: list[core.Check]) -> None:
        """Applies checks that only choose among the nodes that passed."""
        core.fit(self.offer, checks)
        self._final_checks += checks

    @property
    def passes(self) -> bool:
        return passes_any(self.offer)

    @property
    def passing(self) -> list[str]:
        return self.offer.names(_PASSED, _CROWDED)

    @property
    def exceeds_shared_limit(self) -> bool:
        """Whether the pod would be refused on any node at all, as it is while its queue is full."""
        return any(isinstance(each, core.SharedLimit) and each.amount > each.room for each in self._checks)

    def pass_unseen(self) -> None:
        """Passes the nodes that Berth has not seen, unless a limit that all nodes share refuses them."""
        self.offer.pass_all()
        core.fit(self.offer, self._checks + self._final_checks, self.cycle.pod.priority, self.cycle.pod.uid)

    def obstacles(self, offer: Offer | None = None) -> dict[str, list[Obstacle]]:
        """Every reason against each node, in words. `offer` narrows the answer to some of the nodes."""
        cycle, offer = self.cycle, self.offer if offer is None else offer
        with without_own_room(cycle.cluster, cycle.pod):
            final = _measure(cycle, self._final_checks, offer)
            # A final check only chooses among the nodes that passed, so it is named only for those.
            return {
                node: self._describe(node, measures) or self._describe(node, final[node])
                for node, measures in _measure(cycle, self._checks, offer).items()
            }

    def refused_groups(self, offer: Offer) -> list[RefusedGroup]:
        """What refuses the nodes of `offer`, whose verdicts are lost. No Python runs for each node."""
        cluster, pod, checks = self.cycle.cluster, self.cycle.pod, self._checks + self._final_checks
        taints = cluster.columns.domains("taints", lambda node: " ".join(each.key for each in node.taints))
        with without_own_room(cluster, pod):
            found = core.group_failures(offer, checks, taints.column, pod.priority, pod.uid)
        named = [
            FailedCheck(
                each.reason.rule, getattr(each, "resource", "") or None, isinstance(each, core.SharedLimit)
            )
            for each in checks
        ]
        # A final check passes over nodes that failed anyway, which is no further reason against them.
        return [
            RefusedGroup(
                [named[at] for at in [at for at in failed if at < len(self._checks)] or failed], size, node
            )
            for failed, size, node in sorted(found, key=lambda group: group[2])
        ]

    def unchecked(self) -> list[Unchecked]:
        """What could refuse a node that has passed."""
        return list(dict.fromkeys(each for rule in self._rules for each in rule.unchecked(self.cycle)))

    def notes(self) -> list[str]:
        pod, notes = self.cycle.pod, [note for rule in self._rules for note in rule.notes(self.cycle)]
        if pod.node:
            notes.append(f"It names node {pod.node}, so it bypasses the scheduler and Berth.")
        elif self.cycle.cluster.policy.mode == "shadow":
            notes.append("The policy is in shadow mode. This answer is as if it were enforced.")
        return list(dict.fromkeys(notes))

    def replica_limits(self) -> ReplicaLimits:
        limits = ReplicaLimits()
        for node, measures in sorted(_measure(self.cycle, self._checks, self.offer).items()):
            if not limits.stops:
                limits.total = [(_replicas(each), _as_limit(each)) for each in measures if each.shared]
            if closed := self._describe(node, [each for each in measures if not each.countable]):
                limits.stops[node] = Obstacle(closed[0].rule, closed[0].reason)
            else:
                scarcest = min((each for each in measures if not each.shared), key=_replicas)
                limits.rooms[node], limits.stops[node] = _replicas(scarcest), _as_limit(scarcest)
        for rule in self._rules:
            rule.limit_replicas(self.cycle, limits)
        return limits

    def _describe(self, node: str, measures: list[Measure]) -> list[Obstacle]:
        failed: dict[str, list[Measure]] = {}
        for measure in measures:
            if measure.needed > measure.room:
                failed.setdefault(measure.reason.rule, []).append(measure)
        rules = [rule for rule in self._rules if rule.name in failed] if failed else []
        found = [each for rule in rules for each in rule.describe(self.cycle, node, failed[rule.name])]
        if unclaimed := failed.keys() - {rule.name for rule in rules}:
            found += (measure.obstacle() for name in sorted(unclaimed) for measure in failed[name])
        return list(dict.fromkeys(found))

    def _whole_cluster(self) -> Offer:
        cluster, pod = self.cycle.cluster, self.cycle.pod
        offer = Offer.of_all(cluster.ledger)
        upstream = [rule for rule in rules_for(cluster, pod, Scope.ALL).rules if rule.scope > Scope.POLICY]
        rule_set = rule_set_of(tuple(dict.fromkeys([*upstream, *self._rules])))
        _apply(self.cycle, self.cycle.once_for_class(rule_set.for_class)[0], offer)
        return offer


def evaluate_replicas(cluster: Cluster, template: Pod) -> Evaluation:
    """An evaluation for `replica_limits`. Enough system-critical replicas would use reserved room too."""
    rules = rules_for(cluster, template, Scope.ALL, last_resort=template.priority >= SYSTEM_CRITICAL)
    cycle = CycleState(cluster, template, counting_replicas=True)
    return Evaluation(cycle, rules, Offer.of_all(cluster.ledger))


def evaluate_some(
    cluster: Cluster, pod: Pod, only: Callable[[Rule], bool], offer: Offer | None = None
) -> Offer:
    rules = rule_set_of(tuple(filter(only, rules_for(cluster, pod, Scope.ALL).rules)))
    offer = Offer.of_all(cluster.ledger) if offer is None else offer
    return Evaluation(CycleState(cluster, pod), rules, offer).offer


def equivalence_class(cluster: Cluster, pod: Pod, scope: Scope) -> Hashable:
    """A key that two pods share only if they get the same verdicts."""
    # A nominated pod counts against the others and not against itself.
    own = pod.uid if pod.holds_room or pod.uid in cluster.placeholders.items else None
    rule_set = rules_for(cluster, pod, scope)
    return (
        pod.priority,
        own,
        pod.uid in cluster.assumed.failing,
        cluster.waiting.gang_key_of(pod),
        cluster.waiting.is_admitted(pod),
        rule_set.names,
        rule_set.read_by_all(pod),
        *[rule.depends_on(cluster, pod) for rule in rule_set.reading_more],
    )


def is_bound_by_policy(cluster: Cluster, pod: Pod) -> bool:
    return bool(rules_for(cluster, pod, Scope.POLICY).rules)


def is_at_stake(cluster: Cluster, pod: Pod) -> bool:
    """Whether any of Berth's rules could bear on the pod on a node that Berth has not seen yet."""
    rules = rules_for(cluster, pod, Scope.POLICY).rules
    return cluster.waiting.mark_of(pod) is not None or any(rule.is_at_stake(cluster, pod) for rule in rules)


def disagrees_with_scheduler(offer: Offer) -> bool:
    """Whether a node that kube-scheduler offered is unknown, or fails one of kube-scheduler's own filters."""
    refused = (rule_named(reason.rule).scope > Scope.POLICY for reason in offer.refusals())
    return bool(offer.counts()[Verdict.UNSEEN]) or any(refused)


def needs_one_node(cluster: Cluster, pod: Pod) -> bool:
    """Whether the pod may stay unbound for long, while keeping room on many nodes would hold others up."""
    may_linger = pod.group is not None or cluster.may_bind_slowly(pod)
    return may_linger and (
        bool(cluster.waiting.gangs) or any(rule.counts_assumed_pods(cluster) for rule in RULES)
    )


def passes_any(offer: Offer) -> bool:
    return count_passing(offer) > 0


def unplaced(cluster: Cluster, pod: Pod, *, anywhere: bool = False) -> Pod:
    """A stored pod as it was before it had a node. `anywhere` also frees a DaemonSet's pod from its own."""
    daemon_set = cluster.daemon_sets.get(pod.daemon_set or "")
    if daemon_set and (pod.node or anywhere):
        pod = replace(pod, constraints=daemon_set.template.constraints)
    return replace(pod, node=None, nominated=None)


def _outranks(cluster: Cluster, pod: Pod, woken: str) -> bool:
    """A pod whose bindings fail may not be able to use any room, so it comes after all the others."""
    failing, other = cluster.assumed.failing, cluster.placeholders.woken[woken].pod
    return pod.uid not in failing and (other.priority < pod.priority or woken in failing)


def _apply(
    cycle: CycleState, steps: Steps, offer: Offer, also: Sequence[core.Check] = ()
) -> list[core.Check]:
    checks: list[core.Check] = []
    for step in steps:
        checks += step if isinstance(step, list) else step.checks(cycle)
    checks += also
    offer.reset()
    core.fit(offer, checks, cycle.pod.priority, cycle.pod.uid)
    return checks


def _measure(cycle: CycleState, checks: list[core.Check], offer: Offer) -> dict[str, list[Measure]]:
    def measure(check: core.Check, reason: Reason, needed: int, room: int) -> Measure:
        shared, countable = isinstance(check, core.SharedLimit), isinstance(check, _COUNTABLE)
        resource = getattr(check, "resource", "") or None
        return Measure(reason, in_words(reason), resource, needed, room, shared, countable)

    found = core.measure(offer, checks, cycle.pod.priority, cycle.pod.uid)
    return {node: list(starmap(measure, measured)) for node, measured in found}


def _replicas(measure: Measure) -> int:
    return max(measure.room, 0) // measure.needed if measure.needed else 2**63


def _as_limit(measure: Measure) -> Obstacle:
    return Obstacle(measure.reason.rule, measure.words, resource=measure.resource)


def without_own_room(cluster: Cluster, pod: Pod) -> AbstractContextManager[None]:
    """A fork in which the pod is not bound, nominated or assumed and has no placeholder. Few pods need it."""
    known, placeholders = cluster.pods.get(pod.uid), []
    if cluster.placeholders.items:
        placeholders = cluster.placeholders_open_to(pod)[:1]
        # Only room for another DaemonSet's pod is kept from a DaemonSet's pod.
        placeholders += cluster.placeholders.ordinary.values() if pod.daemon_set else ()
    if placeholders or (known is not None and known.holds_room) or cluster.assumed.get(pod.uid):
        return _without(cluster, pod, placeholders)
    return _NO_FORK


@contextmanager
def _without(cluster: Cluster, pod: Pod, placeholders: list[Placeholder]) -> Iterator[None]:
    with cluster.fork():
        if (known := cluster.pods.get(pod.uid)) and known.holds_room:
            # It stays in its application, which decides its queue.
            cluster.put_pod(replace(known, node=None, nominated=None))
        cluster.assumed.forget(pod.uid)
        for each in placeholders:
            cluster.placeholders.drop(each.pod.uid)
        yield
