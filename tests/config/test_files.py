"""Snapshots and manifests as people save them."""

import gzip
import io
import json
import sys

import pytest
import yaml

from extender.config import files, snapshot
from tests.harness.objects import daemon_set, deployment, node, pod

NODES = [node("n1"), node("n2", cpu="2")]
PODS = [pod("a", cpu="500m", node="n1"), pod("b", cpu="1", node="n2")]
OBJECTS = [*NODES, *PODS, daemon_set("logs", cpu="100m")]
LIST = {"apiVersion": "v1", "items": OBJECTS, "kind": "List"}
FOREIGN = [
    {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}},
    {
        "apiVersion": "longhorn.io/v1beta2",
        "kind": "Node",
        "metadata": {"name": "n1"},
        "status": {"conditions": {}},
    },
]


def typed_list(kind, items):
    bare = [
        {key: value for key, value in item.items() if key not in ("kind", "apiVersion")} for item in items
    ]
    return {"kind": f"{kind}List", "apiVersion": items[0]["apiVersion"], "items": bare}


TYPED_LISTS = [typed_list("Pod", PODS), typed_list("Node", NODES), typed_list("DaemonSet", OBJECTS[-1:])]
FORMS = {
    "indented": json.dumps(LIST, indent=4),
    "yaml": yaml.safe_dump(LIST),
    "yaml documents": "# saved by hand\n" + yaml.safe_dump_all(OBJECTS) + "---\n",
    "json lines": "\n".join(map(json.dumps, OBJECTS)),
    "json array": json.dumps(OBJECTS),
    "typed lists": "\n".join(map(json.dumps, TYPED_LISTS)),
    "typed lists in yaml": yaml.safe_dump_all(TYPED_LISTS),
    "lists in a list": json.dumps({"kind": "List", "items": TYPED_LISTS}),
    "sorted typed lists": "\n".join(json.dumps(each, sort_keys=True) for each in TYPED_LISTS),
    "two lists": json.dumps(LIST | {"items": NODES}) + json.dumps(LIST | {"items": OBJECTS[2:]}),
    "json with dashes": "\n---\n".join(map(json.dumps, TYPED_LISTS)),
    "json with a comment": json.dumps(LIST, indent=1) + "\n# the end\n",
    "other kinds": json.dumps(LIST | {"items": OBJECTS + FOREIGN}),
    "numbers": json.dumps(LIST).replace('"500m"', "0.5").replace('"110"', "110"),
    "repeated": json.dumps(LIST) * 2,
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_snapshot_gives_the_same_answer(berth, form, encoding):
    file = berth.write("saved", FORMS[form].replace("\n", "\r\n").encode(encoding))
    items = berth.json("nodes", "--snapshot", file)["items"]
    assert [(each["available"]["cpu"], each["reserved"]["cpu"]) for each in items] == [
        (3500, 100),
        (1000, 100),
    ]


@pytest.mark.parametrize("indent", [None, 4])
@pytest.mark.parametrize("batch_bytes", [128, 1000, 5000])
def test_a_large_list_is_read_in_pieces(berth, monkeypatch, indent, batch_bytes):
    items = [*NODES, *(pod(f"p{n}", cpu="10m", node="n1") for n in range(60)), *FOREIGN, PODS[1]]
    monkeypatch.setattr(files, "CHUNK_BYTES", batch_bytes)
    monkeypatch.setattr(snapshot._Replay, "_whole", None)
    file = berth.write("saved", json.dumps(LIST | {"items": items}, indent=indent, separators=(",", ": ")))
    assert [each["requested"]["cpu"] for each in berth.json("nodes", "--snapshot", file)["items"]] == [
        600,
        1000,
    ]


def test_an_item_may_span_pieces_and_a_fault_names_its_item(berth, monkeypatch):
    monkeypatch.setattr(files, "CHUNK_BYTES", 128)
    items = [*NODES, *(pod(f"p{n}", cpu="10m", node="n1") for n in range(20))]
    items[15]["metadata"]["ownerReferences"] = [{"apiVersion": "v1", "kind": "Owner"}] * 20
    file = berth.write("saved", json.dumps(LIST | {"items": items}, separators=(",", ":")))
    assert berth.json("nodes", "n1", "--snapshot", file)["requested"]["cpu"] == 200
    items[12] = pod("bad", cpu="lots")
    file = berth.write("saved", json.dumps(LIST | {"items": items}, indent=4))
    assert "saved: items[12]: pod default/bad: cpu:" in berth.error("nodes", "--snapshot", file)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "saved: holds no nodes, pods or DaemonSets (make one with `berth snapshot`"),
        (json.dumps(FOREIGN), "saved: holds no nodes, pods or DaemonSets"),
        ("NAME   STATUS\nn1     Ready\n", "saved: Expected `object`, got `str`"),
        (json.dumps(LIST, indent=1)[:-9], "not valid JSON: unexpected end of data"),
        (json.dumps([*NODES, {"metadata": {}}]), "saved: items[2]: not a Kubernetes object: it has no kind"),
        (json.dumps([pod("a", cpu="lots")]), "saved: items[0]: pod default/a: cpu: 'lots' is not a quantity"),
        (
            json.dumps([pod("a", priority="high")]),
            "saved: items[0] (default/a): Expected `int | null`, got `str`",
        ),
        (yaml.safe_dump_all([*NODES, pod("")]), "saved: document 3 (default): a pod has no name"),
        ('{"items": ' + "[" * 100_000, "saved:1: not valid JSON: depth limit exceeded"),
    ],
    ids=range(9),
)
def test_an_unreadable_snapshot_names_the_place_and_the_cause(berth, content, message):
    assert message in berth.error("nodes", "--snapshot", berth.write("saved", content))


