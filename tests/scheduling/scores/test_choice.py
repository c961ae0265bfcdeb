"""What filter and prioritize reply when Berth has kube-scheduler's configuration."""

import logging
from collections import Counter
from functools import partial

import orjson
import pytest

from extender.config.scheduler import read_scheduler_config
from extender.model.events import Kind, ListEnded
from extender.model.pod import read_pod
from extender.scheduling.scoring import score_terms
from extender.sidecar.extender import Extender
from extender_core.offer import Offer
from tests.harness.components import DEFAULT_CONFIG
from tests.harness.objects import container, daemon_set, node, pod, stored
from tests.harness.volumes import slow_claim
from tests.scheduling.scores.random_scenes import HOST, PREFERRED, Scene
from tests.world import World

NODES = [node(name, cpu="8", memory="8Gi") for name in ("a", "b", "c")]
BUSY = pod("busy", node="b", cpu="4", memory="4Gi")
PACKING = {"name": "NodeResourcesFit", "args": {"scoringStrategy": {"type": "MostAllocated"}}}
PACKED = {"profiles": [{"pluginConfig": [PACKING]}]}
BERTH = {"urlPrefix": "http://127.0.0.1:8888", "filterVerb": "filter", "prioritizeVerb": "rank", "weight": 1}
OTHER = {"urlPrefix": "http://127.0.0.1:9999", "filterVerb": "filter"}
CLAIM = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
VOLUMES = {"name": "VolumeBinding"}
VOLUMES_ENABLED = {"plugins": {"score": {"enabled": [VOLUMES]}}}
VOLUMES_SHAPED = {"pluginConfig": [VOLUMES | {"args": {"shape": [{"utilization": 0, "score": 10}]}}]}


def configured(*objects, config=None, version=34, **options):
    world = World(*objects, **options)
    text = orjson.dumps(DEFAULT_CONFIG | (config or {}))
    world.cluster.scheduler_config = read_scheduler_config(text, "config.yaml", 8888)
    world.cluster.server_version = version
    return world


def small(name="small", **options):
    return stored(pod(name, cpu="100m", memory="100Mi", **options))


def test_the_profile_decides_and_the_others_are_left_out_without_a_reason():
    world = configured(*NODES, BUSY, config=PACKED)
    assert (world.filter(small()), world.reasons) == (["b"], {})
    assert configured(*NODES, BUSY).filter(small()) in (["a"], ["c"])
    assert world.metric("berth_chosen_nodes_total") == 1


def test_a_node_that_a_rule_refuses_is_never_chosen():
    world = configured(*NODES, BUSY, daemon_set(cpu="3950m"), config=PACKED)
    assert world.filter(small()) in (["a"], ["c"])
    assert list(world.reasons) == ["b"]


def test_ties_break_afresh_on_each_retry_and_alike_for_one_seed():
    def choices(seed):
        world, body = configured(*NODES), small()
        world.extender = Extender(world.cluster, world, world.metrics, live=True, seed=seed)
        return [world.filter(body)[0] for _ in range(30)]

    assert choices(1) == choices(1) != choices(2)
    assert min(Counter(choices(1))[name] for name in "abc") >= 4


def test_assumed_replicas_spread_before_the_watch_shows_any():
    service = {"kind": "Service", "metadata": {"name": "web", "namespace": "default"}}
    world = configured(*NODES, service | {"spec": {"selector": {"app": "web"}}}, BUSY, config=PACKED)
    chosen = Counter(world.filter(small(f"web-{each}", labels={"app": "web"}))[0] for each in range(30))
    assert min(chosen[name] for name in "abc") >= 5


def test_a_pod_that_is_filtered_again_does_not_repel_itself():
    term = {"topologyKey": HOST, "labelSelector": {"matchLabels": {"app": "web"}}}
    affinity = {"podAntiAffinity": {PREFERRED: [{"weight": 1, "podAffinityTerm": term}]}}
    first, second = (small(name, labels={"app": "web"}, affinity=affinity) for name in ("one", "two"))
    world = configured(*NODES, BUSY, config=PACKED)
    assert world.filter(first) == world.filter(first) == ["b"] != world.filter(second)


