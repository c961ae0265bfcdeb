"""Gangs as their operators make them: by a label, or by a PodGroup."""

import orjson
import pytest

from extender.config.saving import trimmed
from extender.config.snapshot import load_snapshot
from extender.model.events import Seen, listed
from extender.model.kinds import GANG_KINDS, POD_GROUP_KINDS
from extender.queueing.gang_faults import fault_of
from tests.harness import wait_until
from tests.queueing.pods import gpu_node, job
from tests.queueing.stage import Stage

BY_GROUP = {"berth.internal/gang-by": "group", "berth.internal/gang-size": "2"}
TOOLS = {
    "coscheduling": ({"labels": {"scheduling.x-k8s.io/pod-group": "g"}}, {"minMember": 2}),
    "volcano": ({"annotations": {"scheduling.k8s.io/group-name": "g"}}, {"minMember": 2}),
    "kubernetes": (
        {"schedulingGroup": {"podGroupName": "g"}},
        {"schedulingPolicy": {"gang": {"minCount": 2}}},
    ),
}


def pod_group(spec):
    return orjson.dumps({"metadata": {"name": "g", "namespace": "default"}, "spec": spec})


def test_one_template_makes_many_gangs(staged):
    stage = staged(gpu_node("n1", 3))
    a0, b0, a1, b1 = (
        job(name, labels={"applicationId": "serving", "group": name[0]}, annotations=BY_GROUP)
        for name in ("a0", "b0", "a1", "b1")
    )
    assert stage.submit(a0, b0) == []
    assert stage.submit(a1, b1) == ["a0", "a1"]


def test_a_pod_without_the_label_waits_and_says_why():
    stage = Stage(gpu_node("n1", 3))
    assert stage.submit(job("a", annotations=BY_GROUP), job("b", annotations=BY_GROUP)) == []
    for gang in stage.cluster.waiting.gangs.values():
        assert "names the label 'group', which its pods lack" in fault_of(stage.cluster, gang).message


@pytest.mark.parametrize("tool", TOOLS)
def test_a_pod_group_gives_the_size(staged, tool):
    options, spec = TOOLS[tool]
    assert staged(gpu_node("n1", 2)).submit(job("a", **options)) == ["a"]
    stage = staged(gpu_node("n1", 2), policy={"gangs": {"recognise": [tool]}})
    assert stage.submit(job("a", **options)) == []
    stage.cluster.apply(listed(POD_GROUP_KINDS[tool], pod_group(spec)))
    assert stage.schedule() == []
    assert stage.submit(job("b", **options)) == ["a", "b"]


def test_a_basic_pod_group_is_no_gang(staged):
    stage = staged(gpu_node("n1", 2), policy={"gangs": {"recognise": ["kubernetes"]}})
    stage.cluster.apply(listed(POD_GROUP_KINDS["kubernetes"], pod_group({"schedulingPolicy": {"basic": {}}})))
    assert stage.submit(job("a", **TOOLS["kubernetes"][0])) == ["a"]


def test_a_snapshot_keeps_the_three_kinds_apart(tmp_path):
    saved = [trimmed(POD_GROUP_KINDS[tool], pod_group(spec)) for tool, (_, spec) in TOOLS.items()]
    (file := tmp_path / "saved.json").write_bytes(b"\n".join([orjson.dumps(gpu_node("n1", 1)), *saved]))
    events = []
    load_snapshot(file, events.append)
    groups = [
        (each.kind, each.record.size) for each in events if isinstance(each, Seen) and each.kind in GANG_KINDS
    ]
    assert groups == [(POD_GROUP_KINDS[tool], 2) for tool in TOOLS]


VOLCANO = """
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: podgroups.scheduling.volcano.sh}
spec:
  group: scheduling.volcano.sh
  scope: Namespaced
  names: {plural: podgroups, kind: PodGroup}
  versions:
    - name: v1beta1
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
"""


def test_pod_groups_are_watched_from_the_first_gang_that_needs_them(api, start):
    api.apply(VOLCANO)
    cluster = start({"gangs": {"recognise": ["volcano"]}}, gpu_node("n1", 3), way="gates")
    asked = []
    cluster.control.proxy.fail(500, when=lambda seen: asked.append(seen.resource))
    cluster.submit(job("plain"))
    cluster.wait_for(1)
    assert {"jobs", "podgroups"}.isdisjoint(asked)

    options, spec = TOOLS["volcano"]
    cluster.submit(job("a", **options), job("b", **options))
    wait_until(lambda: "podgroups" in asked, what="PodGroups to be listed")
    assert cluster.running == ["plain"]
    group = {"apiVersion": "scheduling.volcano.sh/v1beta1", "kind": "PodGroup", "metadata": {"name": "g"}}
    api.create(group | {"spec": spec})
    assert cluster.wait_for(3) == ["a", "b", "plain"]
