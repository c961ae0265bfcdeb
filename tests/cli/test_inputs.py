"""No input is dropped in silence, and each means what it means to kubectl."""

import json

import pytest
import typer.main
import yaml

from extender.cli.main import app
from tests.harness.objects import deployment, node, pod, pod_spec

NODES = [node("n1", labels={"role": ""}), node("n2")]
SERVICE = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}}


def counts(answer):
    return [(each["kind"], each["name"], each["replicas"]) for each in answer.get("items", [answer])]


def test_every_command_lets_files_and_snapshots_be_repeated():
    commands = typer.main.get_command(app).commands.values()
    flags = [each for command in commands for each in command.params if {"-f", "--snapshot"} & {*each.opts}]
    assert flags
    assert all(each.multiple for each in flags)


def test_manifests_add_up_whether_repeated_joined_or_in_a_folder(berth, tmp_path):
    (tmp_path / "chart").mkdir()
    objects = {"a": deployment("a", cpu="4"), "b": SERVICE, "c": deployment("c", cpu="1")}
    files = [berth.write(f"chart/{name}.yaml", yaml.safe_dump(each)) for name, each in objects.items()]
    berth.write("chart/README.md", "# Notes: [")
    joined = berth.write("joined", "".join(each.read_text() for each in files))
    for flags in ([f"-f{each}" for each in files], ["-f", joined], ["-f", tmp_path / "chart"]):
        answer = berth.json("capacity", *flags, cluster=NODES)
        assert counts(answer) == [("Deployment", "a", 2), ("Deployment", "c", 8)]


def test_snapshots_add_up_and_an_empty_one_is_named(berth):
    pods = berth.write("pods", [pod("a", cpu="3", node="n2")])
    answer = berth.json("nodes", "--snapshot", pods, "--snapshot", berth.write("s", SERVICE), cluster=NODES)
    assert [each["available"]["cpu"] for each in answer["items"]] == [4000, 1000]
    empty = berth.write("empty", "")
    assert berth.error("nodes", "--snapshot", empty, cluster=NODES).startswith("error: empty: holds no nodes")
    assert "only one file" in berth.error("explain", "-f", "-", "--snapshot", "-", "--snapshot", pods)


def test_plan_reads_every_file(berth):
    first = {"kind": "ReplicaSchedulingPreference", "spec": {"totalReplicas": 2}}
    flags = ["plan", "--clusters", "a,b", "-f", berth.write("first", first)]
    assert berth.json(*flags, manifest=SERVICE)["plan"] == {"a": 1, "b": 1}
    assert "expected one ReplicaSchedulingPreference, found 2" in berth.error(*flags, manifest=first)


def test_the_last_of_any_other_flag_counts_with_a_warning_for_a_file(berth):
    bad, good = berth.write("bad", "["), berth.write("good", "{}")
    result = berth.run("nodes", f"--policy={bad}", "-o", "yaml", "--policy", good, "-ojson", cluster=NODES)
    assert (result.code, len(json.loads(result.out)["items"])) == (0, 2)
    assert result.err == f"warning: only the last --policy counts: using {good}, and ignoring {bad}\n"
    assert berth.run("nodes", "--policy", good, "--policy", good, cluster=NODES).err == ""


