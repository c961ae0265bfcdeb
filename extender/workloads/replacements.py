"""The pod that would replace another: its owner's template, as API admission would leave it.

Webhooks can't be seen, so whatever the old pod has beyond its template is taken to be added again.
"""

from collections.abc import Hashable
from typing import Any

import msgspec
from msgspec.structs import replace

from extender.model.api_admission import ApiAdmission, QuotaCharge
from extender.model.claims import PodVolumes
from extender.model.errors import InputError
from extender.model.kinds import Kind
from extender.model.pod import Pod, reduce_template
from extender.model.shapes import GATE, Container, PodObject
from extender.state.cluster import Cluster
from extender.state.daemonsets.daemons import largest
from extender.workloads.api_admission.chain import apply_plugins
from extender.workloads.api_admission.draft import Draft
from extender.workloads.api_admission.resource_quota import quota_charges
from extender.workloads.controllers import Controllers, NextPod, NotReplaced
from extender_core.footprint import Footprint

_Fields = dict[str, Any]


class Replacements:
    """It keeps its answers, so make a new one after the cluster has changed outside a fork."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._controllers = cluster, Controllers(cluster)
        # Each entry keeps its pod alive, since the key has the identities of that pod's parts.
        self._known: dict[Hashable, tuple[Pod, _Fields | str]] = {}

    def obstacle(self, pod: Pod) -> str | None:
        """Why no pod would be made at once in its place, in words that follow its name."""
        try:
            next_pod = self._controllers.next_pod(pod)
        except NotReplaced as error:
            return str(error)
        if (key := _key(pod)) not in self._known:
            self._known[key] = pod, self._differences(pod, next_pod)
        found = self._known[key][1]
        return found if isinstance(found, str) else None

    def of(self, pod: Pod) -> Pod:
        """The replacement of a pod that had no `obstacle`. It has the pod's name and UID, and no node."""
        fields = self._known[_key(pod)][1]
        assert not isinstance(fields, str)
        return replace(pod, node=None, **fields)

    def _differences(self, pod: Pod, next_pod: NextPod) -> _Fields | str:
        spec, namespace = next_pod.spec, self._cluster.stores[Kind.NAMESPACE].items.get(pod.namespace)
        if namespace is not None and namespace.metadata.deletion_timestamp:
            return "is in a namespace that is being deleted"
        if spec.node_name:
            return "has a template that names its node"
        if gate := next((each.name for each in spec.scheduling_gates or () if each.name != GATE), None):
            return f"would be replaced by a pod that waits at the gate {gate}"
        if spec.scheduler_name not in (None, "", "default-scheduler", pod.scheduler):
            return f"would be replaced by a pod for another scheduler, {spec.scheduler_name}"
        draft = Draft(self._cluster, pod.namespace, spec)
        draft.change(
            containers=_with_injected(spec.containers, pod.containers.main),
            init_containers=_with_injected(spec.init_containers, pod.containers.init),
        )
        metadata = replace(next_pod.metadata, owner_references=(pod.owner,) if pod.owner else None)
        try:
            apply_plugins(draft, spec.runtime_class_name)
            made = reduce_template(PodObject(metadata, draft.spec), pod.namespace, pod.name)
            made = replace(made, footprint=_larger(pod.footprint, made.footprint))
            charges = [*quota_charges(draft, msgspec.to_builtins(spec), made)]
        except InputError as error:
            return f"has a template that can't be read ({error})"
        charges = [_net(each, pod, overlaps=next_pod.overlaps) for each in charges]
        draft.refusals += [
            f"it would exceed ResourceQuota {each.quota} for {each.entry}"
            for each in charges
            if each.amount > each.room
        ]
        if draft.refusals:
            return f"would not be made again, since the API server would refuse that: {draft.refusals[0]}"
        admission = ApiAdmission(charges=tuple(charges)) if charges else None
        return _merged(pod, made, same_revision=next_pod.same_revision) | {"admission": admission}


def _key(pod: Pod) -> Hashable:
    """The replicas of a workload share these parts as objects."""
    shared = id(pod.labels), id(pod.constraints), id(pod.containers)
    return pod.workload, shared, pod.footprint, pod.priority, pod.volumes.claims and pod.uid


def _with_injected(own: tuple[Container, ...] | None, had: tuple[Container, ...]) -> tuple[Container, ...]:
    names = {each.name for each in own or ()}
    return (*(each for each in had if each.name not in names), *(own or ()))


def _larger(old: Footprint, new: Footprint) -> Footprint:
    """A pod that is larger than its template may have been resized, but a webhook may also have sized it."""
    most = largest([old, new])
    return old if old == new else Footprint(most.requests, most.limits, most.ports, new.corrections)


def _net(charge: QuotaCharge, old: Pod, *, overlaps: bool) -> QuotaCharge:
    """A pod that is stopping still counts against a quota."""
    freed = 0 if overlaps else dict(charge.predecessors).get(old.uid, 0)
    return replace(charge, amount=charge.amount - freed, predecessors=())


def _merged(old: Pod, new: Pod, *, same_revision: bool) -> _Fields:
    had, gets = old.constraints, new.constraints
    if same_revision:
        # A namespace or a RuntimeClass may give more than it gave the old pod.
        added = tuple(each for each in gets.tolerations if each not in had.tolerations)
        constraints = replace(had, tolerations=had.tolerations + added)
    else:
        constraints = replace(gets, node_terms=had.node_terms if gets.node_terms is None else gets.node_terms)
    selector = dict(had.node_selector) | dict(gets.node_selector)
    constraints = replace(constraints, node_selector=tuple(selector.items()))
    fields: _Fields = {
        "footprint": new.footprint,
        "constraints": had if constraints == had else constraints,
        "priority": min(old.priority, new.priority),
    }
    if same_revision:
        return fields
    claims = {each.name: each for each in (*new.volumes.claims, *old.volumes.claims)}
    volumes = PodVolumes(tuple(claims.values()), new.volumes.disks)
    labels = {**old.labels, **new.labels}
    return fields | {
        "labels": old.labels if labels == old.labels else labels,
        "volumes": old.volumes if volumes == old.volumes else volumes,
        **{
            name: getattr(new, name) for name in ("membership", "split", "group", "images", "resource_claims")
        },
    }
