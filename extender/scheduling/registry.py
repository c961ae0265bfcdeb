"""Every rule, in order. A refused node keeps the reason of the first rule that refuses it."""

from functools import lru_cache

from extender.scheduling.rule import Rule
from extender.scheduling.rules.api_admission import AdmissionRefusals, ResourceQuotas
from extender.scheduling.rules.daemon_sets import DaemonSetReservations
from extender.scheduling.rules.limit_ratios import LimitRatios
from extender.scheduling.rules.other_schedulers import OtherSchedulers
from extender.scheduling.rules.placeholders import RoomForPlaceholders
from extender.scheduling.rules.queues import Queues
from extender.scheduling.rules.reported_room import WithinReportedRoom
from extender.scheduling.rules.reserved_ports import ReservedPorts
from extender.scheduling.rules.splits import Splits
from extender.scheduling.upstream.dynamic_resources import DynamicResources
from extender.scheduling.upstream.inter_pod_affinity import ExistingAntiAffinity, PodAffinity, PodAntiAffinity
from extender.scheduling.upstream.node_affinity import NodeAffinity, NodeSelector
from extender.scheduling.upstream.node_name import NodeName
from extender.scheduling.upstream.node_ports import NodePorts
from extender.scheduling.upstream.node_resources_fit import NodeResourcesFit
from extender.scheduling.upstream.node_unschedulable import NodeUnschedulable
from extender.scheduling.upstream.node_volume_limits import NodeVolumeLimits
from extender.scheduling.upstream.pod_topology_spread import PodTopologySpread
from extender.scheduling.upstream.profile import SchedulerProfile
from extender.scheduling.upstream.taint_toleration import TaintToleration
from extender.scheduling.upstream.volume_binding import VolumeBinding
from extender.scheduling.upstream.volume_restrictions import VolumeRestrictions
from extender.scheduling.upstream.volume_zone import VolumeZone
from extender_core.offer import Reason

RULES: list[Rule] = [
    AdmissionRefusals(),
    ResourceQuotas(),
    NodeName(),
    NodeUnschedulable(),
    TaintToleration(),
    SchedulerProfile(),
    NodeSelector(),
    NodeAffinity(),
    VolumeBinding(),
    VolumeZone(),
    VolumeRestrictions(),
    NodeVolumeLimits(),
    PodAffinity(),
    PodAntiAffinity(),
    ExistingAntiAffinity(),
    PodTopologySpread(),
    Queues(),
    ReservedPorts(),
    RoomForPlaceholders(),
    NodePorts(),
    NodeResourcesFit(),
    DynamicResources(),
    OtherSchedulers(),
    DaemonSetReservations(),
    LimitRatios(),
    WithinReportedRoom(),
    Splits(),
]
# The gate controller has the right to list only these, and not all of ANSWER_KINDS.
RULE_KINDS = tuple(kind for rule in RULES for kind in rule.kinds)


def rule_named(name: str) -> Rule:
    """A reason that comes from no rule gets one with the default traits."""
    return next((rule for rule in RULES if rule.name == name), Rule())


@lru_cache(maxsize=1024)
def in_words(reason: Reason) -> str:
    """A reason as it reads by itself, outside kube-scheduler's message."""
    phrase = rule_named(reason.rule).phrases.get(reason.code)
    return phrase.format(reason.subject) if phrase else reason.text
