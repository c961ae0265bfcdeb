"""The manager runs the controllers, which share its Lease, its cluster and its metrics registry."""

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
        # These hear of each event just before the cluster applies it, so a deleted pod can be looked up.
        self.on_event: list[Callable[[Event], None]] = []
        # These run at start-up, and whenever `cluster.policy` may have changed.
        self.on_policy: list[Callable[[], None]] = []
        # No gate is lifted meanwhile, or a replacement would join the members that are still to be evicted.
        self.is_evicting_gang = False
        self._policy_file = policy_file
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
    def kinds(self) -> tuple[Kind, ...]:
        return self.cluster.kinds

    @property
    def cluster_is_current(self) -> bool:
        listed = all(self.cluster.stores[kind].listed for kind in self.kinds)
        return self.cluster.synced and listed and self._feed.is_current

    def need_kinds(self, *kinds: Kind) -> None:
        """Watches these optional kinds from now on."""
        self.cluster.need_kinds(*kinds)
        self._feed.notice_new_kinds()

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
            self._feed.run(),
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

    def _announce_policy(self) -> None:
        for listener in self.on_policy:
            with logging_failure("tell a controller of the policy"):
                listener()

    async def _lead(self) -> None:
        term = partial(drive, may_write=lambda: self.lease.held, reconciles=self._reconciles)
        await run_together(*(keep_running(each.name, partial(term, each)) for each in self.controllers))
