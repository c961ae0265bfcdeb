"""Finds the few selectors that could match a pod, without trying them all."""

from collections.abc import Hashable
from typing import Generic, TypeVar

from extender.model.constraints import Labels, LabelSelector
from extender_core.counts import file_under, filed_under

T = TypeVar("T")
_Label = tuple[str, str]
_NO_LABEL = None, ""


class SelectorIndex(Generic[T]):
    """Each selector is filed under one label that it requires. A namespace of None stands for any."""

    def __init__(self) -> None:
        # This is by namespace, by the label's key, and by its value.
        self._filed: dict[str | None, dict[str | None, dict[str, dict[Hashable, T]]]] = {}

    def add(self, namespace: str | None, selector: LabelSelector, key: Hashable, value: T) -> None:
        name, wanted = _required_label(selector) or _NO_LABEL
        self._filed.setdefault(namespace, {}).setdefault(name, {}).setdefault(wanted, {})[key] = value

    def remove(self, namespace: str | None, selector: LabelSelector, key: Hashable) -> None:
        by_name, (name, wanted) = self._filed[namespace], _required_label(selector) or _NO_LABEL
        file_under(by_name[name], wanted, key, None)
        if not by_name[name]:
            file_under(self._filed, namespace, name, None)

    def candidates(self, namespace: str, labels: Labels) -> list[T]:
        """The values of every selector that matches, and of some that don't."""
        return filed_under(self._filed, namespace, labels)


def _required_label(selector: LabelSelector) -> _Label | None:
    required = list((selector.match_labels or {}).items())
    for each in selector.match_expressions or ():
        if each.operator == "In" and each.values and len(each.values) == 1:
            required.append((each.key, each.values[0]))
    # A longer value is likelier to name one workload, as opposed to a tier or an environment.
    return max(required, key=lambda label: (len(label[1]), label), default=None)
