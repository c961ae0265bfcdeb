"""The shipped set-up's throughput, and kube-scheduler's cycle with it: python -m bench.shipped."""

import argparse

from bench import cycle, results, throughput
from bench.arrivals import Sort
from bench.results import Recorder
from bench.scale import positive
from bench.stage import Stage

DAEMON_SETS = 2


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.shipped", description=__doc__)
    parser.add_argument("--only", choices=["throughput", "cycle"], help="default: both")
    parser.add_argument("--sorts", nargs="+", choices=[each.value for each in Sort], default=list(Sort))
    for flag, default, meaning in (
        ("--nodes", 5000, "nodes in the cluster"),
        ("--pods", 50_000, f"its pods, with {DAEMON_SETS} DaemonSet pods on each node"),
        ("--rounds", 4, "times that each set-up gets its bursts"),
        ("--burst", 600, "pods in one turn of throughput, and in two of the cycle"),
    ):
        parser.add_argument(flag, type=positive, default=default, metavar="N", help=f"{meaning} ({default})")
    options = parser.parse_args()
    sorts, tables = [each for each in Sort if each in options.sorts], []
    with Stage(options.nodes, options.pods, DAEMON_SETS) as stage:
        record = Recorder(len(stage.fleet.nodes), len(stage.fleet.pods))
        if options.only != "cycle" and (bound := [each for each in sorts if each in throughput.SORTS]):
            turns = throughput.compare(stage, record, bound, options.burst, options.rounds)
            tables.append(throughput.cpu_table(turns))
        if options.only != "throughput":
            cycle.compare(stage, record, sorts, -(-options.burst // 2), options.rounds)
    print(results.table(record.rows), *tables, sep="\n\n")


if __name__ == "__main__":
    main()
