"""The core's entry points in any order, with stale offers and odd arguments. Its books must stay right."""

import itertools
import json
import math
from collections import Counter

import numpy as np

from extender_core import fragmentation, packing, plugins, score
from extender_core.assumed import AssumedCharge
from extender_core.column import Column
from extender_core.counts import add_count, count_under, file_under, filed_under, list_under
from extender_core.fit import (
    Check,
    FreePorts,
    NodeLimit,
    OneOf,
    Predicate,
    SharedLimit,
    count_copies,
    count_copies_by_domain,
    fit,
    group_failures,
    measure,
    score_nearness,
)
from extender_core.footprint import Footprint, limit_column
from extender_core.ledger import Ledger, Plane
from extender_core.names import NameTable
from extender_core.offer import Offer, Reason
from extender_core.ports import HostPort, HostPorts
from extender_core.reply import filter_result, priority_list
from tests.core.twins import NAMES, RESOURCES, Twins, footprint, random_pod

NUMBERS = (0, 1, 1, 2, 3, 7, 64, 1000, -1, -2, 2**30, 2**31 - 1, 2**63 - 1, -(2**63), 10**30)
WEIGHTS = (0, 1, -1, 0.5, 1e-320, 1e308, math.inf, math.nan)
JUNK = (None, "", b"", -1, 1.5, (), (None,), [None], {}, {None: None}, {1: "a"}, object())
REFUSALS = (
    TypeError,
    ValueError,
    BufferError,
    OverflowError,
    LookupError,
    AttributeError,
    NotImplementedError,
)


def entry_points(rng):
    successes = Counter()
    for ledgers in itertools.count(1):
        yield from _one_ledger(rng, successes)
        # A call that no longer matches the core's signature would be refused every time, and test nothing.
        idle = [line for line, count in successes.items() if not count]
        assert ledgers < 25 or not idle, f"the calls at lines {idle} are always refused"


