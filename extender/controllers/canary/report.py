"""Reports on a CanarySet through its status, events and the log."""

import logging

from extender.controllers.canary.decide import Decision
from extender.controllers.canary.manifests import Json
from extender.controllers.canary.records import Phase, SetStatus
from extender.controllers.canary.store import CANARY_SETS
from extender.kube.api import NODES, record_event
from extender.kube.cache import key_of
from extender.kube.connection import Connection
from extender.model.decoding import encode, parse

_ROUTINE = ("MembersReady", "MembersNotReady")

log = logging.getLogger(__name__)


def status_of(state: SetStatus, generation: int) -> Json:
    tour = state.tour
    ready = sum(member.phase is Phase.READY for member in state.members)
    stored: Json = parse(encode(state))
    return stored | {
        "observedGeneration": generation,
        "ready": f"{ready}/{len(state.members)}",
        "coverage": f"{tour.visited}/{tour.visited + tour.remaining}",
        "failing": len(state.failures),
    }


async def warn(connection: Connection, canary_set: Json, reason: str, message: str) -> None:
    log.warning("CanarySet %s: %s", key_of(canary_set), message)
    await record_event(connection, CANARY_SETS, canary_set, reason, message, warning=True)


async def announce(connection: Connection, canary_set: Json, before: SetStatus, decision: Decision) -> None:
    """Reports what changed. Call it after the decision is saved, so that nothing is reported twice."""
    key = key_of(canary_set)
    for failure in (result.failure for result in decision.results if result.failure):
        text = f"{failure.reason}: {failure.message}"
        await warn(connection, canary_set, "CanaryFailed", f"node {failure.node}: {text}")
        # Kubelets give a node's name as its UID, so that is where `kubectl describe node` looks.
        node = {"metadata": {"name": failure.node, "uid": failure.node}}
        await record_event(connection, NODES, node, "CanaryFailed", f"CanarySet {key}: {text}", warning=True)
    if decision.moved is not None:
        node_name = decision.state.members[decision.moved].node
        where = f"moves to node {node_name}" if node_name else "has no node to go to"
        log.info("CanarySet %s: member %d %s", key, decision.moved, where)
    known = {condition.reason for condition in before.conditions}
    for condition in decision.state.conditions:
        if condition.reason not in (*_ROUTINE, *known):
            await warn(connection, canary_set, condition.reason, condition.message)
