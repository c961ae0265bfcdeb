"""What the last release offered to programs keeps working. docs/interface.md describes that surface.

Each surface function describes one part of the interface as lines of text. released_interface.json
has the lines that the release gave, and every one must still appear. So an addition passes, and a removal,
a rename or a changed type or default fails. Never take a line out of that file to make a test pass.
A default that changes for users' good goes in CHANGED_DEFAULTS, and has an upgrade step in CHANGELOG.md.
"""

import json
import subprocess
from enum import Enum
from pathlib import Path

import pytest
import typer.main
import yaml
from prometheus_client.parser import text_string_to_metric_families

from extender.cli.main import app
from extender.config.policy import Policy
from tests.controllers.canary.stage import Stage, canary_set, zoned
from tests.controllers.replicas.fleet import Control
from tests.harness import Berth, free_port, wait_until
from tests.harness.berth import BERTH
from tests.harness.objects import node, pod
from tests.harness.web import Endpoint

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "docs" / "examples"
RELEASED = Path(__file__).with_name("released_interface.json")
CHANGED_DEFAULTS = {
    'values.resources.requests.memory = "128Mi"': 'values.resources.requests.memory = "320Mi"',
    'values.control.resources.requests.memory = "128Mi"': (
        'values.control.resources.requests.memory = "384Mi"'
    ),
}

POLICY_DEFAULTS = """
mode: enforce
whenStale: protect
candidates: 0
score: {strategy: spread, weights: {cpu: 1, memory: 1}, scarce: [nvidia.com/gpu, amd.com/gpu]}
daemonSets: {reserve: true, namespaces: ["*"], exempt: [], startupTaints: []}
ignoredResources: []
reservedPorts: []
limitRatios: {}
queues: {}
"""
POLICY_WITH_EVERY_KEY = """
mode: shadow
whenStale: refuse
candidates: 3
score: {strategy: pack, weights: {cpu: 2.5}, scarce: [example.com/fpga]}
daemonSets: {reserve: false, namespaces: [kube-*], exempt: [logs/*], startupTaints: [example.com/new]}
ignoredResources: [example.com/licence, example.org]
reservedPorts: [10250, 30000-32767/TCP]
limitRatios: {memory: 1.5}
queues: {root.batch: {max: {cpu: "100", nvidia.com/gpu: 8, pods: 5}, namespaces: [data]}}
"""
COMMANDS = (
    "nodes",
    "nodes n3",
    "explain shop/api-6d5f8-v9m3b",
    "explain data/etl-driver",
    "explain -f web.yaml",
    "explain -f -",
    "capacity -f web.yaml",
    "capacity -f -",
    "audit",
    "apps",
    "apps data/etl",
)
SCHEMA_KEYWORDS = ("type", "default", "x-kubernetes-preserve-unknown-fields")


def run(*arguments, stdin=""):
    command = [BERTH, *arguments]
    return subprocess.run(command, cwd=EXAMPLES, input=stdin, capture_output=True, text=True)


def json_keys(path, value):
    yield path
    if isinstance(value, dict):
        for key, item in value.items():
            yield from json_keys(f"{path}.{key}", item)
    elif isinstance(value, list):
        for item in value:
            yield from json_keys(f"{path}[]", item)
    if value is not None:
        yield f"{path}: {type(value).__name__}"


def schema_fields(path, schema):
    yield path
    yield from (f"{path}: {word} {json.dumps(schema[word])}" for word in SCHEMA_KEYWORDS if word in schema)
    if isinstance(schema.get("type"), list):
        yield from (f"{path}: type {json.dumps(each)}" for each in schema["type"])
    yield from (f"{path}: may be {value}" for value in schema.get("enum", ()))
    for name, field in schema.get("properties", {}).items():
        yield from schema_fields(f"{path}.{name}", field)
    for keyword, suffix in (("items", "[]"), ("additionalProperties", ".*")):
        if isinstance(schema.get(keyword), dict):
            yield from schema_fields(path + suffix, schema[keyword])


def metric_series(endpoint):
    for family in text_string_to_metric_families(endpoint.request("GET", "/metrics")[1].decode()):
        for sample in family.samples:
            if sample.name.startswith("berth_") and not sample.name.endswith("_created"):
                yield f"{sample.name}: {family.type}"
                for label, value in sample.labels.items():
                    yield f"{sample.name}{{{label}}}"
                    if label in ("verb", "rule", "mode", "resource", "phase", "controller"):
                        yield f"{sample.name}{{{label}={value}}}"


def probe_statuses(name, endpoint):
    for path in ("/healthz", "/readyz", "/metrics"):
        yield f"{name} GET {path}: {endpoint.request('GET', path)[0]}"


def flags():
    root = typer.main.get_command(app)
    for name, command in {"berth": root, **root.commands}.items():
        yield name
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        yield from (f"{name}: argument {number}" for number in range(1, len(arguments) + 1))
        for option in (each for each in command.params if each not in arguments):
            place = f"{name} {max(option.opts, key=len)}"
            yield from (f"{place}: spelled {spelling}" for spelling in option.opts)
            if isinstance(option.default, Enum):
                yield from (f"{place}: may be {choice.value}" for choice in type(option.default))
            yield f"{place}: {'takes no value' if option.is_flag else 'takes a value'}"
            if not option.required:
                yield f"{place}: default {option.default}"
            if option.multiple:
                yield f"{place}: may be repeated"


