"""kube-scheduler's protocol, against a real `berth serve`."""

import orjson
import pytest
import yaml

from extender.model.decoding import MAX_VALUES
from tests.harness.components import SHIPPED_CONFIG
from tests.harness.objects import pod, stored
from tests.sidecar.served import HOG, LARGE, NODES, SMALL, call, shared_berth

VERBS = ("filter", "prioritize", "preempt")
BUSY = {"FailedNodes": {"busy": "Insufficient cpu"}, "FailedAndUnresolvableNodes": {}}
EVICTING_HOG = {"NodeNameToMetaVictims": {"busy": {"Pods": [{"UID": "hog-uid"}], "NumPDBViolations": 1}}}


@pytest.fixture
def berth():
    return shared_berth()


def respelled(value, case):
    """Changes the keys of structs. Those of maps, such as `requests`, keep their case in Go too."""
    if isinstance(value, list):
        return [respelled(item, case) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key if key in ("cpu", "busy") else case(key): respelled(item, case) for key, item in value.items()
    }


def assert_refused(berth, verb, body, cause):
    status, reply = berth.endpoint.request("POST", f"/{verb}", body)
    assert status == 400
    assert cause in orjson.loads(reply)["Error"]


def test_names_are_answered_with_a_subset_of_the_names(berth):
    assert berth.filter(LARGE, ["busy", "idle"]) == {"NodeNames": ["idle"]} | BUSY
    assert berth.filter(LARGE, ["busy"]) == {"NodeNames": []} | BUSY


def test_whole_nodes_are_answered_with_a_subset_of_the_nodes(berth):
    assert berth.filter(LARGE, NODES) == {"Nodes": {"items": NODES[1:]}} | BUSY


def test_an_empty_offer_gets_an_empty_answer_in_the_same_form(berth):
    assert berth.filter(SMALL, [])["NodeNames"] == []
    assert berth.post("/filter", {"Pod": SMALL, "Nodes": {"items": None}})["Nodes"] == {"items": []}
    assert berth.prioritize(SMALL, []) == berth.preempt(SMALL, {}) == {}


def test_a_name_is_read_and_written_as_json_whatever_it_holds(berth):
    body = call(NodeNames=["IDLE", 'nœud "1"']).replace(b"IDLE", rb"\u0069dle")
    reply = orjson.loads(berth.endpoint.request("POST", "/filter", body)[1])
    assert reply["NodeNames"] == ["idle"]
    assert reply["FailedAndUnresolvableNodes"] == {'nœud "1"': "node(s) were not yet known to Berth"}


def test_the_idle_node_wins_in_both_forms(berth):
    assert berth.prioritize(SMALL, ["busy", "idle"]) == berth.prioritize(SMALL, NODES) == {"idle": 10}


def test_the_shipped_configuration_asks_for_names_and_whole_nodes_get_one_warning(berth):
    assert yaml.safe_load(SHIPPED_CONFIG.read_text())["extenders"][0]["nodeCacheCapable"] is True
    for _ in range(2):
        berth.filter(SMALL, NODES)
    assert berth.log().count("set nodeCacheCapable: true") == 1


@pytest.mark.parametrize("case", [str, str.lower, str.upper, lambda key: key[0].swapcase() + key[1:]])
def test_keys_are_read_in_any_letter_case(berth, case):
    def post(verb, **fields):
        return berth.post(f"/{verb}", respelled({"Pod": LARGE} | fields, case))

    assert post("filter", NodeNames=["busy", "idle"]) == {"NodeNames": ["idle"]} | BUSY
    assert post("filter", Nodes={"items": NODES}) == {"Nodes": {"items": respelled(NODES[1:], case)}} | BUSY
    assert post("preempt", **EVICTING_HOG) == EVICTING_HOG
    assert post("preempt", NodeNameToVictims={"busy": {"Pods": [HOG], "NumPDBViolations": 1}}) == EVICTING_HOG


def test_whole_nodes_and_whole_victims_may_hold_any_number_of_values(berth):
    padding = {"padding": [0] * (MAX_VALUES + 1)}
    assert berth.filter(SMALL, [NODES[1] | padding])["Nodes"] == {"items": [NODES[1] | padding]}
    victims = {"busy": {"Pods": [HOG | padding], "NumPDBViolations": 1}}
    assert berth.post("/preempt", {"Pod": LARGE, "NodeNameToVictims": victims}) == EVICTING_HOG


