"""The cluster of `--demo`: a shop and two teams that share GPUs, with a few things wrong."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import Any

from extender.cli.inputs.source import Source
from extender.config.saving import Header, snapshot_text
from extender.model.configmap import POLICY_KEY, POLICY_LABEL
from extender.model.decoding import encode
from extender.model.errors import InputError
from extender.model.kinds import Kind

Object = dict[str, Any]
_POOL, _GPU = "eks.amazonaws.com/nodegroup", "nvidia.com/gpu"
_TAKEN, _EARLIER, _LATELY = "2026-03-02T09:30:00Z", "2026-03-01T08:00:00Z", "2026-03-02T09:{:02}:00Z"
# Each pool has its number of nodes, their type, cores, GiB and GPUs, and the price of an hour.
_POOLS = {
    "apps": (12, "standard-8", 8, 32, 0, 0.38),
    "data": (6, "highmem-8", 8, 64, 0, 0.52),
    "gpu": (6, "gpu-32", 32, 128, 4, 4.1),
}
# Amounts are millicores and MiB.
_DAEMON_SETS = {"cilium": (300, 512), "node-exporter": (100, 128), "fluent-bit": (300, 384)}
_DEPLOYMENTS = {
    "shop/search": (6, 1500, 4096),
    "shop/api": (9, 1000, 2048),
    "shop/checkout": (6, 750, 1536),
    "shop/frontend": (12, 500, 768),
    "payments/gateway": (6, 500, 1024),
    "shop/cart": (8, 400, 1024),
    "payments/ledger": (3, 600, 2048),
    "shop/images": (10, 250, 512),
    "shop/mail": (4, 200, 256),
}
_STATEFUL_SETS = {
    "data/postgres": (3, 5000, 49152),
    "data/kafka": (3, 3500, 24576),
    "data/redis": (3, 1500, 16384),
}
# Each Job has its queue, its pods, the GPUs of each, and whether it has started.
_JOBS = {
    "research/pretrain": ("research", 3, 4, True),
    "research/ablation": ("research", 3, 1, True),
    "product/ranker": ("product", 3, 2, True),
    "product/embeddings": ("product", 1, 1, True),
    "research/sweep": ("research", 1, 2, False),
    "product/finetune": ("product", 2, 2, False),
}
_POLICY = {
    "queues": {
        "root.ml": {"max": {_GPU: 24}},
        "root.ml.research": {"guaranteed": {_GPU: 12}, "max": {_GPU: 16}},
        "root.ml.product": {"guaranteed": {_GPU: 8}, "max": {_GPU: 16}},
    }
}
_JUST_JOINED, _CORDONED, _FULL = "apps-12", "apps-11", "apps-04"


@contextmanager
def sample_files(source: Source) -> Iterator[tuple[Source, Path]]:
    """Yields the source with the cluster as its snapshot, and a price file. Commands can read both."""
    if source.snapshot or source.kubeconfig or source.context:
        raise InputError("--demo can't be used with --snapshot, --kubeconfig or --context")
    with TemporaryDirectory(prefix="berth-") as folder:
        snapshot, prices = Path(folder, "demo.json"), Path(folder, "prices.json")
        snapshot.write_bytes(
            b"".join(snapshot_text(Header(taken=_TAKEN, minor_version=34), _Sample().objects()))
        )
        prices.write_bytes(
            encode({"instanceTypes": {each[1]: {"hourly": each[-1]} for each in _POOLS.values()}})
        )
        yield replace(source, snapshot=[snapshot]), prices


class _Sample:
    def __init__(self) -> None:
        self._random = Random(4)
        self._objects: dict[Kind, list[bytes]] = {kind: [] for kind in Kind}
        self._free: dict[str, list[int]] = {}  # millicores, MiB and GPUs

    def objects(self) -> dict[Kind, list[bytes]]:
        for name in ("kube-system", "shop", "payments", "data", "research", "product"):
            self._add(Kind.NAMESPACE, name)
        published = {"labels": {POLICY_LABEL: "true"}}
        policy = {POLICY_KEY: encode(_POLICY).decode()}
        self._add(Kind.CONFIG_MAP, "kube-system/berth-policy", published, data=policy)
        self._nodes()
        self._daemon_sets()
        self._deployment("shop/recommender", 4, 1850, 5120, on=_FULL)
        for key, size in _DEPLOYMENTS.items():
            self._deployment(key, *size)
        self._deployment("shop/reviews", 2, 500, 512, pool="app")
        self._deployment("data/indexer", 1, 3000, 12288, pool="data", waits=True)
        self._stateful_sets()
        self._jobs()
        return self._objects

    def _add(self, kind: Kind, key: str, metadata: Object | None = None, **parts: Object) -> list[Object]:
        """Returns the `ownerReferences` of what it controls."""
        namespace, _, name = key.rpartition("/")
        head = {"apiVersion": kind.served.api_version, "kind": kind.api_kind}
        named = {"name": name, "uid": f"{kind.value}/{key}"}
        own = named | {"namespace": namespace or None, "creationTimestamp": _EARLIER} | (metadata or {})
        self._objects[kind].append(encode(head | {"metadata": own} | parts))
        return [head | named | {"controller": True}]

    def _nodes(self) -> None:
        for pool, (count, kind, cores, gibibytes, gpus, _) in _POOLS.items():
            for index in range(count):
                name = f"{pool}-{index + 1:02}"
                labels = {
                    _POOL: pool,
                    "kubernetes.io/hostname": name,
                    "node.kubernetes.io/instance-type": kind,
                }
                labels["topology.kubernetes.io/zone"] = f"eu-west-1{'abc'[index % 3]}"
                room = {"cpu": cores, "memory": f"{gibibytes}Gi", "pods": 58} | ({_GPU: gpus} if gpus else {})
                status = {"capacity": room, "conditions": [{"type": "Ready", "status": "True"}]}
                spec = {"unschedulable": name == _CORDONED}
                self._add(Kind.NODE, name, {"labels": labels}, spec=spec, status=status)
                self._free[name] = [cores * 1000, gibibytes * 1024, gpus]

    def _daemon_sets(self) -> None:
        for name, size in _DAEMON_SETS.items():
            template = _template(name, *size)
            template["spec"]["tolerations"] = [{"operator": "Exists"}]
            owner = self._add(Kind.DAEMON_SET, f"kube-system/{name}", spec=_selecting(template))
            for node in self._free:
                term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
                required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
                pinned = template | {"spec": template["spec"] | {"affinity": {"nodeAffinity": required}}}
                if node != _JUST_JOINED:
                    is_starved = (name, node) == ("fluent-bit", _FULL)
                    key = f"kube-system/{name}-{self._suffix()}"
                    self._pod(key, pinned, owner, None if is_starved else node, (*size, 0))

    def _deployment(
        self, key: str, replicas: int, *size: int, pool: str = "apps", on: str = "", waits: bool = False
    ) -> None:
        template, digest = _template(key.partition("/")[2], *size, pool=pool), self._suffix()
        spec = _selecting(template) | {"replicas": replicas}
        if pool == "apps":
            self._budget(key, spec)
        owner = self._add(Kind.DEPLOYMENT, key, spec=spec | {"strategy": {"type": "RollingUpdate"}})
        template["metadata"]["labels"]["pod-template-hash"] = digest
        owner = self._add(Kind.REPLICA_SET, f"{key}-{digest}", {"ownerReferences": owner}, spec=spec)
        for _ in range(replicas):
            nodes = [] if waits else self._with_room(pool, (*size, 0))
            node = on or (self._random.choice(nodes) if nodes else None)
            self._pod(f"{key}-{digest}-{self._suffix()}", template, owner, node, (*size, 0))

    def _budget(self, key: str, workload: Object) -> None:
        pods, spec = workload["replicas"], {"selector": workload["selector"], "maxUnavailable": 1}
        status = {"expectedPods": pods, "currentHealthy": pods, "desiredHealthy": pods - 1}
        self._add(Kind.DISRUPTION_BUDGET, key, spec=spec, status=status | {"disruptionsAllowed": 1})

    def _stateful_sets(self) -> None:
        for key, (replicas, *size) in _STATEFUL_SETS.items():
            template = _template(key.partition("/")[2], *size, pool="data")
            spec = _selecting(template) | {"replicas": replicas}
            self._budget(key, spec)
            owner = self._add(Kind.STATEFUL_SET, key, spec=spec)
            first = 1 if key == "data/postgres" else 4  # The database has its nodes to itself.
            for index in range(replicas):
                self._pod(f"{key}-{index}", template, owner, f"data-{first + index:02}", (*size, 0))

    def _jobs(self) -> None:
        for key, (queue, pods, gpus, has_started) in _JOBS.items():
            size = 6000 * gpus, 24576 * gpus, gpus
            template = _template(key.partition("/")[2], *size, pool="gpu")
            template["metadata"]["labels"]["queue"] = f"ml.{queue}"
            template["metadata"]["annotations"] = {"berth.internal/gang-size": str(pods)}
            template["spec"]["restartPolicy"] = "Never"
            spec = {"parallelism": pods, "completions": pods, "backoffLimit": 6, "template": template}
            owner = self._add(Kind.JOB, key, spec=spec, status={"active": pods})
            for _ in range(pods):
                node = self._with_room("gpu", size)[0] if has_started else None
                self._pod(f"{key}-{self._suffix()}", template, owner, node, size)

    def _with_room(self, pool: str, size: tuple[int, ...]) -> list[str]:
        return [
            name
            for name, free in self._free.items()
            if name.startswith(f"{pool}-") and name not in (_JUST_JOINED, _FULL)
            if all(map(int.__le__, size, free))
        ]

    def _pod(
        self, key: str, template: Object, owner: list[Object], node: str | None, size: tuple[int, ...]
    ) -> None:
        metadata = template["metadata"] | {"ownerReferences": owner}
        if node:
            self._free[node] = [free - amount for free, amount in zip(self._free[node], size, strict=True)]
            status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
        else:
            metadata["creationTimestamp"] = _LATELY.format(self._random.randrange(25))
            refused = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
            status = {"phase": "Pending", "conditions": [refused]}
        self._add(Kind.POD, key, metadata, spec=template["spec"] | {"nodeName": node}, status=status)

    def _suffix(self) -> str:
        return "".join(self._random.choices("bcdfghjklmnpqrstvwxz2456789", k=5))


def _template(
    name: str, millicores: int, mebibytes: int, gpus: int = 0, *, pool: str | None = None
) -> Object:
    devices = {_GPU: gpus} if gpus else {}
    requests = {"cpu": f"{millicores}m", "memory": f"{mebibytes}Mi"} | devices
    container = {"name": name, "image": name, "resources": {"requests": requests, "limits": devices}}
    spec = {"containers": [container], "nodeSelector": {_POOL: pool} if pool else {}}
    return {"metadata": {"labels": {"app": name}}, "spec": spec}


def _selecting(template: Object) -> Object:
    return {"selector": {"matchLabels": template["metadata"]["labels"]}, "template": template}
