"""The scores that `berth explain` shows."""

import subprocess

import orjson
import pytest

from tests.harness.berth import BERTH
from tests.harness.components import DEFAULT_CONFIG
from tests.harness.objects import pod, stored
from tests.scheduling.scores.test_choice import BUSY, CLAIM, NODES, PACKED, VOLUMES_ENABLED


@pytest.fixture
def explain(tmp_path):
    def run(name, *flags):
        items = [*NODES, BUSY, pod("new", cpu="2", memory="2Gi"), pod("stateful", volumes=CLAIM)]
        (snapshot := tmp_path / "cluster.json").write_bytes(
            orjson.dumps({"items": [*map(stored, items)], "kind": "List"})
        )
        command = [BERTH, "explain", name, "--snapshot", snapshot, *flags]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    return run


def test_the_table_has_the_best_nodes_first_and_a_column_for_each_plugin_that_scored(explain):
    lines = [line.split() for line in explain("new").splitlines()]
    start = lines.index(["BEST", "NODES", "SCORE", "RESOURCES", "BALANCE", "TAINTS"])
    assert lines[start + 1 : start + 4] == [
        ["a", "475", "75", "100", "300"],
        ["c", "475", "75", "100", "300"],
        ["b", "425", "25", "100", "300"],
    ]


def test_the_scheduler_config_gives_the_profile(explain, tmp_path):
    (config := tmp_path / "config.yaml").write_bytes(orjson.dumps(DEFAULT_CONFIG | PACKED))
    answer = orjson.loads(explain("new", "--scheduler-config", config, "-o", "json"))
    best = answer["scores"][0]
    assert (best["node"], best["plugins"]["NodeResourcesFit"], answer["scoresCaveat"]) == ("b", 75, None)


def test_a_bound_pod_does_not_count_against_its_own_node(explain):
    assert len({each["total"] for each in orjson.loads(explain("busy", "-o", "json"))["scores"]}) == 1


def test_a_doubt_is_said(explain, tmp_path):
    config = tmp_path / "config.yaml"
    config.write_bytes(orjson.dumps(DEFAULT_CONFIG | {"profiles": [VOLUMES_ENABLED]}))
    said = explain("stateful", "--allow-unchecked", "--scheduler-config", config)
    assert "The real choice may differ: the pod has unbound volume claims" in said
