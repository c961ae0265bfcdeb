"""Follows the policy file."""

import asyncio
import logging
from collections.abc import Callable
from pathlib import Path

from prometheus_client import CollectorRegistry, Counter, Gauge

from extender.config.files import read_file
from extender.config.policy import read_policy
from extender.kube.tasks import Pacer
from extender.model.errors import InputError
from extender.state.cluster import Cluster

_POLL_SECONDS = 0.5

log = logging.getLogger(__name__)


class PolicyMetrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        self.reloads = Counter(
            "berth_policy_reloads", "Changes of the policy file.", ["result"], registry=registry
        )
        meaning = "0 while the policy file is bad and an older one is in force."
        self.valid = Gauge("berth_policy_valid", meaning, registry=registry)
        self.valid.set(1)
        for result in ("applied", "rejected"):
            self.reloads.labels(result)


async def follow_policy(
    path: Path, cluster: Cluster, metrics: PolicyMetrics, on_reload: Callable[[], None] = lambda: None
) -> None:
    """Reads the path afresh each time, which also sees a ConfigMap's symlink swap."""
    handled = previous = None
    content: bytes | str
    while True:
        try:
            content = await asyncio.to_thread(read_file, path)
        except InputError as error:
            content = str(error)
        # A file that is being rewritten may be incomplete, so two readings in a row must agree.
        if content == previous != handled:
            await _apply(content, path, cluster, metrics)
            handled = content
            on_reload()
        previous = content
        await asyncio.sleep(_POLL_SECONDS)


async def _apply(content: bytes | str, path: Path, cluster: Cluster, metrics: PolicyMetrics) -> None:
    """`content` is the file's bytes, or the reason why it could not be read."""
    try:
        if isinstance(content, str):
            raise InputError(content)
        policy = await asyncio.to_thread(read_policy, content, str(path))
    except InputError as error:
        log.error("%s; the previous policy stays in force", error)
        metrics.reloads.labels("rejected").inc()
        metrics.valid.set(0)
        return
    metrics.valid.set(1)
    # The order of the queues matters: a namespace defaults to the first that lists it.
    if policy != cluster.policy or list(policy.queues) != list(cluster.policy.queues):
        cluster.set_policy(policy)
        pacer = Pacer()
        while cluster.step():
            await pacer.breathe()
        log.info("%s: reloaded; mode is %s", path, policy.mode)
        metrics.reloads.labels("applied").inc()
