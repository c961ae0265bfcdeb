"""What API admission makes of the claims that must be created before a pod can start."""

from collections.abc import Iterator
from typing import Any

from extender.model.kinds import Kind
from extender.model.resources import to_amount
from extender.model.volumes import PersistentVolumeClaim
from extender.scheduling.rule import CycleState
from extender.scheduling.upstream.claims import Mount, mounts_of
from extender.state.cluster import Cluster

_OF_CLASS = ".storageclass.storage.k8s.io/"
_COUNTS = ("persistentvolumeclaims", "count/persistentvolumeclaims")


def sizes_out_of_range(cycle: CycleState) -> Iterator[str]:
    for limit_range in _bearing_on_claims(cycle, Kind.LIMIT_RANGE):
        for item in (each for each in limit_range.spec.limits or () if each.type == "PersistentVolumeClaim"):
            least, most = ((bound or {}).get("storage") for bound in (item.min, item.max))
            sizes = [each.claim.size for each in _new_mounts(cycle)]
            if least and any(size < to_amount("storage", least) for size in sizes):
                yield f"LimitRange {limit_range.metadata.name} needs a claim to ask for at least {least}"
            if most and any(size > to_amount("storage", most) for size in sizes):
                yield f"LimitRange {limit_range.metadata.name} lets a claim ask for at most {most}"


def storage_charges(cycle: CycleState) -> Iterator[tuple[str, str, str, int, int]]:
    """Yields a quota, its entry and resource, what each replica's claims take, and what is left for those."""
    for quota in _bearing_on_claims(cycle, Kind.RESOURCE_QUOTA):
        if quota.spec.scopes or quota.spec.scope_selector or not (mounts := _new_mounts(cycle)):
            continue
        for entry, hard in (quota.spec.hard or {}).items():
            if not any(_charge(entry, each.claim) for each in mounts):
                continue
            resource = "storage" if entry.endswith("requests.storage") else "persistentvolumeclaims"
            own = sum(_charge(entry, each.claim) for each in mounts if each.own)
            shared = sum(_charge(entry, each.claim) for each in mounts if not each.own)
            used = sum(_charge(entry, each) for each in _other_claims(cycle.cluster, mounts))
            yield quota.metadata.name, entry, resource, own, to_amount(resource, hard) - used - shared


def _bearing_on_claims(cycle: CycleState, kind: Kind) -> Iterator[Any]:
    stored = cycle.cluster.stores[kind].items.values() if cycle.pod.volumes.claims else ()
    return (each for each in stored if each.metadata.namespace == cycle.pod.namespace and _new_mounts(cycle))


def _new_mounts(cycle: CycleState) -> list[Mount]:
    return [each for each in cycle.once(mounts_of).found if each.new]


def _other_claims(cluster: Cluster, mounts: list[Mount]) -> Iterator[PersistentVolumeClaim]:
    """A quota's status would miss the claims of a fork. An ephemeral claim goes with its pod."""
    namespace, made = mounts[0].claim.metadata.namespace, {each.claim.key for each in mounts}
    for key, claim in cluster.volumes.claims.items():
        if claim.metadata.namespace == namespace and key not in made:
            owner = claim.controller
            if not (owner and owner.kind == "Pod" and owner.uid not in cluster.pods):
                yield claim


def _charge(entry: str, claim: PersistentVolumeClaim) -> int:
    entry = entry.removeprefix(f"{claim.class_name}{_OF_CLASS}")
    return claim.size if entry == "requests.storage" else int(entry in _COUNTS)
