"""Seeded workloads of each kind, as people write them."""

import random

from tests.cli.commands import pod_term, required, spread
from tests.harness.objects import daemon_set, deployment, priority_class
from tests.harness.storage import HOST, ZONE, claim_spec

PRIORITY_CLASSES = [
    priority_class("high", 100),
    priority_class("patient", 200) | {"preemptionPolicy": "Never"},
    priority_class("agents", 1000),
]
STORAGE_CLASS = "zonal"
LEAP_DAY = "0 0 29 2 *"  # The test starts each run of a CronJob itself.
STRATEGIES = {
    "default strategy": {},
    "Recreate": {"type": "Recreate"},
    "surge only": {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}},
    "no surge": {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}},
    "full surge": {"rollingUpdate": {"maxSurge": "100%", "maxUnavailable": "50%"}},
}


class Dice(random.Random):
    """Remembers in `features` what it has drawn."""

    def __init__(self, seed):
        super().__init__(seed)
        self.features = set()

    def chance(self, probability):
        return self.random() < probability

    def draws(self, feature, probability):
        if drawn := self.chance(probability):
            self.features.add(feature)
        return drawn

    def one_of(self, **weights):
        return self.feature_among(list(weights), list(weights.values()))

    def feature_among(self, features, weights):
        (feature,) = self.choices(list(features), weights)
        self.features.add(feature)
        return feature


def name_of(body):
    return body["metadata"]["name"]


def running_spec(workload):
    """The part of the spec that has the pods' template."""
    spec = workload["spec"]
    return spec["jobTemplate"]["spec"] if workload["kind"] == "CronJob" else spec


def pod_spec_of(workload):
    return running_spec(workload)["template"]["spec"]


def resources_of(workload):
    return pod_spec_of(workload)["containers"][0]["resources"]


def millicores(workload, side="requests"):
    return int(resources_of(workload).get(side, {}).get("cpu", "0m")[:-1])


def size_of(workload):
    spec = running_spec(workload)
    return spec.get("replicas", spec.get("parallelism", 1))


def scale_cpu(workload, factor):
    for side, resources in resources_of(workload).items():
        if "cpu" in resources:
            resources["cpu"] = f"{int(millicores(workload, side) * factor)}m"


