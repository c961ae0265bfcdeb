"""The cluster that a page is about, which is loaded once and then asked many questions."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from extender.config.policy import Policy
from extender.model.errors import InputError
from extender.model.events import Bookmark, Event, Kind
from extender.queueing.lost_members import LostMembers
from extender.state.cluster import Cluster

if TYPE_CHECKING:
    from extender.kube.feed import Feed

# A healthy watch is out of contact for a moment whenever its stream is renewed.
STALE_SECONDS = 3.0


class NoInstalledPolicy(Policy):
    """The defaults, where no policy is given or installed. Each question has its own reading of that."""


@dataclass
class HeldCluster:
    cluster: Cluster
    name: str = ""
    feed: "Feed | None" = None
    policy_fault: str | None = None  # This is why the installed policy can no longer be read.
    _bookmarks: int = 0

    def __post_init__(self) -> None:
        self.cluster.reservations.stop_clock()

    def answering(self, without_berth: type[Policy]) -> Cluster:
        """The cluster as a command would load it. This changes it, so a server calls it only in a child."""
        cluster = self.cluster
        if self.policy_fault:
            raise InputError(self.policy_fault)
        # A command has not seen a gang's members go. It works out their room from the policy and the owners.
        for uid in [uid for members in cluster.placeholders.lost_members.values() for uid in members]:
            cluster.placeholders.drop(uid)
        if isinstance(cluster.policy, NoInstalledPolicy) and without_berth is not Policy:
            cluster.set_policy(without_berth())
        cluster.settle()
        LostMembers(cluster).keep_room()
        return cluster

    @property
    def revision(self) -> str:
        """This changes whenever an answer may have."""
        return f"{self.cluster.generation - self._bookmarks}{'-stale' * bool(self.staleness)}"

    @property
    def staleness(self) -> str | None:
        watches = [each for each in self.feed.watches.values() if each.synced] if self.feed else []
        if (seconds := max((each.cut_off_for() for each in watches), default=0)) > STALE_SECONDS:
            ago = f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:,.0f} min"
            return f"Berth lost contact with the API server {ago} ago, and shows the cluster as it was then."
        if self.feed and not self.feed.is_current and not self.feed.cut_off_for():
            return "Berth is listing the cluster again, so some of this may be out of date."
        return None

    @property
    def forbidden(self) -> list[str]:
        watches = self.feed.watches.values() if self.feed else ()
        return sorted(each.resource.plural for each in watches if each.forbidden)

    @property
    def kinds(self) -> tuple[Kind, ...]:
        return self.cluster.kinds

    def apply(self, event: Event) -> None:
        self._bookmarks += isinstance(event, Bookmark)
        self.cluster.apply(event)

    def step(self) -> bool:
        # Each question examines every gang anew, so nothing else would empty this.
        self.cluster.placeholders.unexamined.clear()
        return self.cluster.step()
