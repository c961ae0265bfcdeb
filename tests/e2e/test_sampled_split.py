"""A split whose pool is missing from most of the samples that kube-scheduler offers."""

import json
from collections import Counter

from tests.e2e.observing import wait_for_decisions
from tests.harness.objects import deployment, node

POOL = "example.com/pool"


def test_thirty_replicas_split_over_a_small_pool_among_hundreds_of_nodes_within_twenty_seconds(
    plane, api, guard
):
    # kube-scheduler offers 100 nodes at a time. The last replicas are the slow ones: no binding retries them.
    sizes = {"large": 900, "small": 3}
    for pool, size in sizes.items():
        api.create_all([node(f"{pool}-{number}", labels={POOL: pool}) for number in range(size)])
    guard(percentageOfNodesToScore=10)
    plane.start_controllers("deployment", "replicaset")
    split = {"label": POOL, "pools": {"large": {"weight": 1}, "small": {"weight": 4}}}

    api.create(deployment(replicas=30, cpu="100m", annotations={"berth.internal/split": json.dumps(split)}))

    on_nodes = wait_for_decisions(api, bound=30, timeout=20)
    assert Counter(name.partition("-")[0] for name in on_nodes.elements()) == {"large": 6, "small": 24}
