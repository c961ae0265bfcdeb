"""The surges under way. Each ends with the old pod evicted, or owned by its ReplicaSet again."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from extender.controllers.executor import writes
from extender.controllers.executor.guard import WATCH_SECONDS, Guard, Host, to_the_end, without_resending
from extender.disruption.plan import Move
from extender.disruption.protection import preemption_protection
from extender.disruption.surge import deployment_of, max_surge
from extender.kube import api
from extender.kube.connection import Connection
from extender.kube.errors import ApiError
from extender.model.controllers import ReplicaSet
from extender.model.decoding import encode
from extender.model.kinds import Kind
from extender.model.moving import HASH_LABEL, PodMove
from extender.model.pod import Health, Pod, read_pod
from extender.state.cluster import Cluster

_RETRY_SECONDS = 0.5  # A budget's status follows the replacement's readiness after a moment.


@dataclass
class Surge:
    pod: Pod  # as it was while its ReplicaSet owned it
    record: PodMove
    deadline: float
    min_ready: int
    move: Move | None = None  # An earlier run's surge has none.
    replacement: str | None = None  # by UID
    next_try: float = 0
    refusal: str | None = None  # This is why the last eviction failed.
    ended: bool = False  # Only the watch has yet to show that.


class Surges:
    def __init__(
        self,
        connection: Connection,
        cluster: Cluster,
        host: Host,
        guard: Guard,
        on_evicted: Callable[[Move], None],
        on_undone: Callable[[Pod, str], None],
    ) -> None:
        self.items: dict[str, Surge] = {}  # by the old pod's UID
        self._connection, self._cluster, self._host = connection, cluster, host
        self._on_evicted, self._on_undone = on_evicted, on_undone
        self._ready_since: dict[str, float] = {}
        guard.chores.append(self._advance)

    def of_workload(self, pod: Pod) -> int:
        return sum(each.pod.workload == pod.workload for each in self.items.values())

    def has_slot_for(self, pod: Pod) -> bool:
        deployment = deployment_of(self._cluster, pod)
        return deployment is None or self.of_workload(pod) < max(max_surge(deployment), 1)

    async def release(self, move: Move, seconds: float) -> Surge:
        """The replacement has `seconds` to become ready. Raises ApiError, and then `undo` is still due."""
        pod, min_ready = move.pod, self._min_ready(move.pod)
        assert pod.owner is not None
        until = int(time.time() + seconds) + min_ready
        record = PodMove(pod.uid, pod.owner, until, move.to, pod.labels[HASH_LABEL])
        surge = Surge(pod, record, time.monotonic() + seconds + min_ready, min_ready, move)
        self.items[pod.uid] = surge
        await to_the_end(writes.mark(self._connection, pod, record))
        return surge

    def adopt(self, released: Pod, most_seconds: float) -> None:
        """Takes over what an earlier run left."""
        record = released.move
        assert record is not None
        labels = {**released.labels, HASH_LABEL: record.hash or ""}
        pod = replace(
            released, labels=labels, owner=record.owner, workload=record.workload(released.namespace)
        )
        min_ready = self._min_ready(pod)
        # A replacement that is ready by now must still be seen to stay so.
        seconds = min(max(record.until - time.time(), min_ready + 2), most_seconds + min_ready)
        self.items[pod.uid] = Surge(pod, record, time.monotonic() + seconds, min_ready)
        self._host.report(f"{pod.node}: an earlier run left {pod.key} released from its ReplicaSet")

    async def undo(self, surge: Surge, fate: str) -> None:
        await to_the_end(self._give_back(surge))
        self._on_undone(surge.pod, fate)
        self._host.report(f"{surge.pod.node}: {surge.pod.key} stays, since {fate}")

    async def undo_all(self) -> list[str]:
        """Returns the lines to report."""
        lines = []
        for surge in [each for each in self.items.values() if not each.ended]:
            try:
                await self._give_back(surge)
                lines.append(f"{surge.pod.node}: {surge.pod.key} is back with its ReplicaSet")
            except ApiError as error:
                lines.append(f"{surge.pod.key} may have no owner until the next run: {error}")
        self.items.clear()
        return lines

    async def _give_back(self, surge: Surge) -> None:
        """The ReplicaSet then has a pod too many, and the lowest deletion cost makes that the new one."""
        if (replacement := self._cluster.pods.get(surge.replacement or "")) is not None:
            await writes.offer_for_deletion(self._connection, replacement)
        await writes.unmark(self._connection, surge.pod, surge.record)
        self._end(surge)

    def _end(self, surge: Surge) -> None:
        surge.ended, surge.deadline = True, time.monotonic() + WATCH_SECONDS

    async def _advance(self) -> None:
        for uid, surge in list(self.items.items()):
            pod, now = self._cluster.pods.get(uid), time.monotonic()
            if pod is None or pod.terminating:
                del self.items[uid]
            elif surge.ended:
                if (pod.owner and not pod.move) or now > surge.deadline:
                    del self.items[uid]
            elif now >= surge.next_try and (pod.is_released or surge.replacement or not surge.move):
                await self._conclude(surge)
        if not self.items:
            self._ready_since.clear()

    async def _conclude(self, surge: Surge) -> None:
        try:
            if witnesses := self._available(surge):
                surge.next_try = time.monotonic() + _RETRY_SECONDS
                await self._evict(surge, witnesses)
            if not surge.ended and time.monotonic() > surge.deadline:
                await self.undo(surge, surge.refusal or "its replacement did not become ready")
        except ApiError as error:
            if error.status not in writes.REFUSALS:
                raise
            del self.items[surge.pod.uid]
            self._on_undone(surge.pod, f"it could not be given back to its ReplicaSet ({error})")
            self._host.report(f"{surge.pod.key} has no owner, and could not be given back: {error}")

    def _available(self, surge: Surge) -> list[Pod] | None:
        """The pods that make the old one needless, if there are such."""
        replacement = self._cluster.pods.get(surge.replacement or "")
        if replacement is not None and not replacement.terminating:
            return [replacement] if self._is_available(replacement, surge.min_ready) else None
        # An autoscaler may have scaled the replacement away, or a rollout the whole ReplicaSet.
        surge.next_try = time.monotonic() + _RETRY_SECONDS
        wanted, pods = self._wanted(surge)
        available = [pod for pod in pods if self._is_available(pod, surge.min_ready)]
        if len(available) < wanted:
            return None
        return sorted(available, key=lambda pod: pod.created)[-1:] or [surge.pod]

    def _wanted(self, surge: Surge) -> tuple[int, list[Pod]]:
        """How many pods its owner wants, and those that it has. After a rollout, the Deployment counts."""
        pod, cluster = surge.pod, self._cluster
        owner = cluster.peers.controller_of(pod)
        if isinstance(owner, ReplicaSet) and owner.spec.replicas:
            return owner.spec.replicas, [*self._owned(pod.namespace, {owner.uid})]
        name = surge.record.owner.name.removesuffix(f"-{surge.record.hash}")
        deployment = cluster.stores[Kind.DEPLOYMENT].items.get(f"{pod.namespace}/{name}")
        if deployment is None:
            return 0, []
        replica_sets = cluster.stores[Kind.REPLICA_SET].items.values()
        uids = {
            each.uid for each in replica_sets if each.controller and each.controller.uid == deployment.uid
        }
        return deployment.spec.replicas or 0, [*self._owned(pod.namespace, uids)]

    def _owned(self, namespace: str, owners: set[str]) -> Iterator[Pod]:
        pods = self._cluster.pods_in(namespace)
        return (pod for pod in pods if pod.owner and pod.owner.uid in owners and not pod.is_released)

    def _is_available(self, pod: Pod, min_ready: int) -> bool:
        """It is timed by this process, so that no two machines' clocks are compared."""
        if pod.health is not Health.HEALTHY or pod.terminating:
            self._ready_since.pop(pod.uid, None)
            return False
        now = time.monotonic()
        return now - self._ready_since.setdefault(pod.uid, now) >= min_ready

    async def _evict(self, surge: Surge, witnesses: list[Pod]) -> None:
        pod, move = surge.pod, surge.move
        try:
            # The watch may be late, so both pods are read again.
            for each in witnesses:
                fresh = await self._read(each)
                if each is not pod and (fresh.health is not Health.HEALTHY or fresh.terminating):
                    return
            fresh = await self._read(pod)
            cause = preemption_protection(self._cluster, fresh)
            if cause or not fresh.is_released:
                await self.undo(surge, f"it {cause or 'was given its label again'}")
                return
            self._host.check()
            await without_resending(self._send_eviction(surge))
        except ApiError as error:
            if not (error.is_budget or error.status in writes.REFUSALS):
                raise
            surge.refusal = f"it was not evicted ({error})"
            return
        self._host.report(f"{pod.node}: evicted {pod.key}, whose replacement is ready")
        if move is not None and (uid := move.goal.subject_uid(self._cluster)) is not None:
            await writes.record_eviction(self._connection, move, uid)

    async def _send_eviction(self, surge: Surge) -> None:
        await api.evict(self._connection, surge.pod.namespace, surge.pod.name, surge.pod.uid)
        self._end(surge)
        if surge.move is not None:
            self._on_evicted(surge.move)

    async def _read(self, pod: Pod) -> Pod:
        return read_pod(encode(await api.get(self._connection, api.PODS, pod.namespace, pod.name)))

    def _min_ready(self, pod: Pod) -> int:
        deployment = deployment_of(self._cluster, pod)
        return deployment.spec.min_ready_seconds if deployment else 0
