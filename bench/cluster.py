"""A seeded cluster: mixed nodes with a cloud's names, ten DaemonSets, and workloads of skewed sizes.

fleet = Fleet(nodes=5000, pods=150_000)
fleet.nodes, fleet.daemon_sets            # dicts
for pod in fleet.pods: pod.json()         # as an API server returns it
"""

import itertools
import random
import uuid
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import NamedTuple

import orjson

from bench import shapes
from bench.shapes import Json

NODE_PREFIX = "gke-production-europe-west4-"
CAPACITY_TYPE = "karpenter.sh/capacity-type"
POOL = "cloud.google.com/gke-nodepool"
NAMESPACES = [f"team-{number:02}" for number in range(40)]
# Name, cpu, GiB, GPUs, and share of the nodes. The names are of one length, for `Identity`.
_POOLS = (
    ("general", 8, 32, 0, 30),
    ("service", 16, 64, 0, 30),
    ("compute", 32, 64, 0, 20),
    ("highmem", 32, 256, 0, 15),
    ("trainer", 64, 512, 8, 5),
)
# Name, millicores, MiB and host port.
_DAEMONS = (
    ("kube-proxy", 100, 128, None),
    ("cilium", 100, 256, 4244),
    ("fluent-bit", 100, 200, None),
    ("node-exporter", 50, 64, 9100),
    ("node-local-dns", 25, 32, 9253),
    ("csi-node", 20, 48, None),
    ("metadata-server", 100, 100, None),
    ("otel-agent", 100, 256, 4317),
    ("falco", 100, 512, None),
    ("node-problem-detector", 20, 64, None),
)
_SERVICES = ("checkout", "search-api", "ledger", "frontend", "recommender", "ingest-worker", "gateway")
_ALPHABET = "bcdfghjklmnpqrstvwxz2456789"
_PODS_A_WORKLOAD, _PODS_A_WAVE = 20, 3
_CREATED = int(datetime.fromisoformat(shapes.CREATED).timestamp())
# Every node keeps room for another pod, so kube-scheduler could offer any of them.
_FULLEST, _MOST_PODS = 0.65, 80


class Identity(NamedTuple):
    """All that tells one pod of a workload from another. Each part has a fixed length."""

    suffix: str
    uid: str
    node: str | None
    ip: str
    digest: str
    created: int = _CREATED  # in seconds since 1970


BLANK = Identity("yyyyy", "u" * 36, f"{NODE_PREFIX}{'n' * 21}", "10.255.255.255", "g" * 64)


@dataclass(eq=False)
class Workload:
    metadata: Json
    spec: Json

    @cached_property
    def running(self) -> bytes:
        """The JSON of its pod with the blank identity."""
        return orjson.dumps(shapes.pod(self.metadata, self.spec, **_blanks(BLANK.node)))

    @cached_property
    def pending(self) -> bytes:
        return orjson.dumps(shapes.pod(self.metadata, self.spec, **_blanks(None)))


class Pod(NamedTuple):
    workload: Workload
    identity: Identity

    @property
    def key(self) -> str:
        metadata = self.workload.metadata
        return f"{metadata['namespace']}/{metadata['generateName']}{self.identity.suffix}"

    def json(self) -> bytes:
        return self.fill(self.workload.running if self.identity.node else self.workload.pending)

    def fill(self, template: bytes) -> bytes:
        """No length changes, so `template` may be protobuf too."""
        *parts, created = self.identity
        for blank, value in zip(BLANK[:-1], parts, strict=True):
            if blank and value:
                template = template.replace(blank.encode(), value.encode())
        if created != _CREATED:
            spell = _as_text if template.startswith(b"{") else _as_protobuf
            template = template.replace(spell(_CREATED), spell(created))
        return template


