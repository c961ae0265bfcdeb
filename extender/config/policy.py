"""The policy file. Every key is optional, and anything unknown is an error."""

import difflib
import re
from collections.abc import Callable, Iterable
from fractions import Fraction
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic.alias_generators import to_camel

from extender.config.documents import read_documents
from extender.model.errors import InputError
from extender.model.resources import is_extended, is_tracked, to_amount

MAX_AMOUNT = 2**63 - 1
MAX_RATIO = 1000
RATIO_DECIMALS = 6

_LABEL = r"[a-z0-9](?:[-a-z0-9]{0,61}[a-z0-9])?"
_DOMAIN = rf"{_LABEL}(?:\.{_LABEL})*"
_QUALIFIED_NAME = re.compile(rf"(?:{_DOMAIN}/)?[A-Za-z0-9](?:[-A-Za-z0-9_.]{{0,61}}[A-Za-z0-9])?")
_NAME_PATTERN = r"[-a-z0-9.*?\[\]!]+"
_QUEUE = re.compile(r"root(?:\.[-a-z0-9_]{1,64})*")
_PORTS = re.compile(r"([0-9]{1,9})(?: *- *([0-9]{1,9}))?(?: */ *([A-Za-z]+))?")
_COMMON_RESOURCES = ("cpu", "memory", "ephemeral-storage", "pods", "nvidia.com/gpu", "amd.com/gpu")
_EXPECTED = {
    "bool_type": "true or false",
    "dict_type": "a mapping",
    "float_type": "a number",
    "int_type": "a whole number",
    "model_type": "a mapping",
    "string_type": "text",
    "tuple_type": "a list",
}


class PortRange(NamedTuple):
    first: int
    last: int
    protocol: str | None = None  # None is every protocol.


class _KeyFault(ValueError):
    """A fault in one key of the mapping that is being checked."""

    def __init__(self, key: str, cause: str) -> None:
        super().__init__(cause)
        self.key = key


def _suggest(name: str, valid: Iterable[str]) -> str:
    by_lower_case = {option.lower(): option for option in valid}
    nearest = difflib.get_close_matches(name[:100].lower(), by_lower_case, n=1)
    return f" (did you mean {by_lower_case[nearest[0]]}?)" if nearest else ""


def _show(value: object) -> str:
    if isinstance(value, dict | list):
        return "a mapping" if isinstance(value, dict) else "a list"
    if value is None or isinstance(value, bool):
        return {None: "empty", True: "true", False: "false"}[value]
    if isinstance(value, int) and value.bit_length() > 128:
        return "a huge number"
    return repr(value[:60] if isinstance(value, str) else value)


def _matching(pattern: str, expected: str) -> AfterValidator:
    def check(text: str) -> str:
        if len(text) > 512 or not re.fullmatch(pattern, text):
            raise ValueError(f"must be {expected}, not {_show(text)}")
        return text

    return AfterValidator(check)


def _one_of(*options: str) -> BeforeValidator:
    def check(value: object) -> object:
        if value not in options:
            hint = _suggest(value, options) if isinstance(value, str) else ""
            raise ValueError(f"must be {' or '.join(options)}, not {_show(value)}{hint}")
        return value

    return BeforeValidator(check)


def _resource(name: str) -> str:
    if not _QUALIFIED_NAME.fullmatch(name) or not (is_tracked(name) or name == "pods"):
        raise ValueError(f"unknown resource{_suggest(name, _COMMON_RESOURCES)}")
    return name


def _limited_resource(name: str) -> str:
    if name == "pods":
        raise ValueError("a pod has no limit for this resource")
    return _resource(name)


def _ignorable(name: str) -> str:
    if "/" in name:
        valid = _QUALIFIED_NAME.fullmatch(name) and is_extended(name)
    else:
        valid = re.fullmatch(_DOMAIN, name) and is_extended(f"{name}/") and not is_tracked(name)
    if not valid or name == "pods":
        raise ValueError(f"must be an extended resource (example.com/licence) or a domain, not {_show(name)}")
    return name


