"""The policy file. Every key is optional, and anything unknown is an error."""

import re
from collections import Counter, defaultdict
from fnmatch import fnmatchcase
from fractions import Fraction
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, model_validator

from extender.config.documents import read_documents
from extender.config.validation import KeyFault, Section, matching, show, suggest, validate
from extender.model.devices import CLASS_PREFIX
from extender.model.errors import InputError
from extender.model.resources import is_extended, is_tracked, to_amount
from extender.model.units import show_amount

MAX_AMOUNT = 2**63 - 1
MAX_RATIO = 1000
RATIO_DECIMALS = 6

_LABEL = r"[a-z0-9](?:[-a-z0-9]{0,61}[a-z0-9])?"
_DOMAIN = rf"{_LABEL}(?:\.{_LABEL})*"
_QUALIFIED_NAME = re.compile(rf"(?:{_DOMAIN}/)?[A-Za-z0-9](?:[-A-Za-z0-9_.]{{0,61}}[A-Za-z0-9])?")
_NAME_PATTERN = r"[-a-z0-9.*?\[\]!]+"
_QUEUE = re.compile(r"root(?:\.[-a-z0-9_]{1,64})*")
_PORTS = re.compile(r"([0-9]{1,9})(?: *- *([0-9]{1,9}))?(?: */ *([A-Za-z]+))?")
_DEFAULT_WEIGHTS = {"cpu": 1.0, "memory": 1.0}
_COMMON_RESOURCES = ("cpu", "memory", "ephemeral-storage", "pods", "nvidia.com/gpu", "amd.com/gpu")


class PortRange(NamedTuple):
    first: int
    last: int
    protocol: str | None = None  # None stands for every protocol.


def _resource(name: str) -> str:
    # A class's name may be longer than that of a resource.
    if re.fullmatch(re.escape(CLASS_PREFIX) + _DOMAIN, name):
        return name
    if not _QUALIFIED_NAME.fullmatch(name) or not (is_tracked(name) or name == "pods"):
        raise ValueError(f"unknown resource{suggest(name, _COMMON_RESOURCES)}")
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
        raise ValueError(f"must be an extended resource (example.com/licence) or a domain, not {show(name)}")
    return name


def _port_range(value: object) -> PortRange:
    match = _PORTS.fullmatch(str(value).strip()) if type(value) in (int, str) else None
    if not match:
        raise ValueError(f"must be a port or a range such as 10250 or 30000-32767/TCP, not {show(value)}")
    first, last = int(match[1]), int(match[2] or match[1])
    protocol = match[3] and match[3].upper()
    if not (1 <= first <= 65535 and 1 <= last <= 65535):
        raise ValueError(f"ports go from 1 to 65535, so {show(value)} is out of range")
    if first > last:
        raise ValueError(f"the range runs backwards (did you mean {last}-{first}?)")
    if protocol not in (None, "TCP", "UDP", "SCTP"):
        raise ValueError(f"the protocol must be TCP, UDP or SCTP, not {show(match[3])}")
    return PortRange(first, last, protocol)


def _ratio(value: Any) -> Fraction:
    if type(value) not in (int, float) or not 0 < value <= MAX_RATIO:
        raise ValueError(f"must be a number above 0 and at most {MAX_RATIO}, not {show(value)}")
    # The number is read from its text, so that 1.1 is 11/10 and not the nearest binary fraction.
    ratio = Fraction(str(value))
    if (ratio * 10**RATIO_DECIMALS).denominator != 1:
        raise ValueError(f"must have at most {RATIO_DECIMALS} decimals, not {show(value)}")
    return ratio


def _amounts(quantities: dict[str, Any]) -> dict[str, int]:
    amounts = {}
    for name, quantity in quantities.items():
        # Kubernetes reads null and a bare suffix as zero. Here that slip would shut a queue.
        if not re.match(r"\s*[-+]?\.?[0-9]", str(quantity)):
            raise KeyFault(name, f"must be a quantity such as 8, 500m or 4Gi, not {show(quantity)}")
        amounts[name] = to_amount(name, quantity)
        if amounts[name] > MAX_AMOUNT:
            raise KeyFault(name, f"{show(quantity)} is too large")
    return amounts


def _queue_name(name: str) -> str:
    if len(name) > 253 or not _QUEUE.fullmatch(name):
        mended = name.lower() if name.lower().split(".")[0] == "root" else f"root.{name.lower()}"
        hint = f" (did you mean {mended}?)" if len(mended) <= 253 and _QUEUE.fullmatch(mended) else ""
        raise ValueError(f"a queue's name is lower-case words, joined by dots, that start at root{hint}")
    return name


_List = Field(strict=False)
_NullIsEmpty = BeforeValidator(lambda value: {} if value is None else value)
_LimitedResource = Annotated[str, AfterValidator(_limited_resource)]
_Resource = Annotated[str, AfterValidator(_resource)]
_Namespace = Annotated[str, matching(_LABEL, "a namespace's name")]
_NamespacePattern = Annotated[str, matching(_NAME_PATTERN, "a namespace's name or a pattern such as kube-*")]
_DaemonSetPattern = Annotated[str, matching(f"{_NAME_PATTERN}/{_NAME_PATTERN}", "namespace/name")]
_TaintPattern = Annotated[str, matching(r"[-A-Za-z0-9_./*?\[\]!]+", "a taint's key, with no value or effect")]
_Weight = Annotated[float, Field(ge=0, le=1_000_000, allow_inf_nan=False)]


