"""Gangs that have started only in part hold room for nothing. One that blocks another gang is stopped."""

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from extender.config.gangs import Terms
from extender.disruption.goals.reclaim import pod_sets_for
from extender.disruption.stops import StartGoal, once_gone, placement_after, without_placeholders
from extender.disruption.victims import Victim, leaving_pods, victims_among
from extender.model.pod import Pod
from extender.queueing.pod_sets import members_of
from extender.state.cluster import Cluster
from extender.state.queues.classes import GangKey
from extender.state.queues.gangs import Gang
from extender.state.queues.waiting import unix_time_of

BROKEN_SECONDS = 60
MOST_GANGS = 32  # A report looks at this many of the gangs that wait.


@dataclass(frozen=True)
class EndDeadlock(StartGoal):
    cause, event_reason = "deadlock", "GangStopped"

    broken: frozenset[GangKey] = frozenset()

    def allows(self, cluster: Cluster, victims: Sequence[Victim]) -> bool:
        """Only pods that declare a gang are stopped, and a gang that has not started yields to priority."""
        priority, gang_of = min(pod.priority for pod in self.pods), cluster.waiting.gang_key_of
        return all(
            (self.gang in self.broken or victim.priority <= priority)
            and all(gang_of(pod) in self.broken for pod in victim.pods)
            for victim in victims
        )

    def may_go_first(self) -> bool:
        return any(pod.kept_room for pod in self.pods)

    def purpose(self, cluster: Cluster) -> str:
        return f"because it has too few members to run, and holds the room that {self.name} needs"


class Deadlock(NamedTuple):
    message: str
    pods: list[Pod]


def short_of_members(cluster: Cluster) -> list[Gang]:
    """The gangs that hold nodes, and have members waiting that they need for their size."""
    gangs = (gang for gang in cluster.waiting.gangs.values() if gang.placed and gang.waiting.count)
    return [
        gang
        for gang in gangs
        if isinstance(terms := gang.terms, Terms) and len(gang.placed) < terms.size
        if any(pod.node for pod in gang.placed.values())
    ]


def newest_member_time(gang: Gang) -> float:
    """Without any history, a gang is taken to have been as it is since then."""
    return max(unix_time_of(pod.created) for pod in members_of(gang))


def broken_gangs(cluster: Cluster, since: Mapping[GangKey, float] | None = None) -> frozenset[GangKey]:
    """Those that have been below their size for a minute, and can't get to it in the room that there is."""
    found, limit = set(), cluster.unix_time() - BROKEN_SECONDS
    for gang in short_of_members(cluster):
        began = newest_member_time(gang) if since is None else since.get(gang.key, cluster.unix_time())
        if began <= limit and (goal := _goal_of(cluster, gang, frozenset())):
            with without_placeholders(cluster, goal):
                if not goal.placement(cluster):
                    found.add(gang.key)
    return frozenset(found)


def blocked_goals(
    cluster: Cluster, broken: frozenset[GangKey], passed_over: Container[str]
) -> Iterator[EndDeadlock]:
    """The gangs that may be waiting for a broken one's room. The broken go first, then the older."""

    def order(gang: Gang) -> tuple[bool, int, str, GangKey]:
        oldest = min(pod.created for pod in members_of(gang))
        return gang.key not in broken, gang.waiting.heads[0].lowness, oldest, gang.key

    # A gang stays a goal while the victims that were stopped for it are leaving.
    kept = {cluster.waiting.gang_key_of(each.pod) for each in cluster.placeholders.reclaimed.values()}
    gangs = (
        gang
        for key, gang in cluster.waiting.gangs.items()
        if gang.waiting.count and (key in broken or key in kept or (broken and not gang.placed))
    )
    for key in [gang.key for gang in sorted(gangs, key=order)]:
        goal = _goal_of(cluster, cluster.waiting.gangs[key], broken)
        if goal and not any(pod.uid in passed_over for pod in goal.pods):
            yield goal


def deadlocks(cluster: Cluster) -> list[Deadlock]:
    """The gangs that would start if broken ones were stopped, whether or not those are protected."""
    limit = cluster.unix_time() - BROKEN_SECONDS
    if not any(newest_member_time(gang) <= limit for gang in short_of_members(cluster)):
        return []
    found = []
    with once_gone(cluster, leaving_pods(cluster)):
        broken = broken_gangs(cluster)
        victims = victims_among(
            cluster, (pod for key in broken for pod in members_of(cluster.waiting.gangs[key]))
        )
        for _, goal in zip(range(MOST_GANGS), blocked_goals(cluster, broken, ()), strict=False):
            others = [
                each for each in victims if goal.gang not in each.gangs and goal.allows(cluster, [each])
            ]
            with without_placeholders(cluster, goal):
                if goal.placement(cluster) or not placement_after(cluster, goal, others):
                    continue
            names = ", ".join(sorted(f"{key[0]}/{key[2]}" for each in others for key in each.gangs)[:5])
            found.append(
                Deadlock(
                    f"{goal.name} waits for room that gangs with too few members hold: {names}", goal.pods
                )
            )
    return found


def _goal_of(cluster: Cluster, gang: Gang, broken: frozenset[GangKey]) -> EndDeadlock | None:
    first = next(iter(gang.waiting))
    pod_sets = pod_sets_for(cluster, first.head, gang.key) if gang.terms else []
    return EndDeadlock(pod_sets, first.key.path, gang.key, broken) if pod_sets else None
