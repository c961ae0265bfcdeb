"""The time that Berth takes to be ready, and its peak memory, beside kube-scheduler's."""

import re
import time
from pathlib import Path
from statistics import median

import psutil

from bench.results import Recorder
from bench.stage import TIMEOUT_SECONDS, Stage, say
from bench.stalls import relist
from tests.harness import Berth, Process, wait_until
from tests.harness.proxy import Proxy


def time_and_memory(stage: Stage, record: Recorder, rounds: int) -> None:
    plane, ours, theirs, cpu, our_peaks, their_peaks = stage.plane, [], [], [], [], []
    for _ in range(rounds):
        began = time.monotonic()
        with Berth(kubeconfig=plane.kubeconfig, policy={}, wait=False) as berth:
            berth.wait_for(berth.ready, "to be ready", TIMEOUT_SECONDS)
            ours.append(time.monotonic() - began)
            cpu.append(sum(psutil.Process(berth.pid).cpu_times()[:2]))
            assert berth.metric("berth_pods") == len(stage.fleet.pods), "Berth was ready without every pod"
            our_peaks.append(_peak_megabytes(berth))
        began = time.monotonic()
        with plane.start_scheduler() as scheduler:
            theirs.append(time.monotonic() - began)
            their_peaks.append(_peak_megabytes(scheduler))
        say(f"ready: Berth in {ours[-1]:.1f} s, kube-scheduler in {theirs[-1]:.1f} s")
    spread = f"{min(ours):.1f} to {max(ours):.1f} s, against {min(theirs):.1f} to {max(theirs):.1f}"
    record.add("ready", median(ours), median(theirs), f"{spread}; Berth used {median(cpu):.1f} s of cpu")

    # Only a proxy can expire a watch on demand, so the relist has a Berth of its own.
    with Proxy(plane) as proxy, stage.start_berth(proxy.kubeconfig) as berth:
        wait_until(lambda: all(map(proxy.open_watches, ("pods", "nodes"))), what="Berth to watch")
        began = time.monotonic()
        relist(proxy)
        notes = f"the relist took {time.monotonic() - began:.0f} s; kube-scheduler's is after one list"
        assert berth.metric("berth_relists_total", resource="pods") >= 1
        record.add("memory", max(*our_peaks, _peak_megabytes(berth)), max(their_peaks), notes)


def _peak_megabytes(process: Process) -> float:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.findall(r"VmHWM:\s*(\d+) kB", status)[0]) * 1024 / 1e6
