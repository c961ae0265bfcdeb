"""The volumes and devices that a pod asks for."""

from collections.abc import Iterable
from operator import attrgetter

from msgspec.structs import astuple, replace

from extender.model.decoding import Record
from extender.model.shapes import (
    ClaimSpec,
    ClaimTemplate,
    DiskSource,
    DiskSources,
    PodResourceClaim,
    PodSpec,
    PodStatus,
    Volume,
)


class PodClaim(Record):
    name: str  # This names a PersistentVolumeClaim in the pod's namespace.
    template: ClaimSpec | None = None  # A controller makes the claim from this, if it doesn't exist.
    ephemeral: bool = False  # The claim is made for this pod alone, and goes with it.
    volume: str = ""  # This is set if each replica has its own claim, named after it and this volume.


class Disk(Record):
    kind: str  # This is the field of `DiskSources` that holds it.
    source: DiskSource

    @property
    def handle(self) -> str:
        source = self.source
        named = source.volume_id or source.pd_name or source.disk_uri or source.iqn
        return named or f"{source.pool or 'rbd'}/{source.image}"


class PodVolumes(Record):
    claims: tuple[PodClaim, ...] = ()
    disks: tuple[Disk, ...] = ()  # These are named in the pod itself, without a claim.


class DeviceCharge(Record):
    """Some devices of one class that a pod has, or asks for."""

    resources: tuple[str, ...]  # They count as the class's own resource, and as any that the class serves.
    count: int
    shared_claim: str | None = None  # Other pods may name this claim too, and its devices count once.
    requested_as: str | None = None  # The pod's requests have them already, under this name.
    is_allocated: bool = False  # The shared claim has its devices, so one more pod takes none.
    is_fallback: bool = False  # Only a later alternative of a request asks for them.
    wants_all: bool = False

    @property
    def amounts(self) -> dict[str, int]:
        """What it adds to the pod's requests."""
        return {name: self.count for name in self.resources if name != self.requested_as}


UNSEEN_CLAIM = DeviceCharge((), 0)  # Berth has seen neither the claim nor its template.
NO_VOLUMES = PodVolumes()
_sources_of, _NO_SOURCES = attrgetter(*DiskSources.__struct_fields__), astuple(DiskSources())


def disk_in(sources: DiskSources) -> Disk | None:
    for kind in DiskSources.__struct_fields__:
        if (source := getattr(sources, kind)) is not None:
            return Disk(kind, source)
    return None


def volumes_of(pod_name: str, volumes: Iterable[Volume]) -> PodVolumes:
    claims, disks = [], []
    for volume in volumes:
        if volume.persistent_volume_claim is not None:
            claims.append(PodClaim(volume.persistent_volume_claim.claim_name))
        elif volume.ephemeral is not None:
            template = volume.ephemeral.volume_claim_template or ClaimTemplate()
            claims.append(PodClaim(f"{pod_name}-{volume.name}", template.claim_spec, True, volume.name))
        elif _sources_of(volume) != _NO_SOURCES and (disk := disk_in(volume)):
            disks.append(disk)
    return PodVolumes(tuple(claims), tuple(disks)) if claims or disks else NO_VOLUMES


def with_new_claims(claims: Iterable[PodResourceClaim]) -> tuple[PodResourceClaim, ...]:
    """Another pod with the same spec gets claims of its own from the templates."""
    return tuple(
        replace(each, resource_claim_name=None) if each.resource_claim_template_name else each
        for each in claims
    )


def resource_claims_of(spec: PodSpec, status: PodStatus) -> tuple[PodResourceClaim, ...]:
    """A claim that comes from a template has a `resource_claim_name` once it has been made."""
    made = {each.name: each.resource_claim_name for each in status.resource_claim_statuses or ()}
    return tuple(
        replace(each, resource_claim_name=each.resource_claim_name or made.get(each.name))
        for each in spec.resource_claims or ()
        # A status without a name says that no claim was needed.
        if made.get(each.name, True)
    )
