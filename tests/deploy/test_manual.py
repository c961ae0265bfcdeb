"""Follows docs/install.md, with the flags and the commands that the page gives."""

import os
import re
import textwrap

import pytest

from tests.deploy.tools import DEPLOY, REPOSITORY, ToolError, minor_version, run
from tests.harness import wait_until
from tests.harness.objects import namespace, pod
from tests.harness.processes import scratch_folder

PAGE = (REPOSITORY / "docs/install.md").read_text()
ROUTED_AND_GATED = """
routing: {namespaces: [shop]}
gates: {enabled: true, namespaces: [shop]}
control: {enabled: true}
"""
UNINSTALL = "helm uninstall berth -n berth-system"


def quoted(pattern):
    (found,) = re.findall(pattern, PAGE, re.MULTILINE)
    return found


def commands_with(words):
    (block,) = (each for each in re.findall(r"(?s)```sh\n(.*?)```", PAGE) if words in each)
    return textwrap.dedent(block)


def flags_for(versions):
    return quoted(rf"^\| {versions} \| `(.*)` \|$").split()


class Operator:
    """Has a shell in a clone, and may restart the API server."""

    def __init__(self, plane):
        self.plane = plane
        self.folder = scratch_folder("clone")
        (self.folder / "deploy").symlink_to(DEPLOY)

    def run(self, script):
        env = {f"HELM_{use}_HOME": str(self.folder) for use in ("CACHE", "CONFIG", "DATA")}
        env["KUBECACHEDIR"], env["KUBECONFIG"] = str(self.folder), str(self.plane.kubeconfig)
        env["PATH"] = f"{self.plane.binaries}{os.pathsep}{os.environ['PATH']}"
        return run("sh", "-ec", script, env=env, cwd=self.folder)

    def run_the_helm_command(self):
        self.run(quoted(r"^helm upgrade --install .*"))

    def restart_api_server(self, *flags):
        server, replaced = self.plane.api_server, ("--feature-gates", "--runtime-config")
        server.command = [*(word for word in server.command if not word.startswith(replaced)), *flags]
        self.plane.restart_api_server()

    def installed(self):
        kinds = "mutatingadmissionpolicies,mutatingadmissionpolicybindings,deployments,priorityclasses"
        chosen = "-n berth-system -l app.kubernetes.io/instance=berth"
        self.run("kubectl api-resources")  # This renews kubectl's cache of the served versions.
        return self.run(f"kubectl get {kinds} {chosen} -o 'jsonpath={{.items[*].metadata.uid}}'").split()

    def wait_until_pods_are_routed_and_gated(self):
        def done():
            spec = self.plane.api.create(pod(namespace="shop"), dryRun="All")["spec"]
            return spec["schedulerName"] == "berth" and spec.get("schedulingGates")

        wait_until(done, what="a new pod to be routed and gated")


@pytest.fixture
def operator(binaries, new_plane):
    """Has installed the chart with v1alpha1. To serve only that, 1.34 must do without the feature gate."""
    if minor_version(binaries) not in (34, 35):
        pytest.skip("the steps are those of an upgrade to Kubernetes 1.34")
    _, served = flags_for("1.32, 1.33")
    operator = Operator(new_plane(served))
    operator.plane.api.create(namespace("shop"))
    (operator.folder / "berth-values.yaml").write_text(ROUTED_AND_GATED)
    operator.run_the_helm_command()
    assert operator.run("helm get manifest berth -n berth-system").count("k8s.io/v1alpha1") == 4
    return operator


def test_the_steps_carry_a_release_across_an_upgrade_of_kubernetes(operator):
    before = operator.installed()
    gate, served = flags_for("1.34, 1.35")

    operator.restart_api_server(gate, quoted(r"^1\. Upgrade to 1\.34 with `(.*?)`"))
    operator.run_the_helm_command()
    operator.restart_api_server(gate, served)

    operator.run_the_helm_command()
    operator.wait_until_pods_are_routed_and_gated()
    assert len(before) == 7 and operator.installed() == before
    operator.run(UNINSTALL)
    assert operator.installed() == []


@pytest.mark.parametrize("tried_to_uninstall", [False, True])
def test_the_commands_free_a_release_that_is_stuck(operator, tried_to_uninstall):
    before = operator.installed()
    operator.restart_api_server(*flags_for("1.34, 1.35"))
    with pytest.raises(ToolError, match=quoted(r"helm already fails with `(.*?)`")):
        operator.run_the_helm_command()
    if tried_to_uninstall:
        with pytest.raises(ToolError, match="failed to delete release"):
            operator.run(UNINSTALL)

    operator.run(quoted(r"`(kubectl .* delete secret .*?)`"))
    operator.run_the_helm_command()

    operator.wait_until_pods_are_routed_and_gated()
    assert len(before) == 7 and operator.installed() == before
    operator.run(UNINSTALL)
    assert operator.installed() == []


def test_a_changed_scheduler_configuration_is_published_beside_the_policy(plane, api):
    operator = Operator(plane)
    operator.run(commands_with("deploy/kubeadm/policy.yaml"))
    before = api.get("configmaps", "berth-policy", "kube-system")
    changed = (DEPLOY / "scheduler-config.yaml").read_text() + "percentageOfNodesToScore: 100\n"
    (operator.folder / "scheduler-config.yaml").write_text(changed)

    operator.run(commands_with("--patch-file").replace("/etc/kubernetes/", ""))

    after = api.get("configmaps", "berth-policy", "kube-system")
    assert after["data"] == before["data"] | {"scheduler-config.yaml": changed}
    assert after["metadata"]["labels"] == before["metadata"]["labels"]
