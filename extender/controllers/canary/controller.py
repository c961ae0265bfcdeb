"""Reconciles a CanarySet: it reads the objects, decides, saves the status, and only then changes objects."""

import asyncio
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime

import msgspec

from extender.controllers.canary import report
from extender.controllers.canary.cleaning import Delete, chores
from extender.controllers.canary.decide import decide, next_look
from extender.controllers.canary.manifests import SET_UID_LABEL, Json, Owner
from extender.controllers.canary.metrics import CanaryMetrics
from extender.controllers.canary.observe import Objects, read_budget, read_member_objects, survey
from extender.controllers.canary.records import SetStatus, Spec
from extender.controllers.canary.scene import Scene
from extender.controllers.canary.store import BUDGETS, CANARY_SETS, CLAIMS, STATEFUL_SETS, SetStore
from extender.controllers.canary.which_member import min_available
from extender.controllers.manager import Manager
from extender.controllers.reconcile import WorkQueue
from extender.kube.api import PODS, find
from extender.kube.cache import Cache, key_of
from extender.kube.errors import ApiError
from extender.kube.tasks import run_together
from extender.model.errors import InputError

REFUSAL_RETRY_SECONDS = 15.0
_CLUSTER_POLL_SECONDS = 0.2
# These statuses mean a race, a busy server or no answer (0), so a retry with back-off is enough.
_TRANSIENT = (0, 404, 409, 429)


@dataclass(frozen=True, slots=True)
class _Attendance:
    """Since when a set has been reconciled without an error, and which writes were last refused."""

    uid: str
    since: datetime
    refusals: frozenset[str] = frozenset()


def _identity_only(item: Json) -> Json:
    kept = ("namespace", "name", "uid", "resourceVersion", "labels")
    return {"metadata": {key: value for key, value in item["metadata"].items() if key in kept}}


def _read_set(canary_set: Json) -> tuple[Owner, Spec, SetStatus]:
    metadata = canary_set["metadata"]
    try:
        spec = msgspec.convert(canary_set.get("spec"), Spec)
        state = msgspec.convert(canary_set.get("status", {}), SetStatus)
    except msgspec.ValidationError as error:
        raise InputError(f"{error}; apply this version's CustomResourceDefinition") from None
    return Owner(metadata["namespace"], metadata["name"], metadata["uid"]), spec, state


@contextmanager
def _collecting(refusals: set[str]) -> Iterator[None]:
    """Records a write that a quota or a webhook refuses, so that it does not delay the other members."""
    try:
        yield
    except ApiError as error:
        if error.status in _TRANSIENT:
            raise
        refusals.add(str(error))


async def _carry_out(store: SetStore, scene: Scene, objects: Objects, state: SetStatus) -> frozenset[str]:
    """Makes the objects match the state, and returns the errors of the writes that were refused."""
    refusals: set[str] = set()
    wanted = min_available(state.members)
    if not scene.budget_clash and (scene.budget is None or scene.budget.min_available != wanted):
        with _collecting(refusals):
            await store.write_budget(wanted, objects)
    for index, due in chores(scene, state.members).items():
        with _collecting(refusals):
            for chore in due:
                if isinstance(chore, Delete):
                    await store.delete(chore)
                else:
                    await store.write_stateful_set(index, state.members[index], objects)
    return frozenset(refusals)


class CanaryController:
    name = "canary"

    def __init__(self, manager: Manager) -> None:
        self.queue = WorkQueue()
        self._manager = manager
        self._connection = connection = manager.connection
        self._metrics = CanaryMetrics(lambda: manager.lease.held)
        manager.registry.register(self._metrics)
        self._any_set_seen = asyncio.Event()
        self._attendance: dict[str, _Attendance] = {}
        self._sets = Cache(connection, CANARY_SETS, self._set_changed, optional=True, trim=_identity_only)
        self._owned = [
            Cache(connection, kind, self._owned_changed, label_selector=SET_UID_LABEL, trim=_identity_only)
            for kind in (STATEFUL_SETS, PODS, CLAIMS, BUDGETS)
        ]

    @property
    def synced(self) -> bool:
        return self._sets.synced

    async def watch(self) -> None:
        await run_together(self._sets.watch.run(), self._follow())

    async def _follow(self) -> None:
        """Begins once there is a set. A missing right is retried, so that other controllers go on."""
        while await self._any_set_seen.wait():
            try:
                await run_together(*(cache.watch.run() for cache in self._owned))
            except ApiError as error:
                report.log.warning("canaries: %s; retrying", error)
            await asyncio.sleep(REFUSAL_RETRY_SECONDS)

    def start_term(self) -> Iterable[str]:
        self._attendance.clear()
        self._metrics.clear()
        return self._sets.items()

    def _set_changed(self, item: Json) -> None:
        self._any_set_seen.set()
        self.queue.add(key_of(item))

    def _owned_changed(self, item: Json) -> None:
        uid = item["metadata"].get("labels", {}).get(SET_UID_LABEL)
        for key, canary_set in self._sets.items().items():
            if canary_set["metadata"]["uid"] == uid:
                self.queue.add(key)

    async def reconcile(self, key: str) -> float | None:
        # The entry is put back only on success, so time lost to an outage counts against no member.
        attendance = self._attendance.pop(key, None)
        if not self._manager.cluster_is_current:
            return _CLUSTER_POLL_SECONDS
        namespace, _, name = key.partition("/")
        canary_set = await find(self._connection, CANARY_SETS, namespace, name)
        if canary_set is None or "deletionTimestamp" in canary_set["metadata"]:
            self._metrics.forget(namespace, name)
            return None
        owner, spec, saved = _read_set(canary_set)
        if attendance is None or attendance.uid != owner.uid:
            attendance = _Attendance(owner.uid, datetime.now(UTC))

        store = SetStore(self._connection, owner, spec)
        objects = await store.read(saved)
        budget, budget_clash = read_budget(owner, objects.budget)
        scene = Scene(
            spec=spec,
            now=datetime.now(UTC),
            attended_since=attendance.since,
            seed=owner.uid,
            sites=survey(self._manager.cluster, owner, spec),
            member_objects=read_member_objects(owner, spec.members, objects),
            budget=budget,
            budget_clash=budget_clash,
        )
        decision = decide(scene, saved)
        status = report.status_of(decision.state, canary_set["metadata"]["generation"])
        if status != canary_set.get("status"):
            await store.save(canary_set, status)
        self._metrics.record(namespace, name, decision.state, decision.results)
        await report.announce(self._connection, canary_set, saved, decision)

        refusals = await _carry_out(store, scene, objects, decision.state)
        for refusal in sorted(refusals - attendance.refusals):
            await report.warn(self._connection, canary_set, "WriteRefused", refusal)
        self._attendance[key] = _Attendance(owner.uid, attendance.since, refusals)
        delay = max((next_look(scene, decision.state) - datetime.now(UTC)).total_seconds(), 0.0)
        return min(delay, REFUSAL_RETRY_SECONDS) if refusals else delay
