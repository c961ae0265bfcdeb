"""ResourceQuota: which quotas count a pod, and what each replica takes from them."""

from collections.abc import Iterator, Mapping
from typing import Any

from extender.model.api_admission import QuotaCharge, QuotaScope, ResourceQuota
from extender.model.constraints import Requirement
from extender.model.kinds import Kind
from extender.model.owners import applied_as
from extender.model.pod import Pod
from extender.model.resources import is_extended, to_amount, to_amounts
from extender.model.shapes import Resources
from extender.workloads.api_admission.draft import Draft, resources_of

_COMPUTE = ("cpu", "memory", "ephemeral-storage")
_MUST_BE_GIVEN = ("cpu", "memory")


def quota_charges(draft: Draft, whole_spec: Mapping[str, Any], pod: Pod) -> Iterator[QuotaCharge]:
    """`whole_spec` has the fields that only scopes read. A pod that omits a capped amount is refused."""
    quotas = [each for each in draft.in_namespace(Kind.RESOURCE_QUOTA) if _counts(each, draft, whole_spec)]
    if not quotas:
        return
    overhead = to_amounts(draft.spec.overhead)
    limits = {key: amount + overhead.get(key, 0) for key, amount in draft.pod_totals()[1].items() if amount}
    amounts = {"requests": pod.footprint.requests, "limits": limits}
    neighbours = list(draft.cluster.pods_in(draft.namespace))
    predecessors = [other for other in neighbours if other.owner and applied_as(other) == applied_as(pod)]
    for quota in quotas:
        name, used = quota.metadata.name or "", quota.status.used or {}
        for entry, hard in (quota.spec.hard or {}).items():
            if (meaning := _meaning(entry)) is None:
                continue
            side, resource = meaning
            if lacking := _containers_without(draft, side, resource):
                draft.refusals.append(f"ResourceQuota {name} needs {side}.{resource} on container {lacking}")
            if amount := amounts[side].get(resource):
                # A quota that is still to be applied has no status, so its use is added up here.
                taken = (
                    to_amount(resource, used[entry])
                    if entry in used
                    else sum(_share(other, side, resource) for other in neighbours)
                )
                shares = tuple((other.uid, _share(other, side, resource)) for other in predecessors)
                yield QuotaCharge(name, entry, resource, amount, to_amount(resource, hard) - taken, shares)


def _meaning(entry: str) -> tuple[str, str] | None:
    """Returns "requests" or "limits" and the resource, or None if the entry isn't about pods."""
    if entry in ("pods", "count/pods"):
        return "requests", "pods"
    if entry in _COMPUTE or entry.startswith("hugepages-"):
        return "requests", entry
    side, _, resource = entry.partition(".")
    is_special = is_extended(resource) or resource.startswith("hugepages-")
    if (side in ("requests", "limits") and resource in _COMPUTE) or (side == "requests" and is_special):
        return side, resource
    return None


def _share(pod: Pod, side: str, resource: str) -> int:
    return (pod.footprint.limits if side == "limits" else pod.footprint.requests).get(resource, 0)


def _containers_without(draft: Draft, side: str, resource: str) -> str:
    pod_level = draft.spec.resources
    if resource not in _MUST_BE_GIVEN or (pod_level and (pod_level.requests or pod_level.limits)):
        return ""
    lacking = (each for each in draft.containers if resource not in getattr(resources_of(each), side))
    return ", ".join(str(each.name) for each in lacking)


def _counts(quota: ResourceQuota, draft: Draft, whole_spec: Mapping[str, Any]) -> bool:
    selector = quota.spec.scope_selector
    scopes = [*map(QuotaScope, quota.spec.scopes or ()), *((selector and selector.match_expressions) or ())]
    return all(_is_in(scope, draft, whole_spec) for scope in scopes)


def _is_in(scope: QuotaScope, draft: Draft, whole_spec: Mapping[str, Any]) -> bool:
    match scope.scope_name:
        case "Terminating" | "NotTerminating" as name:
            return (whole_spec.get("activeDeadlineSeconds") is not None) == (name == "Terminating")
        case "BestEffort" | "NotBestEffort" as name:
            return _is_best_effort(draft) == (name == "BestEffort")
        case "PriorityClass":
            own = draft.spec.priority_class_name
            return Requirement("class", scope.operator, scope.values).matches({"class": own} if own else {})
        case "CrossNamespacePodAffinity":
            return _names_namespaces(whole_spec.get("affinity"))
    return False


def _is_best_effort(draft: Draft) -> bool:
    given = [*map(resources_of, draft.containers), draft.spec.resources or Resources()]
    amounts = (to_amounts(side) for each in given for side in (each.requests, each.limits))
    return not any(each.get("cpu") or each.get("memory") for each in amounts)


def _names_namespaces(part: object) -> bool:
    if isinstance(part, dict) and "topologyKey" in part:
        return bool(part.get("namespaces")) or part.get("namespaceSelector") is not None
    inner = part.values() if isinstance(part, dict) else part if isinstance(part, list) else ()
    return any(map(_names_namespaces, inner))
