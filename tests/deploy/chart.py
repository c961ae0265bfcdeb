"""The Helm chart, installed by helm in a namespace that enforces the restricted Pod Security level."""

import yaml

from tests.deploy.pods import RunningPod
from tests.deploy.tools import DEPLOY, documents, run
from tests.harness.objects import namespace
from tests.harness.processes import scratch_folder

CHART = DEPLOY / "chart"
RELEASE, NAMESPACE = "guard", "scheduling"
NAME = "berth-guard"


def helm(binaries, *arguments, values=None):
    home = scratch_folder("helm")
    if values is not None:
        (home / "values.yaml").write_text(yaml.safe_dump(values))
        arguments += (f"--values={home / 'values.yaml'}",)
    env = {f"HELM_{use}_HOME": str(home) for use in ("CACHE", "CONFIG", "DATA")}
    env["KUBECACHEDIR"] = str(home)
    return run(binaries / "helm", f"--namespace={NAMESPACE}", *arguments, env=env)


def render(binaries, values=None, *flags, chart=CHART):
    """The objects, by kind and name."""
    text = helm(binaries, "template", RELEASE, chart, *flags, values=values)
    return {(each["kind"], each["metadata"]["name"]): each for each in documents(text)}


class ChartRecipe:
    scheduler_name = "berth"
    lease = (f"{NAME}-scheduler", NAMESPACE)

    def __init__(self, plane, values=None):
        self.plane = plane
        self._config_maps = {f"{NAME}-{use}": scratch_folder(use) for use in ("scheduler", "policy")}
        plane.api.create(namespace(NAMESPACE, {"pod-security.kubernetes.io/enforce": "restricted"}))
        self.upgrade(values)
        self.spec = self.template()["spec"]
        self._token = plane.write(
            "token", plane.service_account_token(self.spec["serviceAccountName"], NAMESPACE)
        )
        self.kubeconfig = plane.write_kubeconfig({"tokenFile": str(self._token)}, namespace=NAMESPACE)

    def helm(self, *arguments, values=None):
        return helm(self.plane.binaries, f"--kubeconfig={self.plane.kubeconfig}", *arguments, values=values)

    def upgrade(self, values):
        self.helm("upgrade", "--install", RELEASE, CHART, values=values)
        for name, folder in self._config_maps.items():
            _project(self.plane.api.get("configmaps", name, NAMESPACE)["data"], folder)

    def template(self, name=NAME):
        return self.plane.api.get("deployments", name, NAMESPACE)["spec"]["template"]

    def pod(self):
        volumes = {
            each["name"]: self._config_maps[each["configMap"]["name"]] for each in self.spec["volumes"]
        }
        return RunningPod(self.plane, self.spec, volumes, self.kubeconfig)

    def control_pod(self, **volumes):
        """The pod of `berth control`, under its own ServiceAccount."""
        spec = self.template(f"{NAME}-control")["spec"]
        for each in (each for each in spec["volumes"] if "configMap" in each):
            volumes[each["name"]] = self._config_maps[each["configMap"]["name"]]
        identity = self.plane.service_account_kubeconfig(spec["serviceAccountName"], NAMESPACE)
        return RunningPod(self.plane, spec, volumes, identity)

    def scheduler_config(self):
        return yaml.safe_load((self._config_maps[f"{NAME}-scheduler"] / "config.yaml").read_text())

    def set_policy(self, policy):
        before = self.template()
        self.upgrade({"policy": policy})
        assert self.template() == before, "a new policy would restart the pods"

    def expire_credentials(self):
        self._token.write_text("expired")

    def renew_credentials(self):
        self._token.write_text(self.plane.service_account_token(self.spec["serviceAccountName"], NAMESPACE))


def _project(data, folder):
    """As the kubelet updates a ConfigMap's volume: the files are links through one link, which is swapped."""
    version = scratch_folder("data")
    for name, text in data.items():
        (version / name).write_text(text)
        if not (folder / name).is_symlink():
            (folder / name).symlink_to(f"..data/{name}")
    (folder / "..draft").symlink_to(version)
    (folder / "..draft").replace(folder / "..data")