def _one_ledger(rng, successes):
    twins, charges, own_column = Twins(), [], Column()
    own_ports, own_ledger = HostPorts(), Ledger()
    ledger, offers = twins.core, [Offer.of_all(twins.core)]

    def call(function, *arguments, **keywords):
        return function(
            *(rng.choice(JUNK) if rng.random() < 0.02 else each for each in arguments), **keywords
        )

    def number():
        return rng.choice(NUMBERS)

    def weights(*names):
        return {name: rng.choice(WEIGHTS) for name in names}

    def reason():
        return Reason("rule", rng.choice(NAMES), rng.random() < 0.5)

    def column():
        return rng.choice(
            (own_column, Column(), ledger.column(rng.choice(list(Plane)), rng.choice(RESOURCES)))
        )

    def size():
        port = call(HostPort, "::1", rng.randint(79, 82), "TCP")
        wide = {f"a.b/r{rng.randrange(200)}": abs(number()) for _ in range(rng.choice((0, 1, 70)))}
        return rng.choice(
            (footprint(random_pod(rng)), call(Footprint, wide, {"cpu": abs(number())}, (port,)))
        )

    def room():
        options = {name: rng.choice((None, column())) for name in ("where", "assumed")}
        options |= {"ratio": rng.choice(((1, 1), (2**30, 1), (1, 2**30), (number(), number())))}
        options |= {
            "blame": rng.choice((None, {1: reason()}, {1: None})),
            "contested": rng.choice((None, reason())),
            "too_small": rng.choice((None, reason())),
        }
        return call(NodeLimit, reason(), "cpu", number(), column(), column(), column(), **options)

    makers = [
        *[room] * 6,
        lambda: call(
            FreePorts,
            reason(),
            size().ports,
            rng.choice((ledger.ports, own_ports)),
            {"pod-1": reason(), "pod-2": None},
        ),
        lambda: call(OneOf, reason(), column(), [number(), number()], rng.random() < 0.5),
        lambda: call(OneOf.apart_from, reason(), column(), {number(): 1, 1: 1}),
        lambda: call(SharedLimit, reason(), "cpu", number(), number()),
        lambda: call(
            Predicate, reason(), rng.choice((bool, str.islower, int)), rng.choice((None, own_column))
        ),
        Check,
    ]

    def limits():
        return [rng.choice(makers[:7])() for _ in range(rng.randint(0, 3))]

    def supply():
        return rng.choice((None, (column(), column(), number()), (column(), None, 1), ()))

    def leave_row(_):
        if charges:
            charges.append(call(rng.choice(charges).without, rng.choice((charges[-1].first_row, number()))))
            charges[-1].post(len(charges[-1]) > 0)

    def write(_):
        ledger.set_node("extra-1", {}, {})
        call(ledger.write, rng.randint(-1, 12), rng.choice(("extra-1", "extra-2")), size().requests)

    def pin(_):
        call(ledger.pin, name := f"extra-{rng.randrange(300)}", 1)
        ledger.pin(name, 0)
        ledger.pin(name, rng.choice((-1, 0)))

    def refund(_):
        ledger.charge("refunded", name := f"extra-{rng.randrange(300)}", charged := size())
        ledger.refund("refunded", name, charged)
        # A refund of something else must be safe too, but it leaves wrong sums, so it has its own ledger.
        own_ledger.charge("a", name, charged)
        call(own_ledger.refund, "a", rng.choice((name, "extra-1")), rng.choice((charged, size())))

    def hold_ports(_):
        call(own_ports.add, rng.choice("abc"), rng.choice((1, number())), size().ports)
        call(own_ports.delete, rng.choice("abc"))
        for _, port in call(own_ports.held, rng.choice((1, number()))):
            assert port.clashes(port) and port == HostPort(port.address, port.port, port.protocol), repr(port)
            call(port.clashes, rng.choice((port, None)))

    def describe(footprint):
        assert footprint == Footprint(footprint.requests, footprint.limits, footprint.ports), repr(footprint)
        call(Footprint, footprint.by_column(), {}, (), {call(limit_column, "cpu"): number()})

    def checks():
        return [rng.choice(makers)() for _ in range(rng.randint(0, 2))]

    def charge(offer):
        plane = rng.choice((Plane.ASSUMED, Plane.EXPECTED, number()))
        charges.append(call(AssumedCharge, offer, plane, size(), rng.choice((-1, number()))))
        charges[-1].post(True)
        call(rng.choice(charges).nodes)

    def resources():
        return [(name, number(), number(), "cpu") for name in rng.choices(RESOURCES, k=rng.randint(0, 3))]

    def counts():
        return rng.choice(({number(): number(), 1: 2}, {}, rng.choice(JUNK)))

    def groups():
        return {0: {"a": 1}, 1: rng.choice(JUNK[:-4])}

    def topology():
        options = {"per_node": rng.random() < 0.5, "counted": rng.choice((None, column())), "blank": number()}
        return rng.choice((call(plugins.Topology, column(), (counts(),), number(), **options), None))

    def numbers(dimensions):
        return np.full([rng.choice((2, 2, 2, 0, 3)) for _ in range(dimensions)], float(rng.choice(WEIGHTS)))

    def grow(_):
        for _ in range(rng.randint(1, 40)):
            call(ledger.set_node, f"extra-{rng.randrange(300)}", {}, {"cpu": abs(number())})

    actions = [
        grow,
        charge,
        leave_row,
        pin,
        hold_ports,
        lambda _: describe(size()),
        lambda _: NameTable(),
        lambda _: call(ledger.row, call(ledger.name, rng.choice((rng.randrange(40), number())))),
        lambda _: call(ledger.has, rng.randint(-1, 12), rng.choice(RESOURCES)),
        lambda _: call(ledger.available, rng.choice((*NAMES, "extra-1"))),
        lambda _: call(add_count, rng.choice(({}, {1: 1}, {1: None})), 1, number()),
        lambda _: call(file_under, groups(), rng.randrange(3), "a", rng.choice((None, 1))),
        lambda _: call(
            list_under, {0: [1], 1: [None, 1], 2: 1}, rng.randrange(4), rng.choice((1, 2)), number()
        ),
        lambda _: call(count_under, groups(), rng.randrange(3), "a", number()),
        lambda _: call(
            filed_under, {None: {rng.choice((None, "app")): groups()}}, "a", {"app": rng.choice((0, 1, []))}
        ),
        lambda _: call(packing.rule_out, numbers(1), numbers(2), numbers(1), numbers(1) > 0, counts(), 1.0),
        lambda _: list(call(packing.highest_first, [1] * rng.randrange(4), number, counts())),
        lambda _: call(ledger.delete_node, f"extra-{rng.randrange(300)}"),
        lambda _: call(ledger.charge, f"extra-{rng.randrange(9)}", f"extra-{rng.randrange(300)}", size()),
        lambda _: call(ledger.nominate, f"extra-{rng.randrange(9)}", "extra-1", size(), number()),
        refund,
        lambda _: call(ledger.drop_nomination, f"extra-{rng.randrange(9)}"),
        write,
        lambda _: call(ledger.read, rng.randint(-1, 12), rng.choice(NAMES)),
        lambda _: call(HostPorts().add, "a", number(), size().ports),
        lambda _: call(ledger.ports.clash, number(), size().ports),
        lambda _: call(own_column.__setitem__, rng.choice((rng.randrange(40), number())), number()),
        lambda _: call(column().group, {number(): 1}),
        lambda _: offers.append(call(Offer.of, ledger, rng.choices(NAMES, k=rng.randint(0, 40)))),
        lambda _: offers.append(call(Offer.of_all, ledger)),
        lambda offer: offers.append(call(offer.survivors)),
        lambda offer: offer.reset(),
        lambda offer: offer.pass_all(),
        lambda offer: (offer.refusal_counts(), call(offer.names, number(), number(), number())),
        lambda offer: call(count_copies, offer, limits(), number()),
        lambda offer: call(count_copies_by_domain, offer, limits(), column(), number()),
        lambda offer: call(score_nearness, offer, limits()),
        lambda offer: call(group_failures, offer, checks() * rng.choice((1, 40)), column(), 0, "pod-1"),
        lambda offer: (call(score.count_passing, offer), call(score.clear, offer)),
        lambda offer: (offer.counts(), offer.refusals(), offer.outcomes(), call(offer.names, 0, number())),
        lambda offer: call(offer.best_verdicts, column()),
        lambda offer: call(fit, offer, checks(), rng.randint(-1, 1), "pod-1"),
        lambda offer: call(measure, offer, checks(), rng.randint(-1, 1), "pod-1"),
        lambda offer: call(score.add_free_share, offer, size(), "cpu", **weights("weight")),
        lambda offer: call(score.subtract_column, offer, column(), **weights("weight")),
        lambda offer: call(
            score.subtract_stranding,
            offer,
            size(),
            RESOURCES[2],
            **weights("intruding", "stranding", "leaving"),
            supply=supply(),
        ),
        lambda offer: call(
            score.subtract_siblings, offer, {number(): 2}, column(), **weights("on_node", "in_zone", "weight")
        ),
        lambda offer: call(
            fragmentation.subtract_fragmentation,
            offer,
            size(),
            RESOURCES[2],
            [(0.5, number(), number(), number())] * rng.choice((0, 2, 64, 65)),
            **weights("weight"),
            supply=supply(),
        ),
        lambda offer: call(fragmentation.reward_best, offer, **weights("points", "tolerance")),
        lambda offer: call(
            plugins.add_allocation,
            offer,
            resources(),
            1,
            most=rng.random() < 0.5,
            shape=((number(), number()),) * rng.randint(0, 2),
        ),
        lambda offer: call(plugins.add_balance, offer, resources(), 1, by_change=rng.random() < 0.5),
        lambda offer: call(
            plugins.add_images,
            offer,
            [(rng.choice((rng.randbytes(rng.randrange(9)), None)), number())],
            **weights("least", "most", "weight"),
        ),
        lambda offer: call(
            plugins.add_share_of_highest,
            offer,
            rng.choice((column(), None)),
            **weights("weight"),
            reverse=rng.random() < 0.5,
        ),
        lambda offer: call(plugins.add_spread, offer, [topology()], 1, every_label=rng.random() < 0.5),
        lambda offer: call(
            plugins.add_affinity, offer, [(rng.choice((column(), None)), [(counts(), number())])], 1
        ),
        lambda offer: call(score.add_stretched, offer, rng.choice((score.twin(offer), offers[0])), number()),
        lambda offer: call(score.name_at, offer, call(score.pick_best, offer, rng.choice(WEIGHTS))),
        lambda offer: call(score.keep_only, offer, number()),
        lambda offer: call(score.leave_out_crowded, offer, score.best(offer)),
        lambda offer: call(score.keep_best, offer, number()),
        lambda offer: call(filter_result, offer, reason(), [b"{}"] * rng.choice((len(offer), 1))),
        lambda offer: call(filter_result, offer, reason(), None, number()),
        lambda offer: call(priority_list, offer, number()),
    ]
    for _ in range(300):
        twins.step(rng)
        offer, action = rng.choice(offers[-5:]), rng.choice(actions)
        try:
            action(offer)
        except REFUSALS:
            successes[action.__code__.co_firstlineno] += 0
            yield "refused"
        else:
            successes[action.__code__.co_firstlineno] += 1
            yield "done"
        json.loads(filter_result(offer, reason()))
        assert all(0 < entry["Score"] <= 10 for entry in json.loads(priority_list(offer)))
    for each in charges:
        each.post(False)
    for plane in (Plane.ASSUMED, Plane.EXPECTED):
        assert not any(ledger.read(plane, name) for name in NAMES)
    twins.assert_same_books()
    twins.assert_same_fit(random_pod(rng), NAMES)
