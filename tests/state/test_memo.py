"""What is kept for an equivalence class, or put off in a fork, never changes an answer."""

import os
from contextlib import nullcontext

import pytest
from msgspec.structs import replace

from extender.reports.apps import app_items, queue_items
from extender.scheduling.evaluator import equivalence_class, evaluate
from extender.scheduling.rule import Scope
from extender.scheduling.scoring import OWN_SCORE, score_terms
from extender.state.indexes import columns
from extender_core.offer import Offer
from tests.harness.objects import node, pod, stored
from tests.random_world import NODES, POLICY, ZONE, BusyDraw
from tests.state.test_fork import change_in_fork, random_changes, record_of
from tests.world import World

SEEDS = range(int(os.environ.get("BERTH_FORK_SEEDS", "10")))
SCARCE = ("nvidia.com/gpu", "amd.com/gpu")


class ScoredDraw(BusyDraw):
    def node(self, name):
        body = super().node(name)
        body["metadata"]["labels"][ZONE] = self.choice(["a", "b", "c", ""])
        if self.random() < 0.2:
            del body["metadata"]["labels"][ZONE]
        if self.random() < 0.2:
            body["spec"]["taints"] = [{"key": "spot", "effect": "PreferNoSchedule"}]
        if self.random() < 0.15:
            for amounts in ("capacity", "allocatable"):
                body["status"][amounts] = body["status"][amounts] | {self.choice(SCARCE): "2"}
        return body

    def companion(self):
        if self.random() < 0.7:
            return super().companion()
        spec = {"selector": {"matchLabels": {"app": self.choice("xy")}}}
        metadata = {"name": "web", "namespace": "default"}
        return {"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": metadata, "spec": spec}

    def probes(self):
        """Several share all but one of their parts, as the pods of a workload and its replacements do."""
        soft = {"topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway"}
        soft["labelSelector"] = {"matchLabels": {"app": "x"}}
        owner = stored({"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": {"name": "web"}})
        bodies = [self.pod(f"probe-{each}") for each in range(6)]
        bodies += [pod("soft", topologySpreadConstraints=[soft]), pod("owned", owner=owner)]
        found = [record_of(stored(each)) for each in bodies]
        for field in ("labels", "constraints", "footprint", "owner", "volumes", "priority"):
            found.append(replace(self.choice(found), **{field: getattr(self.choice(found), field)}))
        split = f'{{"label": "{ZONE}", "pools": {{"a": {{"weight": 1}}}}}}'
        found += [replace(found[0], node=self.choice(NODES)), replace(found[1], namespace="other")]
        return [*found, replace(found[7], membership=replace(found[7].membership, split=split))]


def answers(cluster, probe):
    offer = Offer.of(cluster.ledger, sorted(cluster.nodes))
    obstacles = evaluate(cluster, probe, offer).obstacles()
    scores = []
    for name, add_score in score_terms(cluster, probe):
        add_score(offer)
        scores.append((name, [(each, verdict, score) for each, verdict, _, score in offer.outcomes()]))
    return obstacles, scores


def answers_afresh(cluster, probe):
    cluster.memo.clear()
    return answers(cluster, probe)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_class_that_is_remembered_gets_the_answers_of_one_that_is_not(seed, monkeypatch):
    draw = ScoredDraw(seed)
    objects, probes = draw.objects(), draw.probes()
    policy = draw.choice([POLICY, {}])
    kept, fresh = World(*objects, policy=policy), World(*objects, policy=policy)
    is_forked = seed % 2
    with kept.cluster.fork() if is_forked else nullcontext():
        for deleted, body in random_changes(draw, objects, 15):
            newest = stored(body)
            fresh.send("DELETED" if deleted else "MODIFIED", newest)
            if is_forked:
                change_in_fork(kept.cluster, deleted, newest)
            else:
                kept.send("DELETED" if deleted else "MODIFIED", newest)
            if draw.random() < 0.15:
                kept.cluster.placed.forget_queries()
            if draw.random() < 0.15:
                with monkeypatch.context() as patch:
                    patch.setattr(columns, "MAX_COLUMNS", 1)
                    for number in range(5):
                        kept.cluster.columns.label(f"unused-{number}")
            expected = [answers_afresh(fresh.cluster, each) for each in probes]
            assert [answers(kept.cluster, each) for each in probes] == expected
    remembered = [answers(kept.cluster, each) for each in probes]
    assert remembered == [answers_afresh(kept.cluster, each) for each in probes]


def test_a_class_outlasts_pods_and_nodes_but_not_a_flood_of_other_classes():
    cluster = World(node("n1"), node("n2"), pod("resident", node="n1", cpu="1")).cluster
    probe = record_of(stored(pod("probe", cpu="1")))
    memo = cluster.memo_for(probe)
    with cluster.fork():
        cluster.place(probe, "n1")
        cluster.remove_node("n2")
        assert cluster.memo_for(replace(probe, uid="another", name="another")) is memo
    for number in range(256):
        cluster.memo_for(replace(probe, labels={"number": str(number)}))
    assert cluster.memo_for(probe) is not memo


@pytest.mark.parametrize("seed", SEEDS)
def test_applications_that_a_fork_counts_late_are_those_of_the_real_changes(seed):
    def applications(world):
        return list(app_items(world.cluster)), queue_items(world.cluster)

    draw = BusyDraw(seed)
    objects = draw.objects()
    forked, real = World(*objects), World(*objects)
    before = applications(forked)
    with forked.cluster.fork() as future:
        for deleted, body in random_changes(draw, objects, 20):
            newest = stored(body)
            change_in_fork(future, deleted, newest)
            real.send("DELETED" if deleted else "MODIFIED", newest)
            if draw.random() < 0.2:
                assert applications(forked) == applications(real)
    assert applications(forked) == before


def test_pods_that_a_later_policy_could_put_in_different_queues_are_in_different_classes():
    cluster = World(node("n1")).cluster
    pods = [record_of(stored(pod(f"p{at}", labels={"queue": name}))) for at, name in enumerate("aab")]
    first, alike, other = (equivalence_class(cluster, each, Scope.OFFERED) for each in pods)
    assert first == alike != other


def test_a_class_sees_a_resource_that_no_node_had_when_it_was_first_judged():
    world = World(node("plain"))
    probe = record_of(stored(pod("probe", requests={"example.com/fpga": "1"})))
    assert evaluate(world.cluster, probe).passing == []
    world.add(node("new", resources={"example.com/fpga": 1}))
    assert evaluate(world.cluster, probe).passing == ["new"]


def test_the_pod_that_asked_last_is_scored_by_a_scarce_resource_that_has_just_appeared():
    world = World(node("plain"))
    probe = record_of(stored(pod("probe", cpu="1")))
    answers(world.cluster, probe)
    world.add(node("gpu", resources={SCARCE[0]: 1}))
    _, scores = remembered = answers(world.cluster, probe)
    own = {name: score for name, _, score in dict(scores)[OWN_SCORE]}
    assert own["gpu"] < own["plain"]
    assert remembered == answers_afresh(world.cluster, probe)
