"""The shortcuts of `find_preemption` give what the search of every node would."""

import os
import random

import pytest
from msgspec.structs import replace

from extender.analysis.explain.preemptors import preemptors
from extender.disruption.preemption import Preemption, find_preemption, harm
from extender.disruption.victim_search import all_but, fails_upstream, lets_in, most_valued_first, outranked
from extender.model.kinds import Kind
from tests.harness.objects import daemon_set, node, pod, stored
from tests.world import World

APPS = "abcd"
SEEDS = int(os.environ.get("BERTH_FORK_SEEDS", "20"))


def budget(app, allowed):
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": app, "namespace": "default"},
        "spec": {"selector": {"matchLabels": {"app": app}}},
        "status": {"disruptionsAllowed": allowed},
    }


def asking(draw, name, cpu, **options):
    memory, labels = f"{draw.randint(1, 3)}Gi", {"app": draw.choice(APPS)}
    made = pod(name, cpu=str(cpu), memory=memory, labels=labels, **options)
    term = {"labelSelector": {"matchLabels": {"app": draw.choice(APPS)}}}
    term["topologyKey"] = draw.choice(["kubernetes.io/hostname", "zone"])
    if "node" not in options and draw.random() < 0.3:
        made["spec"]["topologySpreadConstraints"] = [
            term | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
        ]
    if draw.random() < (0.1 if "node" in options else 0.4):
        kind = draw.choice(["podAffinity", "podAntiAffinity"])
        made["spec"]["affinity"] = {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    return made


def victims_by_trials(cluster, urgent, name):
    lower = outranked(cluster, urgent, name)
    if not (lower and fails_upstream(cluster, urgent, name) and lets_in(cluster, urgent, name, lower)):
        return None
    for each in most_valued_first(cluster, lower):
        if lets_in(cluster, urgent, name, fewer := all_but(lower, [each])):
            lower = fewer
    return lower


@pytest.mark.parametrize("seed", range(SEEDS))
def test_the_preemption_is_the_best_that_a_search_of_each_node_finds(seed, monkeypatch):
    monkeypatch.setattr("extender.analysis.explain.preemptors._FIRST_TRIALS", seed % 2)
    draw, names = random.Random(seed), [f"n{number}" for number in range(6)]
    agent = stored(daemon_set(cpu="1"), annotations={"deprecated.daemonset.template.generation": "1"})
    agent_sizes = draw.choice([["1"], ["1"], ["1", "1", "2", "500m"]])
    policy = {"daemonSets": {"reserve": seed % 4 > 0}}
    objects = [agent, budget("a", 0), budget("b", 1)]
    for name in names:
        sizes = [draw.randint(1, 4) for _ in range(draw.randint(2, 6))]
        labels = draw.choice([{}, {"zone": "a"}, {"zone": "a"}, {"zone": "b"}, {"zone": "c"}])
        objects.append(node(name, cpu=str(sum(sizes) + 1), memory=f"{2 * len(sizes) + 2}Gi", labels=labels))
        if draw.random() < 0.8:
            rank = draw.choice([0, 0, 100])
            options = {"cpu": draw.choice(agent_sizes), "labels": {"pod-template-generation": "1"}}
            objects.append(stored(pod(f"agent-{name}", node=name, priority=rank, owner=agent, **options)))
        for at, cpu in enumerate(sizes):
            objects.append(stored(asking(draw, f"{name}-{at}", cpu, node=name, priority=draw.randint(0, 3))))
    objects += [asking(draw, f"urgent-{at}", 2 + at % 5, priority=draw.randint(1, 4)) for at in range(10)]
    cluster, compared, known = World(*objects, policy=policy).cluster, 0, {}
    waiting = [each for each in cluster.pods.values() if not each.node]
    able = {each.uid for each in waiting if any(victims_by_trials(cluster, each, name) for name in names)}
    assert preemptors(cluster, waiting) == able
    for urgent in waiting * 3:
        each_node = [
            Preemption(name, sorted(victims, key=lambda each: each.key))
            for name in names
            if (victims := victims_by_trials(cluster, urgent, name))
        ]
        best = min(each_node, key=lambda each: harm(cluster, each.victims), default=None)
        assert find_preemption(cluster, urgent) == best
        assert find_preemption(cluster, urgent, known=known) == best
        compared += best is not None
        # What is known of a node must not outlast a change to its pods, its size or a budget.
        if (change := draw.randrange(6)) == 0 and best:
            cluster.remove_pod(best.victims[0].uid)
        elif change == 1 and best:
            old = cluster.nodes[best.node]
            cluster.put_node(
                replace(old, allocatable=old.allocatable | {"cpu": old.allocatable["cpu"] - 1000})
            )
        elif change == 2:
            old = cluster.stores[Kind.DISRUPTION_BUDGET].items[f"default/{draw.choice('ab')}"]
            status = replace(old.status, disruptions_allowed=0 if old.status.disruptions_allowed else 3)
            cluster.put_object(Kind.DISRUPTION_BUDGET, old.key, replace(old, status=status))
    assert compared
