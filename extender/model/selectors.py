"""Label selectors as text, in the form that `kubectl -l` takes and prints."""

import re

from extender.model.constraints import LabelSelector, NodeTerm, Requirement, Taint
from extender.model.errors import InputError

_KEY = r"[A-Za-z0-9][-A-Za-z0-9_./]*"
_VALUE = r"[-A-Za-z0-9_.]*"
_REQUIREMENT = re.compile(
    rf"(?:! ?(?P<absent>{_KEY})"
    rf"|(?P<key>{_KEY})(?: ?(?P<sign>==|=|!=|<|>) ?(?P<value>{_VALUE})"
    r"| (?P<word>in|notin) ?\((?P<values>[-A-Za-z0-9_., ]*)\))?)"
    r" ?(?:,(?! ?$) ?|$)"
)
_OPERATORS = {"=": "In", "==": "In", "!=": "NotIn", ">": "Gt", "<": "Lt", "in": "In", "notin": "NotIn"}


def parse_selector(text: str) -> LabelSelector:
    text = " ".join(text.split())
    requirements = []
    position = 0
    while position < len(text):
        match = _REQUIREMENT.match(text, position)
        if not match or (match["sign"] in ("<", ">") and not re.fullmatch("[0-9]+", match["value"])):
            forms = "key=value, key!=value, key in (a,b), key notin (a,b), key or !key"
            raise InputError(f"--selector: can't read {text[position:][:60]!r} (use {forms})")
        position = match.end()
        if match["absent"]:
            requirements.append(Requirement(match["absent"], "DoesNotExist"))
        elif operator := match["sign"] or match["word"]:
            values = (match["value"] or match["values"] or "").split(",")
            requirements.append(
                Requirement(match["key"], _OPERATORS[operator], tuple(map(str.strip, values)))
            )
        else:
            requirements.append(Requirement(match["key"], "Exists"))
    return LabelSelector(match_expressions=tuple(requirements))


def show_requirement(requirement: Requirement) -> str:
    key, values = requirement.key, requirement.values or ()
    if requirement.operator in ("Exists", "DoesNotExist"):
        return key if requirement.operator == "Exists" else f"!{key}"
    sign = {"In": "=", "NotIn": "!=", "Gt": ">", "Lt": "<"}.get(requirement.operator)
    if sign and len(values) == 1:
        return f"{key}{sign}{values[0]}"
    return f"{key} {requirement.operator.lower()} ({','.join(values)})"


def show_terms(terms: tuple[NodeTerm, ...]) -> str:
    each = ((*(term.match_expressions or ()), *(term.match_fields or ())) for term in terms)
    return (
        " or ".join(",".join(map(show_requirement, term)) or "an empty term" for term in each) or "no terms"
    )


def show_taint(taint: Taint) -> str:
    return f"{taint.key}{'=' + taint.value if taint.value else ''}:{taint.effect}"


def show_selector(selector: LabelSelector | None) -> str:
    if selector is None:
        return "no labels"
    pairs = [f"{key}={value}" for key, value in (selector.match_labels or {}).items()]
    pairs += map(show_requirement, selector.match_expressions or ())
    return ",".join(dict.fromkeys(pairs)) or "any labels"
