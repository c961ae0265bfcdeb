"""Puts into words why a node can't give a pod's claims their devices."""

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from extender.model.devices import DeviceClaim, DeviceRequest, ExactRequest
from extender.model.node import Node
from extender.model.selectors import show_taint
from extender.model.units import counted
from extender.scheduling.rule import Obstacle
from extender.state.devices.allocator import consumption, matches, show_expression, tolerates
from extender.state.devices.index import Devices
from extender.state.devices.needs import Wanted
from extender.state.devices.selectors import selector_for

RULE = "resource_claim"
NAMED_HOLDERS = 3


def shortage(devices: Devices, claims: Sequence[Wanted], node: Node) -> Obstacle:
    """Blames the smallest part that fails by itself: a request, then a constraint, then the whole."""

    def fails(claim: DeviceClaim) -> bool:
        return not devices.allocate([claim], node).passes

    for claim in claims:
        for request in claim.spec.requests:
            if fails(DeviceClaim((request,))):
                return _of_request(devices, request, node)
    for claim in claims:
        for constraint in () if fails(replace(claim.spec, constraints=())) else claim.spec.constraints:
            if fails(replace(claim.spec, constraints=(constraint,))):
                how = "the same" if constraint.match_attribute else "different values of"
                text = f"too few free devices have {how} {constraint.attribute}"
                return Obstacle(RULE, text, code="constraint", subject=constraint.attribute)
    requests = [each for claim in claims for request in claim.spec.requests for each in request.alternatives]
    classes = ", ".join(dict.fromkeys(each.device_class_name for each in requests))
    text = f"too few free devices of class {classes} for all of its requests together"
    return Obstacle(RULE, text, code="together", subject=classes)


def _of_request(devices: Devices, request: DeviceRequest, node: Node) -> Obstacle:
    found = [_of_alternative(devices, each, node) for each in request.alternatives]
    return next((each for each in found if each.code == "count"), found[0])


def _of_alternative(devices: Devices, request: ExactRequest, node: Node) -> Obstacle:
    name = request.device_class_name

    def obstacle(code: str, text: str, detail: str = "") -> Obstacle:
        return Obstacle(RULE, text, detail, code=code, subject=name)

    if not (left := devices.of_class(name, node)):
        reachable = devices.pools.on(node)
        broken = reachable.incomplete + reachable.invalid
        return obstacle(
            "none", f"no devices of class {name}", f"pool {broken[0]} is not whole" if broken else ""
        )
    for expression in (each.cel.expression for each in request.selectors):
        if not (left := [each for each in left if matches(each, [selector_for(expression)]) is True]):
            return obstacle("selector", f"no device of class {name} matches {show_expression(expression)}")
    if not (left := [each for each in left if consumption(request, each) is not None]):
        asked = (request.capacity and request.capacity.requests) or {}
        amounts = ", ".join(f"{amount} of {capacity}" for capacity, amount in asked.items())
        return obstacle("capacity", f"no device of class {name} can give {amounts or 'its default share'}")
    needed, in_use = len(left) if request.wants_all else request.count, devices.holdings.in_use
    free = [
        each
        for each in left
        if request.admin_access or each.spec.allow_multiple_allocations or each.id not in in_use
    ]
    held = Counter(holder for each in left for holder in devices.holdings.holders_of(each.id))
    named = tuple(sorted(held)[:NAMED_HOLDERS])
    if len(left) < needed:
        return obstacle("count", f"it needs {needed} devices of class {name}, and the node has {len(left)}")
    if len(free) < needed:
        detail = f"needs {counted(needed, 'device')}: {len(free)} of {len(left)} free"
        found = obstacle("count", f"too few free devices of class {name}", detail)
        return found._replace(
            holders=named, missing_devices=needed - len(free), held_devices=tuple(held.items())
        )
    if len(free) - len(tainted := [each for each in free if not tolerates(request, each)]) < needed:
        taint = next(
            each for each in tainted[0].taints if not any(by.tolerates(each) for by in request.tolerations)
        )
        return obstacle("taint", f"devices of class {name} have the taint {show_taint(taint)}")
    found = obstacle("shared", f"too little is left of what the devices of class {name} share")
    return found._replace(holders=named)
