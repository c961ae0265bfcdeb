"""Damaged calls through the ASGI app: never a 500, and no change after a 4xx or to a snapshot."""

import asyncio
import itertools
import json
from contextlib import closing, suppress

from extender.config.policy import Policy
from extender.model.errors import InputError
from extender.model.events import Kind, ListBegan, ListEnded, listed, watched
from extender.reports.apps import app_items, queue_items
from extender.reports.nodes import node_items
from extender.sidecar.app import build_app
from extender.sidecar.extender import Extender
from extender.sidecar.health import WatchHealth
from extender.sidecar.metrics import Metrics
from extender.state.cluster import Cluster
from extender_core.ledger import Plane
from tests.fuzz.mutation import changed, damaged
from tests.harness.objects import container, daemon_set, deployment, host_port, node, pod, sidecar, taint

NAMES = [f"n{at}" for at in range(5)]
RULES = {
    "reservedPorts": [10250],
    "limitRatios": {"memory": 1.5},
    "queues": {"root.a": {"max": {"cpu": "6"}}},
}
POLICIES = ({}, RULES, RULES | {"candidates": 2}, RULES | {"mode": "shadow"})
SPLIT = json.dumps({"label": "pool", "pools": {"0": {"weight": 3}, "1": {"weight": 1, "minReplicas": 1}}})
TERM = {"matchExpressions": [{"key": "pool", "operator": "Gt", "values": ["-1"]}]}
AFFINITY = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [TERM]}}}


def _identified(rng, body):
    metadata = {"uid": body["metadata"]["name"], "resourceVersion": str(rng.randint(1, 1000))}
    return body | {"metadata": body["metadata"] | metadata}


def _node(rng, name):
    options = {
        "labels": {"pool": rng.choice("01"), "topology.kubernetes.io/zone": rng.choice("ab")},
        "annotations": rng.choice((None, {"berth.internal/available": '{"cpu": "3"}'})),
        "taints": rng.choice(([], [taint("soft", "PreferNoSchedule")])),
    }
    return _identified(rng, node(name, resources={"nvidia.com/gpu": rng.randint(0, 2)}, **options))


def _pod(rng, **options):
    features = {
        "init": [sidecar(cpu="100m", ports=[host_port(rng.randint(80, 82), ip="::1")]), container(cpu="1")],
        "requests": {"nvidia.com/gpu": 1},
        "limits": {"memory": "6Gi"},
        "resources": {"requests": {"cpu": "2"}},
        "overhead": {"cpu": "10m"},
        "labels": {"queue": "a", "applicationId": "job"},
        "annotations": {"berth.internal/split": SPLIT, "yunikorn.apache.org/user.info": '{"user": "a"}'},
        "owner": _identified(rng, rng.choice((deployment(), deployment(), daemon_set()))),
        "affinity": AFFINITY,
        "tolerations": [{"key": "soft", "operator": "Exists"}],
        "priority": rng.choice((5, 2_000_000_000)),
        "status": {"nominatedNodeName": "n1", "containerStatuses": [{"name": "main", "resources": {}}]},
    }
    options |= {key: value for key, value in features.items() if rng.random() < 0.3}
    return _identified(rng, pod(f"p{rng.randrange(30)}", cpu="500m", **options))


def _call(rng, verb):
    names, whole = rng.sample([*NAMES, "unseen"], rng.randint(0, 6)), rng.random() < 0.3
    if verb != "preempt":
        offer = {"Nodes": {"items": [_node(rng, name) for name in names]}} if whole else {"NodeNames": names}
    else:
        victims = [_pod(rng) if whole else {"UID": f"p{rng.randrange(30)}"} for _ in range(rng.randint(0, 2))]
        key = "NodeNameToVictims" if whole else "NodeNameToMetaVictims"
        offer = {key: {name: {"Pods": victims, "NumPDBViolations": 0} for name in names}}
    return {"Pod": _pod(rng)} | offer


def _spoiled(rng, value):
    for _ in range(rng.randint(0, 2)):
        value = changed(rng, value)
    text = json.dumps(value).encode()
    return damaged(rng, text) if rng.random() < 0.2 else text


def _random_object(rng):
    kind = rng.choice((Kind.POD, Kind.POD, Kind.POD, Kind.NODE, Kind.DAEMON_SET))
    if kind is Kind.POD:
        return kind, _pod(rng, node=rng.choice((None, *NAMES)))
    if kind is Kind.NODE:
        return kind, _node(rng, rng.choice(NAMES))
    return kind, _identified(rng, daemon_set(cpu="500m", ports=[81]))


def _cluster(rng):
    # Each reading of this clock is much later than the last, so filter's waits end at once.
    cluster = Cluster(Policy.model_validate(rng.choice(POLICIES)), itertools.count(0, 0.25).__next__)
    objects = [(Kind.NODE, _node(rng, name)) for name in NAMES] + [_random_object(rng) for _ in range(15)]
    for kind in Kind:
        cluster.apply(ListBegan(kind))
        for body in (body for its_kind, body in objects if its_kind is kind):
            cluster.apply(listed(kind, json.dumps(body).encode()))
        cluster.apply(ListEnded(kind))
    cluster.settle()
    return cluster


def _state(cluster, extender):
    planes = [cluster.ledger.read(plane, name) for plane in Plane for name in NAMES]
    reports = [*node_items(cluster), *app_items(cluster), *queue_items(cluster)]
    return (planes, reports, [each.pod for each in cluster.assumed], len(cluster.waiting.refused))


async def _post(app, verb, body):
    chunks, sent = [body[len(body) // 2 :], body[: len(body) // 2]], []

    async def receive():
        return {"type": "http.request", "body": chunks.pop(), "more_body": bool(chunks)}

    async def send(message):
        sent.append(message)

    scope = {"type": "http", "method": "POST", "path": f"/{verb}", "headers": [], "query_string": b""}
    await app(scope, receive, send)
    return sent[0]["status"], json.loads(sent[1]["body"].decode(errors="replace"))


def _one_cluster(rng, loop, live):
    cluster = _cluster(rng)
    health = WatchHealth(cluster, None)
    metrics = Metrics(cluster, health, None)
    extender = Extender(cluster, health, metrics, live=live)
    app = build_app(extender)
    for _ in range(100):
        if live and rng.random() < 0.3:
            kind, body = _random_object(rng)
            with suppress(InputError):
                cluster.apply(
                    watched(kind, rng.choice(("ADDED", "MODIFIED", "DELETED")), _spoiled(rng, body))
                )
            cluster.settle()
        verb = rng.choice(("filter", "filter", "prioritize", "preempt"))
        body, before = _spoiled(rng, _call(rng, verb)), _state(cluster, extender)
        try:
            status, reply = loop.run_until_complete(_post(app, verb, body))
            assert status == 200 or (status == 400 and reply["Error"])
            assert (live and status == 200) or _state(cluster, extender) == before
        except Exception as error:
            error.add_note(f"POST /{verb} {body!r}")
            raise
        yield str(status)


def _calls(rng, live):
    with closing(asyncio.new_event_loop()) as loop:
        while True:
            yield from _one_cluster(rng, loop, live)


def live_calls(rng):
    return _calls(rng, live=True)


def snapshot_calls(rng):
    return _calls(rng, live=False)
