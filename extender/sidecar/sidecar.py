"""The sidecar's parts, put together and run."""

import asyncio
import gc
import socket
from collections.abc import Awaitable, Callable
from functools import partial
from itertools import starmap
from pathlib import Path

from extender.kube.connection import Connection
from extender.kube.feed import Feed
from extender.kube.tasks import keep_running, run_together
from extender.kube.version import follow_minor_version
from extender.model.kinds import DEVICE_KINDS, Kind
from extender.runtime.gang_warnings import GangWarnings
from extender.runtime.probes import probes_app
from extender.runtime.reload import follow_policy
from extender.runtime.server import serve_http
from extender.sidecar.app import build_app
from extender.sidecar.bindings import check_doubted_bindings
from extender.sidecar.extender import Extender
from extender.sidecar.health import WatchHealth
from extender.sidecar.metrics import Metrics
from extender.sidecar.steering import follow_move
from extender.sidecar.wakeups import Wakeups
from extender.state.cluster import Cluster

# Claims show where a waiting pod is going. Budgets and namespaces are needed to change a list of victims.
SIDECAR_KINDS = (Kind.VOLUME_CLAIM, Kind.DISRUPTION_BUDGET, Kind.NAMESPACE, *DEVICE_KINDS)


async def run_sidecar(
    cluster: Cluster,
    connection: Connection | None,
    listener: socket.socket,
    *,
    metrics_listener: socket.socket | None = None,
    policy_file: Path | None = None,
    scheduler_name: str | None = None,
    seed: int | None = None,
) -> None:
    """Runs until cancelled. Without a connection, the cluster is a snapshot that is loaded already."""
    feed = Feed(connection, cluster, with_security=False) if connection else None
    cluster.only_schedules = True
    cluster.on_move = partial(follow_move, cluster)
    health = WatchHealth(cluster, feed, connection)
    metrics = Metrics(cluster, health, feed)
    extender = Extender(cluster, health, metrics, live=feed is not None, seed=seed)
    app = build_app(extender)
    jobs = [serve_http(app, listener), _spare_the_collector(cluster)]
    if metrics_listener is not None:
        jobs.append(serve_http(probes_app(metrics.registry, health.staleness), metrics_listener))
    background: dict[str, Callable[[], Awaitable[None]]] = {}
    if policy_file is not None:
        background["following the policy"] = partial(follow_policy, policy_file, cluster, metrics.policy)
    if connection and feed:
        jobs.append(feed.run())
        # `berth control` warns the gated pods.
        warnings = GangWarnings(
            cluster, connection, lambda pod: not pod.gates and scheduler_name in (None, pod.scheduler)
        )
        background |= {
            "checking the watches": partial(health.run, feed),
            "looking up late objects": partial(health.confirm_lateness, connection),
            "checking doubted bindings": partial(check_doubted_bindings, cluster, health, connection),
            "learning DaemonSets' sizes": partial(extender.state.daemon_sizes.run, connection, feed),
            "waking pods": Wakeups(extender.state, connection, scheduler_name).run,
            "warning of gangs": partial(warnings.run, lambda: health.staleness() is None),
            "following the version": partial(
                follow_minor_version, connection, partial(setattr, cluster, "server_version")
            ),
        }
    await run_together(*jobs, *starmap(keep_running, background.items()))


async def _spare_the_collector(cluster: Cluster) -> None:
    """Keep the code and the first load out of later garbage collections, because all pods wait for them."""
    gc.freeze()
    while not cluster.synced:
        await asyncio.sleep(0.1)
    gc.freeze()
