import pytest

from extender.config.preference import Preference, read_preferences, read_scheduling_preference
from extender.model.errors import InputError


def read(**spec):
    return read_scheduling_preference({"metadata": {"name": "web"}, "spec": spec}, "web.yaml")


def test_entry_defaults_to_no_weight_and_no_bounds():
    entries = {"a": {}, "*": {"weight": 2.0, "minReplicas": None, "maxReplicas": 0}}
    assert read_preferences(entries, "pools") == {"a": Preference(0, 0, None), "*": Preference(2, 0, 0)}


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ([], "pools: expected a mapping, got a list"),
        ({"a": None}, "pools['a']: expected a mapping, got nothing"),
        ({7: {}}, "pools: the name 7 is not text"),
        ({"a": {"wieght": 1}}, "unknown key 'wieght' (did you mean weight?)"),
        ({"a": {"weight": -1}}, "pools['a'].weight: expected a whole number from 0 to 2147483647, got -1"),
        ({"a": {"weight": True}}, "got True"),
        ({"a": {"weight": 0.5}}, "got 0.5"),
        ({"a": {"weight": "3"}}, "got '3'"),
        ({"a": {"weight": 2**31}}, "got 2147483648"),
        ({"a\nb": {"minReplicas": 5, "maxReplicas": 2}}, "['a\\nb']: minReplicas 5 is above maxReplicas 2"),
    ],
)
def test_bad_entry_is_named(value, message):
    with pytest.raises(InputError) as error:
        read_preferences(value, "pools")
    assert message in str(error.value)


def test_no_clusters_means_all_of_them_evenly():
    preference = read(totalReplicas=3)
    assert preference.clusters == {"*": Preference(weight=1)}
    assert (preference.key, preference.target_kind, preference.rebalance) == (
        "default/web",
        "Deployment",
        False,
    )


@pytest.mark.parametrize("kind", ["Deployment", "ReplicaSet"])
def test_kubefeds_names_for_the_kinds_are_accepted(kind):
    assert read(totalReplicas=1, targetKind=f"Federated{kind}").target_kind == kind


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({}, "web.yaml: spec.totalReplicas: expected a whole number"),
        ({"totalReplicas": 1, "targetKind": "Job"}, "expected Deployment or ReplicaSet, got 'Job'"),
        ({"totalReplicas": 1, "rebalance": "no"}, "spec.rebalance: expected true or false"),
        ({"totalReplicas": 1, "rebalence": True}, "did you mean rebalance?"),
    ],
)
def test_bad_spec_is_named(spec, message):
    with pytest.raises(InputError) as error:
        read(**spec)
    assert message in str(error.value)
