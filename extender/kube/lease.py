"""Leader election on a Lease. No two machines' clocks are ever compared."""

import asyncio
import logging
import math
import secrets
import socket
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from time import monotonic

from extender.kube.api import LEASES, Object, create, get, replace
from extender.kube.connection import Connection
from extender.kube.errors import ApiError
from extender.kube.retries import retry_while

DURATION_SECONDS = 15
# A leader that can't renew stops after this part of the duration. The rest allows for late writes and drift.
TRUSTED_PART = 2 / 3
ATTEMPTS_PER_DURATION = 7.5
RELEASE_SECONDS = 2.0

log = logging.getLogger(__name__)


class Lease:
    """The Lease is kept in the first of `namespaces` that exists and that this process may use."""

    def __init__(
        self, connection: Connection, namespaces: Sequence[str], name: str, duration: int = DURATION_SECONDS
    ) -> None:
        self.identity = f"{socket.gethostname()}_{secrets.token_hex(4)}"
        self._connection = connection
        self._namespaces = list(namespaces)
        self._name = name
        self._duration = duration
        self._pause = duration / ATTEMPTS_PER_DURATION
        self._held_until = -math.inf
        self._record: Object | None = None
        self._record_seen_at = 0.0
        self._last_note = ""

    @property
    def held(self) -> bool:
        """Reads the clock, so it is right even just after the process was paused."""
        return monotonic() < self._held_until

    async def run(self, lead: Callable[[], Coroutine[None, None, None]]) -> None:
        """Runs `lead` whenever this process holds the Lease, and releases the Lease when cancelled."""
        try:
            while True:
                await self._attempt(self._duration * TRUSTED_PART)
                if self.held:
                    await self._serve_term(lead)
                await asyncio.sleep(self._pause)
        finally:
            self._held_until = -math.inf
            await self._release()

    async def _serve_term(self, lead: Callable[[], Coroutine[None, None, None]]) -> None:
        self._note(logging.INFO, f"leading, as {self.identity}, under {self._place}")
        async with asyncio.TaskGroup() as tasks:
            working = tasks.create_task(lead())
            while self.held:
                await asyncio.sleep(min(self._pause, self._held_until - monotonic()))
                if self.held:
                    await self._attempt(min(self._held_until - monotonic(), 2 * self._pause))
            working.cancel()
        self._note(logging.WARNING, f"lost {self._place}; not writing until it is ours again")

    async def _attempt(self, seconds: float) -> None:
        try:
            # The next attempt is soon due, and a leader can't afford to wait for a Retry-After.
            with retry_while(lambda: False):
                async with asyncio.timeout(seconds):
                    await self._find_and_acquire()
        except TimeoutError:
            self._note(logging.WARNING, f"cannot reach {self._place}: no answer in time")
        except ApiError as error:
            if error.status != 409:
                self._note(logging.WARNING, f"{error}; retrying")

    async def _find_and_acquire(self) -> None:
        for namespace in self._namespaces:
            try:
                await self._acquire(namespace)
            except ApiError as error:
                if error.status not in (403, 404) or namespace == self._namespaces[-1]:
                    raise
            else:
                self._namespaces = [namespace]
                return

    async def _acquire(self, namespace: str) -> None:
        record = await self._read(namespace)
        spec = (record or {}).get("spec", {})
        holder = spec.get("holderIdentity")
        if holder != self.identity:
            self._held_until = -math.inf
            # Even a deleted Lease must expire first, because its holder may not have noticed yet.
            last = (self._record or {}).get("spec", {})
            expires = self._record_seen_at + last.get("leaseDurationSeconds", self._duration)
            if last.get("holderIdentity") not in (None, "", self.identity) and monotonic() < expires:
                self._note(logging.INFO, f"standing by: {last['holderIdentity']} leads")
                return
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec = spec | {"holderIdentity": self.identity, "leaseDurationSeconds": self._duration}
        spec["renewTime"] = now
        if holder != self.identity:
            spec |= {"acquireTime": now, "leaseTransitions": spec.get("leaseTransitions", -1) + 1}
        # Others count the duration from when they see the write, which can't be before it was sent.
        sent_at = monotonic()
        if record is None:
            body = {"metadata": {"name": self._name}, "spec": spec}
            self._record = await self._create(namespace, body)
        else:
            self._record = await replace(
                self._connection, LEASES, namespace, self._name, record | {"spec": spec}
            )
        self._held_until = sent_at + self._duration * TRUSTED_PART

    async def _create(self, namespace: str, body: Object) -> Object:
        return await create(self._connection, LEASES, namespace, body)

    async def _read(self, namespace: str) -> Object | None:
        try:
            record = await get(self._connection, LEASES, namespace, self._name)
        except ApiError as error:
            if error.status != 404:
                raise
            if self._record is not None and self._record["metadata"]:
                # It may have been renewed between our last look and its deletion.
                self._record, self._record_seen_at = self._record | {"metadata": {}}, monotonic()
            return None
        if self._record is None or record.get("spec") != self._record.get("spec"):
            self._record, self._record_seen_at = record, monotonic()
        return record

    async def _release(self) -> None:
        if (self._record or {}).get("spec", {}).get("holderIdentity") != self.identity:
            return
        namespace = self._namespaces[0]
        with suppress(ApiError, TimeoutError):
            async with asyncio.timeout(RELEASE_SECONDS):
                record = await get(self._connection, LEASES, namespace, self._name)
                if record["spec"].pop("holderIdentity", None) == self.identity:
                    await replace(self._connection, LEASES, namespace, self._name, record)
                    log.info("released %s", self._place)

    @property
    def _place(self) -> str:
        return f"the Lease {self._namespaces[0]}/{self._name}"

    def _note(self, level: int, text: str) -> None:
        if text != self._last_note:
            self._last_note = text
            log.log(level, "%s", text)
