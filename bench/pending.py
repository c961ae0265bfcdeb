"""`berth pending` against `berth nodes`, on one large snapshot in which many pods wait.

Each command is timed whole, from start to exit. The two take turns, so a busy machine slows both.
"""

import argparse
import copy
import json
import statistics
import subprocess
import tempfile
from pathlib import Path

from bench import results
from bench.cluster import POOL, Fleet, Workload
from bench.shapes import Json
from bench.snapshot import BERTH, time_command, write_snapshot

TARGET_RATIO = 2
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def stuck(workload: Workload, number: int) -> Workload:
    """A workload that can't be placed. The cause goes round with `number`, and no two ask for the same."""
    metadata, spec = workload.metadata, copy.deepcopy(workload.spec)
    requests = spec["containers"][0]["resources"]["requests"]
    requests["cpu"] = f"{100 + number}m"
    term = {"labelSelector": {"matchLabels": {"app": metadata["labels"]["app"]}}}
    causes: list[Json] = [
        {},
        {"nodeSelector": {POOL: "general"}},
        {"nodeSelector": {POOL: f"retired-{number % 20}"}},
        {"affinity": {"podAntiAffinity": {_REQUIRED: [term | {"topologyKey": "kubernetes.io/os"}]}}},
        {"topologySpreadConstraints": [term | {"topologyKey": "rack", "maxSkew": 1}]},
        {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": f"data-{number}"}}]},
        {"schedulingGates": [{"name": "example.com/wait"}]},
    ]
    if (cause := number % len(causes)) < 2:
        requests["cpu"] = f"{(64_000, 7500)[cause] + number}m"
    return Workload(metadata, spec | causes[cause] | {"priority": 1000 * (number % 2)})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--waiting", type=int, default=1000, help="pods that wait (1000)")
    parser.add_argument("--workloads", type=int, default=1000, help="kinds of waiting pod (1000, the worst)")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    fleet = Fleet(options.nodes, 30 * options.nodes)
    kinds = [stuck(fleet.workloads[n % len(fleet.workloads)], n) for n in range(options.workloads)]
    fleet.pods += [fleet.pod(kinds[n % len(kinds)]) for n in range(options.waiting)]
    with tempfile.TemporaryDirectory() as folder:
        snapshot, claims = Path(folder, "cluster.json"), Path(folder, "claims.json")
        write_snapshot(fleet, snapshot, compact=True)
        claims.write_text('{"apiVersion": "v1", "kind": "PersistentVolumeClaimList", "items": []}')
        more = ["--snapshot", str(claims)]
        printed = subprocess.check_output(
            [BERTH, "pending", "-o", "json", "--policy", "-", "--snapshot", snapshot, *more], input=b"{}"
        )
        items = json.loads(printed)["items"]
        assert sum(len(item["pods"]) for item in items) == options.waiting
        rounds = [
            [time_command([command, *more], snapshot) for command in ("pending", "nodes")]
            for _ in range(options.rounds)
        ]
    pending, nodes = map(statistics.median, zip(*rounds, strict=True))
    size = {
        "nodes": len(fleet.nodes),
        "pods": len(fleet.pods),
        "waiting": options.waiting,
        "groups": len(items),
    }
    results.save("pending", size | {"seconds": pending, "yardstick": nodes, "ratio": pending / nodes})
    print("{nodes:,} nodes, {pods:,} pods, {waiting:,} waiting in {groups:,} groups".format(**size))
    print(f"Rules: {', '.join(sorted({item['rule'] for item in items}))}")
    verdict = "met" if pending <= TARGET_RATIO * nodes else "MISSED"
    verdict = f"at most {TARGET_RATIO}: {verdict}"
    print(f"pending {pending:.2f} s, nodes {nodes:.2f} s: {pending / nodes:.2f} x ({verdict})")


if __name__ == "__main__":
    main()
