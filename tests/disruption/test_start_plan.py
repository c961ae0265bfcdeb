"""Plans that make room for a waiting pod, workload or gang, and the commands that show them."""

import os
import random
from itertools import product

import orjson
import pytest

from extender.analysis.explain import removals
from extender.config.policy import Policy, StockPolicy
from extender.disruption.claimants import Subject
from extender.disruption.plan import MoveOptions
from extender.disruption.room import Effort, plan_start
from extender.model.events import listed
from extender.model.kinds import POD_GROUP_KINDS
from tests.disruption.clusters import budget, owner, replica, with_owners
from tests.harness.devices import claim, from_claims, from_templates, gpu_node
from tests.harness.objects import node, pod, pod_spec, stored
from tests.scheduling.devices.test_device_cases import BASE, OWNER, holder
from tests.world import World

SEEDS = int(os.environ.get("BERTH_ROOM_SEEDS", "40"))
HARD_SEEDS = [2345]  # One node's cheapest moves take the room that another's pods need.
GPU = "nvidia.com/gpu"
REFUSED = {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}
ANYTHING = [{"operator": "Exists"}]
CASE_6 = {"a": [4, 2, 1], "b": [4, 2], "c": [4, 2, 1]}


def running(name, on, gpus, **options):
    return replica(name, on, None, requests={GPU: str(gpus)}, **options)


def waiting(name, gpus, **options):
    return stored(pod(name, requests={GPU: str(gpus)}, status=REFUSED, **options))


def gang(*sizes, size=None):
    marks = {"annotations": {"berth.internal/gang-size": str(size or len(sizes))}}
    marks["labels"] = {"applicationId": "train"}
    return [waiting(f"train-{number}", gpus, **marks) for number, gpus in enumerate(sizes)]


def holding(held, **options):
    """Nodes of 8 GPUs. The pods of one size are a workload, and a pod of 4 has no owner."""
    objects = [node(name, resources={GPU: 8}) for name in held]
    for name, sizes in held.items():
        for number, gpus in enumerate(sizes):
            own = {"owner": None} if gpus >= 4 else options
            objects.append(running(f"g{gpus}-{name}{number}", name, gpus, **own))
    return objects


def plan_for(objects, kind="Pod", name="big", policy=None, **options):
    cluster = World(*with_owners(objects)).cluster
    cluster.set_policy(policy or Policy())
    before = dict(cluster.pods), dict(cluster.nodes)
    plan = plan_start(cluster, Subject(kind, "default", name), MoveOptions(**options))
    assert (cluster.pods, cluster.nodes) == before
    return plan


def fewest_moves(free, pods, wanted):
    """Tries every node for every pod. Pods leave only the nodes that waiting pods get, and go to others."""
    best = None
    for chosen in product(free, repeat=len(wanted)):
        movers = [(at, size) for at, size in pods if at in chosen]
        others = [name for name in free if name not in chosen]
        for targets in product(*([at, *others] for at, _ in movers)):
            left, moves = dict(free), 0
            for name, size in zip(chosen, wanted, strict=True):
                left[name] -= size
            for (at, size), to in zip(movers, targets, strict=True):
                left[at] += size
                left[to] -= size
                moves += at != to
            if min(left.values()) >= 0 and (best is None or moves < best):
                best = moves
    return best


@pytest.mark.parametrize("members", [1, 2, 3])
def test_a_plan_has_as_few_moves_as_brute_force(members):
    seen = set()
    for seed in (*range(SEEDS), *HARD_SEEDS):
        rng = random.Random(seed)
        free, pods, objects = {}, [], []
        for name in "abcde"[: rng.randint(3, 4 + (members == 1))]:
            sizes = [rng.randint(1, 3) for _ in range(rng.randint(1, 3))]
            free[name] = rng.randint(1, 4)
            objects.append(node(name, resources={GPU: sum(sizes) + free[name]}))
            for number, gpus in enumerate(sizes):
                is_pinned = rng.random() < 0.15
                pods += [] if is_pinned else [(name, gpus)]
                objects.append(
                    running(f"{name}{number}-0", name, gpus, **{"owner": None} if is_pinned else {})
                )
        wanted = [rng.randint(4, 8)] if members == 1 else [rng.randint(3, 7 - members)] * members
        plan = plan_for([*objects, *gang(*wanted)], "Gang", "train", allow_downtime=True)
        expected = fewest_moves(free, pods, wanted)
        assert (None if plan.unresolved else len(plan.moves)) == expected, seed
        assert bool(plan.steps) != bool(plan.unresolved)
        seen.add(expected)
    assert {None, 1, 2} <= seen


