"""Two races in kube-scheduler's preemption, each played with Berth and without.

BERTH_RACES raises the number of plays. With `-s`, each test prints its counts.
"""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from tests.differential.recording import PLAY
from tests.harness import wait_until
from tests.harness.components import SHIPPED_CONFIG
from tests.harness.objects import daemon_set, node, pod, priority_class
from tests.harness.volumes import SLOW_CLASS, mounting, provision, selected_node, slow_claim

RACES = int(os.environ.get("BERTH_RACES", 1))
ALONE, WITH_BERTH = "alone", "default-scheduler"
POLICY = {"queues": {"root.batch": {"max": {"cpu": "8"}}}, "limitRatios": {"cpu": 1.5}}
# Nothing else happens meanwhile, so a pod that kube-scheduler has lost would wait for five minutes.
PATIENCE_SECONDS = {WITH_BERTH: 30, ALONE: 5}
# These are the seconds from a pod's arrival until its victims go.
OFFSETS = (0, 0.05, -0.003, 0.003, -0.01, 0.01)

pytestmark = pytest.mark.timeout(RACES * 60 + 180)


class Race:
    """One node of 2 cpus, whose pods can go nowhere else."""

    def __init__(self, api, scheduler, number):
        self._api, self._scheduler = api, scheduler
        self.number, self.node = number, f"{scheduler}-{number}"
        api.create(node(self.node, cpu="2", labels={PLAY: self.node}))

    def add(self, name, cpu, priority, *, slow=False, **fields):
        name = f"{self.node}-{name}"
        if slow:
            self._api.create(slow_claim(name))
        body = pod(
            name,
            cpu=cpu,
            priorityClassName=priority,
            volumes=mounting(name) if slow else [],
            nodeSelector={PLAY: self.node},
            schedulerName=self._scheduler,
            **fields,
        )
        self._api.create(body)
        return name

    def run(self, name, cpu, priority):
        name = self.add(name, cpu, priority)
        wait_until(lambda: self._api.get("pods", name)["status"]["phase"] == "Running", what=f"{name} to run")
        return name

    def run_daemon(self, cpu):
        selector = {PLAY: self.node}
        self._api.create(daemon_set(self.node, cpu=cpu, nodeSelector=selector, schedulerName=self._scheduler))
        wait_until(lambda: self._api.list("pods", fields="status.phase=Running"), what="the DaemonSet's pod")

    def is_there(self, name):
        found = self._api.get("pods", name)
        return bool(found) and "deletionTimestamp" not in found["metadata"]

    def are_bound_soon(self, *names, seconds=None):
        with suppress(AssertionError):
            return wait_until(
                lambda: all(self._api.get("pods", name)["spec"].get("nodeName") for name in names),
                seconds or PATIENCE_SECONDS[self._scheduler],
            )
        return False

    def clear(self):
        self._api.delete("daemonsets", self.node)
        self._api.request("DELETE", self._api.path("pods"), {"gracePeriodSeconds": 0})
        self._api.delete("nodes", self.node)


@pytest.fixture
def kubelet(plane):
    return plane.start_kubelet()


@pytest.fixture
def count_losses(plane, api, proxy, kubelet, start_berth):
    """Plays a race to each scheduler, and counts how often a preemptor was left without its node."""
    api.create_all([SLOW_CLASS, *map(priority_class, ("low", "medium", "high"), (10, 100, 1000))])
    berth = start_berth(
        kubeconfig=proxy.kubeconfig,
        policy=POLICY,
        flags=["--scheduler-config", SHIPPED_CONFIG, "--scheduler-name", WITH_BERTH],
    )
    plane.start_scheduler(qps=500, profiles=[{"schedulerName": ALONE}])
    plane.start_scheduler(berth.url, qps=500)

    def count(play):
        # Berth goes first, since it is more careful once it has seen another scheduler's pods.
        losses = dict.fromkeys((WITH_BERTH, ALONE), 0)
        for scheduler in losses:
            for number in range(RACES):
                race = Race(api, scheduler, number)
                losses[scheduler] += not play(race)
                race.clear()
        print(f"lost {losses[ALONE]} of {RACES} alone, and {losses[WITH_BERTH]} with Berth")
        return losses

    return count


@pytest.mark.parametrize(
    ("lag", "labels"), [(0, None), (0.5, {"queue": "batch"})], ids=["plain", "queued, late"]
)
def test_a_second_preemptor_is_retried_if_its_victims_go_as_it_chooses_them(
    count_losses, api, kubelet, proxy, lag, labels
):
    """kube-scheduler ignores their going while it evicts, and evicting pods that are gone makes no event."""

    def play(race):
        race.run("keeper", "500m", "high")
        victims = [race.run(f"victim-{number}", "500m", "low") for number in range(3)]
        kubelet.ignored_nodes.add(race.node)
        race.add("first", "1250m", "medium", labels=labels)
        wait_until(lambda: not any(map(race.is_there, victims)), what="the victims to be terminating")
        offset = OFFSETS[race.number % len(OFFSETS)]

        def finish(victim):
            time.sleep(max(offset, 0))
            api.delete("pods", victim)

        with ThreadPoolExecutor() as pool:
            finished = pool.map(finish, victims)
            time.sleep(max(-offset, 0))
            second = race.add("second", "1250m", "high", labels=labels)
            list(finished)
        kubelet.ignored_nodes.clear()  # The first may have got in, and be evicted in its turn.
        return race.are_bound_soon(second)

    proxy.delay_watches(lag)

    assert count_losses(play)[WITH_BERTH] == 0


def test_nobody_is_evicted_in_vain_while_another_victim_waits_for_a_volume(plane, count_losses, api):
    """kube-scheduler names the DaemonSet's pod, so Berth has to find other victims."""

    def play(race):
        race.run_daemon("500m")
        race.run("keeper", "1", "high")
        bound, slow = race.run("bound", "250m", "low"), race.add("slow", "250m", "low", slow=True)
        wait_until(
            lambda: selected_node(api.get("persistentvolumeclaims", slow)), what="a node for the volume"
        )
        time.sleep(3)  # Until then, Berth expects the pod to be bound at any moment.
        urgent = race.add("urgent", "500m", "high")
        wait_until(lambda: api.get("pods", urgent)["status"].get("conditions"), what="an attempt")
        # Berth adds no victim that is not bound yet. The pod may wait for that, if it has evicted nobody.
        if not race.are_bound_soon(urgent, seconds=1) and race.is_there(bound):
            provision(api, slow)
        return race.are_bound_soon(urgent)

    plane.start_controllers("daemonset")

    assert count_losses(play)[WITH_BERTH] == 0
