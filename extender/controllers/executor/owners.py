"""Asks the API server, and not the watch, what a pod's owner would make in its place."""

from msgspec.structs import replace

from extender.disruption.plan import Move, MoveOptions
from extender.disruption.protection import move_protection
from extender.disruption.search import PlanState
from extender.disruption.surge import LAST_READY
from extender.kube import api
from extender.kube.connection import Connection
from extender.kube.feed import resource_of
from extender.model.decoding import encode
from extender.model.kinds import Kind
from extender.model.owners import controller_kind
from extender.model.pod import Pod, read_pod
from extender.model.shapes import ApiObject
from extender.model.with_security import READ_WITH_SECURITY
from extender.state.cluster import Cluster


async def late_obstacle(
    connection: Connection, cluster: Cluster, move: Move, options: MoveOptions
) -> str | None:
    """Why the pod would not be replaced as planned after all, in words that follow its name."""
    pod, kind = move.pod, controller_kind(move.pod)
    assert kind is not None
    scopes: dict[Kind, str | None] = dict.fromkeys((Kind.PRIORITY_CLASS, Kind.RUNTIME_CLASS))
    scopes |= dict.fromkeys((kind, Kind.LIMIT_RANGE, Kind.RESOURCE_QUOTA), pod.namespace)
    scopes |= dict.fromkeys([Kind.DEPLOYMENT] * move.surges, pod.namespace)
    lists = [await _read(connection, each, scope) for each, scope in scopes.items()]
    siblings = (
        await _siblings(connection, cluster, pod) if kind is Kind.STATEFUL_SET or not move.surges else None
    )
    with cluster.fork() as now:
        for (each, scope), stored in zip(scopes.items(), lists, strict=True):
            known = [key for key, old in now.stores[each].items.items() if old.metadata.namespace == scope]
            for key in {*known, *stored}:
                now.put_object(each, key, stored.get(key))
        if siblings is not None:
            for uid in [each.uid for each in now.pods_in(pod.namespace) if each.workload == pod.workload]:
                now.remove_pod(uid)
            for sibling in siblings:
                now.put_pod(sibling)
        state = PlanState(now, options)
        replacements = state.replacements
        if cause := move_protection(
            now, pod, replacements, delete_emptydir_data=options.delete_emptydir_data
        ):
            return cause
        if replacements.of(pod).with_admission(None) != move.replacement.with_admission(None):
            return "would now be replaced by another pod than the one that was planned for"
        if move.surges and (obstacle := state.methods.surge_obstacle(pod)):
            return f"can no longer have a second copy, since {obstacle}"
        if not (move.surges or options.allow_downtime) and state.methods.is_last_ready(pod):
            return LAST_READY
    return None


async def _read(connection: Connection, kind: Kind, namespace: str | None) -> dict[str, ApiObject]:
    listed = await api.list_objects(connection, resource_of(kind), namespace)
    records = (READ_WITH_SECURITY[kind](encode(each)) for each in listed)
    return {each.key: each for each in records if isinstance(each, ApiObject)}


async def _siblings(connection: Connection, cluster: Cluster, pod: Pod) -> list[Pod]:
    selector = cluster.peers.selector_for(replace(pod, labels={}))  # Without labels it has no Service.
    labels = ",".join(map("=".join, ((selector and selector.match_labels) or {}).items()))
    listed = await api.list_objects(connection, api.PODS, pod.namespace, label_selector=labels or None)
    return [each for each in map(read_pod, map(encode, listed)) if each.workload == pod.workload]
