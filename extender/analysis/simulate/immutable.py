"""Changes to a stored workload that the API server refuses."""

from collections.abc import Iterable, Iterator

from extender.config.manifests import Workload
from extender.model.controllers import Deployment, StatefulSet
from extender.model.kinds import Kind
from extender.model.resources import to_amounts
from extender.model.shapes import ClaimSpec
from extender.model.unchecked import Unchecked
from extender.state.cluster import Cluster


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
