import json

import pytest
from typer.testing import CliRunner

from extender.cli.main import app
from extender.model.errors import InputError

PREFERENCE = """
apiVersion: berth.internal/v1alpha1
kind: ReplicaSchedulingPreference
metadata: {name: web, namespace: shop}
spec:
  totalReplicas: 12
  rebalance: true
  clusters: {a: {weight: 1}, b: {weight: 2}, c: {weight: 3}}
"""


def plan(*arguments, text=PREFERENCE):
    return CliRunner().invoke(app, ["plan", "-f", "-", *arguments], input=text, catch_exceptions=False).stdout


def test_json_has_the_plan_and_the_overflow():
    printed = plan("--clusters", "a,b,c", "--capacity", "c=3", "-o", "json")
    assert json.loads(printed) == {"plan": {"a": 3, "b": 6, "c": 3}, "overflow": {"c": 3}}


def test_table_says_what_is_left_over():
    lines = plan(
        "--clusters", "a, b", "--capacity", "a=1", "--capacity", "b=2", "--current", "a=1"
    ).splitlines()
    assert [line.split() for line in lines[1:3]] == [["a", "1", "1", "1", "3"], ["b", "0", "2", "2", "6"]]
    assert lines[-1].startswith("9 of 12 not placed")


def test_current_replicas_stay_without_rebalance():
    text = PREFERENCE.replace("true", "false")
    printed = plan("--clusters", "a,c", "--current", "a=10", "-o", "json", text=text)
    assert json.loads(printed)["plan"] == {"a": 10, "c": 2}


def test_other_manifests_in_the_file_are_passed_over():
    assert plan("--clusters", "a", text="kind: Namespace\n---" + PREFERENCE) == plan("--clusters", "a")


@pytest.mark.parametrize(
    ("arguments", "text", "message"),
    [
        (["--clusters", ","], PREFERENCE, "name at least one cluster"),
        (["--clusters", "a", "--current", "a=-1"], PREFERENCE, "--current: expected CLUSTER=COUNT"),
        (["--clusters", "a", "--capacity", "z=1"], PREFERENCE, "'z' is not one of --clusters"),
        (["--clusters", "a", "--current", "a=1,a=2"], PREFERENCE, "'a' is given twice"),
        (["--clusters", "a"], "", "expected one ReplicaSchedulingPreference, found 0"),
        (["--clusters", "a"], PREFERENCE + "---" + PREFERENCE, "found 2"),
        (["--clusters", "a"], "kind: Deployment", "not 'Deployment'"),
    ],
)
def test_bad_input_is_named(arguments, text, message):
    with pytest.raises(InputError, match=message):
        plan(*arguments, text=text)
