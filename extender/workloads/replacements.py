"""The pod that would replace another: its owner's template, as API admission would leave it.

Webhooks can't be seen, so whatever the old pod has beyond its template is taken to be added again.
"""

from collections.abc import Hashable
from typing import Any, NamedTuple

from msgspec.structs import replace

from extender.model.api_admission import ApiAdmission, QuotaCharge
from extender.model.claims import PodVolumes, with_new_claims
from extender.model.controllers import JobSpec
from extender.model.decoding import Record
from extender.model.errors import InputError
from extender.model.kinds import Kind
from extender.model.owners import applied_as
from extender.model.pod import Pod, reduce_template
from extender.model.room_taint import own_tolerations
from extender.model.shapes import GATE, Container, PodObject, PodTemplateSpec
from extender.model.unchecked import Unchecked
from extender.state.cluster import Cluster
from extender.state.daemonsets.daemons import largest
from extender.workloads.api_admission.chain import apply_plugins
from extender.workloads.api_admission.draft import Draft
from extender.workloads.api_admission.resource_quota import quota_charges
from extender.workloads.api_admission.stored_template import Sibling, check_security
from extender.workloads.controllers import CannotTell, Controllers, NextPod, NotReplaced, NotWanted
from extender_core.footprint import Footprint

_Fields = dict[str, Any]


class Successor(Record):
    """What follows a pod's going, however long that takes."""

    pod: Pod | None  # It has the old pod's name and UID. It has a node only if its template names one.
    lost: str | None = None  # This says why there is none, unless none is wanted.
    unchecked: Unchecked | None = None  # If this is set, the pod is a guess.
    first_ordinal: int | None = None  # These four are as in `NextPod`.
    overlaps: bool = True
    failures_left: int | None = None
    retries_left: int | None = None


class _Made(NamedTuple):
    fields: _Fields  # The new pod differs from the old in these.
    refusals: tuple[str, ...]
    charges: tuple[QuotaCharge, ...]
    depends_on: tuple[str, ...]  # The source lacks these kinds, which could refuse it.


class Replacements:
    """It keeps its answers, so make a new one after the cluster has changed outside a fork."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self.controllers = cluster, Controllers(cluster)
        # Each entry keeps its pod alive, since the key has the identities of that pod's parts.
        self._known: dict[Hashable, tuple[Pod, _Made]] = {}
        self._at_once: dict[Hashable, tuple[Pod, _Fields, ApiAdmission | None]] = {}
        # A quota's status counts the pods that there are now, whatever a fork does to them later.
        limited = {each.metadata.namespace for each in cluster.stores[Kind.RESOURCE_QUOTA].items.values()}
        self._stored = {name: list(cluster.pods_in(name)) for name in limited if name}

    def obstacle(self, pod: Pod) -> str | None:
        """Why no pod would be made at once in its place, in words that follow its name."""
        try:
            next_pod = self.controllers.next_pod(pod)
            if next_pod.delay:
                return next_pod.delay
            made = self._made(pod, next_pod)
        except NotReplaced as error:
            return str(error)
        if next_pod.spec.node_name:
            return "has a template that names its node"
        charges = [_net(each, pod, overlaps=next_pod.overlaps) for each in made.charges]
        full = (each for each in charges if each.amount > each.room)
        refusals = [
            *made.refusals,
            *(f"it would exceed ResourceQuota {each.quota} for {each.entry}" for each in full),
        ]
        if refusals:
            return f"would not be made again, since the API server would refuse that: {refusals[0]}"
        is_judged = charges or made.depends_on
        admission = ApiAdmission(charges=tuple(charges), depends_on=made.depends_on) if is_judged else None
        self._at_once[_key(pod)] = pod, made.fields, admission
        return None

    def of(self, pod: Pod) -> Pod:
        """The replacement of a pod that had no `obstacle`. It has the pod's name and UID, and no node."""
        _, fields, admission = self._at_once[_key(pod)]
        return replace(pod, node=None, **fields).with_admission(admission)

    def successor(self, pod: Pod) -> Successor:
        """A controller keeps trying, so the quota that the old pod holds while it stops is only a delay."""
        try:
            next_pod = self.controllers.next_pod(pod)
            made = self._made(pod, next_pod)
        except NotReplaced as error:
            return _instead(replace(pod, node=None), error)
        is_judged = made.refusals or made.charges or made.depends_on or pod.namespace in self._stored
        admission = (
            ApiAdmission(made.refusals, charges=made.charges, depends_on=made.depends_on)
            if is_judged
            else None
        )
        # A full quota explains the failures, and the old pod gives its share back.
        unexplained = next_pod.failing and not any(each.amount > each.room for each in made.charges)
        return Successor(
            replace(pod, node=next_pod.spec.node_name or None, **made.fields).with_admission(admission),
            unchecked=_unchecked(pod, next_pod.delay or "") if unexplained and not made.refusals else None,
            overlaps=next_pod.overlaps,
            first_ordinal=next_pod.first_ordinal,
            failures_left=next_pod.failures_left,
            retries_left=next_pod.retries_left,
        )

    def successor_of_new(self, pod: Pod, job: JobSpec | None, first_ordinal: int | None) -> Successor:
        """A pod that a change makes has its owner's latest template, so its replacement is the same."""
        try:
            next_pod = self.controllers.next_of_new(pod, job)
        except NotReplaced as error:
            return _instead(pod, error)
        return Successor(
            pod,
            overlaps=next_pod.overlaps,
            first_ordinal=first_ordinal,
            failures_left=next_pod.failures_left,
            retries_left=next_pod.retries_left,
        )

    def _made(self, pod: Pod, next_pod: NextPod) -> _Made:
        # The pods of one StatefulSet may get different templates.
        if (key := (_key(pod), id(next_pod.spec))) not in self._known:
            self._known[key] = pod, self._admit(pod, next_pod)
        return self._known[key][1]

    def _admit(self, pod: Pod, next_pod: NextPod) -> _Made:
        spec, namespace = next_pod.spec, self._cluster.stores[Kind.NAMESPACE].items.get(pod.namespace)
        if namespace is not None and namespace.metadata.deletion_timestamp:
            raise NotWanted("is in a namespace that is being deleted")
        if gate := next((each.name for each in spec.scheduling_gates or () if each.name != GATE), None):
            raise CannotTell(f"would be replaced by a pod that waits at the gate {gate}")
        if spec.scheduler_name not in (None, "", "default-scheduler", pod.scheduler):
            raise CannotTell(f"would be replaced by a pod for another scheduler, {spec.scheduler_name}")
        draft = Draft(self._cluster, pod.namespace, spec)
        draft.change(
            node_name=None,
            containers=_with_injected(spec.containers, pod.sizing.containers or ()),
            init_containers=_with_injected(spec.init_containers, pod.sizing.init_containers or ()),
        )
        metadata = replace(next_pod.metadata, owner_references=(pod.owner,) if pod.owner else None)
        try:
            apply_plugins(draft, spec.runtime_class_name if isinstance(spec, PodTemplateSpec) else None)
            made = reduce_template(PodObject(metadata, draft.spec), pod.namespace, pod.name)
            if not pod.maybe_resized:
                made = replace(made, footprint=_larger(pod.footprint, made.footprint))
            charges = tuple(quota_charges(draft, made, self._stored.get(pod.namespace, ())))
        except InputError as error:
            raise CannotTell(f"has a template that can't be read ({error})") from None
        depends_on = check_security(draft, next_pod.security, Sibling(pod, spec, next_pod.same_revision))
        fields = _merged(pod, made, same_revision=next_pod.same_revision)
        return _Made(fields, tuple(draft.refusals), charges, depends_on)


