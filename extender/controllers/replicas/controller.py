"""Reconciles a preference: it reads the members' caches, decides, saves the status, and orders writes."""

import asyncio
from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from time import monotonic, thread_time

from prometheus_client import Gauge

from extender.config.preference import (
    ANY_NAME,
    PREFERENCE_KIND,
    SchedulingPreference,
    read_scheduling_preference,
)
from extender.controllers.manager import Manager
from extender.controllers.reconcile import WorkQueue
from extender.controllers.replicas.decide import desired_replicas, entry_for, next_replicas
from extender.controllers.replicas.member import Member, member_names
from extender.controllers.replicas.observe import observe
from extender.controllers.replicas.records import MemberState, Presence
from extender.controllers.replicas.room import Measurement, measure_room
from extender.controllers.replicas.status import build_status, invalid_status, recorded_presence
from extender.controllers.replicas.workload import pod_template
from extender.controllers.replicas.writer import Order, Writer
from extender.kube import api
from extender.kube.cache import Cache, key_of
from extender.model.errors import InputError
from extender.model.pod import Pod, read_template

PREFERENCES = api.Resource("berth.internal", "v1alpha1", "replicaschedulingpreferences", PREFERENCE_KIND)

# After this long, the controller stops waiting for members that are still syncing.
START_UP_SECONDS = 5.0
# A rollout changes its workload's status many times a second, so events are gathered for this long.
GATHER_SECONDS = 0.05
# Other pods change capacity all the time, so it is polled. The poll is fast only while replicas lack room.
FAST_POLL_SECONDS = 3.0
SLOW_POLL_SECONDS = 60.0


class ReplicaController:
    name = "replicas"

    def __init__(self, manager: Manager, members: Path, member_timeout: float) -> None:
        self.queue = WorkQueue()
        self._host = host = manager.connection
        self._preferences = Cache(host, PREFERENCES, lambda item: self.queue.add(key_of(item)), optional=True)
        self._measuring = asyncio.Lock()
        self._start_up_ends = monotonic() + START_UP_SECONDS
        # Each writer is a controller too, and must be added to the manager beside this one.
        self.writers = [
            Writer(Member(members, name, member_timeout, self._touch, self._touch_all), self._touch)
            for name in member_names(members)
        ]
        meaning = "1 while a member is synced and reachable."
        up = Gauge("berth_replicas_member_up", meaning, ("member",), registry=manager.registry)
        for writer in self.writers:
            up.labels(writer.member.name).set_function(writer.member.is_up)

    @property
    def synced(self) -> bool:
        heard = all(writer.member.link or writer.member.outage for writer in self.writers)
        return self._preferences.synced and (heard or monotonic() >= self._start_up_ends)

    async def watch(self) -> None:
        await self._preferences.watch.run()

    def start_term(self) -> Iterable[str]:
        return self._preferences.items()

    async def reconcile(self, key: str) -> float | None:
        resource = self._preferences.get(key)
        if resource is None or "deletionTimestamp" in resource["metadata"]:
            for writer in self.writers:
                writer.forget(key)
            return None
        now = datetime.now(UTC).replace(microsecond=0)
        try:
            preference = read_scheduling_preference(resource, key)
            template = read_template(pod_template(preference), preference.namespace, preference.name)
        except InputError as error:
            for writer in self.writers:
                writer.withdraw(key)
            if await self._save(resource, invalid_status(resource, str(error), now)):
                await self._warn(resource, "InvalidSpec", str(error))
            return None

        measurements = await self._measure(preference, template, now)
        if self._preferences.get(key) != resource:
            return None  # The preference changed meanwhile, which has queued it again.
        return await self._act(resource, preference, measurements, now)

    async def _measure(
        self, preference: SchedulingPreference, template: Pod, now: datetime
    ) -> dict[str, Measurement]:
        measurements = {}
        for member in (writer.member for writer in self.writers):
            link = member.link
            if link is None or member.outage:
                continue
            if entry_for(preference, member.name) is None:
                measurements[member.name] = Measurement(0)
                continue
            async with self._measuring:
                began = thread_time()
                measurements[member.name] = measure_room(
                    link.cluster, link.namespace_labels(), preference, template, now
                )
                # A large member is slow to measure, so pause as long again for the Lease and the watches.
                await asyncio.sleep(thread_time() - began)
        return measurements

    async def _act(
        self,
        resource: api.Object,
        preference: SchedulingPreference,
        measurements: Mapping[str, Measurement],
        now: datetime,
    ) -> float:
        recorded = recorded_presence(resource)
        members = self._observe(preference, measurements, recorded, now)
        desired = desired_replicas(preference, members)
        counts = next_replicas(preference, members, desired)
        orders = self._orders(preference, {name: counts[name] for name in counts.keys() & measurements})
        # The status is saved before any order is given. That write fails if our copy of the spec is stale,
        # and a limit that was learned from stuck pods must be recorded before those pods are removed.
        await self._save(resource, build_status(resource, preference, members, desired, now))
        for writer in self.writers:
            if order := orders.get(writer):
                writer.order(order)
            else:
                writer.withdraw(preference.key)
        for name, member in members.items():
            if member.state.is_fault and member.state is not recorded.get(name, Presence()).state:
                await self._warn(resource, member.state.value, f"{name}: {member.message}")
        at_rest = all(
            member.ready == desired.get(name, 0) and member.capacity in (None, preference.total)
            for name, member in members.items()
        )
        return SLOW_POLL_SECONDS if at_rest else FAST_POLL_SECONDS

    def _observe(
        self,
        preference: SchedulingPreference,
        measurements: Mapping[str, Measurement],
        recorded: Mapping[str, Presence],
        now: datetime,
    ) -> dict[str, Presence]:
        """Observes the members that the preference names, and those that still have its workload."""
        unknown = Presence(MemberState.UNKNOWN_MEMBER, "there is no context of this name in --members")
        members = {name: unknown for name in preference.clusters if name != ANY_NAME}
        for writer in self.writers:
            name, key = writer.member.name, preference.key
            presence = observe(writer.member, preference, measurements.get(name), recorded.get(name), now)
            if presence is None:
                continue
            if presence.state is MemberState.ACTIVE and key in writer.refusals:
                presence = replace(presence, state=MemberState.WRITE_FAILED, message=writer.refusals[key])
            generation = writer.generations.setdefault(key, recorded.get(name, presence).generation)
            members[name] = replace(presence, generation=generation)
        return members

    def _orders(self, preference: SchedulingPreference, counts: Mapping[str, int]) -> dict[Writer, Order]:
        orders = {}
        for writer in self.writers:
            name, link = writer.member.name, writer.member.link
            if link and name in counts:
                leaving = not counts[name] and entry_for(preference, name) is None
                basis = link.workload(preference.target_kind, preference.key)
                orders[writer] = Order(preference, None if leaving else counts[name], basis)
        return orders

    async def _save(self, resource: api.Object, status: api.Object) -> bool:
        if status == resource.get("status"):
            return False
        namespace, name = (resource["metadata"][field] for field in ("namespace", "name"))
        body = resource | {"status": status}
        saved = await api.replace(self._host, PREFERENCES, namespace, name, body, subresource="status")
        self._preferences.wrote(saved)
        return True

    async def _warn(self, resource: api.Object, reason: str, message: str) -> None:
        await api.record_event(self._host, PREFERENCES, resource, reason, message, warning=True)

    def _touch(self, key: str) -> None:
        if self._preferences.get(key):
            self.queue.add(key, GATHER_SECONDS)

    def _touch_all(self) -> None:
        for key in self._preferences.items():
            self.queue.add(key, GATHER_SECONDS)