def _port_range(value: object) -> PortRange:
    if isinstance(value, PortRange):
        return value
    match = _PORTS.fullmatch(str(value).strip()) if type(value) in (int, str) else None
    if not match:
        raise ValueError(f"must be a port or a range such as 10250 or 30000-32767/TCP, not {_show(value)}")
    first, last = int(match[1]), int(match[2] or match[1])
    protocol = match[3] and match[3].upper()
    if not (1 <= first <= 65535 and 1 <= last <= 65535):
        raise ValueError(f"ports go from 1 to 65535, so {_show(value)} is out of range")
    if first > last:
        raise ValueError(f"the range runs backwards (did you mean {last}-{first}?)")
    if protocol not in (None, "TCP", "UDP", "SCTP"):
        raise ValueError(f"the protocol must be TCP, UDP or SCTP, not {_show(match[3])}")
    return PortRange(first, last, protocol)


def _ratio(value: object) -> Fraction:
    if isinstance(value, bool) or not isinstance(value, int | float | Fraction):
        raise ValueError(f"must be a number, not {_show(value)}")
    if not 0 < value <= MAX_RATIO:
        raise ValueError(f"must be above 0 and at most {MAX_RATIO}, not {_show(value)}")
    # Through its text, so that 1.1 is 11/10 and not the nearest binary fraction.
    ratio = Fraction(str(value))
    if (ratio * 10**RATIO_DECIMALS).denominator != 1:
        raise ValueError(f"must have at most {RATIO_DECIMALS} decimals, not {_show(value)}")
    return ratio


def _amount(name: str, quantity: object) -> int:
    _resource(name)
    # Kubernetes reads null and a bare suffix as zero. Here that slip would shut a queue.
    if isinstance(quantity, bool) or not isinstance(quantity, str | int | float):
        raise ValueError(f"must be a quantity such as 8, 500m or 4Gi, not {_show(quantity)}")
    if isinstance(quantity, str) and not re.match(r"\s*[-+]?\.?[0-9]", quantity):
        raise ValueError(f"must be a quantity such as 8, 500m or 4Gi, not {_show(quantity)}")
    try:
        amount = to_amount(name, quantity)
    except InputError as error:
        raise ValueError(str(error).removeprefix(f"{name}: ")) from None
    if amount > MAX_AMOUNT:
        raise ValueError(f"{_show(quantity)} is too large")
    return amount


def _queue_name(name: str) -> str:
    if len(name) > 253 or not _QUEUE.fullmatch(name):
        mended = name.lower() if name.lower().split(".")[0] == "root" else f"root.{name.lower()}"
        hint = f" (did you mean {mended}?)" if len(mended) <= 253 and _QUEUE.fullmatch(mended) else ""
        raise ValueError(f"a queue's name is lower-case words, joined by dots, that start at root{hint}")
    return name


def _each_entry(read: Callable[[str, Any], Any], entries: Any) -> Any:
    if not isinstance(entries, dict):
        return entries
    result = {}
    for key, value in entries.items():
        try:
            result[key] = read(key, value)
        except ValueError as error:
            raise _KeyFault(key, str(error)) from None
    return result


_List = Field(strict=False)
_Resource = Annotated[str, AfterValidator(_resource)]
_Namespace = Annotated[str, _matching(_LABEL, "a namespace's name")]
_NamespacePattern = Annotated[str, _matching(_NAME_PATTERN, "a namespace's name or a pattern such as kube-*")]
_DaemonSetPattern = Annotated[str, _matching(f"{_NAME_PATTERN}/{_NAME_PATTERN}", "namespace/name")]
_TaintPattern = Annotated[
    str, _matching(r"[-A-Za-z0-9_./*?\[\]!]+", "a taint's key, with no value or effect")
]
_Weight = Annotated[float, Field(ge=0, le=1_000_000, allow_inf_nan=False)]


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True, strict=True, alias_generator=to_camel)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, entries: Any) -> Any:
        """Refuse unknown keys, and let a key or a section with nothing in it mean its default."""
        if not isinstance(entries, dict):
            return {} if entries is None else entries
        valid = [to_camel(name) for name in cls.model_fields]
        for key in entries:
            if key not in valid:
                raise _KeyFault(key, f"unknown key{_suggest(key, valid) or f' (use {_join(valid)})'}")
        return {key: value for key, value in entries.items() if value is not None}


