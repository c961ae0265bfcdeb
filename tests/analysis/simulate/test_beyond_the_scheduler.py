"""Releases for which kube-scheduler would find room, and that fail all the same."""

import copy

import pytest

from tests.analysis.simulate.clusters import budget, nodes, replicas
from tests.harness.objects import deployment, namespace, node, stored
from tests.harness.storage import bound_pair, claim, claim_spec, csi_driver, mounts, storage_class

ACCOUNT = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "shop", "namespace": "default"}}


def reasons(answer):
    return " ".join(reason for each in answer["stranded"] for reason in each["reasons"])


def in_default(kind, **spec):
    return {
        "apiVersion": "v1",
        "kind": kind,
        "metadata": {"name": "team", "namespace": "default"},
        "spec": spec,
    }


def database(count, size="1Gi"):
    made = deployment("db", replicas=count) | {"kind": "StatefulSet"}
    made["spec"]["volumeClaimTemplates"] = [{"metadata": {"name": "data"}, "spec": claim_spec("fast", size)}]
    return made


@pytest.mark.parametrize(
    ("strategy", "mode", "attaches", "result"),
    [
        ({}, "ReadWriteOnce", True, "stranded"),
        ({"type": "Recreate"}, "ReadWriteOnce", True, "fits"),
        ({"rollingUpdate": {"maxUnavailable": 1}}, "ReadWriteOnce", True, "fits"),
        ({}, "ReadWriteMany", True, "fits"),
        ({}, "ReadWriteOnce", False, "fits"),
    ],
)
def test_a_surge_pod_waits_for_the_volume_of_the_old_pod(berth, strategy, mode, attaches, result):
    cluster = [
        *nodes("n1", "n2"),
        *bound_pair("data", accessModes=[mode]),
        csi_driver(attachRequired=attaches),
    ]
    cluster += replicas("web", "n1", cpu="3", volumes=mounts("data"))
    web = deployment("web", cpu="3", volumes=mounts("data"))
    web["spec"]["strategy"] = strategy
    answer = berth.json("simulate", cluster=cluster, manifest=web)
    assert answer["result"] == result
    assert ("claim data stays attached to n1" in reasons(answer)) == (result == "stranded")


@pytest.mark.parametrize(("spare", "stranded"), [(["n2"], 0), (["n2", "n3"], 1)])
def test_a_drain_may_part_the_pods_that_share_a_volume(berth, spare, stranded):
    cluster = [*nodes("n1", *spare), *bound_pair("data"), csi_driver(attachRequired=True)]
    cluster += replicas("web", "n1", "n1", cpu="1", volumes=mounts("data"))
    assert len(berth.json("simulate", "--drain", "n1", cluster=cluster)["stranded"]) == stranded


@pytest.mark.parametrize(
    ("hard", "stranded"),
    [
        ({"requests.storage": "4Gi"}, 0),
        ({"requests.storage": "3Gi"}, 1),
        ({"persistentvolumeclaims": "2"}, 2),
        ({"fast.storageclass.storage.k8s.io/requests.storage": "2Gi"}, 1),
        ({"slow.storageclass.storage.k8s.io/persistentvolumeclaims": "0"}, 0),
    ],
)
def test_new_claims_count_against_a_quota(berth, hard, stranded):
    cluster = [*nodes("n1"), storage_class("fast"), claim("other"), in_default("ResourceQuota", hard=hard)]
    answer = berth.json("simulate", cluster=cluster, manifest=database(3))
    assert len(answer["stranded"]) == stranded
    assert ("its claims would exceed ResourceQuota team" in reasons(answer)) == bool(stranded)


def test_a_claim_that_exists_takes_no_more_quota(berth):
    cluster = [*nodes("n1"), storage_class("fast"), *bound_pair("data-db-0")]
    cluster.append(in_default("ResourceQuota", hard={"requests.storage": "1Gi"}))
    assert berth.run("simulate", cluster=cluster, manifest=database(1)).code == 0
    assert berth.run("simulate", cluster=cluster, manifest=database(2)).code == 1


