"""A replacement must pass Pod Security and have its ServiceAccount, though its old pod once did."""

import json

import pytest

from extender.config.saving import trimmed
from extender.model.events import Kind, listed
from extender.model.with_security import security_in
from tests.disruption.clusters import replica, replica_set
from tests.harness import ControlPlane, wait_until
from tests.harness.objects import container, daemon_set, deployment, namespace, node, pod, stored
from tests.workloads.test_pod_security import LEVEL, OF_CONTAINER, OF_POD

SECRET = [{"name": "DB_PASSWORD", "value": "hunter2"}]
HARDENED = {"containers": [container(securityContext=OF_CONTAINER, env=SECRET)], "securityContext": OF_POD}
PLAIN = {"containers": [container()], "securityContext": {}}
WITH_PROXY = HARDENED | {
    "initContainers": [container("proxy", securityContext={"capabilities": {"add": ["NET_ADMIN"]}})]
}


class WithServiceAccounts(ControlPlane):
    DISABLED_PLUGINS = ("TaintNodesByCondition",)


def account(name, space):
    return {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name, "namespace": space}}


def test_a_drain_loses_the_pods_that_the_real_controllers_cannot_make_again(binaries, berth):
    specs = {
        "plain": {},
        "hardened": HARDENED,
        "pinned": {"securityContext": {"runAsNonRoot": True}},
        "kept": {"serviceAccountName": "app"},
        "deleted": {"serviceAccountName": "app"},
    }
    with WithServiceAccounts(binaries) as plane:
        api = plane.api
        plane.start_controllers("deployment", "replicaset")
        plane.start_kubelet()
        api.create_all([node("n1"), node("n2"), *map(namespace, specs)])
        api.create_all([account(name, space) for space in specs for name in ("default", "app")])
        api.create_all([deployment(namespace=space, **spec) for space, spec in specs.items()])
        wait_until(lambda: len(api.list("pods")) == len(specs), what="the first pods")
        for each in api.list("pods"):
            api.bind(each["metadata"]["name"], "n1", each["metadata"]["namespace"])
        wait_until(
            lambda: all(each["status"].get("availableReplicas") for each in api.list("deployments")),
            what="the pods to be ready",
        )
        for space in ("plain", "hardened", "pinned"):
            version = "v1.7" if space == "pinned" else "latest"
            labels = {LEVEL: "restricted", f"{LEVEL}-version": version}
            api.patch("namespaces", space, {"metadata": {"labels": labels}})
        api.delete("serviceaccounts", "app", "deleted")

        live = ("--kubeconfig", plane.kubeconfig)
        text = berth.run("snapshot", *live).out
        assert "hunter2" not in text
        assert "securityContext" not in text
        predicted = []
        for source in (live, ("--snapshot", berth.write("saved.json", text))):
            simulated = berth.json("simulate", "--drain", "n1", *source)
            plan = berth.json("drain", "n1", *source)
            assert (simulated["result"], simulated["unchecked"], plan["unchecked"]) == ("stranded", [], [])
            assert berth.json("consolidate", *source)["remove"] == ["n2"]
            assert "the API server would refuse" in plan["unresolved"][0]["reason"]
            predicted.append({each["pod"].partition("/")[0] for each in simulated["stranded"]})

        for each in api.list("pods"):
            api.delete("pods", each["metadata"]["name"], each["metadata"]["namespace"])

        def refused():
            failing = (each for each in api.list("replicasets") if each["status"].get("conditions"))
            return {each["metadata"]["namespace"] for each in failing}

        wait_until(lambda: len(refused()) + len(api.list("pods")) == len(specs), what="each replacement")
        assert predicted == [refused(), refused()] == [{"plain", "deleted"}] * 2


def running(template, actual, *, level="restricted", of_deployment=True):
    """A pod on n1 that has `actual` where its ReplicaSet's template has `template`."""
    old = replica("web-0", "n1")
    owner = replica_set(old["metadata"]["ownerReferences"][0]["name"], old | {"spec": old["spec"] | template})
    if of_deployment:
        owner["metadata"]["ownerReferences"] = [{"kind": "Deployment", "name": "web", "controller": True}]
    space = stored(namespace("default", {LEVEL: level}))
    return [node("n1"), node("n2"), space, owner, old | {"spec": old["spec"] | actual}]


@pytest.mark.parametrize(
    ("template", "actual", "of_deployment", "result"),
    [
        pytest.param(PLAIN, HARDENED, True, "fits", id="a webhook hardens it"),
        pytest.param(HARDENED, WITH_PROXY, True, "stranded", id="a webhook adds a container that fails"),
        pytest.param(PLAIN, HARDENED, False, "unchecked", id="a webhook or an edit"),
        pytest.param(HARDENED, WITH_PROXY, False, "unchecked", id="a container was added or removed"),
        pytest.param(HARDENED, PLAIN, False, "fits", id="the template was mended"),
        pytest.param(PLAIN, PLAIN, False, "stranded", id="neither passes"),
        pytest.param({}, {}, True, "unchecked", id="an older snapshot"),
    ],
)
def test_the_old_pod_shows_what_webhooks_do(berth, template, actual, of_deployment, result):
    cluster = running(template, actual, of_deployment=of_deployment)
    assert berth.json("simulate", "--drain", "n1", cluster=cluster)["result"] == result
    assert (berth.run("drain", "n1", "--allow-downtime", cluster=cluster).code == 0) == (result == "fits")


