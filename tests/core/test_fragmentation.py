import operator
import random

import pytest

from extender_core.footprint import Footprint
from extender_core.fragmentation import MAX_SIZES, subtract_fragmentation
from extender_core.ledger import Ledger
from extender_core.offer import Offer

RESOURCES = ("gpu", "cpu", "memory")


def fragmentation(sizes, room):
    misfits = sum(share for share, *size in sizes if any(map(operator.gt, size, room)))
    return room[0] * (misfits + misfits**2) / 2


def less(room, taken):
    return [max(0, left - amount) for left, amount in zip(room, taken, strict=True)]


@pytest.mark.parametrize("seed", range(5))
def test_the_term_equals_its_definition(seed):
    rng, ledger, rooms = random.Random(seed), Ledger(), {}

    def amounts(most):
        return {resource: rng.randint(0, most) for resource in RESOURCES}

    for name in map(str, range(50)):
        allocatable, used = amounts(12), amounts(4)
        ledger.set_node(name, {}, allocatable)
        ledger.charge(name, name, Footprint(used, {}), False)
        rooms[name] = less(allocatable.values(), used.values())
    sizes, asked = [(rng.random() / 8, *amounts(8).values()) for _ in range(8)], amounts(3)
    offer = Offer.of(ledger, list(rooms))
    subtract_fragmentation(offer, Footprint(asked, {}), "gpu", sizes, 2)
    assert {name: score for name, _, _, score in offer.outcomes()} == pytest.approx(
        {
            name: 2 * (fragmentation(sizes, room) - fragmentation(sizes, less(room, asked.values())))
            for name, room in rooms.items()
        }
    )


def test_too_many_sizes_are_refused():
    sizes = [(1, 1, 1, 1)] * (MAX_SIZES + 1)
    with pytest.raises(ValueError, match="more than 64 sizes"):
        subtract_fragmentation(Offer.of_all(Ledger()), Footprint({}, {}), "gpu", sizes, 1)
