"""The manager runs the controllers, which share its Lease, its cluster and its metrics registry."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector

from extender.config.policy import Policy
from extender.controllers.reconcile import Controller, drive
from extender.kube.connection import Connection
from extender.kube.errors import ApiError
from extender.kube.feed import Feed
from extender.kube.lease import Lease
from extender.kube.tasks import run_together
from extender.state.cluster import Cluster

REFUSAL_RETRY_SECONDS = 15.0

log = logging.getLogger(__name__)


class Manager:
    def __init__(self, connection: Connection, policy: Policy) -> None:
        self.connection = connection
        self.controllers: list[Controller] = []
        self.cluster = Cluster(policy)
        # Nodes and pods are watched only once a controller sets this, so an idle manager needs no such right.
        self.cluster_needed = asyncio.Event()
        self._feed = Feed(connection, self.cluster)
        # A run from a workstation must contend for the same Lease as the installed one.
        home = ["berth-system", "default"] if connection.namespace == "default" else [connection.namespace]
        self.lease = Lease(connection, home, "berth-control")
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        leader = Gauge("berth_control_leader", "1 while this process leads.", registry=self.registry)
        leader.set_function(lambda: self.lease.held)
        self._reconciles = Counter(
            "berth_control_reconciles_total",
            "Reconciles, by result: ok, conflict or error.",
            ("controller", "result"),
            registry=self.registry,
        )

    @property
    def cluster_is_current(self) -> bool:
        return self.cluster.synced and not self._feed.cut_off_for()

    def not_ready(self) -> str | None:
        waiting = [controller.name for controller in self.controllers if not controller.synced]
        return f"not yet synced: {', '.join(waiting)}" if waiting else None

    async def run(self) -> None:
        """Runs until cancelled. A standby watches too, so that it can take over at once."""
        feed = watch_when(self.cluster_needed, "cluster", self._feed.run)
        await run_together(self.lease.run(self._lead), feed, *(each.watch() for each in self.controllers))

    async def _lead(self) -> None:
        terms = (drive(each, lambda: self.lease.held, self._reconciles) for each in self.controllers)
        await run_together(*terms)


async def watch_when(needed: asyncio.Event, name: str, watch: Callable[[], Awaitable[None]]) -> None:
    """Starts `watch` once it is needed. A missing right is retried, so that other controllers go on."""
    while await needed.wait():
        try:
            await watch()
        except ApiError as error:
            log.warning("%s: %s; retrying", name, error)
        await asyncio.sleep(REFUSAL_RETRY_SECONDS)
