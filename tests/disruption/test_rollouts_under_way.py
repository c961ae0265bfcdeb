"""`consolidate` and `--spare` keep just the room that a rollout has yet to use. Each rollout is on n1."""

import pytest

from tests.analysis.simulate.test_release import rolling, workload
from tests.analysis.simulate.test_unready_nodes import terminating
from tests.cli.commands import complete
from tests.disruption.clusters import RUNNING, replica, with_owners
from tests.harness.objects import node, pod, stored


def deployment(spec, replicas, *revisions):
    """Each revision has its pods' cpu and their number. The last is the newest."""
    parent = stored(workload("Deployment", "web", spec, replicas=replicas, cpu=revisions[-1][0]))
    made = [parent]
    owners = [
        {
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "name": "web",
            "uid": parent["metadata"]["uid"],
            "controller": True,
        }
    ]
    for number, (cpu, count) in enumerate(revisions, 1):
        name, labels = f"web-r{number}", {"app": "web", "pod-template-hash": f"r{number}"}
        owner = stored(
            workload("ReplicaSet", name, {}, replicas=count, cpu=cpu, labels=labels),
            annotations={"deployment.kubernetes.io/revision": str(number)},
            ownerReferences=owners,
        )
        made += [owner, *(_member(f"{name}-{at}", owner, labels, cpu, "n1") for at in range(count))]
    return made


def recreated():
    _, owner, *pods = deployment({}, 2, ("1", 2))
    parent = workload("Deployment", "web", {"strategy": {"type": "Recreate"}}, replicas=2, cpu="2")
    return [stored(parent), owner | {"spec": owner["spec"] | {"replicas": 0}}, *map(terminating, pods)]


def stateful_set(*pods, current="1", spec=None):
    """Each pod has its cpu, which also names its revision, and its node. The template asks for 2."""
    owner = stored(workload("StatefulSet", "db", spec or {}, replicas=len(pods), cpu="2"))
    status = {"replicas": len(pods), "currentRevision": current, "updateRevision": "2"}
    return [
        owner | {"status": status},
        *(
            _member(f"db-{at}", owner, {"app": "db", "controller-revision-hash": cpu}, cpu, on)
            for at, (cpu, on) in enumerate(pods)
        ),
    ]


def _member(name, owner, labels, cpu, on):
    return stored(pod(name, node=on, cpu=cpu, owner=owner, labels=labels, status=RUNNING if on else None))


OLD, NEW = ("1", "n1"), ("2", "n1")
ROLLOUTS = {
    "surge of one": (deployment(rolling(1, 0), 2, ("1", 2), ("2", 1)), 5),
    "whole surge": (deployment(rolling("100%", 0), 2, ("1", 2), ("2", 2)), 6),
    "paused": (deployment(rolling(0, 1) | {"paused": True}, 3, ("1", 2), ("2", 1)), 6),
    "recreate": (recreated(), 4),
    "rollback": (stateful_set(OLD, NEW, current="2"), 4),
    "old pod waits": (stateful_set(("1", None), NEW), 4),
    "partition": (stateful_set(OLD, NEW, spec={"updateStrategy": {"rollingUpdate": {"partition": 1}}}), 3),
    "on delete": (stateful_set(OLD, NEW, spec={"updateStrategy": {"type": "OnDelete"}}), 3),
}


def beside(rollout, cpu):
    pinned = node("n1", cpu=cpu, annotations={"karpenter.sh/do-not-disrupt": "true"})
    return complete(with_owners([pinned, node("n2", cpu="2"), replica("api", "n2", "2"), *rollout]))


def plan(berth, rollout, cpu, *flags):
    cluster = beside(rollout, cpu)
    found = berth.json("consolidate", "--allow-downtime", *flags, cluster=cluster, as_given=True)
    return found["remove"], found["lowerBound"]


@pytest.mark.parametrize(("rollout", "peak"), ROLLOUTS.values(), ids=ROLLOUTS)
def test_a_node_goes_only_if_its_pod_fits_beside_the_rollouts_peak(berth, rollout, peak):
    assert plan(berth, rollout, str(peak + 2)) == (["n2"], 1)
    assert plan(berth, rollout, str(peak + 1.9)) == ([], 2)


@pytest.mark.parametrize(("rollout", "peak"), ROLLOUTS.values(), ids=ROLLOUTS)
def test_a_node_is_spare_only_if_its_pod_fits_beside_the_rollouts_peak(berth, rollout, peak):
    def spare(cpu):
        return berth.json("simulate", "--spare", cluster=beside(rollout, str(cpu)), as_given=True)["spare"]

    assert (spare(peak + 2), spare(peak + 1.9)) == (["n2"], [])


@pytest.mark.parametrize(("cpu", "removed"), [("10", ["n2"]), ("9.9", [])])
def test_an_old_pod_gives_its_room_back_to_the_headroom(berth, cpu, removed):
    assert plan(berth, stateful_set(OLD, OLD, NEW), cpu, "--headroom", "20")[0] == removed
