"""Several teams' Jobs, with failures, drains, restarts and kills. BERTH_TEAM_SEEDS=0-2 runs three seeds.

A seed's remainder by three chooses gates, filter or both. Each pod takes a whole node, so that the test
can work out by counting what a queue is owed.
"""

import os
import random
import re
import subprocess
import time
from contextlib import suppress
from itertools import combinations

import pytest

from tests.controllers.control import Control
from tests.controllers.reclaim.stage import FAIL_JOB, IGNORE_DISRUPTION, SHARED_MEMORY, Teams, shares
from tests.harness import HttpError, wait_until
from tests.harness.berth import BERTH
from tests.queueing.pods import gpu_node

_first, _, _last = os.environ.get("BERTH_TEAM_SEEDS", "").partition("-")
SEEDS = range(int(_first), int(_last or _first) + 1) if _first else ()
NODES, MAX, GUARANTEED = 7, 6, {"a": 3, "b": 2, "c": 0}  # all in nodes
JOBS, ARRIVAL_SECONDS, LONGEST_SECONDS = 14, 90, 480
GRACE_SECONDS, OWED_SECONDS, DEADLOCK_SECONDS = 2, 30, 120
# The next leader takes this long, and a sidecar less.
RECOVERY_SECONDS = 20


class Run:
    def __init__(self, teams, control, sidecar, seed):
        self.teams, self.api, self.control, self.sidecar = teams, teams.api, control, sidecar
        self.random = random.Random(seed)
        self.specs, self.work, self.harmed = {}, {}, {}
        self.since, self.longest, self.seen_events, self.promised = {}, {}, set(), {}
        self.now = self.upset_until = 0.0
        self.bound, self.waiting, self.sweeps = {}, {}, set()
        faults = [
            "fail",
            "drain",
            "kill_control",
            "kill_sidecar",
            "fail",
            "restart_control",
            "restart_sidecar",
        ]
        # Two teams fill the cluster before the one with the largest guarantee comes.
        arrivals = [(0.0, team) for team in "cbc"]
        arrivals += [
            (self.random.uniform(5, ARRIVAL_SECONDS), self.random.choice("aabc")) for _ in range(JOBS - 3)
        ]
        self.agenda = [(when, "submit", f"job{each}", team) for each, (when, team) in enumerate(arrivals)]
        self.agenda += [(self.random.uniform(10, ARRIVAL_SECONDS), fault) for fault in faults]

    def submit(self, name, team):
        size = self.random.choice([1, 2, 2, 3])
        self.specs[name], self.harmed[name] = (team, size), 0
        self.work[name] = self.random.uniform(30, 50) if team == "c" else self.random.uniform(10, 20)
        rules = self.random.choice([None, [IGNORE_DISRUPTION, FAIL_JOB]])
        if self.random.random() < 0.25:
            self.sweeps.add(name)
        options = {"is_gang": name not in self.sweeps, "rules": rules, "volumes": [SHARED_MEMORY]}
        self.teams.submit(name, team, size, backoff_limit=10, **options)

    def fail(self):
        if pods := [each for name in sorted(self.bound) for each in self.bound[name]]:
            self._harm(chosen := self.random.choice(pods))
            with suppress(HttpError):
                self.api.set_status("pods", chosen["metadata"]["name"], {"phase": "Failed"})

    def drain(self):
        node = f"n{self.random.randrange(NODES)}"
        self.api.patch("nodes", node, {"spec": {"unschedulable": True}}, None)
        for each in self.api.list("pods", fields=f"spec.nodeName={node},status.phase=Running"):
            self._harm(each)
            self.api.delete("pods", each["metadata"]["name"], grace=30)
        self.agenda.append((self.now + 15, "uncordon", node))

    def uncordon(self, node):
        self.api.patch("nodes", node, {"spec": {"unschedulable": None}}, None)

    def kill_control(self):
        self.control.kill()
        self._start_later("control")

    def restart_control(self):
        if self.control.running:
            self.control.terminate()
        self._start_later("control")

    def kill_sidecar(self):
        if self.sidecar:
            self.sidecar.kill()
            self._start_later("sidecar")
            # Room that is freed now goes to whichever members kube-scheduler tries first.
            self.work |= dict.fromkeys(sorted(self.bound)[:2], 0)

    def restart_sidecar(self):
        if self.sidecar:
            if self.sidecar.running:
                self.sidecar.terminate()
            self._start_later("sidecar")

    def start(self, name):
        if not (process := getattr(self, name)).running:
            process.start()

    def _start_later(self, name):
        self.agenda.append((self.now + 3, "start", name))
        self.upset_until = self.now + 3 + RECOVERY_SECONDS

    def _harm(self, pod):
        self.harmed[pod["metadata"]["labels"]["job-name"]] += 1

    def step(self, now):
        """Returns whether every Job has finished."""
        elapsed, self.now = now - self.now, now
        for entry in sorted(each for each in self.agenda if each[0] <= now):
            self.agenda.remove(entry)
            print(f"{now:4.0f} s:", *entry[1:])
            getattr(self, entry[1])(*entry[2:])
        pods = self.api.list("pods", fields="status.phase!=Succeeded,status.phase!=Failed")
        # A real kubelet gives a stopped pod its last phase. A Job with a podFailurePolicy waits for that.
        for each in (each for each in pods if each["metadata"].get("deletionGracePeriodSeconds") == 0):
            print(f"{now:4.0f} s: ended", each["metadata"]["name"])
            with suppress(HttpError):
                self.api.set_status("pods", each["metadata"]["name"], {"phase": "Failed"})
        self.bound, self.waiting = {}, {}
        for each in (each for each in pods if "deletionTimestamp" not in each["metadata"]):
            table = self.bound if "nodeName" in each["spec"] else self.waiting
            table.setdefault(each["metadata"]["labels"]["job-name"], []).append(each)
        if self.teams.gated:
            assert sum("nodeName" in each["spec"] for each in pods) <= MAX, "the max was passed"
        jobs = {each["metadata"]["name"]: each for each in self.api.list("jobs")}
        left = {
            name: size - jobs[name]["status"].get("succeeded", 0) for name, (_, size) in self.specs.items()
        }
        whole = {name for name, members in self.bound.items() if len(members) >= left[name]}
        whole |= self.sweeps & self.bound.keys()
        for name in whole:
            self.promised.pop(name, None)
            self.work[name] -= elapsed
        for name in (name for name in self.bound if self.work[name] <= 0):
            self.teams.finish(name)
        self._check(elapsed, jobs, left, whole)
        return not self.agenda and not any(left.values())

    def _check(self, elapsed, jobs, left, whole):
        for name, job in jobs.items():
            assert job["status"].get("failed", 0) <= self.harmed[name], (
                f"a stop of {name} counted as a failure"
            )
        for event in self.api.list("events", fields="type=Warning"):
            stop = event["message"], event["metadata"]["creationTimestamp"]
            if event["reason"] in ("Reclaimed", "GangStopped") and stop not in self.seen_events:
                self.seen_events.add(stop)
                print(f"{self.now:4.0f} s:", event["message"])
                if self.work[sake := re.findall(r"job\d+", event["message"])[-1]] > 0 and sake not in whole:
                    self.promised[sake] = True
        is_calm = self.now > self.upset_until and not any(each[1] == "uncordon" for each in self.agenda)
        partial = [name for name in self.bound if name not in whole]
        owed = [name for name in self.waiting if self._is_owed(name, left[name])]
        states = {("deadlock", *pair): DEADLOCK_SECONDS for pair in combinations(sorted(partial), 2)}
        states |= {("owed", name): GRACE_SECONDS + OWED_SECONDS for name in owed}
        states |= {("stopped for", name): GRACE_SECONDS + OWED_SECONDS for name in self.promised}
        self.since = {
            state: self.since.get(state, 0) + elapsed * (is_calm or state[0] == "deadlock")
            for state in states
        }
        for state, seconds in self.since.items():
            self.longest[state[0]] = max(self.longest.get(state[0], 0), seconds)
            assert seconds <= states[state], f"{state} for {seconds:.0f} s; {self.describe()}"

    def _is_owed(self, name, left):
        """Whether all its pods wait, within its guarantee, and whole Jobs that borrow could make room."""
        team, needed = self.specs[name][0], len(self.waiting[name])
        held = {job: len(members) for job, members in self.bound.items()}

        def used(team, jobs):
            return sum(held[job] for job in jobs if self.specs[job][0] == team)

        if needed + held.get(name, 0) < left or used(team, held) + needed > GUARANTEED[team]:
            return False
        others = [job for job in held if self.specs[job][0] != team]
        return any(
            sum(held.values()) - sum(map(held.get, some)) + needed <= MAX
            and all(
                used(each, held) - used(each, some) >= GUARANTEED[each]
                for each in GUARANTEED
                if used(each, some)
            )
            for size in range(len(others) + 1)
            for some in combinations(others, size)
        )

    def describe(self):
        def counts(table):
            return {f"{name} {self.specs[name]}": len(pods) for name, pods in table.items()}

        return f"bound: {counts(self.bound)}; waiting: {counts(self.waiting)}"


