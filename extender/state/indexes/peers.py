"""Which pods kube-scheduler spreads a pod against by default: those of its Services and its controller."""

from collections.abc import Mapping
from typing import Any

from extender.model.constraints import LabelSelector
from extender.model.kinds import Kind
from extender.model.owners import Service
from extender.model.pod import Pod
from extender.state.indexes.selector_index import SelectorIndex
from extender.state.store import Store

_CONTROLLERS = {
    ("apps/v1", "ReplicaSet"): Kind.REPLICA_SET,
    ("apps/v1", "StatefulSet"): Kind.STATEFUL_SET,
    ("v1", "ReplicationController"): Kind.REPLICATION_CONTROLLER,
}
PEER_KINDS = (Kind.SERVICE, *_CONTROLLERS.values())


def controller_kind(pod: Pod) -> Kind | None:
    """The kind of the pod's controller, if kube-scheduler spreads the pods of that kind."""
    return _CONTROLLERS.get((pod.owner.api_version, pod.owner.kind)) if pod.owner else None


class Peers:
    def __init__(self, stores: Mapping[Kind, Store[Any]]) -> None:
        self._controllers = {owner: stores[kind].items for owner, kind in _CONTROLLERS.items()}
        self._services: SelectorIndex[dict[str, str]] = SelectorIndex()
        stores[Kind.SERVICE].observers.append(self._swap_service)

    def selector_for(self, pod: Pod) -> LabelSelector | None:
        """None if no Service selects the pod, and it has no controller of a kind that counts."""
        labels: dict[str, str] = {}
        for wanted in self._services.candidates(pod.namespace, pod.labels):
            if wanted.items() <= pod.labels.items():
                labels |= wanted
        expressions = None
        if pod.owner is not None:
            controllers = self._controllers.get((pod.owner.api_version, pod.owner.kind), {})
            controller = controllers.get(f"{pod.namespace}/{pod.owner.name}")
            selector = controller and controller.spec.selector
            if isinstance(selector, LabelSelector):
                labels |= selector.match_labels or {}
                expressions = selector.match_expressions
            else:
                labels |= selector or {}
        return LabelSelector(labels, expressions) if labels or expressions else None

    def _swap_service(self, old: Service | None, new: Service | None) -> None:
        if old is not None and old.spec.selector:
            self._services.remove(old.metadata.namespace, LabelSelector(old.spec.selector), old.key)
        if new is not None and (labels := new.spec.selector):
            self._services.add(new.metadata.namespace, LabelSelector(labels), new.key, labels)
