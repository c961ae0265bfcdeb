"""Why the API server may refuse a device selector, even one that Berth can evaluate.

The CEL library checks types. It has neither Kubernetes' validators of literals nor its estimate of cost, and
shows no syntax tree, so those go by the text.
"""

import re
from collections.abc import Iterator
from itertools import pairwise

from cel_expr_python import cel
from cel_expr_python.ext import ext_bindings, ext_optional, ext_strings

from extender.state.devices.cel import CelError, compile_selector, run
from extender.state.devices.selectors import MAX_LENGTH

_STRINGS_VERSION = 2  # Kubernetes has no later one, and so no `reverse`.
_TEXT = r"""[rR](?P<raw>"{3}|'{3}|"|').*?(?P=raw)|(?P<quote>"{3}|'{3}|"|')(?:\\.|[^\\])*?(?P=quote)"""
_TEXT_OR_COMMENT = re.compile(rf"//[^\n]*|{_TEXT}", re.DOTALL)
_PARSED_TEXT = re.compile(rf"\b(matches|duration|timestamp)\s*\(\s*({_TEXT})\s*\)", re.DOTALL)
# The API server takes the results of the first to be of any length, which the second would walk through.
_UNBOUNDED = r"\.(?:orValue|value|optMap|optFlatMap|split)\("
_LINEAR = r"\.(?:matches|contains|lowerAscii|upperAscii|trim|replace|split|substring|indexOf|lastIndexOf)\("
_BINDS = re.compile(r"\.(?:bind|all|exists|exists_one|map|filter|optMap|optFlatMap)\(")
_COSTLY = {
    "a string function on the result of orValue() or split()": re.compile(f"{_UNBOUNDED}.*{_LINEAR}"),
    "!= on quantities": re.compile(r"!=quantity\(''\)(?!\.)|\bquantity\(''\)!="),
    "a comparison of types or optionals": re.compile(
        r"(?<![.\w])type\(|[=!]=optional\.|\boptional\.\w+\([^()]*\)[=!]="
        r"|\.orValue\([^()]*\)[=!]=.*\.orValue\("
    ),
}


def _environment() -> cel.Env:
    """It can't evaluate, but quantities and versions have types of their own, as in the API server."""
    text, truth, number = cel.Type.STRING, cel.Type.BOOL, cel.Type.INT
    quantity, version = cel.Type.AbstractType("Quantity"), cel.Type.AbstractType("Semver")
    pairs = [[quantity, quantity], [version, version]]
    plain = {"quantity": quantity, "isQuantity": truth, "semver": version, "isSemver": truth}
    members = {
        "compareTo": (number, pairs),
        **dict.fromkeys(("isGreaterThan", "isLessThan"), (truth, pairs)),
        **dict.fromkeys(("major", "minor", "patch"), (number, [[version]])),
        **dict.fromkeys(("add", "sub"), (quantity, [[quantity, quantity], [quantity, number]])),
        "asInteger": (number, [[quantity]]),
        "asApproximateFloat": (cel.Type.DOUBLE, [[quantity]]),
    }
    functions = [cel.FunctionDecl(name, [cel.Overload(name, gives, [text])]) for name, gives in plain.items()]
    for name, (gives, forms) in members.items():
        overloads = [cel.Overload(f"{name}_{place}", gives, takes, True) for place, takes in enumerate(forms)]
        functions.append(cel.FunctionDecl(name, overloads))
    fields = {
        "device.driver": text,
        "device.allowMultipleAllocations": truth,
        "device.attributes": cel.Type.Map(text, cel.Type.Map(text, cel.Type.DYN)),
        "device.capacity": cel.Type.Map(text, cel.Type.Map(text, quantity)),
    }
    extensions = (
        ext_bindings.ExtBindings(),
        ext_optional.ExtOptional(),
        ext_strings.ExtStrings(_STRINGS_VERSION),
    )
    return cel.NewEnv(variables=fields, extensions=extensions, functions=functions)


_ENVIRONMENT = _environment()


def possible_refusal(expression: str) -> str | None:
    if len(expression.encode(errors="replace")) > MAX_LENGTH:
        return f"it is longer than {MAX_LENGTH} bytes"
    try:
        return next(_faults(expression), None)
    except RuntimeError as error:
        return str(CelError(error))


def _faults(expression: str) -> Iterator[str]:
    if _ENVIRONMENT.compile(expression).return_type() not in (cel.Type.BOOL, cel.Type.DYN):
        yield "its result is neither true nor false"
    bare = _TEXT_OR_COMMENT.sub(lambda found: "" if found[0].startswith("//") else "''", expression)
    if "`" in bare:
        yield "it has a name in backquotes"
    for function, literal, *_ in set(_PARSED_TEXT.findall(expression)):
        call = f"''.matches({literal})" if function == "matches" else f"{function}({literal})"
        try:
            run(compile_selector(call), {})
        except CelError:
            yield f"{literal[:60]} is not valid in {function}()"
    for items in _items_of_literals(bare):
        if not _have_one_type(items):
            yield "the items of a list or a map must be of one type, and an attribute has none"
    bare = "".join(bare.split())
    if ".format(" in bare or re.search(r"(?<![.\w])dyn\(", bare):
        yield "Berth does not check format() or dyn()"
    # A variable may carry a value from one condition to another.
    conditions = [bare] if _BINDS.search(bare) else re.split(r"&&|\|\|", bare)
    for what, pattern in _COSTLY.items():
        if any(map(pattern.search, conditions)):
            yield f"{what} can exceed its limit on cost"


def _items_of_literals(bare: str) -> Iterator[list[str]]:
    """The items of each list, and the keys and the values of each map. The text has compiled."""
    opened: list[list[int]] = []  # Each has the places of a bracket, and of the separators that follow it.
    for found in re.finditer(r"[][(){},:]", bare):
        if found[0] in "[({":
            opened.append([found.start()])
        elif found[0] in "])}":
            places = [*opened.pop(), found.start()]
            items = [bare[start + 1 : end].strip() for start, end in pairwise(places)]
            if found[0] == "]":  # An index has one item.
                yield items
            elif found[0] == "}":
                yield from (items[::2], items[1::2])
        elif opened and (found[0] == "," or bare[opened[-1][0]] == "{"):
            opened[-1].append(found.start())


def _have_one_type(items: list[str]) -> bool:
    if len(distinct := set(filter(None, items))) < 2:
        return True
    try:
        first, *others = (_ENVIRONMENT.compile(each).return_type() for each in distinct)
    except RuntimeError:
        return False  # An item names a variable, whose type is known only in the whole expression.
    return all(each == first for each in others)
