import json
import random
import re
from collections import Counter

import orjson
import pytest
from msgspec.structs import replace

from bench.cluster import Fleet
from bench.shapes import CREATED
from extender.model.errors import InputError
from extender.model.pod import read_pod
from extender.model.replicas import ReplicaReader
from tests.fuzz.mutation import changed

FLEET = Fleet(nodes=8, pods=200)
UNUSED = re.compile(r"lastTransitionTime|matchFields|volumes\[\d+\]\.name")


def at_random_times(rng, text):
    first, *rest = text.split(CREATED.encode())
    return first + b"".join(
        b"2025-03-01T09:%02d:%02dZ%b" % (*rng.sample(range(60), 2), each) for each in rest
    )


def outcome(read, text):
    try:
        return read(text)
    except InputError as error:
        return str(error)


def test_a_workload_is_read_in_full_only_twice():
    """If this fails, a shape has gained a field that differs between replicas. Add it to `_OWN_FIELDS`."""
    rng, in_full = random.Random(1), []
    read = ReplicaReader(read=lambda raw: in_full.append(raw) or read_pod(raw))
    for pod in FLEET.pods:
        text = at_random_times(rng, pod.json())
        assert read(text) == read_pod(text)
    assert len(in_full) == sum(min(2, size) for size in Counter(pod.workload for pod in FLEET.pods).values())


def test_a_pod_reads_the_same_whichever_replica_came_before():
    rng, read = random.Random(2), ReplicaReader()
    waiting = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    for _ in range(2000):
        body = orjson.loads(rng.choice(FLEET.pods).json())
        body["spec"]["nodeName"] = rng.choice(("a", "b", "", None))
        body["metadata"] |= {"uid": rng.choice(("u", "", None)), "resourceVersion": rng.choice("012")}
        if rng.random() < 0.3:
            body["status"] = {
                "nominatedNodeName": "a",
                "conditions": [waiting | {"lastTransitionTime": CREATED}],
            }
        if rng.random() < 0.3:
            body = changed(rng, body)
        text = at_random_times(rng, json.dumps(body).encode())
        expected = outcome(read_pod, text)
        # A fault in a field that bears on nothing, such as an old condition's time, may go unnoticed.
        assert outcome(read, text) == expected or (isinstance(expected, str) and UNUSED.search(expected))


@pytest.mark.parametrize("key", [b"name", rb"n\u0061me"])
def test_replicas_keep_their_own_names_however_the_key_is_spelled(key):
    read = ReplicaReader()
    texts = [b'{"metadata": {"%b": "%b"}}' % (key, name) for name in (b"a", b"a", b"b")]
    assert [read(text).name for text in texts] == ["a", "a", "b"]


def test_a_field_that_is_derived_from_the_name_is_never_taken_from_a_replica():
    def read_with_claim(raw):
        pod = read_pod(raw)
        return replace(pod, workload=f"{pod.name}-scratch")

    read = ReplicaReader(read_with_claim)
    for pod in FLEET.pods:
        for _ in range(2):
            assert read(pod.json()) == read_with_claim(pod.json())


def test_an_opt_out_counts_from_each_replicas_own_start():
    read, metadata = ReplicaReader(), {"annotations": {"karpenter.sh/do-not-disrupt": "30m"}}
    starts = {"a": CREATED, "b": CREATED, "c": "2031-01-01T00:00:00Z"}
    texts = [
        orjson.dumps({"metadata": metadata | {"name": name}, "status": {"startTime": start}})
        for name, start in starts.items()
    ]
    first, second, third = (read(text).eviction.opt_out_until for text in texts)
    assert first == second < third


@pytest.mark.parametrize(("bound", "full_reads"), [(True, 2), (False, 4)])
def test_a_daemon_sets_pods_are_shared_only_once_their_pins_no_longer_matter(bound, full_reads):
    in_full = []
    read = ReplicaReader(read=lambda raw: in_full.append(raw) or read_pod(raw))
    for node in (FLEET.names[0], *FLEET.names[:3]):
        body = orjson.loads(FLEET.pod(FLEET.pods[0].workload, node).json())
        body["spec"] |= {"nodeSelector": {"kubernetes.io/os": "linux"}, "nodeName": node if bound else None}
        assert read(orjson.dumps(body)) == read_pod(orjson.dumps(body))
    assert len(in_full) == full_reads


def test_replicas_keep_the_names_of_their_own_resource_claims():
    rng, in_full = random.Random(3), []
    read = ReplicaReader(read=lambda raw: in_full.append(raw) or read_pod(raw))

    def text(name, made):
        spec = {
            "resourceClaims": [{"name": f"c{n}", "resourceClaimTemplateName": "t"} for n in range(len(made))]
        }
        statuses = [
            {"name": f"c{n}"} | ({"resourceClaimName": each} if each else {}) for n, each in enumerate(made)
        ]
        metadata = {"name": name, "uid": name}
        return orjson.dumps(
            {"metadata": metadata, "spec": spec, "status": {"resourceClaimStatuses": statuses}}
        )

    assert [read(text(name, [name])).resource_claims[0].resource_claim_name for name in "abcd"] == [*"abcd"]
    assert len(in_full) == 2
    for number in range(200):
        raw = text(f"p{number}", rng.choices(("x", "y", None), k=rng.choice((1, 2))))
        assert read(raw) == read_pod(raw)
