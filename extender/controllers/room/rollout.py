"""Has a mover follow DaemonSets from node to node, until their rollouts are done or can go no further."""

import asyncio
import time

from extender.controllers.room.evictor import STARTING_SECONDS
from extender.controllers.room.guard import Host
from extender.controllers.room.mover import Mover
from extender.disruption.room.needs import Need, coming_needs
from extender.disruption.room.records import Unresolved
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
        followed |= {each.daemon_set for each in mover.moves} | {each.daemon_set for each in unresolved}
        waiting = [need for need in mover.waiting() if need.daemon_set in followed]
        coming = [need for key in sorted(followed) for need in coming_needs(cluster, key)]
        hopeless = {(each.daemon_set, each.node) for each in unresolved if not each.transient}
        open_needs = [need for need in (*waiting, *coming) if (need.daemon_set, need.node) not in hopeless]
        if len(mover.moves) > moved:
            last = None  # The room that the moves left over may help a node that was passed by.
            continue
        if not open_needs:
            return unresolved
        keys = {need.daemon_set for need in open_needs}
        in_motion = _in_motion(cluster, keys)
        state = {(need.daemon_set, need.node, need.pod.uid) for need in open_needs}, in_motion
        nodes = counted(len({need.node for need in open_needs}), "node")
        if state != last:
            if last is None:
                host.report(f"following {', '.join(sorted(keys))}: {nodes} to go")
            last, since = state, time.monotonic()
        if time.monotonic() - since > _patience(cluster, open_needs, hopeless, in_motion=bool(in_motion)):
            host.report(f"the rollout is standing still, with {nodes} to go")
            return _left_over(mover, unresolved, waiting, coming)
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
    cluster: Cluster, needs: list[Need], hopeless: set[tuple[str, str]], *, in_motion: bool
) -> float:
    keys = {need.daemon_set for need in needs}
    settling = max(cluster.daemon_sets[key].min_ready_seconds for key in keys)
    if in_motion and not all(need.waiting for need in needs):
        return STARTING_SECONDS + settling
    blocked = keys <= {key for key, _ in hopeless} and not any(need.waiting for need in needs)
    return (BLOCKED_SECONDS if blocked else IDLE_SECONDS) + settling


def _left_over(
    mover: Mover, unresolved: list[Unresolved], waiting: list[Need], coming: list[Need]
) -> list[Unresolved]:
    """Adds the pods that were never bound, and the nodes that will lack room when the rollout gets there."""
    plan = mover.plan([*waiting, *coming])
    found = list(plan.unresolved)
    for step in plan.steps:
        for need in step.needs:
            if need.waiting:
                reason = (
                    f"{need.pod.key} is still not bound: {need.pod.scheduler_message or 'no reason given'}"
                )
                found.append(
                    Unresolved(step.node, need.daemon_set, reason, f"see `berth explain {need.pod.key}`")
                )
            elif step.moves:
                reason = "the rollout has not reached it, and it will lack room"
                found.append(
                    Unresolved(step.node, need.daemon_set, reason, "run this again when the rollout goes on")
                )
    return sorted({(each.node, each.daemon_set): each for each in (*found, *unresolved)}.values())
