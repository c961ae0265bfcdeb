"""Watches one member cluster, and decides whether it can be reached."""

import asyncio
import logging
from collections.abc import Callable
from pathlib import Path
from time import monotonic

from extender.config.policy import Policy
from extender.controllers.replicas.workload import MemberWorkload, trim_workload
from extender.kube import api
from extender.kube.auth.kubeconfig import contexts, read_profile
from extender.kube.cache import Cache, key_of
from extender.kube.connection import ApiError, Connection, connect
from extender.kube.feed import Feed, resource_of
from extender.kube.retries import retry_while
from extender.kube.tasks import run_together
from extender.model.errors import BerthError, InputError
from extender.model.kinds import Kind
from extender.model.namespace import NamespaceLabels
from extender.state.cluster import Cluster

WORKLOADS = {kind.value: resource_of(kind) for kind in (Kind.DEPLOYMENT, Kind.REPLICA_SET)}
PROBE_PERIOD_SECONDS = 2.0
PROBE_DEADLINE_SECONDS = 10.0
RECONNECT_SECONDS = 5.0
FIRST_SYNC_POLL_SECONDS = 0.25

log = logging.getLogger(__name__)


def member_names(kubeconfig: Path) -> list[str]:
    """Checks the whole file, so that a mistake in it stops start-up and isn't taken for an outage."""
    by_server: dict[str, str] = {}
    for name in contexts(kubeconfig):
        server = read_profile(kubeconfig, name).cluster.server.rstrip("/")
        if (twin := by_server.setdefault(server, name)) != name:
            raise InputError(
                f"{kubeconfig}: the contexts {twin!r} and {name!r} are the same cluster; keep one"
            )
    if not by_server:
        raise InputError(f"{kubeconfig}: has no contexts, so there are no member clusters")
    return list(by_server.values())


class Link:
    """A connection to the member, and everything that is watched through it."""

    def __init__(
        self, connection: Connection, on_workload: Callable[[str], None], on_namespace: Callable[[], None]
    ) -> None:
        self.connection = connection
        self.cluster = Cluster(Policy())
        self._silent = False
        self._feed = Feed(connection, self.cluster, with_security=False)
        self._namespaces = Cache(connection, api.NAMESPACES, lambda _: on_namespace())
        self._workloads = {
            kind: Cache(connection, resource, lambda item: on_workload(key_of(item)), trim=trim_workload)
            for kind, resource in WORKLOADS.items()
        }
        self._watches = [cache.watch for cache in (self._namespaces, *self._workloads.values())]

    @property
    def synced(self) -> bool:
        return self.cluster.synced and all(watch.synced for watch in self._watches)

    def has_namespace(self, name: str) -> bool:
        found = self._namespaces.get(name)
        return found is not None and "deletionTimestamp" not in found["metadata"]

    def namespace_labels(self) -> NamespaceLabels:
        return {name: item["metadata"].get("labels", {}) for name, item in self._namespaces.items().items()}

    def workload(self, kind: str, key: str) -> MemberWorkload | None:
        found = self._workloads[kind].get(key)
        return found["workload"] if found else None

    def wrote(self, kind: str, reply: api.Object) -> None:
        self._workloads[kind].wrote(reply)

    async def run(self) -> None:
        await run_together(self._feed.run(), *(watch.run() for watch in self._watches))

    async def probe(self, deadline: float) -> str | None:
        """Returns what is wrong, if anything. A request is needed, as a hung server keeps watches open."""
        was_silent, self._silent = self._silent, True
        try:
            with retry_while(lambda: False):  # The next probe is the retry.
                async with asyncio.timeout(deadline):
                    await api.get(self.connection, api.NAMESPACES, None, "default")
        except TimeoutError:
            return f"{self.connection.server} did not answer in time"
        except ApiError as error:
            return str(error)
        self._silent = False
        if was_silent:
            # The streams may have died unnoticed, so only new ones show that the caches are current.
            for watch in (*self._feed.watches.values(), *self._watches):
                watch.reconnect()
        if was_silent or self._feed.cut_off_for() or any(watch.cut_off_for() for watch in self._watches):
            return "its watches are not running"
        return None


class Member:
    def __init__(
        self,
        kubeconfig: Path,
        name: str,
        timeout: float,
        on_workload: Callable[[str], None],
        on_change: Callable[[], None],
    ) -> None:
        self.name = name
        self.outage: str | None = None  # The cause, once the member has been unreachable for `timeout`.
        self._kubeconfig = kubeconfig
        self._timeout = timeout
        self._period = min(PROBE_PERIOD_SECONDS, timeout / 4)
        self._on_workload = on_workload
        self._on_change = on_change
        self._link: Link | None = None
        self._refusal: str | None = None

    @property
    def link(self) -> Link | None:
        """The member as it was last seen, or None until its first sync."""
        return self._link if self._link and self._link.synced else None

    def is_up(self) -> bool:
        return self.link is not None and self.outage is None

    async def run(self) -> None:
        await run_together(self._follow(), self._judge())

    async def _follow(self) -> None:
        while True:
            try:
                async with await connect(self._kubeconfig, self.name) as connection:
                    self._link = Link(connection, self._on_workload, self._on_change)
                    try:
                        await self._link.run()
                    finally:
                        self._link = None  # No probe may start on the connection that is about to close.
            except BerthError as error:
                # One member's expired credentials or missing role must not stop the others.
                if self._refusal is None:
                    log.warning("%s: %s; retrying", self.name, error)
                self._refusal = str(error)
            await asyncio.sleep(RECONNECT_SECONDS)

    async def _judge(self) -> None:
        failing_since: float | None = None
        announced = False
        while True:
            began = monotonic()
            fault = await self._probe(failing_since)
            if fault is not None:
                failing_since = failing_since or began
                if self.outage is None and monotonic() - failing_since >= self._timeout:
                    self.outage = fault
                    log.warning("%s: unreachable for %g s: %s", self.name, self._timeout, fault)
                    self._on_change()
            else:
                failing_since = None
                if self.link and (self.outage or not announced):
                    self.outage, self._refusal, announced = None, None, True
                    log.info("%s: reachable and synced", self.name)
                    self._on_change()
            syncing = not (announced or self.outage)
            await asyncio.sleep(min(self._period, FIRST_SYNC_POLL_SECONDS) if syncing else self._period)

    async def _probe(self, failing_since: float | None) -> str | None:
        if self._link is None:
            return self._refusal or "its credentials have not loaded"
        # The deadline is shortened only when this probe could be the one that declares an outage.
        if self.outage:
            return await self._link.probe(PROBE_DEADLINE_SECONDS)
        left = self._timeout - (monotonic() - failing_since if failing_since else 0.0)
        return await self._link.probe(min(PROBE_DEADLINE_SECONDS, max(left, self._period)))
