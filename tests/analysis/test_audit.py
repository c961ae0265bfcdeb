import pytest

from tests.cli.commands import daemon_pod
from tests.harness.objects import daemon_set, host_port, node, pod, stored

LOGS = stored(daemon_set("logs", cpu="500m", ports=[2020]))


def findings(berth, *arguments, **files):
    items = berth.json("audit", *arguments, **files)["items"]
    assert berth.run("audit", *arguments, **files).code == (1 if items else 0)
    return [(each["kind"], each["message"], *each["causes"]) for each in items]


def test_a_sound_cluster_passes(berth):
    cluster = [
        node("running"),
        node("starting"),
        node("new"),
        node("tainted", cpu="100m", taints=["gpu"]),
        LOGS,
    ]
    cluster += [daemon_pod(LOGS, "running"), daemon_pod(LOGS, "starting", bound=False)]
    cluster += [pod("rest", cpu="3500m", node="new"), pod("done", cpu="64", node="new", phase="Succeeded")]
    assert findings(berth, cluster=cluster) == []


def test_starved_pods_have_their_causes(berth):
    cluster = [
        node("n1"),
        node("n2"),
        LOGS,
        pod("big", cpu="3800m", node="n1"),
        pod("proxy", ports=[2020], node="n2"),
    ]
    cluster += [daemon_pod(LOGS, name, bound=False) for name in ("n1", "n2")]
    assert findings(berth, cluster=cluster) == [
        (
            "starved",
            "default/logs-n1 can't start on n1",
            "300m cpu short: 200m of 4 free; default/big holds 3.8",
        ),
        (
            "starved",
            "default/logs-n2 can't start on n2",
            "host port 2020/TCP is taken: held by default/proxy",
        ),
    ]


def test_a_missing_pod_needs_room_even_where_none_is_reserved(berth):
    cluster = [node("tiny", cpu="400m"), LOGS]
    expected = [("no_room", "tiny has no room for default/logs", "100m cpu short: 400m of 400m free")]
    assert findings(berth, cluster=cluster) == expected
    assert findings(berth, cluster=cluster, policy={"daemonSets": {"reserve": False}}) == expected


def test_missing_pods_need_room_together(berth):
    cluster = [node("n1", cpu="800m"), LOGS, daemon_set("metrics", cpu="500m")]
    message = "n1 has no room for the next pod of default/logs and of default/metrics"
    assert findings(berth, cluster=cluster) == [("no_room", message, "200m cpu short: 800m free, 1 needed")]


def test_a_port_is_in_conflict_only_where_both_daemon_sets_run(berth):
    cluster = [node("n1", labels={"disk": "ssd"}), node("n2"), LOGS]
    cluster += [
        daemon_set("rival", ports=[2020], nodeSelector={"disk": "ssd"}),
        daemon_set("elsewhere", ports=[2020], nodeSelector={"disk": "tape"}),
        daemon_set("udp", ports=[host_port(2020, "UDP")]),
    ]
    [finding] = berth.json("audit", cluster=cluster)["items"]
    assert (finding["kind"], finding["nodes"]) == ("port_conflict", ["n1"])
    assert finding["message"] == "default/logs and default/rival both want host port 2020/TCP on 1 node"


def test_overcommitted_nodes(berth):
    hog = pod(
        cpu="5", memory="1Gi", limits={"memory": "32Gi"}, requests={"example.com/licence": 1}, node="n1"
    )
    policy = {"ignoredResources": ["example.com/licence"], "limitRatios": {"memory": 1.5}}
    assert findings(berth, cluster=[node("n1"), hog], policy=policy) == [
        (
            "overcommitted",
            "n1 is overcommitted",
            "cpu: 5 requested, 4 allocatable",
            "memory: limits of 32Gi, and the limit ratio allows 24Gi",
        )
    ]


def test_pods_bypass_only_a_named_scheduler(berth):
    host = stored(node("n1"))
    cluster = [host, LOGS, daemon_pod(LOGS, "n1"), pod("static", owner=host, node="n1")]
    cluster += [pod("good", schedulerName="berth", node="n1"), pod("stray", node="n1")]
    assert findings(berth, cluster=cluster) == []
    assert findings(berth, "--scheduler-name", "berth", cluster=cluster) == [
        ("bypass", "Pod/stray in default has 1 pod for default-scheduler")
    ]


def test_berths_own_pods_and_the_systems_may_bypass(berth):
    cluster = [node("n1"), pod("dns", namespace="kube-system", node="n1")]
    cluster += [pod("berth-0", namespace="tools", labels={"app.kubernetes.io/name": "berth"}, node="n1")]
    assert findings(berth, "--scheduler-name", "berth", cluster=cluster) == []


def test_a_queue_over_its_max(berth):
    cluster = [node("n1"), pod("job", cpu="3", memory="1Gi", labels={"queue": "batch.spark"}, node="n1")]
    policy = {"queues": {"root.batch": {"max": {"cpu": 2, "memory": "1Gi"}}}}
    assert findings(berth, cluster=cluster, policy=policy) == [
        ("queue_over_max", "queue root.batch is over its max", "cpu: 3 used, and the max is 2 (150%)")
    ]


@pytest.mark.parametrize(
    ("named", "causes"),
    [
        ("root.bacth", ("did you mean root.batch?", "no queue's limits apply")),
        ("bacth.spark", ("did you mean root.batch.spark?", "no queue's limits apply")),
        ("batch.sprak", ("did you mean root.batch.spark?", "only the limits of root.batch apply")),
        ("spark", ("did you mean root.batch.spark?", "no queue's limits apply")),
        ("nightly", ("no queue's limits apply",)),
        ("batch.nightly", None),
        ("Root.Batch", None),
        ("default", None),
    ],
)
def test_pods_that_name_a_queue_that_the_policy_lacks(berth, named, causes):
    cluster = [node("n1"), pod("job", labels={"queue": named}, node="n1")]
    found = findings(berth, cluster=cluster, policy={"queues": {"root.batch": {}, "root.batch.spark": {}}})
    assert [(each[0], each[2:]) for each in found] == ([("unknown_queue", causes)] if causes else [])
    assert findings(berth, cluster=cluster) == []
