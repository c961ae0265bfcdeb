"""`berth simulate` beside `berth nodes`: each is timed whole, from start to exit, on one large snapshot."""

import json
import subprocess
import sys
from statistics import median

import pytest

from bench.snapshot import BERTH, write_snapshot

ZONE = "topology.kubernetes.io/zone"
QUESTIONS = {"simulate-zone": ["--lose", f"{ZONE}=europe-west4-a"], "simulate-each": ["--lose-each", "node"]}
# A child's peak memory starts at its parent's, so the command is started from a small process.
MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6)
"""


def replica_sets(fleet):
    """With these, every pod is scored by kube-scheduler's default spreading, as on a real cluster."""
    for workload in fleet.workloads:
        metadata, owner = workload.metadata, workload.metadata["ownerReferences"][0]
        yield {
            "apiVersion": "apps/v1",
            "kind": "ReplicaSet",
            "metadata": {"name": owner["name"], "namespace": metadata["namespace"], "uid": owner["uid"]},
            "spec": {"selector": {"matchLabels": metadata["labels"]}},
        }


@pytest.fixture
def source(stage, tmp_path):
    cluster, owners = tmp_path / "cluster.json", tmp_path / "replica-sets.json"
    write_snapshot(stage.fleet, cluster, compact=False)
    owners.write_text(json.dumps(list(replica_sets(stage.fleet))))
    (policy := tmp_path / "policy.yaml").write_text("{}")
    yield ["--snapshot", cluster, "--snapshot", owners, "--policy", policy]
    cluster.unlink()


def seconds_and_megabytes(*arguments):
    return tuple(
        map(float, subprocess.check_output([sys.executable, "-c", MEASURE, BERTH, *arguments]).split())
    )


@pytest.mark.timeout(1800)
def test_simulate(record, rounds, stage, source):
    commands = {"nodes": ["nodes"]} | {
        key: ["simulate", "--allow-unchecked", *flags] for key, flags in QUESTIONS.items()
    }
    runs = [
        {key: seconds_and_megabytes(*each, *source) for key, each in commands.items()} for _ in range(rounds)
    ]
    seconds, megabytes = ({key: median(run[key][at] for run in runs) for key in commands} for at in (0, 1))
    short = len(stage.fleet.nodes) < 5000 or len(stage.fleet.pods) < 150_000
    for key in QUESTIONS:
        record.add(key, seconds[key], seconds["nodes"], short=short)
    record.add("simulate-memory", max(megabytes[key] for key in QUESTIONS), megabytes["nodes"], short=short)
