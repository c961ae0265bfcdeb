"""Three member clusters, the first of which is also the host. Berth reaches them under the shipped roles."""

from contextlib import ExitStack
from pathlib import Path

import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.harness import Process, Proxy, free_port, wait_until
from tests.harness.berth import BERTH
from tests.harness.objects import deployment, namespace, node
from tests.harness.web import Endpoint

DEPLOY = Path(__file__).parents[3] / "deploy"
PREFERENCE = "ReplicaSchedulingPreference"


def preference(total=12, *, name="web", kind="Deployment", rebalance=False, **clusters):
    """`clusters` are weights or whole entries. Each replica asks for one cpu."""
    spec = deployment(name, cpu="1")["spec"]
    del spec["replicas"]
    return {
        "apiVersion": "berth.internal/v1alpha1",
        "kind": PREFERENCE,
        "metadata": {"name": name},
        "spec": {
            "targetKind": kind,
            "totalReplicas": total,
            "rebalance": rebalance,
            "clusters": entries(**clusters),
            "template": {"spec": spec},
        },
    }


def entries(**clusters):
    return {name: {"weight": each} if isinstance(each, int) else each for name, each in clusters.items()}


def unschedulable_since(moment):
    condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    return {"conditions": [condition | {"lastTransitionTime": moment.strftime("%Y-%m-%dT%H:%M:%SZ")}]}


class Control(Process):
    def __init__(self, kubeconfig, members, timeout):
        port = free_port()
        self.endpoint = Endpoint(port)
        flags = ["--kubeconfig", kubeconfig, "--members", members, "--member-timeout", timeout]
        super().__init__("control", [BERTH, "control", *flags, "--metrics-listen", f"127.0.0.1:{port}"])

    def wait_until_ready(self):
        self.wait_for(lambda: self.endpoint.answers("/readyz"), "to be ready")

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.endpoint.request("GET", "/metrics")[1].decode())
        samples = (sample for family in families for sample in family.samples if sample.name == name)
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


def install(planes):
    host = planes["a"].api
    host.apply((DEPLOY / "crds" / "replicaschedulingpreferences.yaml").read_text())
    host.apply((DEPLOY / "control" / "host.yaml").read_text())
    for plane in planes.values():
        plane.api.apply((DEPLOY / "control" / "member.yaml").read_text())


class Fleet(ExitStack):
    """One test's namespace, nodes, proxies and controllers. Each member starts with room for 40 replicas."""

    def __init__(self, planes, name):
        super().__init__()
        self.planes, self.namespace = planes, name
        self.apis = {member: plane.api for member, plane in planes.items()}
        self.host = self.apis["a"]
        self.proxies = {}
        self.callback(self._clean)
        members = {"clusters": [], "users": [], "contexts": []}
        for member, plane in planes.items():
            plane.api.create_all([namespace(name), node("n1", cpu="40")])
            self.proxies[member] = proxy = self.enter_context(Proxy(plane))
            user = {"token": plane.service_account_token("berth-member", "berth-system")}
            data = plane.kubeconfig_data(user, server=proxy.url, name=member)
            members = {key: found + data[key] for key, found in members.items()}
        self.members_file = planes["a"].write("members", yaml.safe_dump(members))
        self.host_proxy = self.enter_context(Proxy(planes["a"]))
        token = planes["a"].service_account_token("berth-control", "berth-system")
        self.kubeconfig = planes["a"].write_kubeconfig({"token": token}, server=self.host_proxy.url)

    def _clean(self):
        for plane in self.planes.values():
            plane.stop_components()
            if not plane.api_server.running:
                plane.start_api_server()
            plane.api.request(
                "DELETE", plane.api.path("pods", None, self.namespace), {"gracePeriodSeconds": 0}
            )
            for resource in ("deployments", "replicasets", "nodes"):
                plane.api.request("DELETE", plane.api.path(resource, None, self.namespace))
        self.host.request("DELETE", self.host.path(PREFERENCE, None, self.namespace))
        self.host.delete("leases", "berth-control", "berth-system")

    def start(self, timeout=600):
        control = self.enter_context(Control(self.kubeconfig, self.members_file, timeout))
        control.wait_until_ready()
        return control

    def create(self, body, member="a"):
        return self.apis[member].create(body | {"metadata": body["metadata"] | {"namespace": self.namespace}})

    def change(self, name="web", **spec):
        self.host.patch(PREFERENCE, name, {"spec": spec}, self.namespace)

    def set_cpu(self, member, cpu):
        self.apis[member].set_status("nodes", "n1", {"allocatable": {"cpu": cpu}})

    def workload(self, member, kind="Deployment", name="web"):
        return self.apis[member].get(kind, name, self.namespace)

    def replicas(self, members="abc", kind="Deployment", name="web"):
        found = (self.workload(member, kind, name) for member in members)
        return tuple(each and each["spec"]["replicas"] for each in found)

    def expect(self, *counts, timeout=60, **which):
        wait_until(
            lambda: self.replicas(**which) == counts,
            timeout,
            lambda: f"{counts}, not {self.replicas(**which)}",
        )

    def mark_ready(self, members="abc"):
        """Plays the members' Deployment controllers."""
        for member, count in zip(members, self.replicas(members), strict=True):
            status = dict.fromkeys(("replicas", "updatedReplicas", "readyReplicas"), count)
            self.apis[member].set_status("deployments", "web", status, self.namespace)

    def status(self, name="web"):
        """Waits until it describes the current spec."""

        def current():
            found = self.host.get(PREFERENCE, name, self.namespace)
            return (
                found.get("status", {}).get("observedGeneration") == found["metadata"]["generation"] and found
            )

        return wait_until(current, what="the status to catch up")["status"]

    def expect_condition(self, kind, reason, name="web"):
        def found():
            conditions = self.status(name)["conditions"]
            return next(
                (each for each in conditions if (each["type"], each["reason"]) == (kind, reason)), None
            )

        return wait_until(found, what=lambda: f"{kind} to be {reason} in {self.status(name)}")

    def expect_event(self, reason):
        fields = f"reason={reason}"
        return wait_until(lambda: self.host.list("events", self.namespace, fields=fields), what=fields)

    def writes(self):
        """Berth's requests to change anything but its Lease, in the order that they were sent."""
        proxies = self.proxies | {"host": self.host_proxy}
        seen = [(each, member) for member, proxy in proxies.items() for each in list(proxy.requests)]
        seen.sort(key=lambda pair: pair[0].at)
        return [member for each, member in seen if each.method != "GET" and "/leases" not in each.path]

    def reconcile_again(self, control, times=3):
        def count():
            return control.metric("berth_control_reconciles_total", controller="replicas", result="ok")

        for _ in range(times):
            before = count()
            self.host.patch(
                PREFERENCE, "web", {"metadata": {"labels": {"poke": f"{before}"}}}, self.namespace
            )
            wait_until(lambda before=before: count() > before, what="a reconcile")
