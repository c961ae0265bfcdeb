"""Berth at full scale, on a real control plane: python -m bench.scale [ROW ...]."""

import argparse
import sys
import traceback
from argparse import Namespace
from collections.abc import Callable

from bench import gated, held, ingest, results, start
from bench.results import Recorder
from bench.stage import Stage, say

# These run in this order, and those without a control plane come first.
ROWS: dict[str, Callable[[Stage, Recorder, Namespace], None]] = {
    "load": lambda stage, record, _: ingest.load_cost(stage.fleet, record),
    "event": lambda stage, record, size: ingest.event_cost(stage.fleet, record, size.rounds),
    "start": lambda stage, record, size: start.time_and_memory(stage, record, size.rounds),
    "held": lambda stage, record, size: held.with_pods_held(stage, record, size.held, size.seconds),
    "gated": lambda stage, record, size: gated.with_pods_gated(
        stage, record, size.held, size.burst, size.seconds
    ),
}


def _options() -> Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.scale", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"default: {' '.join(ROWS)}")
    for flag, default, meaning in (
        ("--nodes", 5000, "nodes in the cluster"),
        ("--pods", 150_000, "its pods, with ten DaemonSet pods on each node"),
        ("--rounds", 3, "turns that a figure and its yardstick each get"),
        ("--burst", 2000, "slots that gated frees at once"),
        ("--held", 10_000, "pods that wait for a queue"),
        ("--seconds", 10, "length of one turn of held or gated"),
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
