"""Where a command's cluster, policy and scheduler's configuration come from."""

import gc
import logging
import os
import time
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from extender.cli.output import complain
from extender.cli.progress import showing_progress
from extender.config.files import STANDARD_INPUT, name_of, read_file
from extender.config.installed import NAMESPACE_VARIABLE, find_installation
from extender.config.manifests import Workload
from extender.config.policy import Policy, StockPolicy, read_policy
from extender.config.profile import SchedulerConfig
from extender.config.scheduler import USUAL_PORT, read_scheduler_config
from extender.config.snapshot import load_snapshot
from extender.model.errors import InputError
from extender.model.kinds import Kind
from extender.model.versions import newer_version_warning
from extender.runtime.logs import configure_logs
from extender.state.cluster import Cluster

if TYPE_CHECKING:
    from extender.kube.connection import Connection

FOLLOW_SECONDS = 1.0
T = TypeVar("T")

log = logging.getLogger(__name__)


def load_policy(path: Path | None) -> Policy:
    return Policy() if path is None else read_policy(read_file(path), name_of(path))


def load_scheduler_config(path: Path | None, port: int = USUAL_PORT) -> SchedulerConfig | None:
    if path is None:
        return None
    return _with_warnings(read_scheduler_config(read_file(path), name_of(path), port))


def _with_warnings(config: SchedulerConfig | None) -> SchedulerConfig | None:
    for fault in config.not_understood if config else ():
        log.warning("%s; Berth leaves that out, so its scores may differ from kube-scheduler's", fault)
    return config


def warn_of_version(minor_version: int | None) -> None:
    if warning := newer_version_warning(minor_version):
        log.warning("%s", warning)


def cluster_from_snapshot(
    path: Path | list[Path], policy: Policy, scheduler_config: SchedulerConfig | None = None
) -> Cluster:
    """The cluster as the sidecar holds it."""
    cluster = Cluster(policy)
    cluster.scheduler_config = scheduler_config
    cluster.server_version = load_snapshot(path, cluster.apply, with_security=False).minor_version
    warn_of_version(cluster.server_version)
    cluster.settle()
    return cluster


