import json

import pytest

from extender.config.preference import Preference, read_scheduling_preference
from extender.config.split import read_split
from extender.model.errors import InputError


def read(**spec):
    return read_scheduling_preference({"metadata": {"name": "web"}, "spec": spec}, "web.yaml")


def split(pools):
    return read_split(json.dumps({"label": "zone", "pools": pools}))


def test_entry_defaults_to_no_weight_and_no_bounds():
    entries = {"a": {}, "*": {"weight": 2.0, "minReplicas": None, "maxReplicas": 0}}
    assert split(entries).pools == {"a": Preference(0, 0, None), "*": Preference(2, 0, 0)}


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ([], "pools: must be a mapping, not a list"),
        ({}, "pools: must be a mapping with entries, not {}"),
        (None, "pools: is missing"),
        ({"a": None}, "pools.a: must be a mapping, not empty"),
        ({"a": {"wieght": 1}}, "pools.a.wieght: unknown key (did you mean weight?)"),
        ({"a": {"weight": -1}}, "pools.a.weight: must be greater than or equal to 0, not -1"),
        ({"a": {"weight": True}}, "pools.a.weight: must be a whole number, not true"),
        ({"a": {"weight": 0.5}}, "pools.a.weight: must be a whole number, not 0.5"),
        ({"a": {"weight": "3"}}, "pools.a.weight: must be a whole number, not '3'"),
        (
            {"a": {"weight": 2**31}},
            "pools.a.weight: must be less than or equal to 2147483647, not 2147483648",
        ),
        ({"a\nb": {"minReplicas": 5, "maxReplicas": 2}}, "pools.a\\nb: minReplicas 5 is above maxReplicas 2"),
    ],
)
def test_bad_entry_is_named(value, message):
    assert split(value) == f"berth.internal/split: {message}"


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
        ({}, "web.yaml: spec.totalReplicas: is missing"),
        ({"totalReplicas": 1, "targetKind": "Job"}, "must be Deployment or ReplicaSet, not 'Job'"),
        ({"totalReplicas": 1, "rebalance": "no"}, "spec.rebalance: must be true or false"),
        ({"totalReplicas": 1, "rebalence": True}, "did you mean rebalance?"),
    ],
)
def test_bad_spec_is_named(spec, message):
    with pytest.raises(InputError) as error:
        read(**spec)
    assert message in str(error.value)
