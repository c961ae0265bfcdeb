"""The pods that a pod is spread against: those of its Services and its controller."""

from collections.abc import Mapping
from typing import Any

from extender.model.constraints import LabelSelector
from extender.model.controllers import Service
from extender.model.kinds import REPLICA_KINDS, Kind
from extender.model.owners import controller_kind
from extender.model.pod import Pod
from extender.state.indexes.selector_index import SelectorIndex
from extender.state.store import Store
from extender_core.counts import count_under

_DIFFER_BY_REPLICA = (
    "statefulset.kubernetes.io/pod-name",
    "apps.kubernetes.io/pod-index",
    "controller-revision-hash",
)


class Peers:
    def __init__(self, stores: Mapping[Kind, Store[Any]]) -> None:
        self._stores = stores
        self._services: SelectorIndex[dict[str, str]] = SelectorIndex()
        self.revision = 0  # This grows whenever a pod's selector may have changed.
        stores[Kind.SERVICE].observers.append(self._swap_service)
        for kind in (Kind.SERVICE, *REPLICA_KINDS):
            stores[kind].observers.append(self._swap_selector)

    def controller_of(self, pod: Pod) -> Any:
        """The ReplicaSet, StatefulSet or ReplicationController that the pod names, or None."""
        kind = controller_kind(pod)
        return kind and pod.owner and self._stores[kind].items.get(f"{pod.namespace}/{pod.owner.name}")

    def selector_for(self, pod: Pod) -> LabelSelector | None:
        """None if no Service selects the pod, and it has no controller of a kind that counts."""
        labels: dict[str, str] = {}
        for wanted in self._services.candidates(pod.namespace, pod.labels):
            if wanted.items() <= pod.labels.items():
                labels |= wanted
        controller = self.controller_of(pod)
        selector = controller and controller.spec.selector
        if not isinstance(selector, LabelSelector):
            selector = LabelSelector(selector)
        labels, expressions = labels | (selector.match_labels or {}), selector.match_expressions
        return LabelSelector(labels, expressions) if labels or expressions else None

    def expected_selector_for(self, pod: Pod) -> LabelSelector | None:
        """A manifest's controller is yet to be made, so the labels that its pods share stand for it."""
        controller = self.controller_of(pod)
        has_one = controller_kind(pod) or (pod.owner and pod.owner.kind in ("Deployment", "Rollout"))
        if not has_one or (controller and controller.spec.selector):
            return self.selector_for(pod)
        shared = {key: value for key, value in pod.labels.items() if key not in _DIFFER_BY_REPLICA}
        return LabelSelector(shared) if shared else None

    def _swap_selector(self, old: Any, new: Any) -> None:
        self.revision += (old and old.spec.selector) != (new and new.spec.selector)

    def _swap_service(self, old: Service | None, new: Service | None) -> None:
        if old is not None and old.spec.selector:
            self._services.remove(old.metadata.namespace, LabelSelector(old.spec.selector), old.metadata.name)
        if new is not None and (labels := new.spec.selector):
            self._services.add(new.metadata.namespace, LabelSelector(labels), new.metadata.name, labels)


class Siblings:
    """How many pods of each workload are on, or on their way to, each node."""

    def __init__(self) -> None:
        self._rows: dict[str, dict[int, int]] = {}

    def siblings(self, pod: Pod) -> dict[int, int]:
        """Counts by ledger row."""
        return self._rows.get(pod.workload or "", {})

    def count(self, pod: Pod, node: str, row: int, sign: int) -> None:
        # A terminating pod has been replaced already.
        if pod.workload is not None and not pod.terminating:
            count_under(self._rows, pod.workload, row, sign)
