"""Which pods get a second copy before they go, and what the plan says of those that don't."""

import pytest

from extender.analysis.audit import audit
from extender.disruption.goals.make_room import plan_room
from extender.disruption.plan import MoveOptions
from tests.cli.commands import pod_term, required
from tests.disruption.clusters import budget, replica, replica_set, waiting_on, worker
from tests.harness.objects import deployment, node, stored
from tests.world import World

HASH, ZONE = {"pod-template-hash": "abc"}, "topology.kubernetes.io/zone"
SURGING = {"evictionSurgeReplicas": "2"}
CLAIMED = {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}


def world_of(*others, spec=None, annotations=None, **options):
    """A Deployment's only pod fills n1, where a DaemonSet's pod waits."""
    made = stored(deployment("web", cpu="4"), annotations=annotations)
    made["spec"] |= {"strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": "25%"}}}
    made["spec"] |= spec or {}
    web = replica("web", "n1", "4", labels={"app": "web"} | HASH, **options)
    owner = replica_set("web", web)
    parent = {"kind": "Deployment", "name": "web", "uid": made["metadata"]["uid"], "controller": True}
    owner["metadata"]["ownerReferences"] = [parent]
    nodes = worker("n1", labels={ZONE: "a"}), node("spare", labels={ZONE: "a"})
    return World(*nodes, *waiting_on("n1"), made, owner, web, *others)


def plan(world, **options):
    return plan_room(world.cluster, "default/agent", MoveOptions(**options))


def thing(version, kind, spec, **metadata):
    metadata = {"name": "data", "namespace": "default"} | metadata
    return {"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec}


def claim(mode):
    volume = thing("v1", "PersistentVolume", {"accessModes": [mode]}, namespace=None)
    bound = {"pv.kubernetes.io/bind-completed": "yes"}
    spec = {"accessModes": [mode], "volumeName": "data"}
    return volume, thing("v1", "PersistentVolumeClaim", spec, annotations=bound)


def guarded(healthy=1, allowed=0, **spec):
    made = budget("web", allowed)
    made["spec"] |= spec
    made["status"] |= {"currentHealthy": healthy, "desiredHealthy": 1, "expectedPods": 1}
    return made


@pytest.mark.parametrize(
    ("others", "options"),
    [
        ([], {}),
        ([guarded(minAvailable=1)], {}),
        ([thing("v1", "Service", {"selector": {"app": "web"}})], {}),
        (claim("ReadWriteMany"), CLAIMED),
    ],
)
def test_a_lone_replica_surges(others, options):
    (move,) = plan(world_of(*others, **options)).moves
    assert (move.to, move.surges, move.downtime) == ("spare", True, False)


AUTOSCALER = thing(
    "autoscaling/v2", "HorizontalPodAutoscaler", {"scaleTargetRef": {"name": "web"}}, annotations=SURGING
)


@pytest.mark.parametrize(
    ("others", "options", "cause"),
    [
        ([], {"spec": {"strategy": {"type": "Recreate"}}}, "Recreate"),
        ([], {"spec": {"strategy": {"rollingUpdate": {"maxSurge": "0%"}}}}, "maxSurge of 0"),
        ([], {"spec": {"strategy": None}}, "snapshot lacks"),
        ([], {"spec": {"replicas": 2}}, "mid-rollout"),
        ([], {"annotations": SURGING}, "eviction-autoscaler"),
        ([AUTOSCALER], {}, "eviction-autoscaler"),
        ([thing("v1", "Service", {"selector": HASH})], {}, "Service data selects it by"),
        ([guarded(allowed=1, selector={"matchLabels": HASH})], {}, "PodDisruptionBudget web selects it by"),
        ([thing("v1", "ReplicationController", {"selector": {"app": "web"}})], {}, "would adopt it"),
        (claim("ReadWriteOnce"), CLAIMED, "is ReadWriteOnce"),
        (claim("ReadWriteOncePod"), CLAIMED, "is ReadWriteOncePod"),
        (
            [],
            {"affinity": required("podAntiAffinity", pod_term(ZONE, app="web"))},
            "no room for a second copy",
        ),
    ],
)
def test_a_pod_that_may_have_no_second_copy_moves_only_with_downtime(others, options, cause):
    world = world_of(*others, **options)
    (unresolved,) = plan(world).unresolved
    assert cause in unresolved.reason and "--allow-downtime" in unresolved.reason
    (move,) = plan(world, allow_downtime=True).moves
    assert (move.to, move.surges, move.downtime) == ("spare", False, True)


@pytest.mark.parametrize("spec", [{"minAvailable": "100%"}, {"maxUnavailable": 0}, {"healthy": 0}])
def test_no_surge_gets_past_a_budget_that_means_never_or_is_not_met(spec):
    (unresolved,) = plan(world_of(guarded(**spec)), allow_downtime=True).unresolved
    assert "disruption budget default/web allows no eviction" in unresolved.reason


@pytest.mark.parametrize(("expiry", "kinds"), [("1", ["expired_cordon"]), ("99999999999", [])])
def test_audit_reports_a_cordon_once_its_run_has_stopped_renewing_it(expiry, kinds):
    marked = node("n1", unschedulable=True, annotations={"berth.internal/cordoned": expiry})
    assert [each.kind for each in audit(World(marked, node("n2", unschedulable=True)).cluster)] == kinds
