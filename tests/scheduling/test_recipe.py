"""Follows the manual's recipes for a new rule and a new goal, and asks every caller."""

import re
from pathlib import Path

import pytest

from extender.analysis.capacity import capacity
from extender.analysis.explain.explanation import explain
from extender.controllers.executor.mover import Mover
from extender.disruption.plan import MoveOptions
from extender.scheduling.registry import RULES
from tests.disruption.test_room_faults import Stage
from tests.harness.objects import node, pod
from tests.world import World

MANUAL = Path(__file__).parents[2] / "docs/development.md"
QUIET = {"latency": "low"}


def recipe(thing):
    module = {}
    exec(re.search(rf"## Adding a {thing}.*?```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1], module)
    return module


@pytest.fixture(autouse=True)
def new_rule():
    RULES.append(recipe("rule")["QuietNodes"]())
    yield
    RULES.pop()


@pytest.fixture(params=[("batch", "web"), ("web", "batch")], ids="-then-".join)
def tiers(request):
    """Both orders, since a verdict that was remembered for the first pod must not reach the second."""
    return request.param


def add(world, tier):
    return world.add(pod(tier, cpu="1", labels={"tier": tier}))


def test_filter_explain_and_capacity_obey_it(tiers):
    world = World(node("quiet", labels=QUIET), node("loud"))
    allowed = {"batch": ["loud"], "web": ["loud", "quiet"]}
    for tier in tiers:
        body = add(world, tier)
        record = world.cluster.pod_named("default", tier)
        assert explain(world.cluster, record).fits == allowed[tier]
        assert list(capacity(world.cluster, record).nodes) == allowed[tier]
        assert sorted(world.filter(body)) == allowed[tier]
    refused = explain(world.cluster, world.cluster.pod_named("default", "batch")).refused
    assert [(each.rule, each.reason) for each in refused["quiet"]] == [
        ("quiet_nodes", "kept free of batch pods")
    ]
    assert world.metric("berth_refusals_total", rule="quiet_nodes", mode="enforce") == 1


def test_preempt_obeys_it(tiers):
    world = World(node("quiet", cpu="1", labels=QUIET))
    victim = world.add(pod("victim", node="quiet", cpu="1", priority=-1))
    kept = {tier: world.preempt(add(world, tier), quiet=[victim]) for tier in tiers}
    assert kept == {"batch": [], "web": ["quiet"]}


def test_wake_ups_obey_it(tiers):
    quiet = node("quiet", labels=QUIET)
    world = World(quiet, policy={"queues": {"root.default": {"max": {"cpu": 0}}}})
    for tier in tiers:
        assert world.filter(add(world, tier)) == []
    world.set_policy({})
    assert world.woken() == ["web"]
    world.add(quiet, uid=world.cluster.nodes["quiet"].uid, labels={})
    assert world.woken() == ["batch"]


@pytest.mark.parametrize("command", [["explain", "batch"], ["pending"]], ids=lambda command: command[0])
def test_its_remedy_is_offered_only_where_it_works(berth, command):
    def advice(cpu):
        cluster = [node("quiet", cpu="2", labels=QUIET), pod("batch", cpu=cpu, labels={"tier": "batch"})]
        return " ".join(berth.run(*command, cluster=cluster).out.split())

    assert "Label it tier=web." in advice("1")
    assert "Label it tier=web." not in advice("3")


async def test_a_new_goal_is_planned_and_carried_out(monkeypatch):
    stage = Stage(monkeypatch, "n1")
    cluster, goal = stage.world.cluster, recipe("goal")["EmptyNode"](subject="n1", node="n1")
    stage.world.delete(stage.objects.pop("agent-n1"))
    options = MoveOptions(allow_downtime=True)
    mover = Mover(None, cluster, stage, lambda nodes: [] if goal.is_done(cluster) else [goal], options)
    assert await mover.sweep() == []
    assert [(move.pod.name, move.to) for move in mover.moves] == [("web-n1", "spare")]
    assert (stage.evictions, stage.tainted()) == (1, [])
