"""Finds the few selectors that could match a pod, without trying them all."""

from collections.abc import Hashable
from typing import Generic, TypeVar

from extender.model.constraints import Labels, LabelSelector
from extender_core.counts import filed_under

T = TypeVar("T")
_Label = tuple[str, str]


class SelectorIndex(Generic[T]):
    """Each selector is filed under one label that it requires. A namespace of None stands for any."""

    def __init__(self) -> None:
        self._filed: dict[str | None, dict[_Label | None, dict[Hashable, T]]] = {}

    def add(self, namespace: str | None, selector: LabelSelector, key: Hashable, value: T) -> None:
        self._filed.setdefault(namespace, {}).setdefault(_required_label(selector), {})[key] = value

    def remove(self, namespace: str | None, selector: LabelSelector, key: Hashable) -> None:
        by_label, label = self._filed[namespace], _required_label(selector)
        del by_label[label][key]
        if not by_label[label]:
            del by_label[label]
        if not by_label:
            del self._filed[namespace]

    def candidates(self, namespace: str, labels: Labels) -> list[T]:
        """The values of every selector that matches, and of some that don't."""
        found: list[T] = []
        for scope in (namespace, None):
            if by_label := self._filed.get(scope):
                if None in by_label:
                    found += by_label[None].values()
                found += filed_under(by_label, labels.items())
        return found


def _required_label(selector: LabelSelector) -> _Label | None:
    required = list((selector.match_labels or {}).items())
    for each in selector.match_expressions or ():
        if each.operator == "In" and each.values and len(each.values) == 1:
            required.append((each.key, each.values[0]))
    # A longer value is likelier to name one workload, as opposed to a tier or an environment.
    return max(required, key=lambda label: (len(label[1]), label), default=None)
