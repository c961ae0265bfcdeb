"""Reads kube-scheduler's configuration file.

Only kube-scheduler can say whether its file is valid, and it may be newer than Berth. So a part that Berth
doesn't understand is left out and reported, and the rest is obeyed.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import Annotated, Any, Literal, Self, TypeVar

import msgspec
from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, model_validator

from extender.config.documents import read_documents
from extender.config.profile import (
    DEFAULT_RESOURCES,
    DEFAULT_WEIGHTS,
    FilteringExtender,
    Plugin,
    Profile,
    SchedulerConfig,
    ScoringType,
)
from extender.config.validation import KeyFault, Section, show, validate_leniently
from extender.model.constraints import NodeAffinity, Spread
from extender.model.errors import InputError

USUAL_PORT = 8888  # Both recipes have Berth listen here.
KIND = "KubeSchedulerConfiguration"

# These plugins of kube-scheduler never score. Any other that is enabled under `multiPoint` might.
_NEVER_SCORE = {
    "AzureDiskLimits",
    "CinderLimits",
    "DefaultBinder",
    "DefaultPreemption",
    "EBSLimits",
    "GCEPDLimits",
    "GangScheduling",
    "NodeDeclaredFeatures",
    "NodeName",
    "NodePorts",
    "NodeUnschedulable",
    "NodeVolumeLimits",
    "PrioritySort",
    "SchedulingGates",
    "VolumeRestrictions",
    "VolumeZone",
}
_PORT = re.compile(r"[a-z]+://[^/]*:([0-9]{1,5})(?:/|$)")

Arguments = TypeVar("Arguments", bound="_Part")


def _shaped(shape: type) -> PlainValidator:
    """Reads a part that has the form of a pod's field. msgspec's ValidationError is a ValueError."""
    return PlainValidator(lambda value: msgspec.convert(value, shape))


def _check_unique(key: str, names: Iterable[str]) -> None:
    seen = set()
    for index, name in enumerate(names):
        if name in seen:
            raise KeyFault(f"{key}[{index}]", f"{name[:100]} is listed twice")
        seen.add(name)


class _Part(Section):
    @model_validator(mode="wrap")
    @classmethod
    def _null_is_empty(cls, entries: Any, handler: Callable[[Any], Self]) -> Self:
        """Go reads a null entry of a list as one with nothing set."""
        return handler({} if entries is None else entries)


class _Resource(_Part):
    name: str = ""
    weight: Annotated[int, Field(ge=0, le=100)] = 1


class _Point(_Part):
    utilization: Annotated[int, Field(ge=0, le=100)] = 0
    score: Annotated[int, Field(ge=0, le=10)] = 0


def _rising(points: list[_Point]) -> list[_Point]:
    if not points:
        raise ValueError("must have at least one point")
    if any(before.utilization >= after.utilization for before, after in pairwise(points)):
        raise ValueError("must be in rising order of utilization")
    return points


class _Ratio(_Part):
    shape: Annotated[list[_Point], AfterValidator(_rising)]


class _ScoringStrategy(_Part):
    type: Annotated[ScoringType, Field(strict=False)]
    resources: list[_Resource] = []
    requested_to_capacity_ratio: _Ratio | None = None

    @model_validator(mode="after")
    def _has_its_shape(self) -> Self:
        if self.type == ScoringType.RATIO and self.requested_to_capacity_ratio is None:
            raise KeyFault("requestedToCapacityRatio", "is missing")
        return self


class _Arguments(_Part):
    unread = "apiVersion kind"


class _FitArguments(_Arguments):
    scoring_strategy: _ScoringStrategy | None = None
    ignored_resources: list[str] = []
    ignored_resource_groups: list[str] = []


class _BalanceArguments(_Arguments):
    resources: list[_Resource] = []


class _NodeAffinityArguments(_Arguments):
    added_affinity: Annotated[NodeAffinity, _shaped(NodeAffinity)] = NodeAffinity()


class _SpreadArguments(_Arguments):
    defaulting_type: Annotated[
        Literal["System", "List"], BeforeValidator(lambda value: "System" if value == "" else value)
    ] = "System"
    default_constraints: list[Annotated[Spread, _shaped(Spread)]] = []

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        if self.default_constraints and self.defaulting_type == "System":
            raise KeyFault("defaultingType", "must be List when there are defaultConstraints")
        for index, each in enumerate(self.default_constraints):
            known = each.when_unsatisfiable in ("DoNotSchedule", "ScheduleAnyway")
            if not (0 < each.max_skew < 2**31 and each.topology_key and known):
                cause = "needs a positive maxSkew, a topologyKey, and DoNotSchedule or ScheduleAnyway"
                raise KeyFault(f"defaultConstraints[{index}]", cause)
        return self


class _PodAffinityArguments(_Arguments):
    hard_pod_affinity_weight: Annotated[int, Field(ge=0, le=100)] = 1
    ignore_preferred_terms_of_existing_pods: bool = False


class _VolumeArguments(_Arguments):
    shape: list[_Point] = []
    unread = "apiVersion kind bindTimeoutSeconds"


class _Plugin(_Part):
    name: str = ""
    weight: Annotated[int, Field(ge=-(2**31), lt=2**31)] = 0


class _PluginSet(_Part):
    enabled: list[_Plugin] = []
    disabled: list[_Plugin] = []

    @model_validator(mode="after")
    def _enables_each_once(self) -> Self:
        _check_unique("enabled", (each.name for each in self.enabled))
        return self

    def applied_to(self, weights: dict[str, int]) -> dict[str, int]:
        disabled = {each.name for each in self.disabled}
        kept = {name: weight for name, weight in weights.items() if not disabled & {name, "*"}}
        # A plugin that is listed without a weight gets 1, and not its default weight.
        return kept | {each.name: each.weight or 1 for each in self.enabled}


class _Plugins(_Part):
    multi_point: _PluginSet = Field(default_factory=_PluginSet)
    score: _PluginSet = Field(default_factory=_PluginSet)
    pre_filter: _PluginSet = Field(default_factory=_PluginSet)
    filter: _PluginSet = Field(default_factory=_PluginSet)
    permit: _PluginSet = Field(default_factory=_PluginSet)
    unread = """preEnqueue queueSort postFilter preScore reserve preBind bind postBind
        placementGenerate placementFeasible placementScore podGroupPostFilter"""


class _PluginConfig(_Part):
    name: str = ""
    args: dict[str, Any] = {}


class _Profile(_Part):
    scheduler_name: str = ""
    plugins: _Plugins = Field(default_factory=_Plugins)
    plugin_config: list[_PluginConfig] = []
    unread = "percentageOfNodesToScore"

    @model_validator(mode="after")
    def _configures_each_once(self) -> Self:
        _check_unique("pluginConfig", (each.name for each in self.plugin_config))
        return self


class _ManagedResource(_Part):
    name: str = ""
    ignored_by_scheduler: bool = False


class _Extender(_Part):
    url_prefix: str = ""
    filter_verb: str = ""
    prioritize_verb: str = ""
    weight: Annotated[int, Field(lt=2**63)] = 0
    managed_resources: list[_ManagedResource] = []
    unread = "preemptVerb bindVerb enableHTTPS tlsConfig httpTimeout nodeCacheCapable ignorable"

    @model_validator(mode="after")
    def _has_a_weight(self) -> Self:
        if self.prioritize_verb and self.weight < 1:
            raise KeyFault("weight", "must be 1 or more when there is a prioritizeVerb")
        return self


class _Configuration(_Part):
    api_version: Literal["kubescheduler.config.k8s.io/v1"] | None = None
    profiles: list[_Profile] = []
    extenders: list[_Extender] = []
    unread = """kind parallelism leaderElection clientConnection enableProfiling enableContentionProfiling
        percentageOfNodesToScore podInitialBackoffSeconds podMaxBackoffSeconds delayCacheUntilActive"""

    @model_validator(mode="after")
    def _names_each_profile(self) -> Self:
        names = [each.scheduler_name for each in self.profiles]
        if len(names) > 1 and "" in names:
            raise KeyFault(f"profiles[{names.index('')}].schedulerName", "is missing")
        _check_unique("profiles", names)
        return self


def read_scheduler_config(data: bytes, source: str, port: int = USUAL_PORT) -> SchedulerConfig:
    """Among several extenders, Berth is the one whose URL has this port."""
    # kube-scheduler reads the first document, and never looks at the rest.
    documents = read_documents(data, source, most=1)
    if not documents:
        raise InputError(f"{source}: is empty, and should hold a {KIND}")
    if not isinstance(documents[0], dict):
        raise InputError(f"{source}: must be a mapping, not {show(documents[0])}")
    if documents[0].get("kind") != KIND:
        raise InputError(f"{source}: kind: must be {KIND} (this is the file of kube-scheduler's --config)")
    faults: list[str] = []
    config = validate_leniently(_Configuration, documents[0], source, faults)
    managed = (resource for each in config.extenders for resource in each.managed_resources)
    ignored = [each.name for each in managed if each.ignored_by_scheduler]
    profiles = {
        each.scheduler_name or "default-scheduler": _reduce(
            each, ignored, f"{source}: profiles[{index}]", faults
        )
        for index, each in enumerate(config.profiles or [_Profile()])
    }
    filtering = tuple(_filtering(config.extenders, port))
    return SchedulerConfig(profiles, *_among_extenders(config.extenders, port), tuple(faults), filtering)


def _reduce(profile: _Profile, ignored_for_extenders: list[str], place: str, faults: list[str]) -> Profile:
    def arguments(plugin: Plugin, model: type[Arguments]) -> Arguments:
        for index, each in enumerate(profile.plugin_config):
            if each.name == plugin:
                return validate_leniently(model, each.args, f"{place}.pluginConfig[{index}].args", faults)
        return model()

    everywhere = profile.plugins.multi_point.applied_to(dict(DEFAULT_WEIGHTS))
    weights = profile.plugins.score.applied_to(
        {name: weight for name, weight in everywhere.items() if name not in _NEVER_SCORE}
    )
    fit = arguments(Plugin.RESOURCES, _FitArguments)
    # kube-scheduler puts the extenders' list in place of the profile's own. The groups stay.
    ignored = [name for name in ignored_for_extenders or fit.ignored_resources if "/" in name]
    strategy = fit.scoring_strategy or _ScoringStrategy(type=ScoringType.LEAST)
    ratio = strategy.requested_to_capacity_ratio
    spread = arguments(Plugin.SPREAD, _SpreadArguments)
    soft_spread = tuple(each for each in spread.default_constraints if each.is_soft)
    affinity = arguments(Plugin.POD_AFFINITY, _PodAffinityArguments)
    added = arguments(Plugin.NODE_AFFINITY, _NodeAffinityArguments).added_affinity
    filters = profile.plugins.filter.applied_to(everywhere)
    required = added.required if Plugin.NODE_AFFINITY in filters else None
    hard_spread = tuple(each for each in spread.default_constraints if not each.is_soft)
    refusing = filters | profile.plugins.pre_filter.applied_to({}) | profile.plugins.permit.applied_to({})
    return Profile(
        weights=weights,
        strategy=strategy.type,
        resources=_weighted(strategy.resources),
        shape=tuple((each.utilization, each.score * 10) for each in ratio.shape) if ratio else (),
        balanced=_weighted(arguments(Plugin.BALANCE, _BalanceArguments).resources),
        added_affinity=added.preferred or (),
        default_spread=soft_spread if spread.defaulting_type == "List" else None,
        hard_affinity_weight=affinity.hard_pod_affinity_weight,
        ignores_existing_preferences=affinity.ignore_preferred_terms_of_existing_pods,
        asks_for_volume_scores=bool(arguments(Plugin.VOLUMES, _VolumeArguments).shape)
        or any(each.name == Plugin.VOLUMES for each in profile.plugins.score.enabled),
        unknown_plugins=tuple(name for name in weights if name not in DEFAULT_WEIGHTS),
        ignored_resources=(*ignored, *fit.ignored_resource_groups),
        required_affinity=None if required is None else required.node_selector_terms or (),
        hard_default_spread=hard_spread if Plugin.SPREAD in filters else (),
        unknown_filters=tuple(name for name in refusing if name not in {*DEFAULT_WEIGHTS, *_NEVER_SCORE}),
    )


def _weighted(resources: list[_Resource]) -> tuple[tuple[str, int], ...]:
    return tuple((each.name, each.weight or 1) for each in resources) or DEFAULT_RESOURCES


def _port_of(extender: _Extender) -> int:
    return int(found[1]) if (found := _PORT.match(extender.url_prefix)) else 0


def _filtering(extenders: list[_Extender], port: int) -> Iterator[FilteringExtender]:
    is_alone = sum(bool(each.filter_verb or each.prioritize_verb) for each in extenders) == 1
    for position, each in enumerate(extenders):
        if each.filter_verb and _port_of(each) != port:
            yield FilteringExtender(position, tuple(one.name for one in each.managed_resources), is_alone)


def _among_extenders(extenders: list[_Extender], port: int) -> tuple[int, str | None, bool]:
    """Returns Berth's weight, how another extender has a say, and whether one may filter after Berth."""
    # An extender with neither verb, such as one that only lists managedResources, has no say.
    ports = {
        index: _port_of(each)
        for index, each in enumerate(extenders)
        if each.filter_verb or each.prioritize_verb
    }
    if not ports:
        return 1, None, False
    candidates = [index for index, each in ports.items() if len(ports) == 1 or each == port]
    if len(candidates) != 1:
        return 1, "there are several extenders, and their ports don't show which is Berth", True
    own = candidates[0]
    weight = extenders[own].weight if extenders[own].prioritize_verb else 0
    for index, other in enumerate(extenders):
        if index > own and other.filter_verb:
            return weight, f"extenders[{index}] filters after Berth", True
    for index, other in enumerate(extenders):
        if index != own and other.prioritize_verb:
            return weight, f"extenders[{index}] scores nodes too", False
    return weight, None, False
