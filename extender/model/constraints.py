"""Where a pod wants to run: selectors, affinity, tolerations and spread, matched as Kubernetes does."""

import re
from collections.abc import Iterable, Mapping
from typing import Annotated

from msgspec import Meta, field

from extender.model.decoding import Record, Shape

Labels = Mapping[str, str]
Int32 = Annotated[int, Meta(ge=-(2**31), lt=2**31)]

HOSTNAME = "kubernetes.io/hostname"

# In node affinity both sides are label values, which have no sign and may have leading zeros.
_LABEL_INTEGER = re.compile(r"[0-9]{1,63}")
_CANONICAL_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")


def _as_int64(text: str | None, form: re.Pattern[str]) -> int | None:
    if text is None or not form.fullmatch(text):
        return None
    return int(text) if -(2**63) <= int(text) < 2**63 else None


def _compares(operator: str | None, actual: str | None, bound: str | None, form: re.Pattern[str]) -> bool:
    left, right = _as_int64(actual, form), _as_int64(bound, form)
    if left is None or right is None:
        return False
    return left > right if operator == "Gt" else left < right


class Requirement(Shape):
    key: str = ""
    operator: str = ""
    values: tuple[str, ...] | None = None

    def matches(self, labels: Labels) -> bool:
        """A malformed requirement matches nothing."""
        actual, values = labels.get(self.key), self.values or ()
        match self.operator:
            case "In":
                return actual in values
            case "NotIn":
                return bool(values) and actual not in values
            case "Exists":
                return not values and actual is not None
            case "DoesNotExist":
                return not values and actual is None
            case "Gt" | "Lt":
                return len(values) == 1 and _compares(self.operator, actual, values[0], _LABEL_INTEGER)
        return False


class LabelSelector(Shape):
    match_labels: dict[str, str] | None = None
    match_expressions: tuple[Requirement, ...] | None = None

    def matches(self, labels: Labels) -> bool:
        if self.match_labels and not self.match_labels.items() <= labels.items():
            return False
        return not self.match_expressions or all(each.matches(labels) for each in self.match_expressions)


class NodeTerm(Shape):
    match_expressions: tuple[Requirement, ...] | None = None
    match_fields: tuple[Requirement, ...] | None = None

    def matches(self, name: str, labels: Labels) -> bool:
        expressions, fields = self.match_expressions or (), self.match_fields or ()
        return (
            bool(expressions or fields)
            and all(requirement.matches(labels) for requirement in expressions)
            and all(
                each.operator in ("In", "NotIn")
                and len(each.values or ()) == 1
                and each.matches({"metadata.name": name})
                for each in fields
            )
        )


class NodeSelector(Shape):
    node_selector_terms: tuple[NodeTerm, ...] | None = None


class Opaque(Shape):
    """Something whose presence matters and whose content doesn't."""


class PreferredNodes(Shape):
    weight: Int32 = 0
    preference: NodeTerm = NodeTerm()


class NodeAffinity(Shape):
    required: NodeSelector | None = field(default=None, name="requiredDuringSchedulingIgnoredDuringExecution")
    preferred: tuple[PreferredNodes, ...] | None = field(
        default=None, name="preferredDuringSchedulingIgnoredDuringExecution"
    )


class PodTerm(Shape):
    topology_key: str = ""
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] | None = None
    namespace_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] | None = None
    mismatch_label_keys: tuple[str, ...] | None = None

    @property
    def is_local(self) -> bool:
        """Whether it is about its own pod's namespace alone."""
        return self.namespace_selector is None and not self.namespaces


class PreferredPods(Shape):
    weight: Int32 = 0
    pod_affinity_term: PodTerm = PodTerm()


class PodAffinity(Shape):
    required: tuple[PodTerm, ...] | None = field(
        default=None, name="requiredDuringSchedulingIgnoredDuringExecution"
    )
    preferred: tuple[PreferredPods, ...] | None = field(
        default=None, name="preferredDuringSchedulingIgnoredDuringExecution"
    )


class Affinity(Shape):
    node_affinity: NodeAffinity | None = None
    pod_affinity: PodAffinity | None = None
    pod_anti_affinity: PodAffinity | None = None


