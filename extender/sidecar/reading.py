"""Decoding a caller's JSON: within a bound, and with keys in any letter case, as Go reads them."""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from extender.model.decoding import Json, decoder
from extender.model.errors import InputError
from extender.model.shapes import Annotations
from extender_core.outline import count_values

# Decoding makes an object of each value, so a body of legal size could take gigabytes and many seconds.
MAX_VALUES = 500_000
_ANY_DEPTH = 1 << 30

T = TypeVar("T")


def few_values(raw: Json, depth: int = _ANY_DEPTH) -> Json:
    # A value takes two bytes at least, so the usual call is not counted at all.
    if len(raw) > 2 * MAX_VALUES and count_values(raw, depth) > MAX_VALUES:
        raise InputError(f"more than {MAX_VALUES} JSON values")
    return raw


def bounded(shape: type[T], depth: int = _ANY_DEPTH) -> Callable[[Json], T]:
    """A decoder for a shape that makes objects of the values down to `depth`."""
    decode = decoder(shape)
    return lambda raw: decode(few_values(raw, depth))


_decode_anything = bounded(object)


def loosely(shape: type[T]) -> Callable[[Json], T]:
    """A slower decoder, which takes a shape's keys in any letter case."""
    respell = _respeller_for(shape)  # type: ignore[arg-type]

    def read(raw: Json) -> T:
        try:
            return msgspec.convert(respell(_decode_anything(raw)), shape)
        except msgspec.ValidationError as error:
            raise InputError(str(error)) from None

    return read


@cache
def _respeller_for(shape: type) -> Callable[[Any], Any]:
    return _respeller(inspect.type_info(shape))


def _respeller(shape: inspect.Type) -> Callable[[Any], Any]:
    """A function that gives a decoded value's keys the shape's spelling, and drops nulls and unknown keys."""
    if isinstance(shape, inspect.UnionType):
        return _respeller(shape.types[0])
    if isinstance(shape, inspect.VarTupleType):
        item = _respeller(shape.item_type)
        return lambda value: list(map(item, value)) if isinstance(value, list) else value
    if isinstance(shape, inspect.DictType):
        item = _respeller(shape.value_type)
        return lambda value: {key: item(value[key]) for key in value} if isinstance(value, dict) else value
    # Annotations are a map to Go, whose keys keep their case.
    if not isinstance(shape, inspect.StructType) or shape.cls is Annotations:
        return lambda value: value
    known = {each.encode_name.lower(): (each.encode_name, _respeller(each.type)) for each in shape.fields}

    def respell(value: object) -> object:
        if not isinstance(value, dict):
            return value
        fields = {}
        for key, given in value.items():
            if given is not None and (field := known.get(key.lower())):
                fields[field[0]] = field[1](given)
        return fields

    return respell
