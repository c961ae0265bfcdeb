import hashlib
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from tests.deploy.kubeadm import NODE, PATCHES, KubeadmRecipe
from tests.deploy.tools import named
from tests.harness import wait_until
from tests.harness.objects import container, node, pod


@pytest.fixture
def recipe(plane):
    return KubeadmRecipe(plane)


def test_nothing_of_the_sidecar_can_hold_up_the_static_pod(recipe, api):
    api.create(recipe.static_pod, dryRun="All", fieldValidation="Strict")

    scheduler, berth = recipe.spec["containers"]
    assert (scheduler["name"], berth["name"]) == ("kube-scheduler", "berth")
    assert "--leader-elect=true" in scheduler["command"]
    assert "initContainers" not in recipe.spec
    assert not {"ports", "readinessProbe", "lifecycle"} & berth.keys()
    mounted = [named(recipe.spec["volumes"], mount["name"])["hostPath"] for mount in berth["volumeMounts"]]
    assert mounted == [
        {"path": "/etc/kubernetes/scheduler.conf", "type": "FileOrCreate"},
        {"path": "/etc/kubernetes/scheduler-config.yaml", "type": "File"},
        {"path": "/etc/kubernetes/berth", "type": "DirectoryOrCreate"},
    ]
    # The one file that must exist is one that kube-scheduler can't start without either.
    assert named(scheduler["volumeMounts"], "scheduler-config") in berth["volumeMounts"]


def test_pods_schedule_when_the_policy_file_is_missing(recipe, api):
    (recipe.folder / "berth/policy.yaml").unlink()
    api.create_all([node("n1"), pod("web")])

    with recipe.pod() as running:
        running.start_berth()
        running.start_scheduler()

        assert running.berth.wait() == 2
        assert "policy.yaml" in running.berth.log()
        wait_until(lambda: api.get("pods", "web")["spec"].get("nodeName"), what="web to be bound")


def test_kubeadm_upgrade_adds_keeps_and_removes_the_sidecar(recipe, plane, api):
    make_a_control_plane_node(recipe)

    assert upgrade(recipe) == recipe.spec

    recipe.cluster_configuration["imageRepository"] = "mirror.example"
    store_configuration(recipe)
    scheduler, berth = upgrade(recipe)["containers"]
    assert scheduler["image"].startswith("mirror.example/kube-scheduler:")
    assert berth == recipe.spec["containers"][1]

    (patch,) = (recipe.folder / "patches").iterdir()
    patch.unlink()
    (scheduler,) = upgrade(recipe)["containers"]
    assert "--config" not in str(scheduler)


def make_a_control_plane_node(recipe):
    plane = recipe.plane
    recipe.kubeadm("init", "phase", "control-plane", "all", "--config=/kubeadm.yaml")
    shutil.copy(plane.kubeconfig, recipe.folder / "admin.conf")
    shutil.copy(
        plane.kubeconfig_for(f"system:node:{NODE}", ["system:masters"]), recipe.folder / "kubelet.conf"
    )
    plane.api.create(node(NODE, annotations={"kubeadm.alpha.kubernetes.io/cri-socket": "unix:///none.sock"}))
    store_configuration(recipe)
    mirror_static_pods(recipe)


def store_configuration(recipe):
    kubelet = {"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration"}
    for name, key, value in (
        ("kubeadm-config", "ClusterConfiguration", recipe.cluster_configuration),
        ("kubelet-config", "kubelet", kubelet),
    ):
        body = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}}
        recipe.plane.api.apply(yaml.safe_dump(body | {"data": {key: yaml.safe_dump(value)}}), "kube-system")


def mirror_static_pods(recipe):
    """Plays the kubelet, whose pods are Running and never Ready."""
    api = recipe.plane.api
    for manifest in (recipe.folder / "manifests").glob("*.yaml"):
        try:
            text = manifest.read_bytes()
        except FileNotFoundError:
            continue
        metadata = yaml.safe_load(text)["metadata"]
        name = f"{metadata['name']}-{NODE}"
        annotations = metadata.get("annotations", {})
        annotations["kubernetes.io/config.hash"] = hashlib.sha256(text).hexdigest()
        if not api.get("pods", name, "kube-system"):
            running = {"node": NODE, "phase": "Running", "containers": [container(metadata["name"])]}
            api.create(pod(name, namespace="kube-system", labels=metadata["labels"], **running))
        api.patch("pods", name, {"metadata": {"annotations": annotations}}, "kube-system")


def upgrade(recipe):
    """Runs the manual's command, and returns the spec of kube-scheduler's static pod."""
    phase = (
        "upgrade",
        "node",
        "phase",
        "control-plane",
        "--certificate-renewal=false",
        "--etcd-upgrade=false",
    )
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(recipe.kubeadm, *phase, f"--patches={PATCHES}")
        wait_until(lambda: mirror_static_pods(recipe) or running.done(), what="kubeadm to finish")
        running.result()
    return yaml.safe_load((recipe.folder / "manifests/kube-scheduler.yaml").read_text())["spec"]
