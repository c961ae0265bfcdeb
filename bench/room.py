"""`berth make-room` for one DaemonSet on full nodes, against `berth nodes` on the same snapshot.

Each command is timed whole, and the two take turns. The cases differ in the room that spare nodes have.
"""

import argparse
import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import orjson

from bench import results
from bench.cluster import Fleet
from bench.shapes import Json

TARGET_RATIO = 5
BERTH = Path(sys.executable).with_name("berth")
AGENT_MILLICORES = 600
# These are the millicores that spare nodes have for each full node.
CASES = {"ample": 1500, "scarce": 200, "none": 0}
_SPARE_MILLICORES = 32_000


def objects(fleet: Fleet, spare_millicores: int) -> Iterator[Json]:
    """The fleet with under 100m left on each node, a DaemonSet that waits on them all, and spare nodes."""
    rng, used = random.Random(1), Counter[str]()
    owners: dict[str, Json] = {}
    for pod in fleet.pods:
        requests = [each["resources"]["requests"]["cpu"] for each in pod.workload.spec["containers"]]
        used[pod.identity.node or ""] += sum(int(each.removesuffix("m")) for each in requests)
        item = orjson.loads(pod.json())
        del item["metadata"]["managedFields"]
        # The fleet's pods have local data, which would leave nothing to plan.
        volumes = item["spec"].get("volumes", ())
        item["spec"]["volumes"] = [each for each in volumes if not each.keys() & {"emptyDir", "hostPath"}]
        yield item
        (owner,) = item["metadata"]["ownerReferences"]
        if owner["kind"] == "ReplicaSet":
            owners.setdefault(owner["uid"], _replica_set(item))["spec"]["replicas"] += 1
    yield from owners.values()
    for node in fleet.nodes:
        cpu = used[node["metadata"]["name"]] + rng.randrange(100)
        allocatable = node["status"]["allocatable"] | {"cpu": f"{cpu}m"}
        yield node | {"status": node["status"] | {"allocatable": allocatable}}
    for number in range(len(fleet.nodes) * spare_millicores // _SPARE_MILLICORES):
        room = {"cpu": f"{_SPARE_MILLICORES}m", "memory": "256Gi", "pods": "110"}
        yield {"kind": "Node", "metadata": {"name": f"spare-{number}"}, "status": {"allocatable": room}}
    yield from fleet.daemon_sets
    requests = {"cpu": f"{AGENT_MILLICORES}m", "memory": "128Mi"}
    spec = {
        "containers": [{"name": "agent", "resources": {"requests": requests}}],
        "nodeSelector": {"topology.kubernetes.io/region": "europe-west4"},
        "tolerations": [{"operator": "Exists"}],
    }
    identity = {"name": "agent", "uid": "agent"}
    yield {"kind": "DaemonSet", "metadata": identity, "spec": {"template": {"spec": spec}}}
    references = [identity | {"apiVersion": "apps/v1", "kind": "DaemonSet", "controller": True}]
    for name in fleet.names:
        pin = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [name]}]}
        required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [pin]}}
        metadata = {"name": f"agent-{name}", "namespace": "default", "ownerReferences": references}
        yield {"kind": "Pod", "metadata": metadata, "spec": spec | {"affinity": {"nodeAffinity": required}}}


def _replica_set(pod: Json) -> Json:
    metadata, (owner,) = pod["metadata"], pod["metadata"]["ownerReferences"]
    deployment = {"kind": "Deployment", "name": owner["name"].rpartition("-")[0], "controller": True}
    identity = {"name": owner["name"], "namespace": metadata["namespace"], "uid": owner["uid"]}
    spec = pod["spec"] | {"nodeName": None, "priority": None}
    return {
        "kind": "ReplicaSet",
        "metadata": identity | {"ownerReferences": [deployment]},
        "spec": {"replicas": 0, "template": {"metadata": {"labels": metadata["labels"]}, "spec": spec}},
    }


def write_snapshot(fleet: Fleet, spare_millicores: int, path: Path) -> None:
    with path.open("wb") as file:
        file.write(b'{"kind":"List","items":[')
        for index, item in enumerate(objects(fleet, spare_millicores)):
            file.write(b"," * bool(index) + orjson.dumps(item))
        file.write(b"]}")


def run(snapshot: Path, *arguments: str) -> tuple[float, str]:
    start = time.perf_counter()
    done = subprocess.run(
        [str(BERTH), *arguments, "--snapshot", str(snapshot), "--policy", "-"],
        input="{}",
        capture_output=True,
        text=True,
    )
    if done.returncode > 1 or not done.stdout:
        sys.exit(f"berth {arguments[0]} exited with {done.returncode}: {done.stderr}")
    return time.perf_counter() - start, done.stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--pods", type=int, help="default: 30 for each node")
    parser.add_argument("--rounds", type=int, default=1)
    options = parser.parse_args()
    fleet = Fleet(options.nodes, options.pods or 30 * options.nodes)
    rows = []
    print(f"{len(fleet.nodes):,} full nodes, {len(fleet.pods):,} pods\n")
    print("| Spare room | Moves | Unresolved | `make-room` | `nodes` | Ratio |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        snapshot = Path(folder, "cluster.json")
        for case in options.cases:
            write_snapshot(fleet, CASES[case], snapshot)
            runs = [
                (run(snapshot, "nodes"), run(snapshot, "make-room", "agent", "-o", "json"))
                for _ in range(options.rounds)
            ]
            nodes, seconds = (statistics.median(each[side][0] for each in runs) for side in (0, 1))
            plan = json.loads(runs[0][1][1])
            moves, unresolved = len(plan["moves"]), len(plan["unresolved"])
            if len({each["from"] for each in plan["moves"]}) + unresolved != len(fleet.nodes):
                sys.exit("the plan did not cover every full node")
            rows.append(
                {"case": case, "moves": moves, "seconds": seconds, "nodes": nodes, "ratio": seconds / nodes}
            )
            print(
                f"| {case} | {moves:,} | {unresolved:,} | {seconds:.2f} s "
                f"| {nodes:.2f} s | {seconds / nodes:.2f} x |",
                flush=True,
            )
    results.save("make-room", {"nodes": len(fleet.nodes), "pods": len(fleet.pods), "runs": rows})
    met = all(row["ratio"] <= TARGET_RATIO for row in rows)
    print(f"\nEvery case within {TARGET_RATIO} times `berth nodes`: {'met' if met else 'MISSED'}")


if __name__ == "__main__":
    main()
