"""The kubeadm recipe, installed under a folder that stands for a control-plane node's root."""

import os
import shutil

import pytest
import yaml

from tests.deploy.pods import RunningPod
from tests.deploy.tools import DEPLOY, minor_version, run
from tests.harness.processes import scratch_folder

NODE = "control-plane"
PATCHES = "/etc/kubernetes/patches"


class KubeadmRecipe:
    scheduler_name = "default-scheduler"
    lease = ("kube-scheduler", "kube-system")

    def __init__(self, plane):
        self.plane = plane
        self.root = scratch_folder("node")
        self.folder = self.root / "etc/kubernetes"
        self.kubeconfig = self.folder / "scheduler.conf"
        shutil.copytree(DEPLOY / "kubeadm/patches", self.folder / "patches")
        shutil.copy(DEPLOY / "scheduler-config.yaml", self.folder)
        shutil.copy(plane.scheduler_kubeconfig, self.kubeconfig)
        for folder in ("berth", "pki", "manifests"):
            (self.folder / folder).mkdir()
        (self.folder / "pki/ca.crt").write_bytes(plane.authority.certificate)
        (self.folder / "pki/ca.key").write_bytes(plane.authority.key)
        for manifest in ("role.yaml", "service.yaml", "policy.yaml"):
            plane.api.apply((DEPLOY / "kubeadm" / manifest).read_text())
        self.set_policy({})
        self._write_configuration()
        self.static_pod = self._render()
        self.spec = self.static_pod["spec"]

    def pod(self):
        volumes = {each["name"]: self.root / each["hostPath"]["path"][1:] for each in self.spec["volumes"]}
        # Like a file's bind mount, a hard link follows a rewrite and not a replacement.
        volumes["kubeconfig"] = scratch_folder("mount") / "scheduler.conf"
        volumes["kubeconfig"].hardlink_to(self.kubeconfig)
        return RunningPod(self.plane, self.spec, volumes)

    def scheduler_config(self):
        return yaml.safe_load((self.folder / "scheduler-config.yaml").read_text())

    def set_policy(self, policy):
        data = {"data": {"policy.yaml": yaml.safe_dump(policy)}}
        self.plane.api.patch("configmaps", "berth-policy", data, "kube-system")
        kubectl = (self.plane.binaries / "kubectl", f"--kubeconfig={self.plane.kubeconfig}")
        get = ("-n", "kube-system", "get", "configmap", "berth-policy", r"-ojsonpath={.data.policy\.yaml}")
        draft = self.folder / "berth/draft"
        draft.write_text(run(*kubectl, f"--cache-dir={self.plane.folder / 'cache'}", *get))
        draft.replace(self.folder / "berth/policy.yaml")

    def expire_credentials(self):
        flags = ("--config=/kubeadm.yaml", "--client-name=system:kube-scheduler", "--validity-period=1ns")
        issued = yaml.safe_load(self.kubeadm("kubeconfig", "user", *flags))
        self.kubeconfig.write_text(yaml.safe_dump(self.plane.kubeconfig_data(issued["users"][0]["user"])))

    def renew_credentials(self):
        self.kubeadm("certs", "renew", "scheduler.conf", "--config=/kubeadm.yaml")

    def kubeadm(self, *arguments):
        if os.geteuid():
            pytest.skip("kubeadm --rootfs needs root")
        return run(self.plane.binaries / "kubeadm", f"--rootfs={self.root}", *arguments)

    def _write_configuration(self):
        version = f"kubeadm.k8s.io/v1beta{4 if minor_version(self.plane.binaries) >= 31 else 3}"
        self.cluster_configuration = {
            "apiVersion": version,
            "kind": "ClusterConfiguration",
            "kubernetesVersion": run(self.plane.binaries / "kubeadm", "version", "-o", "short").strip(),
            "etcd": {"external": {"endpoints": [self.plane.etcd.url]}},
        }
        self._init_configuration = {
            "apiVersion": version,
            "kind": "InitConfiguration",
            # kubeadm refuses loopback here. It only writes this address into files.
            "localAPIEndpoint": {"advertiseAddress": "192.0.2.1"},
            "nodeRegistration": {"name": NODE, "criSocket": "unix:///none.sock"},
        }
        text = yaml.safe_dump_all([self._init_configuration, self.cluster_configuration])
        (self.root / "kubeadm.yaml").write_text(text)

    def _render(self):
        patched = self._init_configuration | {"patches": {"directory": str(self.folder / "patches")}}
        file = self.plane.write("kubeadm.yaml", yaml.safe_dump_all([patched, self.cluster_configuration]))
        output = scratch_folder("dry-run")
        phase = ("init", "phase", "control-plane", "scheduler", "--dry-run", f"--config={file}")
        run(self.plane.binaries / "kubeadm", *phase, env={"KUBEADM_INIT_DRYRUN_DIR": str(output)})
        (manifest,) = output.rglob("kube-scheduler.yaml")
        return yaml.safe_load(manifest.read_text())