def test_a_limit_range_bounds_a_new_claim(berth):
    bounds = in_default("LimitRange", limits=[{"type": "PersistentVolumeClaim", "max": {"storage": "5Gi"}}])
    cluster = [*nodes("n1"), storage_class("fast"), bounds]
    assert berth.run("simulate", cluster=cluster, manifest=database(1, "5Gi")).code == 0
    assert "at most 5Gi" in reasons(berth.json("simulate", cluster=cluster, manifest=database(1, "6Gi")))


def test_a_service_account_must_exist_or_come_with_the_release(berth):
    web, cluster = deployment(serviceAccountName="shop"), nodes("n1")
    assert "ServiceAccount shop does not exist" in reasons(
        berth.json("simulate", cluster=cluster, manifest=web)
    )
    assert berth.run("simulate", cluster=[*cluster, ACCOUNT], manifest=web).code == 0
    unseen = {"cluster": cluster, "without": ["ServiceAccount"]}
    assert berth.run("simulate", manifest=[web, ACCOUNT], **unseen).code == 0
    assert berth.json("simulate", manifest=web, **unseen)["unchecked"][0]["what"] == "ServiceAccounts"


def test_a_namespace_may_refuse_a_release(berth):
    def answer(its_namespace):
        cluster = [*nodes("n1"), namespace("kube-system"), its_namespace]
        return berth.json("simulate", cluster=cluster, manifest=deployment(hostPID=True, volumes=[None]))

    guarded = namespace("default", {"pod-security.kubernetes.io/enforce": "restricted"})
    assert "enforces Pod Security restricted, and it has hostPID" in reasons(answer(guarded))
    leaving = stored(namespace("default"), deletionTimestamp="2025-01-01T00:00:00Z")
    assert "namespace default is being deleted" in reasons(answer(leaving))
    assert "Namespace default does not exist" in answer(namespace("other"))["notes"][0]


@pytest.mark.parametrize(
    "change",
    [
        {"podManagementPolicy": "Parallel"},
        {"volumeClaimTemplates": database(1, "2Gi")["spec"]["volumeClaimTemplates"]},
        {"selector": {"matchLabels": {"app": "db", "tier": "data"}}},
    ],
)
def test_a_change_to_an_immutable_field_is_unchecked(berth, change):
    applied = database(1, "1024Mi")
    applied["spec"]["template"]["metadata"]["labels"] = {"app": "db", "tier": "data"}
    old = stored(copy.deepcopy(applied))
    old["spec"] |= database(1)["spec"] | {"podManagementPolicy": "OrderedReady"}
    cluster = [*nodes("n1"), storage_class("fast"), old]
    assert berth.run("simulate", cluster=cluster, manifest=applied).code == 0
    applied["spec"] |= change
    answer = berth.json("simulate", cluster=cluster, manifest=applied)
    assert answer["result"] == "unchecked"
    assert f"a change to its {next(iter(change))}," in answer["unchecked"][0]["reason"]


@pytest.mark.parametrize(("guard", "blocked"), [({"minAvailable": 1}, 1), ({"maxUnavailable": 1}, 0)])
def test_a_scale_down_leaves_a_budget_less_to_spare(berth, guard, blocked):
    cluster = [*nodes("n1", "n2"), *replicas("web", "n1", "n1"), budget("web", healthy=2, desired=1, **guard)]
    web = deployment("web", replicas=1)
    web["spec"]["paused"] = True
    assert len(berth.json("simulate", "--drain", "n1", cluster=cluster, manifest=web)["blocked"]) == blocked


@pytest.mark.parametrize(("place", "code"), [("n1", 1), ("n2", 0)])
def test_the_drain_of_a_dark_node_may_never_end(berth, place, code):
    cluster = [node("n1", ready=False, taints=["node.kubernetes.io/unreachable"]), node("n2")]
    assert berth.run("simulate", "--drain", "n1", cluster=[*cluster, *replicas("web", place)]).code == code


def test_a_virtual_machine_is_not_left_out_in_silence(berth):
    template = {"spec": {"domain": {"memory": {"guest": "500Gi"}}}}
    machine = in_default("VirtualMachine", template=template) | {"apiVersion": "kubevirt.io/v1"}
    answer = berth.json("simulate", cluster=nodes("n1"), manifest=[deployment(), machine])
    assert [each["what"] for each in answer["unchecked"]] == ["VirtualMachine default/team"]
