"""The three verbs of kube-scheduler's extender protocol, put together."""

from extender.sidecar.choice import NodeChoice
from extender.sidecar.filter import Filter
from extender.sidecar.health import Health
from extender.sidecar.metrics import Metrics
from extender.sidecar.preempt import Preempt
from extender.sidecar.prioritize import Prioritize
from extender.sidecar.verb import VerbState
from extender.state.cluster import Cluster


class Extender:
    def __init__(
        self, cluster: Cluster, health: Health, metrics: Metrics, *, live: bool, seed: int | None = None
    ) -> None:
        state = VerbState(cluster, health, metrics, live)
        self.unschedulable = state.unschedulable
        self.refuses_while_stale = state.refuses_while_stale
        self.prioritize = Prioritize(state)
        self.filter = Filter(state, self.prioritize, NodeChoice(state, seed))
        self.preempt = Preempt(state)
