import orjson
import pytest

from extender.model.events import Kind, watched
from extender_core.ledger import Plane
from tests.harness.objects import daemon_set, node, pod, stored, taint
from tests.world import World

TERMINATING = {"deletionTimestamp": "2025-01-01T00:00:00Z"}


def reserved(world, name="n1"):
    return world.amounts(Plane.RESERVED, name)


def agent(generation=1, *, uid="agent", rolled_out=False, **options):
    body = stored(
        daemon_set("agent", **options),
        uid=uid,
        annotations={"deprecated.daemonset.template.generation": str(generation)},
    )
    return body | {
        "status": {
            "observedGeneration": 1,
            "currentNumberScheduled": 1,
            "updatedNumberScheduled": int(rolled_out),
        }
    }


def agent_pod(name="agent-x", generation=1, revision=None, *, waiting_for=None, **options):
    labels = {
        "pod-template-generation": str(generation),
        "controller-revision-hash": revision or f"hash-{generation}",
    }
    if waiting_for:
        term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [waiting_for]}]}
        options["affinity"] = {
            "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
        }
    return pod(name, owner=agent(), labels=labels, **options)


def test_a_node_holds_the_requests_a_slot_and_the_ports_of_a_missing_pod():
    world = World(node("n1", cpu="1"), agent(cpu="600m", ports=[9100]))
    assert reserved(world) == {"cpu": 600, "pods": 1}
    assert world.filter(stored(pod(cpu="401m"))) == []
    assert (world.reasons, world.resolvable) == (
        {"n1": "node(s) had room reserved for DaemonSet default/agent"},
        [],
    )
    assert world.filter(stored(pod(ports=[9100]))) == []
    assert world.reasons == {"n1": "node(s) had a host port reserved for DaemonSet default/agent"}
    assert world.filter(stored(pod(cpu="400m", ports=[9101]))) == ["n1"]


def test_a_template_with_only_limits_reserves_its_limits():
    assert reserved(World(node("n1"), agent(limits={"cpu": "1"})))["cpu"] == 1000


def test_a_toleration_without_a_key_reserves_on_any_tainted_node():
    assert reserved(World(node("n1", taints=["dedicated"]), agent(tolerations=[{"operator": "Exists"}])))
    assert not reserved(World(node("n1", taints=["dedicated"]), agent()))


def test_a_node_that_the_selector_does_not_match_reserves_nothing():
    assert not reserved(World(node("n1"), agent(nodeSelector={"gpu": "yes"})))


@pytest.mark.parametrize("live", [False, True])
def test_a_daemon_pod_is_not_counted_twice_nor_does_it_clash_with_itself(live):
    world = World(node("n1", cpu="1"), agent(cpu="1", ports=[9100]), live=live)
    pending = world.add(agent_pod(waiting_for="n1", cpu="1", ports=[9100]))
    assert world.filter(pending) == ["n1"]
    assert len(world.cluster.assumed) == 0
    world.bind(pending, "n1")
    assert (reserved(world), world.amounts(Plane.DAEMON, "n1")) == ({}, {"cpu": 1000, "pods": 1})
    assert world.filter(pending) == ["n1"]


def test_a_node_that_loses_its_gpus_or_a_label_is_judged_afresh():
    with_gpus = stored(node("n1", resources={"nvidia.com/gpu": 2}, labels={"gpu": "yes"}))
    world = World(with_gpus, agent(cpu="1", nodeSelector={"gpu": "yes"}), live=False)
    trainer = stored(pod(requests={"nvidia.com/gpu": "1"}))
    assert world.filter(trainer) == ["n1"] and reserved(world)
    world.update(with_gpus, status=node()["status"], labels={})
    assert world.filter(trainer) == [] and not reserved(world)


@pytest.mark.parametrize(
    "key",
    [
        "node.kubernetes.io/not-ready",
        "node.cloudprovider.kubernetes.io/uninitialized",
        "karpenter.sh/unregistered",
        "node.cilium.io/agent-not-ready",
        "ebs.csi.aws.com/agent-not-ready",
        "efs.csi.aws.com/agent-not-ready",
        "example.com/warming-up",
    ],
)
def test_a_start_up_taint_neither_cancels_a_reservation_nor_starts_its_clock(key):
    world = World(
        node("n1", taints=[taint(key)]), agent(), policy={"daemonSets": {"startupTaints": ["example.com/*"]}}
    )
    world.pass_time(3600)
    assert reserved(world) == {"pods": 1}


def test_the_size_comes_from_the_pending_pod_then_a_pod_of_the_same_revision_then_the_template():
    world = World(
        node("n1"), node("n2"), node("n3"), agent(2, cpu="100m"), agent_pod("old", 1, node="n3", cpu="900m")
    )
    assert reserved(world)["cpu"] == 100
    world.add(agent_pod("injected", 2, node="n2", cpu="150m"))
    assert reserved(world)["cpu"] == 150
    world.add(agent_pod("pending", 2, waiting_for="n1", cpu="170m"))
    assert reserved(world)["cpu"] == 170


