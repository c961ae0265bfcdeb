"""Each what-if of `berth simulate` beside `berth nodes`, timed whole, from start to exit.

The workloads have anti-affinity, spread and budgets. A row that needs new nodes or victims gets full nodes.
"""

import argparse
import hashlib
import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import NamedTuple

import orjson

from bench import results
from bench.cluster import POOL, Fleet, Workload
from bench.shapes import Json
from bench.snapshot import BERTH, write_snapshot

ZONE, HOST = "topology.kubernetes.io/zone", "kubernetes.io/hostname"
_PODS_A_NODE, _FULL = 30, 0.9


class Row(NamedTuple):
    cluster: str
    flags: str
    at_most: float | None = None
    yardstick: str = "nodes"


_LOSE_ZONE = f"--lose {ZONE}=europe-west4-a"
ROWS = {
    "drain": Row("roomy", "--drain {fifth}", 2),
    "zone": Row("roomy", _LOSE_ZONE, 3),
    "each-node": Row("roomy", "--lose-each node", 3),
    "spare": Row("roomy", "--spare", 5),
    "add": Row("pending", "--add {original}", 5),
    "add-drain": Row("full", "--add {original} --drain {fifth}", 5),
    "add-each-zone": Row("full", f"--add {{one_a_zone}} --lose-each {ZONE}", 10),
    "full-zone": Row("full", _LOSE_ZONE),
    "priorities": Row("priorities", _LOSE_ZONE, 3, yardstick="full-zone"),
}


class Timing(NamedTuple):
    seconds: float
    cpu: float
    answer: str | None  # This sums up the output, or is None if the time ran out.


