"""When Berth can't be sure which node kube-scheduler would choose."""

from enum import StrEnum
from typing import NamedTuple

from extender.config.profile import Plugin, Profile
from extender.model.kinds import SERVED
from extender.model.pod import Pod
from extender.scheduling.scoring import SCORED_KINDS
from extender.state.cluster import Cluster

NEWEST_MINOR_VERSION = 37  # The scores of later versions have not been checked.


class Cause(StrEnum):
    PROFILE = "profile"
    PLUGIN = "plugin"
    EXTENDER = "extender"
    VERSION = "version"
    RIGHTS = "rights"
    VOLUMES = "volumes"
    DEVICES = "devices"
    RULES = "rules"


class Doubt(NamedTuple):
    cause: Cause
    text: str


TOO_MANY_RULES = Doubt(Cause.RULES, "the pod has too many tolerations, affinity terms or spread constraints")
_VOLUMES = Doubt(Cause.VOLUMES, "the pod has volume claims, which VolumeBinding may score")
_DEVICES = Doubt(Cause.DEVICES, "the pod asks for devices, which DynamicResources may score")
_STOCK_PROFILE = Profile()


def doubt_about(cluster: Cluster, pod: Pod) -> Doubt | None:
    """Why `choose_node` may differ from kube-scheduler for this pod, or None."""
    config = cluster.scheduler_config
    profile = config.profiles.get(pod.scheduler) if config else _STOCK_PROFILE
    if profile is None:
        return Doubt(Cause.PROFILE, f"the configuration has no profile named {pod.scheduler[:253]!r}")
    if profile.unknown_plugins:
        return Doubt(Cause.PLUGIN, f"Berth has no model of the plugin {profile.unknown_plugins[0][:100]!r}")
    if config and config.other_extender:
        return Doubt(Cause.EXTENDER, config.other_extender)
    if cluster.minor_version > NEWEST_MINOR_VERSION:
        return Doubt(Cause.VERSION, f"Berth doesn't know the scores of Kubernetes 1.{cluster.minor_version}")
    if pod.volumes.claims and Plugin.VOLUMES in profile.weights:
        return _VOLUMES
    devices = pod.resource_claims or not cluster.device_resources.isdisjoint(pod.footprint.requests)
    if devices and Plugin.DEVICES in profile.weights:
        return _DEVICES
    return None


def unseen_inputs(cluster: Cluster) -> Doubt | None:
    """What the scores depend on, and a live cluster has not shown."""
    if cluster.server_version is None:
        return Doubt(Cause.VERSION, "the API server has not said its version")
    missing = [SERVED[kind].plural for kind in SCORED_KINDS if not cluster.stores[kind].available]
    return Doubt(Cause.RIGHTS, f"Berth can't list {', '.join(missing)}") if missing else None
