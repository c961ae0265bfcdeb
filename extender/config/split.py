"""The `berth.internal/split` annotation: one workload's pods, shared over the values of a node label."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from extender.config.preference import Preference, read_preferences
from extender.model.decoding import decoder
from extender.model.errors import InputError

ANNOTATION = "berth.internal/split"
MAX_LENGTH = 16_384

_decode = decoder(dict[str, Any])


class Split(NamedTuple):
    label: str
    pools: Mapping[str, Preference]


def read_split(text: str) -> Split | str:
    """The split, or why it can't be read."""
    return _read_cached(text) if len(text) <= MAX_LENGTH else f"{ANNOTATION}: over {MAX_LENGTH} characters"


@lru_cache(maxsize=512)
def _read_cached(text: str) -> Split | str:
    try:
        fields = _decode(text.encode())
        label, pools = fields.pop("label", None), fields.pop("pools", None)
        if fields:
            raise InputError(f"unknown key {next(iter(fields))[:60]!r} (expected label and pools)")
        if not label or not isinstance(label, str) or len(label) > 317:
            raise InputError("label: expected the key of a node label")
        if not pools:
            raise InputError("pools: expected at least one pool")
        return Split(label, read_preferences(pools, "pools"))
    except InputError as error:
        return f"{ANNOTATION}: {error}"
