"""Every change that moving pods makes to a cluster, and the rights that they need."""

import time
from collections.abc import Callable

from extender.disruption.plan import Move
from extender.kube import api
from extender.kube.access import Right, missing_rights
from extender.kube.connection import Connection
from extender.kube.errors import ApiError
from extender.kube.feed import resource_of
from extender.model.errors import BerthError
from extender.model.kinds import ADMISSION_KINDS, REPLICA_KINDS, REQUIRED, Kind
from extender.model.pod import Pod
from extender.model.room_taint import KEY

TAINT_SECONDS = 300
_ATTEMPTS = 10
_TOLERATION = {"key": KEY, "operator": "Exists", "effect": "NoSchedule"}
_RIGHTS = (
    *(
        Right(verb, resource_of(kind))
        for kind in (*REQUIRED, Kind.DISRUPTION_BUDGET, *REPLICA_KINDS, *ADMISSION_KINDS)
        for verb in ("list", "watch")
    ),
    *(Right(verb, resource) for resource in (api.NODES, api.PODS) for verb in ("get", "patch")),
    Right("create", api.PODS, "eviction"),
    Right("create", api.EVENTS),
)

_Entries = list[api.Object]


async def check_rights(connection: Connection) -> None:
    if missing := await missing_rights(connection, _RIGHTS):
        rights = ", ".join(map(str, missing))
        raise BerthError(
            f"making room needs these rights in all namespaces, so nothing was changed: {rights}"
        )


async def set_taint(connection: Connection, node: str) -> None:
    """Adds the taint, or renews it."""
    taint = {"key": KEY, "value": str(int(time.time()) + TAINT_SECONDS), "effect": "NoSchedule"}
    await _edit(connection, api.NODES, None, node, "taints", lambda taints: [*_others(taints), taint])


async def lift_taint(connection: Connection, node: str) -> None:
    await _edit(connection, api.NODES, None, node, "taints", _others)


async def tolerate(connection: Connection, pod: Pod) -> None:
    def with_ours(tolerations: _Entries) -> _Entries:
        return tolerations if _TOLERATION in tolerations else [*tolerations, _TOLERATION]

    await _edit(connection, api.PODS, pod.namespace, pod.name, "tolerations", with_ours)


async def evict(connection: Connection, move: Move, subject_uid: str) -> None:
    pod, goal = move.pod, move.goal
    await api.evict(connection, pod.namespace, pod.name, pod.uid)
    fate = f"its replacement should go to {move.to}" if move.to else "its replacement has nowhere to go"
    message = f"Evicted {pod.key} from {pod.node} {goal.purpose} {goal.kind.value} {goal.subject}; {fate}"
    namespace, _, name = goal.subject.rpartition("/")
    for resource, metadata in (
        (api.PODS, {"namespace": pod.namespace, "name": pod.name, "uid": pod.uid}),
        (resource_of(goal.kind), {"namespace": namespace, "name": name, "uid": subject_uid}),
    ):
        await api.record_event(connection, resource, {"metadata": metadata}, goal.event_reason, message)


def _others(taints: _Entries) -> _Entries:
    return [each for each in taints if each.get("key") != KEY]


async def _edit(
    connection: Connection,
    resource: api.Resource,
    namespace: str | None,
    name: str,
    field: str,
    change: Callable[[_Entries], _Entries],
) -> None:
    """A patch replaces the whole list, so it names the version that it read. The object may be gone."""
    for attempts_left in reversed(range(_ATTEMPTS)):
        try:
            stored = await api.get(connection, resource, namespace, name)
            entries = stored.get("spec", {}).get(field) or []
            if (changed := change(entries)) != entries:
                version = {"resourceVersion": stored["metadata"]["resourceVersion"]}
                patch = {"metadata": version, "spec": {field: changed}}
                await api.merge_patch(connection, resource, namespace, name, patch)
        except ApiError as error:
            if error.status == 409 and attempts_left:
                continue
            if error.status != 404:
                raise
        return