@pytest.mark.parametrize("policy", [Policy(), StockPolicy()])
@pytest.mark.parametrize("names", ["ab", "ba"])
def test_a_node_leaves_a_budget_to_another_that_has_no_choice(policy, names):
    one, other = names
    objects = [node(one, resources={GPU: 6}), node(other, resources={GPU: 4}), node("c", resources={GPU: 3})]
    objects += [
        running("web-0", one, 1),
        running("db-0", one, 2),
        running("web-1", other, 1),
        budget("web", 1),
    ]
    plan = plan_for([*objects, *gang(4, 4)], "Gang", "train", policy, allow_downtime=True)
    assert sorted(move.pod.name for move in plan.moves) == ["db-0", "web-1"]


@pytest.mark.parametrize("names", ["abxy", "baxy", "abyx", "bayx"])
def test_a_pod_leaves_a_node_to_another_that_can_go_nowhere_else(names):
    one, other, ssd, plain = names
    objects = [node(name, resources={GPU: 4}, labels={"disk": "ssd"}) for name in (one, other)]
    objects += [node(ssd, resources={GPU: 2}, labels={"disk": "ssd"}), node(plain, resources={GPU: 2})]
    objects += [running("web-0", one, 2), running("db-0", other, 2, nodeSelector={"disk": "ssd"})]
    plan = plan_for([*objects, *gang(4, 4)], "Gang", "train", allow_downtime=True)
    assert {move.pod.name: move.to for move in plan.moves} == {"web-0": plain, "db-0": ssd}
    assert all(step.exact for step in plan.steps)


@pytest.mark.parametrize("policy", [Policy(), StockPolicy()])
def test_two_moves_gather_four_scattered_gpus(policy):
    plan = plan_for([*holding(CASE_6), waiting("big", 4), waiting("rival", 3)], policy=policy)
    assert [(move.pod.name, move.to) for move in plan.moves] == [("g2-a1", "b"), ("g1-a2", "c")]


def test_a_plan_that_the_scheduler_would_not_follow_is_made_only_with_the_sidecar():
    """Whichever pod goes first prefers the node that another needs."""

    def preferring(name):
        term = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [name]}]}
        wish = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": term}]}
        return {"nodeAffinity": wish}

    objects = [node("a", cpu="7"), node("b", cpu="4"), node("c", cpu="3"), waiting("big", 0, cpu="7")]
    objects += [replica(f"two-{each}", "a", "2", affinity=preferring("c")) for each in "01"]
    objects += [replica("three-0", "a", "3", affinity=preferring("b"))]
    plan = plan_for(objects, allow_downtime=True)
    assert sorted(move.to for move in plan.moves) == ["b", "b", "c"]
    assert all(move.steered for move in plan.moves)
    assert not plan_for(objects, policy=StockPolicy(), allow_downtime=True).steps


@pytest.mark.parametrize(
    ("more", "words"),
    [
        (
            [waiting("big", 4), waiting("rival", 3, tolerations=ANYTHING)],
            "rival is waiting too and tolerates",
        ),
        ([waiting("big", 5)], "all the nodes together have only 4 free"),
        ([waiting("big", 4, nodeSelector={"pool": "x"})], "no node is open to default/big"),
        ([waiting("big", 4, schedulingGates=[{"name": "x.io/y"}])], "held by the scheduling gate x.io/y"),
        ([waiting("big", 4), budget("g2", 0)], "disruption budget default/g2 allows no eviction"),
    ],
)
def test_nothing_moves_unless_the_pod_is_sure_to_start(more, words):
    plan = plan_for([*holding(CASE_6), *more])
    assert not plan.steps and words in " ".join(each.reason for each in plan.unresolved)


