"""A full queue under churn, with and without thousands of pods that wait for it."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from statistics import median
from typing import NamedTuple

from bench.arrivals import newcomer
from bench.bindings import Bindings
from bench.cluster import Workload
from bench.results import Recorder
from bench.shapes import Json
from bench.stage import TIMEOUT_SECONDS, Stage, in_sync, say, set_policy

SLOTS = 100
TURNS_A_SECOND = 5
QUEUE = "root.batch"


def queue_of(slots: int) -> Json:
    return {"queues": {QUEUE: {"max": {"pods": slots}}}}


@contextmanager
def with_a_queue(stage: Stage) -> Iterator[None]:
    set_policy(stage.berth, queue_of(SLOTS))
    try:
        yield
    finally:
        set_policy(stage.berth, {})


class Churned(NamedTuple):
    waits: list[float]  # the other pods' milliseconds to bind
    freed: int  # slots
    wakeups: float


class FullQueue:
    def __init__(self, stage: Stage, bindings: Bindings, seconds: float, gates: Sequence[str] = ()) -> None:
        self._stage, self._bindings, self._seconds = stage, bindings, seconds
        self._workload = newcomer(stage.fleet.workloads[0])
        self._workload.metadata["labels"]["queue"] = QUEUE
        if gates:
            self._workload.spec["schedulingGates"] = [{"name": name} for name in gates]
        self._members: list[str] = []

    def join(self, count: int) -> list[str]:
        keys = self._bindings.create(self._stage.fleet.pod(self._workload) for _ in range(count))
        self._members += keys
        return keys

    def running(self) -> list[str]:
        bindings = self._bindings
        return [key for key in self._members if key in bindings.bound and key in bindings.live]

    def churn(self, other: Workload) -> Churned:
        """In each turn, one of the queue's pods ends, another joins it, and a pod outside it arrives."""
        stage, bindings, berth = self._stage, self._bindings, self._stage.berth
        with in_sync(berth):
            others, freed, wakeups, began = [], 0, berth.metric("berth_wakeups_total"), time.monotonic()
            for turn in range(1, int(self._seconds * TURNS_A_SECOND) + 1):
                if ending := self.running()[:1]:
                    bindings.delete(ending)
                    self.join(1)
                    freed += 1
                others += bindings.create([stage.fleet.pod(other)])
                time.sleep(max(0.0, began + turn / TURNS_A_SECOND - time.monotonic()))
            bindings.wait_for(others)
            berth.wait_for(lambda: len(self.running()) >= SLOTS, "to fill the freed slots", TIMEOUT_SECONDS)
            assert len(self.running()) == SLOTS, "the queue went over its max"
            wakeups = berth.metric("berth_wakeups_total") - wakeups
            bindings.delete(others)
        waits = [(bindings.bound[key] - bindings.created[key]) * 1000 for key in others]
        say(f"other pods took {median(waits):,.0f} ms")
        return Churned(waits, freed, wakeups)


def with_pods_held(stage: Stage, record: Recorder, count: int, seconds: float) -> None:
    berth, other = stage.berth, newcomer(stage.fleet.workloads[1])
    urgent = newcomer(other)
    urgent.spec["priority"] = 1

    def add(key: str, churned: Churned) -> None:
        notes = f"the slowest took {max(churned.waits):,.0f} ms"
        record.add(key, median(churned.waits), median(calm.waits), notes)

    with with_a_queue(stage), Bindings(stage) as bindings:
        queue = FullQueue(stage, bindings, seconds)
        with stage.plane.start_scheduler(berth.url):
            bindings.wait_for(queue.join(SLOTS))
            calm = queue.churn(other)
            queue.join(count)
            berth.wait_for(
                lambda: berth.metric("berth_waiting_pods") >= count, "to hold them", TIMEOUT_SECONDS
            )
            say(f"{count:,} pods are held")
            busy = queue.churn(other)
            record.add("held-wakeups", busy.wakeups, busy.freed, f"{count:,} queued")
            add("held-others", busy)
            add("held-urgent", queue.churn(urgent))
    stage.catch_up()
