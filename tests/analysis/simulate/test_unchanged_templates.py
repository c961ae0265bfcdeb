"""A release rolls out what the real controllers roll out, both live and from a snapshot."""

import json
from copy import deepcopy

import pytest

from extender.model.template_digest import digest_of, may_hold_a_credential
from tests.analysis.simulate.test_autoscalers import autoscaler
from tests.analysis.simulate.test_release import workload
from tests.harness import wait_until
from tests.harness.objects import container, daemon_set, deployment, node, pod, stored

APP = container(
    image="example.com:5000/app:1",
    cpu=0.5,
    memory="1024Mi",
    args=["--fast"],
    env=[
        {"name": "MODE", "value": "a"},
        {"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
    ],
    ports=[{"containerPort": 80}],
    readinessProbe={"httpGet": {"port": 80}, "initialDelaySeconds": 0},
    volumeMounts=[{"name": "files", "mountPath": "/etc/app", "readOnly": False}],
)
SPEC = {"containers": [APP], "volumes": [{"name": "files", "configMap": {"name": "app"}}], "tolerations": []}


def test_only_a_changed_template_is_rolled_out(plane, api, berth):
    secret = deployment("vault", containers=[container(env=[{"name": "DB_PASSWORD", "value": "hunter2"}])])
    same = [deployment("web", **SPEC), workload("StatefulSet", "db", {}, **SPEC), daemon_set("logs", **SPEC)]
    plane.start_scheduler()
    plane.start_controllers("deployment", "replicaset", "statefulset", "daemonset")
    plane.start_kubelet()
    api.create_all([node("n1"), *same, secret, autoscaler("vault", 1, 3)])

    def is_ready(manifest):
        status = api.get(manifest["kind"], manifest["metadata"]["name"])["status"]
        return status.get("readyReplicas") or status.get("numberReady")

    wait_until(lambda: all(map(is_ready, [*same, secret])), what="every workload to be ready")
    live = ("--kubeconfig", plane.kubeconfig)
    text = berth.run("snapshot", *live).out
    saved = ("--snapshot", berth.write("saved.json", text))

    def placed(source, manifests, *flags):
        answer = berth.json("simulate", *source, *flags, manifest=manifests)
        assert answer["result"] == "fits"
        return len(answer["placements"])

    changed, scaled = deepcopy(same), deepcopy(same)
    for each in changed:
        each["spec"]["template"]["spec"]["containers"][0]["env"][0]["value"] = "b"
    scaled[0]["spec"]["replicas"] = scaled[1]["spec"]["replicas"] = 2
    for source in (live, saved):
        assert [placed(source, each) for each in (same, scaled, changed)] == [0, 2, 3]
        assert placed(source, None, "--at-max") == 2

    assert (placed(live, secret), placed(saved, secret)) == (0, 1)
    assert "hunter2" not in text
    assert digest_of(secret["spec"]["template"]) not in text

    # An earlier release's snapshot has no digests, and can't show that the arguments have been removed.
    older = [{k: v for k, v in each.items() if k != "templateDigest"} for each in json.loads(text)["items"]]
    cut = next(
        each
        for each in older
        if (each["kind"], each.get("metadata", {}).get("name")) == ("Deployment", "web")
    )
    assert placed(("--snapshot", berth.write("older.json", older)), cut) == 1


@pytest.mark.parametrize(
    ("fields", "annotations", "suspect"),
    [
        ({"env": [{"name": "REDIS_AUTH", "value": "x"}]}, {}, True),
        ({"env": [{"name": "DB", "value": "app:x@tcp(db:3306)/shop"}]}, {}, True),
        ({"env": [{"name": "ALLOW_EMPTY_PASSWORD", "value": "no"}]}, {}, False),
        ({"env": [{"name": "ROOT_PASSWORD_FILE", "value": "/run/secrets/root-password"}]}, {}, False),
        ({"env": [{"name": "ROOT_PASSWORD", "value": "/hunter2"}]}, {}, True),
        ({"env": [{"name": "KEY_FILE", "value": "hunter2"}]}, {}, True),
        ({"args": ["-phunter2"]}, {}, True),
        ({"livenessProbe": {"exec": {"command": ["sh", "-c", "redis-cli -a hunter2 ping"]}}}, {}, True),
        (
            {"readinessProbe": {"httpGet": {"httpHeaders": [{"name": "Authorization", "value": "x"}]}}},
            {},
            True,
        ),
        ({}, {"checksum/secret": "9f86d0"}, True),
        (
            {"env": [{"name": "PASSWORD", "valueFrom": {"secretKeyRef": {"name": "db", "key": "a"}}}]},
            {},
            False,
        ),
        ({"args": ["--port=80"], "env": [{"name": "LOG", "value": "info"}]}, {"checksum/config": "1"}, False),
    ],
)
def test_a_credential_is_suspected_wherever_a_template_has_free_text(fields, annotations, suspect):
    web = deployment(containers=[container() | fields], annotations=annotations)
    assert may_hold_a_credential(json.dumps(web).encode()) == suspect


@pytest.mark.parametrize("has_digest", [False, True])
def test_a_failing_answer_says_that_it_assumed_a_rollout(berth, has_digest):
    web = deployment(cpu="1")
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web-1", "uid": "1", "controller": True}
    labels = {"app": "web", "pod-template-hash": "1"}
    old = stored(pod("web-1-a", node="n1", cpu="1", labels=labels), ownerReferences=[owner])
    running = stored(web) | ({"templateDigest": "of another"} if has_digest else {})
    answer = berth.json("simulate", cluster=[node("n1", cpu="1"), running, old], manifest=web)
    assert answer["result"] == "stranded"
    assert any("web: A rollout is assumed" in each for each in answer["notes"]) != has_digest
