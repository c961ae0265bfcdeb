"""A replacement is placed while its old pod runs or stops, and the old pod still counts then."""

import pytest

from tests.cli.commands import complete, pod_term, required, spread
from tests.disruption.clusters import replica, replica_set, with_owners
from tests.harness.objects import deployment, node, stored
from tests.harness.storage import ZONE


@pytest.fixture
def drain(berth):
    def drain(cluster, *, sidecar):
        given = {"cluster": complete(cluster), "policy": "{}" if sidecar else None, "as_given": True}
        return berth.json("drain", "old", "--allow-downtime", **given)

    return drain


def in_zone(zone, name, cpu="4"):
    return node(name, cpu=cpu, labels={ZONE: zone})


def surging(*places, **options):
    made = stored(deployment("web", replicas=len(places)))
    made["spec"]["strategy"] = {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1}}
    labels = {"app": "web", "pod-template-hash": "abc"}
    pods = [replica(f"web-{n}", on, labels=labels, **options) for n, on in enumerate(places)]
    owner = replica_set("web", pods[0], len(pods))
    parent = {"kind": "Deployment", "name": "web", "uid": made["metadata"]["uid"], "controller": True}
    owner["metadata"]["ownerReferences"] = [parent]
    return [made, owner, *pods]


def ways(plan):
    return [(each["to"], each["surge"]) for each in plan["moves"]]


@pytest.mark.parametrize("sidecar", [True, False])
def test_affinity_to_its_own_kind_keeps_a_replacement_near_the_pod_that_is_stopping(drain, sidecar):
    web = replica("web", "old", affinity=required("podAffinity", pod_term(ZONE, app="web")))
    nodes = [in_zone("a", "old"), in_zone("b", "roomy", "64")]
    assert ways(drain(with_owners([*nodes, in_zone("a", "near"), web]), sidecar=sidecar)) == [("near", False)]
    assert ways(drain(with_owners([*nodes, web]), sidecar=sidecar)) == [("roomy", False)]


@pytest.mark.parametrize("sidecar", [True, False])
def test_anti_affinity_sends_a_replacement_away_from_the_pod_that_is_stopping(drain, sidecar):
    web = replica("web", "old", affinity=required("podAntiAffinity", pod_term(ZONE, app="web")))
    nodes = [in_zone("a", "old"), in_zone("a", "roomy", "64")]
    assert ways(drain(with_owners([*nodes, in_zone("b", "far"), web]), sidecar=sidecar)) == [("far", False)]
    assert ways(drain(with_owners([*nodes, web]), sidecar=sidecar)) == [("roomy", False)]


SPREAD = {"topologySpreadConstraints": [spread(ZONE, app="web")]}
TWO_ZONES = [in_zone("a", "old"), in_zone("b", "roomy", "64"), *surging("old", "roomy", **SPREAD)]


def test_a_steered_surge_keeps_a_required_spread(drain):
    plan = drain([*TWO_ZONES, in_zone("a", "near")], sidecar=True)
    assert (ways(plan), plan["preferencesGivenUp"]) == ([("near", True)], [])


def test_a_plan_says_when_a_stock_scheduler_would_break_a_spread_in_a_surge(drain):
    plan = drain([*TWO_ZONES, in_zone("a", "near")], sidecar=False)
    assert ways(plan) == [("roomy", True)]
    assert [each["preference"] for each in plan["preferencesGivenUp"]] == [f"its maxSkew over {ZONE}"]


@pytest.mark.parametrize("sidecar", [True, False])
def test_a_surge_is_no_way_past_a_spread_that_no_node_can_keep(drain, sidecar):
    (unresolved,) = drain(TWO_ZONES, sidecar=sidecar)["unresolved"]
    assert "nowhere to go" in unresolved["reason"]