def _instead(pod: Pod, error: NotReplaced) -> Successor:
    if isinstance(error, CannotTell):
        return Successor(pod, unchecked=_unchecked(pod, str(error), error.what))
    return Successor(None, lost=None if isinstance(error, NotWanted) else str(error))


def _unchecked(pod: Pod, words: str, what: str | None = None) -> Unchecked:
    kind, name = applied_as(pod)
    reason = f"A pod that would have to move {words}. It was taken to come back as it is."
    return Unchecked(what or f"{kind} {pod.namespace}/{name}", reason)


def _key(pod: Pod) -> Hashable:
    """The replicas of a workload share these parts as objects."""
    shared = id(pod.labels), id(pod.constraints), id(pod.sizing)
    return (
        pod.workload,
        shared,
        pod.footprint,
        pod.maybe_resized,
        pod.priority,
        pod.volumes.claims and pod.uid,
    )


def _with_injected(own: tuple[Container, ...] | None, had: tuple[Container, ...]) -> tuple[Container, ...]:
    names = {each.name for each in own or ()}
    return (*(each for each in had if each.name not in names), *(own or ()))


def _larger(old: Footprint, new: Footprint) -> Footprint:
    """A webhook sized a pod that is larger than its template and was never edited."""
    most = largest([old, new])
    return old if old == new else Footprint(most.requests, most.limits, most.ports, new.corrections)


def _net(charge: QuotaCharge, old: Pod, *, overlaps: bool) -> QuotaCharge:
    """A pod that is stopping still counts against a quota."""
    freed = 0 if overlaps else dict(charge.holders).get(old.uid, 0)
    return replace(charge, amount=charge.amount - freed, holders=())


def _merged(old: Pod, new: Pod, *, same_revision: bool) -> _Fields:
    had, gets = old.constraints, new.constraints
    if same_revision:
        # A namespace or a RuntimeClass may give more than it gave the old pod.
        kept = own_tolerations(had)
        added = tuple(each for each in gets.tolerations if each not in kept)
        constraints = replace(had, tolerations=kept + added)
    else:
        constraints = replace(gets, node_terms=had.node_terms if gets.node_terms is None else gets.node_terms)
    selector = dict(had.node_selector) | dict(gets.node_selector)
    constraints = replace(constraints, node_selector=tuple(selector.items()))
    fields: _Fields = {
        "footprint": new.footprint,
        "constraints": had if constraints == had else constraints,
        "priority": min(old.priority, new.priority),
        "resource_claims": with_new_claims((old if same_revision else new).resource_claims),
    }
    if same_revision:
        return fields
    claims = {each.name: each for each in (*new.volumes.claims, *old.volumes.claims)}
    volumes = PodVolumes(tuple(claims.values()), new.volumes.disks)
    labels = {**old.labels, **new.labels}
    return fields | {
        "labels": old.labels if labels == old.labels else labels,
        "volumes": old.volumes if volumes == old.volumes else volumes,
        "membership": new.membership,
        "containers": replace(old.containers, images=new.images),
    }
