"""The orders of a change share its start, and each must end as if it had been played alone."""

import os
from contextlib import closing

import pytest
from msgspec.structs import replace

from extender.analysis.simulate import drain
from extender.analysis.simulate.change import Change, CommonStart, Start, playing
from extender.analysis.simulate.outcome import LossKind
from extender.analysis.simulate.plays import Fork
from extender.analysis.simulate.release import title_of
from extender.analysis.simulate.scheduler import Progress, Scheduler
from extender.analysis.simulate.survival import Census
from extender.disruption.budgets import budgets_of, fill_in_budgets
from extender.model.kinds import Kind
from extender.model.pod import Health
from tests.analysis.simulate.clusters import HOST, ZONE, replicas
from tests.cli.commands import pod_term, required, spread, with_controllers
from tests.harness import objects, storage
from tests.harness.objects import stored
from tests.random_world import NODES, POLICY, BusyDraw
from tests.world import World

SEEDS = range(int(os.environ.get("BERTH_FORK_SEEDS", "20")))
IGNORE_DISRUPTION = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}


def count_ready(trial, title):
    pods = (pod for pod in trial.cluster.pods.values() if title_of(pod) == title)
    return sum(
        bool(pod.node) and pod.health is not Health.UNHEALTHY and pod.uid not in trial.waiting for pod in pods
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_an_order_ends_the_same_whether_or_not_it_shares_its_start(seed):
    draw = BusyDraw(seed)
    more = [draw.pod(f"more-{each}", node=draw.choice([*NODES[:5], None])) for each in range(12)]
    cluster = World(*draw.objects(), *map(stored, more), policy=draw.choice([POLICY, {}])).cluster
    first, second, third = draw.sample(NODES[:5], 3)
    pending = [pod for pod in cluster.pods.values() if not pod.node]
    change = Change(
        copies=draw.choice([{}, {third: 2}]),
        lose=draw.choice([[first], [first], []]),
        loss_kind=draw.choice(list(LossKind)),
        drain=draw.choice([[], [second]]),
        pending=draw.choice([[], pending]),
    )
    with cluster.fork():
        fill_in_budgets(cluster)
        alone = []
        for order in range(8):
            with playing(Scheduler(cluster, Progress()), change, order) as (_, outcome):
                alone.append(outcome)
        start = Start(CommonStart(Scheduler(cluster, Progress()), change), change)
        for order in reversed(range(8)):
            with start.playing(order) as (trial, outcome):
                assert outcome == alone[order]
                for each in outcome.workloads:
                    assert each.after == count_ready(trial, each.workload)


def mixed_workloads(draw):
    """Most pods leave a deleted node as they leave a dark one. Each of the others has its own reason."""
    bodies = [objects.node(name, cpu="6", labels={ZONE: draw.choice("aaab")}) for name in NODES]
    bodies += [*storage.bound_pair("data"), storage.attachment("pv-data", NODES[0])]
    for app in "abcdef":
        plain = [
            {},
            {"priority": 100},
            {"affinity": required("podAntiAffinity", pod_term(draw.choice([HOST, ZONE]), app=app))},
            {"topologySpreadConstraints": [spread(ZONE, app=app)]},
        ]
        special = [
            {"kind": "StatefulSet"},
            {"kind": "Job"},
            {"kind": "Job"},
            {"kind": "Database"},
            {"tolerations": [{"operator": "Exists"}]},
            {"volumes": storage.mounts("data")},
        ]
        bodies += replicas(app, *draw.choices(NODES[:4], k=4), cpu="1", **draw.choice(3 * plain + special))
    bodies = with_controllers(bodies)
    jobs = {}
    for each in bodies:
        for its in each["metadata"].get("ownerReferences", ()):
            if its["kind"] == "Job":
                its["apiVersion"] = "batch/v1"
                spec = {"parallelism": 4, "template": {"spec": each["spec"] | {"nodeName": None}}}
                spec["backoffLimit"] = draw.choice([0, 6])
                spec |= draw.choice([{}, {"podFailurePolicy": {"rules": [IGNORE_DISRUPTION]}}])
                metadata = {"name": its["name"], "namespace": "default", "uid": its["uid"]}
                jobs[its["name"]] = {
                    "apiVersion": "batch/v1",
                    "kind": "Job",
                    "metadata": metadata,
                    "spec": spec,
                }
        if each["kind"] == "ReplicaSet" and draw.random() < 0.15:
            template = each["spec"]["template"]
            template["spec"] = template["spec"] | {"nodeName": NODES[0]}
    if draw.random() < 0.2:
        metadata, full = {"name": "team", "namespace": "default"}, {"count/pods": "24"}
        quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata}
        bodies.append(quota | {"spec": {"hard": full}, "status": {"used": full}})
    return [stored(each) for each in (*bodies, *jobs.values())]


