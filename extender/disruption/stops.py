"""The fewest Jobs, gangs and pods to stop, so that a waiting pod or gang starts. They get no other node."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, islice
from typing import ClassVar, NamedTuple

from extender.disruption.budgets import evictable
from extender.disruption.protection import stop_protection
from extender.disruption.victims import Victim, independent_pods, job_of, least_valued_first, stands_alone
from extender.model.devices import CLASS_PREFIX
from extender.model.pod import Pod
from extender.model.resources import Amounts
from extender.queueing.gang_placement import place_together, without_nodes
from extender.queueing.pod_sets import PodSet, fit_their_queues, total_of
from extender.scheduling.evaluator import evaluate, evaluate_some
from extender.scheduling.placement import bind, find_node
from extender.scheduling.queue_room import rooms
from extender.scheduling.upstream.node_resources_fit import amounts_on_nodes
from extender.state.cluster import Cluster
from extender.state.placeholders import Placeholder
from extender.state.queues.classes import GangKey, Path
from extender.state.queues.tree import add_to
from extender_core.offer import Offer, Verdict

# Past this many trials, the search settles for a set from which no victim can be spared.
MOST_SETS = 100
MOST_DOMAINS = 32
MOST_SPARED = 500


@dataclass(frozen=True)
class StartGoal(ABC):
    """A waiting pod or gang must start. Each cause for stopping others is a subclass in `goals/`."""

    cause: ClassVar[str]  # as in the metric
    event_reason: ClassVar[str]

    pod_sets: list[PodSet]
    path: Path
    gang: GangKey | None = None

    @cached_property
    def pods(self) -> list[Pod]:
        return [each.pod for each in without_nodes(self.pod_sets)]

    @cached_property
    def total(self) -> Amounts:
        return total_of(self.pod_sets)

    @property
    def name(self) -> str:
        return f"gang {self.gang[0]}/{self.gang[2]}" if self.gang else f"pod {self.pods[0].key}"

    @abstractmethod
    def allows(self, cluster: Cluster, victims: Sequence[Victim]) -> bool:
        """Whether these may all be stopped for it. The cluster still has them."""

    @abstractmethod
    def purpose(self, cluster: Cluster) -> str:
        """The words follow "Stopped" and the victim's name."""

    def may_go_first(self) -> bool:
        """Whether room that is free anyway, or is being freed, may be kept for it."""
        return True

    def has_a_claim_on(self, cluster: Cluster, victim: Victim) -> bool:
        """Whether some of the victim's room is due to it, even if all of it is not."""
        return self.allows(cluster, [victim])

    def is_last_resort(self, victim: Victim) -> bool:
        return False

    def placement(self, cluster: Cluster) -> list[Placeholder]:
        """A node for each of its pods, or an empty list if it can't start."""
        admitted = any(map(cluster.waiting.is_admitted, self.pods))
        if not fit_their_queues(cluster, self.path, self.pod_sets, admitted=admitted):
            return []
        return place_together(cluster, self.pod_sets)


class StopPlan(NamedTuple):
    goal: StartGoal
    victims: list[Victim]
    placement: list[Placeholder]


@contextmanager
def once_gone(cluster: Cluster, leaving: Iterable[Pod]) -> Iterator[None]:
    with cluster.fork():
        for pod in leaving:
            cluster.remove_pod(pod.uid)
        yield


@contextmanager
def without_placeholders(cluster: Cluster, goal: StartGoal) -> Iterator[None]:
    with cluster.fork():
        for pod in goal.pods:
            cluster.placeholders.drop(pod.uid)
        if goal.gang:
            cluster.placeholders.forget_gang(goal.gang)
        yield


def placement_after(cluster: Cluster, goal: StartGoal, victims: Iterable[Victim]) -> list[Placeholder]:
    with cluster.fork():
        for victim in victims:
            victim.remove(cluster)
        return goal.placement(cluster)


def plan_stops(
    cluster: Cluster, goal: StartGoal, victims: Sequence[Victim], spent: Mapping[str, int]
) -> StopPlan | None:
    """The caller's fork lacks the pods that are leaving, and the goal's own placeholders.

    `victims` has the least valued first. `spent` has the disruptions that the budgets may not show yet.
    """
    if placement := goal.placement(cluster):
        return StopPlan(goal, [], placement) if goal.may_go_first() else None
    if any(evaluate(cluster, each.example).unchecked() for each in goal.pod_sets):
        return None
    preferred = [each for each in victims if not goal.is_last_resort(each)]
    for some in (preferred, victims) if len(preferred) < len(victims) else (victims,):
        search = _Search(cluster, goal, some, spent)
        if found := search.fewest():
            chosen = [search.victims[each] for each in found]
            return StopPlan(goal, chosen, placement_after(cluster, goal, chosen))
    return None