class Workloads:
    def __init__(self, dice, namespace, pools, *, max_unavailable):
        self.dice, self.namespace, self._pools = dice, namespace, pools
        self._max_unavailable = max_unavailable

    def any(self, name):
        makers = {
            "Deployment": self._deployment,
            "StatefulSet": self._stateful_set,
            "ReplicaSet": lambda base: base | {"kind": "ReplicaSet"},
            "Job": self._job,
            "CronJob": self._cron_job,
        }
        stateful = 20 if self._max_unavailable else 6
        kind = self.dice.one_of(Deployment=11, StatefulSet=stateful, ReplicaSet=0.7, Job=1.5, CronJob=1.5)
        base = deployment(name, namespace=self.namespace, replicas=self.dice.randint(1, 4), **self._pod(name))
        return makers[kind](base)

    def agent(self, name):
        dice = self.dice
        dice.features.add("DaemonSet")
        options = {
            "cpu": f"{dice.choice((100, 200, 400))}m",
            "memory": "128Mi",
            "terminationGracePeriodSeconds": 1,
        }
        if not dice.draws("DaemonSet with no priority", 0.2):
            options["priorityClassName"] = "agents"
        if dice.draws("DaemonSet with surge", 0.2):
            options["update_strategy"] = {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}
        elif dice.draws("DaemonSet with OnDelete", 0.15):
            options["update_strategy"] = {"type": "OnDelete"}
        return daemon_set(name, namespace=self.namespace, **options)

    def budget(self, workload):
        limits = [
            {"maxUnavailable": 1},
            {"maxUnavailable": "50%"},
            {"minAvailable": 1},
            {"minAvailable": "60%"},
        ]
        spec = {"selector": {"matchLabels": {"app": name_of(workload)}}}
        spec |= self.dice.choices(limits, (4, 1, 2, 1))[0]
        return self.object("policy/v1", "PodDisruptionBudget", name_of(workload), spec)

    def autoscaler(self, workload, least):
        target = {"apiVersion": "apps/v1", "kind": workload["kind"], "name": name_of(workload)}
        spec = {
            "scaleTargetRef": target,
            "minReplicas": least,
            "maxReplicas": least + self.dice.randint(1, 3),
        }
        return self.object("autoscaling/v2", "HorizontalPodAutoscaler", name_of(workload), spec)

    def object(self, api_version, kind, name, spec):
        metadata = {"name": name, "namespace": self.namespace}
        return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}

    def _pod(self, name):
        """Keywords for `pod_spec`. A new thing that a pod may ask for, such as a device, is one more wish."""
        dice, choose = self.dice, self.dice.choice
        cpu = choose((250, 500, 700, 1000, 1500))
        options = {"cpu": f"{cpu}m", "memory": choose(("1Gi", "2Gi", "4Gi"))}
        options["terminationGracePeriodSeconds"] = 1
        finer = choose(({}, {}, {"nodeTaintsPolicy": "Honor"}, {"matchLabelKeys": ["pod-template-hash"]}))
        spreading = [spread(choose((ZONE, ZONE, HOST)), choose((1, 2)), finer, app=name)]
        apart = required("podAntiAffinity", pod_term(choose((HOST, HOST, ZONE)), app=name))
        wishes = {
            "spread": (4, {"topologySpreadConstraints": spreading}),
            "anti-affinity": (3, {"affinity": apart}),
            "affinity": (1, {"affinity": required("podAffinity", pod_term(ZONE, app="app0"))}),
            "node selector": (2, {"nodeSelector": {"pool": choose(self._pools)}}),
            "host port": (1, {"ports": [choose((8080, 8081))]}),
            "toleration": (2, {"tolerations": [{"key": "dedicated", "operator": "Exists"}]}),
            "toleration of every taint": (0.7, {"tolerations": [{"operator": "Exists"}]}),
        }
        if dice.chance(0.45):
            options |= wishes[dice.feature_among(wishes, [weight for weight, _ in wishes.values()])][1]
        if dice.draws("emptyDir", 0.15):
            options["volumes"] = [{"name": "scratch", "emptyDir": {}}]
        if dice.draws("limits", 0.4):
            options["limits"] = {"cpu": f"{2 * cpu}m"}
        if dice.draws("priority", 0.25):
            options["priorityClassName"] = "high"
        elif dice.draws("priority that never preempts", 0.06):
            options["priorityClassName"] = "patient"
        return options

    def _deployment(self, base):
        base["spec"]["strategy"] = STRATEGIES[self.dice.feature_among(STRATEGIES, (4, 1, 1, 1, 1))]
        return base

    def _stateful_set(self, base):
        dice, spec = self.dice, base["spec"]
        spec["podManagementPolicy"] = dice.one_of(OrderedReady=3, Parallel=2)
        if self._max_unavailable and dice.draws("maxUnavailable of a StatefulSet", 0.6):
            rolling = {"maxUnavailable": dice.choice((2, 3, "50%")), "partition": dice.choice((0, 0, 1))}
            spec["updateStrategy"] = {"rollingUpdate": rolling}
        elif dice.draws("OnDelete", 0.25):
            spec["updateStrategy"] = {"type": "OnDelete"}
        elif dice.draws("partition", 0.3):
            spec["updateStrategy"] = {"rollingUpdate": {"partition": dice.randint(1, spec["replicas"])}}
        if dice.draws("zonal volumes", 0.5):
            spec["volumeClaimTemplates"] = [{"metadata": {"name": "data"}, "spec": claim_spec(STORAGE_CLASS)}]
        return base | {"kind": "StatefulSet"}

    def _job(self, base):
        template = base["spec"]["template"]
        template["spec"]["restartPolicy"] = "Never"
        spec = {"template": template, "parallelism": self.dice.randint(1, 3)}
        spec["completions"] = self.dice.choice((2, 6))
        if self.dice.draws("Job with no retries", 0.2):
            spec["backoffLimit"] = 0
        if self.dice.draws("podFailurePolicy", 0.25):
            rule = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}
            spec["podFailurePolicy"] = {"rules": [rule]}
        return self.object("batch/v1", "Job", name_of(base), spec)

    def _cron_job(self, base):
        spec = {"schedule": LEAP_DAY, "jobTemplate": {"spec": self._job(base)["spec"]}}
        spec["suspend"] = self.dice.draws("suspended CronJob", 0.2)
        return self.object("batch/v1", "CronJob", name_of(base), spec)
