"""A namespace's Pod Security level refuses what the real API server refuses."""

import copy

from extender.cli.inputs.source import Source
from extender.config.manifests import read_manifests
from extender.model.kinds import ADMISSION_KINDS
from tests.harness import HttpError
from tests.harness.objects import container, namespace, pod

LEVEL = "pod-security.kubernetes.io/enforce"
NAMESPACES = {
    "open": {LEVEL: "privileged", "pod-security.kubernetes.io/warn": "restricted"},
    "baseline": {LEVEL: "baseline"},
    "restricted": {LEVEL: "restricted"},
    "pinned": {LEVEL: "restricted", f"{LEVEL}-version": "v1.18"},
    "pinned-later": {LEVEL: "baseline", f"{LEVEL}-version": "v1.30"},
}
OF_POD = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
OF_CONTAINER = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}


def hardened(of_pod=None, of_container=None, fields=None, **options):
    main = container(securityContext=OF_CONTAINER | (of_container or {}), **(fields or {}))
    return pod(containers=[main], securityContext=OF_POD | (of_pod or {}), **options)


PODS = [
    pod(),
    hardened(),
    hardened(init=[container("init")]),
    *(hardened(**{key: True}) for key in ("hostNetwork", "hostPID", "hostIPC")),
    hardened(volumes=[{"name": "a", "hostPath": {"path": "/var/log"}}]),
    hardened(volumes=[{"name": "a", "nfs": {"server": "files", "path": "/"}}]),
    hardened(volumes=[{"name": "a", "emptyDir": {}}, {"name": "b"}]),
    hardened(annotations={"container.apparmor.security.beta.kubernetes.io/main": "unconfined"}),
    hardened(annotations={"container.apparmor.security.beta.kubernetes.io/main": "runtime/default"}),
    hardened(fields={"ports": [80]}),
    hardened(fields={"livenessProbe": {"tcpSocket": {"host": "localhost", "port": 80}}}),
    *(hardened({"runAsUser": user}) for user in (0, 1000)),
    hardened({"runAsNonRoot": None}, {"runAsNonRoot": True}),
    hardened({"runAsNonRoot": False}, {"runAsNonRoot": True}),
    hardened({"seccompProfile": None}),
    hardened({"seLinuxOptions": {"type": "spc_t"}}),
    hardened({"seLinuxOptions": {"type": "container_engine_t"}}),
    hardened({"seLinuxOptions": {"level": "s0"}}),
    *(
        hardened({"seccompProfile": None}, annotations={"seccomp.security.alpha.kubernetes.io/pod": profile})
        for profile in ("unconfined", "runtime/default")
    ),
    *(
        hardened({"sysctls": [{"name": name, "value": "1"}]})
        for name in ("net.ipv4.tcp_syncookies", "net.ipv4.tcp_fin_timeout", "net.core.somaxconn")
    ),
    hardened(None, {"seccompProfile": {"type": "Unconfined"}}),
    hardened(None, {"privileged": True, "allowPrivilegeEscalation": True}),
    hardened(None, {"allowPrivilegeEscalation": None}),
    hardened(None, {"capabilities": None}),
    *(
        hardened(None, {"capabilities": {"drop": ["ALL"], "add": [added]}})
        for added in ("NET_BIND_SERVICE", "CHOWN", "NET_ADMIN")
    ),
]


def test_pods_are_refused_as_the_api_server_refuses_them(plane, api, berth):
    api.create_all([namespace(*each) for each in NAMESPACES.items()])
    pods = []
    for name in NAMESPACES:
        for body in copy.deepcopy(PODS):
            body["metadata"] |= {"namespace": name, "name": f"pod-{len(pods)}"}
            pods.append(body)
    source = Source(plane.kubeconfig, None, None, None)
    written = read_manifests([berth.write("pods.json", pods)], None, "default").workloads
    refused = 0
    for body, workload in zip(pods, source.admit(source.load(ADMISSION_KINDS), written), strict=True):
        try:
            api.create(body, dryRun="All")
            message = ""
        except HttpError as error:
            message = str(error)
        assert bool(workload.pod.admission.refusals) == bool(message), (body, message)
        refused += "violates PodSecurity" in message
    assert 40 < refused < len(pods) - 40
