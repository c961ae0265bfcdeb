"""The parsers, each against a slow reading of the same text. A fuzzer yields the outcome of each case."""

import ctypes
import ipaddress
import json
import math
import re
from contextlib import suppress
from fractions import Fraction

from extender_core.ledger import Ledger
from extender_core.offer import Offer, Verdict
from extender_core.outline import Outline, end_of_value, split
from extender_core.ports import parse_address
from extender_core.quantity import parse_milli
from tests.core.twins import NAMES
from tests.fuzz.mutation import damaged

QUANTITY = re.compile(r"[+-]?([0-9]*\.?[0-9]*)(?:([KMGTPE])i|([numkMGTPE]?)|[eE]([+-]?[0-9]+))")
POWERS = dict(zip(("n", "u", "m", "", "k", "M", "G", "T", "P", "E"), range(-9, 19, 3), strict=True))
BEYOND_INT64 = 2**63 * 1000
DIVIDER = Outline({"a": Outline({}, apart=True), "b": Outline({"a": Outline({}, apart=True)})})


def _slow_milli(text):
    match = QUANTITY.fullmatch(text)
    if not match or not 0 < len(text) <= 256:
        return None
    number, binary, decimal, exponent = match.groups()
    if not number.strip("."):
        return None if binary in ("P", "E") else 0
    if binary:
        return math.ceil(min(Fraction(number) * 1024 ** ("KMGTPE".index(binary) + 1), 2**63 - 1) * 1000)
    power = POWERS[decimal] if exponent is None else max(-1000, min(1000, int(exponent)))
    return min(BEYOND_INT64, math.ceil(Fraction(number) * Fraction(10) ** power * 1000))


def quantities(rng):
    while True:
        seed = rng.choice((b"250m", b"1.5Gi", b"-12e-3", b"+.5E", b"8Ei", b"0." + b"1" * 250))
        text = damaged(rng, seed).decode(errors="surrogateescape")
        try:
            milli = min(BEYOND_INT64, abs(parse_milli(text)))
        except ValueError:
            milli = None
        assert milli == _slow_milli(text), ascii(text)
        yield "refused" if milli is None else "read"


def addresses(rng):
    while True:
        seed = rng.choice(
            (b"10.0.0.1", b"::", b"::FFFF:1.2.3.4", b"fd00:0::1", b"ffff:" * 6 + b"255.255.255.255")
        )
        text = damaged(rng, seed).decode(errors="surrogateescape")
        spelled = parse_address(text)
        assert parse_address(spelled) == spelled, ascii(text)
        if text and spelled != text:
            given, found = ipaddress.ip_address(text), ipaddress.ip_address(spelled)
            assert found == (given.ipv4_mapped or given) or int(given) == int(found) == 0, ascii(text)
        yield "kept" if spelled == text else "respelled"


def node_names(rng):
    ledger = Ledger()
    for name in NAMES[::2]:
        ledger.set_node(name, {}, {})
    while True:
        text = damaged(rng, json.dumps(rng.choices(NAMES, k=rng.randint(0, 4))).encode())
        # Unlike bytes, this has no zero after its end to hide an overrun.
        exact = (ctypes.c_ubyte * len(text)).from_buffer_copy(text)
        assert split(exact, 1)[1] <= max(1, len(text))
        start = rng.choice((0, 1, len(text) - 1, len(text), -1, -len(text), 2**40))
        with suppress(IndexError):
            assert end_of_value(exact, start) in range(start, len(text) + 1) and start >= 0
        assert len(split(exact, start, rng.random() < 0.5, rng.randint(-1, 2))[0]) <= len(text)
        assert len(Outline({"a": None}, any_case=rng.random() < 0.5).cut(exact)) <= len(text)
        keyed = damaged(rng, b'{"a":%b,"b":[{"a":1},{"a":"x"}]}' % text)
        parts = DIVIDER.divide((ctypes.c_ubyte * len(keyed)).from_buffer_copy(keyed))
        assert max(map(len, parts)) <= len(keyed) + 2
        offer = Offer.from_json(ledger, exact)
        if offer is not None:
            assert offer.names(Verdict.PASSED, Verdict.REFUSED) == json.loads(text), text
        yield "refused" if offer is None else "read"
