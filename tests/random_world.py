"""Seeded clusters that bring every one of Berth's rules into play."""

import random

from extender.model.pod import SYSTEM_CRITICAL
from tests.harness.objects import daemon_set, deployment, node, pod, stored
from tests.world import World

ZONE = "topology.kubernetes.io/zone"
POLICY = {
    "queues": {"root.a": {"max": {"cpu": 6}}, "root.b": {"max": {"cpu": 12}}},
    "limitRatios": {"cpu": 2},
    "reservedPorts": [81],
}
NODES = [f"n{number}" for number in range(6)]
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


class Draw(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.web = stored(deployment("web"))
        self.daemon_sets = {name: stored(daemon_set(name)) for name in ("agent", "proxy")}

    def cpu(self):
        return f"{self.randint(1, 15)}00m"

    def node(self, name):
        reported = {"berth.internal/available": f'{{"cpu": "{self.cpu()}"}}'}
        return node(
            name,
            cpu=str(self.randint(2, 6)),
            labels={ZONE: self.choice("abc")},
            annotations=self.choice([None, None, reported]),
            taints=self.choice([[], [], [], ["dedicated"], ["node.kubernetes.io/not-ready"]]),
        )

    def daemon_set(self, name):
        body = daemon_set(name, cpu=self.cpu(), ports=self.choice([[], [], [80]]))
        return stored(body, uid=self.daemon_sets[name]["metadata"]["uid"])

    def resident(self, name):
        """A pod that is bound or nominated."""
        where = self.choice(NODES)
        if self.random() < 0.25:
            return pod(name, node=where, cpu=self.cpu(), owner=self.choice(list(self.daemon_sets.values())))
        return self.pod(
            name, **self.choice([{"node": where}] * 5 + [{"status": {"nominatedNodeName": where}}])
        )

    def pod(self, name, *, selective=True, **options):
        """Without `selective`, it passes those filters of kube-scheduler's that the sidecar leaves out."""
        labels = {"app": self.choice("xy")} | self.choice([{}, {"queue": "a"}, {"queue": "b"}])
        term = {"topologyKey": ZONE, "labelSelector": {"matchLabels": {"app": self.choice("xy")}}}
        wishes = [
            {"affinity": {"podAntiAffinity": {_REQUIRED: [term]}}},
            {"affinity": {"podAffinity": {_REQUIRED: [term]}}},
            {"topologySpreadConstraints": [term | {"maxSkew": 1}]},
        ]
        options |= self.choice(wishes + [{}] * 6) if selective else {"tolerations": [{"operator": "Exists"}]}
        return pod(
            name,
            labels=labels if selective else labels | {"app": "z"},
            owner=self.choice([None, self.web]),
            cpu=self.cpu(),
            limits=self.choice([None, {"cpu": "4"}]),
            ports=self.choice([[]] * 6 + [[80], [81]]),
            priority=self.choice([0, 0, 100, SYSTEM_CRITICAL]),
            **options,
        )

    def objects(self):
        bodies = [self.node(name) for name in NODES[:5]] + [self.resident(f"r{each}") for each in range(8)]
        return [stored(each) for each in bodies] + [self.daemon_set(name) for name in self.daemon_sets]


def world_of(objects, **options):
    return World(*objects, policy=POLICY, **options)