class Spread(Shape):
    max_skew: Int32 = 1
    topology_key: str = ""
    when_unsatisfiable: str = "DoNotSchedule"
    label_selector: LabelSelector | None = None
    min_domains: int | None = None
    node_affinity_policy: str | None = None
    node_taints_policy: str | None = None
    match_label_keys: tuple[str, ...] | None = None

    @property
    def is_soft(self) -> bool:
        return self.when_unsatisfiable == "ScheduleAnyway"


class Taint(Shape):
    key: str = ""
    effect: str = ""
    value: str | None = None

    @property
    def forbids(self) -> bool:
        return self.effect in ("NoSchedule", "NoExecute")


class Toleration(Shape):
    key: str | None = None
    operator: str | None = None
    value: str | None = None
    effect: str | None = None
    toleration_seconds: int | None = None

    def tolerates(self, taint: Taint) -> bool:
        if (self.effect and self.effect != taint.effect) or (self.key and self.key != taint.key):
            return False
        if self.operator in ("Gt", "Lt"):
            return _compares(self.operator, taint.value, self.value, _CANONICAL_INTEGER)
        if not self.operator or self.operator == "Equal":
            return (self.value or "") == (taint.value or "")
        return self.operator == "Exists"


class Constraints(Record):
    node_selector: tuple[tuple[str, str], ...] = ()
    node_terms: tuple[NodeTerm, ...] | None = None  # None means that it requires no node affinity.
    tolerations: tuple[Toleration, ...] = ()
    affinity: tuple[PodTerm, ...] = ()  # These are the required terms.
    anti_affinity: tuple[PodTerm, ...] = ()
    spread: tuple[Spread, ...] = ()  # These are the DoNotSchedule constraints.
    soft_spread: tuple[Spread, ...] = ()
    preferred_nodes: tuple[PreferredNodes, ...] = ()
    preferred_pods: tuple[tuple[PodTerm, int], ...] = ()  # The weight of anti-affinity is negative.
    has_preferences: bool = False  # It has preferred affinity or a ScheduleAnyway spread.

    def selects(self, name: str, labels: Labels) -> bool:
        """Whether the node selector and the required node affinity allow a node."""
        for key, value in self.node_selector:
            if labels.get(key) != value:
                return False
        return self.node_terms is None or any(term.matches(name, labels) for term in self.node_terms)

    def tolerates(self, taint: Taint) -> bool:
        key = taint.key
        return any(each.tolerates(taint) for each in self.tolerations if each.key == key or not each.key)

    def forbidding(self, taints: Iterable[Taint]) -> list[Taint]:
        """The taints that keep the pod off a node."""
        return [taint for taint in taints if taint.forbids and not self.tolerates(taint)]

    @property
    def pinned_to(self) -> str | None:
        """The one node that the DaemonSet controller wrote into a pod's affinity."""
        for term in self.node_terms or ():
            for each in term.match_fields or ():
                if each.key == "metadata.name" and each.operator == "In" and each.values:
                    return each.values[0]
        return None


def make_constraints(
    node_selector: Labels | None,
    affinity: Affinity | None,
    tolerations: tuple[Toleration, ...] | None,
    spread: tuple[Spread, ...] | None,
) -> Constraints:
    affinity = affinity or Affinity()
    to_nodes = affinity.node_affinity or NodeAffinity()
    to_pods = affinity.pod_affinity or PodAffinity()
    against_pods = affinity.pod_anti_affinity or PodAffinity()
    required_spread = tuple(each for each in spread or () if not each.is_soft)
    return Constraints(
        node_selector=tuple((node_selector or {}).items()),
        node_terms=None if to_nodes.required is None else to_nodes.required.node_selector_terms or (),
        tolerations=tolerations or (),
        affinity=to_pods.required or (),
        anti_affinity=against_pods.required or (),
        spread=required_spread,
        soft_spread=tuple(each for each in spread or () if each.is_soft),
        preferred_nodes=to_nodes.preferred or (),
        preferred_pods=(
            *((each.pod_affinity_term, each.weight) for each in to_pods.preferred or ()),
            *((each.pod_affinity_term, -each.weight) for each in against_pods.preferred or ()),
        ),
        has_preferences=bool(to_nodes.preferred or to_pods.preferred or against_pods.preferred)
        or len(required_spread) < len(spread or ()),
    )
