"""A real control plane that holds a fleet, and the processes that the rows share."""

import gc
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from urllib.parse import urlencode

import orjson

from bench.cluster import BLANK, NAMESPACES, Fleet, Pod, Workload
from bench.shapes import Json
from bench.storage import Storage, field, fields
from bench.tools import Peer, control_plane_folder
from tests.harness import Berth, ControlPlane, objects, wait_until
from tests.harness.components import SHIPPED_CONFIG
from tests.harness.web import Endpoint

NEW_PODS = "arrivals"  # the namespace of the pods that the rows add
TIMEOUT_SECONDS = 900
SHIPPED_FLAGS = ["--scheduler-config", SHIPPED_CONFIG]
_MAGIC = b"k8s\0"
_BEGAN = time.monotonic()


def say(text: str) -> None:
    print(f"[{time.monotonic() - _BEGAN:4.0f} s] {text}", file=sys.stderr, flush=True)


def key_of(pod: Pod) -> str:
    return f"pods/{pod.key}"


class Stage(ExitStack):
    """Each part starts when it is first used."""

    def __init__(self, nodes: int, pods: int, daemon_sets: int = 10) -> None:
        super().__init__()
        self.fleet = Fleet(nodes, pods, daemon_sets=daemon_sets)
        self.fleet.age()
        gc.freeze()  # Or a collection in the client would be timed.
        self._protobuf: dict[Workload, bytes] = {}

    @property
    def is_small(self) -> bool:
        """Whether it is smaller than the cluster that the shipped set-up's targets are for."""
        return len(self.fleet.nodes) < 5000 or len(self.fleet.pods) < 50_000

    @cached_property
    def plane(self) -> ControlPlane:
        fleet, plane = self.fleet, self.enter_context(ControlPlane(control_plane_folder()))
        plane.api.create_all([objects.namespace(name) for name in (*NAMESPACES, NEW_PODS)])
        storage = Storage(plane.etcd.url)
        self.callback(storage.close)
        workloads = {pod.workload for pod in fleet.pods}.union(fleet.workloads)
        self._protobuf = _encode(plane, storage, workloads)
        plane.kill_api_server()
        storage.load((f"minions/{_name(node)}", orjson.dumps(node)) for node in fleet.nodes)
        storage.load(
            (f"daemonsets/kube-system/{_name(each)}", orjson.dumps(each)) for each in fleet.daemon_sets
        )
        storage.load(map(self.entry, fleet.pods))
        say(f"wrote {len(fleet.nodes):,} nodes and {len(fleet.pods):,} pods into etcd")
        plane.start_api_server()
        on_one_node = {"resourceVersion": "0", "fieldSelector": f"spec.nodeName={fleet.names[0]}"}
        cached = f"/api/v1/pods?{urlencode(on_one_node)}"
        wait_until(lambda: plane.api.endpoint.answers(cached), TIMEOUT_SECONDS, "the API server's cache")
        say("the API server is ready")
        return plane

    @cached_property
    def storage(self) -> Storage:
        storage = Storage(self.plane.etcd.url)
        self.callback(storage.close)
        return storage

    @cached_property
    def peer(self) -> Peer:
        return self.enter_context(Peer())

    @cached_property
    def berth(self) -> Berth:
        return self.enter_context(self.start_berth(self.plane.kubeconfig))

    def stop_berth(self) -> None:
        if berth := self.__dict__.pop("berth", None):
            berth.kill()

    def start_berth(self, kubeconfig: Path) -> Berth:
        berth = Berth(kubeconfig=kubeconfig, policy={}, flags=SHIPPED_FLAGS, wait=False)
        berth.wait_for(berth.ready, "to be ready", TIMEOUT_SECONDS)
        self.wait_for_pods(berth)
        assert berth.metric("berth_reservations") == 0, "Berth did not recognise the DaemonSets' pods"
        say("Berth is in sync")
        return berth

    def wait_for_pods(self, berth: Berth, arrivals: int = 0) -> None:
        expected = len(self.fleet.pods) + arrivals
        berth.wait_for(
            lambda: berth.metric("berth_pods") == expected and berth.ready(),
            f"to hold {expected} pods",
            TIMEOUT_SECONDS,
        )

    def catch_up(self) -> None:
        """Waits until Berth has seen every write. A count alone would be right before a backlog, too."""
        sentinel = self.fleet.pod(self.fleet.workloads[0], self.fleet.names[0])
        # Berth stops assuming the pod when the watch shows it bound.
        self.berth.filter(orjson.loads(sentinel.json()), self.fleet.names[:10])
        self.storage.put([self.entry(sentinel)])
        self.berth.wait_for(lambda: self.berth.metric("berth_claims") == 0, "to catch up")
        self.storage.delete([key_of(sentinel)])
        self.wait_for_pods(self.berth)

    def entry(self, pod: Pod) -> tuple[str, bytes]:
        """Its key and value in etcd."""
        template = pod.identity.node and self._protobuf.get(pod.workload)
        return key_of(pod), pod.fill(template) if template else pod.json()


@contextmanager
def in_sync(berth: Berth) -> Iterator[None]:
    """A stale Berth passes every node without looking, and timing that would flatter it."""
    names = ("berth_stale_answers_total", "berth_bad_requests_total", "berth_unreadable_objects_total")
    before = {name: berth.metric(name) for name in names}
    yield
    for name, count in before.items():
        assert berth.metric(name) == count, f"{name} rose during the measurement:\n{berth.tail()}"


@contextmanager
def choosing(berth: Berth, pods: int) -> Iterator[None]:
    """Berth must choose the node for this many pods meanwhile."""
    before = berth.metric("berth_chosen_nodes_total")
    with in_sync(berth):
        yield
    chosen = berth.metric("berth_chosen_nodes_total") - before
    assert chosen >= pods, f"Berth chose the node for {chosen:.0f} of {pods} pods:\n{berth.tail()}"


def set_policy(berth: Berth, policy: Json) -> None:
    if berth.policy_file.read_bytes() != orjson.dumps(policy):
        applied = berth.metric("berth_policy_reloads_total", result="applied")
        berth.write_policy(policy)
        berth.wait_for(
            lambda: berth.metric("berth_policy_reloads_total", result="applied") > applied, "to reload"
        )


def _name(body: Json) -> str:
    return body["metadata"]["name"]


def _encode(plane: ControlPlane, storage: Storage, workloads: Iterable[Workload]) -> dict[Workload, bytes]:
    """Has the API server turn each workload's blank pod into protobuf, as it would store it."""
    blanks = {key_of(Pod(workload, BLANK)): workload for workload in workloads}
    storage.put((key, workload.running) for key, workload in blanks.items())
    headers = {
        "Authorization": f"Bearer {plane.tokens['admin']}",
        "Accept": "application/vnd.kubernetes.protobuf",
    }
    endpoint = Endpoint(plane.port, plane.tls, headers)
    wait_until(lambda: endpoint.answers("/api/v1/pods?limit=1"), what="pods to be served")
    status, listed = endpoint.request("GET", "/api/v1/pods")
    assert status == 200, listed
    storage.delete(blanks)
    envelope, encoded = _MAGIC + field(1, field(1, b"v1") + field(2, b"Pod")), {}
    for item in fields(next(fields(listed.removeprefix(_MAGIC), 2)), 2):
        metadata = next(fields(item, 1))
        namespace, name = (next(fields(metadata, number)).decode() for number in (3, 1))
        encoded[blanks[f"pods/{namespace}/{name}"]] = envelope + field(2, item)
    assert len(encoded) == len(blanks)
    return encoded
