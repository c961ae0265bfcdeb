"""Reading JSON: orjson parses it, and msgspec checks the result against a typed shape."""

from collections.abc import Callable, Container, Iterable
from typing import Any, TypeVar, dataclass_transform

import msgspec
import orjson
from msgspec import inspect

from extender.model.errors import InputError
from extender_core.outline import Outline, split

# Parsing makes an object of each value, so a request of legal size could take gigabytes and many seconds.
MAX_VALUES = 500_000

Json = bytes | memoryview
T = TypeVar("T")
_NULL = memoryview(b"null")
_APART = Outline({}, apart=True)

encode = msgspec.json.Encoder().encode


class NotJsonError(InputError):
    """The text is malformed, as opposed to well-formed JSON of the wrong shape."""


# The decorator tells type checkers that subclasses are frozen too.
@dataclass_transform(frozen_default=True, field_specifiers=(msgspec.field,))
class Shape(msgspec.Struct, frozen=True, gc=False, rename="camel", omit_defaults=True):
    """The fields that Berth reads in one part of a Kubernetes object."""


@dataclass_transform(frozen_default=True)
class Record(msgspec.Struct, frozen=True, gc=False):
    """An immutable value. It holds no cycles, so the garbage collector does not track it."""


def parse(raw: Json, *, bounded: bool = False) -> Any:
    if bounded and len(raw) > 2 * MAX_VALUES and sum(map(bytes(raw).count, b",[{")) > MAX_VALUES:
        raise InputError(f"more than {MAX_VALUES} JSON values")
    try:
        return orjson.loads(raw)
    except orjson.JSONDecodeError as error:
        raise NotJsonError(f"not valid JSON: {error.msg}") from None


def decoder(shape: type[T], *, from_caller: bool = False) -> Callable[[Json], T]:
    """Returns a function that reads a shape. Fields that the shape doesn't name are never parsed.

    JSON from an HTTP caller may hold only so many values, and its keys may be in any case, as in Go.
    """
    described = inspect.type_info(shape)
    outline = outline_of(shape, any_case=from_caller)

    def read(raw: Json) -> T:
        value = parse(outline.cut(raw) if outline else raw, bounded=from_caller)
        try:
            return msgspec.convert(value, shape)
        except msgspec.ValidationError as error:
            if from_caller or value is None:
                raise InputError(str(error)) from None
        # Only users' files need this second try, so the API server's objects never pay for it.
        try:
            return msgspec.convert(_as_go_reads(value, described), shape)
        except msgspec.ValidationError as error:
            raise InputError(str(error)) from None

    return read


def _as_go_reads(value: Any, shape: inspect.Type) -> Any:
    """Go reads a null in a map or a list as an empty string or an empty struct. kubectl sends 2.0 as 2."""
    match shape, value:
        case inspect.StrType(), None:
            return ""
        case inspect.IntType(), float() if value.is_integer():
            return int(value)
        case inspect.StructType(), None:
            return {}
        case inspect.UnionType(types=(inner, inspect.NoneType())), dict() | list() | float():
            return _as_go_reads(value, inner)
        case inspect.VarTupleType(item_type=inner), list():
            return [_as_go_reads(each, inner) for each in value]
        case inspect.DictType(value_type=inner), dict():
            return {key: _as_go_reads(each, inner) for key, each in value.items()}
        case inspect.StructType(fields=fields), dict():
            types = {each.encode_name: each.type for each in fields}
            given = ((key, each) for key, each in value.items() if each is not None)
            return {key: _as_go_reads(each, types[key]) if key in types else each for key, each in given}
    return value


def outline_of(
    shape: type,
    *,
    any_case: bool = False,
    apart: Container[tuple[type, str]] = (),
    without: Container[tuple[type, str]] = (),
    also: Iterable[tuple[type, str]] = (),
) -> Outline | None:
    """Returns the keys that a shape reads. `apart` names the fields for `Outline.divide` to set apart.

    `also` adds keys that the shape has no field for.
    """

    def keys_of(part: inspect.Type) -> Outline | None:
        match part:
            case inspect.UnionType(types=(inner, inspect.NoneType())) | inspect.VarTupleType(item_type=inner):
                return keys_of(inner)
            case inspect.StructType(cls=owner, fields=fields, forbid_unknown_fields=False):
                kept = {
                    each.encode_name: _APART if (owner, each.name) in apart else keys_of(each.type)
                    for each in fields
                    if (owner, each.name) not in without
                } | {key: None for its_owner, key in also if its_owner is owner}
                # Annotations are a map to Go, so their keys keep their case.
                return Outline(kept, any_case and all(map(str.isalnum, kept)))
        return None

    return keys_of(inspect.type_info(shape))


def elements(raw: Json, most: int = -1) -> list[memoryview]:
    """Splits an array into its items, without parsing them."""
    return _parts(raw, b"[]", most)


def members(raw: Json, most: int = -1) -> dict[str, memoryview]:
    """Splits an object into its values, without parsing them. Null values are left out."""
    parts = iter(_parts(raw, b"{}", most))
    return {str(parse(key)): value for key, value in zip(parts, parts, strict=True) if value != _NULL}


def _parts(raw: Json, brackets: bytes, most: int) -> list[memoryview]:
    keyed = brackets == b"{}"
    parts, stop = split(raw, 1, keyed, most)
    if raw[:1] == brackets[:1] and raw[stop:] == brackets[1:] and not (keyed and len(parts) % 2):
        return parts
    parse(raw, bounded=most >= 0)  # If the text is malformed, orjson says why.
    raise InputError(f"expected {'an object' if keyed else 'an array'}")


def read_version(text: str | None) -> int | None:
    """A resource version that can be compared with others of its kind, or None."""
    comparable = text and len(text) < 100 and text.isascii() and text.isdigit() and text[0] != "0"
    return int(text) if text and comparable else None
