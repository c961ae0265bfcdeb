"""CEL with the quantities and versions that Kubernetes adds to it. Each of those is a map with one key."""

import re
from collections.abc import Callable
from typing import Any

from cel_expr_python import cel
from cel_expr_python.ext import ext_bindings, ext_optional, ext_strings

from extender_core.quantity import parse_milli

_NUMBER = r"(0|[1-9][0-9]*)"
_WORD = r"(?!0[0-9]+(?![0-9A-Za-z-]))[0-9A-Za-z-]+"
_VERSION = re.compile(rf"{_NUMBER}\.{_NUMBER}\.{_NUMBER}(?:-({_WORD}(?:\.{_WORD})*))?(?:\+[0-9A-Za-z.-]+)?")
_TOO_FINE = re.compile(r"[0-9][nu]$|[eE]-|\.[0-9]{4}|\.[0-9]+m$")
# No selector can name these keys as fields.
_QUANTITY, _SEMVER = "a quantity", "a version"
_Value = dict[str, str]


class CelError(Exception):
    def __init__(self, error: object) -> None:
        words = re.sub(r"^[A-Z_]+: |ERROR: <input>:", "", str(error).partition("\n")[0])
        super().__init__(words[:200])


def amount(milli: int) -> _Value:
    return {_QUANTITY: str(milli)}  # CEL's integers are too small for thousandths of exabytes.


def version(text: str) -> _Value:
    return {_SEMVER: text.partition("+")[0]}


def _quantity(text: str) -> _Value:
    if _TOO_FINE.search(text):
        raise NotImplementedError("a quantity may be finer than a thousandth")
    try:
        return amount(parse_milli(text))
    except ValueError:
        raise ValueError(f"{text[:60]!r} is not a quantity") from None


def _parts(text: str) -> re.Match[str]:
    if not (found := _VERSION.fullmatch(text)):
        raise ValueError(f"{text[:60]!r} is not a version")
    return found


def _is_quantity(text: str) -> bool:
    try:
        return bool(_quantity(text))
    except ValueError:
        return False


def _milli(value: Any) -> int:
    return int(_plain(value)[_QUANTITY])


def _plain(value: Any) -> _Value:
    return {key: each if isinstance(each, str) else each.value() for key, each in value.items()}


def _rank(value: _Value) -> Any:
    if _QUANTITY in value:
        return int(value[_QUANTITY])
    *numbers, early = _parts(value[_SEMVER]).groups()
    words = [(0, int(each), "") if each.isdigit() else (1, 0, each) for each in (early or "").split(".")]
    return [*map(int, numbers)], not early, words


def _compare(left: Any, right: Any) -> int:
    one, other = _rank(_plain(left)), _rank(_plain(right))
    return int(one > other) - int(one < other)


def _number(position: int) -> Callable[[Any], int]:
    return lambda value: int(_parts(_plain(value)[_SEMVER])[position])


def _whole(value: Any) -> int:
    if _milli(value) % 1000:
        raise ValueError("the quantity is not a whole number")
    return _milli(value) // 1000


def _environment() -> cel.Env:
    text, truth, number = cel.Type.STRING, cel.Type.BOOL, cel.Type.INT
    value = cel.Type.Map(text, cel.Type.DYN)
    plain: list[tuple[str, cel.Type, list[cel.Type], Callable[..., object]]] = [
        ("quantity", value, [text], _quantity),
        ("isQuantity", truth, [text], _is_quantity),
        ("semver", value, [text], lambda each: version(_parts(each)[0])),
        ("isSemver", truth, [text], lambda each: bool(_VERSION.fullmatch(each))),
    ]
    members: list[tuple[str, cel.Type, list[cel.Type], Callable[..., object]]] = [
        ("compareTo", number, [value, value], _compare),
        ("isGreaterThan", truth, [value, value], lambda one, other: _compare(one, other) > 0),
        ("isLessThan", truth, [value, value], lambda one, other: _compare(one, other) < 0),
        ("major", number, [value], _number(1)),
        ("minor", number, [value], _number(2)),
        ("patch", number, [value], _number(3)),
        ("asInteger", number, [value], _whole),
        ("asApproximateFloat", cel.Type.DOUBLE, [value], lambda each: _milli(each) / 1000),
        ("add", value, [value, value], lambda one, other: amount(_milli(one) + _milli(other))),
        ("sub", value, [value, value], lambda one, other: amount(_milli(one) - _milli(other))),
    ]
    functions = [
        cel.FunctionDecl(name, [cel.Overload(f"berth_{name}", result, takes, table is members, does)])
        for table in (plain, members)
        for name, result, takes, does in table
    ]
    extensions = [
        ext_bindings.ExtBindings(),
        ext_optional.ExtOptional(),
        ext_strings.ExtStrings(),
        cel.CelExtension("kubernetes", functions),
    ]
    # With a type for each field, the checker finds the mistakes that the API server's does.
    fields = {
        "device.driver": text,
        "device.allowMultipleAllocations": truth,
        "device.attributes": cel.Type.Map(text, value),
        "device.capacity": cel.Type.Map(text, cel.Type.Map(text, value)),
    }
    return cel.NewEnv(variables=fields, extensions=extensions)


_ENVIRONMENT = _environment()


def compile_selector(expression: str) -> cel.Expression:
    try:
        return _ENVIRONMENT.compile(expression)
    except RuntimeError as error:
        raise CelError(error) from None


def run(program: cel.Expression, device: dict[str, Any]) -> object:
    try:
        result = program.eval(data={f"device.{name}": each for name, each in device.items()})
    except RuntimeError as error:
        raise CelError(error) from None
    if result.type() == cel.Type.ERROR:
        raise CelError(result.value())
    return result.value() if result.type() == cel.Type.BOOL else None