@pytest.mark.parametrize(
    ("surge", "expected"), [(0, {"cpu": 300}), ("0%", {"cpu": 300}), ("10%", {"cpu": 800, "pods": 1})]
)
def test_an_outdated_pod_reserves_the_growth_or_under_surge_the_whole(surge, expected):
    strategy = {"rollingUpdate": {"maxSurge": surge}}
    world = World(node("n1"), agent(2, cpu="800m", update_strategy=strategy))
    old = world.add(agent_pod(node="n1", cpu="500m"))
    assert reserved(world) == expected
    world.delete(old)
    assert reserved(world) == {"cpu": 800, "pods": 1}


def test_a_terminating_pod_makes_claims_count_though_nothing_is_held():
    world = World(node("n1", cpu="2"), agent(cpu="1"))
    running = world.add(agent_pod(node="n1", cpu="1"))
    assert [world.filter(stored(pod(name, cpu="1"))) for name in "ab"] == [["n1"], ["n1"]]
    world.update(running, **TERMINATING)
    assert reserved(world) == {}
    assert world.filter(stored(pod("c", cpu="1"))) == []


def test_a_rollback_makes_the_old_pods_current_again():
    surging = {"update_strategy": {"rollingUpdate": {"maxSurge": 1}}}
    world = World(node("n1"), node("n2"), agent(3, **surging), agent_pod("first", 1, node="n1"))
    assert reserved(world)
    again = world.add(agent_pod("again", 3, "hash-1", node="n2"))
    assert not reserved(world)
    world.delete(again)
    world.send("MODIFIED", agent(3, rolled_out=True, **surging))
    assert not reserved(world)


def test_a_pod_that_could_not_fit_the_empty_node_reserves_nothing():
    assert not reserved(World(node("n1", cpu="1"), agent(cpu="1001m")))


def test_a_reservation_lapses_five_minutes_after_the_pod_could_have_been_created():
    world = World(node("n1"), agent())
    world.pass_time(299)
    world.add(daemon_set("unrelated", nodeSelector={"no": "node"}))
    assert reserved(world)
    world.pass_time(1)
    assert not reserved(world)
    world.set_policy({})
    assert not reserved(world)
    world.add(agent_pod("at-last", waiting_for="n1"))
    assert reserved(world)


@pytest.mark.parametrize(
    "choice", [{"reserve": False}, {"namespaces": ["kube-*"]}, {"exempt": ["default/agent"]}]
)
def test_the_policy_chooses_the_daemon_sets(choice):
    world = World(node("n1"), agent(ports=[80]), live=False)
    world.set_policy({"daemonSets": choice})
    assert not reserved(world) and world.filter(stored(pod(ports=[80]))) == ["n1"]
    world.set_policy({})
    assert reserved(world)


def test_a_deleted_node_leaves_no_reserved_port_to_the_next_node_in_its_row():
    n1 = stored(node("n1", labels={"agent": "yes"}))
    world = World(n1, agent(ports=[80], nodeSelector={"agent": "yes"}))
    world.delete(n1)
    world.add(node("n2"))
    assert world.filter(stored(pod(ports=[80]))) == ["n2"]


def test_a_critical_pod_takes_reserved_room_only_when_no_other_node_passes():
    world = World(node("n1", cpu="1"), node("n2", cpu="2"), agent(cpu="1"), live=False)
    critical = stored(pod(cpu="1", priority=2_000_000_000))
    assert world.filter(critical) == ["n2"]
    assert world.filter(critical, ["n1"]) == ["n1"]


def test_a_critical_pod_waits_for_an_unseen_node_before_it_takes_reserved_room():
    world = World(node("n1", cpu="1"), agent(cpu="1"))
    critical = stored(pod(cpu="1", priority=2_000_000_000))
    assert world.filter(critical, ["n1", "never"]) == ["n1"]
    world.during_wait = lambda: world.add(node("n2"))
    assert world.filter(critical, ["n1", "n2"]) == ["n2"]


def test_a_pod_that_was_resized_down_does_not_shrink_other_nodes_reservations():
    world = World(node("n1"), node("n2"), agent(cpu="500m"), agent_pod(node="n2", cpu="100m", memory="1Ki"))
    assert reserved(world) == {"cpu": 500, "memory": 1024, "pods": 1}


@pytest.mark.parametrize("exempt", [[], ["default/agent"]])
def test_a_daemon_sets_status_update_makes_no_work(exempt):
    world = World(node("n1"), agent(), policy={"daemonSets": {"exempt": exempt}})
    world.cluster.apply(watched(Kind.DAEMON_SET, "MODIFIED", orjson.dumps(agent())))
    assert not world.cluster.step()


def test_a_batch_ends_with_room_for_the_pods_that_are_still_missing():
    world = World(node("n1"), node("n2"), agent(cpu="500m"), agent_pod(node="n1", cpu="500m"))
    cluster = world.cluster
    (running,) = cluster.pods.values()
    with cluster.fork():
        with cluster.reservations.batch():
            cluster.remove_pod(running.uid)
            cluster.place(running, "n2")
        assert (reserved(world), reserved(world, "n2")) == ({"cpu": 500, "pods": 1}, {})
    assert (reserved(world), reserved(world, "n2")) == ({}, {"cpu": 500, "pods": 1})
