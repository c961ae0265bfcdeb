"""The changes to the cluster's objects, which a fork can take back."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Self

from msgspec.structs import replace

from extender.config.gangs import PLACEHOLDER_SECONDS
from extender.config.policy import Policy
from extender.model.daemonset import DaemonSet
from extender.model.events import Kind
from extender.model.kinds import DEVICE_KINDS
from extender.model.node import Node
from extender.model.pod import Pod
from extender.model.shapes import ApiObject
from extender.state.assumed import AssumedPod
from extender.state.placeholders import for_lost_member
from extender.state.view import ClusterView
from extender_core.counts import file_under
from extender_core.offer import Offer
from extender_core.score import name_at


class ClusterObjects(ClusterView):
    def __init__(self, policy: Policy, clock: Callable[[], float], kinds: Iterable[Kind]) -> None:
        super().__init__(policy, clock, kinds)
        self.assumed.on_forgotten = self._restore_nomination
        self.reservations.on_reserved = self._leave_to_reservation

    def take_placeholder(self, pod: Pod, node: str | None) -> None:
        """The pod is on its way to a node, so the room that was kept for it is used up."""
        if self.placeholders.items and (kept := self.placeholders_open_to(pod)):
            self.placeholders.drop(min(kept, key=lambda each: each.node != node).pod.uid)

    @contextmanager
    def fork(self) -> Iterator[Self]:
        """Whatever the methods below change inside the block is taken back when it ends. Forks nest.

        The fork is this very object, so nothing may be awaited inside it and no event may be applied.
        """
        with self._journal.fork():
            yield self

    def follow_pods(self) -> Callable[[], set[str]]:
        """In a fork, returns a function that gives the UIDs of the pods that have changed since now."""
        start, journal = self._journal.length, self._journal
        return lambda: {(new or old).uid for new, old in journal.arguments_of(self._swap_pod, start)}

    def put_pod(self, pod: Pod) -> None:
        """Add a pod, or replace the one that has its UID or its name."""
        namesake = self.pod_named(pod.namespace, pod.name)
        if namesake is not None and namesake.uid != pod.uid and pod.name:
            self.remove_pod(namesake.uid)
        self._change_pod(pod.uid, None if pod.state.finished else pod)

    def place(self, pod: Pod, node: str) -> None:
        """Bind a pod, whether it is new, waiting or on another node."""
        if pod.extras.unschedulable or pod.extras.unschedulable_since:
            pod = pod.with_extras(unschedulable=False, unschedulable_since=None)
        self.put_pod(replace(pod, node=node, nominated=None))

    def remove_pod(self, uid: str) -> None:
        self._change_pod(uid, None)

    def assume(self, pod: Pod, offer: Offer, best: int) -> bool:
        """Keep the pod's room on the nodes that passed, until the watch shows where it went.

        `best` is the position of its likeliest node. Returns False if there is nothing to keep.
        """
        reserved = pod.daemon_set and self.reservations.by_node.get(pod.constraints.pinned_to or "")
        # A DaemonSet's reservation stands for its pod already.
        if best < 0 or (reserved and pod.daemon_set in reserved) or self.is_placed_or_gone(pod.uid):
            return False
        known = self.pods.get(pod.uid)
        if known is not None and known.terminating:
            return False  # It can no longer be bound.
        self.take_placeholder(pod, name_at(offer, best))
        pod = self.device_charges.stamped(pod)
        self.assumed.assume(pod, self.account_for(pod), offer, best, slow=self.may_bind_slowly(pod))
        self._hide_nomination(pod.uid)
        return True

    def keep_attempt(self, earlier: AssumedPod) -> None:
        known = self.pods.get(earlier.pod.uid)
        if not (self.is_placed_or_gone(earlier.pod.uid) or (known is not None and known.terminating)):
            self.assumed.keep_attempt(earlier, self.ledger)
            self._hide_nomination(earlier.pod.uid)

    def _hide_nomination(self, uid: str) -> None:
        if (known := self.pods.get(uid)) is not None and known.nominated:
            self._change_pod(uid, known)

    def may_bind_slowly(self, pod: Pod) -> bool:
        """Whether kube-scheduler may wait for the pod's volumes or devices after it has chosen a node."""
        return self.devices.may_allocate(pod) or self.has_unbound_claims(pod)

    def has_unbound_claims(self, pod: Pod) -> bool:
        """A volume claim that Berth has not seen counts as unbound."""
        if not pod.volumes.claims:
            return False
        return not all(claim and claim.is_bound for claim in map(self.volumes.claims.get, pod.claim_keys))

    def put_node(self, node: Node) -> None:
        old = self.nodes.get(node.name)
        if old is not None and old.uid != node.uid:
            self.remove_node(node.name)
        if self._set_node(node.name, node):
            self._refresh_reservations([node.name])
            self.placeholders.note_change_to(node.name)
        self.reported.report(node.name, node.reported)
        # A request for all devices counts for the most that a node reaches, and slices may come first.
        if self.devices.slices and (old is None or (old.uid, old.labels) != (node.uid, node.labels)):
            self._charge_again(self.device_charges.readers_of(Kind.RESOURCE_SLICE, ""))

    def remove_node(self, name: str) -> None:
        """Its pods stay until each is removed, as they do in Kubernetes."""
        if name not in self.nodes:
            return
        if self._journal.forked:
            self.ledger.pin(name, 1)
            self._journal.record(self.ledger.pin, name, -1)
        self.assumed.leave_row(self.ledger.row(name))
        self.placeholders.leave_node(name)
        self.reported.report(name, None)
        self.reservations.clear(name)
        self._set_node(name, None)

    def put_daemon_set(self, daemon_set: DaemonSet) -> None:
        self.reservations.learn_size(daemon_set.key)
        self.reservations.refresh_later(self._set_daemon_set(daemon_set.key, daemon_set))

    def remove_daemon_set(self, key: str) -> None:
        self.reservations.forget(key)
        self.reservations.refresh_later(self._set_daemon_set(key, None))

    def set_queue_max(self, queue: str, amounts: Mapping[str, int]) -> None:
        """For forks, which can't take a whole new policy."""
        old = self.policy.queues[queue]
        self._journal.record(setattr, self, "policy", self.policy)
        queues = self.policy.queues | {queue: old.model_copy(update={"max": {**old.max, **amounts}})}
        self.policy = self.policy.model_copy(update={"queues": queues})

    def put_object(self, kind: Kind, key: str, new: ApiObject | None) -> None:
        """Add, replace or remove an object of an optional kind."""
        old = self.stores[kind].put(key, new)
        self._journal.record(self.stores[kind].put, key, old)
        # A store's observers run again when a fork is undone, so these steps can't be among them.
        if kind is Kind.VOLUME_CLAIM:
            self.assumed.follow_claim(old, self.volumes.claims.get(key), self.ledger)
        elif kind is Kind.DEVICE_CLASS:
            self.reservations.refresh_later(self.nodes)
            self._charge_again(list(self.pods.values()))
        elif kind in DEVICE_KINDS:
            self._charge_again(self.device_charges.readers_of(kind, key))

    def _charge_again(self, pods: list[Pod]) -> None:
        for pod in pods:
            if (new := self.device_charges.stamped(pod, afresh=True)) is not pod:
                self._swap_pod(pod, new)
                self.demand.swap(pod, new)

    def _change_pod(self, uid: str, new: Pod | None) -> None:
        # A what-if comes here for every pod that it moves, so a step is called only if it can have work.
        forked, assumed = self._journal.forked, self.assumed.get(uid)
        if new is not None and (new.resource_claims or new.extras.device_charges or self.devices.class_of):
            new = self.device_charges.stamped(new)
        if assumed and new is not None and new.node is None:
            new = self._count_once(assumed, new)
        old = self.pods.get(uid)
        if new is None and old is not None and old.daemon_set:
            self.reservations.learn_size(old.daemon_set)
        if not forked:
            self.waiting.before_change(uid, new)
        if outdated := self._swap_pod(old, new):
            self.reservations.refresh_later(self.reservations.note_progress(old, new))
            self._refresh_reservations(outdated[0])
            self.reservations.refresh_later(outdated[1])
        self.demand.swap(old, new)
        if not forked and old and old.membership.gangs and (new is None or new.terminating):
            self._keep_room_of(old, is_gone=new is None)
        if self.placeholders.items or self.placeholders.granted:
            self._settle_placeholders(uid, old, new)
        if self.reported.by_node and self._pods.listed:
            self.reported.swap(old, new)
        was_assumed = self.assumed.get(uid) is not None
        is_settled = new is None or (new.node is not None and (old is None or old.node is None))
        if is_settled and (was_assumed or not forked):
            self.assumed.conclude(uid, bound=new is not None)
            if not forked:
                self.on_placed_or_gone(uid)
        if not forked or self.devices.slices or self.devices.holdings.items or (new and new.resource_claims):
            self.devices.swap_pod(old, new, was_assumed=was_assumed)

    def _count_once(self, assumed: AssumedPod, pod: Pod) -> Pod:
        """Returns the pod as it is to be stored, so that it is never both assumed and nominated."""
        # The API server refuses to bind a pod that is being deleted.
        if pod.terminating:
            self.assumed.forget(pod.uid)
            return pod
        self.assumed.follow(assumed, self.pods.get(pod.uid), pod, self.ledger, slow=self.may_bind_slowly(pod))
        return replace(pod, nominated=None)

    def _leave_to_reservation(self, uid: str) -> None:
        """A reservation that has come back stands for its pod, which must not stay assumed as well."""
        if (assumed := self.assumed.get(uid)) is not None:
            self.assumed.forget(uid)
            if self._journal.forked:
                self._restore_nomination(assumed)

    def _restore_nomination(self, assumed: AssumedPod) -> None:
        if assumed.nominated and (pod := self.pods.get(assumed.pod.uid)) and pod.node is None:
            self._change_pod(pod.uid, replace(pod, nominated=assumed.nominated))

    def _keep_room_of(self, member: Pod, *, is_gone: bool) -> None:
        """No other pod may get in first, so what the member's owner means to do is asked only later."""
        running = replace(member, terminating=False)
        mark, gang = self.waiting.mark_of(running), self.waiting.gang_key_of(running)
        if not (mark and gang and member.node and member.owner):
            return
        new = for_lost_member(member, gang, mark.task_group, member.uid)
        kept = self.placeholders.items.get(new.pod.uid) if member.terminating else new
        if kept is None:
            return
        kept = kept._replace(deadline=self.clock() + PLACEHOLDER_SECONDS, follows=member.uid)
        if is_gone:
            self.devices.free_early(member)
            node = kept.node or (member.node if member.node in self.nodes else None)
            kept = kept._replace(node=node, account=self.account_for(member), follows=None)
        self.placeholders.add(kept)

    def _settle_placeholders(self, uid: str, old: Pod | None, new: Pod | None) -> None:
        if new is None or new.terminating:
            self.placeholders.drop(uid)
        elif new.node and not (old and old.node) and self.assumed.get(uid) is None:
            self.take_placeholder(new, new.node)
        elif new.nominated in self.nodes and not (old and old.nominated == new.nominated):
            self.take_placeholder(new, new.nominated)
        elif (kept := self.placeholders.items.get(uid)) and kept.account and self.waiting.is_admitted(new):
            # Its gate has been lifted, so it now counts against its queue by itself.
            self.placeholders.add(kept._replace(account=None))
        if old and (gang := self.waiting.gang_key_of(old)) and gang not in self.waiting.gangs:
            self.placeholders.forget_gang(gang)

    def _swap_pod(self, old: Pod | None, new: Pod | None) -> tuple[set[str], set[str]] | None:
        """Returns the nodes whose reservations must be refreshed now, and those that can wait."""
        if (changed := new or old) is None:
            return None
        journal = self._journal
        if journal.forked:
            journal.record(self._swap_pod, new, old)
        if old is not None:
            self._uncount_pod(old)
        if new is not None:
            self._count_pod(new)
        is_followed = self.waiting.follows(changed)
        if not is_followed and (journal.forked or journal.undoing):
            self.apps.swap_later(changed.uid, old, new)
        else:
            self.apps.swap(old, new)
        if is_followed:
            self.waiting.refresh(changed.uid)
        of_daemon_set = (old is not None and old.daemon_set) or (new is not None and new.daemon_set)
        return self.reservations.swap_pod(old, new) if of_daemon_set else None

    def _count_pod(self, pod: Pod) -> None:
        self.pods[pod.uid] = pod
        file_under(self._pods_by_name, pod.namespace, pod.name, pod)
        if pod.resource_claims:
            self.device_charges.file(pod, present=True)
        if node := pod.node:
            row = self.ledger.charge(pod.uid, node, pod.footprint, pod.daemon_set is not None)
        elif node := pod.nominated:
            row = self.ledger.nominate(pod.uid, node, pod.footprint, pod.priority)
        else:
            return
        for index in self._pod_indexes:
            index.count(pod, node, row, 1)

    def _uncount_pod(self, pod: Pod) -> None:
        pod = self.pods.pop(pod.uid)  # The ledger and the indexes must get the very record that they counted.
        file_under(self._pods_by_name, pod.namespace, pod.name, None)
        if pod.resource_claims:
            self.device_charges.file(pod, present=False)
        if node := pod.node or pod.nominated:
            row = self.ledger.row(node)
            for index in self._pod_indexes:
                index.count(pod, node, row, -1)
            if pod.node:
                self.ledger.refund(pod.uid, node, pod.footprint, pod.daemon_set is not None)
            else:
                self.ledger.drop_nomination(pod.uid)

    def _set_node(self, name: str, new: Node | None) -> bool:
        """Returns False for a mere heartbeat, which most updates are."""
        old = self.nodes.get(name)
        self._journal.record(self._set_node, name, old)
        if new is None:
            del self.nodes[name]
            self.waiting.swap_node(old, None)
            self.columns.swap(self.ledger.row(name), old, None)
            self.images.swap(self.ledger.row(name), old, None)
            self.devices.swap_node(name, self.ledger.row(name))
            self.ledger.delete_node(name)
            return True
        self.nodes[name] = new
        if old is not None and replace(old, version=new.version) == new:
            return False
        row = self.ledger.set_node(name, new.capacity, new.allocatable)
        self.columns.swap(row, old, new)
        self.images.swap(row, old, new)
        self.devices.swap_node(name, row)
        self.waiting.swap_node(old, new)
        return True

    def _set_daemon_set(self, key: str, new: DaemonSet | None) -> Iterable[str]:
        self._journal.record(self._set_daemon_set, key, self.daemon_sets.pop(key, None))
        if new is not None:
            self.daemon_sets[key] = new
        return self.reservations.set_daemon_set(key, new)

    def _refresh_reservations(self, nodes: Iterable[str]) -> None:
        if self.synced:
            for node in nodes:
                self.reservations.refresh(node)
        else:
            self.reservations.refresh_later(nodes)
