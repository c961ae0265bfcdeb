import json
import random

import pytest

from extender_core.fit import SharedLimit, fit
from extender_core.ledger import Ledger
from extender_core.offer import MAX_NODES, Offer, Reason, Verdict
from extender_core.reply import filter_result
from tests.core.twins import NAMES, after_history, random_pod

UNSEEN = Reason("unseen", "unseen")


def test_names_are_read_as_json_reads_them_or_left_to_the_slow_way():
    rng = random.Random(1)
    ledger, read = after_history(rng).core, 0
    for _ in range(2000):
        names = rng.choices((*NAMES, "", "ab"), k=rng.randint(0, 4))
        text = json.dumps(names, ensure_ascii=rng.random() < 0.5, indent=rng.choice((None, 1, "\t")))
        slow, fast = Offer.of(ledger, names), Offer.from_json(ledger, text.encode())
        assert slow.names(Verdict.PASSED, Verdict.REFUSED) == names
        if fast is None:
            assert "\\" in text or "\x7f" in text or not text.isascii()
        else:
            assert fast.outcomes() == slow.outcomes()
            read += 1
    assert 200 < read < 1800


def test_an_unknown_name_keeps_its_place_in_a_list_of_any_length():
    ledger, known = Ledger(), [f"node-{number}" for number in range(70)]
    for name in known:
        ledger.set_node(name, {}, {})
    for size in range(1, len(known)):
        for place in range(size):
            before, after = known[:place], known[place + 1 : size]
            offer = Offer.from_json(ledger, json.dumps([*before, "new", *after]).encode())
            assert offer.names(Verdict.PASSED, Verdict.UNSEEN) == [*before, "new", *after]
            assert offer.names(Verdict.UNSEEN, Verdict.UNSEEN) == ["new"]
            assert Offer.from_json(ledger, json.dumps([*before, "né", *after]).encode()) is None


@pytest.mark.parametrize(
    "text", [b"", b"[", b"  ", b'["a"', b'["a', b'["a",]', b'["a" "b"]', b"[1]", b'["a"]]', b'"a"', b'["\n"]']
)
def test_what_is_no_array_of_names_is_not_read(text):
    assert Offer.from_json(Ledger(), text) is None


def test_an_offer_has_a_largest_size():
    assert len(Offer.of(Ledger(), [""] * MAX_NODES)) == MAX_NODES
    with pytest.raises(ValueError, match="more than 100000 nodes"):
        Offer.of(Ledger(), [""] * (MAX_NODES + 1))


def test_a_filter_result_is_json_with_every_name_in_its_place_in_both_forms():
    rng = random.Random(2)
    twins = after_history(rng)
    for _ in range(200):
        names = rng.sample(NAMES, rng.randint(0, len(NAMES)))
        offer, verdicts = twins.assert_same_fit(random_pod(rng), names)
        passed = [name for name in names if verdicts[name] is None]
        refused = {name: why for name, why in verdicts.items() if why}
        failures = {"FailedNodes": {}, "FailedAndUnresolvableNodes": refused}
        assert json.loads(filter_result(offer, UNSEEN)) == {"NodeNames": passed} | failures
        items = [json.dumps(name).encode() for name in names]
        assert json.loads(filter_result(offer, UNSEEN, items)) == {"Nodes": {"items": passed}} | failures


def test_a_resolvable_reason_goes_in_failed_nodes_with_its_text_intact():
    offer, text = Offer.of(Ledger(), ["a", "b"]), 'says "no"\n\\ é' * 100
    fit(offer, [SharedLimit(Reason("rule", text, True))])
    assert json.loads(filter_result(offer, UNSEEN))["FailedNodes"] == {"a": text, "b": text}
