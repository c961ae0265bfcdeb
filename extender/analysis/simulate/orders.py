"""The orders in which pods may reach the scheduler."""

from random import Random

from extender.model.pod import Pod
from extender.model.resources import is_extended

_Rank = tuple[float, ...]
_PACES = 4


class ArrivalOrder:
    """Order 0 is usually the hardest, and order 1 the easiest. The rest are shuffles, each from its seed."""

    def __init__(self, number: int) -> None:
        self.number = number
        self.random = Random(number)
        # An idle scheduler takes each pod as it comes, so priority then counts only by preemption.
        self.ignores_priority = number % 8 in (4, 7)
        # A drain may evict a workload's next pods before another's replacements have been made.
        # That lets the smallest pods get furthest ahead, so order 0, which every drain tries, does it too.
        self.drains_unevenly = number == 0 or number % 4 == 3
        # Of two pods that started in the same second, kube-scheduler may preempt either.
        self.reverses_ties = number % 4 in (1, 2)
        self._workload_ranks: dict[str | None, float] = {}

    def pace(self) -> int:
        """Draws how slow a rollout is. In the first two orders, all keep in step."""
        return self.random.randrange(_PACES) if self.number > 1 else 0

    def rank(self, pod: Pod) -> _Rank:
        if self.number == 0:
            return _difficulty(pod)
        if self.number == 1:
            return tuple(-each for each in _difficulty(pod))
        if self.number % 2 == 0:
            return (self.random.random(),)
        # A controller often makes all of its pods before the next one starts.
        return (self._workload_ranks.setdefault(pod.workload, self.random.random()),)


def _difficulty(pod: Pod) -> _Rank:
    wishes, requests = pod.constraints, pod.footprint.requests
    is_choosy = bool(
        wishes.node_selector
        or wishes.node_terms
        or wishes.affinity
        or wishes.anti_affinity
        or wishes.spread
        or pod.volumes.claims
        or pod.footprint.ports
        or any(map(is_extended, requests))
    )
    return is_choosy, requests.get("cpu", 0), requests.get("memory", 0)
