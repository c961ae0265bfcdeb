import pytest

from extender.model.constraints import LabelSelector, Requirement, Taint, Toleration
from extender.model.pod import read_template
from tests.harness.objects import pod

LABELS = {"zone": "a", "cores": "8", "empty": ""}
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
IN_A, IN_B = ({"key": "zone", "operator": "In", "values": [zone]} for zone in "ab")


def constraints(**spec):
    return read_template(pod(**spec), "default", "pod").constraints


def requiring(*terms, **spec):
    return constraints(affinity={"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}, **spec)


def named(operator, *values):
    return {"matchFields": [{"key": "metadata.name", "operator": operator, "values": values}]}


@pytest.mark.parametrize(
    ("key", "operator", "values", "matches"),
    [
        ("zone", "In", ("b", "a"), True),
        ("absent", "In", ("",), False),
        ("absent", "NotIn", ("a",), True),
        ("zone", "NotIn", ("a",), False),
        ("zone", "NotIn", (), False),
        ("empty", "Exists", None, True),
        ("zone", "Exists", ("a",), False),
        ("absent", "DoesNotExist", None, True),
        ("empty", "DoesNotExist", None, False),
        ("cores", "Gt", ("7",), True),
        ("cores", "Gt", ("8",), False),
        ("cores", "Lt", ("10",), True),
        ("cores", "Lt", ("1_0",), False),
        ("cores", "Lt", (str(2**63),), False),
        ("cores", "Lt", ("9", "10"), False),
        ("zone", "Gt", ("1",), False),
        ("zone", "Like", ("a",), False),
    ],
)
def test_a_requirement_matches_as_in_kubernetes(key, operator, values, matches):
    assert Requirement(key, operator, values).matches(LABELS) is matches


def test_a_label_selector_needs_all_of_its_parts_and_an_empty_one_matches_all():
    assert LabelSelector().matches({})
    assert LabelSelector({"zone": "a"}, (Requirement("cores", "Exists"),)).matches(LABELS)
    assert not LabelSelector({"zone": "b"}, (Requirement("cores", "Exists"),)).matches(LABELS)
    assert not LabelSelector({"zone": "a"}, (Requirement("absent", "Exists"),)).matches(LABELS)


@pytest.mark.parametrize(
    ("terms", "selects"),
    [
        ([{"matchExpressions": [IN_B]}, {"matchExpressions": [IN_A]}], True),
        ([{"matchExpressions": [IN_B, IN_A]}], False),
        ([{"matchExpressions": [IN_A]} | named("NotIn", "n1")], False),
        ([named("In", "n1")], True),
        ([named("In", "n1", "n2")], False),
        ([{}], False),
        ([], False),
    ],
)
def test_terms_are_alternatives_and_an_empty_one_matches_nothing(terms, selects):
    assert requiring(*terms).selects("n1", LABELS) is selects


def test_the_node_selector_holds_beside_the_affinity():
    assert constraints(nodeSelector={"empty": ""}).selects("n1", LABELS)
    assert not requiring(named("In", "n1"), nodeSelector={"absent": ""}).selects("n1", LABELS)


def test_a_daemon_pods_affinity_names_its_node():
    assert (requiring(named("In", "n1")).pinned_to, requiring(named("NotIn", "n1")).pinned_to) == ("n1", None)


@pytest.mark.parametrize(
    ("toleration", "tolerates"),
    [
        (Toleration(operator="Exists"), True),
        (Toleration("key", "Exists"), True),
        (Toleration("other", "Exists"), False),
        (Toleration("key", "Exists", effect="NoExecute"), False),
        (Toleration("key", value="5"), True),
        (Toleration("key", "Equal"), False),
        (Toleration("key", "Gt", "4"), True),
        (Toleration("key", "Lt", "4"), False),
    ],
)
def test_a_toleration_matches_by_effect_key_and_value(toleration, tolerates):
    assert toleration.tolerates(Taint("key", "NoSchedule", "5")) is tolerates


def test_only_hard_taints_that_are_not_tolerated_forbid():
    taints = [Taint("a", "NoSchedule"), Taint("b", "NoExecute"), Taint("c", "PreferNoSchedule")]
    assert constraints(tolerations=[{"key": "a"}]).forbidding(taints) == [taints[1]]


def test_preferences_are_noted_and_only_hard_rules_are_kept():
    hard, soft = ({"whenUnsatisfiable": when} for when in ("DoNotSchedule", "ScheduleAnyway"))
    assert not constraints(topologySpreadConstraints=[hard]).has_preferences
    both = constraints(topologySpreadConstraints=[hard, soft])
    assert (both.has_preferences, len(both.spread)) == (True, 1)
    preferring = constraints(affinity={"podAntiAffinity": {PREFERRED: [{"weight": 1}]}})
    assert (preferring.has_preferences, preferring.anti_affinity) == (True, ())
