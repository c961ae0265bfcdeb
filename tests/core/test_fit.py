import random
from fractions import Fraction

import pytest

from extender_core.column import Column
from extender_core.fit import NodeLimit, OneOf, SharedLimit, fit, measure
from extender_core.ledger import Ledger, Plane
from extender_core.offer import Offer, Reason, Verdict
from tests.core.twins import NAMES, RESOURCES, Twins, after_history, random_pod

SHORT, SMALL, BLAMED = (Reason("rule", text) for text in ("short", "small", "blamed"))


def column(*cells):
    made = Column()
    for row, cell in enumerate(cells, 1):
        made[row] = cell
    return made


def reasons(*checks):
    """For the nodes in rows 1 to 3, and one that the ledger lacks."""
    ledger = Ledger()
    for name in "abc":
        ledger.set_node(name, {}, {})
    offer = Offer.of(ledger, [*"abc", "unseen"])
    fit(offer, checks)
    return [reason for _, _, reason, _ in offer.outcomes()]


def test_verdicts_and_reasons_equal_the_model():
    rng, seen = random.Random(1), set()
    for _ in range(8):
        twins = Twins()
        for _ in range(200):
            twins.step(rng)
            seen.update(twins.assert_same_fit(random_pod(rng), rng.sample(NAMES, 15))[1].values())
        twins.assert_same_books()
    short = {f"insufficient {name}" for name in (*RESOURCES, "pods")}
    assert seen == {None, "unseen", "port taken", "room reserved", "port reserved", *short}


def test_measure_shows_first_the_failure_that_fit_gives():
    rng = random.Random(2)
    twins = after_history(rng)
    for pod in (random_pod(rng) for _ in range(100)):
        measured = measure(Offer.of_all(twins.core), twins.checks(pod), pod.priority, pod.uid)
        assert {
            name: next((reason.text for _, reason, needed, room in found if needed > room), None)
            for name, found in measured
        } == twins.model.fit(pod, twins.present())


def test_equality_fits_and_more_than_the_whole_node_has_its_own_reason():
    room = NodeLimit(SHORT, "cpu", 4, column(5, 5, 3), column(1, 2, 0), too_small=SMALL)
    assert reasons(room) == [None, SHORT, SMALL, None]


def test_room_applies_only_where_asked_and_blames_by_that_value():
    room = NodeLimit(SHORT, "cpu", 1, Column(), where=column(0, 7, 8), blame={7: BLAMED})
    assert reasons(room) == [None, BLAMED, SHORT, None]


def test_a_ratio_is_exact_at_any_size():
    rng = random.Random(3)
    for _ in range(300):
        size, ratio = rng.randrange(2 ** rng.randint(1, 52)), (rng.randint(1, 10**9), 10**6)
        most = int(size * Fraction(*ratio))
        room = NodeLimit(SHORT, "memory", most + 1, column(size, size, 0), ratio=ratio)
        assert reasons(room)[0] is SHORT
        assert reasons(NodeLimit(SHORT, "memory", most, column(size), ratio=ratio))[0] is None


def test_a_budget_refuses_even_unseen_nodes_and_the_first_reason_stays():
    assert reasons(SharedLimit(SHORT, "cpu", 2, 2)) == [None] * 4
    assert reasons(OneOf(SMALL, column(1, 0, 1), [1]), SharedLimit(SHORT, "cpu", 3, 2)) == [
        SHORT,
        SMALL,
        SHORT,
        SHORT,
    ]


def test_a_check_that_raises_leaves_no_nominated_pod_charged():
    twins = after_history(random.Random(4))
    assert any(node.nominated for node in twins.model.nodes.values())
    with pytest.raises(TypeError):
        fit(Offer.of_all(twins.core), [SharedLimit(SHORT, "cpu", "one", 2)], -5)
    twins.assert_same_books()


def test_a_kept_offer_sees_nodes_that_came_and_went():
    ledger = Ledger()
    ledger.set_node("early", {}, {"cpu": 1})
    kept = Offer.of(ledger, ["early", "late"])
    ledger.set_node("late", {}, {"cpu": 1})
    ledger.delete_node("early")
    kept.reset()
    fit(kept, [NodeLimit(SHORT, "cpu", 1, ledger.column(Plane.ALLOCATABLE, "cpu"))])
    assert (len(kept), kept.names(Verdict.PASSED, Verdict.PASSED)) == (2, ["late"])
