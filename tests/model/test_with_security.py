import random

import orjson

from extender.model.errors import InputError
from extender.model.pod_security import CONTAINER_KEYS, SPEC_KEYS, security_of
from extender.model.with_security import _read_pod, security_in
from tests.fuzz.mutation import changed

CONTAINER = {
    "name": "main",
    "ports": [{"containerPort": 80, "hostPort": 80}],
    "securityContext": {"privileged": True, "capabilities": {"add": ["NET_ADMIN"]}},
    "lifecycle": {"preStop": {"httpGet": {"host": "example.com"}}},
}
POD = {
    "metadata": {
        "annotations": {
            "container.apparmor.security.beta.kubernetes.io/main": "unconfined",
            "container.seccomp.security.alpha.kubernetes.io/main": "unconfined",
            "a": "b",
        }
    },
    "spec": {
        "dnsPolicy": "ClusterFirst",
        "serviceAccountName": "builder",
        "hostPID": True,
        "os": {"name": "windows"},
        "containers": [CONTAINER],
        "initContainers": [{"name": "first", "startupProbe": {"tcpSocket": {"host": "example.com"}}}],
        "volumes": [{"name": "a", "hostPath": {}}, {"name": "b", "nfs": {"path": "/"}, "iscsi": None}],
    },
}


class Watched(dict):
    def __init__(self, **entries):
        super().__init__(entries)
        self.asked = set()

    def get(self, key):
        self.asked.add(key)
        return super().get(key)


def test_the_checks_read_just_the_keys_that_a_stored_pod_is_cut_down_to():
    container = Watched()
    spec = Watched(containers=[container])
    security_of({"spec": spec})
    assert spec.asked == {*SPEC_KEYS, "containers", "initContainers"}
    assert container.asked == set(CONTAINER_KEYS)


def test_a_stored_pod_gets_the_findings_of_its_whole_text():
    rng, findings = random.Random(1), set()
    for _ in range(1000):
        body = changed(rng, POD)
        try:
            found = security_in(_read_pod(orjson.dumps(body)))
        except (InputError, orjson.JSONEncodeError):
            continue
        if found is not None:
            assert found == security_of(body), body
            findings.add(found)
    assert len(findings) > 10
