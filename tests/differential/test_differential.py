"""A cluster is never worse off with Berth than without it. `make soak` plays many more histories.

Each process has a control plane of its own, so several may play their own ranges of seeds side by side.
"""

import os
import time
from collections import Counter

import pytest

from tests.differential.devices import with_devices
from tests.differential.history import SHORT_RUN, invent
from tests.differential.player import Stage
from tests.differential.verdict import broken_rules, findings, story
from tests.harness.components import SHIPPED_CONFIG

HISTORIES = int(os.environ.get("BERTH_HISTORIES", len(SHORT_RUN)))
FIRST_SEED = int(os.environ.get("BERTH_FIRST_SEED", SHORT_RUN.start))
# Berth runs as shipped. With BERTH_FULL_REPLIES set, it leaves the choice of node to kube-scheduler.
FLAGS = [] if os.environ.get("BERTH_FULL_REPLIES") else ["--scheduler-config", SHIPPED_CONFIG]


@pytest.mark.timeout(HISTORIES * 180 + 180)
def test_random_histories_go_no_worse_with_berth(plane, proxy, start_berth):
    berth = start_berth(kubeconfig=proxy.kubeconfig, policy={}, flags=FLAGS, wait=False)
    stage = Stage(plane, proxy, berth)
    failures, totals = [], Counter()

    for seed in range(FIRST_SEED, FIRST_SEED + HISTORIES):
        history, began = with_devices(invent(seed)) if stage.has_devices else invent(seed), time.monotonic()
        alone, with_berth = stage.play_both(history)
        found = findings(history.rules, alone, with_berth)
        longest = [max(play.waits.values(), default=0) for play in (alone, with_berth)]
        print(
            f"seed {seed}: {'FAILED' if found else 'passed'} in {time.monotonic() - began:.0f} s;"
            f" the longest wait was {longest[0]:.1f} s alone and {longest[1]:.1f} s with Berth",
            flush=True,
        )
        if found:
            replay = f"To play it again: BERTH_FIRST_SEED={seed} BERTH_HISTORIES=1"
            failures.append("\n".join([f"Seed {seed}", *found, replay, story(history, with_berth)]))
            print(failures[-1], flush=True)
        for played in with_berth.rounds:
            totals["placements"] += len(list(played.placements()))
            totals["placements with devices"] += sum(bool(pod.devices) for pod, _, _ in played.placements())
            totals["evictions"] += len(list(played.evictions()))
        totals["kills between setting and clearing a nomination"] += with_berth.killed_at_nomination
        totals["breaches of the rules without Berth"] += len(list(broken_rules(alone, history.rules)))

    counts = ", ".join(f"{count} {what}" for what, count in totals.items())
    print(f"{HISTORIES} histories played, {len(failures)} failed: {counts}")
    if failures:
        pytest.fail("\n\n".join(failures), pytrace=False)
    assert totals["placements"] > HISTORIES
