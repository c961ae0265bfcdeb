"""Seeded clusters and pods that use every filter that `explain` models."""

import random

from tests.harness.objects import container, host_port, namespace, node, pod, sidecar, taint

HOST, ZONE, RACK = "kubernetes.io/hostname", "topology.kubernetes.io/zone", "example.com/rack"
NAMESPACES = {"red": {"team": "a"}, "green": {"team": "a"}, "blue": {"team": "b"}}
APPS = ["web", "db", "cache"]
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


class Generator(random.Random):
    def chance(self, probability):
        return self.random() < probability

    def some(self, **choices):
        """Each keyword is (probability, value)."""
        return {key: value for key, (probability, value) in choices.items() if self.chance(probability)}

    def namespaces(self):
        return [namespace(name, labels) for name, labels in NAMESPACES.items()]

    def nodes(self, count):
        return [self._node(f"n{index}") for index in range(count)]

    def _node(self, name):
        labels = self.some(disk=(0.7, self.choice(["ssd", "hdd"])), generation=(0.8, str(self.randint(1, 6))))
        labels |= self.some(**{ZONE: (0.9, self.choice("abc")), RACK: (0.8, self.choice("123456"))})
        effect = self.choice(["NoSchedule", "NoExecute", "PreferNoSchedule"])
        taints = self.some(
            dedicated=(0.2, taint("dedicated", effect, self.choice(["x", "y"]))),
            unreachable=(0.1, taint("node.kubernetes.io/unreachable", "NoExecute")),
        )
        return node(
            name,
            cpu=self.choice(["2", "3900m", "4", "8"]),
            memory=self.choice(["4Gi", "8G", "16Gi"]),
            pods=self.choice([3, 6, 8, 12]),
            resources=self.some(**{"example.com/gpu": (0.5, self.randint(0, 4))}),
            labels=labels,
            taints=list(taints.values()),
            unschedulable=self.chance(0.1),
        )

    def placed_pod(self, name, nodes):
        labels = self._labels()
        affinity = {"podAntiAffinity": {REQUIRED: [self._term(labels, HOST)]}} if self.chance(0.15) else {}
        return pod(
            name,
            namespace=self.choice(list(NAMESPACES)),
            labels=labels,
            node=self.choice(nodes)["metadata"]["name"],
            phase=self.choice(["Running"] * 8 + ["Succeeded", "Failed"]),
            affinity=affinity,
            **self._containers(),
        )

    def new_pod(self, name):
        labels = self._labels()
        affinity = self.some(
            nodeAffinity=(0.25, {REQUIRED: {"nodeSelectorTerms": self._several(self._node_term)}}),
            podAffinity=(0.25, {REQUIRED: self._several(lambda: self._term(labels))}),
            podAntiAffinity=(0.3, {REQUIRED: self._several(lambda: self._term(labels))}),
        )
        keys = self.sample([HOST, ZONE, RACK], self.choice([1, 1, 2]))
        spec = self.some(
            nodeSelector=(0.2, {"disk": self.choice(["ssd", "hdd"])}),
            tolerations=(0.5, self._several(self._toleration)),
            topologySpreadConstraints=(0.45, [self._spread(key, labels) for key in keys]),
        )
        namespace = self.choice(list(NAMESPACES))
        return pod(name, namespace=namespace, labels=labels, affinity=affinity, **self._containers(), **spec)

    def _several(self, make):
        return [make() for _ in range(self.choice([1, 1, 1, 2]))]

    def _labels(self):
        return {"app": self.choice(APPS)} | self.some(version=(0.7, self.choice(["1", "2"])))

    def _containers(self):
        amounts = {"cpu": self.choice(["100m", "250m", "0.5", "1"]), "memory": self.choice(["256Mi", "1G"])}
        amounts |= self.some(**{"example.com/gpu": (0.1, "1")})
        address = self.choice([None, "0.0.0.0", "10.0.0.1", "10.0.0.2"])
        ports = [host_port(self.choice([80, 53]), self.choice(["TCP", "UDP"]), address)] * self.chance(0.3)
        main = container(ports=ports, **{self.choice(["requests", "limits"]): amounts})
        init = self.some(
            first=(0.15, sidecar(cpu="200m", ports=[8080] * self.chance(0.5))),
            second=(0.15, container("setup", cpu=self.choice(["100m", "1500m"]))),
        )
        spec = {"containers": [main], "init": list(init.values())}
        if not ports and not init and self.chance(0.1):
            main["ports"], spec["hostNetwork"] = [{"containerPort": 80}], True
        return spec

    def _toleration(self):
        return self.choice(
            [
                {"operator": "Exists"},
                {"key": "dedicated", "operator": "Exists"},
                {"key": "dedicated", "value": "x"},
                {"key": "dedicated", "value": "y", "effect": "NoExecute"},
                {"operator": "Exists", "effect": "NoSchedule"},
                {"key": "node.kubernetes.io/unschedulable", "operator": "Exists"},
                {"key": "node.kubernetes.io/unreachable", "value": "x", "effect": "NoExecute"},
            ]
        )

    def _node_term(self):
        if self.chance(0.2):
            operator, name = self.choice(["In", "NotIn"]), f"n{self.randrange(8)}"
            return {"matchFields": [{"key": "metadata.name", "operator": operator, "values": [name]}]}
        expressions = [
            {"key": ZONE, "operator": self.choice(["In", "NotIn"]), "values": self.sample("abc", 2)},
            {"key": "disk", "operator": self.choice(["Exists", "DoesNotExist"])},
            {"key": "generation", "operator": self.choice(["Gt", "Lt"]), "values": ["3"]},
        ]
        return {"matchExpressions": self.sample(expressions, self.choice([1, 1, 2]))}

    def _selector(self, labels):
        expression = {"key": "app", "operator": self.choice(["In", "NotIn"]), "values": self.sample(APPS, 2)}
        own, other = {"matchLabels": {"app": labels["app"]}}, {"matchLabels": {"app": self.choice(APPS)}}
        if self.chance(0.05):
            return {}
        return {
            "labelSelector": self.choice(
                [own, own, own, other, other, {"matchExpressions": [expression]}, {}]
            )
        }

    def _term(self, labels, likely_key=None):
        term = {"topologyKey": self.choice([HOST, ZONE, RACK] + [likely_key] * 4 * bool(likely_key))}
        term |= self._selector(labels) | self.some(
            namespaces=(0.25, self.sample(list(NAMESPACES), 2)),
            namespaceSelector=(0.3, self.choice([{}, {"matchLabels": {"team": self.choice("ab")}}])),
        )
        if "labelSelector" in term and self.chance(0.3):
            term[self.choice(["matchLabelKeys", "mismatchLabelKeys"])] = ["version"]
        return term

    def _spread(self, key, labels):
        hard = self.chance(0.9)
        spread = {
            "topologyKey": key,
            "maxSkew": self.choice([1, 1, 2]),
            "whenUnsatisfiable": "DoNotSchedule" if hard else "ScheduleAnyway",
        } | self._selector(labels)
        return spread | self.some(
            minDomains=(0.25 * hard, self.randint(2, 6)),
            nodeAffinityPolicy=(0.4, self.choice(["Honor", "Ignore"])),
            nodeTaintsPolicy=(0.4, self.choice(["Honor", "Ignore"])),
            matchLabelKeys=(0.3 * ("labelSelector" in spread), ["version"]),
        )
