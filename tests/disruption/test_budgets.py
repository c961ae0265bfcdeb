import pytest

from extender.disruption.budgets import DisruptionsAllowed, budgets_of, count_violations
from extender.model.kinds import Kind
from tests.harness.objects import pod
from tests.world import World

WEB = {"matchLabels": {"app": "web"}}


def budget(name="web", selector=WEB, *, allowed=1, namespace="default", spec=None, **status):
    return {
        "kind": "PodDisruptionBudget",
        "metadata": {"name": name, "namespace": namespace, "generation": 2},
        "spec": {"selector": selector, **(spec or {})},
        "status": {"observedGeneration": 2, "disruptionsAllowed": allowed, **status},
    }


def cluster_and_pods(*budgets, ready="True", phase="Running"):
    status = {"phase": phase, "conditions": [{"type": "Ready", "status": ready}]}
    bodies = [pod(f"web-{each}") | {"status": status} for each in range(3)]
    for body in bodies:
        body["metadata"] |= {"labels": {"app": "web", "tier": "front"}, "namespace": "default"}
    cluster = World(*budgets, *bodies).cluster
    return cluster, list(cluster.pods.values())


def test_which_budgets_select_a_pod():
    cluster, pods = cluster_and_pods(
        budget(),
        budget("empty", {}),
        budget("expression", {"matchExpressions": [{"key": "tier", "operator": "Exists"}]}),
        budget("missing", None),
        budget("half", {"matchLabels": {"app": "web", "tier": "back"}}),
        budget("elsewhere", namespace="other"),
    )
    assert {each.metadata.name for each in budgets_of(cluster, pods[0])} == {"web", "empty", "expression"}
    with cluster.fork():
        cluster.put_object(Kind.DISRUPTION_BUDGET, "default/web", None)
        assert len(budgets_of(cluster, pods[0])) == 2
    assert len(budgets_of(cluster, pods[0])) == 3


def test_an_allowance_is_spent():
    cluster, pods = cluster_and_pods(budget(allowed=2))
    allowances = DisruptionsAllowed(cluster)
    for each in pods[:2]:
        assert allowances.refusal(each) is None
        allowances.spend(each)
    assert "allows only 2 evictions" in allowances.refusal(pods[2])


@pytest.mark.parametrize(
    ("budgets", "state", "reason"),
    [
        ([budget(allowed=0)], {}, "allows no eviction"),
        ([budget(allowed=0)], {"phase": "Pending"}, None),
        ([budget(), budget("all", {})], {}, "more than one"),
        ([budget(observedGeneration=1)], {}, "out of date"),
        ([budget(allowed=0, currentHealthy=1, desiredHealthy=2)], {"ready": "False"}, "allows no eviction"),
        ([budget(allowed=0, currentHealthy=2, desiredHealthy=2)], {"ready": "False"}, None),
        ([budget(allowed=0, spec={"unhealthyPodEvictionPolicy": "AlwaysAllow"})], {"ready": "False"}, None),
    ],
)
def test_the_eviction_apis_rules(budgets, state, reason):
    cluster, pods = cluster_and_pods(*budgets, **state)
    refusal = DisruptionsAllowed(cluster).refusal(pods[0])
    assert reason in refusal if reason else refusal is None


@pytest.mark.parametrize(
    ("budgets", "violations"),
    [
        ([budget()], 2),
        ([budget(allowed=0), budget("second", allowed=0)], 3),
        ([budget(disruptedPods={"web-0": "2026-01-01T00:00:00Z"})], 1),
        ([budget("all", {}, allowed=0)], 0),
    ],
)
def test_violations_are_counted_as_kube_scheduler_counts_them(budgets, violations):
    assert count_violations(*cluster_and_pods(*budgets)) == violations