@dataclass
class Source:
    """A command's way to a live cluster or a snapshot."""

    kubeconfig: Path | None = None
    context: str | None = None
    snapshot: list[Path] | None = None
    policy: Path | None = None
    server_dry_run: bool = False
    scheduler_config: Path | None = None

    def __post_init__(self) -> None:
        if self.snapshot and (self.kubeconfig is not None or self.context is not None):
            raise InputError("--snapshot can't be used with --kubeconfig or --context")
        if self.server_dry_run and self.snapshot:
            raise InputError("--server-dry-run needs a live cluster, so it can't be used with --snapshot")
        # A snapshot from kubectl has only the kinds that were asked for, and none of a kind that is empty.
        self._tried_every_kind = self.snapshot is None
        self.check_standard_input()
        configure_logs(level="warning")

    def check_standard_input(self, manifests: list[Path] | None = None) -> None:
        if [*(self.snapshot or ()), self.policy, self.scheduler_config, *(manifests or ())].count(
            STANDARD_INPUT
        ) > 1:
            raise InputError("only one file can come from standard input")

    def default_namespace(self) -> str:
        if self.snapshot is not None:
            return "default"
        from extender.kube.auth.kubeconfig import read_profile

        return read_profile(self.kubeconfig, self.context).namespace

    async def connect(self) -> "Connection":
        # The Kubernetes client is slow to import, and a snapshot doesn't need it.
        from extender.kube.connection import connect

        return await connect(self.kubeconfig, self.context)

    def ask(self, job: Callable[["Connection"], Awaitable[T]]) -> T:
        """Runs a job on a connection of its own to the live cluster."""
        import asyncio

        async def run() -> T:
            async with await self.connect() as connection:
                return await job(connection)

        return asyncio.run(run())

    def load(
        self,
        kinds: Iterable[Kind] = (),
        *,
        without_berth: type[Policy] = StockPolicy,
        clock: Callable[[], float] = time.monotonic,
    ) -> Cluster:
        """`kinds` names the optional kinds that the command needs. A snapshot gives all that it has.

        `without_berth` makes the policy if none is given or installed.
        """
        from extender.queueing.lost_members import LostMembers

        cluster = self.empty_cluster(kinds, clock)
        with showing_progress(lambda: f"{len(cluster.nodes):,} nodes, {len(cluster.pods):,} pods"):
            if self.snapshot is None:
                from extender.kube.feed import Feed
                from extender.kube.version import read_minor_version
                from extender.state.queues.gang_objects import kinds_for

                async def read(connection: "Connection") -> None:
                    await (feed := Feed(connection, cluster)).load()
                    # The policy is not known yet, so any tool's gangs may count.
                    for pod in cluster.pods.values():
                        for mark in pod.membership.gangs:
                            cluster.need_kinds(*kinds_for(pod, mark))
                    await feed.load_new_kinds()
                    cluster.server_version = await read_minor_version(connection)

                self.ask(read)
            else:
                header = load_snapshot(self.snapshot, cluster.apply)
                taken, cluster.server_version = header.unix_time(), header.minor_version
                cluster.is_dated = taken is not None
                if taken is not None:
                    cluster.unix_time = lambda: taken
                    self._tried_every_kind = True
            notice = self.apply_installation(cluster, without_berth)
            # The cluster lives until the command exits, so the garbage collector can skip it.
            gc.freeze()
            # A fork's undo log is large and holds no garbage, and frequent collections would keep walking it.
            gc.set_threshold(100_000)
            cluster.settle()
            LostMembers(cluster).keep_room()
        if notice:
            complain(notice)
        warn_of_version(cluster.server_version)
        return cluster

    def admit(self, cluster: Cluster, workloads: list[Workload]) -> list[Workload]:
        """Returns a manifest's workloads as the cluster would admit them. Load ADMISSION_KINDS first."""
        from extender.workloads.api_admission.chain import admit

        answers: list[dict[str, Any] | str | None] = [None] * len(workloads)
        if self.server_dry_run:
            from extender.kube.dry_run import dry_run

            answers[:] = self.ask(lambda connection: dry_run(connection, workloads))
        return [
            admit(cluster, each, answer, thorough=self._tried_every_kind)
            for each, answer in zip(workloads, answers, strict=True)
        ]

    def empty_cluster(self, kinds: Iterable[Kind], clock: Callable[[], float] = time.monotonic) -> Cluster:
        published = () if self.policy and self.scheduler_config else (Kind.CONFIG_MAP,)
        cluster = Cluster(load_policy(self.policy), clock, kinds=(*kinds, *published))
        cluster.scheduler_config = load_scheduler_config(self.scheduler_config)
        return cluster

    def apply_installation(self, cluster: Cluster, without_berth: type[Policy]) -> str | None:
        """Fills in what no flag gave. Returns what the user must be told about it."""
        if self.policy and self.scheduler_config:
            return None
        store, policy = cluster.stores[Kind.CONFIG_MAP], cluster.policy
        try:
            if not (store.available or self.snapshot or self.policy):
                raise InputError("can't look for an installed policy without the right to list ConfigMaps")
            installed = find_installation(store.items.values(), os.environ.get(NAMESPACE_VARIABLE))
            if self.policy is None:
                policy = installed.policy() if installed else without_berth()
        except InputError as error:
            if self.policy:
                return f"warning: {error}. Assuming a stock scheduler, which --scheduler-config FILE changes."
            raise InputError(f"{error}. --policy FILE gives the policy instead.") from None
        if self.scheduler_config is None:
            try:
                cluster.scheduler_config = _with_warnings(installed.scheduler_config()) if installed else None
            except InputError as error:
                raise InputError(
                    f"{error}. --scheduler-config FILE gives the configuration instead."
                ) from None
        if installed or policy != cluster.policy:
            cluster.set_policy(policy)  # This also works out the reservations again, by the new profiles.
        if self.policy:
            return None
        if not store.available and self._tried_every_kind:
            return "warning: the snapshot could not list ConfigMaps. Assuming that Berth is not installed."
        return installed.describe() if installed else None

    def follow(self, show: Callable[[Cluster], None], kinds: Iterable[Kind] = ()) -> None:
        """Calls `show` once the cluster is loaded and again when it may have changed, until interrupted."""
        import asyncio

        from extender.kube.feed import Feed
        from extender.kube.tasks import run_together
        from extender.kube.version import follow_minor_version
        from extender.runtime.server import until_signalled

        if self.snapshot:
            raise InputError("--watch needs a live cluster, so it can't be used with --snapshot")
        cluster = self.empty_cluster(kinds)

        async def keep_showing() -> None:
            shown = policy_revision = -1
            notice = None
            while True:
                if (revision := cluster.stores[Kind.CONFIG_MAP].revision) != policy_revision:
                    earlier, notice = notice, self.apply_installation(cluster, Policy)
                    if notice and notice != earlier:
                        complain(notice)
                policy_revision = revision
                cluster.settle()
                if shown != cluster.generation:
                    shown = cluster.generation
                    show(cluster)
                await asyncio.sleep(FOLLOW_SECONDS)

        async def run(connection: "Connection") -> None:
            # A first list that fails is an error. The watches then go on from it, and retry any fault.
            await (feed := Feed(connection, cluster)).load()
            versions = follow_minor_version(connection, partial(setattr, cluster, "server_version"))
            await run_together(feed.run(), keep_showing(), versions)

        self.ask(lambda connection: until_signalled(run(connection)))