def constrain(workload: Workload, number: int, replicas: int, nodes: int) -> None:
    selector = {"labelSelector": {"matchLabels": {"app": workload.metadata["labels"]["app"]}}}
    apart = selector | {"topologyKey": HOST}
    if number % 5 == 0 and replicas <= nodes // 4:
        terms = {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}
        workload.spec["affinity"] = {"podAntiAffinity": terms}
    elif number % 5 == 1:
        preferred = [{"weight": 100, "podAffinityTerm": apart}]
        terms = {"preferredDuringSchedulingIgnoredDuringExecution": preferred}
        workload.spec["affinity"] = {"podAntiAffinity": terms}
    elif number % 5 == 2:
        spread = {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "ScheduleAnyway"}
        workload.spec["topologySpreadConstraints"] = [selector | spread]
    elif number % 10 == 3:
        spread = {"maxSkew": 1, "topologyKey": HOST, "whenUnsatisfiable": "DoNotSchedule"}
        workload.spec["topologySpreadConstraints"] = [selector | spread | {"maxSkew": replicas // 10 + 2}]


def owners_and_budgets(fleet: Fleet, replicas: Counter[Workload]) -> Iterator[Json]:
    for number, workload in enumerate(fleet.workloads):
        metadata, owner = workload.metadata, workload.metadata["ownerReferences"][0]
        named = {"name": owner["name"], "namespace": metadata["namespace"]}
        selector = {"selector": {"matchLabels": metadata["labels"]}}
        yield {
            "apiVersion": "apps/v1",
            "kind": "ReplicaSet",
            "metadata": named | {"uid": owner["uid"]},
            "spec": selector | {"replicas": replicas[workload]},
        }
        if number % 3 == 0:
            spec = selector | {"maxUnavailable": 1}
            yield {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": named, "spec": spec}


def fill(fleet: Fleet) -> None:
    """Shrinks each node's cpu until its pods nearly fill it."""
    used: Counter[str | None] = Counter()
    for pod in fleet.pods:
        requests = (each["resources"]["requests"] for each in pod.workload.spec["containers"])
        used[pod.identity.node] += sum(int(each["cpu"].rstrip("m")) for each in requests)
    for name, node in zip(fleet.names, fleet.nodes, strict=True):
        node["status"]["allocatable"]["cpu"] = f"{int(used[name] / _FULL)}m"


def write_cluster(kind: str, nodes: int, folder: Path) -> dict[str, str]:
    """Returns the nodes that the rows name, which are the same in each kind of cluster."""
    fleet = Fleet(nodes, _PODS_A_NODE * nodes)
    if kind == "pending":
        fleet.pods += [fleet.pod(pod.workload) for pod in fleet.pods[-4 * nodes :]]
    if kind != "roomy":
        fill(fleet)
    replicas = Counter(pod.workload for pod in fleet.pods)
    for number, workload in enumerate(fleet.workloads):
        constrain(workload, number, replicas[workload], nodes)
        if kind == "priorities":
            workload.spec["priority"] = (0, 0, 1000, 10_000)[number % 4]
    if kind == "priorities":
        for workload in replicas.keys() - set(fleet.workloads):
            workload.spec["priority"] = 2_000_001_000
    write_snapshot(fleet, folder / f"{kind}.json", compact=False)
    (folder / f"{kind}-owners.json").write_bytes(orjson.dumps(list(owners_and_budgets(fleet, replicas))))
    labels = {name: node["metadata"]["labels"] for name, node in zip(fleet.names, fleet.nodes, strict=True)}
    originals = {each[ZONE]: name for name, each in labels.items() if each[POOL] == "compute"}
    return {
        "fifth": ",".join(fleet.names[::5]),
        "original": min(originals.values()),
        "one_a_zone": ",".join(sorted(originals.values())),
    }


def time_command(arguments: list[str], kind: str, folder: Path, limit: float | None) -> Timing:
    source = ["--snapshot", f"{kind}.json", "--snapshot", f"{kind}-owners.json", "--policy", "-"]
    start, cpu, answer = time.perf_counter(), _cpu_of_children(), None
    try:
        done = subprocess.run(
            [BERTH, *arguments, *source], input=b"{}", capture_output=True, cwd=folder, timeout=limit
        )
        if not done.stdout:
            sys.exit(f"berth {arguments[0]} exited with {done.returncode}: {done.stderr.decode()}")
        answer = _answer(done) if arguments[0] == "simulate" else "a table"
    except subprocess.TimeoutExpired:
        pass
    return Timing(time.perf_counter() - start, _cpu_of_children() - cpu, answer)


def _cpu_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _answer(done: subprocess.CompletedProcess[bytes]) -> str:
    data, digest = orjson.loads(done.stdout), hashlib.sha256(done.stdout).hexdigest()[:8]
    counts = {"added": data.get("addedNodes"), "spare": len(data.get("spare", ()))}
    counts |= {key: len(data[key]) for key in ("stranded", "preempted")} | {"orders": data["orders"]["tried"]}
    return ", ".join([*(f"{count:,} {key}" for key, count in counts.items() if count), digest])


def _median(key: str, timings: list[Timing]) -> Timing:
    answers = {each.answer for each in timings}
    if len(answers - {None}) > 1:
        sys.exit(f"bench: the answer of {key} differs between rounds")
    seconds, cpu, _ = zip(*timings, strict=True)
    return Timing(median(seconds), median(cpu), None if None in answers else answers.pop())


def measure(nodes: int, rows: list[str], rounds: int, limit: float, folder: Path) -> dict[str, Timing]:
    for kind in dict.fromkeys(["roomy", *(ROWS[key].cluster for key in rows)]):
        names = write_cluster(kind, nodes, folder)
    commands = {"nodes": (["nodes"], "roomy")}
    for key in rows:
        flags = ROWS[key].flags.format(**names).split()
        commands[key] = ["simulate", "--allow-unchecked", "-o", "json", *flags], ROWS[key].cluster
    timings: dict[str, list[Timing]] = {key: [] for key in commands}
    for number in range(rounds):
        half, turn = len(rows) // 2, rows[:: -1 if number % 2 else 1]
        for key in ("nodes", *turn[:half], "nodes", *turn[half:], "nodes"):
            timings[key].append(time_command(*commands[key], folder, None if key == "nodes" else limit))
    return {key: _median(key, each) for key, each in timings.items()}


def report(nodes: int, rounds: int, timings: dict[str, Timing]) -> None:
    for key, found in timings.items():
        over = "" if found.answer else ">"
        cells = [f"{over}{each:.2f}" for each in (found.seconds, found.cpu)]
        if row := ROWS.get(key):
            yardstick = timings[row.yardstick]
            ratios = found.seconds / yardstick.seconds, found.cpu / yardstick.cpu
            cells += [f"{over}{each:.1f}" if yardstick.answer else "unknown" for each in ratios]
            is_met = found.answer and yardstick.answer and ratios[0] <= (row.at_most or 0)
            verdict = f"{row.at_most} x {row.yardstick}: {'met' if is_met else '**missed**'}"
            cells += [verdict if row.at_most else "none", found.answer or "out of time"]
            saved = found._asdict() | {"yardstick": yardstick._asdict(), "rounds": rounds}
            results.save(f"simulate-{key}-{nodes}", saved)
        else:
            cells += [""] * 4
        print(f"| {nodes:,} | {key} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, nargs="+", default=[100, 1000])
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--limit", type=float, default=150, help="seconds for each command")
    parser.add_argument("--rounds", type=int, default=1, help="each figure is the median of this many")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    wanted = {*options.rows, *(ROWS[key].yardstick for key in options.rows)}
    rows = [key for key in ROWS if key in wanted]
    print("| Nodes | Row | Seconds | Cpu | Ratio | Of cpu | Target | Answer |\n" + "|---" * 8 + "|")
    for nodes in options.nodes:
        with tempfile.TemporaryDirectory() as folder:
            timings = measure(nodes, rows, options.rounds, options.limit, Path(folder))
        report(nodes, options.rounds, timings)


if __name__ == "__main__":
    main()
