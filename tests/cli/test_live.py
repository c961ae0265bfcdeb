"""The read-only commands against a real API server."""

import math
import subprocess

from tests.harness import Proxy, free_port, wait_until
from tests.harness.objects import daemon_set, namespace, node, pod

READ_ONLY = """
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: reader}
rules: [{apiGroups: ["", apps], resources: [nodes, pods, daemonsets], verbs: [list]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: reader}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: reader}
subjects: [{kind: User, name: reader}]
"""


def test_listing_is_enough_and_agrees_with_kubectls_snapshots(plane, api, berth):
    api.create(namespace("shop"))
    api.create_all([node("n1"), node("n2", cpu="1"), daemon_set("logs", cpu="500m", ports=[2020])])
    api.create_all([pod("db", cpu="3800m", node="n1"), pod("web", namespace="shop", cpu="1")])
    source = ("--kubeconfig", plane.write_kubeconfig(plane.certificate_user("reader"), namespace="shop"))
    source += ("--policy", berth.write("policy.yaml", "{}"))
    assert "cannot list" in berth.error("nodes", *source)
    api.apply(READ_ONLY)
    wait_until(lambda: berth.run("nodes", *source).code == 0, what="the role to take effect")
    assert berth.json("explain", "web", *source)["namespace"] == "shop"

    get = [
        plane.binaries / "kubectl",
        "--kubeconfig",
        plane.kubeconfig,
        "--cache-dir",
        plane.folder / "cache",
    ]
    get += ["get", "nodes,pods,daemonsets", "-A", "-o"]
    snapshots = [berth.write(form, subprocess.check_output([*get, form])) for form in ("json", "yaml")]
    for command in (["nodes"], ["apps"], ["audit"], ["explain", "shop/web"], ["capacity", "default/db"]):
        live = berth.json(*command, *source)
        assert [berth.json(*command, "--snapshot", each, *source[2:]) for each in snapshots] == [live, live]


def test_an_unreachable_cluster_is_one_line(plane, berth):
    server = f"https://127.0.0.1:{free_port()}"
    assert server in berth.error(
        "audit", "--kubeconfig", plane.write_kubeconfig({"token": "x"}, server=server)
    )


def test_one_source_only(berth):
    assert "can't be used with" in berth.error("nodes", "--context", "prod", cluster=[])
    assert "only one file" in berth.error("explain", "-f", "-", "--snapshot", "-")


def test_a_refused_list_is_one_line_however_late_its_answer(plane, berth):
    with Proxy(plane) as proxy:
        proxy.fail(410, when=lambda seen: seen.resource == "pods")
        proxy.fail(403, math.inf, when=lambda seen: seen.resource in ("pods", "deviceclasses"))
        assert "cannot list pods" in berth.error("nodes", "--kubeconfig", proxy.kubeconfig)
