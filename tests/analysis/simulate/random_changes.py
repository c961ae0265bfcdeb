"""A small seeded cluster with a history, and a change to make to it."""

import copy

from tests.analysis.simulate.random_workloads import (
    STORAGE_CLASS,
    Dice,
    Workloads,
    millicores,
    name_of,
    pod_spec_of,
    resources_of,
    running_spec,
    scale_cpu,
    size_of,
)
from tests.harness.objects import node, pod
from tests.harness.storage import HOST, ZONE, among, claim, volume

KINDS = ("release", "drain", "outage", "release", "deletion", "drain", "release", "outage", "growth")
SCALABLE = ("Deployment", "StatefulSet")


def has_max_unavailable(seed):
    """These releases need a control plane with the feature gate for a StatefulSet's maxUnavailable."""
    return seed % (2 * len(KINDS)) == 6


class Case:
    """The cluster is built in the order of the attributes, and settles after each group of them."""

    def __init__(self, seed):
        self.dice = dice = Dice(seed)
        self.seed, self.namespace, self.kind = seed, f"case-{seed}", KINDS[seed % len(KINDS)]
        self.features = dice.features
        self.nodes = [self._node(number) for number in range(dice.randint(4, 7))]
        pools = [each["metadata"]["labels"]["pool"] for each in self.nodes]
        self._make = Workloads(dice, self.namespace, pools, max_unavailable=has_max_unavailable(seed))
        self.agents = [self._make.agent("logs")] if dice.chance(0.5) else []

        self.workloads = self._workloads()
        # These are made with the workloads. What backs a wish, such as volumes or devices, belongs here.
        self.others = [*self._volumes(), *self._autoscalers(), *self._budgets(), *self._bare_pods()]
        self.running = [each for each in self._of("CronJob") if dice.draws("running CronJob", 0.6)]

        # Pods that exist already were not made under these.
        self.edits = self._edits()
        self.rules = [*self._limit_ranges(), *self._quotas()]
        self.resized = [name_of(each) for each in self._of(*SCALABLE) if dice.draws("resized in place", 0.08)]
        self.costed = [name_of(each) for each in self._of("Deployment") if dice.draws("deletion cost", 0.3)]

        self.copies = self._copies()
        self.label, self.targets = self._targets() if self.kind not in ("release", "growth") else (None, [])
        self.loses_each = (
            self.kind in ("deletion", "outage") and not self.copies and dice.draws("--lose-each", 0.3)
        )
        self.deletes_emptydir = self.kind == "drain" and dice.draws("--delete-emptydir-data", 0.6)
        self.release = self._release() if self.kind == "release" else self._budgets_to_try()
        self.at_max = self.kind == "release" and dice.draws("--at-max", 0.2)
        self.through_snapshot = dice.draws("berth snapshot", 0.5)

    def _of(self, *kinds):
        return [each for each in self.workloads if each["kind"] in kinds]

    def _node(self, number):
        labels = {ZONE: "abc"[number % 3], "pool": self.dice.choice(("old", "old", "new"))}
        taints = ["dedicated"] if number > 2 and self.dice.draws("taint", 0.25) else []
        cpu = self.dice.choice((2, 4, 4, 6))
        return node(f"s{self.seed}-n{number}", cpu=cpu, labels=labels, taints=taints)

    def _workloads(self):
        room = sum(int(each["status"]["allocatable"]["cpu"]) for each in self.nodes) * 1000
        wanted = room * (self.dice.uniform(0.15, 0.55) + 0.35 * (self.kind == "growth"))
        workloads = []
        while wanted > 0 and len(workloads) < 7:
            workloads.append(self._make.any(f"app{len(workloads)}"))
            wanted -= size_of(workloads[-1]) * millicores(workloads[-1])
        return workloads

    def _volumes(self):
        """The claims that StatefulSets have already. Later ones are provisioned where their pods go."""
        for workload in self.workloads:
            first = self.dice.randrange(3)
            for ordinal in range(size_of(workload) if "volumeClaimTemplates" in workload["spec"] else 0):
                name, zone = f"data-{name_of(workload)}-{ordinal}", "abc"[(first + ordinal) % 3]
                disk = volume(f"{self.namespace}-{name}", STORAGE_CLASS, terms=[among(ZONE, zone)], of=name)
                its_claim = claim(name, STORAGE_CLASS, bound_to=name_of(disk))
                its_claim["metadata"]["namespace"] = disk["spec"]["claimRef"]["namespace"] = self.namespace
                yield from (disk, its_claim)

    def _autoscalers(self):
        return [
            self._make.autoscaler(each, size_of(each))
            for each in self._of(*SCALABLE)
            if self.dice.draws("autoscaler", 0.2)
        ]

    def _budgets(self):
        often = {"drain": 0.35, "outage": 0.3, "deletion": 0.3}.get(self.kind, 0.1)
        budgets = [
            self._make.budget(each) for each in self._of(*SCALABLE) if self.dice.draws("budget", often)
        ]
        jobs = [each for each in self._of("Job") if self.dice.draws("budget on a Job", often)]
        return budgets + list(map(self._make.budget, jobs))

    def _budgets_to_try(self):
        if self.kind != "drain" or not self.dice.draws("budget in -f", 0.25):
            return []
        return [self._make.budget(each) for each in self._of(*SCALABLE)[:2]]

    def _bare_pods(self):
        return (
            [pod("bare", namespace=self.namespace, cpu="300m")] if self.dice.draws("bare pod", 0.15) else []
        )

    def _edits(self):
        """Templates that have grown, while some or all of their pods have stayed as they were."""
        edits = []
        for each in self._of("StatefulSet"):
            if "updateStrategy" in each["spec"] and self.dice.draws("grown template", 0.7):
                edits.append(copy.deepcopy(each))
                scale_cpu(edits[-1], self.dice.choice((1.5, 2, 4)))
        return edits

    def _limit_ranges(self):
        if not self.dice.draws("LimitRange", 0.2):
            return []
        limit = {"type": "Container", "default": {"cpu": self.dice.choice(("1", "2", "3"))}}
        if self.dice.chance(0.4):
            limit["max"] = {"cpu": "3"}
        return [self._make.object("v1", "LimitRange", "defaults", {"limits": [limit]})]

    def _quotas(self):
        dice = self.dice
        if not dice.chance(0.45 if self.kind == "release" else 0.2):
            return []
        spec, covered = {}, self.workloads + self.agents
        if dice.draws("scoped quota", 0.4):
            scope = {"scopeName": "PriorityClass", "operator": "In", "values": ["high"]}
            spec["scopeSelector"] = {"matchExpressions": [scope]}
            covered = [each for each in covered if pod_spec_of(each).get("priorityClassName") == "high"]
        counts = [len(self.nodes) if each["kind"] == "DaemonSet" else size_of(each) for each in covered]
        slack = dice.choice((0.9, 1, 1.2, 1.5, 2.5))
        side = dice.feature_among(
            ("quota on requests", "quota on limits", "quota on pods"), (2, 2, 1)
        ).split()[-1]
        if side == "pods":
            entry = "pods" if "scopeSelector" in spec else dice.choice(("pods", "count/pods"))
            spec["hard"] = {entry: str(int(sum(counts) * slack) + dice.randint(0, 2))}
        else:
            used = sum(count * millicores(each, side) for count, each in zip(counts, covered, strict=True))
            spec["hard"] = {f"{side}.cpu": f"{int(used * slack) + dice.choice((0, 1000, 4000))}m"}
        return [self._make.object("v1", "ResourceQuota", "team", spec)]

    def _copies(self):
        """New nodes, by the name of the one that they are like."""
        if not self.dice.draws("added nodes", 1 if self.kind == "growth" else 0.2):
            return {}
        original, copies = self.dice.choice(self.nodes), []
        for number in range(self.dice.randint(1, 3 if self.kind == "growth" else 2)):
            copies.append(copy.deepcopy(original))
            metadata = copies[-1]["metadata"]
            metadata["name"] = metadata["labels"][HOST] = f"{name_of(original)}-new{number}"
        return {name_of(original): copies}

    def _targets(self):
        label = ZONE if self.dice.draws("a whole zone", 0.5 if self.kind == "outage" else 0.3) else HOST
        value = self.dice.choice(self.nodes)["metadata"]["labels"][label]
        return label, [name_of(each) for each in self.nodes if each["metadata"]["labels"][label] == value]

    def _release(self):
        dice, release = self.dice, []
        if dice.chance(0.25):
            release.append(self._make.agent(dice.choice(("logs", "metrics"))))
        # A Job's template can't change.
        present = {name_of(each): each for each in (*self._of(*SCALABLE, "CronJob"), *self.edits)}
        for name in dice.sample(sorted(present), min(len(present), dice.randint(1, 3))):
            release += self._next_version(copy.deepcopy(present[name]))
        for number in range(dice.choice((0, 0, 1, 1, 2)) if release else 1):
            release.append(new := self._make.any(f"new{number}"))
            if new["kind"] in SCALABLE and dice.draws("autoscaler in the release", 0.25):
                release.append(self._make.autoscaler(new, new["spec"].pop("replicas")))
        if dice.draws("bare pod in the release", 0.08):
            release.append(pod("debug", namespace=self.namespace, cpu="500m"))
        return release

    def _next_version(self, workload):
        dice, more = self.dice, []
        if workload["kind"] in SCALABLE:
            replicas = max(size_of(workload) + dice.choice((-1, -1, 0, 0, 0, 1, 2)), 0)
            scalers = [each for each in self.others if each["kind"] == "HorizontalPodAutoscaler"]
            if name_of(workload) not in map(name_of, scalers):
                workload["spec"]["replicas"] = replicas
            elif dice.draws("autoscaler in the release", 0.6):
                more.append(self._make.autoscaler(workload, max(replicas, 1)))
        if dice.draws("unchanged template", 0.3):
            return [workload, *more]
        dice.features.add("changed template")
        running_spec(workload)["template"]["metadata"]["annotations"] = {"release": "2"}
        scale_cpu(workload, dice.choice((0.5, 1, 1, 1.5, 2)))
        if "limits" not in resources_of(workload) and dice.draws("limits added", 0.4):
            resources_of(workload)["limits"] = {"cpu": f"{2 * millicores(workload)}m"}
        if "priorityClassName" not in pod_spec_of(workload) and dice.draws("priority raised", 0.15):
            pod_spec_of(workload)["priorityClassName"] = "high"
        return [workload, *more]