@pytest.mark.parametrize(
    ("reason", "options", "spec"),
    [
        ("profile", {}, {"schedulerName": "other"}),
        ("plugin", {"config": {"profiles": [{"plugins": {"multiPoint": {"enabled": [{"name": "X"}]}}}]}}, {}),
        ("extender", {"config": {"extenders": [BERTH, OTHER]}}, {}),
        ("extender", {"config": {"extenders": [OTHER | {"prioritizeVerb": "rank", "weight": 1}, BERTH]}}, {}),
        ("extender", {"config": {"extenders": [OTHER, OTHER]}}, {}),
        ("version", {"version": 99}, {}),
        ("version", {"version": None}, {}),
        ("volumes", {"version": 37}, {"volumes": CLAIM}),
        ("volumes", {"config": {"profiles": [VOLUMES_ENABLED]}}, {"volumes": CLAIM}),
        ("volumes", {"config": {"profiles": [VOLUMES_SHAPED]}}, {"volumes": CLAIM}),
        ("devices", {"version": 35}, {"resourceClaims": [{"name": "gpu", "resourceClaimName": "gpu"}]}),
        ("rules", {}, {"tolerations": [{"key": f"k{each}"} for each in range(300)]}),
    ],
)
def test_a_doubt_keeps_every_node_and_says_why_once(reason, options, spec, caplog):
    caplog.set_level(logging.INFO)
    world, body = configured(*NODES, BUSY, **options), small(**spec)
    assert world.filter(body) == world.filter(body) == ["a", "b", "c"]
    assert world.prioritize(body) == {}, "Berth has no strategy of its own to add"
    assert world.metric("berth_full_replies_total", reason=reason) == 2
    assert caplog.text.count("kube-scheduler chooses the node for pod default/small") == 1


@pytest.mark.parametrize(
    ("version", "profile", "is_bound"),
    [
        (29, {}, False),
        (36, {"pluginConfig": [VOLUMES | {"args": {"bindTimeoutSeconds": 60}}]}, False),
        (36, VOLUMES_ENABLED, True),
        (37, {}, True),
        (37, {"plugins": {"score": {"disabled": [VOLUMES]}}}, False),
    ],
)
def test_a_pod_whose_claims_get_no_score_gets_one_node(version, profile, is_bound):
    claim = slow_claim("data")
    if is_bound:
        claim["metadata"]["annotations"] = {"pv.kubernetes.io/bind-completed": "yes"}
    world = configured(*NODES, BUSY, claim, config={"profiles": [profile]}, version=version)
    assert world.filter(small(volumes=CLAIM)) in (["a"], ["c"])


def test_a_kind_that_may_not_be_listed_is_a_doubt(caplog):
    caplog.set_level(logging.INFO)
    world = configured(*NODES)
    world.cluster.apply(ListEnded(Kind.REPLICA_SET, available=False))
    assert len(world.filter(small())) == 3
    assert "can't list replicasets" in caplog.text


def test_replicas_keep_every_node_until_the_watch_shows_their_controller():
    selector = {"selector": {"matchLabels": {"app": "web"}}}
    metadata = {"name": "web", "namespace": "default"}
    owner = stored({"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": metadata, "spec": selector})
    world, replica = configured(*NODES, BUSY, config=PACKED), small(labels={"app": "web"}, owner=owner)
    assert world.filter(replica) == ["a", "b", "c"]
    assert world.metric("berth_full_replies_total", reason="controller") == 1
    own_spread = [{"maxSkew": 1, "topologyKey": HOST, "whenUnsatisfiable": "ScheduleAnyway"}]
    assert len(world.filter(small("own", owner=owner, topologySpreadConstraints=own_spread))) == 1
    unspread = {"profiles": [{"plugins": {"score": {"disabled": [{"name": "PodTopologySpread"}]}}}]}
    assert len(configured(*NODES, config=unspread).filter(replica)) == 1
    assert len(configured(*NODES, live=False).filter(replica)) == 1
    world.add(owner)
    assert len(world.filter(replica)) == 1


@pytest.mark.parametrize(
    ("extenders", "count"),
    [
        ([BERTH, OTHER], 3),
        ([BERTH, OTHER | {"prioritizeVerb": "rank", "weight": 1}], 3),
        ([OTHER, OTHER], 3),
        ([OTHER, BERTH], 1),
    ],
)
def test_a_pod_that_binds_slowly_is_not_held_to_a_node_that_a_later_extender_may_refuse(extenders, count):
    world = configured(*NODES, daemon_set(cpu="1"), config={"extenders": extenders})
    assert len(world.filter(small(volumes=CLAIM))) == count


def test_crowded_nodes_stay_in_the_reply_for_a_later_extender():
    world = configured(*NODES, daemon_set(cpu="1"), config={"extenders": [BERTH, OTHER]})
    assert [len(world.filter(stored(pod(f"p{each}", cpu="1")))) for each in range(7)] == [3] * 7


@pytest.mark.parametrize("make", [configured, partial(configured, version=37), World])
def test_a_pod_whose_volume_fails_on_one_node_gets_to_try_its_equals(make):
    world, body = make(*NODES, daemon_set(cpu="1")), small(volumes=CLAIM)
    assert {tuple(world.filter(body)) for _ in range(30)} == {("a",), ("b",), ("c",)}


