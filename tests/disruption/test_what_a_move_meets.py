"""A pod may have a node and still not start, and one move may change what the next one finds."""

import pytest

from tests.analysis.simulate.test_combined_flags import PARALLEL, scaled_database
from tests.cli.commands import complete
from tests.disruption.clusters import replica, waiting_on, with_owners, worker
from tests.disruption.test_emptying import nodes, routes
from tests.harness.objects import node
from tests.harness.storage import attachment, bound_pair, mounts

DATA = {"volumes": mounts("data")}
MODES = pytest.mark.parametrize(("mode", "is_held"), [("ReadWriteOnce", True), ("ReadWriteMany", False)])


@pytest.fixture
def ask(berth):
    def ask(*arguments, cluster, **files):
        return berth.json(*arguments, cluster=complete(with_owners(cluster)), as_given=True, **files)

    return ask


def disk(mode="ReadWriteOnce"):
    return [*bound_pair("data", accessModes=[mode]), attachment("pv-data", "n1")]


@MODES
@pytest.mark.parametrize("command", [("drain", "n1"), ("consolidate", "-l", "role=worker"), ("make-room",)])
def test_a_pod_stays_with_another_that_keeps_its_volume_attached(ask, command, mode, is_held):
    cluster = [
        worker("n1"),
        node("n2"),
        *disk(mode),
        *(replica(f"web-{n}", "n1", "2", **DATA) for n in (1, 2)),
    ]
    cluster += waiting_on("n1") if command == ("make-room",) else [replica("api", "n2", "0")]
    plan = ask(*command, cluster=cluster)
    assert bool(plan["moves"]) != is_held
    assert ("shares the ReadWriteOnce claim data with default/web-" in str(plan)) == is_held


def test_the_only_user_of_a_volume_moves(ask):
    cluster = [*nodes(2), *disk(), replica("web", "n1", **DATA)]
    assert routes(ask("drain", "n1", "--allow-downtime", cluster=cluster)) == [("web", "n1", "n2")]


@pytest.mark.parametrize(("most", "kept"), [(3, 3), (4, 4)])
def test_a_loss_after_a_plan_is_judged_by_the_replicas_that_an_autoscaler_wants(ask, most, kept):
    cluster = [*nodes(5, cpu="16"), *scaled_database(["n1", "n2"], most, PARALLEL)]
    assert len(ask("consolidate", "--at-max", "--survive", "node", cluster=cluster)["kept"]) == kept