@pytest.mark.parametrize("command", [("simulate", "--drain", "n1"), ("drain", "n1", "--allow-downtime")])
@pytest.mark.parametrize(
    ("spec", "without", "unchecked"),
    [
        ({"serviceAccountName": "app"}, "ServiceAccount", ["ServiceAccounts"]),
        ({"serviceAccountName": "default"}, "ServiceAccount", []),
        (PLAIN, "Namespace", ["Namespaces"]),
        (HARDENED, "Namespace", []),
        ({}, "ServiceAccount", []),
    ],
)
def test_a_missing_kind_counts_only_where_it_could_refuse(berth, command, spec, without, unchecked):
    source = {"cluster": running(spec, spec, level="privileged"), "without": [without]}
    assert [each["what"] for each in berth.json(*command, **source)["unchecked"]] == unchecked
    assert berth.run(*command, "--allow-unchecked", **source).code == 0


def test_replicas_that_differ_only_in_a_security_context_are_told_apart():
    pods = [replica(f"web-{number}", "n1") for number in range(4)]
    for each, context in zip(pods, [OF_POD, OF_POD, OF_POD, {}], strict=True):
        each["spec"] |= HARDENED | {"securityContext": context}
    raw = [json.dumps(each).encode() for each in pods]
    found = [security_in(listed(Kind.POD, each, with_security=True).record) for each in raw]
    assert [len(each.restricted) for each in found] == [0, 0, 0, 2]
    assert security_in(listed(Kind.POD, raw[0]).record) is None


def with_workload(kind, spec, level):
    """A workload that has no pod yet, in a namespace that enforces the level."""
    body = daemon_set("web", **spec) if kind == "daemonset" else deployment("web", **spec)
    scaling = {"scaleTargetRef": {"kind": "Deployment", "name": "web"}, "maxReplicas": 2}
    scaler = {"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "spec": scaling}
    if kind == "cronjob":
        job = {"spec": {"template": body["spec"]["template"]}}
        body |= {"apiVersion": "batch/v1", "kind": "CronJob", "spec": {"jobTemplate": job}}
    more = [scaler | {"metadata": body["metadata"]}] if kind == "deployment" else []
    return [node("n1"), *map(stored, [namespace("default", {LEVEL: level}), body, *more])]


def agent(spec):
    owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "web", "controller": True}
    return stored(pod("web-1", node="n1", **spec), ownerReferences=[owner])


QUESTIONS = [
    ("daemonset", ("simulate", "--add", "n1=1")),
    ("daemonset", ("audit",)),
    ("daemonset", ("make-room",)),
    *((kind, ("simulate", "--at-max")) for kind in ("deployment", "cronjob")),
    *((kind, ("explain", f"{kind}/web")) for kind in ("daemonset", "deployment", "cronjob")),
    *((kind, ("capacity", f"{kind}/web")) for kind in ("daemonset", "deployment")),
]


@pytest.mark.parametrize(("kind", "command"), QUESTIONS, ids=str)
def test_a_stored_workloads_next_pod_is_checked_too(berth, kind, command):
    def answer(spec, level, *flags, **source):
        cluster = with_workload(kind, spec, level)
        if "--add" in command:
            cluster.append(agent(spec))  # A copy needs only the DaemonSets that its original runs.
        return berth.run(*command, *flags, "-o", "json", cluster=cluster, **source)

    failure = 0 if command[0] in ("explain", "capacity") else 1
    assert answer(HARDENED, "restricted").code == 0
    refused = answer(PLAIN, "restricted")
    assert (refused.code, "enforces Pod Security restricted" in refused.out) == (failure, True)
    named = {"serviceAccountName": "app"}
    refused = answer(named, "privileged")
    assert (refused.code, "ServiceAccount app does not exist" in refused.out) == (failure, True)
    # An older snapshot has no security contexts, and kubectl's may have no ServiceAccounts.
    for unknown in (answer({}, "restricted"), answer(named, "privileged", without=["ServiceAccount"])):
        assert (unknown.code, len(json.loads(unknown.out)["unchecked"])) == (1, 1)
    assert answer({}, "restricted", "--allow-unchecked").code == 0


@pytest.mark.parametrize(
    ("template", "actual", "result"), [(PLAIN, HARDENED, "fits"), (HARDENED, WITH_PROXY, "stranded")]
)
def test_a_daemon_sets_pods_show_what_webhooks_do(berth, template, actual, result):
    cluster = [*with_workload("daemonset", template, "restricted"), agent(actual)]
    assert berth.json("simulate", "--add", "n1=1", cluster=cluster)["result"] == result


@pytest.mark.parametrize("kind", [Kind.DAEMON_SET, Kind.DEPLOYMENT, Kind.CRON_JOB])
def test_a_snapshot_keeps_what_each_template_breaks(kind):
    raw = json.dumps(with_workload(kind.value.lower(), WITH_PROXY, "restricted")[2]).encode()
    saved = trimmed(kind, raw)
    assert b"securityContext" not in saved
    whole, cut = (security_in(listed(kind, each, with_security=True).record) for each in (raw, saved))
    assert whole == cut
    assert [each.words for each in cut.baseline] == ["added capabilities"]
