"""Device selectors, which are users' expressions in CEL."""

import re
import time
from collections.abc import Hashable
from functools import lru_cache
from typing import Any

from extender.model.devices import Attribute
from extender.state.devices.pools import Device, milli

MAX_LENGTH = 10 * 1024  # The API server accepts no more.
# An evaluation takes about a tenth of the first. A selector may fall behind that pace by the second.
USUAL_SECONDS, SPARE_SECONDS = 0.0005, 0.1
_MOST_REMEMBERED = 4096
_MOST_WORK = 2_000_000  # This takes about a twentieth of a second.

_LOOKUP = re.compile(
    r"""\bdevice\.(attributes|capacity)\[["']([\w.-]+)["']\]"""
    r"""(?:\.\??(\w+)\b(?!\s*\()|\[\??["'](\w+)["']\])|\bdevice\.driver\b"""
)
_DOMAIN = re.compile(r"""\.(?:attributes|capacity)\s*(?:\[\??\s*["']([\w.-]+)["']|\.\??(\w+)\b(?!\s*\())""")
_ALL_DOMAINS = re.compile(r"\bin\s+device\.\w+(?![\w\[.])|\.(?:attributes|capacity)\.\w+\s*\(")
_COMPARED_WITH_LITERAL = re.compile(r"""\b(\w+)(?:["']\])?\s*(?:==|\sin\s*\[)\s*["'\d]""")
_OPERATOR_ON_VALUE = re.compile(r"overload for '_(\W+)_' applied to .*map\(string, dyn\)")
_LITERAL = re.compile(r"""(?:"[^"]*"|'[^']*')""")
_MISSING_KEY = re.compile(r'Key not found in map : "?([^"]*)')
# kube-scheduler's CEL fails in these ways too. Any other failure may come from a function that Berth lacks.
_SHARED_ERRORS = ("divide by zero", "modulus by zero", "overflow", "is not a quantity", "is not a version")
_NOT_TEXT = "a version can be compared only with semver()"


