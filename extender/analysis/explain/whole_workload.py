"""Tries a remedy for all of a workload's pods, and through its rollout, as `simulate` would play it."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from extender.analysis.explain.templates import admitted
from extender.analysis.simulate.change import Change, playing
from extender.analysis.simulate.orders import ArrivalOrder
from extender.analysis.simulate.plays import FEWEST_ORDERS
from extender.analysis.simulate.release import Update, plan_release
from extender.analysis.simulate.scheduler import Progress, Scheduler
from extender.config.manifests import Workload
from extender.config.rollout import Rollout, Strategy, read_rollout
from extender.disruption.preemption import Preemption
from extender.model.constraints import PodTerm, Spread
from extender.model.controllers import StatefulSet
from extender.model.errors import InputError
from extender.model.kinds import Kind
from extender.model.owners import applied_as
from extender.model.pod import Pod
from extender.model.units import counted
from extender.scheduling.changes import with_constraints, with_footprint
from extender.scheduling.rule import Remedy
from extender.state.cluster import Cluster
from extender.workloads.new_node import add_nodes_like
from extender_core.offer import Reason

# One report plays about this many placements in all, however many workloads wait.
MOST_PLACEMENTS = 4000
_NODES_PER_PLACEMENT = 25  # Looking for victims on this many takes about as long as one placement.
UNTRIED = "Berth tried this for one pod, and not for the whole workload."
_HASH = "pod-template-hash"
_Term = TypeVar("_Term", PodTerm, Spread)


class Proposal(NamedTuple):
    """Changes that are known to let one pod in."""

    remedies: tuple[Remedy, ...] = ()
    removed: Sequence[Pod] = ()
    node_like: str | None = None
    node_labels: tuple[tuple[str, str], ...] = ()
    changes_template: bool = False
    more: int = 0  # It adds this many more nodes, and raises quotas for this many more replicas.

    @property
    def scaled(self) -> list[Remedy]:
        return [each.for_more(self.more) if each.for_more else each for each in self.remedies]


class Finding(NamedTuple):
    proposal: Proposal
    also: tuple[str, ...] = ()  # The rollout needs these steps too.
    note: str = ""
    is_enough: bool = True


class _Shortage(NamedTuple):
    pods: int = 0
    reason: Reason | None = None  # Most nodes gave this to the first of them.

    @property
    def rule(self) -> str | None:
        return self.reason.rule if self.reason else None


class _TooCostly(Exception):
    pass


class _MeteredScheduler(Scheduler):
    """A search for victims may visit every node, so it draws on the report's allowance too."""

    def __init__(self, cluster: Cluster, spend: Callable[[int], None]) -> None:
        super().__init__(cluster, Progress())
        self._spend = spend

    def find_victims(self, pod: Pod, order: ArrivalOrder, only: str | None = None) -> Preemption | None:
        if pod.may_preempt and pod.priority > min(self.cluster.placed.priorities, default=pod.priority):
            self._spend(len(self.cluster.nodes) // _NODES_PER_PLACEMENT)
        return super().find_victims(pod, order, only)


class WholeWorkloads:
    """It has one allowance of work, so make one for each report. `manifest` is the subject, if it is one."""

    def __init__(self, cluster: Cluster, manifest: Workload | None = None) -> None:
        self._cluster, self._manifest, self._allowance = cluster, manifest, MOST_PLACEMENTS
        self._pods: dict[str, dict[tuple[str, str], list[Pod]]] = {}
        self._updates: dict[str, Update | None] = {}

    def pods_of(self, pod: Pod) -> list[Pod]:
        """The pods of every revision of its workload."""
        if pod.namespace not in self._pods:
            found = self._pods[pod.namespace] = {}
            for each in self._cluster.pods_in(pod.namespace):
                if each.owner and not each.terminating:
                    found.setdefault(applied_as(each), []).append(each)
        return self._pods[pod.namespace].get(applied_as(pod), [])

    def judge(self, pod: Pod, proposal: Proposal, *, play: bool = True) -> Finding:
        """Call it outside the fork in which the proposal was tried."""
        if pod.daemon_set or pod.owner is None:
            return Finding(proposal)
        is_stored = pod.uid in self._cluster.pods
        waiting = [each for each in self.pods_of(pod) if not (each.node or each.gates)]
        deletion = self._deletion(pod, waiting) if is_stored and proposal.changes_template else ()
        if not play:
            return Finding(proposal, deletion)
        try:
            if is_stored and not proposal.changes_template:
                waiting = [each for each in waiting if each.workload == pod.workload]
                return self._sized(proposal, None, waiting) if len(waiting) > 1 else Finding(proposal)
            if (update := self._update_of(pod)) is None:
                return Finding(proposal, deletion, UNTRIED if len(self.pods_of(pod)) > 1 else "")
            if update.unchanged and proposal.changes_template and self._manifest:
                rollout = read_rollout(self._manifest)
                update = update._replace(template=self._manifest.pod, rollout=rollout, unchanged=False)
            if update.replicas <= 1 and not any(each.node for each in update.old):
                return Finding(proposal, deletion)
            if deletion:
                proposal = proposal._replace(removed=[*proposal.removed, *waiting])
            found = self._sized(proposal, update, waiting)._replace(also=deletion)
            return found if found.is_enough else self._by_other_strategy(proposal, update, waiting) or found
        except _TooCostly:
            return Finding(proposal, deletion, UNTRIED)

    def unstall(self, pod: Pod) -> Finding | None:
        """For a rollout that old pods hold up, the step with which it ends, if there is one."""
        if pod.node or pod.owner is None or pod.uid not in self._cluster.pods:
            return None
        own, proposal = self.pods_of(pod), Proposal(changes_template=True)
        waiting = [each for each in own if not each.node]
        is_kept_out = applied_as(pod)[0] == "Deployment" and any(
            each.node and each.workload != pod.workload for each in own
        )
        deletion = self._deletion(pod, waiting) if self._is_outdated(pod) else ()
        try:
            if not (is_kept_out or deletion) or (update := self._update_of(pod)) is None:
                return None
            if deletion:
                if self._play(proposal._replace(removed=waiting), update, waiting).pods:
                    return None
                step = deletion[0].removeprefix("then ")
                return Finding(proposal, (step,), "Its template has changed since, and now fits.")
            if not self._play(proposal, update, waiting).pods:
                return None
            return self._by_other_strategy(proposal, update, waiting)
        except _TooCostly:
            return None

    def _is_outdated(self, pod: Pod) -> bool:
        """Whether its StatefulSet would now make it from a newer template."""
        owner = self._cluster.peers.controller_of(pod)
        return (
            isinstance(owner, StatefulSet)
            and not owner.spec.update_strategy.rolling_update.partition
            and owner.status.update_revision not in (None, pod.labels.get("controller-revision-hash"))
        )

    def _sized(self, proposal: Proposal, update: Update | None, waiting: list[Pod]) -> Finding:
        """Adds as many nodes, and as much quota, as help."""
        pods = update.replicas if update else len(waiting)
        short = self._play(proposal, update, waiting)
        if short.pods and (proposal.node_like or any(each.for_more for each in proposal.remedies)):

            def with_more(more: int) -> _Shortage:
                return self._play(proposal._replace(more=more), update, waiting)

            # What another rule refuses in the end, no more of the same will cure.
            if (least := with_more(pods)).rule != short.rule or not least.pods:

                def is_enough(more: int) -> bool:
                    left = with_more(more)
                    return left.pods <= least.pods and left.rule in (None, least.rule)

                proposal, short = proposal._replace(more=bisect_left(range(pods), True, key=is_enough)), least
        if not short.pods:
            return Finding(proposal)
        note = f"That is not enough for the whole workload: {counted(short.pods, 'pod')} would still wait"
        return Finding(proposal, (), f"{note} ({short.reason.text})." if short.reason else f"{note}.", False)

    def _by_other_strategy(self, proposal: Proposal, update: Update, waiting: list[Pod]) -> Finding | None:
        if not any(each.node for each in update.old):
            return None
        for step, rollout, deleted in _other_strategies(update, len(waiting)):
            tried = proposal._replace(removed=[*proposal.removed, *deleted])
            if not self._play(tried, update._replace(rollout=rollout), waiting).pods:
                return Finding(proposal, (step,), "Its old pods would otherwise stall the rollout.")
        return None

    def _play(self, proposal: Proposal, update: Update | None, waiting: list[Pod]) -> _Shortage:
        cluster, pods = self._cluster, update.replicas if update else len(waiting)
        # New nodes need a new scheduler, which reads every node and pod.
        setup = (len(cluster.nodes) + len(cluster.pods) // 10) // 10 if proposal.node_like else 0
        self._spend(FEWEST_ORDERS * (pods + 1) + setup + proposal.more)
        scheduler, template = self._scheduler, update.template if update else waiting[0]
        with cluster.fork():
            for remedy in proposal.scaled:
                template = remedy.apply(template) or template
            for each in proposal.removed:
                cluster.remove_pod(each.uid)
            if proposal.node_like:
                add_nodes(cluster, proposal)
                scheduler = _MeteredScheduler(cluster, self._spend)
            waiting = [each for each in waiting if each.uid in cluster.pods]
            change = Change(pending=waiting)
            if update:
                old = [each for each in update.old if each.uid in cluster.pods]
                update = update._replace(template=template, old=old)
                change = Change(pending=waiting, release=[update])
            for order in range(FEWEST_ORDERS):
                with playing(scheduler, change, order) as (_, outcome):
                    if not outcome.succeeds:
                        refusals = outcome.stranded[0].refusals if outcome.stranded else {}
                        reason = max(refusals, key=refusals.__getitem__, default=None)
                        return _Shortage(len(outcome.stranded) or 1, reason)
        return _Shortage()

    def _spend(self, placements: int) -> None:
        if placements > self._allowance:
            raise _TooCostly
        self._allowance -= placements

    def _deletion(self, pod: Pod, waiting: list[Pod]) -> tuple[str, ...]:
        """An ordered StatefulSet replaces no pod while one is not ready, even that one."""
        if pod.node or applied_as(pod)[0] != "StatefulSet":
            return ()
        owner = self._cluster.peers.controller_of(pod)
        spec = owner.spec if isinstance(owner, StatefulSet) else None
        if spec and spec.pod_management_policy == "Parallel" and spec.update_strategy.type != "OnDelete":
            return ()
        which = f"pod {pod.name}" if len(waiting) <= 1 else f"its {len(waiting):,} waiting pods"
        return (f"then delete {which}, which the StatefulSet will not replace by itself",)

    def _update_of(self, pod: Pod) -> Update | None:
        if pod.uid not in self._updates:
            # Admission and the plan each read the namespace's pods.
            self._spend(1 + sum(map(len, self._pods[pod.namespace].values())) // 200)
            try:
                self._updates[pod.uid] = self._planned(pod)
            except InputError:
                self._updates[pod.uid] = None  # Only `simulate` refuses a manifest for its strategy.
        return self._updates[pod.uid]

    def _planned(self, pod: Pod) -> Update | None:
        cluster, (kind, name) = self._cluster, applied_as(pod)
        if pod.uid not in cluster.pods:
            return next(iter(plan_release(cluster, [self._manifest])), None) if self._manifest else None
        if kind not in ("Deployment", "StatefulSet"):
            return None
        owner = cluster.stores[Kind(kind)].items.get(f"{pod.namespace}/{name}")
        old = sorted(self.pods_of(pod), key=lambda each: each.uid)
        if workload := owner and admitted(cluster, kind, pod.namespace, name, owner.spec):
            if not self._is_outdated(pod):
                # A webhook may have made the pod larger than its template.
                sizes = {each: dict(getattr(pod.footprint, each)) for each in ("requests", "limits")}
                workload = workload._replace(pod=with_footprint(workload.pod, **sizes))
        elif kind == "Deployment":
            workload = Workload(kind, _next_revision(pod, name))
        else:
            return None
        rollout = read_rollout(workload)
        if rollout.strategy is Strategy.NEVER and kind == "Deployment":
            rollout = rollout._replace(strategy=Strategy.ROLLING)  # It will be resumed.
        selector = (owner and owner.spec.selector and owner.spec.selector.match_labels) or {}
        replicas = len(old) if rollout.replicas is None else rollout.replicas
        return Update(kind, workload.pod, selector, rollout, replicas, old)

    @cached_property
    def _scheduler(self) -> Scheduler:
        return _MeteredScheduler(self._cluster, self._spend)


def add_nodes(cluster: Cluster, proposal: Proposal) -> list[str]:
    """In a fork, adds the proposal's nodes and returns their names."""
    original = cluster.nodes[proposal.node_like or ""]
    if proposal.node_labels:
        cluster.put_node(replace(original, labels={**original.labels, **dict(proposal.node_labels)}))
    added, _ = add_nodes_like(cluster, original.name, 1 + proposal.more)
    if proposal.node_labels:
        cluster.put_node(original)
    return added


def _other_strategies(update: Update, waiting: int) -> Iterator[tuple[str, Rollout, list[Pod]]]:
    """The gentlest comes first. Each has the pods that the user must delete."""
    rollout = update.rollout
    if update.kind == "StatefulSet":
        yield "then delete all its pods, which stops it for a while", rollout, update.old
    elif update.kind == "Deployment" and rollout.strategy is Strategy.ROLLING:
        allowed = rollout.limits(update.replicas)[1]
        for most in sorted({allowed + 1, max(allowed, waiting) + 1}):
            if most < update.replicas:
                yield f"set its maxUnavailable to {most}", rollout._replace(max_unavailable=most), []
        recreate = rollout._replace(strategy=Strategy.RECREATE)
        yield "set its strategy to Recreate, which stops all its pods first", recreate, []


def _next_revision(pod: Pod, name: str) -> Pod:
    """Stands in for a Deployment's template where the source has only its pods."""

    def unmerged(term: _Term) -> _Term:
        if _HASH not in (term.match_label_keys or ()) or (selector := term.label_selector) is None:
            return term
        kept = tuple(each for each in selector.match_expressions or () if each.key != _HASH)
        return replace(term, label_selector=replace(selector, match_expressions=kept))

    terms = {
        field: tuple(map(unmerged, getattr(pod.constraints, field)))
        for field in ("affinity", "anti_affinity", "spread")
    }
    return replace(
        with_constraints(pod, **terms),
        uid=f"template {pod.namespace}/{name}",
        name=name,
        node=None,
        labels={**pod.labels, _HASH: "new-revision"},
        owner=pod.owner and replace(pod.owner, kind="Deployment", name=name),
        workload=f"{pod.workload} next",
    )
