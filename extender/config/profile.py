"""kube-scheduler's configuration, reduced to what Berth needs. The defaults are those of a stock one."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from extender.model.constraints import HOSTNAME, NodeTerm, PreferredNodes, Spread


class Plugin(StrEnum):
    """The score plugins of kube-scheduler's default profile."""

    TAINTS = "TaintToleration"
    NODE_AFFINITY = "NodeAffinity"
    SPREAD = "PodTopologySpread"
    POD_AFFINITY = "InterPodAffinity"
    RESOURCES = "NodeResourcesFit"
    BALANCE = "NodeResourcesBalancedAllocation"
    IMAGES = "ImageLocality"
    VOLUMES = "VolumeBinding"
    DEVICES = "DynamicResources"


class ScoringType(StrEnum):
    LEAST = "LeastAllocated"
    MOST = "MostAllocated"
    RATIO = "RequestedToCapacityRatio"


DEFAULT_WEIGHTS: Mapping[str, int] = dict.fromkeys(Plugin, 1) | {
    Plugin.TAINTS: 3,
    Plugin.NODE_AFFINITY: 2,
    Plugin.SPREAD: 2,
    Plugin.POD_AFFINITY: 2,
    Plugin.DEVICES: 2,
}
DEFAULT_RESOURCES = (("cpu", 1), ("memory", 1))
SYSTEM_SPREAD = (
    Spread(3, HOSTNAME, "ScheduleAnyway"),
    Spread(5, "topology.kubernetes.io/zone", "ScheduleAnyway"),
)


@dataclass(frozen=True, slots=True)
class Profile:
    weights: Mapping[str, int] = field(default_factory=lambda: DEFAULT_WEIGHTS)  # of each enabled plugin
    strategy: ScoringType = ScoringType.LEAST
    resources: tuple[tuple[str, int], ...] = DEFAULT_RESOURCES  # each with its weight
    shape: tuple[tuple[int, int], ...] = ()  # pairs of a utilization and a score, both from 0 to 100
    balanced: tuple[tuple[str, int], ...] = DEFAULT_RESOURCES
    added_affinity: tuple[PreferredNodes, ...] = ()
    default_spread: tuple[Spread, ...] | None = None  # None stands for the system's defaults.
    hard_affinity_weight: int = 1
    ignores_existing_preferences: bool = False
    asks_for_volume_scores: bool = False  # This shows that a feature gate has turned them on before 1.37.
    unknown_plugins: tuple[str, ...] = ()  # These may score too, and Berth has no model of them.
    ignored_resources: tuple[str, ...] = ()  # the names and domains that NodeResourcesFit does not check
    required_affinity: tuple[NodeTerm, ...] | None = None  # Every pod's node must match one of these too.
    hard_default_spread: tuple[Spread, ...] = ()  # These bind a pod that has no constraint of its own.
    unknown_filters: tuple[str, ...] = ()  # These plugins may refuse a pod, and Berth has no model of them.


class FilteringExtender(NamedTuple):
    position: int
    resources: tuple[str, ...]  # It is asked only about pods that request one. With none, it is always asked.
    may_be_berth: bool


@dataclass(frozen=True, slots=True)
class SchedulerConfig:
    profiles: Mapping[str, Profile]  # by scheduler name
    extender_weight: int = 1  # This is 0 if kube-scheduler doesn't ask for Berth's scores.
    other_extender: str | None = None  # This says how another extender has a say in the choice of node.
    filtered_again: bool = False  # Another extender may filter the nodes that Berth returns.
    not_understood: tuple[str, ...] = ()  # Each says which part of the file Berth left out, and why.
    filtering_extenders: tuple[FilteringExtender, ...] = ()  # Those that listen on Berth's port are left out.
