"""Seeded clusters to drain or consolidate, each with what its owners may expect of a move."""

import math
from dataclasses import dataclass, field
from random import Random

from tests.harness.objects import daemon_set, deployment, node, pod
from tests.harness.storage import HOST, ZONE, among, bound_pair, claim_spec

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PROTECTIONS = (
    {"annotations": {"karpenter.sh/do-not-disrupt": "true"}},
    {"annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}},
    {"volumes": [{"name": "cache", "emptyDir": {}}]},
)


@dataclass
class App:
    replicas: int
    least_ready: int = 0
    most_running: float = math.inf
    protected: bool = False
    has_spread: bool = False


@dataclass
class Scene:
    """The names of nodes and volumes start with the namespace, so that no two scenes share one."""

    namespace: str
    allow_downtime: bool = False
    nodes: list = field(default_factory=list)
    objects: list = field(default_factory=list)
    apps: dict = field(default_factory=dict)

    def add_node(self, zone, cpu=4):
        self.nodes.append(node(f"{self.namespace}-n{len(self.nodes)}", cpu=cpu, labels={ZONE: zone}))
        return self.nodes[-1]

    def add(self, api_version, kind, name, spec):
        metadata = {"name": name, "namespace": self.namespace}
        self.objects.append({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec})

    def add_deployment(self, name, replicas, surge, *, min_ready=0, **options):
        """With a `surge` of None, its strategy is Recreate."""
        spec = deployment(name, replicas=replicas, **options)["spec"] | {"minReadySeconds": min_ready}
        rolling = {"rollingUpdate": {"maxSurge": surge, "maxUnavailable": int(not surge)}}
        strategy = {"type": "Recreate"} if surge is None else rolling
        self.add("apps/v1", "Deployment", name, spec | {"strategy": strategy})
        self._serve(name, replicas, surge or 0, keeps_all=surge)
        self.apps[name].has_spread = "topologySpreadConstraints" in options

    def add_stateful_set(self, name, zones, **options):
        """Each replica has a volume in one of `zones`."""
        spec = deployment(name, replicas=len(zones), **options)["spec"] | {"serviceName": name}
        claims = [{"metadata": {"name": self.namespace}, "spec": claim_spec("")}]
        self.add("apps/v1", "StatefulSet", name, spec | {"volumeClaimTemplates": claims})
        for ordinal, zone in enumerate(zones):
            claim, volume = bound_pair(f"{self.namespace}-{name}-{ordinal}", among(ZONE, zone))
            claim["metadata"]["namespace"] = volume["spec"]["claimRef"]["namespace"] = self.namespace
            self.objects[:0] = claim, volume
        self._serve(name, len(zones), 0, keeps_all=False)

    def add_budget(self, name, **limit):
        self.add("policy/v1", "PodDisruptionBudget", name, {"selector": _selector(name)} | limit)
        app = self.apps[name]
        least = limit["minAvailable"] if "minAvailable" in limit else app.replicas - limit["maxUnavailable"]
        app.least_ready = max(app.least_ready, least)

    def _serve(self, name, replicas, surge, *, keeps_all):
        self.add("v1", "Service", name, {"selector": {"app": name}, "ports": [{"port": 80}]})
        least = replicas if keeps_all else max(replicas - 1, int(not self.allow_downtime))
        self.apps[name] = App(replicas, least, replicas + surge)


def random_scene(namespace, seed):
    rng = Random(seed)
    scene, zones = Scene(namespace, allow_downtime=rng.random() < 0.25), "abc"[: rng.choice((2, 2, 3))]
    sizes = [rng.choice((4, 4, 6)) for _ in range(rng.randint(len(zones) + 2, 6))]
    for index, cpu in enumerate(sizes):
        scene.add_node(zones[index % len(zones)], cpu)
    counts = [rng.choice((1, 2, 2, 3)) for _ in range(rng.randint(4, 6))]
    usual = 1000 * sum(sizes) * rng.uniform(0.25, 0.6) / sum(counts)
    for index, replicas in enumerate(counts):
        cpu = f"{min(int(usual * rng.uniform(0.4, 1.6)), 2500)}m"
        _add_app(scene, rng, f"app{index}", replicas, zones, cpu)
    if rng.random() < 0.3:
        scene.objects.append(daemon_set(namespace=namespace, cpu="100m"))
        scene.apps["agent"] = App(0, protected=True)
    if rng.random() < 0.3:
        scene.add_deployment("kept", 1, 1, cpu="200m", **rng.choice(PROTECTIONS))
        scene.apps["kept"].protected = True
    elif rng.random() < 0.2:
        scene.objects.append(pod("bare", namespace=namespace, labels={"app": "bare"}, cpu="200m"))
        scene.apps["bare"] = App(1, protected=True)
    return scene


def _add_app(scene, rng, name, replicas, zones, cpu):
    kind = rng.choice(("surges", "surges", "surges", "recreates", "has no surge", "has volumes"))
    if kind != "surges" and not scene.allow_downtime and rng.random() < 0.8:
        replicas = max(replicas, 2)
    wishes = _wishes(rng, name, zones) if kind != "has volumes" else {}
    if kind == "has volumes":
        scene.add_stateful_set(name, [rng.choice(zones) for _ in range(replicas)], cpu=cpu)
    else:
        surge = {"surges": rng.choice((1, 1, 2)), "recreates": None, "has no surge": 0}[kind]
        scene.add_deployment(name, replicas, surge, min_ready=int(rng.random() < 0.1), cpu=cpu, **wishes)
    if rng.random() < 0.5 and (replicas > 1 or kind == "surges"):
        scene.add_budget(name, **rng.choice(({"maxUnavailable": 1}, {"minAvailable": max(replicas - 1, 1)})))


def _wishes(rng, name, zones):
    def spread(key, **more):
        rule = {"maxSkew": 1, "topologyKey": key, "whenUnsatisfiable": "DoNotSchedule"}
        return {"topologySpreadConstraints": [rule | {"labelSelector": _selector(name)} | more]}

    def term(app, key):
        return {"topologyKey": key, "labelSelector": _selector(app)}

    preferred = [{"weight": 100, "podAffinityTerm": term(name, HOST)}]
    wishes = [
        {},
        {},
        spread(ZONE),
        spread(ZONE, matchLabelKeys=["pod-template-hash"]),
        spread(HOST, nodeTaintsPolicy="Honor"),
        {"affinity": {"podAntiAffinity": {REQUIRED: [term(name, HOST)]}}},
        {"affinity": {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}}},
        {"affinity": {"podAffinity": {REQUIRED: [term("app0", ZONE)]}}},
        {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [among(ZONE, rng.choice(zones))]}}}},
    ]
    return rng.choice(wishes)


def _selector(app):
    return {"matchLabels": {"app": app}}
