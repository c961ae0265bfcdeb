"""What every rule is given."""

from dataclasses import dataclass
from functools import lru_cache

from extender.model.pod import Pod
from extender.state.cluster import Cluster
from extender_core.column import Column
from extender_core.ledger import Plane
from extender_core.offer import Reason

_CLAIMED, _EXPECTED, _PROMISED = Plane.CLAIMED, Plane.EXPECTED, Plane.PROMISED


@dataclass(slots=True)
class Ask:
    cluster: Cluster
    pod: Pod
    waking: bool = False  # room promised to pods that were woken counts as claimed

    def claimed(self, column: str) -> Column:
        # In shadow mode every pod claims every node, so only the best guess says anything.
        plane = _EXPECTED if self.cluster.policy.mode == "shadow" else _CLAIMED
        return self.cluster.ledger.column(plane, column)

    def promised(self, column: str) -> Column | None:
        return self.cluster.ledger.column(_PROMISED, column) if self.waking else None


@lru_cache(maxsize=1024)
def reason(rule: str, text: str, *, resolvable: bool = False) -> Reason:
    return Reason(rule, text, resolvable)
