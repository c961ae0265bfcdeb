"""The `berth.internal/split` annotation: one workload's pods, shared over the values of a node label."""

from functools import lru_cache
from typing import Annotated

import orjson
from pydantic import Field

from extender.config.preference import Preferences
from extender.config.validation import Section, matching, validate
from extender.model.errors import InputError

ANNOTATION = "berth.internal/split"
MAX_LENGTH = 16_384


class Split(Section):
    label: Annotated[str, matching("(?s).{1,317}", "the key of a node label")]
    pools: Annotated[Preferences, Field(min_length=1)]


def read_split(text: str) -> Split | str:
    """Returns the split, or the reason why it can't be read."""
    return _read_cached(text) if len(text) <= MAX_LENGTH else f"{ANNOTATION}: over {MAX_LENGTH} characters"


@lru_cache(maxsize=512)
def _read_cached(text: str) -> Split | str:
    try:
        return validate(Split, orjson.loads(text), ANNOTATION)
    except orjson.JSONDecodeError as error:
        return f"{ANNOTATION}: not valid JSON: {error}"
    except InputError as error:
        return str(error)
