"""Follows the manual's recipe for a new rule, and asks every caller."""

import re
from pathlib import Path

import pytest

from extender.analysis.capacity import capacity
from extender.analysis.explain.explanation import explain
from extender.scheduling.registry import RULES
from tests.harness.objects import node, pod
from tests.world import World

MANUAL = Path(__file__).parents[2] / "docs/development.md"
QUIET = {"latency": "low"}


@pytest.fixture(autouse=True)
def new_rule():
    module = {}
    exec(re.search(r"## Adding a rule.*?```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1], module)
    RULES.append(module["QuietNodes"]())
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
