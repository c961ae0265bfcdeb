"""The manager runs the controllers, which share its Lease, its cluster and its metrics registry."""

import asyncio
from collections.abc import Callable
from functools import partial
from pathlib import Path

from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector

from extender.config.policy import Policy
from extender.controllers.reconcile import Controller, drive
from extender.kube.connection import Connection
from extender.kube.errors import ApiError
from extender.kube.feed import Feed
from extender.kube.lease import Lease
from extender.kube.tasks import keep_running, logging_failure, run_together
from extender.model.events import Event, Kind
from extender.runtime.reload import PolicyMetrics, follow_policy
from extender.state.cluster import Cluster


class Manager:
    def __init__(self, connection: Connection, policy: Policy, policy_file: Path | None = None) -> None:
        self.connection = connection
        self.controllers: list[Controller] = []
        self.cluster = Cluster(policy)
        self._kinds_grew = asyncio.Event()
        # These hear of each event just before the cluster applies it, so a deleted pod can be looked up.
        self.on_event: list[Callable[[Event], None]] = []
        # These run at start-up, and whenever `cluster.policy` may have changed.
        self.on_policy: list[Callable[[], None]] = []
        self._policy_file = policy_file
        self.kinds = self.cluster.kinds
        self._feed = Feed(connection, self)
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
        listed = all(self.cluster.stores[kind].listed for kind in self.kinds)
        return self.cluster.synced and listed and self._feed.is_current

    def need_kinds(self, *kinds: Kind) -> None:
        """Watches these optional kinds from now on."""
        if not set(kinds) <= set(self.kinds):
            self.kinds = self.cluster.kinds = tuple(dict.fromkeys((*self.kinds, *kinds)))
            self._kinds_grew.set()

    def not_ready(self) -> str | None:
        waiting = [controller.name for controller in self.controllers if not controller.synced]
        return f"not yet synced: {', '.join(waiting)}" if waiting else None

    async def run(self) -> None:
        """Runs until cancelled. A standby watches too, so that it can take over at once."""
        self._announce_policy()
        jobs = {"the Lease": partial(self.lease.run, self._lead)}
        if path := self._policy_file:
            metrics = PolicyMetrics(self.registry)
            jobs["reading the policy"] = partial(
                follow_policy, path, self.cluster, metrics, self._announce_policy
            )
        await run_together(
            self._watch(),
            *(keep_running(name, job) for name, job in jobs.items()),
            # A watch raises ApiError only at start-up, when the credentials are wrong.
            *(
                keep_running(f"watching for {each.name}", each.watch, (ApiError,))
                for each in self.controllers
            ),
        )

    def apply(self, event: Event) -> None:
        for listener in self.on_event:
            with logging_failure("tell a controller of an event"):
                listener(event)
        self.cluster.apply(event)

    def step(self) -> bool:
        return self.cluster.step()

    async def _watch(self) -> None:
        """A policy that asks for another kind is rare, so the whole feed then starts again."""
        while True:
            self._kinds_grew.clear()
            self._feed = Feed(self.connection, self)
            # A refusal ends the process only at start-up, when it means that a role is missing.
            fatal = () if self.cluster.synced else (ApiError,)
            watching = keep_running("watching the cluster", self._feed.run, fatal)
            jobs = asyncio.create_task(watching), asyncio.create_task(self._kinds_grew.wait())
            try:
                done, _ = await asyncio.wait(jobs, return_when=asyncio.FIRST_COMPLETED)
                done.pop().result()
            finally:
                for job in jobs:
                    job.cancel()
                await asyncio.gather(*jobs, return_exceptions=True)

    def _announce_policy(self) -> None:
        for listener in self.on_policy:
            with logging_failure("tell a controller of the policy"):
                listener()

    async def _lead(self) -> None:
        term = partial(drive, may_write=lambda: self.lease.held, reconciles=self._reconciles)
        await run_together(*(keep_running(each.name, partial(term, each)) for each in self.controllers))
