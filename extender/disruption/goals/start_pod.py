"""The goal that a waiting pod starts on a node that the plan has chosen for it."""

from dataclasses import dataclass

from extender.disruption.goals.fit_pod import FitPod
from extender.model.pod import Pod
from extender.state.cluster import Cluster


@dataclass(frozen=True, kw_only=True)
class StartPod(FitPod):
    """Its pod is a copy that tolerates the taint."""

    together: tuple[str, ...] = ()  # the UIDs of all the plan's pods, in the order in which they are let in

    @property
    def waiting(self) -> tuple[Pod, ...]:
        """The pod is not pinned to the node, so it is let in only once all the plan's room is free."""
        return ()

    def is_done(self, cluster: Cluster) -> bool:
        """The pods may swap nodes, so each node stays closed until the last of them is bound."""
        return not any(is_waiting(cluster.pods.get(uid)) for uid in self.together)


def is_waiting(pod: Pod | None) -> bool:
    return pod is not None and not (pod.node or pod.terminating or pod.state.finished)