def test_malformed_json_is_named_by_its_line(berth):
    file = berth.write("saved", '{"items": [\n{"kind": "Job"},\n{"kind" "Pod"}\n]}')
    assert berth.error("nodes", "--snapshot", file).startswith("error: saved:3: not valid JSON: ")


def test_a_file_that_cannot_be_opened_or_is_too_large(berth, tmp_path, monkeypatch):
    assert berth.error("nodes", "--snapshot", tmp_path / "none") == "error: none: No such file or directory"
    assert berth.error("nodes", "--snapshot", tmp_path).endswith("holds no .json, .yaml or .yml file")
    monkeypatch.setattr(snapshot, "MAX_JSON_BYTES", 1 << 20)
    huge = b" " * (2 << 20)
    assert berth.error("nodes", "--snapshot", berth.write("huge", huge)).endswith("the limit of 1 MiB")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(huge)))
    assert berth.error("nodes", "--snapshot", "-") == "error: standard input: larger than the limit of 1 MiB"


@pytest.mark.parametrize("cut", [1, 20, 300])
def test_a_list_that_is_cut_short_is_refused(berth, cut):
    file = berth.write("saved", json.dumps(LIST)[:-cut])
    assert "not valid JSON: unexpected end" in berth.error("nodes", "--snapshot", file)


def test_a_yaml_snapshot_has_the_limit_of_other_files(berth, monkeypatch):
    monkeypatch.setattr(snapshot, "MAX_BYTES", 1 << 20)
    file = berth.write("saved", FORMS["yaml"] + "\n" * (1 << 20))
    assert berth.error("nodes", "--snapshot", file) == "error: saved: larger than the limit of 1 MiB"


@pytest.mark.parametrize("flag", ["--snapshot", "--policy", "--scheduler-config", "-f"])
def test_a_compressed_file_is_named_as_one(berth, flag):
    file = berth.write("saved.gz", gzip.compress(json.dumps(LIST).encode()))
    error = berth.error("explain", flag, file, cluster=NODES, manifest=pod())
    assert error == "error: saved.gz: compressed with gzip (unpack it with gunzip)"


def workload(kind):
    template = deployment(limits={"cpu": 0.5})["spec"]["template"]
    specs = {"Pod": template["spec"], "CronJob": {"jobTemplate": {"spec": {"template": template}}}}
    return {"kind": kind, "metadata": {"name": "web"}, "spec": specs.get(kind, {"template": template})}


@pytest.mark.parametrize(
    "kind", ["Pod", "Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "Job", "CronJob"]
)
def test_every_workload_is_defaulted_and_found_among_a_charts_documents(berth, kind, monkeypatch):
    test_pod = pod("web-test", annotations={"helm.sh/hook": "test"})
    chart = "---\n# Source: empty.yaml\n---\n" + yaml.safe_dump_all([FOREIGN[0], workload(kind), test_pod])
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(chart.encode())))
    answer = berth.json("capacity", "-f", "-", "-n", "shop", cluster=NODES)
    assert (answer["kind"], answer["namespace"], answer["requests"]) == (
        kind,
        "shop",
        {"cpu": 500, "pods": 1},
    )
    assert answer["replicas"] == (2 if kind == "DaemonSet" else 12)


def test_several_workloads_each_get_an_answer(berth):
    chart = yaml.safe_dump_all([deployment("web", cpu="1"), deployment("db", cpu="3")])
    answers = berth.json("capacity", cluster=NODES, manifest=chart)["items"]
    assert [(each["name"], each["replicas"]) for each in answers] == [("web", 6), ("db", 1)]


def test_a_stateful_sets_claims_are_volumes(berth):
    manifest = workload("StatefulSet")
    manifest["spec"]["volumeClaimTemplates"] = [{"metadata": {"name": "data"}}]
    answer = berth.json("explain", cluster=NODES, manifest=manifest, without=["StorageClass"])
    assert "where a pod's volumes can be used" in str(answer["unchecked"])


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        (FOREIGN, "manifest.yaml: holds no Pod, Deployment,"),
        ("kind: deployment", "manifest.yaml: kind: deployment is unknown (did you mean Deployment?)"),
        ("replicaCount: 1", "manifest.yaml: not a Kubernetes object: it has no kind"),
        ("kind: Job\nspec: {template: []}", "manifest.yaml: spec.template: must be a mapping"),
        ("kind: Job\nspec: {containers: [{}]}", "spec.template.spec.containers: missing or empty"),
        (deployment(memory="1GB"), "manifest.yaml: Deployment web: memory: '1GB' is not a quantity"),
        (
            deployment(ports=["80"]),
            "got `str` - at `spec.template.spec.containers[0].ports[0].containerPort`",
        ),
        (deployment(replicas="3"), "Deployment web: spec: replicas: must be a whole number, not '3'"),
        (deployment(namespace="shop"), "Deployment web is in namespace shop, but --namespace is default"),
    ],
    ids=range(9),
)
def test_an_unreadable_manifest_names_the_place_and_the_cause(berth, manifest, message):
    assert message in berth.error("explain", "-n", "default", cluster=NODES, manifest=manifest)
