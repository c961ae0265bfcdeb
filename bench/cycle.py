"""The time of kube-scheduler's cycle: alone, with Berth, and with the least that an extender can cost."""

import re
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from statistics import mean

from bench.arrivals import Arrivals, SetUp, Sort, config_for
from bench.bindings import Bindings
from bench.cluster import Pod
from bench.results import Recorder, figure
from bench.stage import TIMEOUT_SECONDS, Stage, choosing, say
from tests.harness import Berth
from tests.harness.components import Component
from tests.harness.volumes import SLOW_CLASS

BINDINGS_A_SECOND = 20  # The API server then stays quiet, as it would on cores of its own.
_WARM_UP_PODS = 50
_POLL_SECONDS = 0.7  # Rendering kube-scheduler's metrics takes cpu from its cycles.
_HISTOGRAM = re.compile(r"^scheduler_scheduling_algorithm_duration_seconds_(?:sum|count) (\S+)$", re.M)


def compare(stage: Stage, record: Recorder, sorts: Iterable[Sort], burst: int, rounds: int) -> None:
    stage.plane.api.create(SLOW_CLASS)
    arrivals = Arrivals(stage)
    for sort in sorts:
        times = _measure(stage, arrivals, sort, burst, rounds)
        ratios = [ours / least for ours, least in zip(times[SetUp.BERTH], times[SetUp.LIMIT], strict=True)]
        alone, ours, least = (mean(times[each]) for each in (SetUp.ALONE, SetUp.BERTH, SetUp.LIMIT))
        notes = (
            f"alone: {figure(alone)} ms; {len(ratios)} turns, from {min(ratios):.2f} to {max(ratios):.2f} x"
        )
        turns = {each.value: times[each] for each in SetUp}
        record.add(f"cycle-{sort}", ours, least, notes, short=stage.is_small, turns=turns)


def _measure(
    stage: Stage, arrivals: Arrivals, sort: Sort, burst: int, rounds: int
) -> dict[SetUp, list[float]]:
    """Each sort has a kube-scheduler of its own, which takes its backlog of bindings with it."""
    berth, set_ups, times = stage.berth, list(SetUp), defaultdict(list)
    # In a round, each set-up goes first once.
    order = [set_ups[(first + each) % 3] for first in range(3 * rounds) for each in range(3)]
    # kube-scheduler alone is several times as slow with owned pods, so it gets fewer.
    counts = dict.fromkeys(SetUp, burst) | {SetUp.ALONE: burst if sort is Sort.OWNERLESS else -(-burst // 4)}
    turns = [(each, arrivals.prepare(sort, each, _WARM_UP_PODS)) for each in set_ups]
    turns += [(each, arrivals.prepare(sort, each, counts[each])) for each in order]
    config = config_for({SetUp.BERTH: berth.url, SetUp.LIMIT: stage.peer.url})
    with (
        Bindings(stage) as bindings,
        stage.plane.start_scheduler(berth.url, config=config, qps=BINDINGS_A_SECOND) as scheduler,
    ):
        for set_up, pods in turns:
            stage.wait_for_pods(berth, len(bindings.live))
            with choosing(berth, len(pods)) if set_up is SetUp.BERTH else _suspended(berth):
                times[set_up].append(_milliseconds(scheduler, bindings, pods))
        assert "Skipping extender" not in scheduler.log(), f"an extender failed:\n{scheduler.tail()}"
        assert 'result="unschedulable"' not in scheduler.metrics_text(), "some pods found no node"
    times = {set_up: own[1:] for set_up, own in times.items()}
    for set_up, own in times.items():
        say(f"cycle, {sort}, {set_up}: {' '.join(map(figure, own))} ms")
    return times


@contextmanager
def _suspended(berth: Berth) -> Iterator[None]:
    """A yardstick must not pay for Berth's watch."""
    berth.suspend()
    try:
        yield
    finally:
        berth.resume()


def _milliseconds(scheduler: Component, bindings: Bindings, pods: list[Pod]) -> float:
    # A collection would double the mean of whichever turn it fell in.
    scheduler.collect_garbage()
    seconds_before, cycles_before = _totals(scheduler)
    deadline = time.monotonic() + TIMEOUT_SECONDS / 3
    bindings.create(pods)
    while time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
        seconds, cycles = _totals(scheduler)
        if cycles - cycles_before >= len(pods):
            return 1000 * (seconds - seconds_before) / (cycles - cycles_before)
    raise AssertionError(f"kube-scheduler did not get through {len(pods)} pods:\n{scheduler.tail()}")


def _totals(scheduler: Component) -> tuple[float, float]:
    seconds, cycles = map(float, _HISTOGRAM.findall(scheduler.metrics_text()))
    return seconds, cycles
