"""Random calls and events, after each of which every pod counts exactly once."""

import os
import random

import pytest

from extender.model.events import Kind
from extender_core.ledger import Plane
from tests.harness.objects import daemon_set, node, pod, stored
from tests.harness.volumes import SELECTED_NODE, mounting, slow_claim
from tests.world import World

NODES = ["n0", "n1", "n2"]
SHAPES = [{}, {}, {"volumes": mounting("data")}, {"schedulingGroup": {"podGroupName": "job"}}]


def failure(reason):
    return {"conditions": [{"type": "PodScheduled", "status": "False", "reason": reason}]}


class History(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.claim = stored(slow_claim("data"))
        policy = {"queues": {"root": {"max": {"cpu": 5}}}}
        self.world = World(*map(node, NODES), daemon_set(cpu="2"), self.claim, policy=policy)
        self.pods = {}

    def step(self):
        world, name, where = self.world, f"p{self.randrange(7)}", self.choice(NODES)
        if (body := self.pods.get(name)) is None:
            self.pods[name] = world.add(pod(name, cpu="1", priority=self.randrange(2), **self.choice(SHAPES)))
            return
        steps = [
            lambda: world.pass_time(self.choice([1, 4, 15, 400])),
            lambda: world.delete(self.pods.pop(name)),
            lambda: world.add(node(where)),
            lambda: world.update(self.claim, annotations=self.choice([{}, {SELECTED_NODE: where}])),
            lambda: world.relist(Kind.POD, *self.pods.values()),
            world.woken,
        ]
        status = self.choice(
            [{"nominatedNodeName": each} for each in (where, "")]
            + [failure(each) for each in ("SchedulerError", "Unschedulable")]
        )
        if "nodeName" not in body["spec"]:
            steps += [
                *[lambda: world.filter(body, self.sample(NODES, self.randint(1, 3)))] * 5,
                *[lambda: self.pods.update({name: world.update(body, status=status)})] * 3,
                lambda: self.pods.update({name: world.bind(body, where)}),
                lambda: world.prioritize(body),
                lambda: world.preempt(body, **{where: []}),
            ]
        self.choice(steps)()

    def check(self):
        cluster, placed, assumed = self.world.cluster, 0, 0
        for body in self.pods.values():
            uid, nominated = body["metadata"]["uid"], body["status"].get("nominatedNodeName")
            if "nodeName" in body["spec"]:
                assert cluster.assumed.get(uid) is None
                placed += 1
            elif cluster.assumed.get(uid):
                assert not cluster.pods[uid].holds_room
                assumed += 1
            else:
                assert cluster.pods[uid].nominated == (nominated or None)
                placed += bool(nominated)
        counted = [
            each.by_queue.get("root", {}).get("cpu", 0) for each in (cluster.usage, cluster.assumed.usage)
        ]
        assert counted == [1000 * placed, 1000 * assumed]


@pytest.mark.parametrize("seed", range(int(os.environ.get("BERTH_FORK_SEEDS", "10"))))
def test_every_pod_counts_once_and_nothing_is_left_when_all_have_gone(seed):
    history = History(seed)
    world, cluster = history.world, history.world.cluster
    for _ in range(150):
        history.step()
        history.check()
    for body in history.pods.values():
        world.delete(body)
    assert not (
        cluster.assumed or cluster.assumed.failing or cluster.waiting.entries or cluster.waiting.refused
    )
    assert not (world.cluster.waiting.refused or cluster.placed.nominated)
    for plane in (Plane.REQUESTED, Plane.ASSUMED, Plane.EXPECTED):
        assert not any(cluster.ledger.read(plane, name) for name in NODES)
