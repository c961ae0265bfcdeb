"""The compiled fit against the reference model. Both start from the JSON of the node names."""

from statistics import median
from time import perf_counter

import orjson
import pytest

from bench.ingest import loaded
from extender.model.pod import read_pod
from extender.scheduling.evaluator import evaluate
from extender.scheduling.rule import Scope
from extender_core.offer import Offer
from tests import reference

OFFERED = (100, 500, 5000)


@pytest.fixture(scope="module")
def cluster(stage):
    return loaded(stage.fleet)


@pytest.fixture(scope="module")
def model(cluster):
    model = reference.Ledger()
    for name, node in cluster.nodes.items():
        model.set_node(name, node.allocatable)
    for pod in cluster.pods.values():
        model.charge(pod.node, reference.Pod(dict(pod.footprint.requests), uid=pod.uid))
    return model


@pytest.fixture
def pod(stage):
    """Large enough that some nodes refuse it."""
    body = orjson.loads(stage.fleet.pod(stage.fleet.workloads[0]).json())
    body["spec"]["containers"][0]["resources"] = {"requests": {"cpu": "4", "memory": "8Gi"}}
    return read_pod(orjson.dumps(body))


@pytest.fixture
def compare(benchmark, record, rounds, stage, offered):
    """The model runs between pytest-benchmark's rounds, and each side is warm when it is timed."""

    def compare(key, compiled, plain):
        plain_seconds = []

        def between():
            plain()
            began = perf_counter()
            plain()
            plain_seconds.append(perf_counter() - began)
            compiled()

        benchmark.pedantic(compiled, setup=between, rounds=30 * rounds)
        short = len(stage.fleet.names) < offered
        record.add(key, benchmark.stats.stats.median * 1e6, median(plain_seconds) * 1e6, short=short)

    return compare


@pytest.mark.parametrize("offered", OFFERED)
def test_fit(compare, stage, cluster, model, pod, offered):
    names, twin = stage.fleet.names[:offered], reference.Pod(dict(pod.footprint.requests))
    text = orjson.dumps(names)

    def compiled():
        return evaluate(cluster, pod, Offer.from_json(cluster.ledger, text), Scope.OFFERED)

    def plain():
        return model.fit(twin, orjson.loads(text))

    assert compiled().passing == [name for name, refusal in plain().items() if refusal is None]
    compare(f"fit-{offered}", compiled, plain)
