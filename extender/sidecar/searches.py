"""Searches for victims that outlast a call. The pod's next call resumes them, so that each makes progress."""

from collections import Counter
from collections.abc import Sequence

from extender.disruption.amendments import amend_victims
from extender.disruption.victim_search import Steps
from extender.model.pod import Pod
from extender.state.cluster import Cluster

_MOST_SEARCHES = 100
_FORGET_SECONDS = 6 * 60  # kube-scheduler has retried the pod by then.


class Search:
    """Changes one node's victims. `victims` is empty until it has found some."""

    def __init__(
        self, cluster: Cluster, pod: Pod, node: str, proposed: Sequence[Pod], spent: Counter[str]
    ) -> None:
        self.pod, self.node, self.proposed = pod, node, {each.uid for each in proposed}
        self.victims: list[Pod] = []
        self._cluster = cluster
        self._sizes = {(each.uid, each.footprint) for each in cluster.placed.on(node)}
        self._policy, self._reservations = cluster.policy, cluster.reservations.by_node.get(node)
        self._steps: Steps[list[Pod] | None] | None = amend_victims(cluster, pod, node, proposed, spent)

    def step(self) -> bool:
        """Returns False once it has ended."""
        if self._steps is not None:
            try:
                next(self._steps)
            except StopIteration as end:
                self._steps, self.victims = None, end.value or []
        return self._steps is not None

    def still_holds(self) -> bool:
        """The cluster may change in any pause, and whatever frees room may make a victim needless."""
        cluster = self._cluster
        return (
            self._policy is cluster.policy
            and self._reservations == cluster.reservations.by_node.get(self.node)
            and self._sizes <= {(each.uid, each.footprint) for each in cluster.placed.on(self.node)}
        )


class UnfinishedSearches:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._by_uid: dict[str, tuple[float, Search]] = {}  # with the time at which each was paused

    def node_of(self, pod: Pod) -> str | None:
        return self._by_uid[pod.uid][1].node if pod.uid in self._by_uid else None

    def begin(self, pod: Pod, node: str, proposed: Sequence[Pod], spent: Counter[str]) -> Search:
        """Resumes the pod's last search, if that answers the same question."""
        if self.node_of(pod) == node:
            paused_at, search = self._by_uid.pop(pod.uid)
            if (
                self._cluster.clock() - paused_at < _FORGET_SECONDS
                and search.proposed == {each.uid for each in proposed}
                and search.pod.footprint == pod.footprint
                and search.still_holds()
            ):
                return search
        return Search(self._cluster, pod, node, proposed, spent)

    def keep(self, search: Search) -> None:
        self._by_uid.pop(search.pod.uid, None)
        self._by_uid[search.pod.uid] = self._cluster.clock(), search
        if len(self._by_uid) > _MOST_SEARCHES:
            del self._by_uid[next(iter(self._by_uid))]
