"""Refusals and moments that a real control plane shows only briefly, or only with other flags."""

import pytest

from tests.analysis.explain.test_pending import NOW
from tests.harness.objects import deployment, node, pod, stored

READY = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
QUOTA = 'pods "web-2-x" is forbidden: exceeded quota: team, requested: pods=1, used: pods=1, limited: pods=1'


def replica_set(revision, failure=None):
    made = deployment(f"web-{revision}", labels={"app": "web", "pod-template-hash": revision})
    refused = {"type": "ReplicaFailure", "status": "True", "reason": "FailedCreate", "message": failure}
    parent = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web", "uid": "web", "controller": True}
    status = {"conditions": [refused] if failure else []}
    return stored(made | {"kind": "ReplicaSet", "status": status}, ownerReferences=[parent])


def items(berth, *objects):
    return berth.json("pending", cluster=[NOW, node(), *objects])["items"]


@pytest.mark.parametrize(
    ("message", "remedy"),
    [
        (
            'error looking up service account default/ci: serviceaccount "ci" not found',
            "Create ServiceAccount ci,",
        ),
        (
            'admission webhook "images.example.com" denied the request: no',
            "Change its template as the webhook",
        ),
        ("{something} [new]", "Correct what the cause names"),
    ],
)
def test_a_replica_set_gives_the_refusal_that_berth_has_no_model_of(message, remedy, berth):
    [item] = items(berth, replica_set("1", message))
    assert (item["workload"], item["rule"], item["neverCreated"]) == ("Deployment/web", "admission", 1)
    assert message in item["reason"]
    assert item["remedy"].startswith(remedy)


@pytest.mark.parametrize(("deleted", "rules"), [(None, ["quota"]), ("2025-01-01T01:00:00Z", [])])
def test_a_rollout_that_is_about_to_free_quota_is_not_stuck(deleted, rules, berth):
    old, labels = replica_set("1"), {"app": "web", "pod-template-hash": "1"}
    its_pod = stored(
        pod("web-1-a", owner=old, labels=labels, node="node", status=READY), deletionTimestamp=deleted
    )
    assert [each["rule"] for each in items(berth, old, its_pod, replica_set("2", QUOTA))] == rules


@pytest.mark.parametrize(
    ("status", "rules"),
    [
        ({}, ["unknown"]),
        ({"startTime": "2025-01-01T00:59:58Z"}, []),
        ({"failed": 1}, []),
        ({"succeeded": 1}, []),
    ],
    ids=["stuck", "new", "backing off", "ending"],
)
def test_a_job_that_has_a_reason_of_its_own_to_lack_a_pod_is_left_out(status, rules, berth):
    job = deployment("job") | {"apiVersion": "batch/v1", "kind": "Job"}
    job["status"] = {"startTime": "2025-01-01T00:00:00Z"} | status
    assert [each["rule"] for each in items(berth, stored(job))] == rules
