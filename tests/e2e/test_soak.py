"""Seeded churn and faults under a real control plane. `make soak` runs it for longer.

In the strict set-up, a pod is bound only on the word of a Berth that is in sync. So no rule may ever break.
"""

import itertools
import os
import random
import threading
import time
from collections import Counter
from contextlib import suppress

import psutil
import pytest

from tests.harness import HttpError, Proxy, wait_until
from tests.harness.objects import daemon_set, node, pod

SECONDS = float(os.environ.get("BERTH_SOAK_SECONDS", "30"))
SEED = int(os.environ.get("BERTH_SOAK_SEED", "1"))
NODE_CPU, AGENT_CPU, QUEUE_CPU, LIMIT_RATIO = 4000, 500, 6000, 2
POLICY = {
    "whenStale": "refuse",
    "limitRatios": {"cpu": LIMIT_RATIO},
    "queues": {"root.batch": {"max": {"cpu": f"{QUEUE_CPU}m"}}},
}


class Books:
    """The rules, worked out afresh from one list of the API server's."""

    def __init__(self, api):
        self.requests, self.limits, self.queued, self.waiting = Counter(), Counter(), 0, []
        for each in api.list("pods", labels="app=work", fields="status.phase!=Succeeded"):
            labels, name = each["metadata"]["labels"], each["spec"].get("nodeName")
            request, limit, queued = int(labels["request"]), int(labels["limit"]), "queue" in labels
            if name:
                self.requests[name] += request
                self.limits[name] += limit
                self.queued += request * queued
            else:
                self.waiting.append((request, limit, queued))

    def has_room(self, name, request=0, limit=0):
        return (
            self.requests[name] + request + AGENT_CPU <= NODE_CPU
            and self.limits[name] + limit + AGENT_CPU <= NODE_CPU * LIMIT_RATIO
        )

    def broken_rules(self):
        full = (name for name in self.requests if not self.has_room(name))
        broken = [f"{name}: requests {self.requests[name]}m, limits {self.limits[name]}m" for name in full]
        return broken + [f"queue: {self.queued}m"] * (self.queued > QUEUE_CPU)

    def fitting_but_waiting(self, nodes):
        return [
            (request, limit, queued)
            for request, limit, queued in self.waiting
            if self.queued + request * queued <= QUEUE_CPU
            and any(self.has_room(name, request, limit) for name in nodes)
        ]


class Churn(threading.Thread):
    def __init__(self, api):
        super().__init__(daemon=True)
        self.api, self.chance, self.serial = api, random.Random(SEED), itertools.count()
        self.stopped, self.broken, self.steps, self.bound = threading.Event(), [], 0, set()

    def run(self):
        actions = [self.add_pod, self.end_pod, self.replace_node, self.toggle_daemon_set, self.check]
        while not self.stopped.wait(0.02):
            with suppress(OSError, HttpError):
                self.chance.choices(actions, [40, 35, 1, 1, 20])[0]()
                self.steps += 1

    def add_node(self):
        name = f"n{next(self.serial)}"
        self.api.create(node(name, cpu=f"{NODE_CPU}m"))

    def add_pod(self):
        request = self.chance.choice([250, 500, 1000])
        limit = request * self.chance.choice([1, 2, 4])
        labels = {"app": "work", "request": str(request), "limit": str(limit)}
        labels |= self.chance.choice([{}, {"queue": "batch"}])
        self.api.create(
            pod(f"p{next(self.serial)}", labels=labels, cpu=f"{request}m", limits={"cpu": f"{limit}m"})
        )

    def end_pod(self):
        pods = self.api.list("pods", labels="app=work")
        self.bound.update(each["metadata"]["uid"] for each in pods if each["spec"].get("nodeName"))
        for victim in self.chance.sample(pods, min(2, max(0, len(pods) - 60))):
            name = victim["metadata"]["name"]
            if victim["status"]["phase"] == "Running" and self.chance.random() < 0.2:
                self.api.set_status("pods", name, {"phase": "Succeeded"})
            else:
                self.api.delete("pods", name, grace=self.chance.choice([0, 30]))

    def replace_node(self):
        self.add_node()
        name = self.chance.choice(self.api.list("nodes"))["metadata"]["name"]
        self.api.delete("nodes", name)
        for each in self.api.list("pods", fields=f"spec.nodeName={name}"):
            self.api.delete("pods", each["metadata"]["name"])

    def toggle_daemon_set(self):
        # It asks for no cpu, so that the books hold whether or not a node was full before it came.
        if not self.api.delete("daemonsets", "visitor"):
            self.api.create(daemon_set("visitor", memory="1Gi", ports=[9100]))

    def check(self):
        self.broken += Books(self.api).broken_rules()


