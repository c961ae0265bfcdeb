"""Answers `berth consolidate`: what the plan must leave room for, and what it saves."""

from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass, field

from extender.analysis.instance_types import CheapestType
from extender.analysis.preferences import GivenUp, preferences_given_up
from extender.analysis.simulate.losses import Loss, Stop, domains_of, lose_each
from extender.analysis.simulate.scheduler import Progress, Scheduler
from extender.analysis.unchecked import about_plan, each_once
from extender.config.prices import InstanceType
from extender.config.validation import show, suggest
from extender.disruption.attempt import Attempt
from extender.disruption.budgets import fill_in_budgets
from extender.disruption.consolidation import Consolidation, Request, plan_consolidation
from extender.disruption.plan import MoveOptions, MovePlan
from extender.disruption.proposals import Limits
from extender.disruption.protection import pod_protection
from extender.model.errors import InputError
from extender.model.kinds import Kind
from extender.model.node import Node
from extender.model.unchecked import Unchecked
from extender.model.units import counted
from extender.scheduling.unseen import unseen
from extender.state.cluster import Cluster
from extender.workloads.autoscalers import Growth, autoscalers, pods_at_max
from extender.workloads.controllers import CannotTell, Controllers, NotReplaced


@dataclass(frozen=True)
class Question:
    selected: Set[str] | None = None
    types: Mapping[str, InstanceType] | None = None
    survive: str | None = None
    at_max: bool = False
    headroom: float = 0
    max_moves: int | None = None


@dataclass
class Savings:
    question: Question
    found: Consolidation
    unchecked: list[Unchecked]
    given_up: list[GivenUp] = field(default_factory=list)
    cheapest: list[CheapestType] = field(default_factory=list)

    def price_of(self, node: Node) -> float | None:
        listed = (self.question.types or {}).get(node.instance_type or "")
        return listed.price if listed else None

    def monthly(self, nodes: list[Node]) -> float | None:
        return (
            None if self.question.types is None else round(sum(self.price_of(each) or 0 for each in nodes), 2)
        )


def check_prices(cluster: Cluster, question: Question, source: str) -> None:
    """A node without a price would count as free, and make the saving wrong."""
    types = question.types or {}
    for name in sorted(cluster.nodes if question.selected is None else question.selected):
        kind = cluster.nodes[name].instance_type
        if kind is not None and kind not in types:
            raise InputError(
                f"{source}: instanceTypes: has no {show(kind)}, the type of node {name}{suggest(kind, types)}"
            )
    if not any(node.instance_type for node in cluster.nodes.values()):
        raise InputError(
            f"{source}: no node has the label node.kubernetes.io/instance-type, so none has a price"
        )


def find_savings(cluster: Cluster, question: Question, options: MoveOptions, progress: Progress) -> Savings:
    with cluster.fork():
        fill_in_budgets(cluster)
        growth = _growth(cluster, at_max=question.at_max)
        domains = list(domains_of(cluster, question.survive).values()) if question.survive else []
        savings = Savings(question, Consolidation(MovePlan(), {}, 0), growth.unchecked)
        prices = {name: savings.price_of(node) or 0 for name, node in cluster.nodes.items()}
        limits = Limits(prices if question.types else None, question.headroom, domains, question.max_moves)
        request = Request(question.selected, limits, growth.pods)
        if question.survive:
            request = request._replace(
                judge=_Survival(cluster, question.survive, progress, savings.unchecked, growth.wanted)
            )
        savings.found = plan_consolidation(cluster, request, options)
    plan = savings.found.plan
    savings.given_up = preferences_given_up(cluster, plan.moves)
    unread = _unread_owners(cluster, question.selected, options)
    savings.unchecked = each_once([*savings.unchecked, *about_plan(cluster, plan), *unread])
    return savings


def _unread_owners(cluster: Cluster, selected: Set[str] | None, options: MoveOptions) -> Iterator[Unchecked]:
    """A pod stays if its owner could not be read, so the lower bound would be too high."""
    pods = (pod for pod in cluster.pods.values() if pod.node and (selected is None or pod.node in selected))
    controllers = Controllers(cluster)
    for pod in {pod.workload: pod for pod in pods if not pod.terminating}.values():
        if pod_protection(cluster, pod, delete_emptydir_data=options.delete_emptydir_data):
            continue
        try:
            controllers.next_pod(pod)
        except CannotTell as error:
            if error.what:
                yield Unchecked(error.what, f"More nodes might go, but a pod {error}.")
        except NotReplaced:
            pass


def _growth(cluster: Cluster, *, at_max: bool) -> Growth:
    if at_max:
        return pods_at_max(cluster)
    pods, unchecked, wanted = pods_at_max(cluster, leave_out=autoscalers(cluster))
    unread = [*unseen(cluster, [Kind.CRON_JOB], "what room their next runs need")]
    return Growth(pods, unread + [each for each in unchecked if each.what.startswith("CronJob ")], wanted)


class _Survival:
    """Refuses a plan after which some loss strands more pods than it does today."""

    def __init__(
        self,
        cluster: Cluster,
        label: str,
        progress: Progress,
        unchecked: list[Unchecked],
        wanted: Mapping[str, int],
    ) -> None:
        """`wanted` has the replicas of the workloads whose growth a plan keeps room for."""
        self._cluster, self._label, self._progress, self._unchecked = cluster, label, progress, unchecked
        self._before = {each.name: _stranded(each) for each in self._losses()}
        self._wanted = wanted

    def __call__(self, attempt: Attempt) -> str | None:
        tried = self._progress.attempts
        with self._cluster.fork() as future:
            for name in attempt.nodes:
                for pod in list(future.placed.on(name)):
                    future.remove_pod(pod.uid)
                future.remove_node(name)
            worse = self._worse_loss(until=self._is_worse) or self._worse_loss()
        attempt.effort += (self._progress.attempts - tried) // 8
        return worse and f"without it, losing {worse.name} would strand {counted(_stranded(worse), 'pod')}"

    def _is_worse(self, loss: Loss) -> bool:
        return _stranded(loss) > self._before.get(loss.name, 0)

    def _worse_loss(self, until: Stop | None = None) -> Loss | None:
        return next(filter(self._is_worse, self._losses(until, self._wanted)), None)

    def _losses(self, until: Stop | None = None, wanted: Mapping[str, int] | None = None) -> list[Loss]:
        outcome, losses = lose_each(Scheduler(self._cluster, self._progress), self._label, until, wanted)
        self._unchecked += outcome.unchecked
        return losses


def _stranded(loss: Loss) -> int:
    return len(loss.outcome.stranded) + len(loss.outcome.victims)
