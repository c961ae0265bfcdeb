"""kube-scheduler's search for the devices of a pod's claims on one node. The first complete answer wins."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from extender.model.constraints import NodeSelector, NodeTerm, Requirement
from extender.model.devices import (
    AllocatedDevice,
    AllocatedDevices,
    Allocation,
    Attribute,
    Capacity,
    DeviceClaim,
    DeviceClass,
    DeviceConstraint,
    DeviceId,
    ExactRequest,
)
from extender.state.devices.pools import Counters, Device, Pool, Reachable, milli
from extender.state.devices.selectors import Selector, selector_for

MOST_IN_A_CLAIM = 32
MOST_SELECTORS = 32
# A search may take back so many choices on one node, but on average only the second number on each.
MOST_RETREATS, USUAL_RETREATS = 5000, 50
MOST_DEPTH = 200

InUse = Mapping[DeviceId, Mapping[str, AllocatedDevice]]


class Outcome(NamedTuple):
    allocations: tuple[Allocation, ...] | None = None  # There is one for each claim, if all can be met.
    error: str | None = None  # An error ends the pod's attempt on every node.
    unknown: str | None = None  # This is what Berth does not model. The node is then left to kube-scheduler.

    @property
    def passes(self) -> bool:
        return self.allocations is not None or self.unknown is not None


class _StopError(Exception):
    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


class _Option(NamedTuple):
    """One way to meet a request."""

    claim: int
    name: str
    request: ExactRequest
    constraints: tuple[DeviceConstraint, ...]
    candidates: dict[Device, bool | str]  # Text is a selector's error, which counts only if it is reached.


def selectors_of(request: ExactRequest, classes: Mapping[str, DeviceClass]) -> list[Selector]:
    its_class = classes.get(request.device_class_name)
    written = (*(its_class.spec.selectors if its_class else ()), *request.selectors)
    return [selector_for(each.cel.expression) for each in written]


def matches(device: Device, selectors: Sequence[Selector]) -> bool | str:
    for selector in selectors:
        if (answer := selector.test(device)) is not True:
            return answer and f"selector {show_expression(selector.expression)} fails: {answer}"
    return True


def show_expression(expression: str) -> str:
    words = " ".join(expression.split())
    return f"`{words[:200]}{'...' * (len(words) > 200)}`"


def tolerates(request: ExactRequest, device: Device) -> bool:
    return all(any(each.tolerates(taint) for each in request.tolerations) for taint in device.taints)


def consumption(request: ExactRequest, device: Device) -> dict[str, int] | None:
    """What the request would use of each capacity of the device. None if the device can never give that."""
    asked, capacities = (request.capacity and request.capacity.requests) or {}, device.spec.capacity or {}
    if not asked.keys() <= capacities.keys():
        return None
    if not device.spec.allow_multiple_allocations:
        return {} if all(milli(asked[name]) <= milli(capacities[name].value) for name in asked) else None
    used = {}
    for name, capacity in capacities.items():
        amount = _rounded(milli(asked[name]) if name in asked else None, capacity)
        if amount is None or amount > milli(capacity.value):
            return None
        used[name] = amount
    return used


def _rounded(asked: int | None, capacity: Capacity) -> int | None:
    policy = capacity.request_policy
    if asked is None:
        return milli(capacity.value if policy is None or policy.default is None else policy.default)
    if policy is not None and (valid := policy.valid_range):
        least, step = milli(valid.min), milli(valid.step) or 1
        amount = least + -(-max(asked - least, 0) // step) * step
        return amount if valid.max is None or amount <= milli(valid.max) else None
    if policy is not None and policy.valid_values:
        return min((each for each in map(milli, policy.valid_values) if each >= asked), default=None)
    return asked


def _only_on(node: str) -> NodeSelector:
    return NodeSelector((NodeTerm(match_fields=(Requirement("metadata.name", "In", (node,)),)),))


class Search:
    def __init__(
        self, node: str, reachable: Reachable, in_use: InUse, classes: Mapping[str, DeviceClass], version: int
    ) -> None:
        self._node, self._reachable, self._in_use = node, reachable, in_use
        self._classes, self._version = classes, version
        self._requests: list[list[_Option]] = []
        self._taken: list[tuple[_Option, Device]] = []
        self._takers: dict[Device, list[_Option]] = {}
        self._counters: dict[Pool, Counters] = {}
        self._likeness: dict[Device, Hashable] = {}
        self._has_retreated = False
        self.retreats = MOST_RETREATS  # It may take back this many more choices.

    def run(self, claims: Sequence[DeviceClaim]) -> Outcome:
        if len(claims) == 1 and (allocation := self._first_free(claims[0])):
            return Outcome((allocation,))
        requests = (each for claim in claims for request in claim.requests for each in request.alternatives)
        if len({each for request in requests for each in request.selectors}) > MOST_SELECTORS:
            return Outcome(unknown=f"more than {MOST_SELECTORS} selectors for one pod")
        try:
            for number, claim in enumerate(claims):
                self._requests += self._options(number, claim)
            if not self._meet(0):
                return Outcome()
        except _StopError as stop:
            return stop.outcome
        unknown = next(filter(None, (device.unmodelled for _, device in self._taken)), None)
        if self._may_lose_counters():
            unknown = "how kube-scheduler miscounts partitions that it has tried and refused"
        return Outcome(tuple(map(self._allocation, range(len(claims)))), unknown=unknown)

    def _may_lose_counters(self) -> bool:
        """kube-scheduler doesn't give back the counters of a device that fails on a taint or a constraint."""
        needed = {(device.pool, name) for _, device in self._taken for name in device.consumes}
        return bool(needed) and any(
            not tolerates(option.request, device)
            or (option.constraints and self._has_retreated)
            or (option not in self._takers.get(device, ()) and self._broken_constraint(option, device))
            for options in self._requests
            for option in options
            for device in option.candidates
            if any((device.pool, name) in needed for name in device.consumes)
        )

    def _first_free(self, claim: DeviceClaim) -> Allocation | None:
        """Most claims are for some whole devices of one node, and need no search. None leaves it to that."""
        request = claim.requests[0].exactly if len(claim.requests) == 1 and not claim.constraints else None
        if request is None or request.allocation_mode != "ExactCount" or request.count > MOST_IN_A_CLAIM:
            return None
        if request.admin_access or request.capacity or request.derived_attributes:
            return None
        selectors, name, results = selectors_of(request, self._classes), claim.requests[0].name, []
        for device in self._reachable.devices:
            if not device.is_plain:
                return None
            if device.id not in self._in_use and (answer := matches(device, selectors)):
                if answer is not True:
                    return None
                results.append(AllocatedDevice(name, *device.id, request.admin_access))
                if len(results) == request.count:
                    return Allocation(_only_on(self._node), AllocatedDevices(tuple(results)))
        return None

    def _options(self, number: int, claim: DeviceClaim) -> Iterator[list[_Option]]:
        if not all(each.attribute for each in claim.constraints):
            raise _StopError(Outcome(unknown="a constraint of this kind"))
        if self._version < 35 and any(each.distinct_attribute for each in claim.constraints):
            raise _StopError(Outcome(unknown="distinctAttribute before Kubernetes 1.35"))
        least = 0
        for request in claim.requests:
            if not request.alternatives:
                raise _StopError(Outcome(unknown="a request with neither `exactly` nor `firstAvailable`"))
            options = [
                _Option(
                    number,
                    f"{request.name}/{each.name}" if each.name else request.name,
                    each,
                    tuple(constraint for constraint in claim.constraints if constraint.covers(request, each)),
                    self._candidates(each),
                )
                for each in request.alternatives
            ]
            least += min(
                len(each.candidates) if each.request.wants_all else each.request.count for each in options
            )
            yield options
        if least > MOST_IN_A_CLAIM:
            raise _StopError(Outcome(error=f"a claim needs {least} devices, and may have {MOST_IN_A_CLAIM}"))

    def _candidates(self, request: ExactRequest) -> dict[Device, bool | str]:
        if request.derived_attributes or request.allocation_mode not in ("ExactCount", "All"):
            what = "derived attributes" if request.derived_attributes else "this allocation mode"
            raise _StopError(Outcome(unknown=what))
        reachable, selectors = self._reachable, selectors_of(request, self._classes)
        if request.wants_all and (broken := reachable.incomplete + reachable.invalid):
            raise _StopError(Outcome(error=f"it asks for all devices, and pool {broken[0]} is not whole"))
        found: dict[Device, bool | str] = {}
        for device in reachable.devices:
            is_open = request.wants_all or request.admin_access or device.spec.allow_multiple_allocations
            if (is_open or device.id not in self._in_use) and (answer := matches(device, selectors)):
                if isinstance(answer, str) and request.wants_all:
                    raise _StopError(Outcome(error=answer))
                # kube-scheduler read the capacity of the wrong device, and still miscounts shared partitions.
                if self._version < 35 and (request.capacity or self._has_shared_devices):
                    raise _StopError(Outcome(unknown="shared capacity before Kubernetes 1.35"))
                if device.consumes and device.spec.allow_multiple_allocations:
                    raise _StopError(Outcome(unknown="partitions that are also shared"))
                if device.consumes and request.wants_all and self._version in (35, 36):
                    raise _StopError(Outcome(unknown="`All` with partitions in Kubernetes 1.35 and 1.36"))
                if answer is not True or not request.capacity or consumption(request, device) is not None:
                    found[device] = answer
        return found

    @cached_property
    def _has_shared_devices(self) -> bool:
        return any(each.spec.allow_multiple_allocations for each in self._reachable.devices)

    def _meet(self, position: int) -> bool:
        """Whether this request and all later ones can be met."""
        if position == len(self._requests):
            return True
        for option in self._requests[position]:
            request, devices = option.request, list(option.candidates)
            count = len(devices) if request.wants_all else request.count or 1
            if (
                not count
                or count + sum(each.claim == option.claim for each, _ in self._taken) > MOST_IN_A_CLAIM
            ):
                continue
            if (
                self._take_all(position, option)
                if request.wants_all
                else self._choose(position, option, devices, count)
            ):
                return True
        return False

    def _take_all(self, position: int, option: _Option) -> bool:
        start = len(self._taken)
        for device in option.candidates:
            if not self._is_free(option, device) or not self._has_room(option, device):
                break
            if broken := self._broken_constraint(option, device):
                error = f"it asks for all devices, and they break its constraint on {broken.attribute}"
                raise _StopError(Outcome(error=error))
            # Until it was mended, kube-scheduler took one device here and went on as the first alternative.
            if self._version < 36 and option is not self._requests[position][0]:
                raise _StopError(Outcome(unknown="`All` as a later alternative before Kubernetes 1.36"))
            self._take(option, device)
        else:
            if self._meet(position + 1):
                return True
        while len(self._taken) > start:
            self._give_back()
        return False

    def _choose(self, position: int, option: _Option, devices: list[Device], count: int) -> bool:
        if not count:
            return self._meet(position + 1)
        failed: set[Hashable] = set()
        for place, device in enumerate(devices):
            if not self._is_free(option, device):
                continue
            if isinstance(error := option.candidates[device], str):
                raise _StopError(Outcome(error=error))
            if self._version < 35 and not device.pool.is_valid:
                raise _StopError(Outcome(error=f"pool {device.pool.name} is invalid"))
            is_short = len(devices) - place < count and not any(map(self._may_repeat, devices[place:]))
            if is_short or (failed and self._likeness_of(device) in failed):
                continue
            if not self._has_room(option, device) or self._broken_constraint(option, device):
                continue
            self._take(option, device)
            if self._choose(position, option, devices[place + (not self._may_repeat(device)) :], count - 1):
                return True
            self._give_back()
            failed.add(self._likeness_of(device))
        return False

    def _may_repeat(self, device: Device) -> bool:
        """Before 1.36, one request may get several shares of one device."""
        return bool(device.spec.allow_multiple_allocations) and self._version < 36

    def _likeness_of(self, device: Device) -> Hashable:
        """Where one device has led nowhere, another that no request can tell from it would too."""
        if device.spec.allow_multiple_allocations or device in self._takers:
            return device
        if device not in self._likeness:
            self._likeness[device] = (
                device.taints,
                (device.pool, frozenset(device.consumes.items())) if device.consumes else None,
                device.id in self._in_use,
                *(
                    (
                        each.candidates.get(device),
                        *(device.attribute(by.attribute) for by in each.constraints),
                    )
                    for options in self._requests
                    for each in options
                ),
            )
        return self._likeness[device]

    def _is_free(self, option: _Option, device: Device) -> bool:
        takers = self._takers.get(device, ())
        if device.spec.allow_multiple_allocations:
            return True
        if option.request.admin_access:
            return not any(each.claim == option.claim for each in takers)
        return not takers and device.id not in self._in_use

    def _has_room(self, option: _Option, device: Device) -> bool:
        """Whether its taints, its pool's counters and its own capacity allow the request."""
        if device.taints and not tolerates(option.request, device):
            return False
        if device.consumes:
            left = self._counters_left(device.pool)
            if any(amount > left.get(name, 0) for name, amount in device.consumes.items()):
                return False
        if not device.spec.allow_multiple_allocations:
            return True
        if (needed := consumption(option.request, device)) is None:
            return False
        used = Counter(needed)
        for each in self._takers.get(device, ()):
            used.update(consumption(each.request, device))
        for result in self._in_use.get(device.id, {}).values():
            used.update({name: milli(each) for name, each in (result.consumed_capacity or {}).items()})
        return all(used[name] <= milli(each.value) for name, each in (device.spec.capacity or {}).items())

    def _counters_left(self, pool: Pool) -> Counters:
        if pool not in self._counters:
            left = Counter(pool.counters)
            for device in pool.devices:
                if device.id in self._in_use:
                    left.subtract(device.consumes)
            # One overdrawn counter rules out every partition in its scope, whatever that draws on.
            overdrawn = {scope for (scope, _, _), amount in left.items() if amount < 0}
            self._counters[pool] = {key: -1 if key[0] in overdrawn else each for key, each in left.items()}
        return self._counters[pool]

    def _draw_counters(self, device: Device, sign: int) -> None:
        """Each request draws anew, even one with `adminAccess` to a device that is counted already."""
        if device.consumes:
            left = self._counters_left(device.pool)
            for name, amount in device.consumes.items():
                left[name] -= sign * amount

    def _broken_constraint(self, option: _Option, device: Device) -> DeviceConstraint | None:
        for constraint in option.constraints:
            if (value := device.attribute(constraint.attribute)) is None:
                return constraint
            if value == Attribute():
                raise _StopError(Outcome(unknown="attributes that are lists"))
            others = [
                other.attribute(constraint.attribute)
                for each, other in self._taken
                if each.claim == option.claim and constraint in each.constraints
            ]
            if others and (value in others) != bool(constraint.match_attribute):
                return constraint
        return None

    def _take(self, option: _Option, device: Device) -> None:
        if self.retreats < 0 or len(self._taken) >= MOST_DEPTH:
            raise _StopError(Outcome(unknown="so long a search for devices"))
        self._draw_counters(device, 1)
        self._taken.append((option, device))
        self._takers.setdefault(device, []).append(option)

    def _give_back(self) -> None:
        self.retreats -= 1
        self._has_retreated = True
        _, device = self._taken.pop()
        self._takers[device].pop()
        if not self._takers[device]:
            del self._takers[device]
        self._draw_counters(device, -1)

    def _allocation(self, claim: int) -> Allocation:
        taken = [(option, device) for option, device in self._taken if option.claim == claim]
        results = tuple(
            AllocatedDevice(
                option.name,
                *device.id,
                option.request.admin_access,
                {name: f"{each}m" for name, each in (consumption(option.request, device) or {}).items()}
                or None,
            )
            for option, device in taken
        )
        if any(device.reach.node_name or device.spec.binds_to_node for _, device in taken):
            return Allocation(_only_on(self._node), AllocatedDevices(results))
        # The API server allows a slice only one term.
        selectors = filter(None, (device.reach.node_selector for _, device in taken))
        terms = [term for each in selectors for term in each.node_selector_terms or ()]
        term = NodeTerm(
            tuple(dict.fromkeys(each for term in terms for each in term.match_expressions or ())),
            tuple(dict.fromkeys(each for term in terms for each in term.match_fields or ())),
        )
        is_confined = term.match_expressions or term.match_fields
        return Allocation(NodeSelector((term,)) if is_confined else None, AllocatedDevices(results))
