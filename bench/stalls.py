"""Filter's slowest answers at rest, under pod events and in a relist."""

import itertools
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from statistics import quantiles

from bench.caller import arrivals, offers, request
from bench.ingest import churn
from bench.probe import Probe
from bench.results import Recorder, figure
from bench.stage import TIMEOUT_SECONDS, Stage, in_sync, key_of
from tests.harness import Berth, Proxy, wait_until

CALLS_A_SECOND = 100
EVENTS_A_SECOND = 1000
_PODS_IN_FLIGHT = 16
_EVENTS_A_TICK = 10


def stalls(stage: Stage, record: Recorder, seconds: float, rounds: int) -> None:
    """The idle Go extender is called all the while, to show how much of a tail is the busy machine's."""
    fleet = stage.fleet
    size = min(500, len(fleet.names))
    calls = zip(arrivals(fleet, fleet.workloads), offers(fleet.names, size), strict=True)
    requests = [request("filter", *call) for call in itertools.islice(calls, _PODS_IN_FLIGHT)]
    ours, theirs, rates = defaultdict(list), defaultdict(list), []

    @contextmanager
    def probing(berth: Berth) -> Iterator[Callable[[str, Callable[[], object]], None]]:
        with (
            Probe(berth.port, requests, size, CALLS_A_SECOND) as probe,
            Probe(stage.peer.port, requests, size, CALLS_A_SECOND) as control,
        ):

            def during(phase: str, work: Callable[[], object]) -> None:
                with in_sync(berth):
                    probe.start()
                    control.start()
                    work()
                    ours[phase] += probe.stop()
                    theirs[phase] += control.stop()
                stage.wait_for_pods(berth)

            yield during

    with probing(stage.berth) as during:
        for _ in range(rounds):
            during("rest", lambda: time.sleep(seconds))
            during("churn", lambda: rates.append(_make_events(stage, seconds)))
    # Only a proxy can expire a watch on demand, so the relist has a Berth of its own.
    stage.stop_berth()
    with Proxy(stage.plane) as proxy, stage.start_berth(proxy.kubeconfig) as berth, probing(berth) as during:
        began = time.monotonic()
        during("relist", lambda: relist(proxy))
        relist_seconds = time.monotonic() - began
        assert berth.metric("berth_relists_total", resource="pods") >= 1
        during("rest", lambda: time.sleep(seconds))

    for phase, note in (
        ("relist", f"it took {relist_seconds:.0f} s"),
        ("churn", f"{min(rates):,.0f} events/s"),
    ):
        notes = (
            f"{note}; longest stall {figure(max(ours[phase]) / 1000)} ms, "
            f"{figure(max(ours['rest']) / 1000)} at rest; "
            f"the idle Go extender's ratio was {_tail(theirs[phase]) / _tail(theirs['rest']):.1f} x"
        )
        short = phase == "churn" and min(rates) < 0.95 * EVENTS_A_SECOND
        record.add(f"tail-{phase}", _tail(ours[phase]), _tail(ours["rest"]), notes, short=short)


def _tail(latencies: list[float]) -> float:
    return quantiles(latencies, n=100, method="inclusive")[-1]


def relist(proxy: Proxy) -> None:
    """Waits on the proxy, since rendering Berth's metrics would be a stall of the benchmark's own making."""
    seen = len(proxy.requests)
    proxy.expire_watches("pods", "nodes", "daemonsets")
    wait_until(
        lambda: {"pods", "nodes"} <= {each.resource for each in proxy.requests[seen:] if each.watch},
        TIMEOUT_SECONDS,
        "Berth to watch again",
    )


def _make_events(stage: Stage, seconds: float) -> float:
    """Returns the rate that it reached."""
    events, live, count = churn(stage.fleet), set(), 0
    began = time.monotonic()
    while time.monotonic() - began < seconds:
        # One slow write must not lower the rate, so a tick sends all that is due.
        due = int((time.monotonic() - began) * EVENTS_A_SECOND) - count + _EVENTS_A_TICK
        for change, batch in itertools.groupby(itertools.islice(events, due), key=lambda event: event[0]):
            pods = [pod for _, pod in batch]
            if change == "DELETED":
                stage.storage.delete(map(key_of, pods))
                live.difference_update(map(key_of, pods))
            else:
                stage.storage.put(map(stage.entry, pods))
                live.update(map(key_of, pods))
        count += due
        time.sleep(max(0.0, began + count / EVENTS_A_SECOND - time.monotonic()))
    rate = count / (time.monotonic() - began)
    stage.storage.delete(live)
    return rate
