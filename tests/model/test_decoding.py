import json
import random

import pytest

from extender.model.decoding import NotJsonError, elements, members, parse
from extender.model.pod import read_pod
from extender_core.outline import Outline, split
from tests.fuzz.mutation import damaged
from tests.harness.objects import pod

KEPT = {"a": None, "b": {"a": None, "c": {}}}


def random_value(rng, depth=4):
    kind = rng.randrange(4) if depth else 0
    if kind == 0:
        return rng.choice((None, True, -1.5, 7, "", 'x"]}', "\\", '\\"', "é"))
    values = [random_value(rng, depth - 1) for _ in range(rng.randint(0, 4))]
    return values if kind == 1 else dict(zip(rng.sample("abcd", 4), values, strict=False))


def outline_of(kept):
    return None if kept is None else Outline({key: outline_of(inner) for key, inner in kept.items()})


def pruned(value, kept):
    if kept is not None and isinstance(value, list):
        return [pruned(each, kept) if isinstance(each, dict) else each for each in value]
    if kept is not None and isinstance(value, dict):
        return {key: pruned(value[key], kept[key]) for key in kept if value.get(key) is not None}
    return value


def test_cutting_and_splitting_agree_with_parsing_the_whole_text():
    rng, outline = random.Random(1), outline_of(KEPT)
    for _ in range(3000):
        value = random_value(rng)
        text = json.dumps(value, indent=rng.choice((None, 1))).encode()
        assert parse(outline.cut(text)) == pruned(value, KEPT)
        broken = damaged(rng, text)
        assert len(outline.cut(broken)) <= len(broken)
        if isinstance(value, dict):
            found = {key: parse(raw) for key, raw in members(text).items()}
            assert found == {key: each for key, each in value.items() if each is not None}
        elif isinstance(value, list):
            assert list(map(parse, elements(text))) == value
            first, stop = split(text[: rng.randint(1, len(text))], 1)
            assert list(map(parse, first + split(text, stop)[0])) == value


@pytest.mark.parametrize("text", [b"", b"{", b'{"a"}', b'{"a":1,}', b'{"a":1 "b":2}', b'{"a":1]', b"{}x"])
@pytest.mark.parametrize("read", [members, read_pod])
def test_a_malformed_object_is_refused(read, text):
    with pytest.raises(NotJsonError):
        read(text)


@pytest.mark.parametrize("unread", [b'"caf\xe9"', b"1e999", b"[" * 5000 + b"]" * 5000], ids=range(3))
def test_a_field_that_is_not_read_may_hold_what_orjson_refuses(unread):
    text = json.dumps(pod("a", annotations={"note": "X"})).encode()
    assert read_pod(text.replace(b'"X"', unread)).name == "a"


def test_a_key_may_be_spelled_with_escapes():
    assert read_pod(rb'{"metadata": {"n\u0061me": "a"}}').name == "a"