class Score(Section):
    strategy: Literal["spread", "pack"] = "spread"
    weights: dict[_Resource, _Weight] = _DEFAULT_WEIGHTS
    scarce: Annotated[tuple[_Resource, ...], _List] = ("nvidia.com/gpu", "amd.com/gpu")

    @property
    def has_own_strategy(self) -> bool:
        """Goes by the values and not by which keys are written, so writing out a default changes nothing."""
        return self.strategy != "spread" or self.weights != _DEFAULT_WEIGHTS


class DaemonSets(Section):
    reserve: bool = True
    namespaces: Annotated[tuple[_NamespacePattern, ...], _List] = ("*",)
    exempt: Annotated[tuple[_DaemonSetPattern, ...], _List] = ()
    startup_taints: Annotated[tuple[_TaintPattern, ...], _List] = ()
    make_room: bool = False

    def covers(self, key: str) -> bool:
        is_included = any(fnmatchcase(key.partition("/")[0], each) for each in self.namespaces)
        return is_included and not any(fnmatchcase(key, each) for each in self.exempt)


class SplitPolicy(Section):
    keep_on_scale_down: bool = False


class Queue(Section):
    max: Annotated[dict[_Resource, Any], AfterValidator(_amounts)] = {}
    namespaces: Annotated[tuple[_Namespace, ...], _List] | None = None
    weight: Annotated[float, Field(gt=0, le=1_000_000, allow_inf_nan=False)] | None = None
    backfill_seconds: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = None
    scale_up: bool = False
    guaranteed: Annotated[dict[_Resource, Any], AfterValidator(_amounts)] = {}


class Gangs(Section):
    recognise: Annotated[
        tuple[Literal["yunikorn", "kueue", "coscheduling", "volcano", "kubernetes"], ...], _List
    ] = ()


class Policy(Section):
    is_stock: ClassVar[bool] = False

    mode: Literal["enforce", "shadow"] = "enforce"
    when_stale: Literal["protect", "pass", "refuse"] = "protect"
    candidates: Annotated[int, Field(ge=0, le=1_000_000)] = 0
    score: Score = Score()
    daemon_sets: DaemonSets = DaemonSets()
    splits: SplitPolicy = SplitPolicy()
    gangs: Gangs = Gangs()
    ignored_resources: Annotated[tuple[Annotated[str, AfterValidator(_ignorable)], ...], _List] = ()
    reserved_ports: Annotated[tuple[Annotated[PortRange, PlainValidator(_port_range)], ...], _List] = ()
    limit_ratios: dict[_LimitedResource, Annotated[Fraction, PlainValidator(_ratio)]] = {}
    queues: dict[Annotated[str, AfterValidator(_queue_name)], Annotated[Queue, _NullIsEmpty]] = {}

    @model_validator(mode="after")
    def _ancestors_admit_every_namespace(self) -> Self:
        for name, queue in self.queues.items():
            ancestor = name
            while ancestor := ancestor.rpartition(".")[0]:
                allowed = self.queues[ancestor].namespaces if ancestor in self.queues else None
                for namespace in queue.namespaces or ():
                    if allowed is not None and namespace not in allowed:
                        cause = f"{namespace} is not among the namespaces of {ancestor} (add it there)"
                        raise KeyFault(f"queues.{name}.namespaces", cause)
        return self

    @model_validator(mode="after")
    def _guarantees_can_be_met(self) -> Self:
        # A queue needs its own guarantee, or the sum of what those below it need if that is more.
        below: dict[str, Counter[str]] = defaultdict(Counter)
        lineages = (name.rsplit(".", cut)[0] for name in self.queues for cut in range(name.count(".") + 1))
        for name in sorted(set(lineages), key=lambda name: (-name.count("."), name)):
            queue = self.queues.get(name) or Queue()
            needed = below[name] | Counter(queue.guaranteed)
            for resource, most in queue.max.items():
                if (amount := needed[resource]) > most:
                    is_own = queue.guaranteed.get(resource) == amount
                    whose = "its guarantee" if is_own else "the sum of the guarantees below it"
                    cause = (
                        f"{show_amount(resource, most)} is less than {whose}, {show_amount(resource, amount)}"
                    )
                    raise KeyFault(f"queues.{name}.max.{resource}", cause)
            below[name.rpartition(".")[0]] += needed
        return self

    @property
    def has_guarantees(self) -> bool:
        return any(queue.guaranteed for queue in self.queues.values())


class StockPolicy(Policy):
    """Stands for a cluster without Berth, where none of its rules, gangs or scores apply."""

    is_stock = True

    daemon_sets: DaemonSets = DaemonSets(reserve=False)
    score: Score = Score(scarce=())


def read_policy(data: bytes, source: str) -> Policy:
    documents = read_documents(data, source, own_keys_win=True)
    if not documents:
        raise InputError(f"{source}: is empty (write {{}} to ask for the defaults)")
    if len(documents) > 1:
        raise InputError(f"{source}: holds {len(documents)} documents, and a policy is one")
    return validate(Policy, documents[0], source)
