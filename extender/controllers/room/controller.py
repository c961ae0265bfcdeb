"""With `daemonSets.makeRoom`, makes room for any DaemonSet's pod that the scheduler has refused."""

import asyncio
import logging
import time
from collections.abc import Iterable
from functools import partial

from prometheus_client import Counter, Gauge

from extender.controllers.executor.lease import LeaseBusy, LeaseLost, MovesLease
from extender.controllers.executor.mover import Mover
from extender.controllers.executor.writes import check_rights, check_watches
from extender.controllers.manager import Manager
from extender.controllers.reconcile import Controller, WorkQueue
from extender.disruption.goals.make_room import waiting_goals
from extender.disruption.plan import Unresolved
from extender.model.events import Event, Kind, Seen
from extender.model.kinds import ANSWER_KINDS
from extender.model.node import Node
from extender.model.pod import Pod
from extender.model.room_taint import expiry_on
from extender.runtime.token_bucket import TokenBucket

EVICTIONS_A_MINUTE = 6
EVICTIONS_AT_ONCE = 10
RETRY_SECONDS = 10.0
_GATHER_SECONDS = 0.5  # A new DaemonSet's pods arrive together, and are planned together.
_KEY = "cluster"  # Moves draw on the same room and budgets, so there is one key and one sweep at a time.

log = logging.getLogger(__name__)


class _Stopped(Exception):
    """The policy has changed, or the Lease was lost."""


class RoomController(Controller):
    name = "make-room"

    def __init__(self, manager: Manager) -> None:
        self.queue = WorkQueue()
        self._manager, self._cluster = manager, manager.cluster
        pace = TokenBucket(EVICTIONS_A_MINUTE / 60, EVICTIONS_AT_ONCE, time.monotonic)
        goals = partial(waiting_goals, manager.cluster, None)
        self._mover = Mover(manager.connection, manager.cluster, self, goals, pace=pace)
        self._lease = MovesLease(manager.connection)
        self._has_rights = False
        self._logged: set[str] = set()
        self._evictions = Counter(
            "berth_control_room_evictions_total", "Pods evicted to make room.", registry=manager.registry
        )
        self._unresolved = Gauge(
            "berth_control_room_unresolved_nodes",
            "Nodes where a DaemonSet's pod is stuck and no room can be made.",
            registry=manager.registry,
        )
        manager.on_policy.append(self._policy_changed)
        manager.on_event.append(self._heard)

    @property
    def synced(self) -> bool:
        return not self._is_on or self._cluster.synced

    @property
    def is_current(self) -> bool:
        return self._manager.cluster_is_current and not self._lease.has_lapsed

    def check(self) -> None:
        if not (self._is_on and self._cluster.policy.mode == "enforce" and self._manager.lease.held):
            raise _Stopped
        self._lease.check()

    def report(self, text: str) -> None:
        log.info("%s: %s", self.name, text)

    def evicted(self) -> None:
        self._evictions.inc()

    def start_term(self) -> Iterable[str]:
        self._has_rights = False
        return [_KEY] if self._is_on else []

    async def reconcile(self, key: str) -> float | None:
        if not self._is_on:
            self._unresolved.set(0)
            return None
        if not self.is_current:
            return _GATHER_SECONDS
        if self._cluster.policy.mode == "shadow":
            await self._log_plans()
            return RETRY_SECONDS
        if not self._has_rights:
            await check_rights(self._manager.connection)
            # A command may go on without these if its user allows that, but here nobody can be asked.
            await check_watches(self._manager.connection, [Kind.SERVICE_ACCOUNT])
            self._has_rights = True
        mover = self._mover
        if not mover.has_work():
            self._log_news([])
            return RETRY_SECONDS
        try:
            async with self._lease.hold(self.report):
                self._log_news(await mover.sweep())
        except (LeaseBusy, LeaseLost) as error:
            self.report(str(error))
        except _Stopped:
            pass
        finally:
            moved = len(mover.moves)
            mover.start_afresh()
        return _GATHER_SECONDS if moved else RETRY_SECONDS

    @property
    def _is_on(self) -> bool:
        return self._cluster.policy.daemon_sets.make_room

    def _policy_changed(self) -> None:
        if self._is_on:
            self._manager.need_kinds(*ANSWER_KINDS)
        self.queue.add(_KEY)

    def _heard(self, event: Event) -> None:
        if self._is_on and isinstance(event, Seen):
            record = event.record
            is_stuck = isinstance(record, Pod) and record.daemon_set and record.unschedulable
            is_new_node = isinstance(record, Node) and record.name not in self._cluster.nodes
            may_help = self._logged and (is_new_node or event.kind is Kind.DISRUPTION_BUDGET)
            if is_stuck or may_help or (isinstance(record, Node) and expiry_on(record) is not None):
                self.queue.add(_KEY, _GATHER_SECONDS)

    async def _log_plans(self) -> None:
        lines, unresolved = [], []
        for plan in self._mover.plans():
            unresolved += plan.unresolved
            lines += [
                f"shadow mode: would move {pod.key} from {pod.node} to {to} for {goal.subject}"
                for pod, to, goal, *_ in plan.moves
            ]
            await asyncio.sleep(_GATHER_SECONDS / 10)
        self._log_news(unresolved, lines)

    def _log_news(self, unresolved: list[Unresolved], others: Iterable[str] = ()) -> None:
        self._unresolved.set(len({each.node for each in unresolved}))
        lines = [*others]
        lines += [
            f"{each.node} has no room for {each.subject}: {each.reason}. To fix it, {each.remedy}"
            for each in unresolved
        ]
        for line in lines:
            if line not in self._logged:
                self.report(line)
        self._logged = set(lines)
