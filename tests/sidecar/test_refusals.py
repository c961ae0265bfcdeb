"""`GET /v1/refusals`"""

import orjson
import pytest

from extender.model.pod import read_pod
from extender.sidecar.refusals import MOST_ENTRIES, RefusalHistory
from tests.harness.objects import daemon_set, node, pod, stored


def replica(revision, cpu):
    owner = {
        "apiVersion": "apps/v1",
        "kind": "ReplicaSet",
        "metadata": {"name": f"web-{revision}", "uid": "1"},
    }
    return stored(pod(f"web-{revision}-a", cpu=cpu, owner=owner, labels={"pod-template-hash": revision}))


@pytest.mark.parametrize("mode", ["shadow", "enforce"])
def test_refusals_add_up_by_rule_and_workload(start_berth, mode):
    snapshot = [node("small", cpu="2"), node("large", cpu="4"), daemon_set("logs", cpu="1")]
    berth = start_berth(snapshot=snapshot, policy={"mode": mode, "reservedPorts": [22]})
    assert berth.get("/v1/refusals")["items"] == []

    for each in (replica("b", "4"), replica("a", "2"), replica("c", "1")):
        berth.filter(each, ["large"] if each["metadata"]["name"] == "web-b-a" else ["small", "large"])
    berth.filter(stored(pod("ssh", ports=[22])), ["small"])

    report = berth.get("/v1/refusals")
    keys = ("mode", "rule", "namespace", "workload", "refusals", "holds", "pod")
    assert [tuple(map(item.get, keys)) for item in report["items"]] == [
        (mode, "daemonset", "default", "Deployment/web", 2, 1, "default/web-b-a"),
        (mode, "reserved_ports", "default", "Pod/ssh", 1, 1, "default/ssh"),
    ]
    assert "DaemonSet default/logs" in report["items"][0]["reason"]
    assert report["rules"][0] == {"mode": mode, "rule": "daemonset", "refusals": 2, "holds": 1}


def test_a_flood_of_harmless_refusals_is_bounded_and_keeps_the_holds():
    history = RefusalHistory(lambda: 0)
    history.add(read_pod(orjson.dumps(pod("held"))), "shadow", "queue", "x" * 10_000, held=True)
    for number in range(3 * MOST_ENTRIES):
        history.add(read_pod(orjson.dumps(pod(f"p{number}"))), "shadow", "queue", "full", held=False)

    report = history.report()

    assert (len(report["items"]), report["dropped"]) == (MOST_ENTRIES + 1, 2 * MOST_ENTRIES)
    assert (report["items"][0]["workload"], len(report["items"][0]["reason"])) == ("Pod/held", 320)
    assert report["rules"][0]["refusals"] == 3 * MOST_ENTRIES + 1