def test_nothing_moves_for_a_pod_whose_queue_is_full():
    policy = Policy.model_validate({"queues": {"root.small": {"max": {GPU: 2}}}})
    plan = plan_for([*holding(CASE_6), waiting("big", 4, labels={"queue": "small"})], policy=policy)
    assert not plan.steps and "root.small" in plan.unresolved[0].reason


@pytest.mark.parametrize("policy", [Policy(), StockPolicy()])
def test_a_gang_gets_all_of_its_room_or_none_and_a_workload_what_there_is(policy):
    cluster = holding({"a": [4, 1], "b": [4, 1], "c": [5, 1], "d": [5, 1], "e": [5]})
    assert len(plan_for([*cluster, *gang(4, 4)], "Pod", "train-1", policy).moves) == 2
    assert not plan_for([*cluster, *gang(4, 4, 4)], "Gang", "train", policy).steps
    (short,) = plan_for([*cluster, *gang(4, size=2)], "Gang", "train", policy).unresolved
    assert "needs 2 members, and only 1 exist" in short.reason
    job = [waiting(f"job-{each}", 4, owner=owner("job", "Job", "batch/v1")) for each in range(3)]
    plan = plan_for([*cluster, *job], "Job", "job", policy)
    assert (len(plan.moves), len(plan.goals)) == (2, 2) and "for 1 more pod" in plan.unresolved[0].reason


@pytest.mark.parametrize("policy", [Policy(gangs={"recognise": ["volcano"]}), StockPolicy()])
def test_a_pod_group_says_how_many_members_need_room(policy):
    marks = {"annotations": {"scheduling.k8s.io/group-name": "train"}}
    members = [waiting(f"train-{each}", 4, **marks) for each in range(3)]
    cluster = World(*with_owners([*holding({"a": [4, 1], "b": [4, 1], "c": [5, 1]}), *members])).cluster
    cluster.set_policy(policy)
    subject = Subject("Gang", "default", "train")
    assert "PodGroup" in plan_start(cluster, subject, MoveOptions()).unresolved[0].reason
    group = {"metadata": {"name": "train", "namespace": "default"}, "spec": {"minMember": 2}}
    cluster.apply(listed(POD_GROUP_KINDS["volcano"], orjson.dumps(group)))
    plan = plan_start(cluster, subject, MoveOptions())
    assert (len(plan.moves), len(plan.goals), plan.unresolved) == (2, 2, [])


def test_each_task_group_gets_room_for_its_own_minimum():
    groups = [{"name": name, "minMember": 1, "minResource": {GPU: 4}} for name in ("leader", "worker")]

    def member(name, group):
        marks = {"yunikorn.apache.org/task-group-name": group}
        marks["yunikorn.apache.org/task-groups"] = orjson.dumps(groups).decode()
        return waiting(name, 4, labels={"applicationId": "train"}, annotations=marks)

    members = [member("a", "worker"), member("b", "worker"), member("c", "leader")]
    cluster = holding({"a": [4, 1], "b": [4, 1], "c": [5, 1]})
    plan = plan_for([*cluster, *members], "Gang", "train", StockPolicy())
    assert sorted(goal.pod.name for goal in plan.goals) == ["a", "c"]
    (short,) = plan_for([*cluster, *members[:2]], "Gang", "train", StockPolicy()).unresolved
    assert "of leader, and only 0 exist" in short.reason


def test_the_nodes_of_a_gang_share_one_budget():
    cluster = [*holding({"a": [4, 1], "b": [4, 1], "c": [5, 1]}), *gang(4, 4)]
    assert not plan_for([*cluster, budget("g1", 1)], "Gang", "train").steps
    assert len(plan_for([*cluster, budget("g1", 2)], "Gang", "train").moves) == 2


def test_a_large_gang_is_planned():
    held = {f"n{each}": [4, 1] for each in range(64)} | {f"s{each}": [5] for each in range(22)}
    members = gang(*[4] * 64)
    for index, each in enumerate(members):
        each["metadata"]["labels"] = each["metadata"]["labels"] | {"apps.kubernetes.io/pod-index": str(index)}
    plan = plan_for([*holding(held), *members], "Gang", "train", allow_downtime=True)
    assert len(plan.moves) == len(plan.steps) == 64 and all(step.exact for step in plan.steps)


