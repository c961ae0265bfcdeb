"""The device selectors of a release that the API server may refuse."""

from collections.abc import Iterator
from itertools import chain

from extender.config.companions import Companions
from extender.model.devices import DeviceClass, ResourceClaim, ResourceClaimTemplate
from extender.model.shapes import ApiObject
from extender.model.unchecked import Unchecked
from extender.state.cluster import Cluster
from extender.state.devices.allocator import show_expression


def about_new_selectors(cluster: Cluster, companions: Companions) -> Iterator[Unchecked]:
    """Ask this before the companions are added, since what the cluster has was accepted."""
    written = dict.fromkeys(each for _, new in companions for each in _expressions(new))
    if not written:
        return
    # The library is large, so only a release that has selectors loads it.
    from extender.state.devices.selector_validation import possible_refusal

    devices = cluster.devices
    stored = chain(devices.classes.values(), devices.templates.values(), devices.claims.values())
    accepted = set(chain.from_iterable(map(_expressions, stored)))
    for expression in written:
        if expression not in accepted and (why := possible_refusal(expression) or _gate(cluster, expression)):
            yield Unchecked(
                f"Device selector {show_expression(expression)}",
                f"The API server may refuse it ({why}). Try it with kubectl apply --dry-run=server.",
            )


def _gate(cluster: Cluster, expression: str) -> str | None:
    if "allowMultipleAllocations" not in expression or cluster.minor_version >= 36:
        return None
    devices = (each for piece in cluster.devices.slices.values() for each in piece.spec.devices)
    if any(each.allow_multiple_allocations for each in devices):
        return None
    return "allowMultipleAllocations needs the feature gate DRAConsumableCapacity"


def _expressions(source: ApiObject) -> list[str]:
    if isinstance(source, DeviceClass):
        return [each.cel.expression for each in source.spec.selectors]
    if not isinstance(source, ResourceClaim | ResourceClaimTemplate):
        return []
    claim = (source.spec if isinstance(source, ResourceClaim) else source.spec.spec).devices
    alternatives = (each for request in claim.requests for each in request.alternatives)
    return [selector.cel.expression for each in alternatives for selector in each.selectors]
