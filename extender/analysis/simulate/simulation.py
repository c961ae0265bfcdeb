"""Answers a whole question, which may combine a drain, a loss, a release and new nodes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from extender.analysis.simulate.change import Change, playing
from extender.analysis.simulate.check import Check
from extender.analysis.simulate.drain import tighten_budgets
from extender.analysis.simulate.fewest import with_fewest_copies
from extender.analysis.simulate.gates import can_be_ungated
from extender.analysis.simulate.immutable import about_immutable_fields
from extender.analysis.simulate.losses import Loss
from extender.analysis.simulate.notes import notes_on, unchecked_in
from extender.analysis.simulate.outcome import LossKind, Outcome, Result, Usage, usage_of
from extender.analysis.simulate.release import apply_backoff_limits, plan_growth, plan_release
from extender.analysis.simulate.scheduler import Progress, Scheduler
from extender.analysis.unchecked import each_once
from extender.config.manifests import Workload
from extender.disruption.budgets import fill_in_budgets
from extender.model.kinds import ANSWER_KINDS, Kind
from extender.model.unchecked import Unchecked
from extender.state.cluster import Cluster
from extender.workloads.autoscalers import AT_MAX_KINDS

SIMULATED_KINDS = (*ANSWER_KINDS, *AT_MAX_KINDS, Kind.JOB)


@dataclass(frozen=True)
class Question:
    drain: Sequence[str] = ()
    lose: Sequence[str] = ()
    outage: bool = False  # The loss must be survived as an outage too. Those of `lose_each` always must.
    lose_each: str | None = None
    workloads: Sequence[Workload] = ()
    add: Mapping[str, int | None] = field(default_factory=dict)  # None asks for the fewest that are enough.
    spare: bool = False
    delete_emptydir_data: bool = False
    at_max: bool = False
    unchecked: Sequence[Unchecked] = ()  # Reading the manifests found these.

    @property
    def only_adds(self) -> bool:
        others = self.drain or self.lose or self.lose_each or self.workloads or self.spare or self.at_max
        return bool(self.add) and not others


@dataclass(frozen=True)
class Simulation:
    question: Question
    outcome: Outcome
    before: Usage
    added: Mapping[str, int]
    spare: list[str]
    losses: list[Loss]
    notes: list[str]
    unchecked: list[Unchecked]

    @property
    def result(self) -> Result:
        return Result.UNCHECKED if self.unchecked and self.outcome.succeeds else self.outcome.result


def simulate(cluster: Cluster, question: Question, progress: Progress | None = None) -> Simulation:
    with cluster.fork():
        fill_in_budgets(cluster)
        scheduler = Scheduler(cluster, progress or Progress())
        growth = plan_growth(cluster, question.workloads, at_max=question.at_max)
        refused = about_immutable_fields(cluster, question.workloads)
        question = replace(question, unchecked=[*question.unchecked, *growth.unchecked, *refused])
        change = replace(_change_for(scheduler, question), extra=growth.pods, scaled=growth.wanted)
        check = Check(scheduler, change, question.lose_each)
        if uncounted := [name for name, count in question.add.items() if count is None]:
            check = _with_enough_copies(check, uncounted, question)
        spare: list[str] = []
        if question.spare:
            # No other question needs numpy, which is slow to import.
            from extender.analysis.simulate.spare import find_spare

            spare, check = find_spare(check)
        change, (outcome, losses) = check.change, check.judge()
        notes = notes_on(cluster, change, outcome)
        if change.loss_kind and outcome.succeeds and not question.lose_each:
            outage = check.but(loss_kind=LossKind.OUTAGE)
            if outage.find(lambda play: not play.outcome.succeeds):
                notes.append("This holds only once the lost nodes have left the API. --outage shows why.")
        found = unchecked_in(cluster, change, [outcome, *(each.outcome for each in losses)])
    unchecked = each_once([*question.unchecked, *found])
    return Simulation(question, outcome, usage_of(cluster), change.copies, spare, losses, notes, unchecked)


def _with_enough_copies(check: Check, originals: Sequence[str], question: Question) -> Check:
    """Gated pods fail nothing, since a queue may be what holds them. But they get the copies that help."""
    change = check.change
    gated = {pod.uid for pod in change.pending if pod.gates and not pod.eviction.daemon}
    if not (gated and question.only_adds):
        return with_fewest_copies(check, originals)
    found = with_fewest_copies(check.but(excused=change.excused - gated), originals)
    return found.but(excused=change.excused)


def _change_for(scheduler: Scheduler, question: Question) -> Change:
    cluster, lost = scheduler.cluster, set(question.lose)
    unbound = (pod for pod in cluster.pods.values() if not (pod.node or pod.terminating))
    pending = [pod for pod in unbound if not pod.gates or can_be_ungated(cluster, pod)]
    excused = {pod.uid for pod in pending if pod.eviction.daemon or pod.gates}
    # If nodes are added and nothing else happens, then the question is about the Pending pods.
    if pending and not question.only_adds:
        excused |= _hopeless(scheduler, Change(pending=pending), list(question.add))
    release = plan_release(cluster, question.workloads, at_max=question.at_max)
    tighten_budgets(cluster, release)
    apply_backoff_limits(cluster, release)
    # A release fits only if all of its replicas do, even those that are Pending already.
    excused -= {pod.uid for update in release for pod in update.old}
    return Change(
        copies={name: count for name, count in question.add.items() if count is not None},
        lose=sorted(lost),
        loss_kind=None if question.outage or not lost else LossKind.DELETION,
        drain=sorted(set(question.drain) - lost),
        release=release,
        pending=pending,
        excused=excused,
        delete_emptydir_data=question.delete_emptydir_data,
    )


def _hopeless(scheduler: Scheduler, as_it_is: Change, originals: list[str]) -> set[str]:
    """The Pending pods that find no node as things are, and that no added node would take."""
    with playing(scheduler, as_it_is, 0) as (trial, _):
        if not originals:
            return set(trial.waiting)
        with playing(scheduler, Change(copies=dict.fromkeys(originals, 1)), 0) as (grown, _):
            count_nodes, random = grown.scheduler.count_nodes, grown.order.random
            return {uid for uid, pod in trial.waiting.items() if not count_nodes(pod, random)}
