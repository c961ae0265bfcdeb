"""kube-scheduler and kube-controller-manager."""

import copy
from pathlib import Path

import yaml

from tests.harness.processes import Process, free_port
from tests.harness.web import Endpoint

SHIPPED_CONFIG = Path(__file__).parents[2] / "deploy" / "scheduler-config.yaml"
DEFAULT_CONFIG = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}


def scheduler_config(
    extender_url, kubeconfig, *, config=None, extender=None, qps=None, leader_elect=False, **fields
):
    """The shipped configuration (or `config`), pointed at this extender. With no URL it has no extender.

    `extender` overrides keys of the extender's entry, and `fields` top-level keys.
    """
    if config is None:
        config = yaml.safe_load(SHIPPED_CONFIG.read_text()) if extender_url else DEFAULT_CONFIG
    config = copy.deepcopy(config) | fields
    if extender_url:
        config["extenders"][0] |= {"urlPrefix": extender_url} | (extender or {})
    else:
        config.pop("extenders", None)
    config.setdefault("leaderElection", {})["leaderElect"] = leader_elect
    config.setdefault("clientConnection", {})["kubeconfig"] = str(kubeconfig)
    if qps:
        config["clientConnection"] |= {"qps": qps, "burst": qps}
    return config


class Component(Process):
    def __init__(self, plane, name, flags):
        port = free_port()
        self._endpoint = Endpoint(port, plane.tls)
        serving = [
            "--bind-address=127.0.0.1",
            f"--secure-port={port}",
            f"--tls-cert-file={plane.serving_certificate}",
            f"--tls-private-key-file={plane.serving_key}",
            "--authentication-skip-lookup",
            "--authorization-always-allow-paths=/healthz,/readyz,/metrics,/debug/pprof/heap",
        ]
        super().__init__(name, [plane.binaries / name, *serving, *flags])

    def start(self):
        super().start()
        self.wait_for(self._ready, "to be ready")

    def metrics_text(self):
        return self._endpoint.request("GET", "/metrics")[1].decode()

    def collect_garbage(self):
        status, body = self._endpoint.request("GET", "/debug/pprof/heap?gc=1")
        assert status == 200, body

    def _ready(self):
        # Only kube-scheduler, from 1.31, has /readyz.
        return self._endpoint.request("GET", "/readyz")[0] in (200, 404) and self._endpoint.answers(
            "/healthz"
        )