@pytest.mark.timeout(LONGEST_SECONDS + 240)
@pytest.mark.parametrize("seed", SEEDS)
def test_every_team_s_jobs_finish(plane, api, start_berth, seed):
    way = ("gates", "filter", "both")[seed % 3]
    policy = shares(8 * MAX, **{team: 8 * nodes for team, nodes in GUARANTEED.items()})
    api.create_all(gpu_node(f"n{number}", 8) for number in range(NODES))
    noticed = {}

    def is_in_grace(pod):
        metadata, now = pod["metadata"], time.monotonic()
        return (
            "deletionTimestamp" in metadata and now - noticed.setdefault(metadata["uid"], now) < GRACE_SECONDS
        )

    with Control(plane, policy, "gates.yaml", "reclaim.yaml") as control:
        plane.start_controllers("job")
        plane.start_kubelet(ignore=is_in_grace)
        sidecar = None if way == "gates" else start_berth(kubeconfig=plane.kubeconfig, policy=policy)
        plane.start_scheduler(sidecar and sidecar.url)
        control.wait_for(lambda: control.metric("berth_control_leader"), "to lead")
        run, began = Run(Teams(api, way != "filter"), control, sidecar, seed), time.monotonic()
        while not run.step(time.monotonic() - began):
            assert run.now < LONGEST_SECONDS, f"Jobs are left; {run.describe()}"
            time.sleep(1)
        wait_until(
            lambda: not any(each["spec"].get("suspend") for each in api.list("jobs")), what="no suspension"
        )
        print(f"{way}: {run.now:.0f} s, {len(run.seen_events)} stops, longest waits {run.longest}")
        assert "Traceback" not in control.log()


