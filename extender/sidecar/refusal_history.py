"""What filter has refused since start-up, by rule and workload, in bounded memory."""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from extender.model.owners import applied_as
from extender.model.pod import Pod

MOST_ENTRIES = 1000  # This many workloads that were held are kept, and as many that only lost some nodes.
_LONGEST_TEXT = 320

_Key = tuple[str, str, str, str]  # mode, rule, namespace, workload


@dataclass(slots=True)
class _Entry:
    first: float
    last: float = 0.0
    refusals: int = 0
    holds: int = 0
    pod: str = ""
    reason: str = ""


class RefusalHistory:
    def __init__(self, unix_time: Callable[[], float]) -> None:
        self._unix_time = unix_time
        self._since = unix_time()
        self._dropped = 0
        self._totals: dict[tuple[str, str], _Entry] = {}
        # Many pods lose a node or two at no cost. They are kept apart, so they never push out a held one.
        self._held: OrderedDict[_Key, _Entry] = OrderedDict()
        self._narrowed: OrderedDict[_Key, _Entry] = OrderedDict()

    def add(self, pod: Pod, mode: str, rule: str, reason: str, *, held: bool) -> None:
        """Counts one filter call in which a rule refused nodes. `held` says that no node passed."""
        now, workload = self._unix_time(), "/".join(applied_as(pod))
        key = mode, rule, pod.namespace[:63], workload[:_LONGEST_TEXT]
        entry = self._held.pop(key, None) or self._narrowed.pop(key, None) or _Entry(now)
        for each in (entry, self._totals.setdefault((mode, rule), _Entry(now))):
            each.refusals += 1
            each.holds += held
        entry.last = now
        if held or not entry.holds:
            entry.pod, entry.reason = pod.key[:_LONGEST_TEXT], reason[:_LONGEST_TEXT]
        entries = self._held if entry.holds else self._narrowed
        entries[key] = entry
        if len(entries) > MOST_ENTRIES:
            entries.popitem(last=False)
            self._dropped += 1

    def report(self) -> dict[str, Any]:
        """The JSON of `/v1/refusals`, with the most often held first."""
        entries = [*self._held.items(), *self._narrowed.items()]
        entries.sort(key=lambda each: (-each[1].holds, -each[1].refusals, each[0]))
        return {
            "since": _timestamp(self._since),
            "dropped": self._dropped,
            "rules": [
                {"mode": mode, "rule": rule, "refusals": total.refusals, "holds": total.holds}
                for (mode, rule), total in sorted(self._totals.items())
            ],
            "items": [
                {
                    "mode": mode,
                    "rule": rule,
                    "namespace": namespace,
                    "workload": workload,
                    "refusals": entry.refusals,
                    "holds": entry.holds,
                    "pod": entry.pod,
                    "reason": entry.reason,
                    "first": _timestamp(entry.first),
                    "last": _timestamp(entry.last),
                }
                for (mode, rule, namespace, workload), entry in entries
            ],
        }


def _timestamp(unix_time: float) -> str:
    return datetime.fromtimestamp(unix_time, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
