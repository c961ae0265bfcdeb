"""The two ways to lose nodes: they are deleted, or they stop answering and stay in the API."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from extender.analysis.simulate.drain import as_its_owner_sees, to_evict
from extender.analysis.simulate.left_behind import left_behind, quota_kept
from extender.analysis.simulate.outcome import LossKind
from extender.analysis.simulate.survival import Census
from extender.analysis.simulate.trial import Trial
from extender.disruption.attachments import attached_claims
from extender.disruption.silent_nodes import UNREACHABLE
from extender.model.constraints import Taint, Toleration
from extender.model.node import Node
from extender.model.pod import Health, Pod
from extender.state.cluster import Cluster
from extender.workloads.controllers import KEEPS_NAMES

_NO_SCHEDULE, _NO_EXECUTE = (Taint(UNREACHABLE, effect) for effect in ("NoSchedule", "NoExecute"))
_DEFAULT_TOLERATION = Toleration(_NO_EXECUTE.key, "Exists", effect="NoExecute")
# These are the defaults of the node lifecycle controller.
_UNHEALTHY_SHARE, _FEWEST_UNHEALTHY, _LARGEST_SMALL_ZONE = 0.55, 3, 50
_NOT_COUNTED = "node.kubernetes.io/exclude-disruption"

_Zone = tuple[str | None, str | None]


def displace_for_either_kind(trial: Trial, nodes: Sequence[str], census: Census) -> dict[str, list[Pod]]:
    """Begins a loss, and stops at the first pod whose fate could hang on its kind, so as to keep their order.

    Returns the pods that have left, by node.
    """
    cluster, gone = trial.cluster, dict[str, list[Pod]]()
    if _halted_zones(cluster, frozenset(nodes), census):
        return gone
    for name in nodes:
        left = gone[name] = []
        for pod in _replicas_on(cluster, name):
            if (
                pod.volumes.claims
                or pod.resource_claims
                or pod.device_charges
                or not trial.is_replaced_regardless(pod)
                or _has_fixed_name(pod)
                or _tolerates_for_ever(cluster, pod, census)
            ):
                return gone
            trial.displace(pod)
            left.append(pod)
    return gone


class LostNodes:
    """Making one takes the nodes out of the trial's cluster. Call `finish` when the trial has run."""

    def __init__(
        self,
        trial: Trial,
        nodes: Sequence[str],
        kind: LossKind,
        census: Census,
        gone: Mapping[str, list[Pod]],
    ) -> None:
        """`gone` has the pods that `displace_for_either_kind` has taken off the nodes already."""
        self._trial, self._cluster, self.census = trial, trial.cluster, census
        self.names = frozenset(nodes)
        self.held: set[str] = set()  # A name or a volume keeps these pods from starting elsewhere, by UID.
        # Nothing is evicted from the nodes of these zones, for the reason given.
        self._halted = _halted_zones(self._cluster, self.names, census) if kind is LossKind.OUTAGE else {}
        for name in nodes:
            if kind is LossKind.OUTAGE:
                self._darken(self._cluster.nodes[name], gone.get(name, ()))
            else:
                self._delete(name)
        for uid, node in list(trial.pins.items()):
            if node in self.names and uid in trial.waiting and trial.waiting[uid].eviction.daemon:
                trial.delete(uid)

    def finish(self, trial: Trial) -> None:
        """Drops the DaemonSets' pods that were given a lost node. `trial` may be a copy."""
        for uid in list(trial.origins):
            pod = self._cluster.pods.get(uid)
            if pod and pod.node in self.names and pod.eviction.daemon and uid not in trial.waiting:
                trial.delete(uid)

    def would_resume_with(self, names: Iterable[str]) -> bool:
        """Whether more nodes like these could make the node controller evict again."""
        return any(
            _zone_of(self._cluster.nodes[name]) in self._halted for name in names if name not in self.names
        )

    def _delete(self, name: str) -> None:
        pods = _replicas_on(self._cluster, name)
        self._cluster.remove_node(name)
        for pod in pods:
            self._trial.displace(pod)
        for uid in [pod.uid for pod in self._cluster.placed.on(name) if pod.node]:
            self._cluster.remove_pod(uid)

    def _darken(self, node: Node, gone: Iterable[Pod]) -> None:
        halted = self._halted.get(_zone_of(node))
        added = [_NO_SCHEDULE] if halted else [_NO_SCHEDULE, _NO_EXECUTE]
        taints = (*node.taints, *(each for each in added if each not in node.taints))
        self._cluster.put_node(replace(node, ready=False, taints=taints))
        rest = _replicas_on(self._cluster, node.name)
        for pod in gone:
            self._trial.lingering.add(pod.uid)
            self._cluster.put_pod(left_behind(pod, None, terminating=True))
        for pod in rest:
            tolerates = _tolerates_for_ever(self._cluster, pod, self.census)
            stays = halted or (tolerates and "it tolerates an unreachable node for ever")
            quota = quota_kept(self._trial, pod, stays=bool(stays))
            left = left_behind(pod, quota, terminating=pod.terminating or not stays)
            if _has_fixed_name(pod):
                self.held.add(pod.uid)
                _strand(
                    self._trial, pod, "its owner does not replace it while its node is unreachable", node.name
                )
            elif pod.owner is None or pod.terminating:
                self._trial.displace(pod)
            elif stays:
                _strand(self._trial, pod, f"it is never evicted, since {stays}", node.name)
            else:
                if left.volumes.claims and any(attached_claims(self._cluster, left)):
                    self.held.add(pod.uid)
                self._trial.displace(pod, lingers=True)
            self._cluster.put_pod(left)