def test_a_null_in_a_map_or_a_list_is_empty(berth):
    term = {"matchExpressions": [{"key": "role", "operator": "In", "values": [None]}]}
    affinity = {
        "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    }
    for spec in ({"nodeSelector": {"role": None}}, {"affinity": affinity, "volumes": [None]}):
        assert berth.json("capacity", cluster=NODES, manifest=pod(cpu="1", **spec))["nodes"] == {"n1": 4}
    nodes = [node("n1"), node("n2", labels={"role": None})]
    manifest = pod(cpu="1", nodeSelector={"role": ""})
    assert berth.json("capacity", cluster=nodes, manifest=manifest)["nodes"] == {"n2": 4}


def test_a_snapshot_may_write_a_whole_number_with_a_point(berth):
    cluster = [*NODES, pod(cpu="1", node="n1", priority=5.0)]
    assert berth.json("nodes", "n1", cluster=cluster)["available"]["cpu"] == 3000


@pytest.mark.parametrize("kind", ["POD", "Pod.", " Pod", "\uff30od"])
def test_a_misspelt_kind_is_named(berth, kind):
    misspelt = pod() | {"kind": kind}
    assert berth.run("nodes", cluster=[*NODES, misspelt, misspelt]).err.count("(did you mean Pod?)") == 1
    assert "(did you mean Pod?)" in berth.error("explain", cluster=NODES, manifest=[misspelt, pod()])


def custom(version, kind, **spec):
    return {"apiVersion": version, "kind": kind, "metadata": {"name": "x"}, "spec": spec}


def template(cpu):
    return {"template": {"spec": pod_spec(cpu=cpu)}}


def test_every_object_with_a_pod_template_is_answered(berth):
    ray = {"headGroupSpec": template("1"), "workerGroupSpecs": [{"groupName": "gpu"} | template("4")]}
    chart = [
        custom("v1", "ReplicationController", **template("2")),
        custom("argoproj.io/v1alpha1", "Rollout", **template("5")),
        custom("ray.io/v1", "RayCluster", **ray),
        custom("batch.volcano.sh/v1alpha1", "Job", tasks=[template("3")]),
        custom("kyverno.io/v1", "ClusterPolicy", rules=[{"pattern": {"spec": template("?*")}}]),
    ]
    assert counts(berth.json("capacity", cluster=NODES, manifest=chart)) == [
        ("ReplicationController", "x", 4),
        ("Rollout", "x", 0),
        ("RayCluster", "x-headgroupspec", 8),
        ("RayCluster", "x-gpu", 2),
        ("Job", "x", 2),
    ]


@pytest.mark.parametrize(
    ("spec", "says"),
    [
        (template("lots"), "Rollout x: cpu: 'lots' is not a quantity"),
        ({"workloadRef": {"name": "api"}}, "Its spec.workloadRef names default/api"),
    ],
)
def test_a_custom_workload_that_cannot_be_read_is_named(berth, spec, says):
    rollout = custom("argoproj.io/v1alpha1", "Rollout", **spec)
    result = berth.run("capacity", "-o", "json", cluster=NODES, manifest=[rollout, deployment(cpu="1")])
    assert counts(json.loads(result.out)) == [("Deployment", "web", 8)]
    assert (result.code, says in json.loads(result.out)["unchecked"][0]["reason"]) == (1, True)
    assert says in berth.error("capacity", cluster=NODES, manifest=rollout)


def dumped(form, kind, *items):
    """One list as `kubectl cluster-info dump` prints it."""
    bare = [{key: each[key] for key in each if key not in ("kind", "apiVersion")} for each in items]
    value = {"kind": f"{kind}List", "apiVersion": "v1", "items": bare}
    return json.dumps(value, indent=4) + "\n" if form == "json" else "---\n" + yaml.safe_dump(value)


def log_of(name, text):
    marker = f"logs for container main of pod default/{name} ====\n"
    return f"==== START {marker}{text}==== END {marker}"


@pytest.mark.parametrize("form", ["json", "yaml"])
def test_a_cluster_info_dump_is_a_snapshot(berth, tmp_path, form):
    nodes, events = dumped(form, "Node", *NODES), dumped(form, "Event")
    first, second = (dumped(form, "Pod", pod(name, cpu="1", node="n1")) for name in "ab")
    logs = log_of("a", json.dumps(node("logged")) + "\n---\n\x1b[1m {caf\xe9") + log_of("a", "")
    text = nodes + events + first + logs + second + log_of("b", "done\n")
    (tmp_path / "folder/default/a").mkdir(parents=True)
    files = {f"nodes.{form}": nodes, f"default/events.{form}": events, f"default/pods.{form}": first + second}
    for name, content in (files | {"default/a/logs.txt": logs}).items():
        berth.write(f"folder/{name}", content)
    for saved in (
        tmp_path / "folder",
        berth.write("with a log that is not UTF-8", text.encode("latin-1")),
        berth.write("from PowerShell", text.replace("\n", "\r\n").encode("utf-16")),
    ):
        answer = berth.json("nodes", "--snapshot", saved)
        assert [each["available"]["cpu"] for each in answer["items"]] == [2000, 4000]
    assert "ends inside a log" in berth.error("nodes", "--snapshot", berth.write("cut", text[:-20]))


@pytest.mark.parametrize("error", [MemoryError(), ExceptionGroup("tasks", [MemoryError()])])
def test_running_out_of_memory_is_one_line(berth, monkeypatch, error):
    def exhaust(*_):
        raise error

    monkeypatch.setattr("extender.config.snapshot.listed", exhaust)
    assert berth.error("audit", cluster=NODES).startswith("error: out of memory")


@pytest.mark.parametrize("command", ["explain web", "capacity web", "simulate --spare", "make-room"])
def test_a_dry_run_without_a_manifest_is_refused(berth, tmp_path, command):
    flags = ("--server-dry-run", "--kubeconfig", tmp_path / "missing")
    assert berth.error(*command.split(), *flags) == "error: --server-dry-run needs -f FILE"
