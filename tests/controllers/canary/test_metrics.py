from prometheus_client import CollectorRegistry

from extender.controllers.canary.metrics import CanaryMetrics
from tests.controllers.canary.simulation import Node, Simulation


def test_only_the_leader_reports_and_only_failing_nodes_are_named():
    simulation = Simulation({"good": Node("z1"), "bad": Node("z2", broken=True)}, members=1)
    simulation.run_until(lambda: len(simulation.results) == 2)
    leading = True
    metrics, registry = CanaryMetrics(lambda: leading), CollectorRegistry()
    registry.register(metrics)
    metrics.record("default", "smoke", simulation.state, simulation.results)

    def samples():
        return [sample for family in registry.collect() for sample in family.samples]

    assert {sample.labels.get("node") for sample in samples()} == {None, "bad"}
    labels = {"namespace": "default", "canaryset": "smoke", "zone": "z1"}
    assert registry.get_sample_value("berth_canary_time_to_ready_seconds_sum", labels) == 5
    leading = False
    assert samples() == []
    leading = True
    metrics.clear()
    assert samples() == []
