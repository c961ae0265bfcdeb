"""Reading what kubelets, and people, do to a set's objects."""

import re
from datetime import UTC, datetime

import pytest

from extender.controllers.canary import manifests
from extender.controllers.canary.manifests import Owner
from extender.controllers.canary.observe import Objects, read_budget, read_member_objects
from extender.controllers.canary.records import Member, Phase, Spec
from extender.controllers.canary.scene import DisruptionBudget, MemberObjects
from tests.harness.objects import stored

OWNER = Owner("default", "smoke", "set-uid")
SPEC = Spec(1, "pause", 60, "fast")
MEMBER = Member(Phase.MOVING, datetime.now(UTC), "n1", "z1", "pause:1", "fast", visit=7, volume=4)


def stateful_set(owner=OWNER):
    return stored(manifests.stateful_set(owner, SPEC, 0, MEMBER))


def pod(status, node="n1", owner=OWNER):
    template = stateful_set(owner)["spec"]["template"]
    spec = template["spec"] | ({"nodeName": node} if node else {})
    return stored({"kind": "Pod", **template, "spec": spec, "status": status}, name="smoke-0-0")


def read(stateful_set=None, pod=None):
    named = [{item["metadata"]["name"]: item} if item else {} for item in (stateful_set, pod)]
    return read_member_objects(OWNER, 1, Objects(*named, {}, None))[0]


def container(**state):
    return {"containerStatuses": [{"state": state}]}


def test_a_stateful_set_gives_back_the_member_that_it_was_made_from():
    found = read(stateful_set()).stateful_set
    fields = ("node", "zone", "image", "storage_class_name", "visit", "volume")
    assert [getattr(found, field) for field in fields] == ["n1", "z1", "pause:1", "fast", 7, 4]


def test_an_edited_stateful_set_is_read_as_outdated():
    edited = stateful_set()
    edited["spec"]["template"]["metadata"]["annotations"] = {manifests.VISIT: "seven"}
    del edited["spec"]["template"]["spec"]["affinity"]
    found = read(edited).stateful_set
    assert (found.visit, found.node) == (0, "")


@pytest.mark.parametrize(
    ("status", "reason", "message"),
    [
        ({}, "NotStarted", "the kubelet did not start the pod"),
        (container(waiting={"reason": "ContainerCreating"}), "NotStarted", "ContainerCreating"),
        (container(waiting={"reason": "ErrImagePull", "message": "no"}), "ImagePull", "ErrImagePull: no"),
        (container(waiting={"reason": "CrashLoopBackOff"}), "Crashed", "CrashLoopBackOff"),
        (container(terminated={"reason": "OOMKilled"}), "Crashed", "OOMKilled"),
        (container(running={}), "NotReady", "the pod runs but is not Ready"),
        ({"phase": "Failed", "reason": "OutOfpods"}, "PodLost", "OutOfpods"),
    ],
)
def test_the_reason_comes_from_the_pods_status(status, reason, message):
    found = read(pod=pod(status)).pod
    assert (found.ready, found.reason, found.message) == (False, reason, message)


def test_an_unbound_pod_has_the_schedulers_message():
    message = "0/3 nodes are available: 1 node(s) had volume node affinity conflict."
    found = read(pod=pod({"conditions": [{"type": "PodScheduled", "message": message}]}, node=None)).pod
    assert (found.reason, found.message, found.volume_out_of_reach) == ("Unschedulable", message, True)


@pytest.mark.parametrize(("ready_at", "seconds"), [("2025-01-01T00:00:12Z", 12), ("2024-12-31T23:59:00Z", 0)])
def test_time_to_ready_runs_from_creation_and_is_never_negative(ready_at, seconds):
    condition = {"type": "Ready", "status": "True", "lastTransitionTime": ready_at}
    assert read(pod=pod({"conditions": [condition]})).pod.seconds_to_ready == seconds


def test_what_an_earlier_set_of_the_same_name_left_behind_is_a_strangers():
    earlier = Owner("default", "smoke", "earlier-uid")
    assert read(stateful_set(earlier)) == MemberObjects(workload_clash="StatefulSet smoke-0")
    assert read(pod=pod({}, owner=earlier)) == MemberObjects(workload_clash="Pod smoke-0-0")
    assert read_budget(OWNER, stored(manifests.budget(earlier, 2))) == (None, "PodDisruptionBudget smoke")


@pytest.mark.parametrize(("observed", "allowed"), [(2, True), (1, False)])
def test_a_budgets_status_counts_only_for_its_own_generation(observed, allowed):
    status = {"observedGeneration": observed, "disruptionsAllowed": 1}
    budget = stored(manifests.budget(OWNER, 4) | {"status": status}, generation=2)
    assert read_budget(OWNER, budget) == (DisruptionBudget(4, allowed), "")


def test_awkward_names_give_valid_and_distinct_stateful_sets():
    names = ["a.b", "a-b", "x" * 49, "x" * 50, "x" * 252 + "y", "x" * 253, "x" * 39 + ".y" * 20]
    made = {Owner("default", name, "uid").stateful_set_name(49) for name in names}
    assert len(made) == len(names)
    assert all(re.fullmatch(r"[a-z0-9][-a-z0-9]{0,50}[a-z0-9]", name) for name in made)
