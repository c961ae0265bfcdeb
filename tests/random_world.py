"""Seeded clusters that bring every one of Berth's rules into play."""

import random

from extender.model.pod import SYSTEM_CRITICAL
from tests.harness import storage
from tests.harness.objects import daemon_set, deployment, node, pod, stored
from tests.harness.volumes import SELECTED_NODE
from tests.world import World

ZONE = "topology.kubernetes.io/zone"
POLICY = {
    "queues": {"root.a": {"max": {"cpu": 6}}, "root.b": {"max": {"cpu": 12}}},
    "limitRatios": {"cpu": 2},
    "reservedPorts": [81],
}
NODES = [f"n{number}" for number in range(6)]
CLAIMS = ["data", "logs"]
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


class BusyDraw(Draw):
    """Also has rollouts, waiting DaemonSet pods, volumes, budgets, and what the scores read."""

    def node(self, name):
        body = super().node(name)
        body["status"]["images"] = self.choice([[], [{"names": ["pause:latest"], "sizeBytes": 5 * 10**8}]])
        return body

    def daemon_set(self, name):
        body = super().daemon_set(name)
        body["spec"]["updateStrategy"] = self.choice([{}, {"rollingUpdate": {"maxSurge": 1}}])
        return stored(body, annotations={"deprecated.daemonset.template.generation": self.choice("123")})

    def resident(self, name):
        if self.random() < 0.6:
            return super().resident(name)
        where, owner = self.choice(NODES), self.choice(list(self.daemon_sets.values()))
        term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [where]}]}
        waiting = {"affinity": {"nodeAffinity": {_REQUIRED: {"nodeSelectorTerms": [term]}}}}
        place = self.choice([{"node": where}, waiting, waiting | {"status": {"nominatedNodeName": where}}])
        labels = {"pod-template-generation": self.choice("123")}
        return pod(name, cpu=self.cpu(), owner=owner, labels=labels, **place)

    def pod(self, name, **options):
        term = {"topologyKey": ZONE, "labelSelector": {"matchLabels": {"app": self.choice("xyz")}}}
        preferred = {_REQUIRED.replace("required", "preferred"): [{"weight": 9, "podAffinityTerm": term}]}
        extras = [{"volumes": storage.mounts(self.choice(CLAIMS))}, {"affinity": {"podAffinity": preferred}}]
        return super().pod(name, **options | self.choice([*extras, {}]))

    def companion(self):
        """An object of an optional kind."""
        name, where, app = self.choice(CLAIMS), self.choice(NODES), {"app": self.choice("xyz")}
        metadata = {"name": app["app"], "namespace": "default"}
        budget = {"kind": "PodDisruptionBudget", "spec": {"selector": {"matchLabels": app}}}
        return self.choice(
            [
                storage.claim(name, "slow"),
                storage.claim(name, "slow", annotations={SELECTED_NODE: where}),
                *storage.bound_pair(name, storage.among(ZONE, self.choice("abc"))),
                storage.csi_node(where, {storage.DRIVER: self.randint(0, 2)}),
                storage.attachment(f"pv-{name}", where),
                budget | {"metadata": metadata, "status": {"disruptionsAllowed": self.randint(0, 1)}},
                {"kind": "Service", "metadata": metadata, "spec": {"selector": app}},
            ]
        )

    def objects(self):
        bodies = [storage.storage_class("slow"), *(storage.claim(name, "slow") for name in CLAIMS)]
        bodies += (self.companion() for _ in range(6))
        by_name = {(each["kind"], each["metadata"]["name"]): each for each in bodies}
        return super().objects() + [stored(each) for each in by_name.values()]


def world_of(objects, **options):
    return World(*objects, policy=POLICY, **options)
