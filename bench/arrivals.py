"""New pods of each sort, and the extender that kube-scheduler calls for them.

One kube-scheduler serves every set-up in turn. It calls an extender only for the pods that name that
extender's managed resource. Each pod names one with an amount of zero, which changes no placement.
"""

import copy
import itertools
from collections.abc import Iterator
from enum import StrEnum

import orjson
import yaml

from bench.cluster import BLANK, Pod, Workload
from bench.shapes import Json
from bench.stage import NEW_PODS, Stage
from tests.harness.components import SHIPPED_CONFIG
from tests.harness.volumes import slow_claim

_OWNERLESS_WORKLOADS = 50
_SERIALS = itertools.count()  # The owners outlast their turns, so no name may come up twice.


class Sort(StrEnum):
    OWNERLESS = "ownerless"
    REPLICAS = "replicas"
    ANTI_AFFINITY = "anti-affinity"
    CLAIMS = "claims"


class SetUp(StrEnum):
    ALONE = "alone"
    BERTH = "berth"
    LIMIT = "limit"

    @property
    def resource(self) -> str:
        return f"example.com/{self}"


def config_for(urls: dict[SetUp, str]) -> Json:
    """The shipped configuration, with a copy of its extender for each URL."""
    config = yaml.safe_load(SHIPPED_CONFIG.read_text())
    (shipped,) = config["extenders"]
    config["extenders"] = [
        shipped | {"urlPrefix": url, "managedResources": [{"name": set_up.resource}]}
        for set_up, url in urls.items()
    ]
    return config


def newcomer(workload: Workload) -> Workload:
    """A copy to change, in the namespace for new pods."""
    return Workload(copy.deepcopy(workload.metadata) | {"namespace": NEW_PODS}, copy.deepcopy(workload.spec))


class Arrivals:
    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._workloads = itertools.cycle(stage.fleet.workloads)

    def prepare(self, sort: Sort, set_up: SetUp, count: int) -> list[Pod]:
        """Creates the pods' owner and their claims, but not the pods."""
        fleet = self._stage.fleet
        if sort is Sort.OWNERLESS:
            workloads = [self._workload(set_up) for _ in range(_OWNERLESS_WORKLOADS)]
            for each in workloads:
                del each.metadata["ownerReferences"]
            return list(map(fleet.pod, itertools.islice(itertools.cycle(workloads), count)))
        workload = self._workload(set_up)
        self._create_owner(workload, "StatefulSet" if sort is Sort.CLAIMS else "ReplicaSet")
        if sort is Sort.CLAIMS:
            return list(self._stateful_pods(workload, count))
        if sort is Sort.ANTI_AFFINITY:
            workload.spec["affinity"] = _apart_by_host(workload.metadata["labels"]["app"])
        return [fleet.pod(workload) for _ in range(count)]

    def _workload(self, set_up: SetUp) -> Workload:
        workload = newcomer(next(self._workloads))
        for amounts in workload.spec["containers"][0]["resources"].values():
            amounts[set_up.resource] = "0"
        return workload

    def _create_owner(self, workload: Workload, kind: str) -> None:
        metadata, (owner,) = workload.metadata, workload.metadata["ownerReferences"]
        app = metadata["labels"]["app"] = f"{metadata['labels']['app']}-{next(_SERIALS)}"
        metadata["generateName"] = f"{app}-"
        owner |= {"kind": kind, "name": app}
        keys = ["app"] if kind == "StatefulSet" else ["app", "pod-template-hash"]
        labels = {key: metadata["labels"][key] for key in keys}
        template = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "a", "image": "a"}]}}
        spec = {"selector": {"matchLabels": labels}, "template": template}
        spec |= {"serviceName": app} if kind == "StatefulSet" else {}
        body = {"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": app, "namespace": NEW_PODS}}
        owner["uid"] = self._stage.plane.api.create(body | {"spec": spec})["metadata"]["uid"]

    def _stateful_pods(self, workload: Workload, count: int) -> Iterator[Pod]:
        """Each has its own name in its labels, and its own claim, which waits for its first consumer."""
        prefix, labels = workload.metadata["generateName"], workload.metadata["labels"]
        name = prefix + BLANK.suffix
        labels["controller-revision-hash"] = prefix + labels.pop("pod-template-hash")
        labels |= {"statefulset.kubernetes.io/pod-name": name, "apps.kubernetes.io/pod-index": BLANK.suffix}
        volume = {"name": "data", "persistentVolumeClaim": {"claimName": f"data-{name}"}}
        workload.spec |= {"hostname": name, "subdomain": labels["app"], "volumes": [volume]}
        first = 10 ** (len(BLANK.suffix) - 1)  # A pod's suffix has a fixed length.
        ordinals = list(map(str, range(first, first + count)))
        self._stage.storage.put(_claim_entry(f"data-{prefix}{each}") for each in ordinals)
        for ordinal in ordinals:
            yield Pod(workload, self._stage.fleet.pod(workload).identity._replace(suffix=ordinal))


def _claim_entry(name: str) -> tuple[str, bytes]:
    claim = slow_claim(name, NEW_PODS)
    claim["metadata"]["uid"] = name
    return f"persistentvolumeclaims/{NEW_PODS}/{name}", orjson.dumps(claim)


def _apart_by_host(app: str) -> Json:
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": app}}}
    preferred = [{"weight": 100, "podAffinityTerm": term}]
    return {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}}
