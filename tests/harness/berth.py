"""Runs `berth serve` as a real process, and calls it as kube-scheduler does."""

import os
import shlex
import sys
from pathlib import Path

import orjson
from prometheus_client.parser import text_string_to_metric_families

from tests.harness.client import HttpError
from tests.harness.processes import Process, free_port, scratch_folder
from tests.harness.web import Endpoint

BERTH = Path(os.environ.get("BERTH_EXECUTABLE") or Path(sys.executable).with_name("berth"))
SERVE_FLAGS = shlex.split(os.environ.get("BERTH_SERVE_FLAGS", ""))


class Berth(Process):
    """`snapshot` is a file or a list of objects, and `policy` a file or a dict."""

    def __init__(self, *, kubeconfig=None, snapshot=None, policy=None, flags=(), env=None, wait=True):
        assert kubeconfig or snapshot is not None, "without a source, Berth would use your own cluster"
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.endpoint = Endpoint(self.port)
        folder = scratch_folder("berth")
        self.policy_file = policy if isinstance(policy, Path) else folder / "policy.json"
        command = [BERTH, "serve", "--listen", f"127.0.0.1:{self.port}", *SERVE_FLAGS, *flags]
        if isinstance(policy, dict):
            self.write_policy(policy)
        if policy is not None:
            command += ["--policy", self.policy_file]
        if isinstance(snapshot, list):
            items, snapshot = snapshot, folder / "snapshot.json"
            snapshot.write_bytes(orjson.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
        command += ["--snapshot", snapshot] if snapshot else ["--kubeconfig", kubeconfig]
        super().__init__("berth", command, env)
        if wait:
            self.wait_until_ready()

    def ready(self):
        return self.endpoint.answers("/readyz")

    def wait_until_ready(self):
        self.wait_for(self.ready, "to be ready")

    def wait_until_listening(self):
        self.wait_for(lambda: self.endpoint.answers("/healthz"), "to listen")

    def restart(self):
        self.kill()
        self.start()
        self.wait_until_ready()

    def write_policy(self, policy):
        draft = self.policy_file.with_suffix(".new")
        draft.write_bytes(orjson.dumps(policy))
        draft.replace(self.policy_file)

    def get(self, path):
        return self._json("GET", path)

    def post(self, path, body):
        return self._json("POST", path, orjson.dumps(body))

    def nodes(self):
        """/v1/nodes, by name."""
        return {item["name"]: item for item in self.get("/v1/nodes")["items"]}

    def filter(self, pod, nodes):
        """Returns the whole reply. `nodes` are names, or whole nodes for the other wire form."""
        return self.post("/filter", _arguments(pod, nodes))

    def prioritize(self, pod, nodes):
        """Returns scores by node name."""
        return {entry["Host"]: entry["Score"] for entry in self.post("/prioritize", _arguments(pod, nodes))}

    def preempt(self, pod, victims):
        """Takes and returns the victims' UIDs by node name."""
        offered = {
            node: {"Pods": [{"UID": uid} for uid in uids], "NumPDBViolations": 0}
            for node, uids in victims.items()
        }
        reply = self.post(
            "/preempt", {"Pod": pod, "NodeNameToVictims": None, "NodeNameToMetaVictims": offered}
        )
        kept = reply["NodeNameToMetaVictims"] or {}
        return {node: [victim["UID"] for victim in entry["Pods"] or ()] for node, entry in kept.items()}

    def metrics(self, prefix=""):
        """Every sample whose name starts like this, each with `name`, `labels` and `value`."""
        lines = self.endpoint.request("GET", "/metrics")[1].decode().splitlines(keepends=True)
        text = "".join(line for line in lines if line.startswith(prefix))
        return [sample for family in text_string_to_metric_families(text) for sample in family.samples]

    def metric(self, name, **labels):
        """The sum of the samples that have this name and these labels."""
        named = (sample for sample in self.metrics(name) if sample.name == name)
        return sum(sample.value for sample in named if labels.items() <= sample.labels.items())

    def _json(self, method, path, body=None):
        status, reply = self.endpoint.request(method, path, body)
        if status != 200:
            raise HttpError(status, reply.decode())
        return orjson.loads(reply)


def _arguments(pod, nodes):
    nodes = list(nodes)
    if nodes and isinstance(nodes[0], dict):
        return {"Pod": pod, "Nodes": {"metadata": {}, "items": nodes}, "NodeNames": None}
    return {"Pod": pod, "Nodes": None, "NodeNames": nodes}
