"""A real control plane on which pods are moved, and a record of how many of them were ready."""

import threading
import time
from contextlib import suppress

import orjson

from tests.controllers.control import ROLES
from tests.disruption.clusters import agent, worker
from tests.harness import HttpError, Process, Proxy, wait_until
from tests.harness.berth import BERTH
from tests.harness.objects import deployment, node

CONTROLLERS = ("daemonset", "deployment", "replicaset", "statefulset", "disruption", "resourcequota")


def is_ready(pod):
    conditions = pod["status"].get("conditions", ())
    is_up = any((each["type"], each["status"]) == ("Ready", "True") for each in conditions)
    return is_up and "deletionTimestamp" not in pod["metadata"]


class Stage:
    controllers = CONTROLLERS

    def __init__(self, plane, stack, sidecar_url=None):
        self.plane, self.api, self._stack = plane, plane.api, stack
        plane.start_scheduler(sidecar_url, podMaxBackoffSeconds=1)
        plane.start_controllers(*self.controllers)
        self.kubelet = plane.start_kubelet()
        for role in ("host.yaml", "make-room.yaml"):
            self.api.apply((ROLES / role).read_text())
        token = plane.service_account_token("berth-control", "berth-system")
        self.proxy = stack.enter_context(Proxy(plane, token))

    def deploy(self, name="web", replicas=1, spec=None, **options):
        made = deployment(name, replicas=replicas, **options)
        made["spec"] |= spec or {}
        self.api.create(made)
        wait_until(lambda: sum(map(is_ready, self.pods(name))) == replicas, what=name)

    def fill(self, replicas=1, cpu="3500m", spare=("spare",), **options):
        """The Deployment fills n0, and a DaemonSet's pod waits there."""
        self.api.create(worker("n0"))
        self.deploy(replicas=replicas, cpu=cpu, **options)
        self.api.create_all(node(name, cpu="16") for name in spare)
        self.starve("n0")

    def starve(self, *nodes, cpu="3"):
        self.api.create(agent(cpu=cpu))
        wait_until(
            lambda: sum(bool(each["status"].get("conditions")) for each in self.pods("agent")) == len(nodes)
        )

    def guard(self, app="web", **spec):
        """Adds a disruption budget."""
        selector = {"selector": {"matchLabels": {"app": app}}}
        kind = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget"}
        self.api.create(kind | {"metadata": {"name": app}, "spec": selector | spec})
        wait_until(lambda: self.api.get("poddisruptionbudgets", app)["status"].get("expectedPods"))

    def pods(self, app="web"):
        return self.api.list("pods", labels=f"app={app}")

    def nodes_of(self, app="web"):
        return sorted(each["spec"].get("nodeName", "") for each in self.pods(app))

    def uids(self, app="web"):
        return {each["metadata"]["uid"] for each in self.pods(app)}

    def released(self, app="web"):
        return [each for each in self.pods(app) if "pod-template-hash" not in each["metadata"]["labels"]]

    def cordoned(self):
        nodes = self.api.list("nodes")
        return sorted(each["metadata"]["name"] for each in nodes if each["spec"].get("unschedulable"))

    def count_pods(self, app="web"):
        """Returns a list that grows with every event: how many pods were ready, and how many ran."""
        path = f"/api/v1/pods?labelSelector=app%3D{app}"
        listed = self.api.request("GET", path)
        pods, counts = {each["metadata"]["uid"]: each for each in listed["items"]}, []

        def watch():
            version = listed["metadata"]["resourceVersion"]
            with suppress(OSError, HttpError, KeyError):
                for line in self.api.endpoint.lines(f"{path}&watch=true&resourceVersion={version}"):
                    event = orjson.loads(line)
                    pods[event["object"]["metadata"]["uid"]] = event["object"]
                    if event["type"] == "DELETED":
                        del pods[event["object"]["metadata"]["uid"]]
                    running = sum("deletionTimestamp" not in each["metadata"] for each in pods.values())
                    counts.append((sum(map(is_ready, pods.values())), running))

        threading.Thread(target=watch, daemon=True).start()
        return counts

    def keep_doing(self, action):
        stopped = threading.Event()

        def repeat():
            while not stopped.is_set():
                with suppress(OSError, HttpError):
                    action()
                time.sleep(0.1)

        thread = threading.Thread(target=repeat, daemon=True)
        thread.start()
        self._stack.callback(thread.join)
        self._stack.callback(stopped.set)

    def start(self, *flags):
        policy = self.proxy.kubeconfig.with_name("default-policy.yaml")
        policy.write_text("{}")
        command = [BERTH, "make-room", "--apply", "--kubeconfig", self.proxy.kubeconfig, "--policy", policy]
        return self._stack.enter_context(Process("make-room", [*command, *flags]))

    def apply(self, *flags, code=0):
        run = self.start(*flags)
        assert run.wait(120) == code, run.log()
        return run.log()
