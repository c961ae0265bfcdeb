"""Random profiles, and a random cluster with all that kube-scheduler's scores read."""

from random import Random

from tests.harness.objects import container, namespace, node, pod, sidecar, taint

HOST, ZONE, RACK = "kubernetes.io/hostname", "topology.kubernetes.io/zone", "rack"
NAMESPACES = {"red": {"team": "a"}, "green": {"team": "a"}, "blue": {"team": "b"}}
APPS = ("web", "api", "db", "cache")
IMAGES = {"small:1": 60 << 20, "host:5000/large:latest": 900 << 20, "huge:2": 2500 << 20}
GPU = "example.com/gpu"
PLUGINS = (
    "TaintToleration",
    "NodeAffinity",
    "PodTopologySpread",
    "InterPodAffinity",
    "NodeResourcesFit",
    "NodeResourcesBalancedAllocation",
    "ImageLocality",
)
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


class Scene(Random):
    def __init__(self, seed, minor_version):
        super().__init__(seed)
        self.minor_version = minor_version
        self.node_names = [f"n{number}" for number in range(16)]

    def maybe(self, chance, value):
        return value if self.random() < chance else type(value)()

    def some(self, items, most):
        return self.sample(items, self.randint(0, most))

    def profile(self, name):
        def plugin_set():
            enabled = [{"name": each, "weight": self.randint(0, 9)} for each in self.some(PLUGINS, 2)]
            return {"enabled": enabled}

        score = plugin_set() | {"disabled": [{"name": each} for each in self.some((*PLUGINS, "*"), 1)]}
        strategy = {
            "type": self.choice(("LeastAllocated", "MostAllocated", "RequestedToCapacityRatio")),
            "resources": [{"name": each, "weight": self.randint(0, 5)} for each in self.resource_names()],
        }
        if strategy["type"] == "RequestedToCapacityRatio":
            points = sorted(self.sample(range(101), self.randint(1, 4)))
            shape = [{"utilization": each, "score": self.randint(0, 10)} for each in points]
            strategy["requestedToCapacityRatio"] = {"shape": shape}
        defaults = [self.spread(key) for key in self.some((HOST, ZONE, RACK), 2)]
        arguments = {
            "NodeResourcesFit": {"scoringStrategy": strategy},
            "NodeResourcesBalancedAllocation": {
                "resources": [{"name": each} for each in self.resource_names()]
            },
            "NodeAffinity": {"addedAffinity": {PREFERRED: self.node_preferences()}},
            "PodTopologySpread": {"defaultingType": "List", "defaultConstraints": defaults},
            "InterPodAffinity": {
                "hardPodAffinityWeight": self.choice((0, 1, 60)),
                "ignorePreferredTermsOfExistingPods": self.random() < 0.5,
            },
        }
        return {
            "schedulerName": name,
            "plugins": {"multiPoint": plugin_set(), "score": score},
            "pluginConfig": [
                {"name": key, "args": args} for key, args in arguments.items() if self.random() < 0.6
            ],
        }

    def resource_names(self):
        return self.some(("cpu", "memory", "ephemeral-storage", GPU, "pods"), 5)

    def namespaces(self):
        return [namespace(name, labels) for name, labels in NAMESPACES.items()]

    def node(self, name):
        labels = self.maybe(0.85, {ZONE: self.choice(("a", "b", "c", ""))})
        labels |= self.maybe(0.8, {RACK: self.choice("12345")}) | {"disk": self.choice(("ssd", "hdd"))}
        body = node(
            name,
            cpu=self.choice(("12", "16", "31500m", "64")),
            memory=self.choice(("24Gi", "60123456Ki", "256Gi")),
            resources=self.maybe(0.6, {GPU: 16}) | self.maybe(0.8, {"ephemeral-storage": "100G"}),
            labels=labels,
            taints=[
                *(taint(key, "PreferNoSchedule") for key in self.some("xyz", 2)),
                *self.maybe(0.15, [taint("hard")]),
            ],
        )
        if self.random() < 0.1:
            del body["metadata"]["labels"][HOST]
        images = self.some(list(IMAGES), 3)
        body["status"]["images"] = [
            {"names": [each, f"{each}-alias"], "sizeBytes": IMAGES[each]} for each in images
        ]
        return body

    def groups(self):
        """Services, and a controller of each kind for each application."""
        for space in NAMESPACES:
            for number, selector in enumerate(({"app": self.choice(APPS)}, {"tier": "front"}, None)):
                spec = {"selector": selector, "ports": [{"port": 80}], "clusterIP": "None"}
                if self.random() < 0.6:
                    yield _object("v1", "Service", f"service-{number}", space, spec)
            for app, (version, kind) in zip(APPS, _CONTROLLERS, strict=False):
                selector = {"app": app}
                if version != "v1":
                    by_expression = {"matchExpressions": [{"key": "app", "operator": "In", "values": [app]}]}
                    selector = self.choice(({"matchLabels": selector}, by_expression))
                template = {"metadata": {"labels": {"app": app}}, "spec": pod()["spec"]}
                yield _object(version, kind, app, space, {"selector": selector, "template": template})

    def container(self, make=container):
        requests = self.maybe(0.7, {"cpu": self.choice(("0", "50m", "333m", "1"))})
        requests |= self.maybe(0.7, {"memory": self.choice(("0", "100M", "1Gi"))})
        requests |= self.maybe(0.1, {GPU: "1"}) | self.maybe(0.2, {"ephemeral-storage": "3G"})
        return make(
            requests=requests, image=self.choice((*IMAGES, "host:5000/large", "small:1-alias", "other"))
        )

    def pod(self, name, **spec):
        app = self.choice(APPS)
        labels = {"app": app, "tier": self.choice(("front", "back")), "version": self.choice("12")}
        version, kind = (*_CONTROLLERS, ("batch/v1", "Job"))[APPS.index(app)]
        owner = {"apiVersion": version, "kind": kind, "metadata": {"name": app, "uid": f"uid-of-{app}"}}
        to_pods = self.maybe(0.25, {PREFERRED: self.pod_preferences()})
        to_pods |= self.maybe(0.2 if "node" in spec else 0.03, {REQUIRED: [self.pod_term()]})
        affinity = {
            "nodeAffinity": self.maybe(0.4, {PREFERRED: self.node_preferences()}),
            "podAffinity": to_pods,
            "podAntiAffinity": self.maybe(0.25, {PREFERRED: self.pod_preferences()}),
        }
        if self.minor_version >= 34 and self.random() < 0.15:
            spec["resources"] = {"requests": self.choice(({"cpu": "5"}, {"memory": "6Gi"}))}
        spread = [self.spread(key) | self.spread_selector() for key in self.some((HOST, ZONE, RACK), 2)]
        if spread and self.random() < 0.2:
            spread[0] |= {"whenUnsatisfiable": "DoNotSchedule", "maxSkew": 50}
        return pod(
            name,
            namespace=self.choice(list(NAMESPACES)),
            labels=labels,
            owner=self.maybe(0.7, owner),
            containers=[self.container() for _ in range(self.randint(1, 2))],
            init=self.maybe(0.4, [self.container(self.choice((container, sidecar))) for _ in range(2)]),
            affinity=affinity,
            tolerations=[{"key": key, "operator": "Exists"} for key in self.some(("x", "y", "hard"), 2)],
            nodeSelector=self.maybe(0.2, {"disk": "ssd"}),
            topologySpreadConstraints=self.maybe(0.5, spread),
            **spec,
        )

    def node_preferences(self):
        def term():
            key, values = self.choice(((ZONE, ["a", "b"]), (RACK, ["2"]), ("disk", ["ssd"])))
            return {
                "matchExpressions": [{"key": key, "operator": self.choice(("In", "NotIn")), "values": values}]
            }

        return [{"weight": self.randint(1, 100), "preference": self.maybe(0.9, term())} for _ in range(3)]

    def selector(self):
        expression = {"key": "app", "operator": self.choice(("In", "NotIn")), "values": self.sample(APPS, 2)}
        by_app = {"matchLabels": {"app": self.choice(APPS)}}
        return self.choice((by_app, by_app, by_app, {"matchExpressions": [expression]}, {}, None))

    def pod_term(self):
        term = {"topologyKey": self.choice((HOST, ZONE, RACK)), "labelSelector": self.selector()}
        term |= self.maybe(0.2, {"namespaces": self.sample(list(NAMESPACES), 2)})
        return term | self.maybe(0.3, {"namespaceSelector": self.maybe(0.7, {"matchLabels": {"team": "a"}})})

    def pod_preferences(self):
        return [{"weight": self.randint(1, 100), "podAffinityTerm": self.pod_term()} for _ in range(2)]

    def spread(self, key):
        policies = self.maybe(0.3, {"nodeAffinityPolicy": "Ignore"}) | self.maybe(
            0.3, {"nodeTaintsPolicy": "Honor"}
        )
        return {
            "maxSkew": self.randint(1, 4),
            "topologyKey": key,
            "whenUnsatisfiable": "ScheduleAnyway",
        } | policies

    def spread_selector(self):
        selector = self.selector()
        return {"labelSelector": selector} | self.maybe(
            0 if selector is None else 0.3, {"matchLabelKeys": ["version"]}
        )


_CONTROLLERS = (("apps/v1", "ReplicaSet"), ("apps/v1", "StatefulSet"), ("v1", "ReplicationController"))


def _object(version, kind, name, space, spec):
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name, "namespace": space}, "spec": spec}
