"""The plan against brute force, which does its own arithmetic and knows nothing of the search.

The search is exact while at most 8 of a node's pods could help and at most 4 must move. With room to spare it
is exact up to 12 pods, however many must move. Beyond that it may be approximate, and then says so.
"""

import os
import random
from itertools import combinations

import pytest

from extender.disruption.covers import EXACT_CANDIDATES
from extender.disruption.goals.make_room import plan_room
from extender.disruption.plan import MoveOptions
from tests.disruption.clusters import budget, replica, waiting_on, with_owners, worker
from tests.harness.objects import node
from tests.world import World

SEEDS = int(os.environ.get("BERTH_ROOM_SEEDS", "150"))


def plan_for(objects):
    cluster = World(*with_owners(objects)).cluster
    before = dict(cluster.pods), dict(cluster.nodes)
    plan = plan_room(cluster, "default/agent", MoveOptions(allow_downtime=True))
    assert (cluster.pods, cluster.nodes) == before
    return plan


@pytest.mark.parametrize(("most_pods", "tight"), [(8, True), (EXACT_CANDIDATES, False)])
def test_a_nodes_plan_is_as_cheap_as_brute_force(most_pods, tight):
    sizes = set()
    for seed in range(SEEDS):
        rng = random.Random(seed)
        apps = {
            f"app{each}": (rng.randint(1, 9), rng.randint(1, 9), rng.choice((0, 0, 5, 9)))
            for each in range(7)
        }
        pods = {
            f"{app}-{each}": app
            for each, app in enumerate(rng.choices(list(apps), k=rng.randint(2, most_pods)))
        }
        protected = {name for name in pods if rng.random() < 0.15}
        allowed = {app: rng.randint(0, 2) for app in rng.sample(list(apps), 2)}
        on_port = rng.choice([None, None, next(iter(pods))])

        def total(names, index, apps=apps, pods=pods):
            return sum(apps[pods[name]][index] for name in names)

        size = [total(pods, index) + rng.randint(0, 2) for index in (0, 1)]
        wants = [rng.randint(1, max(1, each * 2 // 3)) for each in size]
        slots = len(pods) + rng.randint(0, 1)
        spare = [rng.randint(5, 25) if tight else 999 for _ in size]
        objects = [
            worker("n1", size[0], memory=f"{size[1]}Gi", pods=slots),
            node("spare", cpu=spare[0], memory=f"{spare[1]}Gi"),
            *waiting_on("n1", cpu=str(wants[0]), memory=f"{wants[1]}Gi", ports=[80]),
            *(budget(app, most) for app, most in allowed.items()),
        ]
        for name, app in pods.items():
            cpu, memory, priority = apps[app]
            options = {"ports": [80] * (name == on_port)} | ({"owner": None} if name in protected else {})
            objects.append(replica(name, "n1", str(cpu), memory=f"{memory}Gi", priority=priority, **options))

        subsets = (
            set(each)
            for count in range(len(pods) + 1)
            for each in combinations(pods.keys() - protected, count)
        )
        working = [
            gone
            for gone in subsets
            if on_port in (None, *gone)
            and len(pods) - len(gone) < slots
            and all(
                total(pods.keys() - gone, at) + wants[at] <= size[at] and total(gone, at) <= spare[at]
                for at in (0, 1)
            )
            and all(sum(pods[name] == app for name in gone) <= most for app, most in allowed.items())
        ]

        def cost(names, apps=apps, pods=pods, size=size, total=total):
            priorities = sorted((apps[pods[name]][2] for name in names), reverse=True)
            return len(names), priorities, total(names, 0) * size[1] + total(names, 1) * size[0]

        plan = plan_for(objects)
        assert bool(plan.unresolved) == (not working), seed
        if working:
            moved = {move.pod.name for move in plan.moves}
            assert moved in working, seed
            assert cost(moved) == min(map(cost, working)), seed
        sizes.add(len(plan.moves) if working else None)
    assert sizes >= {None, 1, 2, 3}


def test_a_search_that_is_cut_short_says_so_and_still_works():
    pods = [replica(f"app{each}", "n1", f"{100 + each}m") for each in range(60)]
    (step,) = plan_for([worker("n1", "7770m"), node("spare"), *waiting_on("n1", cpu="1400m"), *pods]).steps
    assert (len(step.moves), step.exact) == (10, False)
    assert sum(move.pod.footprint.requests["cpu"] for move in step.moves) >= 1400
