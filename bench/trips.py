"""Round trips to a live Berth: against the idle Go extender, with every rule on, and with assumed pods."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from statistics import median, quantiles

from bench import rules
from bench.caller import Caller, Trip, arrivals, offers
from bench.results import Recorder
from bench.stage import Stage, in_sync, set_policy

CANDIDATES = 16
WORKLOADS = 200
_WARM_UP = 20
_TRIPS = 300
_BLOCKS_A_ROUND = 4  # short ones, since the machine's speed drifts


def against_peer(stage: Stage, record: Recorder, offered: int, rounds: int) -> None:
    """Each pod goes to both, and they take turns to be first."""
    fleet, berth = stage.fleet, stage.berth
    size = min(offered, len(fleet.names))
    calls = zip(arrivals(fleet, fleet.workloads[:WORKLOADS]), offers(fleet.names, size), strict=True)
    with Caller(berth.port) as ours, Caller(stage.peer.port) as theirs, in_sync(berth):
        trips: dict[Caller, list[Trip]] = {ours: [], theirs: []}
        for number, (pod, names) in enumerate(islice(calls, _WARM_UP + rounds * _TRIPS)):
            for caller in (ours, theirs) if number % 2 else (theirs, ours):
                trips[caller].append(caller.trip(pod, names))
    for trip in (*trips[ours], *trips[theirs]):
        assert trip.passed == size and trip.scored, f"not a whole answer: {trip}"
    figures = (_median(trips[caller][_WARM_UP:]) for caller in (ours, theirs))
    record.add(f"trip-{offered}", *figures, short=size < offered)


def with_every_rule(stage: Stage, record: Recorder, sizes: list[int], rounds: int) -> None:
    """Reservations and reported room belong to the cluster, so the set-ups take turns in blocks."""
    fleet, berth = stage.fleet, stage.berth
    plain = fleet.workloads[:WORKLOADS]
    pods = {"default": arrivals(fleet, plain), "rules": arrivals(fleet, rules.ruled_workloads(plain))}
    trips: dict[tuple[str, int], list[Trip]] = defaultdict(list)

    def block(set_up: str, policy: dict) -> None:
        for suffix, narrowing in (("", {}), ("-candidates", {"candidates": CANDIDATES})):
            set_policy(berth, policy | narrowing)
            for size in sizes:
                offered = offers(fleet.names, min(size, len(fleet.names)))
                trips[set_up + suffix, size] += _trips(stage, pods[set_up], offered, _TRIPS // 3)

    splits = berth.metric("berth_refusals_total", rule="split")
    for _ in range(rounds * _BLOCKS_A_ROUND):
        block("default", {})
        with rules.every_rule(stage):
            block("rules", rules.POLICY)
    assert berth.metric("berth_refusals_total", rule="split") > splits, "the split did not apply"
    for size in sizes:
        default, narrowed = (_median(trips[name, size]) for name in ("default", "default-candidates"))
        for name in ("rules", "rules-candidates"):
            assert all(trip.passed for trip in trips[name, size]), "a pod passed nowhere"
            notes = f"{median(trip.passed for trip in trips[name, size]):,.0f} nodes pass"
            if name == "rules-candidates":
                notes += f"; {_median(trips[name, size]) / narrowed:.2f} x candidates alone"
            record.add(
                f"{name}-{size}", _median(trips[name, size]), default, notes, short=len(fleet.names) < size
            )


def with_pods_in_flight(stage: Stage, record: Recorder, count: int, rounds: int) -> None:
    fleet, berth = stage.fleet, stage.berth
    pods = arrivals(fleet, rules.ruled_workloads(fleet.workloads[:WORKLOADS]))
    offered = offers(fleet.names, min(500, len(fleet.names)))
    calm, busy, assumed = [], [], []
    with rules.every_rule(stage), Caller(berth.port) as caller:
        for _ in range(rounds):
            calm += _trips(stage, pods, offered)
            flying = list(islice(pods, count))
            for pod in flying:
                caller.schedule(pod, next(offered))
            assumed.append(berth.metric("berth_claims"))
            busy += _trips(stage, pods, offered)
            for pod in flying:
                caller.land(pod)
    ours, yardstick = ([trip.filter_seconds * 1e6 for trip in trips] for trips in (busy, calm))
    notes = (
        f"{median(assumed):,.0f} assumed; 99th percentile {quantiles(ours, n=100)[-1]:,.0f} µs; "
        f"{sum(not trip.passed for trip in busy)} of {len(busy):,} pods passed nowhere"
    )
    record.add("in-flight", median(ours), median(yardstick), notes)


def _trips(
    stage: Stage, pods: Iterator[bytes], offered: Iterator[list[str]], count: int = _TRIPS
) -> list[Trip]:
    with Caller(stage.berth.port) as caller, in_sync(stage.berth):
        return [caller.trip(next(pods), next(offered)) for _ in range(_WARM_UP + count)][_WARM_UP:]


def _median(trips: list[Trip]) -> float:
    return median(trip.seconds for trip in trips) * 1e6
