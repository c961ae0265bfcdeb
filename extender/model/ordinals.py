"""The labels that tell apart the replicas of a StatefulSet or an indexed Job."""

from collections.abc import Iterable
from typing import TypeVar

from msgspec.structs import replace

from extender.model.constraints import PodTerm, Spread
from extender.model.pod import Pod

POD_INDEX = "apps.kubernetes.io/pod-index"
POD_NAME = "statefulset.kubernetes.io/pod-name"
JOB_INDEX = "batch.kubernetes.io/job-completion-index"
_KEYS = frozenset({POD_INDEX, POD_NAME, JOB_INDEX})

_Term = TypeVar("_Term", PodTerm, Spread)


def ordinal_of(pod: Pod) -> int | None:
    text = pod.labels.get(POD_INDEX) or pod.labels.get(JOB_INDEX) or ""
    return int(text) if text.isdecimal() and len(text) <= 10 else None


def reads_ordinals(terms: Iterable[PodTerm | Spread]) -> bool:
    for term in terms:
        keys = [*(term.match_label_keys or ()), *(getattr(term, "mismatch_label_keys", None) or ())]
        if selector := term.label_selector:
            keys += [*(selector.match_labels or ()), *(each.key for each in selector.match_expressions or ())]
        if not _KEYS.isdisjoint(keys):
            return True
    return False


def numbered(pod: Pod, ordinal: int) -> Pod:
    """Returns the replica with this ordinal, made from a template or from another replica."""
    name = f"{pod.owner.name if pod.owner else pod.name}-{ordinal}"
    own = {key: name if key == POD_NAME else str(ordinal) for key in _KEYS if key in pod.labels}
    wishes = pod.constraints
    wishes = replace(
        wishes,
        affinity=tuple(map(_unmerged, wishes.affinity)),
        anti_affinity=tuple(map(_unmerged, wishes.anti_affinity)),
        spread=tuple(map(_unmerged, wishes.spread)),
    )
    return replace(
        pod, uid=f"{pod.uid} #{ordinal}", name=name, labels={**pod.labels, **own}, constraints=wishes
    )


def standing_for_all_from(pod: Pod, ordinal: int) -> Pod:
    """Returns one pod whose copies act like the replicas from `ordinal` up, which no other pod has.

    No two of those replicas share an ordinal, so a term that asks for the same one binds none of them.
    """
    pod = numbered(pod, ordinal)

    def is_keyed(term: PodTerm | Spread) -> bool:
        return any(key in _KEYS and key in pod.labels for key in term.match_label_keys or ())

    def about_all(term: PodTerm) -> PodTerm:
        keys = tuple(key for key in term.mismatch_label_keys or () if key not in _KEYS)
        return replace(term, mismatch_label_keys=keys)

    # A replica that wants a partner with its ordinal has none, unless the term selects the replica itself.
    affinity = [
        term
        for term in pod.constraints.affinity
        if not (is_keyed(term) and term.label_selector and term.label_selector.matches(pod.labels))
    ]
    wishes = replace(
        pod.constraints,
        affinity=tuple(affinity),
        anti_affinity=tuple(about_all(each) for each in pod.constraints.anti_affinity if not is_keyed(each)),
        spread=tuple(
            replace(each, label_selector=None) if is_keyed(each) else each for each in pod.constraints.spread
        ),
    )
    return replace(pod, constraints=wishes)


def _unmerged(term: _Term) -> _Term:
    """The API server has merged a stored pod's own ordinal into its selectors."""
    merged = _KEYS & {*(term.match_label_keys or ()), *(getattr(term, "mismatch_label_keys", None) or ())}
    if not merged or (selector := term.label_selector) is None:
        return term
    kept = tuple(each for each in selector.match_expressions or () if each.key not in merged)
    return replace(term, label_selector=replace(selector, match_expressions=kept))
