"""Counts, logs and remembers what filter refuses, or would refuse in shadow mode."""

import logging
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from extender.model.owners import applied_as
from extender.model.pod import Pod
from extender.model.units import timestamp
from extender.runtime.token_bucket import TokenBucket
from extender.sidecar.metrics import Metrics
from extender.sidecar.wire import UNSEEN
from extender.state.cluster import Cluster
from extender_core.offer import Offer, Verdict

MOST_ENTRIES = 1000  # This many workloads that were held are kept, and as many that only lost some nodes.
_LONGEST_TEXT = 320

_Key = tuple[str, str, str, str]  # mode, rule, namespace, workload

log = logging.getLogger(__name__)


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
            "since": timestamp(self._since),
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
                    "first": timestamp(entry.first),
                    "last": timestamp(entry.last),
                }
                for (mode, rule, namespace, workload), entry in entries
            ],
        }


class Refusals:
    def __init__(self, cluster: Cluster, metrics: Metrics) -> None:
        self._cluster = cluster
        self._metrics = metrics
        self.history = RefusalHistory(cluster.unix_time)
        self._log_lines = TokenBucket(10, 200, cluster.clock)

    def report(self, pod: Pod, offer: Offer) -> None:
        counts, mode = offer.counts(), self._cluster.policy.mode
        if not (refused := counts[Verdict.CONTESTED] + counts[Verdict.UNSEEN] + counts[Verdict.REFUSED]):
            return
        reasons = offer.refusals() + ([UNSEEN] if counts[Verdict.UNSEEN] else [])
        for rule, text in {reason.rule: reason.text for reason in reversed(reasons)}.items():
            self.history.add(pod, mode, rule, text, held=refused == len(offer))
            self._metrics.refusals.labels(rule, mode).inc()
            if refused == len(offer):
                self._metrics.holds.labels(rule, mode).inc()
        level = logging.INFO if mode == "shadow" else logging.DEBUG
        verb = "shadow: would refuse" if mode == "shadow" else "refused"
        if log.isEnabledFor(level) and self._log_lines.take_one():
            why = "; ".join(reason.text for reason in reasons[:5])
            log.log(level, "%s pod %.320s on %d of %d nodes: %s", verb, pod.key, refused, len(offer), why)
