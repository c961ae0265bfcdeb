"""Whether room that only kube-scheduler sees was left by a DaemonSet's pod.

No room is reserved for a DaemonSet while Berth sees its pod run, and kube-scheduler may see that pod go
first. The watch may be late for long, so Berth asks the API server instead of waiting for it.
"""

from extender.model.events import Deleted
from extender.model.kinds import Kind
from extender.model.pod import Pod
from extender.scheduling.evaluator import Evaluation
from extender.scheduling.upstream.node_resources_fit import plain_limits
from extender.sidecar.verb import VerbState
from extender_core.fit import fit
from extender_core.ledger import Plane
from extender_core.offer import Verdict
from extender_core.score import keep_only

_MOST_NODES = 8
# A call times out after 2 s, and kube-scheduler then ignores every rule.
_CALL_SECONDS = 1.6


class DaemonRoom:
    """One filter call's questions to the API server."""

    __slots__ = ("_began", "_checked", "_cluster", "_state", "has_failed")

    def __init__(self, state: VerbState) -> None:
        self._state = state
        self._cluster = state.cluster
        self._began = state.cluster.clock()
        self._checked: set[str] = set()
        self.has_failed = False

    def unchecked_nodes(self, pod: Pod, evaluation: Evaluation) -> list[str]:
        """The nodes to look up before the reply. If there are too many, one that was checked is kept."""
        cluster, offer = self._cluster, evaluation.offer
        if self.has_failed or not (self._state.live and cluster.reservations.covered):
            return []
        nodes = self._nodes_that_look_full(pod, evaluation)
        if not nodes:
            return nodes
        if unchecked := [each for each in nodes[:_MOST_NODES] if self._unchecked_pods(each)]:
            return unchecked
        config = cluster.scheduler_config
        if len(nodes) > _MOST_NODES and not (config and config.filtered_again):
            keep_only(offer, offer.names(Verdict.PASSED, Verdict.REFUSED).index(nodes[0]))
        return []

    async def look_up(self, nodes: list[str]) -> None:
        """Deletes the pods that have gone, which reserves their room."""
        cluster, pods = self._cluster, [pod for node in nodes for pod in self._unchecked_pods(node)]
        gone = await self._state.health.find_gone(pods, self._began + _CALL_SECONDS - cluster.clock())
        self.has_failed = gone is None
        self._checked.update(each.uid for each in pods)
        for each in gone or ():
            cluster.apply(Deleted(Kind.POD, each.uid, each.uid, None))

    def _nodes_that_look_full(self, pod: Pod, evaluation: Evaluation) -> list[str]:
        cluster, offer = self._cluster, evaluation.offer
        if not evaluation.agrees_with_scheduler:
            return offer.names(Verdict.PASSED, Verdict.CROWDED, _MOST_NODES + 1)
        if not cluster.assumed:
            return []
        # The rule for resources leaves assumed pods to kube-scheduler, so it shows no lack of room for them.
        passing, memo = offer.survivors(), cluster.memo_for(pod)
        if (limits := memo.get(DaemonRoom)) is None:
            limits = memo[DaemonRoom] = plain_limits(cluster, pod, Plane.EXPECTED)
        fit(passing, limits, pod.priority, pod.uid)
        return passing.names(Verdict.REFUSED, Verdict.REFUSED, _MOST_NODES)

    def _unchecked_pods(self, node: str) -> list[Pod]:
        """The room of a pod that Berth sees terminating is guarded already."""
        reservations = self._cluster.reservations
        return [
            pod
            for key in reservations.covered
            for pod in reservations.daemons_of(key).on_node.get(node, ())
            if pod.node and not pod.terminating and pod.uid not in self._checked
        ]
