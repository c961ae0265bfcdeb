"""The chart takes the policies that Berth takes, and refuses mistyped ones, as a map and as text."""

import re

import orjson
import pytest
import yaml

from extender.config.policy import Policy, read_policy
from extender.model.errors import InputError
from tests.deploy.chart import CHART, NAME, render
from tests.deploy.tools import REPOSITORY, ToolError

EVERY_KEY = """
mode: shadow
whenStale: protect
candidates: 1000000
score: {strategy: pack, weights: {cpu: 0, hugepages-2Mi: 1.5, pods: 1}, scarce: [example.com/FPGA_v2]}
daemonSets:
  reserve: false
  namespaces: ["kube-*", "team-[!a]?"]
  exempt: ["*/node.exporter"]
  startupTaints: [example.com/Starting]
  makeRoom: true
splits: {keepOnScaleDown: true}
gangs: {recognise: [yunikorn, kueue, coscheduling]}
ignoredResources: [example.com, example.org/licence]
reservedPorts: [65535, "22", 30000 - 32767/tcp, 53/UDP, 9/SCTP]
limitRatios: {memory: 1.5, ephemeral-storage: 1000}
queues:
  root.a_b: {max: {cpu: 0.5, memory: 1.5Gi, pods: "1e3", nvidia.com/gpu: 0}, namespaces: ["007"]}
  root.a_b.c: {max: {cpu: 500m}, weight: 0.5, backfillSeconds: 0, scaleUp: true}
  root.empty:
"""
NULLS = "{mode: , candidates: , score: {strategy: , weights: }, daemonSets: , queues: {root: {max: }}}"
BOUNDS = {"minimum", "exclusiveMinimum", "maximum"}
both_forms = pytest.mark.parametrize("form", [yaml.safe_load, str], ids=["map", "text"])


@both_forms
@pytest.mark.parametrize("text", [EVERY_KEY, NULLS, "---\n# The defaults.\n{}\n...\n"], ids=range(3))
def test_a_good_policy_is_published(binaries, form, text):
    objects = render(binaries, {"policy": form(text), "control": {"enabled": True}})
    published = objects["ConfigMap", f"{NAME}-policy"]["data"]["policy.yaml"]
    assert read_policy(published.encode(), "published") == read_policy(text.encode(), "given")


@both_forms
@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("limitRatio: {}", "limitRatio"),
        ("whenStale: protected", "whenStale"),
        ("candidates: 1.5", "candidates"),
        ("candidates: -1", "candidates"),
        ("score: {stratgy: pack}", "stratgy"),
        ("score: {weights: {cpus: 1}}", "cpus"),
        ("daemonSets: {makeroom: true}", "makeroom"),
        ("daemonSets: {reserve: 'false'}", "reserve"),
        ("daemonSets: {exempt: kube-system/logs}", "exempt"),
        ("daemonSets: {exempt: [logs]}", "exempt"),
        ("daemonSets: {startupTaints: ['a=b:NoSchedule']}", "startupTaints"),
        ("gangs: {recognise: [volcanoe]}", "recognise"),
        ("splits: true", "splits"),
        ("reservedPorts: [65536]", "reservedPorts"),
        ("reservedPorts: [80/HTTP]", "reservedPorts"),
        ("limitRatios: {memory: 0}", "memory"),
        ("queues: {batch: {}}", "batch"),
        ("queues: {root.a: {maximum: {cpu: 1}}}", "maximum"),
        ("queues: {root.a: {max: {memory: 4GB}}}", "memory"),
        ("queues: {root.a: {max: {cpu: }}}", "cpu"),
        ("queues: {root.a: {namespaces: [Shop]}}", "namespaces"),
    ],
)
def test_a_mistyped_policy_is_refused_by_name(binaries, form, text, named):
    with pytest.raises(InputError, match=named):
        read_policy(text.encode(), "given")
    with pytest.raises(ToolError, match=f"(?s)Error: .*{named}"):
        render(binaries, {"policy": form(text)})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        ("null\n", "is empty"),
        ("---\n  # mode: shadow\n", "is empty"),
        ("mode: shadow\n---\nmode: enforce\n", "holds 2 documents"),
        ("mode: [shadow", "must be a mapping"),
        ("policy.yaml", "must be a mapping"),
    ],
)
def test_text_that_is_no_policy_is_refused(binaries, text, cause):
    with pytest.raises(ToolError, match=f"policy: {cause}"):
        render(binaries, {"policy": text})


@both_forms
@pytest.mark.parametrize("key", ["daemonSets.makeRoom", "splits.keepOnScaleDown"])
def test_a_key_that_needs_berth_control_is_refused_without_it(binaries, form, key):
    text = "{}: {{{}: true}}".format(*key.split("."))
    with pytest.raises(ToolError, match=f"{re.escape(key)}: .* set control.enabled"):
        render(binaries, {"policy": form(text)})
    assert render(binaries, {"policy": form(text.replace("true", "false"))})


@both_forms
def test_the_manuals_defaults_change_no_other_object(binaries, form):
    defaults = re.search(r"(?s)```yaml\n(.*?)```", (REPOSITORY / "docs/policy.md").read_text())[1]
    control = {"control": {"enabled": True, "crds": False}}
    written, left_out = render(binaries, control | {"policy": form(defaults)}), render(binaries, control)
    for objects in (written, left_out):
        text = objects.pop(("ConfigMap", f"{NAME}-policy"))["data"]["policy.yaml"]
        assert read_policy(text.encode(), "published") == Policy()
    assert written == left_out


def facts(root, schema, place="policy"):
    """Yields the places in a JSON schema, and what it says of each. Nulls are left out."""
    if "anyOf" in schema:
        (schema,) = (each for each in schema["anyOf"] if each != {"type": "null"})
    if "$ref" in schema:
        _, section, name = schema["$ref"].split("/")
        schema = root[section][name]
    yield place, "exists"
    yield from ((place, bound, schema[bound]) for bound in BOUNDS & schema.keys())
    if "enum" in schema:
        yield place, "enum", frozenset(schema["enum"]) - {None}
    elif types := schema.get("type"):
        yield from ((place, "type", each) for each in ([types] if isinstance(types, str) else types))
    if schema.get("additionalProperties") is False:
        yield place, "keys", frozenset(schema["properties"])
    inner = schema.get("properties", {}) | {"*": schema.get("items") or schema.get("additionalProperties")}
    for key, each in inner.items():
        if isinstance(each, dict):
            yield from facts(root, each, f"{place}.{key}")


def test_the_schema_has_the_keys_types_choices_and_bounds_of_the_policy():
    chart, berth = orjson.loads((CHART / "values.schema.json").read_bytes()), Policy.model_json_schema()
    assert set(facts(berth, berth)) - set(facts(chart, chart["properties"]["policy"])) == set()
