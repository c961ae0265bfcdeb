"""Berth's scores beside those that the real kube-scheduler logs, plugin by plugin and node by node."""

import os
import re
from collections import defaultdict

import orjson
import pytest

from extender.config.scheduler import read_scheduler_config
from extender.model.pod import read_pod
from extender.scheduling.scoring import choose_node, score_terms
from extender_core.offer import Offer
from extender_core.score import best, name_at
from tests.harness import wait_until
from tests.harness.components import DEFAULT_CONFIG
from tests.scheduling.scores.random_scenes import PLUGINS, Scene
from tests.world import World

SEEDS = int(os.environ.get("BERTH_SCORE_SEEDS", "2"))
RESIDENTS, ARRIVALS, PROFILES = 60, 60, 7
KINDS = ("namespaces", "nodes", "services", "replicasets", "statefulsets", "replicationcontrollers", "pods")
_SCORED = re.compile(
    r'"Plugin scored node for pod".* pod="\w+/(\S+)" plugin="(\w+)" node="(\w+)" score=(-?\d+)'
)
_TOTAL = re.compile(r'"Calculated node\'s final score for pod".* pod="\w+/(\S+)" node="(\w+)" score=(-?\d+)')


def populate(api, scene):
    api.create_all(scene.namespaces())
    api.create_all([*map(scene.node, scene.node_names), *scene.groups()])
    residents = [scene.pod(f"r{each}", node=scene.choice(scene.node_names)) for each in range(RESIDENTS)]
    api.create_all(residents)
    for each in residents[:6]:
        api.delete("pods", each["metadata"]["name"], each["metadata"]["namespace"], grace=600)


def schedule_in_turn(api, bodies):
    """Yields each pod that was bound, before and after. The others are deleted, so that none comes back."""
    for body in bodies:
        made = api.create(body)
        name, space = made["metadata"]["name"], made["metadata"]["namespace"]

        def decided(name=name, space=space):
            now = api.get("pods", name, space)
            return now if now["status"].get("conditions") else None

        if "nodeName" in (now := wait_until(decided, what=f"a decision about {name}"))["spec"]:
            yield made, now
        else:
            api.delete("pods", name, space)


def logged_scores(text):
    """By pod, then plugin or "total", then node."""
    scores = defaultdict(lambda: defaultdict(dict))
    for name, plugin, node, score in _SCORED.findall(text):
        scores[name][plugin][node] = int(score)
    for name, node, score in _TOTAL.findall(text):
        scores[name]["total"][node] = int(score)
    return scores


def scores_of(cluster, pod, nodes):
    scores = {}
    for name, add_score in score_terms(cluster, pod):
        add_score(offer := Offer.of(cluster.ledger, nodes))
        scores[name] = {node: score for node, _, _, score in offer.outcomes()}
    return scores


@pytest.mark.parametrize("seed", range(SEEDS))
def test_every_plugin_scores_every_node_as_kube_scheduler_does(plane, api, seed):
    scene = Scene(seed, plane.minor_version)
    populate(api, scene)
    profiles = [{"schedulerName": "stock"}, *(scene.profile(f"drawn-{each}") for each in range(PROFILES))]
    world = World(*(each for kind in KINDS for each in api.list(kind)))
    cluster = world.cluster
    cluster.server_version = plane.minor_version
    cluster.scheduler_config = read_scheduler_config(
        orjson.dumps(DEFAULT_CONFIG | {"profiles": profiles}), "test"
    )
    scheduler = plane.start_scheduler(profiles=profiles, qps=1000, flags=["--vmodule=schedule_one=10"])
    names = [each["schedulerName"] for each in profiles] + ["stock"]
    bodies = [scene.pod(f"p{each}", schedulerName=scene.choice(names)) for each in range(ARRIVALS)]
    history = list(schedule_in_turn(api, bodies))
    theirs, compared, telling = logged_scores(scheduler.log()), 0, set()

    for made, bound in history:
        pod = read_pod(orjson.dumps(made))
        if totals := theirs[pod.name]["total"]:
            nodes = sorted(totals)
            ours, zeros = scores_of(cluster, pod, nodes), dict.fromkeys(nodes, 0)
            for plugin in PLUGINS:
                assert ours.get(plugin, zeros) == (theirs[pod.name][plugin] or zeros), f"{plugin} for {made}"
                telling |= {plugin} if len(set(theirs[pod.name][plugin].values())) > 1 else set()
            offer = Offer.of(cluster.ledger, nodes)
            assert totals[name_at(offer, choose_node(cluster, pod, offer, scene))] == max(totals.values())
            compared += 1
        # Half of the pods stay assumed, which must count just as being bound does.
        if scene.random() < 0.5:
            world.send("MODIFIED", bound)
        else:
            offer = Offer.of(cluster.ledger, [bound["spec"]["nodeName"]])
            assert cluster.assume(pod, offer, best(offer))
    assert compared > ARRIVALS / 2 and telling == set(PLUGINS)
    print(f"compared {compared} pods")