def smallest_victims(cluster: Cluster, goal: StartGoal, victims: Iterable[Victim]) -> list[Victim]:
    """Divides each Job whose pods are independent, unless only suspending it would keep the room free."""
    found: list[Victim] = []
    for victim in victims:
        pods = independent_pods(cluster, victim)
        is_divided = pods and not any(_would_take_it_back(cluster, goal, each, each.pods[0]) for each in pods)
        found += pods if is_divided else [victim]
    return least_valued_first(found)


def obstacle(cluster: Cluster, goal: StartGoal, victims: Sequence[Victim]) -> str | None:
    """Names a victim that must stay, if the goal would start without such victims."""
    due = [each for each in victims if _is_other(goal, each) and goal.has_a_claim_on(cluster, each)]
    whys = (
        why_it_stays(cluster, goal, each, {})
        if goal.allows(cluster, [each])
        else "that would take its queue below its own guarantee"
        for each in due
    )
    staying = [(each, why) for each, why in zip(due, whys, strict=True) if why]
    nodes = {each.node for each in placement_after(cluster, goal, due)} if staying else set()
    if not nodes:
        return None
    victim, why = max(staying, key=lambda each: any(pod.node in nodes for pod in each[0].pods))
    return f"{victim.name} can't be stopped, since {why}"


def _is_other(goal: StartGoal, victim: Victim) -> bool:
    waiting = {pod.uid for pod in victim.waiting}
    return goal.gang not in victim.gangs and not (waiting and any(pod.uid in waiting for pod in goal.pods))


def why_it_stays(cluster: Cluster, goal: StartGoal, victim: Victim, spent: Mapping[str, int]) -> str | None:
    for pod in victim.pods:
        if cause := stop_protection(cluster, pod):
            return f"pod {pod.name} {cause}"
        if _would_take_it_back(cluster, goal, victim, pod):
            return f"pod {pod.name} has no gate, and its replacement would take the room back"
    if len(evictable(cluster, victim.pods, spent=Counter(spent))) < len(victim.pods):
        return "a disruption budget forbids it"
    return None


def _would_take_it_back(cluster: Cluster, goal: StartGoal, victim: Victim, pod: Pod) -> bool:
    """Whether the pod's replacement could get to the room before the goal's pods, or preempt them."""
    if pod.was_gated:
        return False
    first = goal.pods[0]
    if pod.may_preempt and pod.priority > first.priority and not cluster.waiting.mark_of(pod):
        return True
    # A whole Job stays suspended meanwhile. Nothing but a sidecar would hold back any other pod.
    if not victim.job_goes_on and (job := job_of(cluster, pod)) and stands_alone(job):
        return False
    return bool(first.gates or first.was_gated) or pod.scheduler != first.scheduler


