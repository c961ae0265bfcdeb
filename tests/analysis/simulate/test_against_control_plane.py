"""Simulates a change on a seeded random cluster, then makes it on a real control plane, and compares.

BERTH_SIMULATE_SEEDS=0-150,400 runs the seeds 0 to 149 and 400, and prints a line for each and a tally. Runs
may go side by side. BERTH_SIMULATE_KEEP names a folder for the inputs and outcome of each case that differs.
"""

import json
import os
import time
from collections import Counter, defaultdict
from contextlib import ExitStack
from itertools import chain, groupby
from pathlib import Path

import pytest

from tests.analysis.simulate.random_changes import Case, has_max_unavailable
from tests.analysis.simulate.random_devices import add_devices
from tests.analysis.simulate.real_cluster import API_SERVER_FLAGS, RealCluster
from tests.analysis.simulate.reality import failures
from tests.harness import ControlPlane, HttpError
from tests.harness.storage import HOST

USUAL_SEEDS = "0-5"
MAX_UNAVAILABLE_GATE = "--feature-gates=MaxUnavailableStatefulSet=true"
# A controller that was refused backs off, so a promise is held to be broken only after this much stillness.
PATIENCE_SECONDS = 15
# Each claim has a verdict for a change that works, and one for a change that fails.
VERDICTS = {
    "fits": ("fits", "FALSE FITS"),
    "alarm": ("false alarm", "true alarm"),
    "tight": ("tight, and worked", "tight, and failed"),
    "unchecked": ("unchecked", "unchecked"),
}
AGREEMENTS = ("fits", "true alarm", "tight, and failed")


def _seeds(text):
    for part in text.split(","):
        first, _, end = part.partition("-")
        yield from range(int(first), int(end or int(first) + 1))


SEEDS = list(_seeds(os.environ.get("BERTH_SIMULATE_SEEDS", USUAL_SEEDS)))


def flags_for(case, release_file):
    nodes = ",".join(case.targets)
    flags = {
        "release": [],
        "drain": ["--drain", nodes],
        "deletion": ["--lose", nodes],
        "outage": ["--lose", nodes, "--outage"],
        "growth": [],
    }[case.kind]
    if case.loses_each:
        flags = ["--lose-each", "node" if case.label == HOST else case.label]
    flags += ["-f", release_file] if case.release else []
    flags += [f"--add={name}={len(copies)}" for name, copies in case.copies.items()]
    return flags + ["--delete-emptydir-data"] * case.deletes_emptydir + ["--at-max"] * case.at_max


def claim_of(case, code, answer):
    """What Berth said of the change (fits, tight, unchecked or alarm), and of which kind of change."""
    if code == 0:
        return "fits", case.kind
    if case.loses_each and answer["result"] != "unchecked":
        # Only one of the losses is made.
        (answer,) = [each for each in answer["losses"] if each["nodes"] == case.targets]
        if answer["result"] == "fits" and not answer["lost"]:
            return "fits", case.kind
    # A loss must hold as a deletion and as an outage, so an alarm is tested on the one that it names.
    claim = answer["result"] if answer["result"] in ("tight", "unchecked") else "alarm"
    return claim, answer.get("loss") or case.kind


def compare(real, berth, case):
    """Returns how the answer compares with reality, and what went wrong in reality."""
    if real.device_kinds:
        add_devices(case)
    before = real.build(case)
    release = {"apiVersion": "v1", "kind": "List", "items": case.release}
    release_file, source = berth.write("release.json", release), ["--kubeconfig", real.plane.kubeconfig]
    keep = os.environ.get("BERTH_SIMULATE_KEEP")
    snapshot = berth.run("snapshot", *source).out if case.through_snapshot or keep else None
    if case.through_snapshot:
        source = ["--snapshot", berth.write("snapshot.json", snapshot)]
    result = berth.run("simulate", *flags_for(case, release_file), *source, "-o", "json")
    assert result.code in (0, 1), result.err
    claim, case.kind = claim_of(case, result.code, json.loads(result.out))
    case.features.add(case.kind)

    real.change(case, release_file)
    after = real.settle()
    if claim == "fits" and failures(case, before, after) + real.complaints():
        after = real.settle(PATIENCE_SECONDS)
    wrong = failures(case, before, after) + real.complaints()
    real.clear()
    verdict = VERDICTS[claim][bool(wrong)]
    if keep and verdict not in AGREEMENTS:
        files = {
            "flags": " ".join(flags_for(case, "release.json")),
            "snapshot.json": snapshot,
            "release.json": json.dumps(release),
            "answer.json": result.out,
            "before.json": json.dumps(before.objects),
            "after.json": json.dumps(after.objects),
        }
        (folder := Path(keep, str(case.seed))).mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            (folder / name).write_text(text)
    return verdict, wrong


def _start(running, binaries, flags):
    plane = running.enter_context(ControlPlane(binaries, *API_SERVER_FLAGS, *flags))
    return running.enter_context(RealCluster(plane, flags))


def _play(binaries, berth):
    """Yields each case, its verdict and what went wrong. A case that breaks costs only its control plane."""
    for is_gated, seeds in groupby(sorted(SEEDS, key=has_max_unavailable), has_max_unavailable):
        with ExitStack() as running:
            real = None
            for case in map(Case, seeds):
                real = real or _start(running, binaries, [MAX_UNAVAILABLE_GATE] * is_gated)
                try:
                    yield case, *compare(real, berth, case)
                except (AssertionError, HttpError) as error:
                    running.close()
                    real = None
                    yield case, "ERROR", [str(error)]


@pytest.mark.timeout(120 * len(SEEDS))
def test_a_change_that_fits_works(binaries, berth, capsys):
    seeds_by_verdict, features, broken = defaultdict(list), Counter(), {}

    def report(line):
        if "BERTH_SIMULATE_SEEDS" in os.environ:
            with capsys.disabled():
                print(line, flush=True)

    started = time.monotonic()
    for case, verdict, wrong in _play(binaries, berth):
        seed, seconds, started = case.seed, time.monotonic() - started, time.monotonic()
        seeds_by_verdict[verdict].append(seed)
        features.update(case.features)
        if verdict in ("FALSE FITS", "unchecked", "ERROR"):
            broken[seed] = verdict, wrong
        report(f"seed {seed}: {case.kind}: {verdict} ({seconds:.1f} s) {'; '.join(wrong)}")
    report("drawn: " + ", ".join(f"{name} {count}" for name, count in features.most_common()))
    for verdict in dict.fromkeys((*chain(*VERDICTS.values()), "ERROR")):
        seeds = seeds_by_verdict[verdict]
        report(f"tally: {len(seeds):3} {verdict} {'' if verdict in AGREEMENTS else seeds}")
    assert not broken
    if "BERTH_SIMULATE_SEEDS" not in os.environ:
        assert seeds_by_verdict["fits"] and seeds_by_verdict["true alarm"], "both results should be seen"