def test_a_search_that_cannot_prove_its_plan_the_cheapest_ends_and_says_so():
    held = {f"n{each}": [3, 3] for each in range(24)} | {f"s{each}": [5] for each in range(24)}
    cluster = World(*with_owners([*holding(held), *gang(*[4] * 11, 5)])).cluster
    plan = plan_start(cluster, Subject("Gang", "default", "train"), MoveOptions(), Effort(1000, 64))
    assert len(plan.moves) == len(plan.goals) == 12 and not any(step.exact for step in plan.steps)


def test_only_as_many_holders_of_devices_move_as_must():
    template = {"metadata": {}, "spec": pod_spec(resourceClaims=from_templates("one"))}
    objects = [*BASE, *gpu_node("a", 5), *gpu_node("b", 2), claim("wish", 3)]
    objects += [OWNER | {"spec": {"replicas": 3, "template": template}}, *holder("pinned", "a", 3, None)]
    objects += [each for number in range(3) for each in holder(f"train-{number}", "a", number)]
    objects += [stored(pod("big", resourceClaims=from_claims("wish"), status=REFUSED))]
    assert [move.to for move in plan_for(objects).moves] == ["b", "b"]


def test_a_pod_that_room_was_once_made_for_can_still_move():
    given = [{"key": "berth.internal/making-room", "operator": "Exists", "effect": "NoSchedule"}]
    objects = with_owners([*holding(CASE_6), waiting("big", 4)])
    for each in objects:
        if each["kind"] == "Pod" and each["spec"].get("nodeName"):
            each["spec"] = each["spec"] | {"tolerations": given}
    assert len(plan_for(objects).moves) == 2


def test_the_command_shows_the_plan_and_pending_and_explain_offer_it(berth):
    cluster = with_owners([*holding(CASE_6), waiting("big", 4)])
    result = berth.run("make-room", "pod/big", cluster=cluster)
    assert result.code == 0 and "Moving 2 pods makes room for 1 waiting pod on a." in result.out
    moves = berth.json("make-room", "po/big", "-n", "default", cluster=cluster)["moves"]
    assert [(each["to"], each["for"]) for each in moves] == [(name, "Pod default/big") for name in "bc"]
    offer = "`berth make-room pod/big -n default` plans safe moves."
    for command in (["pending"], ["explain", "big"]):
        assert offer in str(berth.json(*command, cluster=cluster))
        assert "make-room" not in str(berth.json(*command, cluster=[*cluster, budget("g2", 0)]))
        unchecked = berth.json(*command, cluster=cluster, without=["PodDisruptionBudget"])
        assert "make-room" not in str(unchecked)
    assert berth.run("make-room", "pod/big", cluster=[*cluster, budget("g2", 0)]).code == 1


def test_pending_offers_moves_for_a_gang(berth):
    cluster = with_owners([*holding({"a": [4, 1], "b": [4, 1], "c": [5, 1]}), *gang(4, 4)])
    assert "`berth make-room gang/train -n default` plans" in str(berth.json("pending", cluster=cluster))
    assert len(berth.json("make-room", "gang/train", cluster=cluster)["moves"]) == 2


def test_pending_plans_for_only_a_few_workloads(berth, monkeypatch):
    asked = []
    monkeypatch.setattr(removals, "plan_start", lambda *given: asked.append(given) or plan_start(*given))
    pods = [waiting(f"big{each}", 4, owner=owner(f"job{each}", "Job", "batch/v1")) for each in range(30)]
    berth.run("pending", cluster=with_owners([*holding(CASE_6), *pods]))
    assert len(asked) == removals.MOST_PLANS


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (["big"], "no DaemonSet big"),
        (["default/big"], "did you mean pod/big -n default?"),
        (["pod/big", "-n", "shop"], "no pod big in namespace shop (did you mean -n default?)"),
        (["job/nothing"], "no pod of Job nothing in namespace default"),
        (["gang/nothing"], "no pod of Gang nothing"),
        (["-n", "shop"], "--namespace needs a name"),
    ],
)
def test_a_wrong_name_is_an_error(berth, given, words):
    assert words in berth.error("make-room", *given, cluster=[*holding(CASE_6), waiting("big", 4)])
