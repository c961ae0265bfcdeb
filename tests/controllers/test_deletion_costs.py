import json
import math
import random
from collections import Counter, defaultdict

import orjson
import pytest

from extender.config.preference import Preference
from extender.controllers.deletion_costs import SURPLUS_COST, _key_of, cost_changes
from extender.model.node import read_node
from extender.model.pod import read_pod
from extender.model.shapes import BERTH_DELETION_COST, DELETION_COST
from extender.scheduling.replica_planner import needed_at, next_due
from tests.controllers.control import Control
from tests.harness import wait_until
from tests.harness.objects import deployment, node, pod, stored
from tests.world import World

POOLS = {"spot": {"weight": 3}, "fixed": {"weight": 1, "minReplicas": 2}}
SPLIT = {"berth.internal/split": json.dumps({"label": "pool", "pools": POOLS})}
NODES = [node(name, labels={"pool": name}) for name in ("spot", "fixed", "other")] + [node("bare")]
OWNER = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": {"name": "web", "uid": "web"}}
ON = {"splits": {"keepOnScaleDown": True}}


def replica(name, *, ours=None, users=None, ready=True):
    """Its name starts with its node's."""
    costs = {DELETION_COST: users or ours, BERTH_DELETION_COST: ours}
    annotations = SPLIT | {key: str(cost) for key, cost in costs.items() if cost is not None}
    status = {"conditions": [{"type": "Ready", "status": str(ready)}]}
    return pod(name, node=name.split("-")[0], owner=OWNER, annotations=annotations, status=status)


def changes(*pods):
    nodes = {each["metadata"]["name"]: read_node(orjson.dumps(each)) for each in NODES}
    found = cost_changes([read_pod(orjson.dumps(stored(each))) for each in pods], nodes)
    return {each.name: cost for each, cost in found}


def test_a_pod_costs_minus_the_size_at_which_the_split_needs_it():
    expected = {"fixed-1": -1, "fixed-2": -2, "spot-1": -3, "spot-2": -4, "fixed-3": -5, "spot-3": -6}
    assert changes(*map(replica, expected)) == expected
    assert changes(*(replica(name, ours=cost) for name, cost in expected.items())) == {}


def test_pods_outside_the_pools_go_first():
    assert changes(*map(replica, ("other-1", "bare-1", "gone-1"))) == dict.fromkeys(
        ("other-1", "bare-1", "gone-1"), SURPLUS_COST
    )


def test_a_lost_pod_costs_one_write():
    rest = [replica("fixed-2", ours=-2), replica("fixed-3", ours=-5), replica("spot-1", ours=-3)]
    assert changes(*rest) == {"fixed-3": -1}


def test_the_minimum_is_made_of_ready_pods():
    pods = [
        replica("fixed-1", ours=-1, ready=False),
        replica("fixed-2", ours=-2),
        replica("fixed-3", ours=-5),
    ]
    assert changes(*pods) == {"fixed-3": -1, "fixed-1": -5}


@pytest.mark.parametrize("ours", [None, -1])
@pytest.mark.parametrize(("users", "other"), [("100", -2), ("0", -2), ("-7", -1)])
def test_a_users_cost_is_left_alone_and_its_pod_still_counts(ours, users, other):
    assert changes(replica("fixed-1", ours=ours, users=users), replica("fixed-2")) == {"fixed-2": other}


@pytest.mark.parametrize("seed", range(200))
def test_sizes_follow_the_order_in_which_the_split_places_pods(seed):
    rng = random.Random(seed)
    pools = {}
    for name in rng.sample(["a", "b", "c", "*"], rng.randint(1, 4)):
        minimum = rng.choice((0, 0, 1, 3))
        pools[name] = Preference(rng.randint(0, 5), minimum, rng.choice((None, minimum + rng.randint(0, 9))))
    placed = {name: [] for name in "abcd"}
    for size in range(1, 41):
        if due := next_due(pools, {name: len(sizes) for name, sizes in placed.items()}, "key"):
            placed[due].append(size)

    found = needed_at(pools, dict.fromkeys(placed, 40), "key")

    assert {name: [size for size in found.get(name, ()) if size <= 40] for name in placed} == placed


def in_thirds(revision, number, **options):
    pools = {"spot": {"weight": 34}, "fixed": {"weight": 33}, "other": {"weight": 33}}
    owner = OWNER | {"metadata": {"name": f"web-{revision}", "uid": revision}}
    annotations = {"berth.internal/split": json.dumps({"label": "pool", "pools": pools})}
    labels = {"app": "web", "pod-template-hash": revision}
    return pod(f"{revision}-{number}", owner=owner, labels=labels, annotations=annotations, **options)


def test_a_split_in_thirds_holds_on_the_way_down_as_on_the_way_up():
    world = World(*NODES)
    placed = [world.place(in_thirds("old", number)) for number in range(100)]
    assert Counter(placed) == {"spot": 34, "fixed": 33, "other": 33}

    costs = cost_changes(list(world.cluster.pods.values()), world.cluster.nodes)

    last_deleted_first = [each.node for each, _ in reversed(costs)]
    assert last_deleted_first == placed
    for size in range(3, 101):
        counts = Counter(last_deleted_first[:size]).values()
        assert (len(counts), max(counts) - min(counts) <= 1) == (3, True)


