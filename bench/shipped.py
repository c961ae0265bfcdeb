"""Pods bound a second by the shipped set-up, beside kube-scheduler alone: python -m bench.shipped.

One kube-scheduler serves both. It calls Berth only for the pods that name Berth's managed resource, with an
amount of zero. Berth is not running during the yardstick's turns, so they pay nothing for its watches.
"""

import argparse
import itertools
import time
from collections import defaultdict
from collections.abc import Iterator
from statistics import harmonic_mean, mean
from typing import NamedTuple

import psutil

from bench import results, rules
from bench.bindings import Bindings
from bench.cluster import Pod, Workload
from bench.results import Recorder
from bench.scale import positive
from bench.stage import NEW_PODS, Stage, in_sync, say
from bench.throughput import HIGH_QPS
from tests.harness import Berth, Process
from tests.harness.components import SHIPPED_CONFIG

SORTS = ("ownerless", "replicas", "anti-affinity")
DAEMON_SETS = 2
_ALONE, _BERTH = "example.com/alone", "example.com/berth"
_WARM_UP_PODS = 100


class Turn(NamedTuple):
    rate: float
    milliseconds: dict[str, float]  # of cpu for each pod, by process


class Contest:
    def __init__(self, stage: Stage, berth: Berth, scheduler: Process, bindings: Bindings) -> None:
        self._stage, self._berth, self._bindings = stage, berth, bindings
        self._processes = [scheduler, stage.plane.api_server, stage.plane.etcd, berth]
        self._workloads = itertools.cycle(stage.fleet.workloads)
        self._serial = itertools.count()

    def switch_to(self, marker: str) -> None:
        if self._berth.running and marker == _ALONE:
            self._berth.kill()
        elif marker == _BERTH and not self._berth.running:
            self._berth.start()
        if marker == _BERTH:
            self._stage.wait_for_pods(self._berth)
        self.turn("replicas", marker, _WARM_UP_PODS)

    def turn(self, sort: str, marker: str, count: int) -> Turn:
        pods = list(itertools.islice(self._pods(sort, marker), count))
        if marker == _ALONE:
            return self._timed(pods)
        chosen = self._berth.metric("berth_chosen_nodes_total")
        with in_sync(self._berth):
            turn = self._timed(pods)
        chosen = self._berth.metric("berth_chosen_nodes_total") - chosen
        assert chosen >= count, f"Berth chose the node for {chosen:.0f} of {count} pods"
        self._stage.wait_for_pods(self._berth)
        return turn

    def _timed(self, pods: list[Pod]) -> Turn:
        before = self._cpu_seconds()
        rate = self._bindings.rate(pods)
        time.sleep(0.3)  # The deletions are not to slow the next turn.
        spent = {name: seconds - before[name] for name, seconds in self._cpu_seconds().items()}
        return Turn(rate, {name: 1000 * seconds / len(pods) for name, seconds in spent.items()})

    def _cpu_seconds(self) -> dict[str, float]:
        running = (each for each in self._processes if each.running)
        return {each.name: sum(psutil.Process(each.pid).cpu_times()[:2]) for each in running}

    def _pods(self, sort: str, marker: str) -> Iterator[Pod]:
        if sort == "ownerless":
            workloads = [self._marked(marker) for _ in range(50)]
            for each in workloads:
                del each.metadata["ownerReferences"]
        else:
            workloads = [self._new_replica_set(self._marked(marker), repels=sort == "anti-affinity")]
        return map(self._stage.fleet.pod, itertools.cycle(workloads))

    def _marked(self, marker: str) -> Workload:
        workload = rules.newcomer(next(self._workloads))
        for amounts in workload.spec["containers"][0]["resources"].values():
            amounts[marker] = "0"
        return workload

    def _new_replica_set(self, workload: Workload, *, repels: bool) -> Workload:
        labels, (owner,) = workload.metadata["labels"], workload.metadata["ownerReferences"]
        owner["name"] += f"-{next(self._serial)}"
        selector = {"matchLabels": {key: labels[key] for key in ("app", "pod-template-hash")}}
        template = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "a", "image": "a"}]}}
        metadata = {"name": owner["name"], "namespace": NEW_PODS}
        body = {
            "kind": "ReplicaSet",
            "metadata": metadata,
            "spec": {"selector": selector, "template": template},
        }
        owner["uid"] = self._stage.plane.api.create(body)["metadata"]["uid"]
        if repels:
            term = {
                "topologyKey": "kubernetes.io/hostname",
                "labelSelector": {"matchLabels": {"app": labels["app"]}},
            }
            preferred = [{"weight": 100, "podAffinityTerm": term}]
            workload.spec["affinity"] = {
                "podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}
            }
        return workload


