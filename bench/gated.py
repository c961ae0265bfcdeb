"""A full queue with thousands of gated pods: what they cost others, and how fast freed room is refilled."""

import threading
import time
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from statistics import median

import grpc

from bench.arrivals import newcomer
from bench.bindings import Bindings
from bench.held import QUEUE, SLOTS, FullQueue, queue_of, with_a_queue
from bench.results import Recorder
from bench.shapes import Json
from bench.stage import NEW_PODS, SHIPPED_FLAGS, TIMEOUT_SECONDS, Stage, say, set_policy
from bench.storage import Storage
from extender.controllers.gates import CONCURRENT_PATCHES
from extender.model.shapes import ADMITTED, GATE
from tests.harness import Process, wait_until
from tests.harness.berth import BERTH


@contextmanager
def _admissions(stage: Stage) -> Iterator[dict[str, float]]:
    """When each pod was first stored with the annotation that comes with a lifted gate."""
    storage, times = Storage(stage.plane.etcd.url), dict[str, float]()
    writes = storage.watch(f"pods/{NEW_PODS}")

    def follow() -> None:
        with suppress(grpc.RpcError):  # from closing the channel
            for key, value in writes:
                if ADMITTED.encode() in value:
                    times.setdefault(key, time.monotonic())

    threading.Thread(target=follow, daemon=True).start()
    try:
        yield times
    finally:
        storage.close()


def _rate(times: Collection[float]) -> float:
    """Over the last three quarters, because the start shares the machine with what set it off."""
    later = sorted(times)[len(times) // 4 :]
    return (len(later) - 1) / (later[-1] - later[0])


def _patch_rate(stage: Stage, keys: list[str], patch: Json) -> float:
    def send(key: str) -> float:
        stage.plane.api.patch("pods", key.rpartition("/")[2], patch, NEW_PODS)
        return time.monotonic()

    with ThreadPoolExecutor(CONCURRENT_PATCHES) as pool:
        return _rate(list(pool.map(send, keys)))


def with_pods_gated(stage: Stage, record: Recorder, count: int, burst: int, seconds: float) -> None:
    berth, other, burst = stage.berth, newcomer(stage.fleet.workloads[1]), min(burst, count // 2)
    with (
        with_a_queue(stage),
        Bindings(stage) as bindings,
        stage.plane.start_scheduler(berth.url),
    ):
        queue = FullQueue(stage, bindings, seconds, gates=[GATE])

        # kube-scheduler binds the pods that the yardstick releases, as it does those that Berth releases.
        set_policy(berth, queue_of(burst))
        keys = FullQueue(stage, bindings, seconds, gates=["example.com/plain"]).join(burst)
        annotating = _patch_rate(stage, keys, {"metadata": {"annotations": {"example.com/note": "patched"}}})
        lifting = _patch_rate(stage, keys, {"spec": {"schedulingGates": None}})
        bindings.wait_for(keys)
        bindings.delete(keys)
        set_policy(berth, queue_of(SLOTS))

        command = [BERTH, "control", "--kubeconfig", stage.plane.kubeconfig, "--policy", berth.policy_file]
        with Process("control", [*command, *SHIPPED_FLAGS]), _admissions(stage) as admitted:
            bindings.wait_for(queue.join(SLOTS))
            calm = queue.churn(other)
            queue.join(count)
            berth.wait_for(
                lambda: berth.metric("berth_queue_depth", queue=QUEUE) >= count,
                "to see them",
                TIMEOUT_SECONDS,
            )
            say(f"{count:,} pods are gated")
            busy = queue.churn(other)
            notes = f"{count:,} gated; the slowest took {max(busy.waits):,.0f} ms"
            record.add("gated-others", median(busy.waits), median(calm.waits), notes)

            set_policy(berth, queue_of(burst))
            wait_until(lambda: len(queue.running()) == burst, TIMEOUT_SECONDS, "the larger queue to fill")
            before = set(admitted)
            bindings.delete(queue.running())
            wait_until(lambda: len(admitted) >= len(before) + burst, TIMEOUT_SECONDS, "the refill")
            refill = _rate([when for key, when in admitted.copy().items() if key not in before])
            wait_until(
                lambda: len(queue.running()) >= burst, TIMEOUT_SECONDS, "the released pods to be bound"
            )
            assert len(admitted) == len(before) + burst, "the queue went over its max"
            notes = (
                f"{burst:,} slots freed at once; patches that cause no binding: {annotating:,.0f} a second"
            )
            record.add("gated-refill", refill, lifting, notes)
    stage.catch_up()