@pytest.mark.skipif(not SEEDS, reason="It waits out a real minute. Set BERTH_TEAM_SEEDS.")
def test_gangs_that_start_in_part_during_a_restart_are_reported_and_then_finish(plane, api, start_berth):
    policy, teams, started = shares(a=0), Teams(api, gated=False), {"first": 2, "second": 1, "third": 1}
    api.create_all(gpu_node(f"n{number}", 8) for number in range(4))
    plane.start_controllers("job")
    plane.start_kubelet()
    sidecar = start_berth(kubeconfig=plane.kubeconfig, policy=policy)
    plane.start_scheduler(sidecar.url)
    teams.run("running", "a", 4)
    # Only these members exist during the restart, so kube-scheduler can't start one gang whole by chance.
    for name, count in started.items():
        teams.submit(name, "a", 4)
        api.patch("jobs", name, {"spec": {"parallelism": count}})
        teams.wait_until_queued(name, count)
    sidecar.kill()
    teams.finish("running")
    for name, count in started.items():
        teams.wait_for(name, count)
        api.patch("jobs", name, {"spec": {"parallelism": 4}})
    sidecar.start()

    wait_until(lambda: teams.stopped("GangDeadlock", "Pod"), 90, "the deadlock to be reported")
    audit = subprocess.run([BERTH, "audit", "--kubeconfig", plane.kubeconfig], capture_output=True, text=True)
    assert "gangs with too few members" in " ".join(audit.stdout.split()), audit

    with Control(plane, policy, "reclaim.yaml"):
        for _ in started:
            whole = wait_until(
                lambda: [name for name in started if len(teams.running(name)) == 4], 40, "a whole gang"
            )
            teams.finish(*whole)
    assert not any(teams.job(name)["status"].get("failed") for name in started)
