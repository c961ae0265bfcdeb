"""The rollout of a DaemonSet."""

from extender.analysis.simulate.release import Update
from extender.analysis.simulate.trial import Trial
from extender.config.rollout import Strategy
from extender.disruption.budgets import rounded_up
from extender.disruption.silent_nodes import never_stops
from extender.state.cluster import Cluster
from extender.state.daemonsets.daemons import node_of
from extender.workloads.daemon_sets import as_applied, next_pods


class OnEachNode:
    """A DaemonSet. Every node is updated at once, so that all those on which it would stall are found."""

    def __init__(self, update: Update, trial: Trial, number: int) -> None:
        self.update = update
        cluster, rollout, key = trial.cluster, update.rollout, update.template.key
        old: dict[str | None, list[str]] = {}
        # Added nodes have brought pods of the old template with them.
        pods = {pod.uid: pod for pod in cluster.pods_in(update.template.namespace)} | trial.waiting
        for pod in pods.values():
            if pod.eviction.daemon and pod.owner and f"{pod.namespace}/{pod.owner.name}" == key:
                old.setdefault(trial.pins.get(pod.uid) or node_of(pod), []).append(pod.uid)
        daemon_set = as_applied(cluster, update.template, surges=rollout.surges)
        cluster.put_daemon_set(daemon_set)
        self._surging: dict[str, list[str]] = {}  # These are the old pods, by the new one that they wait for.
        wanted = list(next_pods(cluster, daemon_set, cluster.nodes.values()))
        self.matches_a_node = bool(wanted)
        why_stalled, self._stalled = _why_update_stalls(cluster, update, len(wanted)), 0
        for pod, node in wanted:
            if rollout.strategy is Strategy.NEVER and node in old:
                del old[node]
                continue
            if why_stalled and node in old and all(map(trial.is_available, old[node])):
                del old[node]
                trial.strand(pod, why_stalled)
                trial.pins[pod.uid] = node
                self._stalled += 1
                continue
            trial.create(pod, on=node)
            if daemon_set.surges and node in old and all(map(trial.is_available, old[node])):
                self._surging[pod.uid] = old.pop(node)
        for uids in old.values():
            for uid in uids:
                trial.delete(uid)

    def step(self, trial: Trial) -> bool:
        ready = list(filter(trial.is_available, self._surging))
        for new in ready:
            for uid in self._surging.pop(new):
                trial.delete(uid)
        return bool(ready)

    def left_over(self) -> int:
        return len(self._surging) + self._stalled


def _why_update_stalls(cluster: Cluster, update: Update, nodes: int) -> str | None:
    """A DaemonSet's pod that never stops counts against `maxUnavailable` until its node is deleted."""
    rollout = update.rollout
    if rollout.strategy is not Strategy.ROLLING or rollout.surges:
        return None
    stuck = [pod for pod in update.old if never_stops(cluster, pod)]
    if len(stuck) < max(rounded_up(rollout.max_unavailable, nodes), 1):
        return None
    return f"its DaemonSet's maxUnavailable is used up by {stuck[0].name}, whose node is unreachable"
