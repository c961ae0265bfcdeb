"""The room that outside agents report in the `berth.internal/available` annotation."""

from typing import NamedTuple

from extender.model.pod import Pod
from extender.model.resources import Amounts
from extender.state.journal import Journal
from extender_core.ledger import Ledger, Plane


class _Report(NamedTuple):
    room: Amounts
    placed_since: dict[str, Amounts]  # by UID


class ReportedRoom:
    def __init__(self, ledger: Ledger, journal: Journal) -> None:
        self.by_node: dict[str, _Report] = {}
        self._ledger = ledger
        self._journal = journal

    def report(self, node: str, room: Amounts | None) -> None:
        old = self.by_node.get(node)
        if room != (old.room if old else None):
            self._set(node, None if room is None else _Report(room, {}))

    def swap(self, old: Pod | None, new: Pod | None) -> None:
        was_on, counted = old.node if old else None, False
        if old is not None and was_on in self.by_node and old.uid in self.by_node[was_on].placed_since:
            (room, placed), counted = self.by_node[was_on], True
            self._set(was_on, _Report(room, {uid: placed[uid] for uid in placed if uid != old.uid}))
        if new is not None and new.node in self.by_node and (counted or new.node != was_on):
            room, placed = self.by_node[new.node]
            self._set(new.node, _Report(room, placed | {new.uid: new.footprint.requests}))

    def left(self, node: str) -> dict[str, int]:
        room, placed = self.by_node.get(node) or _Report({}, {})
        return {
            name: max(0, room[name] - sum(each.get(name, 0) for each in placed.values())) for name in room
        }

    def _set(self, node: str, report: _Report | None) -> None:
        self._journal.record(self._set, node, self.by_node.pop(node, None))
        if report is not None:
            self.by_node[node] = report
        left = self.left(node)
        self._ledger.write(Plane.REPORTING, node, dict.fromkeys(left, 1))
        self._ledger.write(Plane.REPORTED, node, left)
