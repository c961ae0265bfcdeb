import pytest

from extender.config.documents import read_documents
from tests.cli.commands import EXAMPLES
from tests.harness.objects import node, pod

CLUSTER = ("--snapshot", EXAMPLES / "cluster.yaml")
QUEUES = ("--policy", EXAMPLES / "queues.yaml")


def names(answer):
    return [item["name"] for item in answer["items"]]


def test_json_is_what_the_server_serves(berth, start_berth):
    server = start_berth(snapshot=CLUSTER[1], policy=QUEUES[1])
    assert berth.json("nodes", *CLUSTER, *QUEUES) == server.get("/v1/nodes")
    assert berth.json("apps", *CLUSTER, *QUEUES) == server.get("/v1/apps")


def test_yaml_says_the_same_as_json(berth):
    cluster = [node(name) for name in ("1e3", "y", "0o17", "null", "2024-01-02", "\x1b[2J\u202e")]
    printed = berth.run("nodes", "-o", "yaml", cluster=cluster).out
    assert read_documents(printed.encode(), "output") == [berth.json("nodes", cluster=cluster)]


@pytest.mark.parametrize(
    ("selector", "expected"),
    [
        ("disk=ssd", ["n1"]),
        ("disk == ssd", ["n1"]),
        ("disk!=ssd", ["n2", "n3"]),
        ("disk", ["n1", "n2"]),
        ("!disk", ["n3"]),
        ("disk in (ssd, hdd), example.com/age>2", ["n2"]),
        ("disk notin (hdd),!example.com/age", ["n3"]),
        ("disk=", []),
    ],
)
def test_label_selectors(berth, selector, expected):
    labels = [{"disk": "ssd", "example.com/age": "1"}, {"disk": "hdd", "example.com/age": "3"}, {}]
    cluster = [node(f"n{index + 1}", labels=each) for index, each in enumerate(labels)]
    assert names(berth.json("nodes", "-l", selector, cluster=cluster)) == expected


@pytest.mark.parametrize("selector", ["a=b=c", "a in b", "a,", "=b", "a>b"])
def test_a_bad_selector_is_refused(berth, selector):
    assert "--selector: can't read" in berth.error("nodes", "-l", selector, cluster=[])


def test_the_fullest_node_sorts_first_with_reserved_room_counted(berth):
    assert names(berth.json("nodes", "--sort-by", "cpu", *CLUSTER)) == ["n3", "n2", "n4", "n1", "gpu1", "n5"]
    assert "--sort-by: no node has gpu (use name, cpu," in berth.error(
        "nodes", "--sort-by", "gpu", *CLUSTER, *QUEUES
    )


def test_one_node_shows_its_pods_and_who_holds_each_port(berth):
    lines = [" ".join(line.split()) for line in berth.run("nodes", "n4", *CLUSTER).out.splitlines()]
    assert "data/etl-exec-2 Running 2.4 6Gi" in lines
    assert "2020/TCP reserved for DaemonSet kube-system/fluent-bit" in lines
    assert "9100/TCP monitoring/node-exporter-d7lp2" in lines
    pods = berth.json("nodes", "n4", *CLUSTER)["pods"]
    assert [each["daemonSet"] for each in pods] == [None, "monitoring/node-exporter"]
    assert berth.error("nodes", "gpu2", *CLUSTER, *QUEUES) == "error: no node gpu2 (did you mean gpu1?)"


@pytest.mark.parametrize(
    ("form", "shown", "shared"),
    [
        (
            "gke-production-europe-west1-general-9f3a7c1e-{}",
            "*x7k2",
            "gke-production-europe-west1-general-9f3a7c1e-",
        ),
        ("ip-10-0-{}.eu-central-1.compute.internal", "ip-10-0-x7k2*", ".eu-central-1.compute.internal"),
    ],
)
def test_long_names_lose_what_they_share_and_are_found_by_the_rest(berth, form, shown, shared):
    cluster = [node(form.format(part)) for part in ("x7k2", "x7m9")]
    lines = berth.run("nodes", cluster=cluster).out.splitlines()
    assert (lines[1].split()[0], lines[-1]) == (shown, f"* stands for {shared}")
    assert berth.json("nodes", shown, cluster=cluster)["name"] == form.format("x7k2")
    assert "x7 is part of 2 nodes' names" in berth.error("nodes", "x7", cluster=cluster)


def test_an_application_is_found_by_any_of_its_names(berth):
    for name in ("db", "StatefulSet/db", "shop/StatefulSet/db"):
        assert [task["name"] for task in berth.json("apps", name, *CLUSTER)["tasks"]] == ["db-0"]
    assert [app["id"] for app in berth.json("apps", "-n", "data", *CLUSTER)["items"]] == ["etl"]


def test_an_ambiguous_application_is_refused(berth):
    cluster = [pod(namespace=each, labels={"applicationId": "etl"}) for each in ("a", "b")]
    assert (
        berth.error("apps", "etl", cluster=cluster) == "error: etl could be a/etl or b/etl: give one of those"
    )
    assert berth.json("apps", "etl", "-n", "b", cluster=cluster)["namespace"] == "b"
