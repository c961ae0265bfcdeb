"""`berth snapshot`, and the installed policy."""

import json
import math
import time

import pytest

from extender.cli.inputs.source import Source
from extender.config.saving import trimmed
from extender.model.kinds import SERVED, Kind
from tests.cli.test_live import READ_ONLY
from tests.harness import Proxy, wait_until
from tests.harness.objects import container, daemon_set, deployment, namespace, node, pod, stored

SMALL_QUEUE = "queues: {root: {max: {cpu: 1}}}"
SECRET = "hunter2"


def config_map(text=SMALL_QUEUE, name="berth-policy", key="policy.yaml", labelled=True):
    labels = {"berth.internal/policy": "true"} if labelled else {}
    metadata = {"name": name, "namespace": "kube-system", "labels": labels}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {key: text}}


def rules(result):
    return [reason["rule"] for reason in json.loads(result.out)["reasons"]]


def explain(berth, *config_maps, **files):
    cluster = [node("n1"), stored(pod("web", cpu="2")), *config_maps]
    return berth.run("explain", "web", "-o", "json", cluster=cluster, **files)


def test_a_snapshot_holds_all_that_is_read_and_nothing_else(plane, api, berth):
    main = container(cpu="2", env=[{"name": "PASSWORD", "value": SECRET}], args=[SECRET], command=[SECRET])
    annotations = {"note": SECRET, "karpenter.sh/do-not-disrupt": "1h"}
    volumes = [{"name": "a", "hostPath": {"path": f"/{SECRET}"}}, {"name": "b", "emptyDir": {}}]
    private = {"containers": [main], "annotations": annotations, "volumes": volumes}
    started = {"startTime": "2025-01-01T00:00:00Z"}
    api.create(namespace("shop", {"team": "a"}))
    api.create_all([node("n1", annotations={"note": SECRET}), node("n2", taints=["gpu"])])
    api.create_all([pod("db", node="n1", status=started, **private), pod("web", **private)])
    api.create_all([daemon_set("logs", **private), deployment("api", **private)])
    api.create_all([config_map(), config_map(SECRET, "other", labelled=False)])

    saved = berth.run("snapshot", "--kubeconfig", plane.kubeconfig)

    assert (saved.code, saved.err) == (0, "")
    assert SECRET not in saved.out
    assert "managedFields" not in saved.out
    file = berth.write("saved.json", saved.out)
    live, offline = (
        Source(plane.kubeconfig, None, None, None).load(Kind),
        Source(None, None, [file], None).load(),
    )
    for kind in Kind:
        assert offline.stores[kind].available == live.stores[kind].available, kind
        # The API server renews its own Lease all the time.
        assert offline.stores[kind].items == live.stores[kind].items or kind.value == "Lease", kind
    assert offline.stores[Kind.VOLUME_CLAIM].available
    assert offline.unix_time() == offline.unix_time() == pytest.approx(time.time(), abs=600)
    berth.run("--version")
    for command in (["nodes"], ["apps"], ["audit"], ["explain", "web"], ["capacity", "db"]):
        answer = berth.run(*command, "-o", "json", "--snapshot", file)
        assert answer == berth.run(*command, "-o", "json", "--kubeconfig", plane.kubeconfig)
        assert answer.err == "Using the installed policy, from ConfigMap kube-system/berth-policy.\n"
    assert "queue" in rules(berth.run("explain", "web", "-o", "json", "--snapshot", file))


def test_a_kind_that_may_not_be_listed_is_not_saved_as_empty(plane, api, berth):
    api.create_all([node("n1"), config_map()])
    api.apply(READ_ONLY)
    source = ("--kubeconfig", plane.kubeconfig_for("reader"))
    wait_until(lambda: berth.run("nodes", *source, policy="{}").code == 0, what="the role to take effect")
    assert "without the right to list ConfigMaps. --policy FILE" in berth.run("nodes", *source).err
    assert berth.run("nodes", *source).code == 2

    saved = berth.run("snapshot", *source)

    (warning,) = saved.err.splitlines()
    assert SERVED[Kind.VOLUME_CLAIM].plural in warning
    cluster = Source(None, None, [berth.write("saved.json", saved.out)], None).load()
    available = {kind for kind in Kind if cluster.stores[kind].available}
    assert (available, list(cluster.nodes)) == ({Kind.NODE, Kind.POD, Kind.DAEMON_SET}, ["n1"])


@pytest.mark.parametrize("kind", Kind)
def test_every_kind_is_saved_by_its_shape(kind):
    raw = b'{"metadata": {"name": "a", "namespace": "b"}, "unread": 1}'
    saved = trimmed(kind, raw)
    assert json.loads(saved).keys() == {"apiVersion", "kind", "metadata"}
    assert SERVED[kind].read(saved) == SERVED[kind].read(raw)


def test_a_failed_list_writes_nothing(plane, berth):
    with Proxy(plane) as proxy:
        proxy.fail(400, math.inf, when=lambda seen: seen.resource == "namespaces")
        assert "cannot list namespaces" in berth.error("snapshot", "--kubeconfig", proxy.kubeconfig)


def test_a_snapshots_time_must_be_readable(berth):
    header = {"apiVersion": "berth.internal/v1alpha1", "kind": "Snapshot", "spec": {"taken": "noon"}}
    assert "items[0]: spec.taken: expected a time" in berth.error("nodes", cluster=[header, node()])


@pytest.mark.parametrize(
    "config_maps",
    [
        [config_map()],
        [config_map(key="mine.yaml")],
        [config_map("\ufeff" + SMALL_QUEUE + "\r\n")],
        [config_map(), config_map(SMALL_QUEUE + "  # the same", "second")],
        [config_map(), config_map(7, "other", labelled=False)],
    ],
)
def test_the_installed_policy_applies_unless_one_is_given(berth, config_maps):
    installed, given = explain(berth, *config_maps), explain(berth, *config_maps, policy="{}")
    assert rules(installed) == ["queue"]
    assert installed.err.startswith("Using the installed policy, from ConfigMap kube-system/berth-policy")
    assert (rules(given), given.err) == ([], "")


@pytest.mark.parametrize(
    ("config_maps", "cause"),
    [
        ([config_map(), config_map("{}", "second")], "berth-policy, kube-system/second hold different"),
        ([config_map("queus: {}")], "ConfigMap kube-system/berth-policy: queus: unknown key"),
        ([config_map("# nothing")], "ConfigMap kube-system/berth-policy: is empty"),
        ([config_map("gone/policy", key="configMap")], "names 'gone/policy', which is missing"),
        ([config_map() | {"data": None}], "has no text under the key policy.yaml"),
    ],
)
def test_a_policy_in_doubt_is_an_error(berth, config_maps, cause):
    result = explain(berth, *config_maps)
    assert (result.code, result.out) == (2, "")
    assert cause in result.err
    assert explain(berth, *config_maps, policy="{}").code == 0
