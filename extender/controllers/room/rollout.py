"""Has a mover follow DaemonSets from node to node, until their rollouts are done or can go no further."""

import asyncio
import time

from extender.controllers.executor.evictor import STARTING_SECONDS
from extender.controllers.executor.guard import Host
from extender.controllers.executor.mover import Mover
from extender.disruption.goal import Goal
from extender.disruption.goals.make_room import coming_goals
from extender.disruption.plan import MovePlan, Stuck, Unresolved
from extender.model.pod import Health
from extender.model.units import counted
from extender.state.cluster import Cluster

IDLE_SECONDS = 30.0  # This is how long a rollout may stand still with no pod starting or stopping.
BLOCKED_SECONDS = 3.0  # The wait is shorter if a node that can't be helped explains it.
_SWEEP_SECONDS = 0.2


async def follow(mover: Mover, cluster: Cluster, host: Host, followed: set[str]) -> list[Unresolved]:
    """Returns the nodes that are left without room. A DaemonSet that needs a move joins `followed`."""
    last: object = None
    since = time.monotonic()
    while True:
        moved, began = len(mover.moves), time.monotonic()
        unresolved = await mover.sweep()
        followed |= {move.goal.subject for move in mover.moves} | {each.subject for each in unresolved}
        waiting = [goal for goal in mover.find_goals(None) if goal.subject in followed]
        coming = list[Goal](coming_goals(cluster, followed))
        hopeless = {(each.subject, each.node) for each in unresolved if not each.transient}
        open_goals = [goal for goal in (*waiting, *coming) if (goal.subject, goal.node) not in hopeless]
        if len(mover.moves) > moved:
            last = None  # The room that the moves left over may help a node that was passed by.
            continue
        if not open_goals:
            return unresolved
        keys = {goal.subject for goal in open_goals}
        in_motion = _in_motion(cluster, keys)
        state = (
            {(goal.subject, goal.node, *(pod.uid for pod in goal.waiting)) for goal in open_goals},
            in_motion,
        )
        nodes = counted(len({goal.node for goal in open_goals}), "node")
        if state != last:
            if last is None:
                host.report(f"following {', '.join(sorted(keys))}: {nodes} to go")
            last, since = state, time.monotonic()
        if time.monotonic() - since > _patience(cluster, open_goals, hopeless, in_motion=bool(in_motion)):
            host.report(f"the rollout is standing still, with {nodes} to go")
            return _left_over(mover.plan([*waiting, *coming]), unresolved)
        # On a large cluster, looking takes long enough to starve the watch.
        await asyncio.sleep(max(_SWEEP_SECONDS, min(time.monotonic() - began, 2)))


def _in_motion(cluster: Cluster, keys: set[str]) -> set[str]:
    """The UIDs of the DaemonSets' pods that are starting or stopping."""
    daemons = cluster.reservations.daemons
    return {
        pod.uid
        for key in keys & daemons.keys()
        for pods in daemons[key].on_node.values()
        for pod in pods
        if pod.node and (pod.terminating or pod.health is not Health.HEALTHY)
    }


def _patience(
    cluster: Cluster, goals: list[Goal], hopeless: set[tuple[str, str]], *, in_motion: bool
) -> float:
    keys = {goal.subject for goal in goals}
    settling = max(cluster.daemon_sets[key].min_ready_seconds for key in keys)
    if in_motion and not all(goal.due for goal in goals):
        return STARTING_SECONDS + settling
    blocked = keys <= {key for key, _ in hopeless} and not any(goal.due for goal in goals)
    return (BLOCKED_SECONDS if blocked else IDLE_SECONDS) + settling


def _left_over(plan: MovePlan, unresolved: list[Unresolved]) -> list[Unresolved]:
    """Adds the pods that were never bound, and the nodes that will lack room when the rollout gets there."""
    found = list(plan.unresolved)
    for step in plan.steps:
        for goal in step.goals:
            for pod in goal.waiting:
                reason = f"{pod.key} is still not bound: {pod.scheduler_message or 'no reason given'}"
                found += Stuck(reason, f"see `berth explain {pod.key}`").of([goal])
            if step.moves and not goal.due:
                reason = "the rollout has not reached it, and it will lack room"
                found += Stuck(reason, "run this again when the rollout goes on").of([goal])
    return sorted({(each.node, each.subject): each for each in (*found, *unresolved)}.values())