class Selector:
    """A selector that Berth can't evaluate matches every device, and `unknown` then says why."""

    def __init__(self, expression: str) -> None:
        self.expression = expression
        self.unknown: str | None = None
        self._program: Any = None
        self._error: str | None = None
        self._spare = SPARE_SECONDS
        self._answers: dict[Hashable, bool | str] = {}
        # Every device has its own UUID, so answers are shared among those that agree in what is read.
        is_plain = not re.search(r"\bdevice\b", _LOOKUP.sub("", expression))
        lookups = [each for each in _LOOKUP.findall(expression) if each[0]]
        self._reads = [(table, f"{domain}/{a or b}") for table, domain, a, b in lookups] if is_plain else None
        # An absent domain reads as an empty map, which must not show to a selector that looks at all domains.
        self._domains = {a or b for a, b in _DOMAIN.findall(expression)}
        self._empty_domains = set() if _ALL_DOMAINS.search(expression) else self._domains
        self._compared = set(_COMPARED_WITH_LITERAL.findall(expression.replace("device.driver", "()")))

    def test(self, device: Device) -> bool | str:
        """Text is the error that kube-scheduler would get."""
        if self.unknown:
            return True
        if (answer := device.matches.get(self.expression)) is None:
            if self._reads is None:
                answer = self._evaluate(device)
            elif (answer := self._answers.get(key := self._key(device))) is None:
                if len(self._answers) >= _MOST_REMEMBERED:
                    self._answers.clear()
                answer = self._answers[key] = self._evaluate(device)
            if len(device.matches) >= 64:
                device.matches.clear()
            if not self.unknown:
                device.matches[self.expression] = answer
        return answer

    def _key(self, device: Device) -> Hashable:
        return device.id[0], *(
            device.named(getattr(device.spec, table), name) for table, name in self._reads or ()
        )

    def _evaluate(self, device: Device) -> bool | str:
        # The library is large, so a cluster that has no devices never loads it.
        from extender.state.devices import cel

        if self._program is None and self._error is None:
            if len(self.expression) > MAX_LENGTH:
                self._error = f"it is longer than {MAX_LENGTH} bytes"
            elif _most_work(self.expression) > _MOST_WORK:
                return self._give_up("it may take too long")
            else:
                try:
                    self._program = cel.compile_selector(self.expression)
                except cel.CelError as error:
                    if operator := _OPERATOR_ON_VALUE.search(str(error)):
                        self._error = (
                            f"{operator[1]} can't take these. A quantity needs compareTo(quantity(...))"
                        )
                    elif "Syntax error" in str(error):
                        self._error = str(error)
                    else:
                        return self._give_up(str(error))
        if self._error:
            return self._error
        variable = self._variable(device)
        # To compare a version with a literal is an error, so the selector is made to fail as it reads one.
        versions = {
            name
            for values in variable["attributes"].values()
            for name in self._compared & values.keys()
            if isinstance(values[name], dict) and values.pop(name)
        }
        if any(len(re.findall(rf"\b{name}\b", self.expression)) > 1 for name in versions):
            return self._give_up(_NOT_TEXT)
        started = time.thread_time()
        try:
            answer = cel.run(self._program, variable)
        except cel.CelError as error:
            answer = error
        # One slow evaluation may only have met the garbage collector.
        took = min(time.thread_time() - started, SPARE_SECONDS * 0.6)
        self._spare = min(self._spare + USUAL_SECONDS - took, SPARE_SECONDS)
        if self._spare < 0:
            return self._give_up("it takes too long")
        if not isinstance(answer, cel.CelError):
            return answer if isinstance(answer, bool) else "its result is neither true nor false"
        if missing := _MISSING_KEY.search(str(answer)):
            if missing[1] in versions:
                return f"{missing[1]}: {_NOT_TEXT}"
            # A domain may be missing only because it has not been given an empty map.
            if "." not in missing[1] and missing[1] not in self._domains:
                return f"no such key: {missing[1]}"
        elif any(each in str(answer) for each in _SHARED_ERRORS):
            return str(answer)
        return self._give_up(str(answer))

    def _give_up(self, why: str) -> bool:
        self.unknown = why
        return True

    def _variable(self, device: Device) -> dict[str, Any]:
        from extender.state.devices import cel

        def value_of(attribute: Attribute) -> object:
            if attribute.version is not None:
                return cel.version(attribute.version)
            return next(
                (each for each in (attribute.string, attribute.number) if each is not None), attribute.truth
            )

        def by_domain(values: dict[str, object]) -> dict[str, dict[str, object]]:
            found: dict[str, dict[str, object]] = {domain: {} for domain in self._empty_domains}
            for name, value in values.items():
                domain, _, bare = name.rpartition("/")
                found.setdefault(domain or device.id[0], {})[bare] = value
            return found

        spec = device.spec
        return {
            "driver": device.id[0],
            "allowMultipleAllocations": bool(spec.allow_multiple_allocations),
            "attributes": by_domain({name: value_of(each) for name, each in (spec.attributes or {}).items()}),
            "capacity": by_domain(
                {name: cel.amount(milli(each.value)) for name, each in (spec.capacity or {}).items()}
            ),
        }


def _most_work(expression: str) -> int:
    """A rough bound from the text alone, since nothing can interrupt an evaluation."""

    def calls(names: str) -> int:
        return min(len(re.findall(rf"\.\s*(?:{names})\s*\(", expression)), 20)

    # An attribute has at most 64 characters, and a device 32 attributes.
    longest = max([64, *map(len, _LITERAL.findall(expression))])
    loops, joined = calls("all|exists|exists_one|map|filter"), expression.count("+") + 1
    growth = longest ** calls("replace|join|format") * joined ** (calls("bind") + loops)
    items = expression.count(",") + 32 + longest * growth * bool(calls("split"))
    slowness = 16 if loops and re.search(r"matches|quantity|semver", expression, re.IGNORECASE) else 1
    return int(len(expression) * growth * items**loops * slowness)


selector_for = lru_cache(maxsize=1024)(Selector)