def _join(names: list[str]) -> str:
    return f"{', '.join(names[:-1])} or {names[-1]}"


class Score(_Section):
    strategy: Annotated[Literal["spread", "pack"], _one_of("spread", "pack")] = "spread"
    weights: dict[_Resource, _Weight] = {"cpu": 1.0, "memory": 1.0}
    scarce: Annotated[tuple[_Resource, ...], _List] = ("nvidia.com/gpu", "amd.com/gpu")


class DaemonSets(_Section):
    reserve: bool = True
    namespaces: Annotated[tuple[_NamespacePattern, ...], _List] = ("*",)
    exempt: Annotated[tuple[_DaemonSetPattern, ...], _List] = ()
    startup_taints: Annotated[tuple[_TaintPattern, ...], _List] = ()


class Queue(_Section):
    max: dict[str, int] = {}
    namespaces: Annotated[tuple[_Namespace, ...], _List] | None = None

    @field_validator("max", mode="before")
    @classmethod
    def _amounts(cls, quantities: Any) -> Any:
        return _each_entry(_amount, quantities)


class Policy(_Section):
    mode: Annotated[Literal["enforce", "shadow"], _one_of("enforce", "shadow")] = "enforce"
    when_stale: Annotated[Literal["pass", "refuse"], _one_of("pass", "refuse")] = "pass"
    candidates: Annotated[int, Field(ge=0, le=1_000_000)] = 0
    score: Score = Score()
    daemon_sets: DaemonSets = DaemonSets()
    ignored_resources: Annotated[tuple[Annotated[str, AfterValidator(_ignorable)], ...], _List] = ()
    reserved_ports: Annotated[tuple[Annotated[PortRange, PlainValidator(_port_range)], ...], _List] = ()
    limit_ratios: dict[
        Annotated[str, AfterValidator(_limited_resource)], Annotated[Fraction, PlainValidator(_ratio)]
    ] = {}
    queues: dict[Annotated[str, AfterValidator(_queue_name)], Queue] = {}

    @model_validator(mode="after")
    def _ancestors_admit_every_namespace(self) -> Self:
        for name, queue in self.queues.items():
            ancestor = name
            while ancestor := ancestor.rpartition(".")[0]:
                allowed = self.queues[ancestor].namespaces if ancestor in self.queues else None
                for namespace in queue.namespaces or ():
                    if allowed is not None and namespace not in allowed:
                        cause = f"{namespace} is not among the namespaces of {ancestor} (add it there)"
                        raise _KeyFault(f"queues.{name}.namespaces", cause)
        return self


def read_policy(data: bytes, source: str) -> Policy:
    documents = read_documents(data, source)
    if len(documents) > 1:
        raise InputError(f"{source}: holds {len(documents)} documents, and a policy is one")
    try:
        return Policy.model_validate(documents[0] if documents else {})
    except ValidationError as error:
        raise InputError(f"{source}: {_describe(error)}") from None


def _describe(error: ValidationError) -> str:
    fault = error.errors()[0]
    steps = [step for step in fault["loc"] if step != "[key]"]
    raised = fault.get("ctx", {}).get("error")
    if isinstance(raised, _KeyFault):
        steps.append(raised.key)
    if raised:
        cause = str(raised)
    else:
        expected = _EXPECTED.get(fault["type"]) or fault["msg"].removeprefix("Input should be ")
        cause = f"must be {expected}, not {_show(fault['input'])}"
    place = "".join(f"[{step}]" if isinstance(step, int) else f".{step[:300]}" for step in steps)
    return f"{place[1:]}: {cause}" if place else f"a policy {cause}"
