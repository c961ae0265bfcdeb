"""ResourceQuota: which quotas count a pod, and what each replica takes from them."""

from collections.abc import Hashable, Iterable, Iterator, Mapping

from extender.model.api_admission import QuotaCharge, QuotaScope, ResourceQuota
from extender.model.constraints import Requirement
from extender.model.kinds import Kind
from extender.model.pod import Pod
from extender.model.resources import is_extended, to_amount, to_amounts
from extender.model.shapes import Resources
from extender.model.volumes import UNMADE
from extender.workloads.api_admission.claim_quota import is_for_claims, taken_by, taken_by_own_claims
from extender.workloads.api_admission.draft import Draft, resources_of

_COMPUTE = ("cpu", "memory", "ephemeral-storage")
_MUST_BE_GIVEN = ("cpu", "memory")


def quota_charges(draft: Draft, pod: Pod, neighbours: Iterable[Pod]) -> Iterator[QuotaCharge]:
    """`neighbours` are the stored pods of its namespace. A pod that omits a capped amount is refused."""
    quotas = [each for each in draft.in_namespace(Kind.RESOURCE_QUOTA) if _counts(each, draft, pod)]
    if not quotas:
        return
    cluster, amounts = draft.cluster, _amounts(draft, pod)
    claims = [each for each in cluster.devices.claims.values() if each.metadata.namespace == draft.namespace]
    unmade = [each for each in claims if each.uid == UNMADE]
    of_all, of_unmade = taken_by(cluster, claims), taken_by(cluster, unmade)
    named = {each.resource_claim_name for each in pod.resource_claims}
    of_named = taken_by(cluster, (each for each in unmade if each.metadata.name in named))
    alike: dict[Hashable, list[Pod]] = {}
    # A pod that has charges of its own was added in a fork, and the rule counts it by those.
    for other in (each for each in neighbours if each.admission is None):
        key = (
            id(other.sizing),
            id(other.constraints),
            other.footprint,
            cluster.devices.may_serve(other) and other.uid,
        )
        alike.setdefault(key, []).append(other)
    stored = [(Draft(draft.cluster, draft.namespace, pods[0].sizing), pods) for pods in alike.values()]
    for quota in quotas:
        name, used = quota.metadata.name or "", quota.status.used or {}
        counted = [(_amounts(each, pods[0]), pods) for each, pods in stored if _counts(quota, each, pods[0])]
        for entry, hard in (quota.spec.hard or {}).items():
            if (meaning := _meaning(entry)) is None:
                continue
            side, resource = meaning
            if lacking := _containers_without(draft, side, resource):
                draft.refusals.append(f"ResourceQuota {name} needs {side}.{resource} on container {lacking}")
            # No claim is in a scope.
            for_claims = "" if quota.spec.scopes or quota.spec.scope_selector else entry
            by_claims = amounts["claims"].get(for_claims, 0)
            if not (amount := amounts[side].get(resource, 0) + by_claims) and not of_named[for_claims]:
                continue
            shares = [(other, own, own[side].get(resource, 0)) for own, pods in counted for other in pods]
            if entry in used:
                taken = to_amount(resource, used[entry]) + of_unmade[for_claims]
            else:
                # A quota that is still to be applied has no status, so its use is added up here.
                taken = sum(share for _, _, share in shares) + of_all[for_claims]
            room = to_amount(resource, hard) - taken
            if room < 0 and of_named[for_claims]:
                draft.refusals.append(f"its resource claim would exceed ResourceQuota {name} for {entry}")
            held = tuple(
                (other.uid, share + own["claims"].get(for_claims, 0))
                for other, own, share in shares
                if _holds_its_share(other)
            )
            if amount:
                yield QuotaCharge(
                    name, entry, resource, amount, room, held, by_claims + (entry == "count/pods")
                )


def _holds_its_share(pod: Pod) -> bool:
    """A terminating pod may have outlasted its grace period, and then the status has stopped counting it."""
    return not pod.terminating


def _amounts(draft: Draft, pod: Pod) -> dict[str, Mapping[str, int]]:
    overhead = to_amounts(draft.spec.overhead)
    limits = {key: amount + overhead.get(key, 0) for key, amount in draft.pod_totals()[1].items() if amount}
    return {
        "requests": pod.footprint.requests,
        "limits": limits,
        "claims": taken_by_own_claims(draft.cluster, pod),
    }


def _meaning(entry: str) -> tuple[str, str] | None:
    """Returns "requests" or "limits" and the resource, or None if the entry isn't about pods or claims."""
    if entry in ("pods", "count/pods"):
        return "requests", "pods"
    if is_for_claims(entry):
        return "requests", entry.removeprefix("requests.")
    if entry in _COMPUTE or entry.startswith("hugepages-"):
        return "requests", entry
    side, _, resource = entry.partition(".")
    is_special = is_extended(resource) or resource.startswith("hugepages-")
    if (side in ("requests", "limits") and resource in _COMPUTE) or (side == "requests" and is_special):
        return side, resource
    return None


def _containers_without(draft: Draft, side: str, resource: str) -> str:
    pod_level = draft.spec.resources
    if resource not in _MUST_BE_GIVEN or (pod_level and (pod_level.requests or pod_level.limits)):
        return ""
    lacking = (each for each in draft.containers if resource not in getattr(resources_of(each), side))
    return ", ".join(str(each.name) for each in lacking)


def _counts(quota: ResourceQuota, draft: Draft, pod: Pod) -> bool:
    selector = quota.spec.scope_selector
    scopes = [*map(QuotaScope, quota.spec.scopes or ()), *((selector and selector.match_expressions) or ())]
    return all(_is_in(scope, draft, pod) for scope in scopes)


def _is_in(scope: QuotaScope, draft: Draft, pod: Pod) -> bool:
    match scope.scope_name:
        case "Terminating" | "NotTerminating" as name:
            return (draft.spec.active_deadline_seconds is not None) == (name == "Terminating")
        case "BestEffort" | "NotBestEffort" as name:
            return _is_best_effort(draft) == (name == "BestEffort")
        case "PriorityClass":
            own = draft.spec.priority_class_name
            return Requirement("class", scope.operator, scope.values).matches({"class": own} if own else {})
        case "CrossNamespacePodAffinity":
            return _names_namespaces(pod)
    return False


def _is_best_effort(draft: Draft) -> bool:
    given = [*map(resources_of, draft.containers), draft.spec.resources or Resources()]
    amounts = (to_amounts(side) for each in given for side in (each.requests, each.limits))
    return not any(each.get("cpu") or each.get("memory") for each in amounts)


def _names_namespaces(pod: Pod) -> bool:
    wishes = pod.constraints
    terms = wishes.affinity + wishes.anti_affinity + tuple(term for term, _ in wishes.preferred_pods)
    return any(term.namespaces or term.namespace_selector is not None for term in terms)
