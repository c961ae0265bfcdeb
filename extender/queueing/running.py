"""What only a running process does: it resumes gangs after a restart, and passes over stuck pods."""

from collections.abc import Iterator
from itertools import islice

from extender.config.gangs import Terms
from extender.model.pod import Pod
from extender.queueing.cycle import MOST_VISITS, AdmissionCycle, Admitted
from extender.queueing.gang_placement import place_together
from extender.queueing.gangs import for_gang
from extender.queueing.lost_members import LostMembers
from extender.queueing.pod_sets import fit_their_queues, members_of, pod_sets_of
from extender.queueing.pods_ahead import MOST_PODS_AHEAD
from extender.state.cluster import Cluster
from extender.state.placeholders import Placeholder, PlaceholderCause
from extender.state.queues.classes import EquivalenceClass, Rank
from extender.state.queues.gangs import Gang

# This is longer than kube-scheduler's ten-second back-off.
RETURN_SECONDS = 12
# kube-scheduler retries every waiting pod within this time.
ABSENT_SECONDS = 300


def resume_gang(cluster: Cluster, gang: Gang) -> None:
    """Keep room for the rest of a gang that began to start before this process did, or without it."""
    if gang.key in cluster.placeholders.granted or not (gang.placed or gang.admitted):
        return
    if not isinstance(terms := gang.terms, Terms) or (pod_sets := pod_sets_of(cluster, gang, terms)) is None:
        return
    member, waiting = next(members_of(gang)), cluster.waiting
    # Another scheduler, such as YuniKorn itself, looks after its own gangs.
    if not (member.scheduler in waiting.schedulers or member.scheduler in waiting.gated or member.admitted):
        return
    path = cluster.queues.route(cluster.account_for(member)).charged
    if not pod_sets:
        cluster.placeholders.granted.add(gang.key)
    elif fit_their_queues(cluster, path, pod_sets, admitted=bool(gang.admitted)):
        for placeholder in for_gang(cluster, place_together(cluster, pod_sets), member, terms):
            cluster.placeholders.add(placeholder)


def keep_room_for_woken(cluster: Cluster, pod: Pod, node: str | None) -> None:
    """A reservation or a gang's placeholder may keep the pod's room already."""
    if not (pod.daemon_set or cluster.placeholders_open_to(pod)):
        account = None if cluster.waiting.is_admitted(pod) else cluster.account_for(pod)
        deadline = cluster.clock() + RETURN_SECONDS
        cluster.placeholders.add(Placeholder(pod, node, PlaceholderCause.WAKE_UP, deadline, account))


class AdmissionTimer:
    """Passes over a pod that could start and doesn't. Something that Berth can't see holds it up."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._due_since: dict[str, float] = {}

    def note(self, due: list[Admitted]) -> None:
        waiting, woken, now = self._cluster.waiting, self._cluster.placeholders.woken, self._cluster.clock()
        since = {uid: when for uid, when in self._due_since.items() if uid in woken}
        for each in due:
            since[each.rank.uid] = self._due_since.get(each.rank.uid, now)
            if now - since[each.rank.uid] >= RETURN_SECONDS:
                waiting.set_absent(each.key, now)
                del since[each.rank.uid]
        self._due_since = since
        waiting.absent = {
            key: each for key, each in waiting.absent.items() if now - each.since < ABSENT_SECONDS
        }


class DuePods:
    """Tells the sidecar which waiting pods are next."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._timer = AdmissionTimer(cluster)
        self.lost_members = LostMembers(cluster)
        self._resumed_for = 0  # This many schedulers have had room kept for their gangs again.

    def __iter__(self) -> Iterator[str]:
        """The UIDs of the pods that have a placeholder, and of the first few that could start now."""
        cluster, waiting = self._cluster, self._cluster.waiting
        self.lost_members.keep_room()
        if not (waiting.may_hold_anyone_up or waiting.absent or cluster.placeholders.items):
            return
        self.resume_gangs()
        with cluster.fork():
            cycle = AdmissionCycle(cluster, self._takes_part, MOST_VISITS).run(list(waiting.queues))
            due = list(islice((each for each in cycle if each.starts), 2 * MOST_PODS_AHEAD))
        self._timer.note(due)
        yield from cluster.placeholders.items.keys() - cluster.placeholders.woken.keys()
        yield from (placeholder.pod.uid for each in due for placeholder in each.plan)

    def resume_gangs(self) -> None:
        """Keeps room for the partly started gangs of each scheduler, when it first calls this process."""
        cluster = self._cluster
        if cluster.synced and self._resumed_for < len(cluster.waiting.schedulers):
            self._resumed_for = len(cluster.waiting.schedulers)
            for gang in list(cluster.waiting.gangs.values()):
                resume_gang(cluster, gang)
            self.lost_members.keep_room()

    def _takes_part(self, pod_class: EquivalenceClass, _: Rank) -> bool:
        waiting = self._cluster.waiting
        return pod_class.key.scheduler in waiting.schedulers and not waiting.is_absent(pod_class.key)
