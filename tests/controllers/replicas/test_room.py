from datetime import UTC, datetime, timedelta

import orjson
import pytest

from extender.config.policy import Policy
from extender.config.preference import read_scheduling_preference
from extender.controllers.replicas.records import Limit
from extender.controllers.replicas.room import (
    LIMIT_DURATION,
    Measurement,
    learn_limit,
    measure_room,
    usable_room,
    without_outdated,
)
from extender.controllers.replicas.workload import MemberWorkload, manifest, pod_template, read_workload
from extender.model.events import Kind, listed
from extender.model.pod import read_template
from extender.state.cluster import Cluster
from tests.controllers.replicas.fleet import preference, unschedulable_since
from tests.harness.objects import node, pod, stored

NOW = datetime(2025, 1, 1, 0, 10, tzinfo=UTC)


def replica(name, owner="web-abc", revision="abc", **options):
    replica_set = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": {"name": owner, "uid": owner}}
    return stored(pod(name, cpu="1", owner=replica_set, labels={"pod-template-hash": revision}, **options))


def measure(*pods, kind="Deployment"):
    cluster = Cluster(Policy())
    cluster.apply(listed(Kind.NODE, orjson.dumps(stored(node("n1", cpu="8")))))
    for each in pods:
        cluster.apply(listed(Kind.POD, orjson.dumps(each)))
    wish = read_scheduling_preference(preference(kind=kind), "test")
    return measure_room(cluster, {}, wish, read_template(pod_template(wish), "default", "web"), NOW)


def test_own_pods_of_any_revision_take_no_room_and_others_do():
    own = [
        replica("new", node="n1"),
        stored(replica("old", "web-def", "def", node="n1"), deletionTimestamp="2025-01-01T00:00:00Z"),
    ]
    others = [replica("canary", "web-canary-abc", node="n1"), replica("far", namespace="other", node="n1")]
    assert measure(*own, *others) == Measurement(6, live=1, bound=1)
    assert measure(replica("a", "web", node="n1"), *own, kind="ReplicaSet") == Measurement(6, live=1, bound=1)


@pytest.mark.parametrize(("seconds", "stuck"), [(59, 0), (60, 1)])
def test_pod_is_stuck_after_a_minute(seconds, stuck):
    since = NOW - timedelta(seconds=seconds)
    waiting = replica("a", status=unschedulable_since(since))
    assert measure(waiting).stuck == stuck


def test_limit_outlasts_the_stuck_pods_but_not_for_ever():
    limit = learn_limit(None, Measurement(12, live=6, bound=2, stuck=4), NOW)
    assert limit == Limit(2, NOW + LIMIT_DURATION)
    after = Measurement(12, live=2, bound=2)
    assert learn_limit(limit, after, NOW + LIMIT_DURATION / 2) == limit
    assert usable_room(after, limit, MemberWorkload("", "", True, replicas=2)) == 2
    assert learn_limit(limit, after, NOW + LIMIT_DURATION) is None


def test_limit_ends_when_more_pods_find_a_node():
    assert learn_limit(Limit(2, NOW + LIMIT_DURATION), Measurement(12, live=6, bound=3), NOW) is None


def test_no_limit_is_learned_from_what_the_ledger_explains():
    assert learn_limit(None, Measurement(2, live=6, bound=2, stuck=4), NOW) is None


def test_running_replicas_keep_their_room_unless_a_rollout_must_replace_them():
    cordoned = Measurement(0, live=4, bound=4)
    assert usable_room(cordoned, None, MemberWorkload("", "", True, replicas=4)) == 4
    assert usable_room(cordoned, None, MemberWorkload("", "", True, replicas=4, outdated=3)) == 1


@pytest.mark.parametrize(
    ("metadata", "ours"),
    [
        ({}, True),
        ({"name": "copy"}, False),
        ({"labels": {}}, False),
        ({"ownerReferences": [{"kind": "Operator", "controller": True}]}, False),
    ],
)
def test_workload_is_ours_only_with_its_own_marks_and_no_controller(metadata, ours):
    body = manifest(read_scheduling_preference(preference(), "test"), 3) | {"kind": "Deployment"}
    assert read_workload(stored(body, **{"namespace": "default", "name": "web"} | metadata)).ours is ours


@pytest.mark.parametrize(
    ("rollout", "limit"), [({"observed": False}, None), ({"outdated": 2}, None), ({}, 1)]
)
def test_only_the_current_templates_stuck_pods_teach_a_limit(rollout, limit):
    measured = without_outdated(
        Measurement(4, live=3, bound=1, stuck=2), MemberWorkload("", "", True, replicas=2, **rollout)
    )
    learned = learn_limit(None, measured, NOW)
    assert (learned and learned.replicas) == limit
