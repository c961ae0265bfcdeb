"""What changed in Kubernetes 1.35 to 1.37, replayed."""

import orjson
import pytest

from extender.analysis.explain.explanation import explain
from extender.model.constraints import Requirement, Taint, Toleration
from extender.model.pod import read_pod
from tests.harness.objects import container, node, pod, stored
from tests.world import World

INFEASIBLE = {"conditions": [{"type": "PodResizePending", "status": "True", "reason": "Infeasible"}]}


def asks(**amounts):
    return {"resources": {"requests": amounts}}


@pytest.mark.parametrize(
    ("spec", "status", "expected"),
    [
        (asks(cpu="1"), asks(cpu="4"), {"cpu": 4000}),
        (asks(cpu="1"), {"allocatedResources": {"cpu": "4"}}, {"cpu": 4000}),
        (asks(cpu="8"), asks(cpu="1") | INFEASIBLE, {"cpu": 8000}),
        (asks(cpu="1"), asks(cpu="4") | INFEASIBLE, {"cpu": 4000}),
        (asks(cpu="1"), asks(cpu="1", memory="5"), {"cpu": 1000, "memory": 5}),
        (
            {"init": [container("up", cpu="1")]},
            {"initContainerStatuses": [{"name": "up"} | asks(cpu="4")]},
            {"cpu": 4000},
        ),
    ],
)
def test_a_resize_counts_no_less_than_in_any_version(spec, status, expected):
    record = read_pod(orjson.dumps(pod(node="n1", status=status, **spec)))
    assert record.footprint.requests == expected | {"pods": 1}


@pytest.mark.parametrize(
    ("actual", "bound", "in_affinity", "in_toleration"),
    [
        ("7", "5", True, True),
        ("007", "5", True, False),
        ("7", "05", True, False),
        ("7", "-1", False, True),
        ("7", "+1", False, False),
    ],
)
def test_gt_reads_numbers_differently_in_node_affinity_and_in_tolerations(
    actual, bound, in_affinity, in_toleration
):
    assert Requirement("level", "Gt", (bound,)).matches({"level": actual}) == in_affinity
    assert Toleration("level", "Gt", bound).tolerates(Taint("level", "NoSchedule", actual)) == in_toleration


@pytest.mark.parametrize("kind", ["podAffinity", "podAntiAffinity", "spread"])
def test_match_label_keys_give_the_same_answer_merged_or_not(kind):
    labels = {"app": "web", "track": "new"}
    others = [pod("new", node="a", labels=labels), pod("old", node="b", labels=labels | {"track": "old"})]

    def answer(*merged):
        selector = {"matchLabels": {"app": "web"}, "matchExpressions": list(merged)}
        term = {
            "topologyKey": "kubernetes.io/hostname",
            "labelSelector": selector,
            "matchLabelKeys": ["track"],
        }
        wish = {"affinity": {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}
        wish = {"topologySpreadConstraints": [term]} if kind == "spread" else wish
        record = read_pod(orjson.dumps(stored(pod(labels=labels, **wish))))
        found = explain(World(node("a"), node("b"), *others).cluster, record)
        return found.fits, found.refused

    assert answer() == answer({"key": "track", "operator": "In", "values": ["new"]})
    assert answer()[0] == (["a"] if kind == "podAffinity" else ["b"])


@pytest.mark.parametrize(("version", "expected"), [(36, 1000), (37, 4000), (None, 4000)])
def test_a_shrinking_init_container_counts_as_in_the_clusters_own_version(version, expected):
    world = World(node("n1"))
    world.cluster.server_version = version
    status = {"initContainerStatuses": [{"name": "up"} | asks(cpu="4")]}
    world.add(pod(node="n1", init=[container("up", cpu="1")], status=status))
    assert world.cluster.ledger.available("n1")["cpu"] == 4000 - expected
