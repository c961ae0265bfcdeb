"""A real control plane with `berth control` under the shipped role. The test plays kubelets and storage."""

import subprocess
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

import orjson
from prometheus_client.parser import text_string_to_metric_families

from extender.controllers.canary.manifests import VISIT
from tests.harness import Process, Proxy, free_port, wait_until
from tests.harness.berth import BERTH
from tests.harness.objects import namespace, node
from tests.harness.web import Endpoint

DEPLOY = Path(__file__).parents[3] / "deploy"
ZONE = "topology.kubernetes.io/zone"
HOME = "canaries"
CONTROLLERS = ("statefulset", "disruption", "garbagecollector", "pvc-protection", "persistentvolume-binder")


def canary_set(name="smoke", **spec):
    metadata = {"name": name, "namespace": HOME}
    return {"apiVersion": "berth.internal/v1alpha1", "kind": "CanarySet", "metadata": metadata, "spec": spec}


def zoned(name, **options):
    """A node in the zone that its first letter names."""
    return node(name, labels={ZONE: name[0], **options.pop("labels", {})}, **options)


def is_up(pod):
    conditions = pod["status"].get("conditions", ())
    ready = any(each["type"] == "Ready" and each["status"] == "True" for each in conditions)
    return ready and "deletionTimestamp" not in pod["metadata"]


class Stage(ExitStack):
    def __init__(self, plane):
        super().__init__()
        self.plane, self.api = plane, plane.api
        self.api.apply((DEPLOY / "crds/canarysets.yaml").read_text())
        self.api.create(namespace(HOME, {"pod-security.kubernetes.io/enforce": "restricted"}))
        self._began = self.api.request("GET", self.api.path("pods"))["metadata"]["resourceVersion"]
        self._stopped = threading.Event()

    def start(self, *, broken=()):
        for file in ("host.yaml", "canary.yaml"):
            self.api.apply((DEPLOY / "control" / file).read_text())
        token = self.plane.service_account_token("berth-control", "berth-system")
        self.proxy = self.enter_context(Proxy(self.plane, token))
        self.endpoint = Endpoint(port := free_port())
        self.kubelet = self.plane.start_kubelet(ignored_nodes=broken)
        self.pod_events = []
        threading.Thread(target=self._record_pods, daemon=True).start()
        provisioner = threading.Thread(target=self._provision)
        provisioner.start()
        self.callback(provisioner.join)
        self.callback(self._stopped.set)
        command = [BERTH, "control", "--kubeconfig", self.proxy.kubeconfig]
        self.control = self.enter_context(
            Process("control", [*command, f"--metrics-listen=127.0.0.1:{port}"])
        )
        self.plane.start_scheduler()
        self.controllers = self.plane.start_controllers(*CONTROLLERS)

    def add_storage_class(self, name, topology=ZONE):
        """Its volumes can be reached from the nodes that share the first node's `topology` label."""
        self.api.create(
            {
                "kind": "StorageClass",
                "metadata": {"name": name},
                "provisioner": "example.com/disks",
                "volumeBindingMode": "WaitForFirstConsumer",
                "parameters": {"topology": topology},
            }
        )

    def status(self, name="smoke"):
        return self.api.get("canarysets", name, HOME).get("status", {})

    def until(self, holds, name="smoke"):
        def reached():
            assert self.control.running
            status = self.status(name)
            return status if status and holds(status) else None

        return wait_until(reached, what=lambda: f"another status than {self.status(name)}")

    def edit(self, name="smoke", **spec):
        return self.api.patch("canarysets", name, {"spec": spec}, HOME)["metadata"]["generation"]

    def pause(self, name="smoke"):
        """Stops the moves, and returns the status once every member is Ready."""
        generation = self.edit(name, periodSeconds=3600)
        return self.until(
            lambda status: (
                status["observedGeneration"] == generation
                and all(member["phase"] in ("Ready", "Unplaced") for member in status["members"])
            ),
            name,
        )

    def hurry(self):
        """Makes one move due, as if a period had passed."""
        self.api.set_status("canarysets", "smoke", {"tour": {"movedAt": "2000-01-01T00:00:00Z"}}, HOME)

    def kubectl(self, *words):
        command = [self.plane.binaries / "kubectl", "--kubeconfig", self.plane.kubeconfig, "-n", HOME]
        command += ["--cache-dir", self.plane.folder / "kubectl", *words]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    def names(self, resource):
        return sorted(item["metadata"]["name"] for item in self.api.list(resource, HOME))

    def events(self, reason, kind="CanarySet"):
        return self.api.list("events", fields=f"reason={reason},involvedObject.kind={kind}")

    def writes(self):
        return [seen for seen in self.proxy.requests if seen.method != "GET" and "/leases" not in seen.path]

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.endpoint.request("GET", "/metrics")[1].decode())
        samples = (sample for family in families for sample in family.samples if sample.name == name)
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

    def visits(self):
        """The node of each pod that became Ready, in the order of the moves."""
        ready = [pod for _, pod in self.history() if is_up(pod)]
        nodes = {int(pod["metadata"]["annotations"][VISIT]): pod["spec"]["nodeName"] for pod in ready}
        return [nodes[visit] for visit in sorted(nodes)]

    def history(self):
        return list(self.pod_events)

    def fewest_up(self, members):
        """The fewest members that were ever up at once, since all of them first were."""
        up, counts = {}, []
        for change, pod in self.history():
            up[pod["metadata"]["uid"]] = change != "DELETED" and is_up(pod)
            counts.append(sum(up.values()))
        return min(counts[counts.index(members) :])

    def _record_pods(self):
        path = f"{self.api.path('pods', namespace=HOME)}?watch=true&resourceVersion={self._began}"
        with suppress(OSError):
            for line in self.api.endpoint.lines(path):
                if self._stopped.is_set():
                    return
                event = orjson.loads(line)
                self.pod_events.append((event["type"], event["object"]))

    def _provision(self):
        served = set()
        while not self._stopped.wait(0.05):
            for claim in self.api.list("persistentvolumeclaims", HOME):
                metadata = claim["metadata"]
                chosen = metadata.get("annotations", {}).get("volume.kubernetes.io/selected-node")
                if chosen and metadata["uid"] not in served:
                    served.add(metadata["uid"])
                    self._make_volume(claim, chosen)

    def _make_volume(self, claim, node_name):
        metadata, spec = claim["metadata"], claim["spec"]
        key = self.api.get("storageclasses", spec["storageClassName"])["parameters"]["topology"]
        value = self.api.get("nodes", node_name)["metadata"]["labels"][key]
        reach = {"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]}
        volume = {
            "capacity": spec["resources"]["requests"],
            "accessModes": spec["accessModes"],
            "storageClassName": spec["storageClassName"],
            "csi": {"driver": "example.com", "volumeHandle": metadata["uid"]},
            "claimRef": {field: metadata[field] for field in ("namespace", "name", "uid")},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [reach]}},
        }
        self.api.create({"kind": "PersistentVolume", "metadata": {"name": metadata["uid"]}, "spec": volume})
