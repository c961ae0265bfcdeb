"""Asks the API server what became of doubted bindings. A watch that shows nothing may only be late."""

import asyncio

from extender.kube import api
from extender.kube.connection import ApiError, Connection
from extender.model.errors import InputError
from extender.sidecar.health import WatchHealth, has_ended
from extender.state.assumed import AssumedPod
from extender.state.cluster import Cluster

_CHECK_SECONDS = 0.25
_LOOK_UP_SECONDS = 2.0
_REST_SECONDS = 1.0
_AT_ONCE = 16
# kube-scheduler sends a binding up to ten times to an API server that tells it to wait a second.
_RECOVERY_SECONDS = 10.0


async def check_doubted_bindings(cluster: Cluster, health: WatchHealth, connection: Connection) -> None:
    while True:
        await asyncio.sleep(_CHECK_SECONDS)
        if cluster.clock() < health.cut_off_at() + _RECOVERY_SECONDS:
            continue
        overdue = cluster.assumed.overdue()
        for start in range(0, len(overdue), _AT_ONCE):
            batch = overdue[start : start + _AT_ONCE]
            if not any(await asyncio.gather(*(_look_up(cluster, connection, each) for each in batch))):
                await asyncio.sleep(_REST_SECONDS)
                break


async def _look_up(cluster: Cluster, connection: Connection, assumed: AssumedPod) -> bool:
    """Returns False if the API server gave no answer, and the pod then keeps its room."""
    pod = assumed.pod
    try:
        async with asyncio.timeout(_LOOK_UP_SECONDS):
            stored = await api.find(connection, api.PODS, pod.namespace, pod.name)
    except InputError:
        stored = None  # No pod can have such a name.
    except (ApiError, TimeoutError):
        return False
    node = None if stored is None or has_ended(stored, pod) else stored["spec"].get("nodeName")
    cluster.resolve_doubt(assumed, node)
    return True
