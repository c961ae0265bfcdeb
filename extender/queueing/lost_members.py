"""A gang that has started keeps the room of each member that its owner means to replace."""

import math
from collections import Counter
from collections.abc import Hashable, Iterator
from itertools import count

from extender.config.gangs import PLACEHOLDER_SECONDS, Terms
from extender.model.kinds import GANG_OWNER_KINDS
from extender.model.membership import OWN_TOOL
from extender.model.pod import Pod
from extender.queueing.pod_sets import members_of
from extender.scheduling.evaluator import evaluate_some, passes_any
from extender.scheduling.placement import find_node
from extender.scheduling.queue_room import fits_queue
from extender.scheduling.rules.queues import Queues
from extender.state.cluster import Cluster
from extender.state.placeholders import Placeholder, for_lost_member
from extender.state.queues.classes import GangKey, Standing, size_and_constraints
from extender.state.queues.gang_objects import job_key_of
from extender.state.queues.gangs import Gang
from extender.workloads.controllers import Controllers
from extender_core.offer import Offer

# Every gang is examined this often, since a node that is kept for it may have been filled.
RECHECK_SECONDS = 1.0


class LostMembers:
    """The cluster adds a placeholder as a member goes. This moves it, ends it, or restores it."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._placeholders = cluster, cluster.placeholders
        self._without_nodes: set[GangKey] = set()
        self._examined: tuple[Hashable, float] = None, -math.inf

    def keep_room(self) -> None:
        cluster, waiting, lost = self._cluster, self._cluster.waiting, self._placeholders.lost_members
        if not (cluster.synced and (waiting.gangs or lost)):
            return
        listed = [kind for kind in GANG_OWNER_KINDS if cluster.stores[kind].available]
        known = len(waiting.schedulers), *waiting.gated, *listed
        if known != self._examined[0] or cluster.clock() >= self._examined[1] + RECHECK_SECONDS:
            self._examined = known, cluster.clock()
            self._placeholders.unexamined.update(lost)
            for gang in sorted(filter(_lacks_members, waiting.gangs.values()), key=_age):
                self._restore(gang)
        for key in list(lost):
            self._end_unwanted(key)
        self.find_nodes()

    def find_nodes(self) -> None:
        """Gives free room to the placeholders that lack it, before any other pod is judged."""
        gangs, changed = self._cluster.waiting.gangs, self._placeholders.unexamined
        if not (changed or self._without_nodes):
            return
        keys, self._without_nodes = changed | self._without_nodes, set()
        for key in sorted(keys, key=lambda key: (_age(gangs[key]) if key in gangs else "~", key)):
            if key in changed:
                self._end_unwanted(key)
            if not self._place(key, recheck=key in changed):
                self._without_nodes.add(key)
                if not _runs(gangs.get(key)):
                    # With no member left and only a part of its room, it must start afresh and whole.
                    self._end_all(key)
        changed.clear()

    def _restore(self, gang: Gang) -> None:
        """Adds those that an earlier process had. Members that exist are first in line without one."""
        cluster, members = self._cluster, list(members_of(gang))
        kept = self._placeholders.by_gang.get(gang.key, {}).values()
        present = members + [each.pod for each in kept if each.awaited]
        terms = gang.terms
        assert isinstance(terms, Terms)
        missing, counts = terms.size - len(present), Counter(pod.workload for pod in present)
        for workload, member in {pod.workload: pod for pod in members if pod.node}.items():
            if missing <= 0 or not (wanted := self._wanted(member, gang.key)):
                continue
            mark, account = cluster.waiting.mark_of(member), cluster.account_for(member)
            names = (f"{member.name} {number}" for number in count())
            made = (
                for_lost_member(member, gang.key, mark.task_group if mark else None, name) for name in names
            )
            unused = (each for each in made if each.pod.uid not in self._placeholders.items)
            for _ in range(min(missing, wanted - counts[workload])):
                if fits_queue(cluster, cluster.queues.route(account).charged, member.charge):
                    self._placeholders.add(next(unused)._replace(account=account))
                    missing -= 1

    def _end_unwanted(self, key: GangKey) -> None:
        if not (lost := self._placeholders.lost_members.get(key)):
            return None
        gang, kept = self._cluster.waiting.gangs.get(key), list(lost.values())
        terms = gang.terms if gang else None
        if gang and not isinstance(terms, Terms):
            return self._end_all(key)
        held = Counter(pod.workload for pod in self._with_room(gang)) if gang else Counter()
        missing = terms.size - held.total() if isinstance(terms, Terms) else len(kept)
        wanted = {each.pod.workload: each.pod for each in kept}.items()
        room = {workload: self._wanted(pod, key) for workload, pod in wanted}
        for each in sorted(kept, key=lambda each: (each.node is None, each.pod.uid)):
            most = room[each.pod.workload]
            # Only a Job waits before it replaces them all. Other gangs then start afresh.
            lives = _runs(gang) or (most is not None and job_key_of(each.pod) is not None)
            if missing <= 0 or not lives or (most is not None and held[each.pod.workload] >= most):
                self._placeholders.drop(each.pod.uid)
                continue
            held[each.pod.workload] += 1
            missing -= 1
            # An owner that Berth can't read gets until the deadline.
            if most is not None and each.deadline < math.inf:
                self._placeholders.add(each._replace(deadline=math.inf))
            elif most is None and each.deadline == math.inf:
                self._placeholders.add(each._replace(deadline=self._cluster.clock() + PLACEHOLDER_SECONDS))
        return self._end_all(key) if gang and missing > 0 and not _runs(gang) else None

    def _end_all(self, key: GangKey) -> None:
        for uid in list(self._placeholders.lost_members.get(key, ())):
            self._placeholders.drop(uid)

    def _with_room(self, gang: Gang) -> Iterator[Pod]:
        yield from gang.placed.values()
        yield from (pod for each in gang.waiting if each.key.standing is Standing.ADMITTED for pod in each)

    def _wanted(self, member: Pod, key: GangKey) -> int | None:
        """How many members the pod's owner means the gang to have."""
        cluster, waiting = self._cluster, self._cluster.waiting
        # Another scheduler, such as YuniKorn itself, looks after its own gangs.
        is_ours = member.scheduler in waiting.schedulers or member.scheduler in waiting.gated
        # Only the sidecar learns which schedulers call Berth.
        if not is_ours and (waiting.schedulers or key[1] != OWN_TOOL):
            return 0
        if not (wanted := Controllers(cluster).pods_wanted(member)) or job_key_of(member):
            return wanted
        # One StatefulSet may make the leaders of many gangs.
        siblings = (pod for pod in cluster.pods_in(member.namespace) if pod.workload == member.workload)
        return wanted - sum(waiting.gang_key_of(pod) not in (key, None) for pod in siblings)

    def _place(self, key: GangKey, *, recheck: bool) -> bool:
        """Returns whether each placeholder has its room."""
        unfit: set[Hashable] = set()
        for each in list(self._placeholders.lost_members.get(key, {}).values()):
            if each.node and not recheck:
                continue
            if not each.node and self._awaits_own_node(each):
                continue
            alike = size_and_constraints(each.pod)
            node = self._node_for(each, search=alike not in unfit)
            if node is None:
                unfit.add(alike)
            if node != each.node:
                self._placeholders.add(each._replace(node=node))
        return not unfit

    def _awaits_own_node(self, placeholder: Placeholder) -> bool:
        cluster, stopping = self._cluster, self._cluster.pods.get(placeholder.follows or "")
        if stopping is None or stopping.node is None:
            return False
        offer = Offer.of(cluster.ledger, [stopping.node])
        return passes_any(
            evaluate_some(cluster, placeholder.pod, lambda rule: rule.reads_only_the_node, offer)
        )

    def _node_for(self, placeholder: Placeholder, *, search: bool) -> str | None:
        cluster, pod = self._cluster, placeholder.pod

        def best_in(offer: Offer | None) -> str | None:
            # Its room in the queue is its own already.
            offer = evaluate_some(cluster, pod, lambda rule: rule.name != Queues.name, offer)
            return find_node(cluster, pod, offer, judged=True)

        with cluster.fork():
            self._placeholders.drop(pod.uid)
            stays = placeholder.node and best_in(Offer.of(cluster.ledger, [placeholder.node]))
            return stays or (best_in(None) if search else None)


def _runs(gang: Gang | None) -> bool:
    return gang is not None and bool(gang.placed or gang.admitted)


def _lacks_members(gang: Gang) -> bool:
    terms = gang.terms if gang.placed else None
    # The members of a gang that starts early have placeholders until its own time-out.
    return isinstance(terms, Terms) and not terms.starts_early and len(gang.placed) < terms.size


def _age(gang: Gang) -> str:
    return min((pod.created for pod in gang.placed.values()), default="~")