def apps_of(berth):
    report = berth.get("/v1/apps")
    for task in (task for app in report["items"] for task in app["tasks"] if "line" in task):
        # Only a Berth that saw them arrive knows the order of pods that were created in one second.
        task["line"] = task["line"]["queue"], task["line"]["length"]
    return report["queues"] + report["items"]


@pytest.mark.timeout(SECONDS * 2 + 300)
def test_churn_and_faults_break_no_rule_and_leave_no_trace(new_plane, start_berth):
    plane, chance = new_plane(), random.Random(SEED)
    api, churn = plane.api, Churn(plane.api)
    api.create(daemon_set("agent", cpu=f"{AGENT_CPU}m"))
    for _ in range(6):
        churn.add_node()

    with Proxy(plane) as proxy:
        proxy.delay_watches(0.2)
        berth = start_berth(kubeconfig=proxy.kubeconfig, policy=POLICY)
        plane.start_scheduler(berth.url, qps=200, extender={"ignorable": False})
        plane.start_controllers("daemonset", "garbagecollector")
        plane.start_kubelet()

        def reply_with(status):
            proxy.fail(status, times=3, retry_after=1 if status == 429 else None)
            proxy.inject(None)

        faults = {
            "API server restart": plane.restart_api_server,
            "expired version": proxy.expire_watches,
            "429": lambda: reply_with(429),
            "503": lambda: reply_with(503),
            "cut mid-line": proxy.cut_mid_line,
            "silence": lambda: proxy.go_silent("pods"),
        }
        seen = Counter()

        def disturb(faults, seconds):
            """Each fault at least once, with some churn after it."""
            until = time.monotonic() + seconds
            while time.monotonic() < until or not seen.keys() >= faults.keys():
                name = chance.choice(sorted(faults.keys() - seen.keys() or faults))
                faults[name]()
                seen[name] += 1
                target = churn.steps + 80
                wait_until(
                    lambda target=target: churn.steps > target and berth.ready(), what=f"recovery from {name}"
                )

        churn.start()
        # Berth is killed only in the first third, so that one process's memory can be followed afterwards.
        disturb(faults | {"Berth killed": berth.restart}, SECONDS / 3)
        process = psutil.Process(berth.pid)
        memory_before = process.memory_info().rss
        disturb(faults, SECONDS * 2 / 3)
        churn.stopped.set()
        churn.join()
        proxy.heal()

        # A stream that went silent with nothing more to ask about is found only by its 90 s deadline.
        nodes = [each["metadata"]["name"] for each in api.list("nodes")]
        wait_until(lambda: not Books(api).fitting_but_waiting(nodes), 150, "the pods that fit to be bound")
        fresh = start_berth(kubeconfig=plane.kubeconfig, policy=POLICY | {"mode": "shadow"})

        def differences():
            ours, theirs = ([*each.nodes().values(), *apps_of(each)] for each in (berth, fresh))
            return [(one, other) for one, other in itertools.zip_longest(ours, theirs) if one != other]

        wait_until(
            lambda: not differences(), 150, lambda: f"the ledger to equal a fresh list: {differences()}"
        )
        growth = (process.memory_info().rss - memory_before) / 2**20
        print(f"{churn.steps} steps, {len(churn.bound)} pods bound, memory {growth:+.1f} MiB, {dict(seen)}")
        assert churn.broken + Books(api).broken_rules() == []
        assert len(churn.bound) > 30
        assert growth < 16
