"""A real Kubernetes control plane on loopback, for tests and benchmarks. Every call is synchronous.

    from tests.harness import wait_until
    from tests.harness.objects import daemon_set, node, pod

    def test_pod_is_bound(plane, api, proxy, start_berth):
        proxy.delay_watches(0.2)
        berth = start_berth(kubeconfig=proxy.kubeconfig, policy={"candidates": 1})
        plane.start_scheduler(berth.url)           # No URL: no extender.
        plane.start_controllers("daemonset")
        plane.start_kubelet()
        api.create_all([node("n1", cpu="4"), daemon_set("logs", cpu="500m"), pod("web", cpu="250m")])
        wait_until(lambda: api.get("pods", "web")["spec"].get("nodeName"), what="web to be bound")

Fixtures (tests/conftest.py). Each stops what it started, and a failed test shows the processes' logs.

    plane         An empty ControlPlane. One is shared and wiped between tests, so it costs milliseconds.
    api           Its admin Client.
    proxy         A Proxy in front of it, which makes faults.
    start_berth   Starts `berth serve` and waits until it is ready. With `snapshot=` it needs no plane.
    recorder      An extender whose `offered` has the nodes that kube-scheduler found for each pod.
    second_plane  Another shared, empty plane.
    new_plane     `new_plane(*api_server_flags)` starts a private plane, which costs a few seconds.
    binaries      The folder named by BERTH_CONTROL_PLANE, which scripts/control-plane prints.

Outside pytest, ControlPlane, Proxy and Berth are context managers.

BERTH_EXECUTABLE names another `berth` to serve with, such as a release's. BERTH_SERVE_FLAGS adds flags to it.
"""

from tests.harness.berth import Berth
from tests.harness.client import Client, HttpError
from tests.harness.kubelet import Kubelet
from tests.harness.plane import ControlPlane
from tests.harness.processes import Process, free_port
from tests.harness.proxy import Proxy
from tests.harness.waiting import eventually, wait_until

__all__ = [
    "Berth",
    "Client",
    "ControlPlane",
    "HttpError",
    "Kubelet",
    "Process",
    "Proxy",
    "eventually",
    "free_port",
    "wait_until",
]
