import orjson
import pytest

from extender.model.decoding import read_version
from extender.model.errors import InputError
from extender.model.events import Deleted, Kind, listed, watched
from extender.model.pod import SYSTEM_CRITICAL, Health, State
from tests.harness.objects import daemon_set, deployment, node, pod, stored


def read(**options):
    return listed(Kind.POD, orjson.dumps(stored(pod(**options)))).record


@pytest.mark.parametrize(
    ("kind", "build", "key"),
    [(Kind.POD, pod, "u"), (Kind.NODE, node, "a"), (Kind.DAEMON_SET, daemon_set, "default/a")],
)
def test_a_deletion_is_read_even_if_the_rest_of_the_object_is_not(kind, build, key):
    raw = orjson.dumps(stored(build("a", cpu="lots"), uid="u", resourceVersion="7"))
    assert watched(kind, "DELETED", raw) == Deleted(kind, key, "u", 7)
    with pytest.raises(InputError, match="'lots' is not a quantity"):
        watched(kind, "MODIFIED", raw)


@pytest.mark.parametrize(
    "raw", [b"", b"[]", b'{"metadata": {"name": "\xff"}}', b'{"a":' * 100_000], ids=range(4)
)
@pytest.mark.parametrize("kind", Kind)
def test_broken_json_is_an_input_error(kind, raw):
    with pytest.raises(InputError):
        listed(kind, raw)


def test_versions_compare_as_numbers_or_not_at_all():
    assert read_version("9") < read_version("10") < read_version("9" * 30)
    assert {read_version(text) for text in (None, "", "0", "07", "x", "-1", "\u0661", "9" * 5000)} == {None}


@pytest.mark.parametrize(
    ("phase", "state", "holds_room"),
    [
        ("Pending", State.PENDING, True),
        ("Running", State.RUNNING, True),
        ("Succeeded", State.SUCCEEDED, False),
        ("Failed", State.FAILED, False),
        ("Unknown", State.UNKNOWN, True),
        ("Novel", State.UNKNOWN, True),
    ],
)
def test_a_bound_pod_holds_room_until_it_has_finished(phase, state, holds_room):
    found = read(node="n", phase=phase)
    assert (found.state, found.holds_room) == (state, holds_room)


@pytest.mark.parametrize(
    ("ready", "health"), [("True", Health.HEALTHY), ("False", Health.UNHEALTHY), ("Unknown", Health.UNKNOWN)]
)
def test_health_is_the_ready_condition(ready, health):
    assert read(status={"conditions": [{"type": "Ready", "status": ready}]}).health is health


def test_binding_ends_a_nomination_and_being_unschedulable():
    refused = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    status = {"nominatedNodeName": "a", "conditions": [refused]}
    waiting, bound = read(status=status), read(status=status, node="b")
    assert (waiting.nominated, waiting.unschedulable, waiting.holds_room) == ("a", True, True)
    assert (bound.nominated, bound.unschedulable) == (None, False)


def test_only_the_apps_daemon_set_makes_a_daemon_pod():
    owner = stored(daemon_set("logs"))
    assert read(owner=owner).daemon_set == "default/logs"
    assert read(owner=owner | {"apiVersion": "example.com/v1"}).daemon_set is None
    assert read(owner=stored(deployment("web"))).app_id == "Deployment/web"


def test_a_built_in_priority_class_is_known_before_admission_fills_it_in():
    assert read(priorityClassName="system-cluster-critical").priority == SYSTEM_CRITICAL
    assert read(priorityClassName="system-cluster-critical", priority=5).priority == 5
