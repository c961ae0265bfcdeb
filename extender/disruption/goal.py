"""What the search and the executor know of a goal. Each kind of goal is a subclass in `goals/`."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from extender.model.kinds import Kind
from extender.model.node import Node
from extender.model.pod import Pod
from extender.scheduling.rule import Obstacle
from extender.state.cluster import Cluster

Cost = tuple[int, float]  # The fewest pods go, then those of the lowest ranks, then the least in sum.


@dataclass(frozen=True, kw_only=True)
class Goal(ABC):
    """Something that must become true on one node. The methods that change the cluster get a fork."""

    kind: ClassVar[Kind]  # of the subject
    event_reason: ClassVar[str] = "MakingRoom"
    purpose: ClassVar[str] = "to make room for"

    subject: str  # Pods are moved for the sake of this object.
    node: str
    due: bool = True  # If not, it is planned for, but can't be carried out yet.
    leaving: tuple[Pod, ...] = ()  # These go without being moved.
    priority: int = 0  # On one node, the goal of the highest comes first.
    delay: str | None = None  # This is the DaemonSet whose rollout must pass the node first.

    @property
    def waiting(self) -> tuple[Pod, ...]:
        """The pods that are let onto the node while it is closed to others."""
        return ()

    @abstractmethod
    def obstacles(self, cluster: Cluster) -> list[Obstacle]:
        """What is still in the way. An obstacle's `short` must be freed, or else its `holders` must go."""

    @abstractmethod
    def achieve(self, cluster: Cluster) -> None:
        """Plays the outcome, so that the goals after it count on that."""

    @abstractmethod
    def subject_uid(self, cluster: Cluster) -> str | None:
        """None means that the subject is gone, and then no pod is evicted for it."""

    def is_done(self, cluster: Cluster) -> bool:
        """Whether it has come true in the live cluster, so that the node may be opened again."""
        return not self.obstacles(cluster)

    def placeholder(self, cluster: Cluster) -> Pod | None:
        """The pod whose room on the node is kept from moved pods until the goal is achieved."""
        return None

    def protection(self, pod: Pod) -> str | None:
        """Why a pod that is not protected must stay all the same, in words that follow its name."""
        return None

    def cost(self, pod: Pod, node: Node) -> Cost:
        requests, room = pod.footprint.requests, node.allocatable
        return pod.priority, sum([amount / (room.get(name) or 1) for name, amount in requests.items()])
