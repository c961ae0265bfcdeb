"""What the four volume filters share: a pod's claims as they stand, and checks on a node's labels."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from extender.model.claims import NO_VOLUMES, PodClaim
from extender.model.constraints import NodeTerm
from extender.model.kinds import Kind
from extender.model.pod import Pod
from extender.model.shapes import ClaimSpec, Metadata, OwnerReference
from extender.model.volumes import UNMADE, PersistentVolume, PersistentVolumeClaim
from extender.scheduling.rule import CycleState, Measure, Obstacle, UpstreamFilter
from extender.state.cluster import Cluster
from extender_core.fit import Check
from extender_core.offer import Reason


class VolumeFilter(UpstreamFilter):
    name = "volume"

    def has_lasting_checks(self, cluster: Cluster, pod: Pod) -> bool:
        return pod.volumes is NO_VOLUMES

    def depends_on(self, cluster: Cluster, pod: Pod) -> Hashable:
        if not pod.volumes.claims:
            return pod.volumes.disks
        own = pod.uid if any(each.volume for each in pod.volumes.claims) else None
        return pod.namespace, own, pod.volumes.disks, tuple(each.name for each in pod.volumes.claims)

    def describe(self, cycle: CycleState, node: str, failed: list[Measure]) -> Iterator[Obstacle]:
        # The filters share a name, so each is given the others' failures. Those with holders need more words.
        return (each.obstacle() for each in failed if not each.reason.resolvable)


class ClaimSubject(NamedTuple):
    """What a refusal says of some claims. It is the same for replicas whose own claims fail alike."""

    claims: tuple[str, ...]  # Each name lacks the part that is the pod's.
    detail: Hashable


def about(pod: Pod, claims: Iterable[str], detail: Hashable = None) -> ClaimSubject:
    return ClaimSubject(tuple(stem(pod, each) for each in claims), detail)


def stem(pod: Pod, claim: str) -> str:
    return claim.removeprefix(f"{pod.name}-").removesuffix(f"-{pod.name}")


class ClaimFault(NamedTuple):
    claim: str
    code: str
    text: str  # It follows the claim's name.
    detail: str | None = None


@dataclass(frozen=True, slots=True)
class Mount:
    claim: PersistentVolumeClaim
    volume: PersistentVolume | None  # It has one only if it is bound.
    new: bool  # The claim is yet to be made.
    own: bool  # Each replica has a claim of its own.
    ephemeral: bool

    @property
    def name(self) -> str:
        return self.claim.metadata.name or ""


@dataclass(slots=True)
class Mounts:
    found: list[Mount] = field(default_factory=list)
    faults: list[ClaimFault] = field(default_factory=list)  # Each of these keeps the pod off every node.
    unseen: list[Kind] = field(default_factory=list)


def mounts_of(cycle: CycleState) -> Mounts:
    """For `cycle.once`."""
    mounts, cluster = Mounts(), cycle.cluster
    if cycle.pod.volumes.claims and not cluster.stores[Kind.VOLUME_CLAIM].available:
        mounts.unseen.append(Kind.VOLUME_CLAIM)
    for wanted in {each.name: each for each in cycle.pod.volumes.claims}.values():
        if mount := _find(cycle, wanted, mounts):
            _judge(cluster, mount, mounts)
    return mounts


def _find(cycle: CycleState, wanted: PodClaim, mounts: Mounts) -> Mount | None:
    cluster, pod = cycle.cluster, cycle.pod
    name, template, own = pod.claim_name(wanted), wanted.template, bool(wanted.volume)
    claim = cluster.volumes.claims.get(f"{pod.namespace}/{name}")
    if claim and claim.uid == UNMADE:
        template = replace(claim.spec, storage_class_name=claim.class_name or claim.spec.storage_class_name)
        claim = None
    if cycle.counting_replicas and claim and _is_of_stateful_set(pod, name):
        template, own = replace(claim.spec, volume_name=None, storage_class_name=claim.class_name), True
    # A pod that the cluster doesn't hold is yet to be made, and so are its ephemeral claims.
    afresh = pod.uid not in cluster.pods if wanted.ephemeral else claim is None
    if template is not None and own and cycle.counting_replicas:
        # A volume that is kept for this replica's claim would serve no other.
        name, afresh = f"like {name}", True
    if template is not None and afresh:
        return Mount(_new_claim(cluster, pod, name, wanted, template), None, True, own, wanted.ephemeral)
    if claim is None:
        if cluster.stores[Kind.VOLUME_CLAIM].available:
            lack = ("unmade", "has not been made yet") if wanted.ephemeral else ("missing", "does not exist")
            mounts.faults.append(ClaimFault(name, *lack))
    elif claim.status.phase == "Lost":
        mounts.faults.append(ClaimFault(name, "lost", f"has lost its volume {claim.spec.volume_name}"))
    elif claim.metadata.deletion_timestamp:
        mounts.faults.append(ClaimFault(name, "deleting", "is being deleted"))
    elif wanted.ephemeral and not any(
        each.controller and each.uid == pod.uid for each in claim.metadata.owner_references or ()
    ):
        mounts.faults.append(ClaimFault(name, "foreign", "was not made for this pod"))
    else:
        volume = cluster.volumes.volumes.get(claim.spec.volume_name or "") if claim.is_bound else None
        return Mount(claim, volume, False, own, wanted.ephemeral)
    return None


def _judge(cluster: Cluster, mount: Mount, mounts: Mounts) -> None:
    """Adds a claim to those that the filters check, unless it is at fault or too little is known of it."""

    def fault(code: str, text: str, detail: str | None = None) -> None:
        mounts.faults.append(ClaimFault(mount.name, code, text, detail))

    claim, named = mount.claim, mount.claim.spec.volume_name
    its_class = cluster.volumes.classes.get(claim.class_name)
    if mount.new and named in cluster.volumes.volumes:
        mounts.found.append(Mount(claim, cluster.volumes.volumes[named], True, mount.own, mount.ephemeral))
    elif claim.is_bound or (mount.new and named):
        if not cluster.stores[Kind.VOLUME].available:
            mounts.unseen.append(Kind.VOLUME)
        elif mount.volume is None:
            fault("no_volume", f"names volume {named}, which does not exist", named)
        mounts.found.append(mount)
    elif named:
        fault("binding", f"is not yet bound to volume {named}, which it names", named)
    elif (claim.class_name or mount.new) and not cluster.stores[Kind.STORAGE_CLASS].available:
        mounts.unseen.append(Kind.STORAGE_CLASS)
    elif mount.new or (its_class and its_class.waits_for_consumer):
        mounts.found.append(mount)
    elif its_class and its_class.provisions:
        maker = its_class.provisioner
        fault("unprovisioned", f"is unbound: {maker} has made no volume for it", maker)
    elif its_class:
        fault("unmatched", "is unbound: no volume matches it")
    else:
        fault("no_class", f"is unbound: {lack_of_class(claim)}", claim.class_name)


def lack_of_class(claim: PersistentVolumeClaim) -> str:
    return (
        f"its StorageClass {claim.class_name} does not exist"
        if claim.class_name
        else "it has no StorageClass"
    )


def _is_of_stateful_set(pod: Pod, claim: str) -> bool:
    return pod.owner is not None and pod.owner.kind == "StatefulSet" and claim.endswith(f"-{pod.name}")


def _new_claim(
    cluster: Cluster, pod: Pod, name: str, wanted: PodClaim, spec: ClaimSpec
) -> PersistentVolumeClaim:
    if spec.storage_class_name is None:
        # The API server fills in the newest default class.
        defaults = sorted(
            (each for each in cluster.volumes.classes.values() if each.is_default), key=lambda each: each.key
        )
        if newest := max(defaults, key=lambda each: each.metadata.creation_timestamp or "", default=None):
            spec = replace(spec, storage_class_name=newest.key)
    owners = (OwnerReference("v1", "Pod", pod.name, pod.uid, True),) if wanted.ephemeral else None
    return PersistentVolumeClaim(Metadata(name, pod.namespace, "new", owner_references=owners), spec)


def pinning(terms: tuple[NodeTerm, ...]) -> tuple[str, list[str]] | None:
    """The label and its values, if the terms ask no more than that one label has one of them."""
    asked = [each for term in terms for each in term.match_expressions or ()]
    if not terms or any(len(term.match_expressions or ()) != 1 or term.match_fields for term in terms):
        return None
    if any((each.key, each.operator) != (asked[0].key, "In") for each in asked):
        return None
    return asked[0].key, list(dict.fromkeys(value for each in asked for value in each.values or ()))


def selected_by(cluster: Cluster, reason: Reason, terms: tuple[NodeTerm, ...]) -> Check:
    # Each local volume has terms of its own, so a test of every node could not be reused.
    if pinned := pinning(terms):
        domains = cluster.columns.label(pinned[0])
        return domains.check(reason, [value for value in pinned[1] if value in domains.numbers])
    return cluster.columns.predicate(
        reason, terms, lambda node: any(term.matches(node.name, node.labels) for term in terms)
    )