def test_the_surge_pods_of_a_rollout_are_split_and_ranked_apart_from_the_old_revision():
    world = World(*NODES, *(in_thirds("old", number, node="spot") for number in range(6)))

    assert sorted(world.place(in_thirds("new", number)) for number in range(3)) == ["fixed", "other", "spot"]

    revisions = defaultdict(list)
    for each in world.cluster.pods.values():
        revisions[_key_of(each)].append(each)
    old, new = sorted(revisions.values(), key=len, reverse=True)
    assert (len(old), [cost for _, cost in cost_changes(new, world.cluster.nodes)]) == (6, [-3, -2, -1])


def test_split_is_right_after_each_scale_down(plane, api, start_berth):
    api.create_all(NODES)
    plane.start_scheduler(start_berth(kubeconfig=plane.kubeconfig).url)
    plane.start_controllers("replicaset")
    plane.start_kubelet()
    api.create(deployment("web", replicas=18, annotations=SPLIT) | {"kind": "ReplicaSet"})

    def live():
        return [each for each in api.list("pods") if "deletionTimestamp" not in each["metadata"]]

    def costs():
        return {
            each["metadata"]["name"]: each["metadata"]["annotations"].get(DELETION_COST) for each in live()
        }

    def scale(size):
        api.patch("replicasets", "web", {"spec": {"replicas": size}})
        wait_until(lambda: [each["status"]["phase"] for each in live()] == ["Running"] * size)
        return Counter(each["spec"]["nodeName"] for each in live())

    def patches():
        return sum(seen.method == "PATCH" for seen in control.proxy.requests)

    assert scale(18) == {"spot": 12, "fixed": 6}
    favourite = next(each["metadata"]["name"] for each in live() if each["spec"]["nodeName"] == "fixed")
    api.patch("pods", favourite, {"metadata": {"annotations": {DELETION_COST: "100"}}})

    with Control(plane, ON | {"mode": "shadow"}, "deletion-costs.yaml") as control:
        control.wait_for(lambda: "and of 14 more" in control.log(), "to log what it would do")
        assert patches() == 0
        control.write_policy(ON)
        control.wait_for(lambda: all(costs().values()), "to set the costs")
        assert patches() == 17

        # A new run finds nothing to write, and nor does a scale-down leave anything to write.
        control.terminate()
        control.start()
        control.wait_for(lambda: control.metric("berth_control_reconciles_total", result="ok"), "to lead")
        for size, spot in ((14, 9), (10, 6), (6, 3)):
            assert scale(size) == {"spot": spot, "fixed": size - spot}
        assert patches() == 17

        assert scale(10) == {"spot": 6, "fixed": 4}
        settled = {"100", *(str(-size) for size in range(2, 11))}
        control.wait_for(lambda: set(costs().values()) == settled, "to rank the new pods")
        control.kill()
        assert scale(3) == {"spot": 1, "fixed": 2}
        assert scale(2) == {"fixed": 2}
        assert costs()[favourite] == "100"
        assert all("canarysets" in line for line in control.log().splitlines() if "forbidden" in line)


def test_a_cost_that_a_user_sets_while_the_watch_is_late_is_not_overwritten(plane, api):
    api.create_all([*NODES, replica("fixed-1"), replica("fixed-2")])

    def cost(name):
        return api.get("pods", name)["metadata"]["annotations"].get(DELETION_COST)

    with Control(plane, ON | {"mode": "shadow"}, "deletion-costs.yaml") as control:
        control.wait_for(lambda: "shadow: would set" in control.log(), "to see the pods")
        control.proxy.hold("pods")
        api.patch("pods", "fixed-2", {"metadata": {"annotations": {DELETION_COST: "5"}}})
        control.write_policy(ON)
        control.wait_for(lambda: cost("fixed-1") == "-1", "to write from its old view")
        control.proxy.resume()
        control.wait_for(lambda: cost("fixed-1") == "-2", "to take the user's pod into account")
        assert cost("fixed-2") == "5"


def test_a_scale_down_that_is_seen_half_done_costs_no_write_and_a_lasting_gap_is_closed(plane, api):
    api.create_all([*NODES, *(replica(f"fixed-{size}", ours=-size) for size in (1, 2))])
    api.create_all([replica(f"spot-{size}", ours=-size) for size in range(3, 7)])

    def delete(name):
        before = control.metric("berth_control_reconciles_total", controller="deletion-costs")
        api.delete("pods", name)
        wait_until(
            lambda: control.metric("berth_control_reconciles_total", controller="deletion-costs") > before
        )

    with Control(plane, ON, "deletion-costs.yaml", flags=["--no-gates"]) as control:
        control.wait_for(
            lambda: control.proxy.open_watches("pods") and control.endpoint.answers("/readyz"), "to sync"
        )
        control.wait_for(lambda: control.metric("berth_control_reconciles_total"), "to lead")
        for name in ("spot-5", "spot-6", "spot-3"):
            delete(name)
        wait_until(lambda: api.get("pods", "spot-4")["metadata"]["annotations"][DELETION_COST] == "-3")
        assert [seen.resource for seen in control.proxy.requests if seen.method == "PATCH"] == ["spot-4"]


def test_a_pod_whose_patch_is_refused_holds_up_no_other(plane, api):
    api.create_all([*NODES, replica("fixed-1"), replica("fixed-2")])
    with Control(plane, ON | {"mode": "shadow"}, "deletion-costs.yaml") as control:
        control.proxy.fail(403, math.inf, when=lambda seen: seen.resource == "fixed-2")
        control.write_policy(ON)
        wait_until(lambda: api.get("pods", "fixed-1")["metadata"]["annotations"].get(DELETION_COST) == "-1")
        control.wait_for(lambda: "cannot patch pods 'fixed-2'" in control.log(), "to report the refusal")
