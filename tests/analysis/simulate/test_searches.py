"""The searches play few orders. What they find must stand when it is asked about outright."""

import random

import pytest

from extender.analysis.simulate.change import Start
from tests.analysis.simulate.clusters import HOST, ZONE, budget, nodes, replicas
from tests.cli.commands import pod_term, required
from tests.harness.objects import deployment, node, pod, stored


def crowded(seed):
    """Six nodes in three zones, with pods of sizes that make their order matter."""
    draw = random.Random(seed)
    free = {f"n{number}": draw.choice([4000, 6000, 8000]) for number in range(6)}
    objects = [
        node(name, cpu=f"{cpu}m", labels={ZONE: "abc"[at % 3]}) for at, (name, cpu) in enumerate(free.items())
    ]
    for app in (f"app{number}" for number in range(draw.randint(5, 9))):
        cpu, is_apart, places = draw.randrange(300, 2600, 100), draw.random() < 0.25, []
        for name in draw.choices(list(free), k=draw.randint(2, 6)):
            if free[name] >= cpu and not (is_apart and name in places):
                free[name] -= cpu
                places.append(name)
        spec = {"affinity": required("podAntiAffinity", pod_term(HOST, app=app))} if is_apart else {}
        objects += replicas(app, *places, cpu=f"{cpu}m", **spec)
        if places and draw.random() < 0.3:
            objects.append(budget(app, healthy=len(places), desired=len(places) - 1))
    # Pods leave a node in the order of their UIDs.
    return [stored(each, uid=each["metadata"]["name"]) for each in objects]


@pytest.fixture
def plays(monkeypatch):
    """The order of each play."""
    orders, playing = [], Start.playing
    monkeypatch.setattr(Start, "playing", lambda start, order: orders.append(order) or playing(start, order))
    return orders


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    ("originals", "change"),
    [
        ("n0", "--drain n1,n2,n3,n4"),
        ("n0", "--lose n1,n2,n3 --outage"),
        ("n0", "--drain n1,n2 --lose-each node"),
        ("n0,n1,n2", f"--lose-each {ZONE}"),
    ],
)
def test_the_count_that_is_found_fits_and_one_fewer_does_not(berth, seed, originals, change):
    cluster = crowded(seed)

    def adding(counts):
        flags = (f"--add={name}={count}" for name, count in counts.items())
        return berth.json("simulate", *flags, *change.split(), cluster=cluster)

    found = berth.json("simulate", "--add", originals, *change.split(), cluster=cluster)
    assert found == adding(found["added"])
    assert found["addedNodes"] and found["result"] == "fits"
    for name, count in found["added"].items():
        assert not count or adding(found["added"] | {name: count - 1})["stranded"]


@pytest.mark.parametrize("web", [1, 2, 6])
def test_no_copy_is_added_for_a_pod_that_the_loss_of_any_node_would_strand(berth, web):
    cluster = [node("new", cpu="4"), node("old", cpu="32"), *replicas("web", *["old"] * web, cpu="2")]
    cluster += replicas("db", "old", kind="StatefulSet", cpu="2")
    cluster = [stored(each, uid=each["metadata"]["name"]) for each in cluster]
    answer = berth.json("simulate", "--drain=old", "--add=new", "--lose-each=node", cluster=cluster)
    assert [each for loss in answer["losses"] for each in loss["stranded"]] == ["default/db-0"]
    # Each node holds two pods, and one node may be lost.
    assert answer["addedNodes"] == (web + 2) // 2


def test_zones_that_are_alike_get_as_many_copies_each(berth):
    cluster = [node(zone, cpu="4", labels={ZONE: zone}) for zone in "abc"]
    manifest = deployment(replicas=12, cpu="4")
    answer = berth.json("simulate", "--add=a,b,c", "--lose-each", ZONE, cluster=cluster, manifest=manifest)
    # Any two zones need 12 nodes between them.
    assert (answer["result"], answer["added"]) == ("fits", {"a": 5, "b": 5, "c": 5})


@pytest.mark.parametrize("seed", range(4))
def test_spare_nodes_have_been_drained_in_every_order(berth, seed):
    cluster = [*crowded(seed), *nodes("new-1", "new-2", cpu="5")]
    found = berth.json("simulate", "--spare", cluster=cluster)
    drained = berth.json("simulate", "--drain", ",".join(found.pop("spare")), cluster=cluster)
    assert found == drained and drained["succeeds"]


@pytest.mark.parametrize("others", [[], [pod("huge", cpu="9")]])
@pytest.mark.parametrize("is_apart", [False, True])
def test_a_search_for_many_copies_takes_few_plays(berth, plays, is_apart, others):
    spec = {"affinity": required("podAntiAffinity", pod_term(HOST, app="web"))} if is_apart else {}
    manifest = [deployment(replicas=40, cpu="1500m", **spec), *others]
    answer = berth.json("simulate", "--add", "n1", cluster=[node("n1")], manifest=manifest)
    assert (answer["addedNodes"], len(answer["stranded"])) == (39 if is_apart else 19, len(others))
    # A pod that fits nowhere takes one more whole check, to show that no number of copies would do.
    assert len(plays) <= (1 + len(others)) * (answer["orders"]["tried"] + 8)