class Fleet:
    """`pods` counts the DaemonSets' pods too, and there are never fewer than those."""

    def __init__(self, nodes: int, pods: int, seed: int = 1, daemon_sets: int = len(_DAEMONS)) -> None:
        self._random = random.Random(seed)
        self._serial = itertools.count()
        pools = self._random.choices(_POOLS, [pool[-1] for pool in _POOLS], k=nodes)
        self.nodes = [self._node(*pool[:-1]) for pool in pools]
        self.names: list[str] = [node["metadata"]["name"] for node in self.nodes]
        self.daemon_sets = [self.daemon_set(*daemon) for daemon in _DAEMONS[:daemon_sets]]
        daemons = [_daemon_workload(daemon_set) for daemon_set in self.daemon_sets]
        self.pods = [self.pod(daemon, name) for name in self.names for daemon in daemons]
        others = max(0, pods - len(self.pods))
        self.workloads = [self.workload() for _ in range(max(10, others // _PODS_A_WORKLOAD))]
        self.pods += self._place(others, [(cpu * 1000, gib * 1024) for _, cpu, gib, _, _ in pools])

    def objects(self) -> Iterator[Json]:
        yield from self.nodes
        yield from self.daemon_sets
        yield from (orjson.loads(pod.json()) for pod in self.pods)

    def age(self) -> None:
        """A DaemonSet's pod gets its node's second of creation, and the others are made three at a time."""
        made: Counter[Workload] = Counter()
        seconds: dict[object, int] = {}
        for at, (workload, identity) in enumerate(self.pods):
            is_daemon = workload.metadata["ownerReferences"][0]["kind"] == "DaemonSet"
            wave = identity.node if is_daemon else (workload, made[workload] // _PODS_A_WAVE)
            made[workload] += 1
            created = seconds.setdefault(wave, _CREATED - len(seconds))
            self.pods[at] = Pod(workload, identity._replace(created=created))

    def owners(self, old_revisions: int) -> Iterator[Json]:
        """Each workload's Service and ReplicaSet, and the older ones that its Deployment keeps."""
        replicas = Counter(pod.workload for pod in self.pods)
        for workload in self.workloads:
            namespace, labels = workload.metadata["namespace"], workload.metadata["labels"]
            yield shapes.service(namespace, labels["app"], self._uid())
            yield shapes.replica_set(workload.metadata, workload.spec, replicas[workload])
            for _ in range(old_revisions):
                revision = self._random.randbytes(5).hex()
                old = labels | {"pod-template-hash": revision}
                owned = _owned("ReplicaSet", f"{labels['app']}-{revision}", self._uid(), namespace, old)
                yield shapes.replica_set(workload.metadata | owned, workload.spec, 0)

    def pod(self, workload: Workload, node: str | None = None) -> Pod:
        """A pod that is unlike any before it."""
        ip = "10." + ".".join(str(self._random.randrange(100, 250)) for _ in range(3))
        digest = self._random.randbytes(32).hex()
        return Pod(workload, Identity(self._suffix(5), self._uid(), node, ip, digest))

    def daemon_set(self, name: str, millicores: int, mebibytes: int, port: int | None = None) -> Json:
        spec = shapes.pod_spec(
            [shapes.container(name, millicores, mebibytes, port)], [{"operator": "Exists"}]
        )
        return shapes.daemon_set(name, self._uid(), spec, len(self.nodes))

    def _uid(self) -> str:
        return str(uuid.UUID(int=self._random.getrandbits(128), version=4))

    def _suffix(self, length: int) -> str:
        # The factor shares no divisor with the base, so suffixes look random and don't repeat.
        number, base = next(self._serial) * 7_368_787, len(_ALPHABET)
        return "".join(_ALPHABET[number // base**place % base] for place in range(length))

    def _node(self, pool: str, cpu: int, gibibytes: int, gpus: int) -> Json:
        zone = f"europe-west4-{self._random.choice('abc')}"
        labels = {
            POOL: pool,
            CAPACITY_TYPE: self._random.choice(("spot", "spot", "on-demand")),
            "node.kubernetes.io/instance-type": f"n2-custom-{cpu}-{gibibytes * 1024}",
            "topology.kubernetes.io/region": "europe-west4",
            "topology.kubernetes.io/zone": zone,
        }
        group = random.Random(pool + zone).randbytes(4).hex()
        name = f"{NODE_PREFIX}{pool}-{group}-{self._suffix(4)}"
        return shapes.node(name, self._uid(), labels, cpu=cpu, gibibytes=gibibytes, gpus=gpus)

    def workload(self) -> Workload:
        """A Deployment's revision that is unlike any before it."""
        choose = self._random.choice
        app, revision = f"{choose(_SERVICES)}-{self._suffix(4)}", self._random.randbytes(5).hex()
        sizes = choose((50, 100, 200, 250, 500, 750)), choose((128, 256, 512, 768, 1024, 2048))
        containers = [shapes.container(app, *sizes)]
        if self._random.random() < 0.25:
            containers.append(shapes.container("istio-proxy", 100, 128))
        labels = {"app": app, "app.kubernetes.io/version": "1.24.3", "pod-template-hash": revision}
        metadata = _owned("ReplicaSet", f"{app}-{revision}", self._uid(), choose(NAMESPACES), labels)
        metadata["annotations"] = {"prometheus.io/scrape": "true", "prometheus.io/port": "8080"}
        return Workload(metadata, shapes.pod_spec(containers))

    def _place(self, count: int, sizes: list[tuple[int, int]]) -> Iterator[Pod]:
        room = [[cpu * _FULLEST, memory * _FULLEST, _MOST_PODS - len(_DAEMONS)] for cpu, memory in sizes]
        rows, by_cpu = range(len(sizes)), list(itertools.accumulate(cpu for cpu, _ in sizes))
        popularity = [min(self._random.paretovariate(1.2), 200) for _ in self.workloads]
        for workload in self._random.choices(self.workloads, popularity, k=count):
            requests = [each["resources"]["requests"] for each in workload.spec["containers"]]
            needs = [sum(int(each[key].rstrip("mMi")) for each in requests) for key in ("cpu", "memory")] + [
                1
            ]
            for _ in range(1000):
                (row,) = self._random.choices(rows, cum_weights=by_cpu)
                left = [free - need for free, need in zip(room[row], needs, strict=True)]
                if min(left) >= 0:
                    break
            else:
                raise ValueError(f"{len(sizes)} nodes have no room for {count} more pods")
            room[row] = left
            yield self.pod(workload, self.names[row])


def _blanks(node: str | None) -> Json:
    return {"suffix": BLANK.suffix, "uid": BLANK.uid, "node": node, "ip": BLANK.ip, "digest": BLANK.digest}


def _as_text(seconds: int) -> bytes:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ").encode()


def _as_protobuf(seconds: int) -> bytes:
    """The first field of a time, which has five bytes of seven bits."""
    return bytes([8, *(seconds >> shift & 127 | 128 for shift in range(0, 28, 7)), seconds >> 28])


def _daemon_workload(daemon_set: Json) -> Workload:
    name, uid = (daemon_set["metadata"][key] for key in ("name", "uid"))
    labels = {"app": name, "controller-revision-hash": uid[:8], "pod-template-generation": "1"}
    pinned = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [BLANK.node]}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [pinned]}}
    spec = daemon_set["spec"]["template"]["spec"] | {"affinity": {"nodeAffinity": required}}
    return Workload(_owned("DaemonSet", name, uid, "kube-system", labels), spec)


def _owned(kind: str, name: str, uid: str, namespace: str, labels: Json) -> Json:
    owner = {"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": uid}
    references = [owner | {"controller": True, "blockOwnerDeletion": True}]
    return {
        "generateName": f"{name}-",
        "namespace": namespace,
        "labels": labels,
        "ownerReferences": references,
    }
