"""`berth control --policy`, behind a proxy, under host.yaml and any other roles of deploy/control."""

from pathlib import Path

import orjson
from prometheus_client.parser import text_string_to_metric_families

from tests.harness import Process, Proxy, free_port
from tests.harness.berth import BERTH
from tests.harness.processes import scratch_folder
from tests.harness.web import Endpoint

ROLES = Path(__file__).parents[2] / "deploy" / "control"


class Control(Process):
    def __init__(self, plane, policy, *roles, flags=()):
        for role in ("host.yaml", *roles):
            plane.api.apply((ROLES / role).read_text())
        self.proxy = Proxy(plane, plane.service_account_token("berth-control", "berth-system"))
        self.endpoint = Endpoint(port := free_port())
        self._policy_file = scratch_folder("control") / "policy.json"
        self.write_policy(policy)
        flags = ["--kubeconfig", self.proxy.kubeconfig, "--policy", self._policy_file, *flags]
        super().__init__("control", [BERTH, "control", *flags, f"--metrics-listen=127.0.0.1:{port}"])

    def __exit__(self, *error):
        super().__exit__(*error)
        self.proxy.stop()

    def write_policy(self, policy):
        draft = self._policy_file.with_suffix(".new")
        draft.write_bytes(orjson.dumps(policy))
        draft.replace(self._policy_file)

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.endpoint.request("GET", "/metrics")[1].decode())
        samples = (sample for family in families for sample in family.samples if sample.name == name)
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())
