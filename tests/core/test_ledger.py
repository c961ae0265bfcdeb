import random

import pytest

from extender_core.assumed import AssumedCharge
from extender_core.fit import NodeLimit, fit
from extender_core.footprint import Footprint, limit_column
from extender_core.ledger import Ledger, Plane
from extender_core.offer import Offer, Reason, Verdict
from tests import reference
from tests.core.twins import NAMES, Twins, after_history, footprint, random_pod

INT64_MAX = 2**63 - 1


@pytest.mark.parametrize("seed", range(5))
def test_the_books_equal_the_model_after_every_step(seed):
    rng, twins = random.Random(seed), Twins()
    for _ in range(300):
        twins.step(rng)
        twins.assert_same_books()


@pytest.mark.parametrize("seed", range(5))
def test_nothing_is_left_once_every_pod_and_node_has_gone(seed):
    twins = after_history(random.Random(seed))
    for uid in twins.model.placed:
        twins.remove(uid)
    for name in NAMES:
        twins.core.delete_node(name)
    assert [twins.core.row(name) for name in NAMES] == [0] * len(NAMES)
    for name in NAMES:
        row = twins.core.set_node(name, {}, {})
        assert [twins.core.read(plane, name) for plane in Plane] == [{}] * len(Plane)
        assert twins.core.ports.held(row) == []


def test_a_pod_may_come_before_its_node_and_outlive_it():
    ledger = Ledger()
    ledger.charge("a", "n", Footprint({"cpu": 3}, {"cpu": 5}))
    assert len(Offer.of_all(ledger)) == 0
    for _ in range(2):
        ledger.set_node("n", {"cpu": 4}, {"cpu": 2})
        assert ledger.available("n") == {"cpu": -1}
        assert ledger.read(Plane.REQUESTED, "n") == {"cpu": 3, limit_column("cpu"): 5}
        ledger.delete_node("n")


def test_sums_beyond_int64_neither_wrap_nor_spoil_the_refund():
    twins = Twins()
    twins.core.set_node("n", {}, {"memory": 10**30})
    assert twins.fit(reference.Pod({"memory": 10**20}), ["n"]).counts()[Verdict.REFUSED] == 1
    twins.core.charge("small", "n", Footprint({"memory": 7}, {}))
    for uid in "abcd":
        twins.core.charge(uid, "n", Footprint({"memory": 10**30}, {}))
    assert twins.core.read(Plane.REQUESTED, "n") == {"memory": 4 * INT64_MAX + 7}
    assert twins.fit(reference.Pod({"memory": 1}), ["n"]).counts()[Verdict.REFUSED] == 1
    for uid in "abcd":
        twins.core.refund(uid, "n", Footprint({"memory": 10**30}, {}))
    assert twins.core.read(Plane.REQUESTED, "n") == {"memory": 7}


def test_rows_are_reused_and_names_still_found_as_nodes_come_and_go():
    rng, ledger, alive = random.Random(1), Ledger(), {}
    for number in range(5000):
        name = f"node-{number}" + "x" * rng.choice((0, 90))
        alive[name] = ledger.set_node(name, {}, {"cpu": number + 1})
        if len(alive) > 500:
            gone = rng.choice(list(alive))
            ledger.delete_node(gone)
            del alive[gone]
            assert Offer.of(ledger, [gone]).counts()[Verdict.UNSEEN] == 1
    assert len(set(alive.values())) == 500
    assert max(alive.values()) <= 501
    assert Offer.of(ledger, list(alive)).names(Verdict.PASSED, Verdict.PASSED) == list(alive)


def test_resources_that_nothing_uses_any_more_are_forgotten():
    ledger, names = Ledger(), [f"example.com/r{number}" for number in range(300)]
    ledger.set_node("kept", {}, {names[0]: 5})
    ledger.charge("kept", "kept", Footprint({names[0]: 2}, {}))
    for name in names:
        ledger.set_node("n", {}, {name: 1})
        ledger.charge("a", "n", Footprint({name: 1}, {}))
        if name != names[-1]:
            ledger.refund("a", "n", Footprint({name: 1}, {}))
    for plane in (Plane.ALLOCATABLE, Plane.REQUESTED):
        assert sum(ledger.has(plane, name) for name in names) < 70
    assert (ledger.available("kept"), ledger.available("n")) == ({names[0]: 3}, {names[-1]: 0})


def test_a_refused_change_is_not_half_applied():
    ledger = Ledger()
    ledger.set_node("n", {"cpu": 4}, {"cpu": 4})
    with pytest.raises(ValueError, match="negative"):
        ledger.set_node("n", {"cpu": 8}, {"cpu": 8, "memory": -1})
    with pytest.raises(ValueError, match="only by charges"):
        ledger.write(Plane.REQUESTED, "n", {"cpu": 1})
    with pytest.raises(KeyError):
        ledger.write(Plane.RESERVED, "absent", {"cpu": 1})
    for node in ("n", "absent"):
        with pytest.raises(KeyError):
            ledger.refund("never charged", node, Footprint({"cpu": 1}, {}))
    assert ledger.read(Plane.CAPACITY, "n") == ledger.available("n") == {"cpu": 4}


@pytest.mark.parametrize("seed", range(5))
def test_assumed_charges_cover_the_passing_nodes_and_lift_exactly_whatever_became_of_them(seed):
    rng = random.Random(seed)
    twins, charges, expected = after_history(rng), [], dict.fromkeys(NAMES, 0)
    for _ in range(10):
        pod = random_pod(rng)
        offer, verdicts = twins.assert_same_fit(pod, NAMES)
        charges.append(AssumedCharge(offer, Plane.ASSUMED, footprint(pod)))
        charges[-1].post(True)
        charges[-1].post(True)
        expected = {name: count + (verdicts[name] is None) for name, count in expected.items()}
    assert {name: twins.core.read(Plane.ASSUMED, name).get("pods", 0) for name in NAMES} == expected
    for _ in range(200):
        twins.step(rng)
    for charge in charges * 2:
        charge.post(False)
    assert {twins.core.column(Plane.ASSUMED, "pods")[row] for row in range(100)} == {0}


@pytest.mark.parametrize(
    ("assumed", "verdict"),
    [
        (0, Verdict.PASSED),
        (3, Verdict.PASSED),
        (4, Verdict.CROWDED),
        (8, Verdict.CROWDED),
        (9, Verdict.CONTESTED),
    ],
)
def test_assumed_pods_crowd_and_then_contest_a_node_with_room_for_10_when_2_are_asked(assumed, verdict):
    ledger, reason = Ledger(), Reason("", "")
    for name in ("assumed", "other"):
        ledger.set_node(name, {}, {"cpu": 10})
    offer = Offer.of(ledger, ["assumed", "other"])
    AssumedCharge(offer, Plane.ASSUMED, Footprint({"cpu": assumed}, {}), 0).post(True)
    size, charged = ledger.column(Plane.ALLOCATABLE, "cpu"), ledger.column(Plane.ASSUMED, "cpu")
    fit(offer, [NodeLimit(reason, "cpu", 2, size, contested=reason, assumed=charged)])
    assert [outcome[1] for outcome in offer.outcomes()] == [verdict, Verdict.PASSED]
