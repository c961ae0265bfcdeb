"""What the remedies ask of the search, and a goal that the search and the executor have never heard of."""

import pytest

from extender.controllers.executor.mover import Mover
from extender.disruption.goal import Goal
from extender.disruption.goals.fit_pod import cheapest_removal
from extender.disruption.goals.make_room import plan_room
from extender.disruption.plan import MoveOptions
from extender.model.kinds import Kind
from extender.scheduling.rule import Obstacle
from tests.disruption.clusters import budget, owner, replica, waiting_on, with_owners, worker
from tests.disruption.test_room_faults import Stage
from tests.harness.objects import node
from tests.world import World

PROTECTED = {
    "ownerless": {"owner": None},
    "critical": {"priority": 2_000_000_000},
    "job": {"owner": owner("job", "Job", "batch/v1")},
    "unknown owner": {"owner": owner("db", "Database", "example.com/v1")},
    "annotated": {"annotations": {"karpenter.sh/do-not-disrupt": "true"}},
    "local data": {"volumes": [{"name": "scratch", "emptyDir": {}}]},
}


def removal(*objects, owners=with_owners, **options):
    cluster = World(*owners([node("n1"), *objects, replica("new", None, "2", **options)])).cluster
    found = cheapest_removal(cluster, cluster.pod_named("default", "new"), "n1")
    return found and sorted(each.name for each in found)


@pytest.mark.parametrize("owners", [with_owners, list], ids=["templates", "no templates"])
@pytest.mark.parametrize("options", PROTECTED.values(), ids=PROTECTED)
def test_two_ordinary_pods_go_before_a_protected_one(owners, options):
    kept = replica("kept", "n1", "2", **options)
    assert removal(kept, replica("a", "n1"), replica("b", "n1"), owners=owners) == ["a", "b"]
    assert removal(kept, replica("a", "n1"), replica("b", "n1", owner=None), owners=owners) is None


def test_a_removal_is_the_cheapest_that_lets_the_pod_in():
    small, large = [replica("a", "n1"), replica("b", "n1")], replica("large", "n1", "2")
    assert removal(*small) == []
    assert removal(*small, large) == ["large"]
    assert removal(*small, large, budget("large", 0)) == ["a", "b"]
    assert removal(*small, replica("new-1", "n1", "2")) == ["a", "b"]
    assert removal(replica("a", "n1", ports=[80]), ports=[80]) == ["a"]
    assert removal(*small, large, nodeSelector={"disk": "ssd"}) is None


def test_the_moves_that_remedies_name_share_the_room_as_the_commands_plan_does(berth):
    pods = [replica(f"web-{name}", name, "4") for name in ("n1", "n2")]
    objects = with_owners([worker("n1"), worker("n2"), node("spare"), *waiting_on("n1", "n2"), *pods])
    found = plan_room(World(*objects).cluster, "default/agent")
    plan = berth.json("make-room", "agent", cluster=objects)
    assert [(each["pod"], each["to"]) for each in plan["moves"]] == [("default/web-n1", "spare")]
    assert [(move.pod.key, move.to) for move in found.moves] == [("default/web-n1", "spare")]
    assert [each.reason for each in found.unresolved] == [each["reason"] for each in plan["unresolved"]]


class Empty(Goal):
    kind = Kind.NODE

    def obstacles(self, cluster):
        pods = tuple(pod.key for pod in cluster.placed.on(self.node))
        return [Obstacle("empty", "the node has pods", holders=pods)] if pods else []

    def achieve(self, cluster):
        pass

    def subject_uid(self, cluster):
        return "uid"


async def test_another_kind_of_goal_is_planned_and_carried_out(monkeypatch):
    stage = Stage(monkeypatch, "n1")
    cluster, goal = stage.world.cluster, Empty(subject="n1", node="n1")
    stage.world.delete(stage.objects.pop("agent-n1"))
    mover = Mover(
        None,
        cluster,
        stage,
        lambda nodes: [] if goal.is_done(cluster) else [goal],
        MoveOptions(allow_downtime=True),
    )
    assert await mover.sweep() == []
    assert [(move.pod.name, move.to) for move in mover.moves] == [("web-n1", "spare")]
    assert (stage.evictions, stage.tainted()) == (1, [])
