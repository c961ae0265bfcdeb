"""Slips in a pod's spec that leave it no node: a mistyped label, or cpu without its `m`."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial

from msgspec.structs import replace

from extender.model.constraints import HOSTNAME, NodeTerm, Requirement
from extender.model.pod import Pod
from extender.scheduling.changes import with_constraints, with_footprint
from extender.scheduling.rule import Remedy
from extender.state.cluster import Cluster

_FEWEST_CORES = 50
# Values of these labels that differ by one letter are different things, as m5.large and m5.xlarge are.
_EXACT_KEYS = (HOSTNAME, "instance-type", "instance-family", "instance-size", "zone", "region")


class Typos:
    """It keeps what it has read of the nodes, so make one for each report."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._labels_meant: dict[tuple[str, str | None], tuple[str, str | None]] = {}

    def corrections(self, pod: Pod) -> tuple[Remedy, ...]:
        return (*self._of_labels(pod), *self.of_cpu(pod))

    def of_cpu(self, pod: Pod) -> Iterator[Remedy]:
        cores = pod.footprint.requests.get("cpu", 0) // 1000
        # Real machines have 64, 96 or 128 cores, and people write 50m, 250m or 512m.
        if cores >= _FEWEST_CORES and (cores % 25 == 0 or cores >= 200) and cores * 1000 > self._most_cpu:
            text = f"write its cpu as {cores}m, since {cores} means that many whole cores"
            yield Remedy("typo", text, 0, _in_millicores, "cpu")

    def _of_labels(self, pod: Pod) -> Iterator[Remedy]:
        wanted: list[tuple[str, str | None]] = [*pod.constraints.node_selector]
        for term in pod.constraints.node_terms or ():
            for each in term.match_expressions or ():
                if each.operator in ("In", "Exists"):
                    wanted += [(each.key, value) for value in each.values or (None,)]
        for label in dict.fromkeys(wanted):
            if label not in self._labels_meant:
                self._labels_meant[label] = self._meant(*label)
            if (meant := self._labels_meant[label]) != label:
                text = f"correct {_show(*label)}, which no node has, to {_show(*meant)}"
                yield Remedy("typo", text, 0, partial(_with_label, label, meant), label)

    def _meant(self, key: str, value: str | None) -> tuple[str, str | None]:
        known = key if key in self._values else _only_match(key, self._values, _is_a_slip)
        if known is None:
            return key, value
        if value is None or value in self._values[known]:
            return known, value
        is_near = _is_respelt if known.endswith(_EXACT_KEYS) else _is_a_slip
        found = _only_match(value, self._values[known], is_near)
        return (key, value) if found is None else (known, found)

    @cached_property
    def _values(self) -> dict[str, set[str]]:
        values: dict[str, set[str]] = {}
        for node in self._cluster.nodes.values():
            for key, value in node.labels.items():
                values.setdefault(key, set()).add(value)
        return values

    @cached_property
    def _most_cpu(self) -> int:
        return max((node.allocatable.get("cpu", 0) for node in self._cluster.nodes.values()), default=0)


def _only_match(word: str, known: Iterable[str], is_near: Callable[[str, str], bool]) -> str | None:
    found = [each for each in known if each[:1].lower() == word[:1].lower() and is_near(word, each)]
    return found[0] if len(found) == 1 else None


def _is_respelt(one: str, other: str) -> bool:
    """Whether they differ only in case and punctuation."""
    return re.sub(r"[-_./]", "", one.lower()) == re.sub(r"[-_./]", "", other.lower())


def _is_a_slip(one: str, other: str) -> bool:
    """Whether a letter is wrong, missing or out of place. A number or a lone letter tells pools apart."""
    if _is_respelt(one, other):
        return True
    if re.findall(r"\d+|\b[a-z]\b", one) != re.findall(r"\d+|\b[a-z]\b", other):
        return False
    at = next((n for n, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), None)
    if at is None:
        return abs(len(one) - len(other)) == 1
    one, other = one[at:], other[at:]
    is_swapped = one[:2] == other[:2][::-1] and one[2:] == other[2:]
    return is_swapped or one[1:] in (other, other[1:]) or one == other[1:]


def _show(key: str, value: str | None) -> str:
    return key if value is None else f"{key}={value}"


def _with_label(wrong: tuple[str, str | None], right: tuple[str, str | None], pod: Pod) -> Pod:
    def in_requirement(each: Requirement) -> Requirement:
        if each.key != wrong[0]:
            return each
        values = each.values and tuple(right[1] or "" if one == wrong[1] else one for one in each.values)
        return replace(each, key=right[0], values=values)

    def in_term(term: NodeTerm) -> NodeTerm:
        return replace(term, match_expressions=tuple(map(in_requirement, term.match_expressions or ())))

    selector, terms = pod.constraints.node_selector, pod.constraints.node_terms
    return with_constraints(
        pod,
        node_selector=tuple(right if each == wrong else each for each in selector),
        node_terms=terms and tuple(map(in_term, terms)),
    )


def _in_millicores(pod: Pod) -> Pod:
    def corrected(field: str) -> dict[str, int]:
        amounts = dict(getattr(pod.footprint, field))
        # Any fraction of a core is a sidecar's.
        cores, rest = divmod(amounts.get("cpu", 0), 1000)
        return amounts | {"cpu": cores + rest} if cores >= _FEWEST_CORES else amounts

    return with_footprint(pod, requests=corrected("requests"), limits=corrected("limits"))