class _Search:
    """A set of victims is a sorted list of their positions, so the lower set is the less valued."""

    def __init__(
        self, cluster: Cluster, goal: StartGoal, victims: Iterable[Victim], spent: Mapping[str, int]
    ) -> None:
        self._cluster, self._goal, self._spent = cluster, goal, spent
        self.victims = [
            each
            for each in victims
            if _is_other(goal, each)
            and goal.allows(cluster, [each])
            and not why_it_stays(cluster, goal, each, spent)
        ]
        self._on_node: dict[str, dict[int, dict[str, int]]] = {}
        for position, victim in enumerate(self.victims):
            for pod in victim.pods:
                held = self._on_node.setdefault(pod.node or "", {}).setdefault(position, {})
                add_to(held, pod.charge)

    def fewest(self) -> list[int] | None:
        everyone = list(range(len(self.victims)))
        if not (everyone and self._is_enough(everyone)):
            return None
        guesses = [self._node_by_node(nodes) for nodes in islice(self._domains(), MOST_DOMAINS)]
        found = [self._spare(each) for each in guesses if each and self._is_enough(each)]
        # Amounts don't show what else is in the way, such as a host port.
        if not found and len(everyone) <= MOST_SPARED:
            found = [self._spare(everyone)]
        best = min(filter(self._is_allowed, found), key=_cost, default=None)
        sets = (
            list(some)
            for size in range(1, len(best or everyone) + 1)
            for some in combinations(everyone, size)
        )
        better = (some for some in islice(sets, 100 * MOST_SETS) if best is None or _cost(some) < _cost(best))
        tried = islice(filter(self._is_allowed, better), MOST_SETS)
        return next(filter(self._is_enough, sorted(tried, key=_cost)), best)

    def _may_stop(self, victims: list[Victim]) -> bool:
        if not self._goal.allows(self._cluster, victims):
            return False
        pods = [pod for each in victims for pod in each.pods]
        return len(evictable(self._cluster, pods, Counter(self._spent))) == len(pods)

    def _is_allowed(self, chosen: Iterable[int]) -> bool:
        return self._may_stop([self.victims[each] for each in chosen])

    def _is_enough(self, chosen: Iterable[int]) -> bool:
        return bool(placement_after(self._cluster, self._goal, (self.victims[each] for each in chosen)))

    def _spare(self, chosen: list[int]) -> list[int]:
        for each in sorted(chosen, reverse=True):
            if self._is_enough(rest := [other for other in chosen if other != each]):
                chosen = rest
        return sorted(chosen)

    def _domains(self) -> Iterator[list[str]]:
        """All the nodes that the pods could use, and then each rack or zone that they may have to share."""
        cluster, examples = self._cluster, [each.example for each in self._goal.pod_sets]
        offers = (evaluate_some(cluster, pod, lambda rule: rule.reads_only_the_node) for pod in examples)
        nodes = sorted({name for offer in offers for name in offer.names(Verdict.PASSED, Verdict.CROWDED)})
        yield nodes
        domains: dict[str | None, list[str]] = {}
        for term in [term for pod in examples for term in pod.constraints.affinity][:1]:
            for name in nodes:
                domains.setdefault(cluster.nodes[name].labels.get(term.topology_key), []).append(name)
        yield from sorted(domains.values(), key=lambda names: -sum(name in self._on_node for name in names))

    def _node_by_node(self, nodes: list[str]) -> list[int] | None:
        """Gives each pod the node where the least must be stopped, and then frees what its queue lacks."""
        cluster, goal, chosen = self._cluster, self._goal, list[int]()
        # The goal judges victims by the cluster that still has them, so each pod has a fork of its own.
        placed: list[tuple[Pod, str]] = []
        for pod in goal.pods:
            with self._having(chosen, placed):
                options = {node: self._to_free(pod, node, chosen) for node in nodes}
            hopeful = ((_cost(more), node, more) for node, more in options.items() if more is not None)
            for _, node, more in islice(sorted(hopeful), MOST_SETS):
                if self._is_allowed(chosen + more) and self._fits(pod, node, chosen + more, placed):
                    chosen += more
                    placed.append((pod, node))
                    break
            else:
                return None
        for position, victim in enumerate(self.victims):
            with self._having(chosen, []):
                short = [
                    each for each in rooms(cluster, goal.path, goal.total) if each[2] < goal.total[each[1]]
                ]
            if not short:
                break
            helps = any(
                queue in path and held.get(name)
                for path, held in victim.charges.items()
                for queue, name, _ in short
            )
            if helps and position not in chosen and self._is_allowed([*chosen, position]):
                chosen.append(position)
        return chosen

    def _to_free(self, pod: Pod, node: str, chosen: list[int]) -> list[int] | None:
        cluster = self._cluster
        free, row, kept = (
            cluster.ledger.available(node),
            cluster.ledger.row(node),
            cluster.placeholders.requests,
        )
        asked = amounts_on_nodes(cluster, pod)
        short = {name: amount - free.get(name, 0) + kept[name][row] for name, amount in asked}
        for name in {
            name for each in pod.device_charges if not each.is_fallback for name in each.resources[:1]
        }:
            supply = cluster.devices.supply(name.removeprefix(CLASS_PREFIX))
            if supply.total[row]:
                short[name] = min(pod.charge.get(name, 0), supply.total[row]) - supply.free[row]
        held = {each: amounts for each, amounts in self._on_node.get(node, {}).items() if each not in chosen}

        def covers(some: Sequence[int]) -> bool:
            return all(sum(held[each].get(name, 0) for each in some) >= lack for name, lack in short.items())

        if covers([]):
            return []
        if not covers(more := list(held)):
            return None
        if (single := next((each for each in held if covers([each])), None)) is not None:
            return [single]
        for each in reversed(held):
            if covers(rest := [other for other in more if other != each]):
                more = rest
        return more

    def _fits(self, pod: Pod, node: str, chosen: list[int], placed: list[tuple[Pod, str]]) -> bool:
        cluster = self._cluster
        with self._having(chosen, placed):
            offer = evaluate_some(
                cluster, pod, lambda rule: rule.name != "queue", Offer.of(cluster.ledger, [node])
            )
            return find_node(cluster, pod, offer, judged=True) is not None

    @contextmanager
    def _having(self, stopped: list[int], placed: list[tuple[Pod, str]]) -> Iterator[None]:
        with self._cluster.fork() as future:
            for each in stopped:
                self.victims[each].remove(future)
            for pod, node in placed:
                bind(future, pod, node)
            yield


def _cost(chosen: Sequence[int]) -> tuple[int, list[int]]:
    return len(chosen), sorted(chosen, reverse=True)
