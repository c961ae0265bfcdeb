"""The orders of a change share its start, and each must end as if it had been played alone."""

import os

import pytest

from extender.analysis.simulate.change import Change, Start, playing
from extender.analysis.simulate.outcome import LossKind
from extender.analysis.simulate.release import title_of
from extender.analysis.simulate.scheduler import Progress, Scheduler
from extender.disruption.budgets import fill_in_budgets
from extender.model.pod import Health
from tests.harness.objects import stored
from tests.random_world import NODES, POLICY, BusyDraw
from tests.world import World

SEEDS = range(int(os.environ.get("BERTH_FORK_SEEDS", "20")))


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
        start = Start(Scheduler(cluster, Progress()), change)
        for order in reversed(range(8)):
            with start.playing(order) as (trial, outcome):
                assert outcome == alone[order]
                for each in outcome.workloads:
                    assert each.after == count_ready(trial, each.workload)
