"""Changes to a pod that the remedies of several rules make."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from extender.model.api_admission import QuotaCharge
from extender.model.kinds import Kind
from extender.model.pod import Pod
from extender.model.resources import is_extended, to_amount, to_milli
from extender.model.units import show_amount
from extender.scheduling.rule import CycleState, Obstacle, Remedy
from extender.state.cluster import Cluster
from extender_core.footprint import Footprint

_MEBIBYTE = 2**20


def lowering(cycle: CycleState, obstacle: Obstacle, field: str = "requests") -> Iterator[Remedy]:
    """For a shortage, has the pod ask for that much less."""
    cluster, pod, resource, short = cycle.cluster, cycle.pod, obstacle.resource, obstacle.short
    if not (resource and short):
        return
    asked = getattr(pod.footprint, field).get(resource, 0)
    left = asked - short
    shown = show_amount(resource, left)
    if shown.endswith("i"):
        # A rounded amount may be more than there is room for.
        left -= left % _MEBIBYTE
        shown = f"{left >> 30}Gi" if left % 2**30 == 0 else f"{left >> 20}Mi"
    if left > 0 and resource != "pods" and _would_be_admitted(cluster, pod, resource, field, left):

        def lower(pod: Pod) -> Pod:
            amounts = dict(getattr(pod.footprint, field))
            return with_footprint(pod, **{field: amounts | {resource: min(left, amounts[resource])}})

        cost = 1 + 5 * short / asked + 2 * is_extended(resource)
        must_be_equal = is_extended(resource) or resource.startswith("hugepages-")
        what = "request and limit" if must_be_equal else field[:-1]
        yield Remedy(f"lower {field}", f"lower its {resource} {what} to {shown}", cost, lower, resource)


def _would_be_admitted(cluster: Cluster, pod: Pod, resource: str, field: str, amount: int) -> bool:
    """Whether the API server could accept a pod whose requests or limits add up to this amount."""
    if field == "limits":
        return amount >= pod.footprint.requests.get(resource, 0)
    for each in cluster.stores[Kind.LIMIT_RANGE].items.values():
        for item in each.spec.limits or () if each.metadata.namespace == pod.namespace else ():
            least, ratio = (item.min or {}).get(resource), (item.max_limit_request_ratio or {}).get(resource)
            if least is not None and amount < to_amount(resource, least):
                return False
            if ratio and pod.footprint.limits.get(resource, 0) * 1000 > amount * to_milli(resource, ratio):
                return False
    return True


def dropping_ports(pod: Pod) -> Remedy:
    ports = pod.footprint.ports
    text = f"change or drop its host port{'s' * (len(ports) > 1)} {', '.join(map(str, ports))}"
    return Remedy("ports", text, 2.5, lambda pod: with_footprint(pod, ports=()))


def with_constraints(pod: Pod, **parts: Any) -> Pod:
    return replace(pod, constraints=replace(pod.constraints, **parts))


def with_footprint(pod: Pod, **parts: Any) -> Pod:
    """A pod that is yet to be created then takes that much more or less of its quotas."""
    old = {name: getattr(pod.footprint, name) for name in ("requests", "limits", "ports")}
    new, admission = old | parts, pod.admission

    def resized(charge: QuotaCharge) -> QuotaCharge:
        side, name = "limits" if charge.entry.startswith("limits.") else "requests", charge.resource
        return replace(charge, amount=charge.amount + new[side].get(name, 0) - old[side].get(name, 0))

    if admission:
        admission = replace(admission, charges=tuple(map(resized, admission.charges)))
    return replace(pod, footprint=Footprint(**new)).with_admission(admission)
