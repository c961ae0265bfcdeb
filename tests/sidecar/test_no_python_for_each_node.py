"""The Python that a filter call runs does not grow with the number of nodes."""

import sys
from pathlib import Path

import pytest

import extender
from extender.model.pod import SYSTEM_CRITICAL
from tests.harness.devices import claim_template, device_class, from_templates, resource_slice
from tests.harness.objects import daemon_set, deployment, node, pod, stored
from tests.harness.volumes import mounting
from tests.scheduling.scores.test_choice import configured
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


def lines_run(size, options, *, with_devices=False):
    names, web = [f"n{number}" for number in range(size)], stored(deployment())
    nodes = [node(name, labels={"pool": "ab"[number % 2]}) for number, name in enumerate(names)]
    running = [pod(f"on-{name}", node=name, cpu="1", owner=web) for name in names]
    objects = [*nodes, *running, daemon_set(cpu="1")]
    if with_devices:
        objects += [device_class(), claim_template("one"), *(resource_slice(name, 2) for name in names)]
    world = (configured if with_devices else World)(*objects, policy=POLICY)
    offered, lines = names[1:], 0  # This may be a sample, which makes some rules look at the whole cluster.

    def trace(frame, event, argument):
        nonlocal lines
        lines += event == "line"
        return trace if frame.f_code.co_filename.startswith(SOURCE) else None

    # The first call builds the columns, which does visit each node.
    for name in ("first", "second", "measured"):
        made = {"status": {"resourceClaimStatuses": [{"name": "c0", "resourceClaimName": name}]}}
        own = {"cpu": "100m"} | options | (made if "resourceClaims" in options else {})
        body, lines, before = world.add(pod(name, owner=web, **own)), 0, sys.gettrace()
        sys.settrace(trace)
        try:
            world.filter(body, offered)
        finally:
            sys.settrace(before)
    assert len(world.cluster.devices.holdings.items) == 3 * ("resourceClaims" in options)
    assert not world.extender.state.unreadable_splits
    return lines


@pytest.mark.parametrize("options", PODS.values(), ids=PODS)
def test_twice_the_nodes_run_no_more_python(options):
    assert 0 < lines_run(260, options) < lines_run(130, options) + 100


@pytest.mark.parametrize("options", [{}, {"resourceClaims": from_templates("one")}], ids=["plain", "claim"])
def test_twice_the_devices_run_no_more_python(options):
    assert 0 < lines_run(260, options, with_devices=True) < lines_run(130, options, with_devices=True) + 100