BAD_FOR_EVERY_VERB = {
    "the body: not valid JSON": [
        *(b"", call()[:-5], b"{nope}", call() + b"x", call()[:-1] + b",}"),
        b'{"Pod":' + b"[" * 100_000,
    ],
    "the body: expected an object": [b"[]"],
    "got `array` - at `$.spec`": [call({"spec": []})],
    "Expected `object`, got `array`": [call([])],
    "UTF-8": [call().replace(b"small", b"\xff")],
    "the call has no Pod": [b"{}", call(None)],
    "Pod: has neither metadata nor a spec": [call({})],
    "got `str` - at `$.spec.containers`": [call({"spec": {"containers": "a"}})],
    "`$.spec.priority`": [call(pod(priority=2**31)), call(pod(priority="high"))],
    "pod default/pod: cpu: '1K' is not a quantity": [call(pod(cpu="1K")), call(stored(pod(cpu="1K")))],
    "memory: '-1' is negative": [call(pod(memory="-1"))],
}
BAD_NODES = {
    "neither NodeNames nor Nodes": {"NodeNames": None},
    "NodeNames: Expected `array`, got `str`": {"NodeNames": "idle"},
    "NodeNames: Expected `str`, got `int` - at `$[1]`": {"NodeNames": ["idle", 1]},
    "Nodes: expected an object": {"NodeNames": None, "Nodes": []},
    "Nodes.items: a node has no name": {"NodeNames": None, "Nodes": {"items": [{}]}},
}


def test_bad_input_gets_a_400_that_names_the_cause_and_changes_nothing(berth):
    before, counted = berth.nodes(), berth.metric("berth_bad_requests_total")
    cases = [
        (verb, body, cause)
        for cause, bodies in BAD_FOR_EVERY_VERB.items()
        for body in bodies
        for verb in VERBS
    ]
    cases += [(verb, call(**fields), cause) for cause, fields in BAD_NODES.items() for verb in VERBS[:2]]
    for key in ("NodeNameToVictims", "NodeNameToMetaVictims"):
        cases.append(("preempt", call(**{key: {"busy": {"Pods": 1}}}), f"{key}: Expected `array"))
    for case in cases:
        assert_refused(berth, *case)
    assert berth.metric("berth_bad_requests_total") == counted + len(cases)
    assert berth.nodes() == before
    assert berth.filter(LARGE, ["busy", "idle"])["NodeNames"] == ["idle"]
    assert "Traceback" not in berth.log()


def test_a_body_that_would_expand_without_bound_is_refused(berth):
    many, too_many = [{}] * (MAX_VALUES + 1), "more than 500000 JSON values"
    named = [{"metadata": {"name": "a"}}]
    for verb, body, cause in [
        ("filter", b"{" + b'"a":0,' * MAX_VALUES + b'"a":0}', f"the body: {too_many}"),
        ("filter", call(pod(volumes=many)), f"Pod: {too_many}"),
        ("filter", call(pod(annotations={"a": "x" * (8 << 20)})), "Pod: larger than 8 MiB"),
        ("filter", call(NodeNames=["a"] * 100_001), "NodeNames: more than 100000 nodes"),
        ("filter", call(NodeNames=["é"] * len(many)), f"NodeNames: {too_many}"),
        ("filter", call(NodeNames=["a" * (16 << 20)]), "NodeNames: larger than 16 MiB"),
        ("filter", call(NodeNames=None, Nodes={"items": named * 100_001}), "more than 100000 nodes"),
        ("filter", call(NodeNames=None, Nodes={"items": many}), f"Nodes.items: {too_many}"),
        ("preempt", call(NodeNameToMetaVictims={"a": {"Pods": many}}), too_many),
        ("preempt", call(NodeNameToVictims={"a": {"Pods": many}}), too_many),
    ]:
        assert_refused(berth, verb, body, cause)


def test_there_is_no_bind_verb_and_a_verb_takes_only_post(berth):
    assert berth.endpoint.request("POST", "/bind", call())[0] == 404
    assert berth.endpoint.request("GET", "/filter")[0] == 405