def command_output():
    two_workloads = "\n---\n".join([(EXAMPLES / "web.yaml").read_text(), json.dumps(pod("big", cpu="3"))])
    source = ("--snapshot", "cluster.yaml", "--policy", "queues.yaml")
    calls = {command: (*command.split(), *source) for command in COMMANDS}
    calls["plan"] = ("plan", "-f", "preference.yaml", "--clusters", "paris,rome", "--capacity", "rome=3")
    for command, arguments in calls.items():
        done = run(*arguments, "-o", "json", stdin=two_workloads)
        assert done.stdout, done.stderr
        yield f"{command}: exit code {done.returncode}"
        yield from json_keys(f"{command} $", json.loads(done.stdout))
    yield f"a missing file: exit code {run('nodes', '--snapshot', 'missing.json').returncode}"


def routes():
    with Berth(snapshot=EXAMPLES / "cluster.yaml", policy=EXAMPLES / "queues.yaml") as berth:
        yield from probe_statuses("serve", berth.endpoint)
        for path in ("/v1/nodes", "/v1/apps"):
            yield from json_keys(f"GET {path} $", berth.get(path))
        asking, names = pod("asking", cpu="1050m"), ["n1", "n3", "n4"]
        whole_nodes = {"items": [node(name) for name in names]}
        victims = {"n1": {"Pods": [{"UID": "gone"}], "NumPDBViolations": 0}}
        for path, form, value in (
            ("/filter", "NodeNames", names),
            ("/filter", "Nodes", whole_nodes),
            ("/prioritize", "NodeNames", names),
            ("/prioritize", "Nodes", whole_nodes),
            ("/preempt", "NodeNameToMetaVictims", victims),
        ):
            reply = berth.post(path, {"Pod": asking, form: value})
            # Whole nodes are echoed, so their keys are Kubernetes' and not Berth's.
            lines = json_keys(f"POST {path} with {form} $", reply)
            yield from (line for line in lines if "Nodes.items[]." not in line)
        status, body = berth.endpoint.request("POST", "/filter", b"{")
        yield f"a bad call: {status}"
        yield from (f"a bad call $.{key}" for key in json.loads(body))


def chart_values():
    chart = ROOT / "deploy" / "chart"

    def defaults(path, value):
        if isinstance(value, dict) and value:
            for key, item in value.items():
                yield from defaults(f"{path}.{key}", item)
        else:
            yield f"{path} = {json.dumps(value)}"

    yield from defaults("values", yaml.safe_load((chart / "values.yaml").read_text()))
    yield from schema_fields("values", json.loads((chart / "values.schema.json").read_text()))


def custom_resources():
    for file in sorted((ROOT / "deploy" / "crds").glob("*.yaml")):
        spec = yaml.safe_load(file.read_text())["spec"]
        names = spec["names"]
        for version in (each for each in spec["versions"] if each["served"]):
            kind = f"{names['kind']}/{version['name']}"
            yield f"{kind}: {spec['scope']} in {spec['group']}"
            for name in (names["plural"], names["singular"], *names.get("shortNames", ())):
                yield f"{kind}: named {name}"
            yield from (f"{kind}: subresource {name}" for name in version["subresources"])
            yield from schema_fields(kind, version["schema"]["openAPIV3Schema"])


def serve_metrics(plane):
    endpoint = Endpoint(port := free_port())
    listen = ["--metrics-listen", f"127.0.0.1:{port}"]
    with Berth(kubeconfig=plane.kubeconfig, policy=EXAMPLES / "queues.yaml", flags=listen) as berth:
        plane.api.create(node("n1"))
        wait_until(berth.nodes)
        asking = plane.api.create(pod("asking"))
        berth.filter(asking, ["n1"])
        berth.prioritize(asking, ["n1"])
        berth.preempt(asking, {"n1": []})
        yield from probe_statuses("--metrics-listen", endpoint)
        yield from metric_series(endpoint)


def control_metrics(plane):
    with Stage(plane) as stage:
        plane.api.create_all([zoned("a1"), zoned("a2"), canary_set(members=1, periodSeconds=2)])
        stage.start(broken=["a2"])
        stage.control.wait_for(lambda: stage.endpoint.answers("/readyz"), "to be ready")
        for name in ("berth_canary_node_failing", "berth_canary_time_to_ready_seconds_count"):
            wait_until(lambda name=name: stage.metric(name), what=name)
            yield from metric_series(stage.endpoint)
        yield from probe_statuses("control", stage.endpoint)
        with Control(plane.kubeconfig, plane.kubeconfig, 30) as standby:
            standby.wait_until_ready()
            yield from metric_series(standby.endpoint)


SURFACES = (flags, command_output, routes, chart_values, custom_resources)
LIVE_SURFACES = (serve_metrics, control_metrics)


def lost(surface, *arguments):
    released = json.loads(RELEASED.read_text())[surface.__name__]
    assert released
    return sorted({CHANGED_DEFAULTS.get(line, line) for line in released} - set(surface(*arguments)))


@pytest.mark.parametrize("surface", SURFACES)
def test_nothing_released_is_lost(surface):
    assert lost(surface) == []


@pytest.mark.parametrize("surface", LIVE_SURFACES)
def test_no_released_metric_is_lost(surface, plane):
    assert lost(surface, plane) == []


def test_every_released_policy_key_is_accepted():
    done = run("nodes", "--snapshot", "cluster.yaml", "--policy", "-", stdin=POLICY_WITH_EVERY_KEY)
    assert (done.returncode, done.stderr) == (0, "")


def test_the_policy_keeps_its_released_defaults():
    assert Policy.model_validate(yaml.safe_load(POLICY_DEFAULTS)) == Policy()
