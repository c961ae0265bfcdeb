"""The Python that a filter call runs does not grow with the number of nodes."""

import sys
from pathlib import Path

import pytest

import extender
from extender.model.pod import SYSTEM_CRITICAL
from tests.harness.objects import daemon_set, deployment, node, pod, stored
from tests.harness.volumes import mounting
from tests.world import World

SOURCE = str(Path(extender.__file__).parent)
POLICY = {"queues": {"root": {"max": {"cpu": 9000}}}, "limitRatios": {"cpu": 2}, "reservedPorts": [81]}
PODS = {
    "plain": {},
    "refused": {"cpu": "2500m"},
    "critical": {"cpu": "2500m", "priority": SYSTEM_CRITICAL},
    "ports": {"ports": [80]},
    "volume": {"volumes": mounting("data")},
    "group": {"schedulingGroup": {"podGroupName": "job"}},
    "split": {"annotations": {"berth.internal/split": '{"label": "pool", "pools": {"*": {"weight": 1}}}'}},
}


def lines_run(size, options):
    names, web = [f"n{number}" for number in range(size)], stored(deployment())
    nodes = [node(name, labels={"pool": "ab"[number % 2]}) for number, name in enumerate(names)]
    running = [pod(f"on-{name}", node=name, cpu="1", owner=web) for name in names]
    world = World(*nodes, *running, daemon_set(cpu="1"), policy=POLICY)
    offered, lines = names[1:], 0  # This may be a sample, which makes some rules look at the whole cluster.

    def trace(frame, event, argument):
        nonlocal lines
        lines += event == "line"
        return trace if frame.f_code.co_filename.startswith(SOURCE) else None

    # The first call builds the columns, which does visit each node.
    for name in ("first", "second", "measured"):
        body, lines, before = world.add(pod(name, owner=web, **{"cpu": "100m"} | options)), 0, sys.gettrace()
        sys.settrace(trace)
        try:
            world.filter(body, offered)
        finally:
            sys.settrace(before)
    assert not world.extender.state.unreadable_splits
    return lines


@pytest.mark.parametrize("options", PODS.values(), ids=PODS)
def test_twice_the_nodes_run_no_more_python(options):
    assert 0 < lines_run(260, options) < lines_run(130, options) + 100
