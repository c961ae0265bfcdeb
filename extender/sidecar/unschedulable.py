"""The pods that Berth refused, and which of them could pass now."""

import math
import random
from collections import OrderedDict, deque
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice, takewhile

from extender.disruption.preemption import could_preempt, leaving_victims, looks_late
from extender.disruption.victim_search import without_assumed
from extender.model.pod import Pod
from extender.queueing.admission import Admission, admit, once_watch_shows
from extender.queueing.running import RETURN_SECONDS, DuePods
from extender.scheduling.evaluator import equivalence_class, evaluate
from extender.scheduling.rule import Scope
from extender.sidecar.woken_room import WokenRoom
from extender.state.cluster import Cluster
from extender.state.placeholders import Placeholder
from extender_core.offer import Offer, Verdict

# From this many nodes up, kube-scheduler may have stopped looking for more.
SAMPLE_SIZE = 100
MAX_PODS = 100_000
KEPT_NODES = 128  # A longer offer is cut to this, and treated as a sample.
# kube-scheduler retries every waiting pod within five minutes, so one that it hasn't is no longer Berth's.
FORGET_SECONDS = 11 * 60
# A refusal that may come from a late watch vetoes preemption for a moment. A run of such refusals does so
# for a minute at most.
DOUBT_SECONDS, LONGEST_DOUBT_SECONDS = 3.0, 60.0
# Samples overlap, so the cluster counts as covered once it has been offered this many times over.
COVERAGE = 3
FIRST_BACK_OFF_SECONDS, LONGEST_BACK_OFF_SECONDS = 0.25, 8.0
_STEPS_IN_A_CALL = 20
# Looking for victims runs Python for each node, so only this many nodes are tried in each period.
_PREEMPTION_NODES, _PREEMPTION_PERIOD_SECONDS = 200, 1.0
# A pod whose binding failed goes last for this long. Such pods may waste the room again, so they get their
# places back one at a time.
_STAND_ASIDE_SECONDS, _TURN_PERIOD_SECONDS = 60.0, 30.0


@dataclass(slots=True)
class _Entry:
    pod: Pod
    waiting_since: float  # its first refusal since it last passed filter
    nodes: list[str] | None = None  # those that it was offered, or None if that is not known
    offer_size: int = 0
    sampled: bool = False
    refused_at: float = 0.0
    retries: int = 0  # how often it was woken just to be offered other nodes
    retried_at: float = 0.0
    doubted_since: float = -math.inf
    doubted_until: float = -math.inf
    nominate: str | None = None
    vetoed: bool = False  # Its last attempt found the cluster full, and Berth kept it from preempting.
    may_not_preempt: bool = False  # Berth kept it from preempting, whether or not it reached filter.
    # These are the first two versions of it that were refused with its present nomination.
    nominated_as: list[Pod] = field(default_factory=list)
    preemptions: int = 0  # how often it was woken after a veto, or because it could preempt
    equivalence_class: Hashable = None  # its group, or None once it has been woken


@dataclass(slots=True)
class _Group:
    """Pods that the sidecar's rules treat alike. If one of them passes nowhere, none does."""

    entries: dict[str, _Entry] = field(default_factory=dict)
    searched_at: float = -math.inf  # when victims were last looked for
    full_at: float = -math.inf  # when the cluster last had no room for them

    @property
    def first(self) -> _Entry:
        return next(iter(self.entries.values()))


