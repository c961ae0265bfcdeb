"""etcd and kube-apiserver, and the other components on request."""

import itertools
import secrets
import shutil
import ssl
from base64 import b64encode
from contextlib import ExitStack
from pathlib import Path

import yaml

from tests.harness.certificates import Authority
from tests.harness.client import Client
from tests.harness.components import Component, scheduler_config
from tests.harness.etcd import Etcd
from tests.harness.kubelet import Kubelet
from tests.harness.processes import Process, free_port, scratch_folder
from tests.harness.waiting import wait_until

SCHEDULER = "system:kube-scheduler"


class ControlPlane:
    """`api` is an admin's client, `kubeconfig` an admin's file, and `tokens` has admin's and SCHEDULER's."""

    DISABLED_PLUGINS = ("ServiceAccount", "TaintNodesByCondition")

    def __init__(self, binaries, *api_server_flags):
        self.binaries = Path(binaries)
        self.folder = scratch_folder("plane")
        self.port = free_port()
        self.url = f"https://127.0.0.1:{self.port}"
        self.tokens = {user: secrets.token_hex(16) for user in ("admin", SCHEDULER)}
        self._serial = itertools.count()
        self._components = ExitStack()
        self.authority = Authority()
        self.authority_file = self.write("ca.crt", self.authority.certificate)
        certificate, key = self.authority.issue("loopback")
        self.serving_certificate, self.serving_key = (
            self.write("tls.crt", certificate),
            self.write("tls.key", key),
        )
        self.tls = ssl.create_default_context(cafile=self.authority_file)
        self.api = Client(self.port, self.tls, self.tokens["admin"])
        self.kubeconfig = self.write_kubeconfig({"token": self.tokens["admin"]})
        self.scheduler_kubeconfig = self.kubeconfig_for(SCHEDULER)
        self.etcd = Etcd(self.binaries, self.folder / "etcd")
        command = [self.binaries / "kube-apiserver", *self._api_server_flags(), *api_server_flags]
        self.api_server = Process("kube-apiserver", command)
        self._wait_for_api_server()
        wait_until(lambda: len(self.api.list("namespaces")) == 4, what="the built-in namespaces")
        self.etcd.remember()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        self.stop_components()
        self.api_server.kill()
        self.etcd.kill()
        shutil.rmtree(self.folder)

    def stop_components(self):
        self._components.close()

    def wipe(self):
        """Returns the cluster to how it started."""
        self.stop_components()
        if not self.api_server.running:
            self.start_api_server()
        self.etcd.restore()
        # A new informer starts from the API server's cache, which hears of the deletions a moment later.
        paths = [self.api.path(resource, namespace=None) for resource in ("pods", "nodes", "daemonsets")]
        wait_until(
            lambda: not any(self.api.request("GET", path, resourceVersion="0")["items"] for path in paths),
            what="the API server's caches to empty",
        )

    @property
    def minor_version(self):
        return int(self.api.request("GET", "/version")["gitVersion"].split(".")[1])

    def kill_api_server(self):
        self.api_server.kill()

    def start_api_server(self):
        """Starts it again on the same port. A watch from before any later write then gets 410."""
        self.api_server.start()
        self._wait_for_api_server()

    def restart_api_server(self):
        self.kill_api_server()
        self.start_api_server()

    def compact(self):
        """Drops etcd's history. Under `--watch-cache=false`, older watches and continue tokens get 410."""
        self.etcd.compact()

    def write(self, name, content):
        path = self.folder / f"{next(self._serial)}-{name}"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def kubeconfig_data(self, user, *, server=None, name="test", namespace=None):
        """A kubeconfig as a dict, where `user` is its user entry, such as {"token": ...}."""
        authority = b64encode(self.authority.certificate).decode()
        cluster = {"server": server or self.url, "certificate-authority-data": authority}
        context = {"cluster": name, "user": name} | ({"namespace": namespace} if namespace else {})
        return {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": name,
            "clusters": [{"name": name, "cluster": cluster}],
            "users": [{"name": name, "user": user}],
            "contexts": [{"name": name, "context": context}],
        }

    def write_kubeconfig(self, user, **options):
        return self.write("kubeconfig", yaml.safe_dump(self.kubeconfig_data(user, **options)))

    def certificate_user(self, user, groups=()):
        certificate, key = (b64encode(pem).decode() for pem in self.authority.issue(user, groups))
        return {"client-certificate-data": certificate, "client-key-data": key}

    def kubeconfig_for(self, user, groups=()):
        """With an embedded client certificate, as kubeadm writes them."""
        return self.write_kubeconfig(self.certificate_user(user, groups))

    def service_account_token(self, name, namespace="default"):
        """Creates the ServiceAccount if it is missing."""
        if not self.api.get("serviceaccounts", name, namespace):
            self.api.create({"kind": "ServiceAccount", "metadata": {"name": name, "namespace": namespace}})
        path = self.api.path("serviceaccounts", name, namespace, "token")
        return self.api.request("POST", path, {"spec": {}})["status"]["token"]

    def service_account_kubeconfig(self, name, namespace="default"):
        token = self.service_account_token(name, namespace)
        return self.write_kubeconfig({"token": token}, namespace=namespace)

    def start_scheduler(self, extender_url=None, *, kubeconfig=None, flags=(), **options):
        """Starts kube-scheduler under its own identity. `options` are those of `scheduler_config`."""
        config = scheduler_config(extender_url, kubeconfig or self.scheduler_kubeconfig, **options)
        file = self.write("scheduler.yaml", yaml.safe_dump(config))
        return self._components.enter_context(Component(self, "kube-scheduler", [f"--config={file}", *flags]))

    def start_controllers(self, *controllers, flags=()):
        """Starts kube-controller-manager with only these, such as "daemonset" and "garbagecollector"."""
        flags = [
            f"--kubeconfig={self.kubeconfig}",
            f"--controllers={','.join(controllers)}",
            "--leader-elect=false",
            "--kube-api-qps=500",
            "--kube-api-burst=500",
            *flags,
        ]
        return self._components.enter_context(Component(self, "kube-controller-manager", flags))

    def start_kubelet(self, **options):
        return self._components.enter_context(Kubelet(self.api, **options))

    def _wait_for_api_server(self):
        self.api_server.wait_for(lambda: self.api.endpoint.answers("/readyz"), "to be ready")

    def _api_server_flags(self):
        tokens = f"{self.tokens['admin']},admin,admin,system:masters\n"
        tokens += f"{self.tokens[SCHEDULER]},{SCHEDULER},scheduler\n"
        return [
            f"--etcd-servers={self.etcd.url}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={self.port}",
            "--endpoint-reconciler-type=none",
            f"--tls-cert-file={self.serving_certificate}",
            f"--tls-private-key-file={self.serving_key}",
            f"--client-ca-file={self.authority_file}",
            f"--token-auth-file={self.write('tokens.csv', tokens)}",
            "--authorization-mode=RBAC",
            "--service-cluster-ip-range=10.0.0.0/16",
            f"--service-account-key-file={self.serving_key}",
            f"--service-account-signing-key-file={self.serving_key}",
            "--service-account-issuer=https://127.0.0.1",
            f"--disable-admission-plugins={','.join(self.DISABLED_PLUGINS)}",
            "--allow-privileged=true",
        ]
