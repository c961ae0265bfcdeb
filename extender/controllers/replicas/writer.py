"""Carries out the decisions in one member. Each member has its own queue, so a slow one delays no other."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from extender.config.preference import SchedulingPreference
from extender.controllers.reconcile import WorkQueue
from extender.controllers.replicas.member import WORKLOADS, Link, Member
from extender.controllers.replicas.workload import MemberWorkload, manifest, template_digest
from extender.kube import api
from extender.kube.errors import ApiError
from extender.kube.retries import retry_while

FIELD_MANAGER = "berth"
# No stored object has this version. An apply that demands it creates the object or fails with a conflict,
# so it never takes over a workload that someone else created a moment ago.
ONLY_IF_ABSENT = {"resourceVersion": "1"}

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Order:
    preference: SchedulingPreference
    replicas: int | None  # None means that the workload is to be deleted.
    basis: MemberWorkload | None  # The decision saw this workload, and the order is void once it has changed.


class Writer:
    def __init__(self, member: Member, on_change: Callable[[str], None]) -> None:
        self.name = f"replicas/{member.name}"
        self.queue = WorkQueue()
        self.member = member
        self.generations: dict[str, int] = {}
        self.refusals: dict[str, str] = {}
        self._orders: dict[str, Order] = {}
        self._deleted_uids: dict[str, str] = {}  # The cache shows these until the watch catches up.
        self._on_change = on_change

    @property
    def synced(self) -> bool:
        return True  # Orders come only from synced caches.

    async def watch(self) -> None:
        await self.member.run()

    def start_term(self) -> Iterable[str]:
        for memory in (self.generations, self.refusals, self._orders, self._deleted_uids):
            memory.clear()
        return ()

    def order(self, order: Order) -> None:
        key = order.preference.key
        if not self._differs(order):
            self.withdraw(key)
        elif self._orders.get(key) != order:  # Repeating an order must not cut its back-off short.
            self._orders[key] = order
            self.queue.add(key)

    def withdraw(self, key: str) -> None:
        self._orders.pop(key, None)
        self.refusals.pop(key, None)

    def forget(self, key: str) -> None:
        self.withdraw(key)
        self.generations.pop(key, None)
        self._deleted_uids.pop(key, None)

    async def reconcile(self, key: str) -> None:
        order, link = self._orders.get(key), self.member.link
        if order is None or link is None:
            return
        try:
            if order.basis == link.workload(order.preference.target_kind, key) and self._differs(order):
                # The queue retries instead, since it first checks that the order still stands.
                with retry_while(lambda: False):
                    await self._write(link, order)
                self.refusals.pop(key, None)
        except ApiError as error:
            # A conflict only means that the cache is behind, and the member's probe deals with no answer.
            if error.status not in (0, 409) and key in self._orders:
                self.refusals[key] = str(error)
                self._on_change(key)
            raise
        if self._orders.get(key) is order:
            del self._orders[key]
        if order.replicas is not None:  # A deletion is followed up when the watch shows it.
            self._on_change(key)

    def _differs(self, order: Order) -> bool:
        found = order.basis
        if found is None:
            return order.replicas is not None
        key = order.preference.key
        if found.deleting or found.uid == self._deleted_uids.get(key):
            return False
        wanted = (order.replicas, template_digest(order.preference), self.generations.get(key))
        return wanted != (found.replicas, found.digest, found.generation)

    async def _write(self, link: Link, order: Order) -> None:
        preference, found = order.preference, order.basis
        kind = preference.target_kind
        place = (link.connection, WORKLOADS[kind], preference.namespace, preference.name)
        if order.replicas is None:
            if found:
                if await api.delete(*place, uid=found.uid):
                    log.info("%s: deleted %s %s", self.member.name, kind, preference.key)
                self._deleted_uids[preference.key] = found.uid
            self.generations.pop(preference.key, None)
            return
        body = manifest(preference, order.replicas)
        body["metadata"] |= {"uid": found.uid, "resourceVersion": found.version} if found else ONLY_IF_ABSENT
        reply = await api.apply(*place, body, manager=FIELD_MANAGER)
        self.generations[preference.key] = reply["metadata"]["generation"]
        link.wrote(kind, reply)
        log.info("%s: applied %s %s with %d replicas", self.member.name, kind, preference.key, order.replicas)
