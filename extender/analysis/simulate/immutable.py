"""Changes to a stored workload or claim that the API server refuses."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from extender.config.companions import Companions
from extender.config.manifests import Workload
from extender.model.controllers import Deployment, StatefulSet
from extender.model.devices import ResourceClaim, ResourceClaimTemplate
from extender.model.kinds import Kind
from extender.model.resources import to_amounts
from extender.model.shapes import ApiObject, ClaimSpec
from extender.model.unchecked import Unchecked
from extender.state.cluster import Cluster
from extender.state.devices.pools import milli


def about_immutable_fields(cluster: Cluster, workloads: Iterable[Workload]) -> Iterator[Unchecked]:
    for each in workloads:
        if each.kind in ("Deployment", "StatefulSet") and not each.pod_count:
            stored = cluster.stores[Kind(each.kind)].items.get(each.pod.key)
            # An older snapshot has no selector, and lacks the other fields too.
            if stored and stored.spec.selector and (fields := " and ".join(_changed(each, stored))):
                yield Unchecked(
                    f"{each.kind} {each.pod.key}",
                    f"The API server refuses a change to its {fields}, so it must be deleted and made anew. "
                    "It was played as a rollout.",
                )


def about_changed_claims(cluster: Cluster, companions: Companions) -> Iterator[Unchecked]:
    """Ask this before the companions are added."""
    for kind, new in companions:
        old = cluster.stores[kind].items.get(new.key)
        if old is not None and _devices_of(old) != _devices_of(new):
            played = "new" if kind is Kind.RESOURCE_CLAIM_TEMPLATE else "stored"
            yield Unchecked(
                f"{kind.value} {new.key}",
                "The API server refuses a change to its spec, so it must be deleted and made anew. "
                f"The {played} one was used.",
            )


def _devices_of(source: ApiObject) -> object:
    """What a claim asks for, whichever defaults the API server has filled in."""
    if not isinstance(source, ResourceClaim | ResourceClaimTemplate):
        return None
    claim = (source.spec if isinstance(source, ResourceClaim) else source.spec.spec).devices
    return claim.constraints, [
        (
            request.name,
            replace(each, admin_access=bool(each.admin_access), tolerations=(), capacity=None),
            [(by.key or "", by.value or "", by.effect or "") for by in each.tolerations],
            {
                name: milli(amount)
                for name, amount in ((each.capacity and each.capacity.requests) or {}).items()
            },
        )
        for request in claim.requests
        for each in request.alternatives
    ]


def _changed(workload: Workload, stored: Deployment | StatefulSet) -> Iterator[str]:
    spec, selector = workload.spec, stored.spec.selector
    written = spec["selector"].get("matchLabels") if isinstance(spec.get("selector"), dict) else None
    if selector and (written or {}) != (selector.match_labels or {}):
        yield "selector"
    if isinstance(stored, StatefulSet):
        policy = stored.spec.pod_management_policy
        if policy and policy != (spec.get("podManagementPolicy") or "OrderedReady"):
            yield "podManagementPolicy"
        had = {
            each.metadata.name: _asked(each.claim_spec) for each in stored.spec.volume_claim_templates or ()
        }
        own = (each for each in workload.pod.volumes.claims if each.volume and not each.ephemeral)
        if had != {each.volume: _asked(each.template or ClaimSpec()) for each in own}:
            yield "volumeClaimTemplates"


def _asked(spec: ClaimSpec) -> object:
    size = to_amounts(spec.resources.requests if spec.resources else None)
    return size, spec.access_modes, spec.storage_class_name