class UnschedulablePods:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._entries: OrderedDict[str, _Entry] = OrderedDict()
        self._groups: dict[Hashable, _Group] = {}
        self._retry_at: dict[str, float] = {}
        self._wake_again_at: dict[str, float] = {}  # These have not been tried since a plain wake-up.
        self._to_wake: deque[Pod] = deque()
        self.due = DuePods(cluster)
        self._room = WokenRoom(cluster)
        self._searched_at = self._next_turn_at = -math.inf
        self._last_refused: _Entry | None = None  # A preempt call follows its filter call at once.
        cluster.on_placed_or_gone = self.forget

    def admit(
        self,
        pod: Pod,
        offer: Offer | None = None,
        scope: Scope = Scope.ALL,
        *,
        sampled: bool = False,
        last_resort: bool = True,
    ) -> Admission:
        """Admission as filter and the wake-ups must agree on it, with what only this process knows."""
        cluster = self._cluster
        if pod.uid in cluster.assumed.failing and (owed := self._room_owed_to_healthy(pod)):
            with cluster.fork():
                for placeholder in owed:
                    cluster.placeholders.add(placeholder)
                found = admit(cluster, pod, offer, scope, sampled=sampled, last_resort=last_resort)
        else:
            found = admit(cluster, pod, offer, scope, sampled=sampled, last_resort=last_resort)
        return once_watch_shows(cluster, pod, found) if found.placeholders else found

    def is_sample(self, pod: Pod, offer: Offer) -> bool:
        """Whether a later attempt may be offered nodes that the pod has not seen yet."""
        entry = self._entries.get(pod.uid)
        return self._may_be_sample(offer) and not (entry and self._has_covered_cluster(entry))

    def refuse(self, pod: Pod, offer: Offer | None, *, vetoed: bool = False) -> None:
        cluster, now = self._cluster, self._cluster.clock()
        if cluster.is_placed_or_gone(pod.uid):
            return
        entry = self._entries.setdefault(pod.uid, _Entry(pod, now))
        self._entries.move_to_end(pod.uid)
        self._wake_again_at.pop(pod.uid, None)
        # This looks at the pod as it was last refused, because a wake-up makes a version that is newer still.
        watch_is_late = not cluster.freshness.has_shown(entry.pod)
        if offer is not None and (self._may_await_victims(entry, pod) or watch_is_late or looks_late(offer)):
            if now - entry.refused_at > LONGEST_DOUBT_SECONDS or entry.doubted_since == -math.inf:
                entry.doubted_since = now
            if now - entry.doubted_since < LONGEST_DOUBT_SECONDS:
                entry.doubted_until = now + DOUBT_SECONDS
        else:
            entry.doubted_since = -math.inf
        entry.pod, entry.refused_at = pod, now
        entry.vetoed = entry.may_not_preempt = vetoed
        self._last_refused = None if offer is None else entry
        if offer is not None:
            entry.nodes = offer.names(Verdict.PASSED, Verdict.REFUSED, KEPT_NODES)
            entry.offer_size = len(offer)
            entry.sampled = self._may_be_sample(offer) or len(offer) > KEPT_NODES
        self._regroup(entry, equivalence_class(cluster, pod, Scope.OFFERED))
        cluster.waiting.set_refused(pod.uid, True)
        if len(self._entries) > MAX_PODS:
            self.forget(next(iter(self._entries)))

    def forget(self, uid: str) -> None:
        entry = self._entries.pop(uid, None)
        if entry is not None:
            self._regroup(entry, None)
            self._retry_at.pop(uid, None)
            self._wake_again_at.pop(uid, None)
            self._cluster.waiting.set_refused(uid, False)

    def drop(self, pod: Pod) -> None:
        """Take back a wake-up for a pod that turned out to be gone."""
        self._cluster.placeholders.drop_wake_up(pod.uid)
        self.forget(pod.uid)

    def keep_waiting(self, pod: Pod, *, vetoed: bool = False) -> None:
        """Take back a wake-up that could not be sent."""
        self._cluster.placeholders.drop_wake_up(pod.uid)
        if entry := self._entries.get(pod.uid):
            self._regroup(entry, equivalence_class(self._cluster, entry.pod, Scope.OFFERED))
        else:
            self.refuse(pod, None, vetoed=vetoed)

    def vetoes_preemption(self, pod: Pod) -> bool:
        """Whether the pod may have room without evicting anyone. If so, it will be woken to try again."""
        entry, now = self._entries.get(pod.uid), self._cluster.clock()
        if entry is None or now >= entry.refused_at + DOUBT_SECONDS:
            return False
        if now < entry.doubted_until:
            self._retry_at[pod.uid] = entry.doubted_until
            return True
        if self._rests_on_assumed_pods(entry):
            self._retry_at[pod.uid] = now + DOUBT_SECONDS
            return True
        return self._may_find_other_nodes(entry) and admit(self._cluster, pod).evaluation.passes

    def note_preempt_call(self, pod: Pod, full_nodes: Sequence[str], *, vetoed: bool) -> None:
        """`vetoed` says that Berth kept none of the nodes. It must then wake the pod later."""
        entry, last, self._last_refused = self._entries.get(pod.uid), self._last_refused, None
        self._wake_again_at.pop(pod.uid, None)
        if not vetoed:
            if entry is not None:
                # The nomination that follows is kube-scheduler's, and must stay.
                entry.vetoed = entry.may_not_preempt = False
                entry.nominated_as.clear()
        elif entry is not None and last is entry and self._is_same_attempt(entry, pod, full_nodes):
            entry.may_not_preempt = True
        else:
            self.refuse(pod, None, vetoed=True)

    def _is_same_attempt(self, entry: _Entry, pod: Pod, full_nodes: Sequence[str]) -> bool:
        """A pod may be tried again at once, and a node that had room for it needs no victims."""
        return (
            self._cluster.clock() < entry.refused_at + 1
            and pod.version == entry.pod.version
            and set(entry.nodes or ()).isdisjoint(full_nodes)
        )

    def _may_await_victims(self, entry: _Entry, pod: Pod) -> bool:
        """Whether a nominated pod's victims are still there, or the watch may not have shown them go."""
        versions = entry.nominated_as
        if versions and versions[0].nominated != pod.nominated:
            versions.clear()
        if pod.nominated is None:
            return False
        if len(versions) < 2 and all(each.version != pod.version for each in versions):
            versions.append(pod)
        # The second version is newer than whatever kube-scheduler had seen when it sent the first.
        has_caught_up = len(versions) == 2 and self._cluster.freshness.has_shown(versions[1])
        return not has_caught_up or bool(leaving_victims(self._cluster, pod))

    def was_vetoed(self, pod: Pod) -> bool:
        """Whether the last attempt never reached filter. kube-scheduler then ignores a plain wake-up."""
        return pod.uid in self._entries and self._entries[pod.uid].vetoed

    def note_plain_wake_up(self, pod: Pod) -> None:
        """No call says which attempt it is of, so a veto may have come from one that never reached filter."""
        if (entry := self._entries.get(pod.uid)) and entry.may_not_preempt:
            self._wake_again_at.setdefault(pod.uid, self._cluster.clock() + RETURN_SECONDS)

    def refused_since(self, when: float) -> list[Pod]:
        recent = takewhile(lambda entry: entry.refused_at >= when, reversed(self._entries.values()))
        return [entry.pod for entry in recent]

    def take_nomination(self, pod: Pod) -> str | None:
        """The node to name in a pod's wake-up, so that kube-scheduler tries it whatever its sample is."""
        entry = self._entries.get(pod.uid)
        if entry is None:
            return None
        node, entry.nominate = entry.nominate, None
        return node

    def serve_healthy_first(self) -> None:
        """Gives free room to waiting pods, before a pod whose bindings keep failing takes it again."""
        groups = (each for each in self._healthy_groups() if each.entries)
        steps = chain.from_iterable(map(self._sweep_group, groups))
        self._to_wake += filter(None, islice(steps, _STEPS_IN_A_CALL))

    def _healthy_groups(self) -> list[_Group]:
        return sorted((each for each in self._groups.values() if not self._rank(each)[0]), key=self._rank)

    def _room_owed_to_healthy(self, asker: Pod) -> list[Placeholder]:
        """The room that waiting pods will have once the pods whose bindings keep failing give theirs back.

        Several of those would otherwise take turns, so that a larger pod never finds all of its room free.
        """
        cluster, assumed, placeholders = self._cluster, self._cluster.assumed, self._cluster.placeholders
        doubted = [each.pod.uid for each in assumed if each.doubted_at is not None]
        if not (failing := assumed.failing.intersection(doubted)):
            return []
        kept, gang = set(placeholders.items), cluster.waiting.gang_key_of(asker)
        with cluster.fork():
            for uid in failing:
                assumed.forget(uid)
            for entry in (each.first for each in self._healthy_groups()[:_STEPS_IN_A_CALL]):
                # With placeholders of its own gang, the asker would start as if that had been admitted.
                if gang and cluster.waiting.gang_key_of(entry.pod) == gang:
                    continue
                offer = Offer.of(cluster.ledger, entry.nodes) if entry.nodes and not entry.sampled else None
                if (found := admit(cluster, entry.pod, offer)).evaluation.passes:
                    self._room.keep(entry.pod, found)
            return [each for uid, each in placeholders.items.items() if uid not in kept]

    def sweep(self) -> Iterator[Pod | None]:
        """Yields each pod to wake, highest priority first, and None after other small steps.

        A woken pod gets a placeholder, so that room for five wakes five.
        """
        now = self._cluster.clock()
        while self._to_wake:
            yield self._to_wake.popleft()
        while self._entries and self._cluster.policy.mode == "shadow":
            self.forget((pod := next(iter(self._entries.values())).pod).uid)
            yield pod
        while self._entries and now - next(iter(self._entries.values())).refused_at > FORGET_SECONDS:
            self.forget(next(iter(self._entries)))
            yield None
        for uid in [uid for uid, due_at in self._retry_at.items() if due_at <= now]:
            if self._retry_at.pop(uid, None) is not None:
                yield self._entries[uid].pod
        for uid in [uid for uid, due_at in self._wake_again_at.items() if due_at <= now]:
            if self._wake_again_at.pop(uid, None) is not None:
                self._entries[uid].vetoed = True
                yield self._entries[uid].pod
        yield from self._room.drop_useless()
        if now >= self._next_turn_at:
            self._give_failing_pod_a_turn(now)
        # A group's first pod may be behind the pod that is to be admitted next.
        for uid in self.due:
            entry = self._entries.get(uid)
            room = self._room_for(entry, set()) if entry and entry.equivalence_class is not None else None
            yield self._wake(entry, room) if entry and room and room.evaluation.passes else None
        for group in sorted(self._groups.values(), key=self._rank):
            if group.entries:
                yield from self._sweep_group(group)
        if now >= self._searched_at + _PREEMPTION_PERIOD_SECONDS:
            self._searched_at = now
            yield from islice(self._find_preemptors(), _PREEMPTION_NODES)

    def _give_failing_pod_a_turn(self, now: float) -> None:
        """Only a new attempt shows whether the cause has passed, and healthy pods may never stop coming."""
        failing = self._cluster.assumed.failing
        entries = (self._entries[uid] for uid in failing if uid in self._entries)
        entry = min(entries, key=lambda each: (each.waiting_since, each.pod.key), default=None)
        self._next_turn_at = (entry.waiting_since if entry else now) + _STAND_ASIDE_SECONDS
        if entry is None or now < self._next_turn_at:
            return
        self._next_turn_at = now + _TURN_PERIOD_SECONDS
        failing.remove(entry.pod.uid)
        if entry.equivalence_class is not None:
            self._regroup(entry, equivalence_class(self._cluster, entry.pod, Scope.OFFERED))

    def _find_preemptors(self) -> Iterator[Pod | None]:
        """A pod that has no room may have become able to preempt, and no event tells kube-scheduler so."""
        cluster = self._cluster
        lowest, no_nodes = min(cluster.placed.priorities, default=math.inf), Offer.of(cluster.ledger, [])
        groups = [each for each in self._groups.values() if each.first.pod.priority > lowest]
        for group in sorted(groups, key=lambda each: each.searched_at):
            if not group.entries:
                continue
            entry, now = group.first, cluster.clock()
            pod, group.searched_at = cluster.pods.get(entry.pod.uid), now
            if pod is None or pod.terminating or not pod.may_preempt:
                continue
            # A veto leaves the nomination of an earlier attempt in place.
            if (pod.nominated and not entry.may_not_preempt) or not self._has_backed_off(entry):
                continue
            yield None
            if evaluate(cluster, pod, no_nodes, Scope.POLICY).exceeds_shared_limit:
                continue
            for node in random.sample(list(cluster.nodes), min(len(cluster.nodes), _PREEMPTION_NODES)):
                # The cluster may change at each yield.
                if entry.equivalence_class is None or pod.uid not in cluster.pods:
                    break
                if could_preempt(cluster, pod, node):
                    entry.preemptions += 1
                    self._regroup(entry, None)
                    yield pod
                    break
                yield None

    def _has_backed_off(self, entry: _Entry) -> bool:
        """Berth's view may differ from kube-scheduler's, so wake-ups that lead to nothing grow rarer."""
        return self._cluster.clock() >= entry.refused_at + (1 << min(entry.preemptions, 8))

    def _rank(self, group: _Group) -> tuple[bool, int, float]:
        """Pods whose bindings have failed go last, since they may not be able to use the room."""
        first = group.first
        return first.pod.uid in self._cluster.assumed.failing, -first.pod.priority, first.refused_at

    def _rests_on_assumed_pods(self, entry: _Entry) -> bool:
        cluster = self._cluster
        if not (entry.nodes and (cluster.assumed or cluster.placeholders.woken)):
            return False
        with without_assumed(cluster):
            offer = Offer.of(cluster.ledger, entry.nodes)
            return admit(cluster, entry.pod, offer, Scope.FILTERED).evaluation.passes

    def _sweep_group(self, group: _Group) -> Iterator[Pod | None]:
        cluster, example = self._cluster, group.first.pod
        has_room = self._may_have_room(example)
        if not has_room and not cluster.placeholders.woken:
            group.full_at = cluster.clock()
        yield None
        fit_nowhere: set[Hashable] = set()
        for entry in list(group.entries.values()) if has_room else ():
            # If the cluster has been full since the last search, the room is new and worth another.
            if entry.retried_at < group.full_at:
                entry.retries = 0
            room = self._room_for(entry, fit_nowhere) if entry.pod.uid in group.entries else None
            if room is None:
                yield None
                continue
            yield self._wake(entry, room)
            if group.entries and not self._may_have_room(group.first.pod):
                return

    def _wake(self, entry: _Entry, admission: Admission) -> Pod:
        self._regroup(entry, None)
        self._retry_at.pop(entry.pod.uid, None)
        node = self._room.keep(entry.pod, admission)
        if node and entry.sampled and entry.nodes and not admission.placeholders:
            entry.nominate = node if self._room.can_vouch_for(entry.pod, node) else None
        return entry.pod

    def _may_have_room(self, pod: Pod) -> bool:
        """A quick test for a whole group, as if kube-scheduler had offered every node."""
        return self.admit(pod, scope=Scope.OFFERED).evaluation.passes

    def _room_for(self, entry: _Entry, fit_nowhere: set[Hashable]) -> Admission | None:
        cluster, pod = self._cluster, entry.pod
        if entry.vetoed:
            if not (self._has_backed_off(entry) and (found := self.admit(pod)).evaluation.passes):
                return None
            entry.preemptions += 1
            return found
        if entry.nodes is None:
            return self.admit(pod)
        searching, offer = self._may_find_other_nodes(entry), Offer.of(cluster.ledger, entry.nodes)
        if (found := self.admit(pod, offer, Scope.FILTERED, sampled=searching)).evaluation.passes:
            return found
        back_off = min(FIRST_BACK_OFF_SECONDS * 2 ** min(entry.retries, 10), LONGEST_BACK_OFF_SECONDS)
        if not searching or cluster.clock() < entry.refused_at + back_off:
            return None
        alike = equivalence_class(cluster, pod, Scope.ALL)
        if alike in fit_nowhere or not (found := self.admit(pod)).evaluation.passes:
            fit_nowhere.add(alike)
            return None
        entry.retries, entry.retried_at = entry.retries + 1, cluster.clock()
        return found

    def _may_be_sample(self, offer: Offer) -> bool:
        return SAMPLE_SIZE <= len(offer) < len(self._cluster.nodes)

    def _may_find_other_nodes(self, entry: _Entry) -> bool:
        return entry.sampled and not self._has_covered_cluster(entry)

    def _has_covered_cluster(self, entry: _Entry) -> bool:
        return entry.retries * entry.offer_size >= COVERAGE * len(self._cluster.nodes)

    def _regroup(self, entry: _Entry, alike: Hashable) -> None:
        if alike == entry.equivalence_class:
            return
        if entry.equivalence_class is not None:
            group = self._groups[entry.equivalence_class]
            del group.entries[entry.pod.uid]
            if not group.entries:
                del self._groups[entry.equivalence_class]
        entry.equivalence_class = alike
        if alike is not None:
            self._groups.setdefault(alike, _Group()).entries[entry.pod.uid] = entry