@pytest.mark.parametrize("objects_of", [mixed_workloads, BusyDraw.objects])
def test_a_loss_ends_the_same_whether_or_not_its_kinds_share_their_evictions(objects_of):
    shared = 0
    for seed in range(2 * len(SEEDS)):
        draw = BusyDraw(seed)
        cluster = World(*objects_of(draw), policy=draw.choice([POLICY, {}])).cluster
        scheduler, before = Scheduler(cluster, Progress()), dict(cluster.pods)
        lost = NODES[: draw.choice([1, 1, 2, 3])]
        # Copies bring a new scheduler, which lists the holders of a quota in no fixed order.
        copies = {} if cluster.stores[Kind.RESOURCE_QUOTA].items else draw.choice([{}, {NODES[4]: 1}])
        ways = Change(lose=lost, copies=copies).each_way(cluster)
        plays, alone = [(way, order) for way in ways for order in range(3)], []
        for way, order in plays:
            with playing(scheduler, way, order) as (trial, outcome):
                alone.append((outcome, trial.lingering, dict(cluster.pods), dict(cluster.nodes)))
        with closing(Fork(lambda scheduler=scheduler: scheduler)) as fork:
            starts = []
            for (way, order), expected in draw.sample(list(zip(plays, alone, strict=True)), len(plays)):
                with fork.start(way).playing(order) as (trial, outcome):
                    assert (outcome, trial.lingering, cluster.pods, cluster.nodes) == expected, seed
                starts.append(fork._common)
            assert len(set(starts)) == 1
            shared += bool(starts[0].begun and any(starts[0].begun.gone.values()))
        assert cluster.pods == before
    assert shared


def guarded_workloads(draw):
    """Nearly full nodes, and workloads whose budgets differ, overlap, or are in another namespace."""
    bodies = [objects.node(name, cpu=str(draw.randint(5, 8))) for name in NODES[:5]]
    for app in "abcd":
        namespace = draw.choice(["default", "other"])
        metadata = {"name": app, "namespace": namespace}
        owner = stored({"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": metadata})
        labels = {"app": draw.choice([app, "a"]), "tier": draw.choice(["web", "db"])}
        for number in range(6):
            body = objects.pod(
                f"{app}-{number}", node=draw.choice(NODES[:5]), cpu="1", labels=labels, owner=owner
            )
            body["metadata"]["namespace"] = namespace
            ready = {"type": "Ready", "status": draw.choice(["True"] * 5 + ["False"])}
            bodies.append(body | {"status": {"phase": "Running", "conditions": [ready]}})
        selector = draw.choice([{"app": app}] * 4 + [{"tier": "db"}])
        spec = {"selector": {"matchLabels": selector}, "maxUnavailable": draw.randint(1, 2)}
        bodies.append(
            {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": metadata, "spec": spec}
        )
    return bodies


def test_a_drain_that_remembers_what_budgets_say_ends_as_one_that_asks_each_time(monkeypatch):
    verdicts = set()

    def keeps(budgets, pod, key):
        verdicts.add(verdict := budgets.refusal(pod) is not None)
        return verdict

    def keys_for(budgets, pod):
        return tuple(each.key for each in budgets_of(budgets._cluster, pod))

    def outcomes(cluster):
        with cluster.fork():
            fill_in_budgets(cluster)
            change = Change(drain=NODES[:2])
            start = Start(CommonStart(Scheduler(cluster, Progress()), change), change)
            for order in range(8):
                with start.playing(order) as (_, outcome):
                    yield outcome

    for seed in SEEDS:
        cluster = World(*guarded_workloads(BusyDraw(seed))).cluster
        remembering = list(outcomes(cluster))
        with monkeypatch.context() as patch:
            patch.setattr(drain._Budgets, "keeps", keeps)
            patch.setattr(drain._Budgets, "keys_for", keys_for)
            assert list(outcomes(cluster)) == remembering, seed
    assert verdicts == {True, False}


@pytest.mark.parametrize("seed", SEEDS[:5])
def test_a_census_gives_each_pod_its_own_title_whatever_it_shares_with_others(seed):
    draw = BusyDraw(seed)
    cluster = World(*guarded_workloads(draw)).cluster
    census, pods = Census(cluster, {}), list(cluster.pods.values())
    for number in range(100):
        pod = draw.choice(pods)
        owner = pod.owner and replace(pod.owner, name=f"{pod.owner.name}-7")
        changes = [
            {"namespace": "third"},
            {"owner": owner},
            {"owner": None},
            {"labels": {"pod-template-hash": "7"}},
        ]
        changes.append({"eviction": replace(pod.eviction, static=True)})
        pods.append(replace(pod, name=f"copy-{number}", **draw.choice(changes)))
        assert census.title_of(pods[-1]) == title_of(pods[-1])
