"""Commands that ask about a DaemonSet's next pod, or about a new node, get the same answer."""

import pytest

from tests.disruption.clusters import replica, rolling, with_owners, worker
from tests.harness.admission import limit_range
from tests.harness.objects import node, pod, stored


def sized_by_a_limit_range():
    """The template asks for nothing, and its only pod, which is outdated, was given 1 cpu."""
    agent, old = rolling("1", None, "served")
    return [limit_range("default", cpu="1"), worker("served"), agent, old]


def test_make_room_helps_the_node_that_audit_names(berth):
    full = [worker("full"), replica("web-0", "full", cpu="2"), replica("db-0", "full", cpu="1500m")]
    cluster = with_owners([*sized_by_a_limit_range(), *full])
    found = berth.json("audit", cluster=cluster)["items"]
    assert [each["message"] for each in found] == ["full has no room for default/agent"]
    plan = berth.json("make-room", "--allow-downtime", cluster=cluster)
    assert ([(each["from"], each["to"]) for each in plan["moves"]], plan["unresolved"]) == (
        [("full", "served")],
        [],
    )


def test_a_new_node_is_charged_what_audit_expects(berth):
    answer = berth.json("simulate", "--add", "served=1", cluster=sized_by_a_limit_range())
    assert answer["after"]["requested"]["cpu"] - answer["before"]["requested"]["cpu"] == 1000


@pytest.mark.parametrize(("cpu", "helps"), [("3", True), ("3500m", False)])
def test_explain_advises_a_node_only_if_simulate_finds_that_it_helps(berth, cpu, helps):
    static = pod("proxy-n1", node="n1", cpu="1", annotations={"kubernetes.io/config.mirror": "hash"})
    cluster = [node("n1"), stored(static), replica("db-0", "n1", cpu="3"), replica("web-0", None, cpu=cpu)]
    advice = berth.run("explain", "web-0", cluster=cluster).out.lower()
    assert ("add a node like n1" in advice) == helps
    answer = berth.json("simulate", "--add", "n1=1", cluster=cluster)
    assert answer["result"] == ("fits" if helps else "stranded")
