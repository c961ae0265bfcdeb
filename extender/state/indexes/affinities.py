"""The affinity terms of bound and assumed pods, which draw a new pod to their nodes or push it away."""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

from extender.model.constraints import PodTerm
from extender.model.pod import Pod
from extender.state.indexes.selector_index import SelectorIndex
from extender_core.counts import add_count


class HeldTerm(NamedTuple):
    term: PodTerm
    weight: int | None  # This is negative for anti-affinity, and None for a required term.
    owner: Pod  # one of the pods that hold it
    rows: dict[int, int]  # how many of them are on each ledger row


class Affinities:
    def __init__(self) -> None:
        self._holders: dict[Hashable, tuple[Pod, dict[int, int]]] = {}
        self._terms: SelectorIndex[HeldTerm] = SelectorIndex()

    def candidates(self, pod: Pod) -> list[HeldTerm]:
        """Every term that is about the pod, and some that are not."""
        return self._terms.candidates(pod.namespace, pod.labels)

    def count(self, pod: Pod, row: int, sign: int) -> None:
        # The pods of one workload share these objects, and the stored owner keeps them alive.
        key = pod.namespace, id(pod.constraints), 0
        # A holder with this key shows that the terms read no label of their owner.
        if key not in self._holders and any(
            term.match_label_keys or term.mismatch_label_keys for term, _ in _terms_of(pod)
        ):
            key = pod.namespace, id(pod.constraints), id(pod.labels)
        held = self._holders.get(key)
        owner, rows = held or self._holders.setdefault(key, (pod, {}))
        add_count(rows, row, sign)
        if held and rows:
            return
        if not rows:
            del self._holders[key]
        for index, (term, weight) in enumerate(_terms_of(owner)):
            if (selector := term.label_selector) is not None:
                namespace = owner.namespace if term.is_local else None
                if rows:
                    self._terms.add(namespace, selector, (key, index), HeldTerm(term, weight, owner, rows))
                else:
                    self._terms.remove(namespace, selector, (key, index))


def _terms_of(pod: Pod) -> Iterator[tuple[PodTerm, int | None]]:
    yield from pod.constraints.preferred_pods
    yield from ((term, None) for term in pod.constraints.affinity)