def test_what_cannot_change_the_choice_is_no_doubt():
    plugins = {
        "multiPoint": {"enabled": [{"name": "X"}]},
        "score": {"disabled": [{"name": "X"}, {"name": "VolumeBinding"}]},
    }
    binder = {"urlPrefix": "http://binder", "bindVerb": "bind"}
    world = configured(
        *NODES, config={"profiles": [{"plugins": plugins}], "extenders": [OTHER, BERTH, binder]}, version=37
    )
    assert len(world.filter(small(volumes=CLAIM))) == 1


@pytest.mark.parametrize(("policy", "count"), [({"mode": "shadow"}, 3), ({"candidates": 2}, 2)])
def test_shadow_mode_and_candidates_reply_as_they_do_without_the_file(policy, count):
    chosen = configured(*NODES, BUSY, config=PACKED, policy=policy).filter(small())
    assert chosen == World(*NODES, BUSY, policy=policy).filter(small()) and len(chosen) == count


def test_a_strategy_counts_only_if_the_policy_names_it():
    assert configured(*NODES, BUSY, policy={"score": {"strategy": "pack"}}).filter(small()) == ["b"]
    assert configured(*NODES, BUSY, config=PACKED, policy={"score": {"scarce": []}}).filter(small()) == ["b"]
    unscored = {"extenders": [BERTH | {"prioritizeVerb": ""}]}
    world = configured(*NODES, BUSY, config=unscored, policy={"score": {"strategy": "pack"}})
    assert world.filter(small()) != ["b"]


def test_scarce_resources_are_protected_with_one_node_and_with_all():
    world = configured(node("gpu", cpu="8", memory="8Gi", resources={"nvidia.com/gpu": 8}), NODES[1], BUSY)
    assert world.filter(small()) == ["b"]
    world.cluster.server_version = 37
    body = small("with-claim", volumes=CLAIM)
    assert (world.filter(body), world.prioritize(body)) == (["gpu", "b"], {"b": 10})


def scores(cluster, body):
    found = {}
    for name, add_score in score_terms(cluster, read_pod(orjson.dumps(body))):
        add_score(offer := Offer.of(cluster.ledger, sorted(cluster.nodes)))
        found[name] = [score for _, _, _, score in offer.outcomes()]
    return found


def test_from_1_36_balance_scores_the_change_that_the_pod_makes():
    lopsided, body = pod("lopsided", node="a", cpu="4"), stored(pod(memory="4Gi"))
    for version, expected in ((35, [100, 75]), (36, [87, 62])):
        cluster = configured(*NODES[:2], lopsided, version=version).cluster
        assert scores(cluster, body)["NodeResourcesBalancedAllocation"] == expected


@pytest.mark.parametrize(("version", "expected"), [(35, 0), (36, 100), (37, 49)])
def test_image_volumes_count_from_1_36(version, expected):
    holder = node("a")
    holder["status"]["images"] = [{"names": ["model:latest"], "sizeBytes": 1000 << 20}]
    body = stored(pod(containers=[container()], volumes=[{"name": "m", "image": {"reference": "model"}}]))
    assert scores(configured(holder, version=version).cluster, body)["ImageLocality"] == [expected]


@pytest.mark.parametrize("seed", range(8))
def test_counts_follow_events_and_forks_as_a_fresh_count_would(seed):
    scene = Scene(seed, 34)

    def resident(name):
        return stored(scene.pod(name, node=scene.choice(scene.node_names)))

    objects = [*scene.namespaces(), *map(scene.node, scene.node_names), *scene.groups()]
    objects = [*map(stored, objects), *(resident(f"r{each}") for each in range(40))]
    probes, world = [stored(scene.pod(f"p{each}")) for each in range(12)], configured(*objects)

    def picture(cluster):
        return [scores(cluster, each) for each in probes]

    before = picture(world.cluster)
    with world.cluster.fork() as future:
        for name in scene.sample(scene.node_names, 3):
            future.remove_node(name)
        for uid in scene.sample(sorted(future.pods), 10):
            future.remove_pod(uid)
        for each in range(10):
            future.put_pod(read_pod(orjson.dumps(resident(f"new{each}"))))
        assert picture(future) != before
    assert picture(world.cluster) == before

    scene.shuffle(objects)
    for each in objects[:20]:
        world.delete(each)
    gone = [each["metadata"]["name"] for each in objects[:20] if each["kind"] == "Node"]
    added = [world.add(each) for each in (*map(scene.node, gone[1:]), *map(resident, "uvwxyz"))]
    assert picture(world.cluster) == picture(configured(*objects[20:], *added).cluster)
