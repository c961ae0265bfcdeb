"""When Berth can't be sure which node kube-scheduler would choose."""

from enum import StrEnum
from typing import NamedTuple

from extender.config.profile import Plugin, Profile
from extender.model.kinds import SCORED_KINDS, SERVED
from extender.model.owners import controller_kind
from extender.model.pod import Pod
from extender.model.versions import NEWEST_MINOR_VERSION
from extender.scheduling.upstream.device_scores import may_be_scored_by_devices
from extender.state.cluster import Cluster


class FullReplyCause(StrEnum):
    CONFIG = "config"
    PROFILE = "profile"
    PLUGIN = "plugin"
    EXTENDER = "extender"
    VERSION = "version"
    RIGHTS = "rights"
    CONTROLLER = "controller"
    VOLUMES = "volumes"
    DEVICES = "devices"
    RULES = "rules"


class FullReply(NamedTuple):
    cause: FullReplyCause
    text: str


TOO_MANY_RULES = FullReply(
    FullReplyCause.RULES, "the pod has too many tolerations, affinity terms or spread constraints"
)
_STOCK_PROFILE = Profile()


def reason_for_full_reply(cluster: Cluster, pod: Pod) -> FullReply | None:
    """Why `choose_node` may differ from kube-scheduler for this pod, or None."""
    config, profile = cluster.scheduler_config, _profile_of(cluster, pod)
    if config and config.not_understood:
        return FullReply(FullReplyCause.CONFIG, f"Berth doesn't understand {config.not_understood[0]}")
    if profile is None:
        return FullReply(
            FullReplyCause.PROFILE, f"the configuration has no profile named {pod.scheduler[:253]!r}"
        )
    if profile.unknown_plugins:
        return FullReply(
            FullReplyCause.PLUGIN, f"Berth has no model of the plugin {profile.unknown_plugins[0][:100]!r}"
        )
    if config and config.other_extender:
        return FullReply(FullReplyCause.EXTENDER, config.other_extender)
    if cluster.minor_version > NEWEST_MINOR_VERSION:
        return FullReply(
            FullReplyCause.VERSION, f"Berth doesn't know the scores of Kubernetes 1.{cluster.minor_version}"
        )
    if pod.volumes.claims and _may_be_scored_by_volumes(cluster, pod, profile):
        return FullReply(
            FullReplyCause.VOLUMES, "the pod has unbound volume claims, which VolumeBinding may score"
        )
    if cluster.devices.may_serve(pod) and may_be_scored_by_devices(cluster, pod, profile):
        return FullReply(
            FullReplyCause.DEVICES, "the pod asks for devices in a way that kube-scheduler may score"
        )
    return None


def unseen_inputs(cluster: Cluster, pod: Pod) -> FullReply | None:
    """Something that the pod's scores depend on, and that Berth has not seen in a live cluster."""
    if cluster.server_version is None:
        return FullReply(FullReplyCause.VERSION, "the API server has not said its version")
    missing = [SERVED[kind].plural for kind in SCORED_KINDS if not cluster.stores[kind].available]
    if missing:
        return FullReply(FullReplyCause.RIGHTS, f"Berth can't list {', '.join(missing)}")
    # A controller is created just before its pods, so kube-scheduler may see it before Berth does.
    if (
        controller_kind(pod)
        and cluster.peers.controller_of(pod) is None
        and _spreads_by_default(cluster, pod)
    ):
        text = "Berth has not seen the pod's controller, whose selector spreads it"
        return FullReply(FullReplyCause.CONTROLLER, text)
    return None


def _profile_of(cluster: Cluster, pod: Pod) -> Profile | None:
    config = cluster.scheduler_config
    return config.profiles.get(pod.scheduler) if config else _STOCK_PROFILE


def _may_be_scored_by_volumes(cluster: Cluster, pod: Pod, profile: Profile) -> bool:
    """VolumeBinding scores only unbound claims, and only under a feature gate that is on from 1.37."""
    is_on = cluster.minor_version >= 37 or profile.asks_for_volume_scores
    return is_on and Plugin.VOLUMES in profile.weights and cluster.has_unbound_claims(pod)


def _spreads_by_default(cluster: Cluster, pod: Pod) -> bool:
    profile = _profile_of(cluster, pod)
    if profile is None or pod.constraints.spread or pod.constraints.soft_spread:
        return False
    return Plugin.SPREAD in profile.weights and profile.default_spread != ()
