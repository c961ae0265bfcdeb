"""Gangs in racks, and the node affinity that a lifted gate adds."""

from collections import Counter

import pytest

from extender.queueing.gang_faults import fault_of
from tests.queueing.pods import batch, gpu_node, job, member
from tests.queueing.stage import Stage

TERM = {"labelSelector": {"matchLabels": {"applicationId": "g"}}, "topologyKey": "rack"}
REQUIRED = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [TERM]}}
PREFERRED = {
    "podAffinity": {
        "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "podAffinityTerm": TERM}]
    }
}


def racks(*sizes):
    return [
        gpu_node(f"r{at:02}-{number}", 1, labels={"rack": str(at)})
        for at, size in enumerate(sizes)
        for number in range(size)
    ]


def gang(size, affinity):
    return [member("g", number, size, affinity=affinity) for number in range(size)]


@pytest.mark.parametrize(
    ("sizes", "affinity", "expected"),
    [
        ([3] * 11 + [4], REQUIRED, {11: 4}),
        ([2, 6, 4, 5], REQUIRED, {2: 4}),
        ([1, 1, 2, 6, 4], PREFERRED, {4: 4}),
        ([1, 2, 3, 2], PREFERRED, {2: 3, 0: 1}),
    ],
)
def test_a_gang_uses_the_fewest_racks_and_the_tightest(staged, sizes, affinity, expected):
    stage = staged(*racks(*sizes))
    started = stage.submit(*gang(4, affinity))
    assert Counter(int(stage.record(name).node[1:3]) for name in started) == expected


@pytest.mark.parametrize(("sizes", "reason"), [((1, 2), None), ((1, 1, 1), "GangTooLarge")])
def test_only_a_gang_that_no_rack_could_hold_is_too_large(staged, sizes, reason):
    stage = staged(*racks(*sizes), job("old", node="r01-0"), policy=batch(backfillSeconds=0))
    assert stage.submit(*gang(2, REQUIRED)) == []
    fault = fault_of(stage.cluster, *stage.cluster.waiting.gangs.values())
    assert (fault and fault.reason) == reason
    assert len(stage.submit(job("x"), job("y"))) == (2 if reason else 1)


def test_room_is_kept_for_the_first_in_each_pool_and_no_second(staged):
    pools = [gpu_node(f"{pool}{number}", 2, labels={"pool": pool}) for pool in "ab" for number in range(2)]
    stage = staged(
        *pools,
        *(job(f"on-{each}", node=each) for each in ("a0", "a1", "b0", "b1")),
        policy=batch(backfillSeconds=0),
    )
    stage.submit(*(job(f"large-{name}", 2, nodeSelector={"pool": name[0]}) for name in ("a", "a2", "b")))
    small = (job(f"{pool}-{number}", nodeSelector={"pool": pool}) for pool in "ab" for number in range(2))
    assert stage.submit(*small) == ["a-0", "b-0"]


@pytest.mark.parametrize("others", [1, 2])
def test_a_pod_whose_planned_node_goes_finds_another(others):
    nodes = {f"n{number}": gpu_node(f"n{number}", 1) for number in range(others)}
    stage = Stage(gpu_node("kept", 4), job("old", node="kept"), policy=batch(backfillSeconds=0), gated=True)
    nodes = {name: stage.add(body) for name, body in nodes.items()}
    stage.create(job("large", 4), job("small"))
    stage.lift(*stage.release())
    stage.delete(nodes[stage.cluster.placeholders.items[stage.record("small").uid].node])
    stage.attempt("small")
    assert stage.record("small").node == ("kept" if others == 1 else "n1")


def test_bound_pods_share_their_constraints_again():
    stage = Stage(*racks(1, 2), gated=True)
    stage.create(*gang(2, REQUIRED))
    before = stage.record("g-0").constraints
    assert [stage.record(name).constraints for name in stage.schedule()] == [before, before]
    assert stage.planned["g-0"].node_terms
