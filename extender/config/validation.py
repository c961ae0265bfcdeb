"""Checks what users write against pydantic models, and reports the first fault in one line."""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Mapping
from copy import deepcopy
from typing import Any, ClassVar, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError, model_validator
from pydantic.alias_generators import to_camel

from extender.model.errors import InputError

_EXPECTED = {
    "bool_type": "true or false",
    "dict_type": "a mapping",
    "float_type": "a number",
    "int_type": "a whole number",
    "list_type": "a list",
    "model_type": "a mapping",
    "string_type": "text",
    "too_short": "a mapping with entries",
    "tuple_type": "a list",
}


class KeyFault(ValueError):
    """A fault in one key of the mapping that is being checked."""

    def __init__(self, key: str, cause: str) -> None:
        super().__init__(cause)
        self.key = key


class Section(BaseModel):
    """A mapping in which, as in Go, a null means the default. Unknown keys are refused unless ignored."""

    model_config = ConfigDict(
        frozen=True, strict=True, extra="forbid", alias_generator=to_camel, defer_build=True
    )

    unread: ClassVar[str] = ""  # These keys, with spaces between them, are valid but mean nothing to Berth.

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, entries: Any) -> Any:
        if not isinstance(entries, dict):
            return entries
        valid = [field.alias or name for name, field in cls.model_fields.items()]
        entries = {key: value for key, value in entries.items() if key not in cls.unread.split()}
        for key in entries:
            if key not in valid and cls.model_config["extra"] == "forbid":
                valid += cls.unread.split()
                choices = " or ".join(filter(None, (", ".join(valid[:-1]), valid[-1])))
                hint = suggest(str(key), valid) or f" (use {choices})"
                raise KeyFault(key, f"unknown key{hint}")
        return {key: value for key, value in entries.items() if value is not None}


class WrittenMetadata(Section, extra="ignore"):
    name: str = ""
    generate_name: str = ""
    namespace: str = ""


Model = TypeVar("Model", bound=BaseModel)


def validate(model: type[Model], value: object, source: str, *, secret: bool = False) -> Model:
    """Raises InputError with the place and cause of the first fault. A `secret` value is never quoted."""
    try:
        return model.model_validate(value)
    except ValidationError as error:
        fault = error.errors()[0]
    raise InputError(_describe(fault, source, secret=secret))


def validate_leniently(model: type[Model], value: dict[str, Any], source: str, faults: list[str]) -> Model:
    """Leaves out each part that has a fault, and adds its place and cause to `faults`.

    The model must accept an empty mapping.
    """
    value = deepcopy(value)
    while True:
        try:
            return model.model_validate(value)
        except ValidationError as error:
            fault = error.errors()[0]
        faults.append(_describe(fault, source))
        if not _remove(value, _steps(fault)):
            return model()


def _remove(value: Any, steps: list[Any]) -> bool:
    """Removes the innermost part that exists along the steps. Returns False if there is none."""
    has_step = steps and isinstance(value, dict | list)
    if not has_step or steps[0] not in (value if isinstance(value, dict) else range(len(value))):
        return False
    if not _remove(value[steps[0]], steps[1:]):
        del value[steps[0]]
    return True


def _steps(fault: Mapping[str, Any]) -> list[Any]:
    raised = fault.get("ctx", {}).get("error")
    return [*fault["loc"], *([raised.key] if isinstance(raised, KeyFault) else [])]


def _describe(fault: Mapping[str, Any], source: str, *, secret: bool = False) -> str:
    steps, raised = _steps(fault), fault.get("ctx", {}).get("error")
    place = "".join(f"[{s}]" if isinstance(s, int) else f".{s[:300]!r}".replace("'", "") for s in steps)
    expected = _EXPECTED.get(fault["type"]) or fault["msg"].removeprefix("Input should be ")
    given, hint = fault["input"], ""
    if fault["type"] in ("literal_error", "enum"):
        options = re.findall("'(.*?)'", expected)
        expected, hint = " or ".join(options), suggest(given, options) if isinstance(given, str) else ""
    cause = f"must be {expected}" if secret else f"must be {expected}, not {show(given)}{hint}"
    cause = "is missing" if fault["type"] == "missing" else str(raised or cause)
    return ": ".join(filter(None, (source, place[1:].removesuffix(".[key]"), cause)))


def suggest(name: str, valid: Iterable[str]) -> str:
    by_lower_case = {option.lower(): option for option in valid}
    nearest = difflib.get_close_matches(name[:100].lower(), by_lower_case, n=1)
    return f" (did you mean {by_lower_case[nearest[0]]}?)" if nearest else ""


def misspelt(name: str, valid: Iterable[str]) -> str | None:
    """Returns the valid name from which this one differs only in case, width, spaces or punctuation."""
    letters = "".join(filter(str.isalnum, unicodedata.normalize("NFKC", name[:100]))).lower()
    return next((each for each in valid if each != name and each.lower() == letters), None)


def show(value: object) -> str:
    if isinstance(value, dict | list):
        return ("a mapping" if value else "{}") if isinstance(value, dict) else "a list"
    if value is None or isinstance(value, bool):
        return {None: "empty", True: "true", False: "false"}[value]
    if isinstance(value, int) and value.bit_length() > 128:
        return "a huge number"
    return repr(value[:60] if isinstance(value, str) else value)


def matching(pattern: str, expected: str) -> AfterValidator:
    def check(text: str) -> str:
        if len(text) > 512 or not re.fullmatch(pattern, text):
            raise ValueError(f"must be {expected}, not {show(text)}")
        return text

    return AfterValidator(check)
