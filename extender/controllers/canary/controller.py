"""Reconciles CanarySets: read, decide, save, and only then clean."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import UTC, datetime

import msgspec
from prometheus_client import CollectorRegistry

from extender.controllers.canary import report
from extender.controllers.canary.cleaning import Delete, chores
from extender.controllers.canary.decide import decide, next_look
from extender.controllers.canary.manifests import SET_UID_LABEL, Json, Owner
from extender.controllers.canary.metrics import Metrics
from extender.controllers.canary.observe import Objects, read_budget, read_holdings
from extender.controllers.canary.records import Spec, State
from extender.controllers.canary.scene import Scene
from extender.controllers.canary.sites import survey
from extender.controllers.canary.store import BUDGETS, CANARY_SETS, CLAIMS, STATEFUL_SETS, Store, find
from extender.controllers.canary.which_member import min_available
from extender.kube.api import PODS
from extender.kube.cache import Cache, key_of
from extender.kube.connection import Connection
from extender.kube.errors import ApiError
from extender.kube.feed import Feed
from extender.kube.reconcile import WorkQueue
from extender.kube.tasks import run_together
from extender.model.errors import InputError
from extender.state.cluster import Cluster

_LEDGER_POLL_SECONDS = 0.2
_REFUSAL_RETRY_SECONDS = 15.0
# A race or a busy server, which the reconcile loop's back-off mends. 0 is no answer.
_PASSING = (0, 404, 409, 429)

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class _Attendance:
    uid: str
    since: datetime
    refusals: frozenset[str] = frozenset()


def _identity_only(item: Json) -> Json:
    kept = ("namespace", "name", "uid", "resourceVersion", "labels")
    return {"metadata": {key: value for key, value in item["metadata"].items() if key in kept}}


def _read_set(canary_set: Json) -> tuple[Owner, Spec, State]:
    metadata = canary_set["metadata"]
    try:
        spec = msgspec.convert(canary_set.get("spec"), Spec)
        state = msgspec.convert(canary_set.get("status", {}), State)
    except msgspec.ValidationError as error:
        raise InputError(f"{error}; apply this version's CustomResourceDefinition") from None
    return Owner(metadata["namespace"], metadata["name"], metadata["uid"]), spec, state


@asynccontextmanager
async def _noting(refusals: set[str]) -> AsyncIterator[None]:
    """A write that a quota or a webhook refuses must not hold up the other members."""
    try:
        yield
    except ApiError as error:
        if error.status in _PASSING:
            raise
        refusals.add(str(error))


async def _carry_out(store: Store, scene: Scene, objects: Objects, state: State) -> frozenset[str]:
    """Returns what the API server refused."""
    refusals: set[str] = set()
    wanted = min_available(state.members)
    if not scene.strange_budget and (scene.budget is None or scene.budget.min_available != wanted):
        async with _noting(refusals):
            await store.write_budget(wanted, objects)
    for index, due in chores(scene, state.members).items():
        async with _noting(refusals):
            for chore in due:
                if isinstance(chore, Delete):
                    await store.delete(chore)
                else:
                    await store.write_stateful_set(index, state.members[index], objects)
    return frozenset(refusals)


class CanaryController:
    name = "canary"

    def __init__(
        self,
        connection: Connection,
        cluster: Cluster,
        registry: CollectorRegistry,
        leading: Callable[[], bool],
    ) -> None:
        self.queue = WorkQueue()
        self._connection = connection
        self._cluster = cluster
        self._feed = Feed(connection, cluster)
        self._metrics = Metrics(leading)
        registry.register(self._metrics)
        self._needed = asyncio.Event()
        self._attendance: dict[str, _Attendance] = {}
        self._sets = Cache(connection, CANARY_SETS, self._set_changed, optional=True, trim=_identity_only)

    @property
    def synced(self) -> bool:
        return self._sets.synced

    async def watch(self) -> None:
        await run_together(self._sets.watch.run(), self._watch_the_rest())

    async def _watch_the_rest(self) -> None:
        # A cluster without canaries pays neither for a ledger nor with wider rights.
        await self._needed.wait()
        owned = [
            Cache(
                self._connection,
                resource,
                self._owned_changed,
                label_selector=SET_UID_LABEL,
                trim=_identity_only,
            )
            for resource in (STATEFUL_SETS, PODS, CLAIMS, BUDGETS)
        ]
        while True:
            try:
                await run_together(self._feed.run(), *(cache.watch.run() for cache in owned))
            except ApiError as error:
                # A right that only the canaries need must not stop the replicas.
                log.warning("canaries: %s; retrying", error)
                await asyncio.sleep(_REFUSAL_RETRY_SECONDS)

    def start_term(self) -> Iterable[str]:
        self._attendance.clear()
        self._metrics.clear()
        return self._sets.items()

    def _set_changed(self, item: Json) -> None:
        self._needed.set()
        self.queue.add(key_of(item))

    def _owned_changed(self, item: Json) -> None:
        uid = item["metadata"].get("labels", {}).get(SET_UID_LABEL)
        for key, canary_set in self._sets.items().items():
            if canary_set["metadata"]["uid"] == uid:
                self.queue.add(key)

    async def reconcile(self, key: str) -> float | None:
        # An error leaves it out, so that time lost to an outage is held against no member.
        attendance = self._attendance.pop(key, None)
        if not self._cluster.synced or self._feed.cut_off_for():
            return _LEDGER_POLL_SECONDS
        namespace, _, name = key.partition("/")
        canary_set = await find(self._connection, CANARY_SETS, namespace, name)
        if canary_set is None or "deletionTimestamp" in canary_set["metadata"]:
            self._metrics.forget(namespace, name)
            return None
        owner, spec, saved = _read_set(canary_set)
        if attendance is None or attendance.uid != owner.uid:
            attendance = _Attendance(owner.uid, datetime.now(UTC))

        store = Store(self._connection, owner, spec)
        objects = await store.read(saved)
        scene = self._scene(owner, spec, objects, attendance.since)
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
        return min(delay, _REFUSAL_RETRY_SECONDS) if refusals else delay

    def _scene(self, owner: Owner, spec: Spec, objects: Objects, attended_since: datetime) -> Scene:
        budget, strange_budget = read_budget(owner, objects.budget)
        return Scene(
            spec=spec,
            now=datetime.now(UTC),
            attended_since=attended_since,
            seed=owner.uid,
            sites=survey(self._cluster, owner, spec),
            holdings=read_holdings(owner, spec.members, objects),
            budget=budget,
            strange_budget=strange_budget,
        )
