"""The three verbs of kube-scheduler's extender protocol, put together."""

from collections.abc import Awaitable, Callable

from extender.sidecar.filter import Filter
from extender.sidecar.health import WatchHealth
from extender.sidecar.metrics import Metrics
from extender.sidecar.preempt import Preempt
from extender.sidecar.prioritize import Prioritize
from extender.sidecar.shadow import Shadow
from extender.sidecar.verb import VerbState
from extender.state.cluster import Cluster

Verb = Callable[[bytes], Awaitable[bytes]]


class Extender:
    def __init__(
        self, cluster: Cluster, health: WatchHealth, metrics: Metrics, *, live: bool, seed: int | None = None
    ) -> None:
        self.state = state = VerbState(cluster, health, metrics, live)
        shadow, prioritize = Shadow(state), Prioritize(state)
        self.filter = self._by_mode(Filter(state, prioritize, seed), shadow.filter)
        self.prioritize = self._by_mode(prioritize, shadow.prioritize)
        self.preempt = self._by_mode(Preempt(state), shadow.preempt)

    def _by_mode(self, enforcing: Verb, shadow: Verb) -> Verb:
        return lambda body: (shadow if self.state.cluster.policy.mode == "shadow" else enforcing)(body)
