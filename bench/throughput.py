"""Pods bound a second by the shipped set-up, beside kube-scheduler alone under the same client limit."""

import itertools
import time
from collections import defaultdict
from collections.abc import Collection
from statistics import harmonic_mean, mean
from typing import NamedTuple

import psutil

from bench.arrivals import Arrivals, SetUp, Sort, config_for
from bench.bindings import Bindings
from bench.cluster import Pod
from bench.results import Recorder
from bench.stage import Stage, choosing, say
from tests.harness import Process

SORTS = (Sort.OWNERLESS, Sort.REPLICAS, Sort.ANTI_AFFINITY)  # Nothing here provisions volumes.
_SET_UPS = (SetUp.BERTH, SetUp.ALONE)
_WARM_UP_PODS = 100


class Turn(NamedTuple):
    rate: float
    milliseconds: dict[str, float]  # of cpu for each pod, by process


Turns = dict[tuple[Sort, SetUp], list[Turn]]


class Contest:
    def __init__(self, stage: Stage, scheduler: Process, bindings: Bindings) -> None:
        self._stage, self._berth, self._bindings = stage, stage.berth, bindings
        self._processes = [scheduler, stage.plane.api_server, stage.plane.etcd, stage.berth]
        self._arrivals = Arrivals(stage)

    def switch_to(self, set_up: SetUp) -> None:
        """Berth is not running during the yardstick's turns, so they pay nothing for its watches."""
        if set_up is SetUp.ALONE:
            self._berth.kill()
        elif not self._berth.running:
            self._berth.start()
            self._stage.wait_for_pods(self._berth)
        self.turn(Sort.REPLICAS, set_up, _WARM_UP_PODS)

    def turn(self, sort: Sort, set_up: SetUp, count: int) -> Turn:
        pods = self._arrivals.prepare(sort, set_up, count)
        if set_up is SetUp.ALONE:
            return self._timed(pods)
        with choosing(self._berth, count):
            turn = self._timed(pods)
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


def compare(stage: Stage, record: Recorder, sorts: Collection[Sort], burst: int, rounds: int) -> Turns:
    turns: Turns = defaultdict(list)
    config = config_for({SetUp.BERTH: stage.berth.url})
    with (
        stage.plane.start_scheduler(stage.berth.url, config=config) as scheduler,
        Bindings(stage) as bindings,
    ):
        contest, current = Contest(stage, scheduler, bindings), None
        for number in range(rounds):
            # Each side goes first in every other round, which also halves the restarts.
            for set_up in _SET_UPS[:: -1 if number % 2 else 1]:
                if set_up != current:
                    contest.switch_to(current := set_up)
                # Ownerless turns are short, so one garbage collection can halve a rate. They get two.
                for sort in (each for each in (*SORTS, Sort.OWNERLESS) if each in sorts):
                    # The yardstick is several times as slow with replicas, so it gets fewer.
                    count = burst // 2 if set_up is SetUp.ALONE and sort is not Sort.OWNERLESS else burst
                    turns[sort, set_up].append(turn := contest.turn(sort, set_up, count))
                    say(f"throughput, {sort}, {set_up}: {turn.rate:.0f} pods/s")
        assert "Skipping extender" not in scheduler.log(), f"Berth failed:\n{scheduler.tail()}"
    if not stage.berth.running:
        stage.stop_berth()  # The stage then starts another for its next user.
    for sort in sorts:
        ours, theirs = ([turn.rate for turn in turns[sort, set_up]] for set_up in _SET_UPS)
        ratios = [one / other for one, other in zip(ours, theirs, strict=True)]
        notes = f"{len(ratios)} turns, from {min(ratios):.2f} to {max(ratios):.2f} x"
        figures = harmonic_mean(ours), harmonic_mean(theirs)
        record.add(
            f"shipped-{sort}", *figures, notes, short=stage.is_small, rates=ours, yardstickRates=theirs
        )
    return turns


def cpu_table(turns: Turns) -> str:
    names = list(
        dict.fromkeys(name for turn in itertools.chain(*turns.values()) for name in turn.milliseconds)
    )
    lines = [f"| Cpu milliseconds for each pod | {' | '.join(names)} |", "|---" * (len(names) + 1) + "|"]
    for (sort, set_up), own in sorted(turns.items()):
        means = (mean(turn.milliseconds.get(name, 0) for turn in own) for name in names)
        lines.append(f"| {sort}, {set_up} | {' | '.join(f'{each:.2f}' if each else '' for each in means)} |")
    return "\n".join(lines)
