"""The one fit: every rule, put to a pod and some nodes. The verbs, commands and controllers share it."""

from collections.abc import Collection
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

from extender.model.pod import Pod
from extender.scheduling.rules import (
    daemon_sets,
    host_ports,
    limit_ratios,
    queues,
    reported_room,
    reserved_ports,
    resources,
    splits,
)
from extender.scheduling.rules.ask import Ask
from extender.state.cluster import Cluster
from extender_core import fit as core
from extender_core.offer import Offer, Reason, Verdict

# A node keeps its first reason: the queue's, then those of ports, then those of size.
_BY_PORTS = (
    (reserved_ports.RULE, reserved_ports.checks),
    (host_ports.RULE, host_ports.checks),
    (daemon_sets.RULE, daemon_sets.port_checks),
)
# These point at the ledger's columns and hold no sums, so they serve every pod of the same size
# until the policy or the columns change.
_BY_SIZE = (resources, daemon_sets, limit_ratios, reported_room)
_REMEMBERED_SIZES = 1024
RULES: tuple[str, ...] = tuple(rule.RULE for rule in (queues, reserved_ports, host_ports, *_BY_SIZE, splits))
# What kube-scheduler checks too. The rest is policy, which never refuses a DaemonSet's pod.
STOCK_RULES = frozenset({resources.RULE, host_ports.RULE})
_POLICY_RULES = frozenset(RULES) - STOCK_RULES
_NOT_ADMITTED = Reason("constraints", "node(s) didn't match the pod's selector or tolerations")


class Measure(NamedTuple):
    """One check on one node. Ports have room for 1 or 0 pods, and a split is listed only where it refuses."""

    reason: Reason  # why the node is refused, if it is
    resource: str | None
    needed: int
    room: int
    shared: bool  # the room is the whole cluster's, as a queue's is

    @property
    def fits(self) -> bool:
        return self.needed <= self.room


def fit(
    cluster: Cluster,
    pod: Pod,
    offer: Offer,
    *,
    skip: Collection[str] = (),
    sampled: bool = False,
    waking: bool = False,
) -> None:
    """Give each offered node its verdict, by all rules but those in `skip`.

    `sampled`: there may be nodes that would take the pod and were not offered.
    """
    ask = Ask(cluster, pod, waking)
    with _without_itself(cluster, pod):
        checks = _checks(ask, skip)
        split = splits.split_of(ask) if pod.split and splits.RULE not in skip else None
        # The pool that is due usually has room, and then the other pools' nodes need no other check.
        if split and (due := splits.first_choice(ask, split)):
            offer.reset()
            core.fit(offer, [due, *checks], pod.priority, pod.uid)
            if passes_any(offer):
                return
        offer.reset()
        core.fit(offer, checks, pod.priority, pod.uid)
        if split:
            whole_cluster = (lambda: _fit_admitting(ask, checks)) if sampled else None
            core.fit(offer, [splits.check(ask, split, offer, whole_cluster)])


def fit_cluster(cluster: Cluster, pod: Pod, *, skip: Collection[str] = (), waking: bool = False) -> Offer:
    """Every node's verdict, by the rules and by the node's labels, taints and cordon."""
    ask = Ask(cluster, pod, waking)
    with _without_itself(cluster, pod):
        offer = _fit_admitting(ask, _checks(ask, skip))
        if splits.RULE not in skip and (split := splits.split_of(ask)):
            core.fit(offer, [splits.check(ask, split, offer, None)])
    return offer


def passing(offer: Offer) -> list[str]:
    return offer.names(Verdict.PASSED, Verdict.CROWDED)


def passes_any(offer: Offer) -> bool:
    counts = offer.counts()
    return counts[Verdict.PASSED] + counts[Verdict.CROWDED] > 0


def measure(
    cluster: Cluster, pod: Pod, *, skip: Collection[str] = (), feasible: list[str] | None = None
) -> dict[str, list[Measure]]:
    """The numbers behind every node's verdict. `feasible` has the nodes that kube-scheduler would offer."""
    ask = Ask(cluster, pod)
    with _without_itself(cluster, pod):
        checks = _checks(ask, skip)
        if splits.RULE not in skip and (split := splits.split_of(ask)):
            offer = _fit_admitting(ask, checks, feasible)
            checks = [*checks, splits.check(ask, split, offer, None)]
        measured = core.measure(Offer.of_all(cluster.ledger), checks, pod.priority, pod.uid)
    return {
        node: [
            Measure(
                reason, getattr(check, "resource", "") or None, needed, room, isinstance(check, core.Budget)
            )
            for check, reason, needed, room in found
        ]
        for node, found in measured
    }


def _checks(ask: Ask, skip: Collection[str]) -> list[core.Check]:
    if ask.pod.daemon_set:
        skip = _POLICY_RULES.union(skip)
    checks = list(queues.checks(ask)) if ask.cluster.policy.queues and queues.RULE not in skip else []
    if ask.pod.footprint.ports:
        checks += [check for rule, checks_of in _BY_PORTS if rule not in skip for check in checks_of(ask)]
    return checks + _size_checks(ask, skip)


def _size_checks(ask: Ask, skip: Collection[str]) -> list[core.Check]:
    cluster, memo, footprint = ask.cluster, ask.cluster.memo, ask.pod.footprint
    size = tuple(footprint.requests.items()), tuple(footprint.limits.items())
    in_use = bool(cluster.reservations.by_node), bool(cluster.reported.by_node)
    key = size, cluster.ledger.layout, in_use, ask.waking, *skip
    checks: list[core.Check] | None = memo.get(key)
    if checks is None:
        if len(memo) >= _REMEMBERED_SIZES:
            memo.clear()
        checks = memo[key] = [
            check for rule in _BY_SIZE if rule.RULE not in skip for check in rule.checks(ask)
        ]
    return checks


def _fit_admitting(ask: Ask, checks: list[core.Check], names: list[str] | None = None) -> Offer:
    ledger = ask.cluster.ledger
    offer = Offer.of_all(ledger) if names is None else Offer.of(ledger, names)
    admitted = core.Only(_NOT_ADMITTED, ask.cluster.columns.admitting(ask.pod.constraints), 1)
    core.fit(offer, [admitted, *checks], ask.pod.priority, ask.pod.uid)
    return offer


def _without_itself(cluster: Cluster, pod: Pod) -> AbstractContextManager[None]:
    known = cluster.pods.get(pod.uid)
    counted = (known is not None and known.holds_room) or cluster.claims.get(pod.uid) is not None
    return cluster.without([pod.uid]) if counted else nullcontext()
