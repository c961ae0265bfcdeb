"""Berth at full scale, on a real control plane: python -m bench.scale [ROW ...]."""

import argparse
import sys
import traceback
from argparse import Namespace
from collections.abc import Callable

from bench import gated, held, ingest, results, stalls, start, throughput, trips
from bench.results import Recorder
from bench.stage import Stage, say


def _trips(stage: Stage, record: Recorder, options: Namespace) -> None:
    for offered in (100, 500, 5000):
        trips.against_peer(stage, record, offered, options.rounds)


# In the order in which they run: those without a control plane first, and the one with its own Berth last.
ROWS: dict[str, Callable[[Stage, Recorder, Namespace], None]] = {
    "load": lambda stage, record, _: ingest.load_cost(stage.fleet, record),
    "event": lambda stage, record, size: ingest.event_cost(stage.fleet, record, size.rounds),
    "start": lambda stage, record, size: start.time_and_memory(stage, record, size.rounds),
    "trips": _trips,
    "rules": lambda stage, record, size: trips.with_every_rule(stage, record, [500, 5000], size.rounds),
    "in-flight": lambda stage, record, size: trips.with_pods_in_flight(
        stage, record, size.in_flight, size.rounds
    ),
    "throughput": lambda stage, record, size: throughput.at_full_speed(
        stage, record, size.burst, size.rounds
    ),
    "slow-binding": lambda stage, record, size: throughput.with_slow_binding(stage, record, size.burst, 1),
    "held": lambda stage, record, size: held.with_pods_held(stage, record, size.held, 2 * size.seconds),
    "gated": lambda stage, record, size: gated.with_pods_gated(
        stage, record, size.held, size.burst, 2 * size.seconds
    ),
    "stalls": lambda stage, record, size: stalls.stalls(stage, record, size.seconds, size.rounds),
}


def _options() -> Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.scale", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"default: {' '.join(ROWS)}")
    for flag, default, meaning in (
        ("--nodes", 5000, "nodes in the cluster"),
        ("--pods", 150_000, "its pods, with ten DaemonSet pods on each node"),
        ("--rounds", 3, "turns that a figure and its yardstick each get"),
        ("--burst", 2000, "pods in one turn of slow-binding, and in two of throughput"),
        ("--in-flight", 3000, "pods on their way to a node"),
        ("--held", 10_000, "pods that wait for a queue"),
        ("--seconds", 5, "length of one turn of stalls, and half of one of held"),
    ):
        parser.add_argument(flag, type=positive, default=default, metavar="N", help=f"{meaning} ({default})")
    options = parser.parse_args()
    if unknown := set(options.rows) - set(ROWS):
        parser.error(f"no row is called {min(unknown)}: choose from {', '.join(ROWS)}")
    return options


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not a whole number above 0")
    return int(text)


def main() -> None:
    options = _options()
    with Stage(options.nodes, options.pods) as stage:
        record, failed = Recorder(len(stage.fleet.nodes), len(stage.fleet.pods)), []
        for name in (name for name in ROWS if name in (options.rows or ROWS)):
            say(f"row {name}")
            try:
                ROWS[name](stage, record, options)
            except (AssertionError, OSError, EOFError):
                # Loading takes minutes, so the other rows still get their turn.
                traceback.print_exc()
                failed.append(name)
                stage.stop_berth()
        say("done")
    print(results.table(record.rows))
    if failed:
        sys.exit(f"bench: no figures from {', '.join(failed)}")


if __name__ == "__main__":
    main()
