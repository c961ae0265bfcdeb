"""A small seeded cluster, and a drain, a loss or a release to do on it."""

import copy
import random

from tests.cli.commands import pod_term, required, spread
from tests.harness.objects import daemon_set, deployment, node, pod

HOST, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
PRIORITIES = {"high": 100, "agents": 1000}
FULLER_FROM_SEED = 1000
KINDS = ("drain", "lose", "release")


class Case:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.namespace, self.kind = f"case-{seed}", KINDS[seed % len(KINDS)]
        self.nodes = [self._node(f"s{seed}-n{number}", number) for number in range(self.random.randint(4, 7))]
        self.agents = [self._agent("logs")] if self.chance(0.5) else []
        self.workloads, self.others = [], []
        room = sum(int(each["status"]["allocatable"]["cpu"]) for each in self.nodes) * 1000
        wanted = room * (self.random.uniform(0.2, 0.55) + 0.15 * (seed >= FULLER_FROM_SEED))
        while wanted > 0 and len(self.workloads) < 7:
            self.workloads.append(self._workload(f"app{len(self.workloads)}"))
            wanted -= self.workloads[-1]["spec"]["replicas"] * _millicores(self.workloads[-1])
        if self.chance(0.15):
            self.others.append(pod("bare", namespace=self.namespace, cpu="300m"))
        if self.kind == "drain":
            self.others += [self._budget(each) for each in self.workloads if self.chance(0.3)]
        self.targets = self._targets()
        self.release = self._release() if self.kind == "release" else []

    def chance(self, probability):
        return self.random.random() < probability

    def _node(self, name, number):
        labels = {ZONE: "abc"[number % 3], "pool": self.random.choice(("old", "old", "new"))}
        taints = ["dedicated"] if number > 2 and self.chance(0.25) else []
        return node(name, cpu=self.random.choice((2, 4, 4, 6)), labels=labels, taints=taints)

    def _agent(self, name):
        cpu = f"{self.random.choice((100, 200, 400))}m"
        return daemon_set(name, namespace=self.namespace, cpu=cpu, priorityClassName="agents")

    def _workload(self, name):
        choose = self.random.choice
        options = {"cpu": f"{choose((250, 500, 700, 1000, 1500))}m", "memory": choose(("1Gi", "2Gi", "5Gi"))}
        wishes = [
            {"topologySpreadConstraints": [spread(choose((ZONE, HOST)), choose((1, 2)), app=name)]},
            {"affinity": required("podAntiAffinity", pod_term(choose((HOST, HOST, ZONE)), app=name))},
            {"affinity": required("podAffinity", pod_term(ZONE, app="app0"))},
            {"nodeSelector": {"pool": choose(self.nodes)["metadata"]["labels"]["pool"]}},
            {"ports": [choose((8080, 8081))]},
            {"tolerations": [{"key": "dedicated", "operator": "Exists"}]},
            {"volumes": [{"name": "scratch", "emptyDir": {}}]},
        ]
        if self.chance(0.45):
            options |= self.random.choices(wishes, (4, 3, 1, 2, 1, 2, 1))[0]
        if self.chance(0.25):
            options["priorityClassName"] = "high"
        made = deployment(name, namespace=self.namespace, replicas=self.random.randint(1, 4), **options)
        if self.chance(0.2):
            return made | {"kind": "StatefulSet", "spec": made["spec"] | {"podManagementPolicy": "Parallel"}}
        strategies = [
            {},
            {"type": "Recreate"},
            {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}},
            {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}},
            {"rollingUpdate": {"maxSurge": "100%", "maxUnavailable": "50%"}},
        ]
        made["spec"]["strategy"] = self.random.choices(strategies, (4, 1, 1, 1, 1))[0]
        return made

    def _budget(self, workload):
        limits = [{"maxUnavailable": 1}, {"maxUnavailable": 1}, {"minAvailable": 1}, {"minAvailable": "60%"}]
        spec = {"selector": workload["spec"]["selector"]} | self.random.choice(limits)
        return {
            "apiVersion": "policy/v1",
            "kind": "PodDisruptionBudget",
            "metadata": workload["metadata"],
            "spec": spec,
        }

    def _targets(self):
        if self.chance(0.3):
            zone = self.random.choice("abc")
            return [
                each["metadata"]["name"] for each in self.nodes if each["metadata"]["labels"][ZONE] == zone
            ]
        return [self.random.choice(self.nodes)["metadata"]["name"]]

    def _release(self):
        release = [self._agent(self.random.choice(("logs", "metrics")))] if self.chance(0.3) else []
        for workload in self.random.sample(
            self.workloads, min(len(self.workloads), self.random.randint(1, 2))
        ):
            changed = copy.deepcopy(workload)
            changed["spec"]["replicas"] += self.random.choice((-1, 0, 0, 1, 2))
            requests = changed["spec"]["template"]["spec"]["containers"][0]["resources"]["requests"]
            requests["cpu"] = f"{int(_millicores(workload) * self.random.choice((0.5, 1, 1.5, 2)))}m"
            release.append(changed)
        release += [self._workload(f"new{number}") for number in range(self.random.randint(0, 2))]
        for each in release:
            each["spec"]["template"]["metadata"]["annotations"] = {"release": "2"}
        return release


def _millicores(workload):
    return int(workload["spec"]["template"]["spec"]["containers"][0]["resources"]["requests"]["cpu"][:-1])
