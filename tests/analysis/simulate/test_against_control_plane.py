"""Simulates a change on a seeded random cluster, then makes it on a real control plane, and compares.

BERTH_SIMULATE_SEEDS=0-150,400 runs the seeds 0 to 149 and 400, and prints a line for each. Runs may go side
by side. BERTH_SIMULATE_KEEP names a folder for the inputs and the outcome of each case that differs.
"""

import json
import os
import time
from collections import Counter
from pathlib import Path

import pytest

from tests.analysis.simulate.random_changes import Case
from tests.analysis.simulate.real_cluster import API_SERVER_FLAGS, RealCluster
from tests.analysis.simulate.reality import failures
from tests.harness.storage import HOST

USUAL_SEEDS = "0-5"
# A controller that was refused backs off, so a promise is held to be broken only after this much stillness.
PATIENCE_SECONDS = 15
AGREEMENTS = ("fits", "true alarm", "tight, and failed")


def _seeds(text):
    for part in text.split(","):
        first, _, end = part.partition("-")
        yield from range(int(first), int(end or int(first) + 1))


SEEDS = list(_seeds(os.environ.get("BERTH_SIMULATE_SEEDS", USUAL_SEEDS)))


def flags_for(case, release_file):
    nodes = ",".join(case.targets)
    flags = {
        "release": ["-f", release_file],
        "drain": ["--drain", nodes],
        "deletion": ["--lose", nodes],
        "outage": ["--lose", nodes, "--outage"],
        "growth": [],
    }[case.kind]
    if case.loses_each:
        flags = ["--lose-each", "node" if case.label == HOST else case.label]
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
    verdict = {
        "fits": ("fits", "FALSE FITS"),
        "alarm": ("false alarm", "true alarm"),
        "tight": ("tight, and worked", "tight, and failed"),
        "unchecked": ("unchecked", "unchecked"),
    }[claim][bool(wrong)]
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


@pytest.mark.timeout(120 * len(SEEDS))
def test_a_change_that_fits_works(new_plane, berth, capsys):
    verdicts, features, broken = Counter(), Counter(), {}

    def report(line):
        if "BERTH_SIMULATE_SEEDS" in os.environ:
            with capsys.disabled():
                print(line, flush=True)

    with RealCluster(new_plane(*API_SERVER_FLAGS)) as real:
        for seed in SEEDS:
            case, started = Case(seed), time.monotonic()
            verdict, wrong = compare(real, berth, case)
            verdicts[verdict] += 1
            features.update(case.features)
            if verdict in ("FALSE FITS", "unchecked"):
                broken[seed] = verdict, wrong
            report(
                f"seed {seed}: {case.kind}: {verdict} ({time.monotonic() - started:.1f} s) {'; '.join(wrong)}"
            )
    for counts in (verdicts, features):
        report(", ".join(f"{name}: {count}" for name, count in counts.most_common()))
    assert not broken
    if "BERTH_SIMULATE_SEEDS" not in os.environ:
        assert verdicts["fits"] and verdicts["true alarm"], "the seeds should give both results"
