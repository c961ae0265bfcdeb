"""Every change that moving pods makes to a cluster, and the rights that they need."""

import time
from collections.abc import Callable, Iterable, Sequence

from extender.controllers.executor import lease
from extender.disruption.plan import Move
from extender.kube import api
from extender.kube.access import Right, missing_rights
from extender.kube.connection import Connection
from extender.kube.errors import ApiError
from extender.kube.feed import resource_of
from extender.model.decoding import encode
from extender.model.errors import BerthError
from extender.model.kinds import ADMISSION_KINDS, REPLICA_KINDS, REQUIRED, Kind
from extender.model.moving import HASH_LABEL, PodMove
from extender.model.pod import Pod
from extender.model.room_taint import KEY
from extender.model.shapes import CORDONED, DELETION_COST, MOVE

TAINT_SECONDS = 300
REFUSALS = (400, 403, 404, 409, 422, 500)
_ATTEMPTS = 10
_LOWEST_COST = str(-(2**31) + 1)
_TOLERATION = {"key": KEY, "operator": "Exists", "effect": "NoSchedule"}
_RIGHTS = (
    *(
        Right(verb, resource_of(kind))
        for kind in (
            *REQUIRED,
            Kind.DISRUPTION_BUDGET,
            Kind.DEPLOYMENT,
            Kind.AUTOSCALER,
            Kind.SERVICE,
            *REPLICA_KINDS,
            *ADMISSION_KINDS,
        )
        for verb in ("list", "watch")
    ),
    *(Right(verb, resource) for resource in (api.NODES, api.PODS) for verb in ("get", "patch")),
    Right("create", api.PODS, "eviction"),
    Right("create", api.EVENTS),
    *(Right(verb, api.LEASES, None, lease.NAMESPACE, lease.NAME) for verb in ("get", "create", "update")),
)

_Entries = list[api.Object]


async def check_rights(connection: Connection) -> None:
    await _require(connection, _RIGHTS)


async def check_watches(connection: Connection, kinds: Iterable[Kind]) -> None:
    """For the other kinds that a plan was made from. A run that can't watch them would not see a change."""
    rights = (Right("watch", resource_of(kind)) for kind in kinds)
    await _require(connection, [each for each in rights if each not in _RIGHTS])


async def _require(connection: Connection, needed: Sequence[Right]) -> None:
    if missing := await missing_rights(connection, needed):
        rights = ", ".join(map(str, missing))
        raise BerthError(f"moving pods needs these rights, so nothing was changed: {rights}")


async def set_taint(connection: Connection, node: str) -> None:
    """Adds the taint, or renews it."""
    taint = {"key": KEY, "value": _expiry(), "effect": "NoSchedule"}
    await _edit(connection, api.NODES, None, node, "taints", lambda taints: [*_others(taints), taint])


async def lift_taint(connection: Connection, node: str) -> None:
    await _edit(connection, api.NODES, None, node, "taints", _others)


async def tolerate(connection: Connection, pod: Pod) -> None:
    def with_ours(tolerations: _Entries) -> _Entries:
        return tolerations if _TOLERATION in tolerations else [*tolerations, _TOLERATION]

    await _edit(connection, api.PODS, pod.namespace, pod.name, "tolerations", with_ours)


async def mark(connection: Connection, pod: Pod, record: PodMove) -> None:
    """With a hash, this releases the pod. One patch does both, so no kill leaves it without its record."""
    labels = {HASH_LABEL: None} if record.hash else {}
    await _patch_pod(connection, pod, labels, {MOVE: encode(record).decode()})


async def unmark(connection: Connection, pod: Pod, record: PodMove) -> None:
    await _patch_pod_if_there(connection, pod, {HASH_LABEL: record.hash} if record.hash else {}, {MOVE: None})


async def offer_for_deletion(connection: Connection, pod: Pod) -> None:
    await _patch_pod_if_there(connection, pod, {}, {DELETION_COST: _LOWEST_COST})


async def cordon(connection: Connection, node: str) -> bool:
    """False if the node is gone, or if someone else has cordoned it."""
    is_own = False

    def change(stored: api.Object) -> api.Object | None:
        nonlocal is_own
        is_own = _is_marked(stored) or not stored.get("spec", {}).get("unschedulable")
        return _cordon_patch(_expiry()) | {"spec": {"unschedulable": True}} if is_own else None

    await _update(connection, api.NODES, None, node, change)
    return is_own


async def renew_cordon(connection: Connection, node: str) -> None:
    patch = _cordon_patch(_expiry())
    await _update(connection, api.NODES, None, node, lambda stored: patch if _is_marked(stored) else None)


async def end_cordon(connection: Connection, node: str, *, lift: bool) -> None:
    patch = _cordon_patch(None) | ({"spec": {"unschedulable": None}} if lift else {})
    await _update(connection, api.NODES, None, node, lambda stored: patch if _is_marked(stored) else None)


async def record_eviction(connection: Connection, move: Move, subject_uid: str) -> None:
    pod, goal = move.pod, move.goal
    fate = f"its replacement should go to {move.to}" if move.to else "its replacement has nowhere to go"
    fate = f"its replacement is ready on {move.to}" if move.surges else fate
    message = f"Evicted {pod.key} from {pod.node} {goal.purpose} {goal.kind.value} {goal.subject}; {fate}"
    namespace, _, name = goal.subject.rpartition("/")
    for resource, metadata in (
        (api.PODS, {"namespace": pod.namespace, "name": pod.name, "uid": pod.uid}),
        (resource_of(goal.kind), {"namespace": namespace, "name": name, "uid": subject_uid}),
    ):
        await api.record_event(connection, resource, {"metadata": metadata}, goal.event_reason, message)


def _expiry() -> str:
    return str(int(time.time()) + TAINT_SECONDS)


def _is_marked(node: api.Object) -> bool:
    return CORDONED in (node["metadata"].get("annotations") or {})


def _cordon_patch(expiry: str | None) -> api.Object:
    return {"metadata": {"annotations": {CORDONED: expiry}}}


async def _patch_pod(connection: Connection, pod: Pod, labels: api.Object, annotations: api.Object) -> None:
    """The API server refuses it if the name now has another UID."""
    metadata = {"uid": pod.uid, "labels": labels, "annotations": annotations}
    await api.merge_patch(connection, api.PODS, pod.namespace, pod.name, {"metadata": metadata})


async def _patch_pod_if_there(
    connection: Connection, pod: Pod, labels: api.Object, annotations: api.Object
) -> None:
    try:
        await _patch_pod(connection, pod, labels, annotations)
    except ApiError as error:
        if error.status != 404:
            raise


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
    def patch_for(stored: api.Object) -> api.Object | None:
        entries = stored.get("spec", {}).get(field) or []
        return {"spec": {field: changed}} if (changed := change(entries)) != entries else None

    await _update(connection, resource, namespace, name, patch_for)


async def _update(
    connection: Connection,
    resource: api.Resource,
    namespace: str | None,
    name: str,
    patch_for: Callable[[api.Object], api.Object | None],
) -> None:
    """The patch depends on what was read, so it names that version. The object may be gone."""
    for attempts_left in reversed(range(_ATTEMPTS)):
        try:
            stored = await api.get(connection, resource, namespace, name)
            if patch := patch_for(stored):
                metadata = patch.get("metadata", {}) | {
                    "resourceVersion": stored["metadata"]["resourceVersion"]
                }
                await api.merge_patch(connection, resource, namespace, name, patch | {"metadata": metadata})
        except ApiError as error:
            if error.status == 409 and attempts_left:
                continue
            if error.status != 404:
                raise
        return