def compare(stage: Stage, record: Recorder, burst: int, rounds: int) -> dict[tuple[str, str], list[Turn]]:
    plane, turns = stage.plane, defaultdict(list)
    flags = ["--scheduler-config", SHIPPED_CONFIG]
    with (
        Berth(kubeconfig=plane.kubeconfig, policy={}, flags=flags, wait=False) as berth,
        plane.start_scheduler(
            berth.url, extender={"managedResources": [{"name": _BERTH}]}, qps=HIGH_QPS
        ) as scheduler,
        Bindings(stage) as bindings,
    ):
        contest, current = Contest(stage, berth, scheduler, bindings), None
        for number in range(rounds):
            # Each side goes first in every other round, which also halves the restarts.
            for marker in (_BERTH, _ALONE)[:: -1 if number % 2 else 1]:
                if marker != current:
                    contest.switch_to(current := marker)
                # Ownerless turns are short, so one garbage collection can halve a rate. They get two.
                for sort in (*SORTS, "ownerless"):
                    # The yardstick is several times as slow with replicas, so it gets fewer.
                    count = burst // 2 if marker == _ALONE and sort != "ownerless" else burst
                    turns[sort, marker].append(turn := contest.turn(sort, marker, count))
                    say(f"{sort}, {'with Berth' if marker == _BERTH else 'alone'}: {turn.rate:.0f} pods/s")
        assert "Skipping extender" not in scheduler.log(), f"Berth failed:\n{scheduler.tail()}"
    for sort in SORTS:
        ours, theirs = ([turn.rate for turn in turns[sort, marker]] for marker in (_BERTH, _ALONE))
        ratios = [one / other for one, other in zip(ours, theirs, strict=True)]
        notes = f"{len(ratios)} turns, from {min(ratios):.2f} to {max(ratios):.2f} x"
        short = len(stage.fleet.nodes) < 5000 or len(stage.fleet.pods) < 50_000
        figures = harmonic_mean(ours), harmonic_mean(theirs)
        record.add(f"shipped-{sort}", *figures, notes, short=short, rates=ours, yardstickRates=theirs)
    return turns


def cpu_table(turns: dict[tuple[str, str], list[Turn]]) -> str:
    names = list(turns[SORTS[0], _BERTH][0].milliseconds)
    lines = [f"| Cpu milliseconds for each pod | {' | '.join(names)} |", "|---" * (len(names) + 1) + "|"]
    for sort, marker in itertools.product(SORTS, (_ALONE, _BERTH)):
        means = (mean(turn.milliseconds.get(name, 0) for turn in turns[sort, marker]) for name in names)
        title = f"{sort}, {'with Berth' if marker == _BERTH else 'alone'}"
        lines.append(f"| {title} | {' | '.join(f'{each:.2f}' if each else '' for each in means)} |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.shipped", description=__doc__)
    for flag, default, meaning in (
        ("--nodes", 5000, "nodes in the cluster"),
        ("--pods", 50_000, f"its pods, with {DAEMON_SETS} DaemonSet pods on each node"),
        ("--rounds", 4, "times that each side gets its bursts"),
        ("--burst", 600, "pods in one turn"),
    ):
        parser.add_argument(flag, type=positive, default=default, metavar="N", help=f"{meaning} ({default})")
    options = parser.parse_args()
    with Stage(options.nodes, options.pods, DAEMON_SETS) as stage:
        record = Recorder(len(stage.fleet.nodes), len(stage.fleet.pods))
        turns = compare(stage, record, options.burst, options.rounds)
    print(results.table(record.rows), cpu_table(turns), sep="\n\n")


if __name__ == "__main__":
    main()