def _replicas_on(cluster: Cluster, name: str) -> list[Pod]:
    pods = map(as_its_owner_sees, to_evict(cluster, name))
    return [pod for pod in pods if not pod.eviction.daemon]


def _tolerates_for_ever(cluster: Cluster, pod: Pod, census: Census) -> bool:
    """The taint eviction controller goes by the first toleration that matches."""
    first = next((each for each in pod.constraints.tolerations if each.tolerates(_NO_EXECUTE)), None)
    if first is None or first.toleration_seconds is not None:
        return False
    if first != _DEFAULT_TOLERATION or census.has_toleration_seconds:
        return True
    # An older snapshot lacks the 300 seconds of the toleration that the API server gives every pod.
    owner = cluster.peers.controller_of(pod)
    spec = owner and owner.spec.template.spec
    return bool(spec and first in (spec.tolerations or ()))


def _strand(trial: Trial, pod: Pod, cause: str, origin: str | None) -> None:
    if pod.health is Health.HEALTHY and not pod.terminating:
        trial.readiness.append((pod, -1))
    trial.cluster.remove_pod(pod.uid)
    trial.strand(replace(pod, node=None), cause, origin)


def _has_fixed_name(pod: Pod) -> bool:
    """A StatefulSet, or an operator that numbers its pods, can't make the next until the old one has gone."""
    if pod.owner is None or pod.owner.kind in ("ReplicaSet", "ReplicationController", "Job"):
        return False
    is_numbered = re.fullmatch(rf"{re.escape(pod.owner.name)}-[0-9]{{1,4}}", pod.name)
    return pod.owner.kind in KEEPS_NAMES or bool(is_numbered)


def _zone_of(node: Node) -> _Zone:
    return node.labels.get("topology.kubernetes.io/region"), node.zone


def _halted_zones(cluster: Cluster, lost: frozenset[str], census: Census) -> dict[_Zone, str]:
    """The node controller suspects its own network if no node answers, or too many of a small zone don't.

    A zone that is wholly dark is evicted at the usual rate, and a large one slowly.
    """
    dark, nodes = lost | census.silent_nodes, cluster.nodes
    zones = {_zone_of(nodes[name]) for name in lost}
    if not any(name not in dark and _NOT_COUNTED not in node.labels for name, node in nodes.items()):
        return dict.fromkeys(zones, "evictions stop while no node is ready")
    unready = Counter(_zone_of(nodes[name]) for name in dark if _NOT_COUNTED not in nodes[name].labels)
    if not (suspect := [zone for zone in zones if unready[zone] >= _FEWEST_UNHEALTHY]):
        return {}
    sizes = Counter(_zone_of(node) for node in nodes.values() if _NOT_COUNTED not in node.labels)
    return {
        zone: f"evictions stop while {unready[zone]} of a zone's {sizes[zone]} nodes are down"
        for zone in suspect
        if unready[zone] < sizes[zone] <= _LARGEST_SMALL_ZONE
        and unready[zone] / sizes[zone] >= _UNHEALTHY_SHARE
    }
