"""`berth simulate --lose` and `--lose-each`"""

from tests.analysis.simulate.clusters import ZONE, budget, moves, names, nodes, replicas, zoned
from tests.harness.objects import deployment, node, pod


def test_budgets_and_local_data_play_no_part_and_a_pod_with_no_owner_is_lost(berth):
    cluster = [*nodes("n1", "n2"), pod("bare", node="n1"), budget("web", healthy=1, desired=1)]
    cluster += replicas("web", "n1", volumes=[{"name": "tmp", "emptyDir": {}}])
    answer = berth.json("simulate", "--lose", "n1", cluster=cluster)
    assert (answer["result"], answer["blocked"], moves(answer)) == ("fits", [], {"web-0": ("n1", "n2")})
    assert answer["lost"] == [{"pod": "default/bare", "node": "n1"}]


def test_losing_every_node_strands_every_pod(berth):
    answer = berth.json("simulate", "--lose", "n1", cluster=[node("n1"), *replicas("web", "n1")])
    assert answer["stranded"][0]["reasons"] == ["no nodes are left"]
    assert (
        "no nodes are left"
        in berth.run("simulate", "--lose", "n1", cluster=[node("n1"), *replicas("web", "n1")]).out
    )


UNEVEN = [*zoned(n1="a", n2="b", n3="b", n4="c"), *replicas("web", "n1", "n2", "n3", "n3", "n4", cpu="2")]


def test_each_loss_starts_afresh_and_the_worst_comes_first(berth):
    by_node = berth.json("simulate", "--lose-each", "node", cluster=UNEVEN)
    assert by_node["result"] == "fits"
    assert [(each["name"], each["placed"]) for each in by_node["losses"]] == [
        ("n3", 2),
        ("n1", 1),
        ("n2", 1),
        ("n4", 1),
    ]
    by_zone = berth.json("simulate", "--lose-each", ZONE, cluster=UNEVEN)
    assert [(each["name"], each["result"]) for each in by_zone["losses"]] == [
        ("b", "stranded"),
        ("a", "fits"),
        ("c", "fits"),
    ]
    assert (by_zone["result"], len(by_zone["stranded"]), len(by_zone["placements"])) == ("stranded", 1, 2)
    assert berth.run("simulate", "--lose-each", ZONE, cluster=UNEVEN).code == 1


def test_each_loss_comes_after_the_rest_of_the_change(berth):
    release = deployment("api", replicas=2, cpu="2")
    assert berth.json("simulate", cluster=UNEVEN, manifest=release)["result"] == "fits"
    assert (
        berth.json("simulate", "--lose-each", "node", cluster=UNEVEN, manifest=release)["result"]
        == "stranded"
    )


def test_a_change_that_fails_fails_whatever_is_lost(berth):
    answer = berth.json("simulate", "--lose-each", "node", cluster=UNEVEN, manifest=pod("huge", cpu="9"))
    assert (answer["result"], names(answer["stranded"])) == ("stranded", ["huge"])


def test_the_fewest_nodes_that_survive_the_loss_of_any_zone(berth):
    assert berth.json("simulate", "--lose-each", ZONE, "--add", "n1", cluster=UNEVEN)["addedNodes"] == 1
    answer = berth.json("simulate", "--lose-each", ZONE, "--add", "n2", cluster=UNEVEN)
    assert (answer["result"], answer["addedNodes"]) == ("stranded", 0)


def large_cluster(cpu):
    cluster = [node(f"n{n}", labels={ZONE: "abc"[n % 3]}) for n in range(300)]
    return cluster + replicas("web", *(f"n{n}" for n in range(300)), cpu=cpu)


def test_a_sample_of_a_large_cluster_never_hides_the_one_node_that_fits(berth):
    cluster = [*large_cluster("3"), node("spare")]
    assert moves(berth.json("simulate", "--lose", "n7", cluster=cluster)) == {"web-7": ("n7", "spare")}


def test_further_orders_are_spared_only_where_there_is_ample_room(berth, monkeypatch):
    monkeypatch.setattr("extender.analysis.simulate.plays._PLACEMENTS", 100)
    ample = berth.json("simulate", "--lose", f"{ZONE}=a", cluster=large_cluster("1"))
    assert (ample["result"], ample["orders"]["tried"]) == ("fits", 1)
    scant = berth.json("simulate", "--lose", f"{ZONE}=a", cluster=large_cluster("2"))
    assert (scant["result"], scant["orders"]["tried"]) == ("fits", 3)


def test_a_loss_may_need_several_copies_that_nothing_else_uses(berth):
    cluster = [node("big", cpu="16"), node("small"), *replicas("web", *["big"] * 4, cpu="3")]
    answer = berth.json("simulate", "--lose-each", "node", "--add", "small", cluster=cluster)
    assert (answer["result"], answer["addedNodes"]) == ("fits", 3)


def test_copies_are_added_for_a_loss_that_is_not_the_worst(berth):
    cluster = [node("gpu", cpu="3", labels={"gpu": "yes"}), node("big", cpu="6"), node("small")]
    cluster += replicas("train", *["gpu"] * 3, cpu="1", nodeSelector={"gpu": "yes"})
    cluster += replicas("web", "big", "big", cpu="3")
    answer = berth.json("simulate", "--lose-each", "node", "--add", "small", cluster=cluster)
    assert [each["name"] for each in answer["losses"] if each["stranded"]] == ["gpu"]
    assert answer["addedNodes"] == 1


def test_a_loss_is_not_blamed_for_what_the_change_strands(berth):
    said = berth.run("simulate", "--lose-each", "node", cluster=UNEVEN, manifest=pod("huge", cpu="9")).out
    assert said.startswith("Stranded: 1 pod has nowhere to go.\n")
    said = berth.run("simulate", "--lose-each", ZONE, cluster=UNEVEN).out
    assert said.startswith("Stranded: 1 pod has nowhere to go if b is lost.\n")


def test_nodes_without_the_label_are_noted(berth):
    answer = berth.json("simulate", "--lose-each", ZONE, cluster=[*UNEVEN, node("n5")])
    assert answer["notes"] == [f"No loss includes the 1 node without the label {ZONE}."]
