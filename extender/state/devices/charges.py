"""How many devices of each class a pod counts for, in its queue and when nodes are packed."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping

from extender.model.claims import UNSEEN_CLAIM, DeviceCharge
from extender.model.devices import CLASS_PREFIX, DeviceClaim, ExactRequest
from extender.model.kinds import Kind
from extender.model.pod import Pod
from extender.model.shapes import PodResourceClaim
from extender.state.devices.index import Devices, count_by_class
from extender_core.counts import file_under

_MOST_IN_A_CLAIM = 32


class DeviceCharges:
    """A pod carries its charges, so that it is refunded what it was charged even if its claims change."""

    def __init__(self, devices: Devices, pods: Mapping[str, Pod]) -> None:
        self._devices, self._pods = devices, pods
        self._readers: dict[Hashable, dict[str, Pod]] = {}  # The cluster's pods, by what their charges read.

    def stamped(self, pod: Pod, *, afresh: bool = False) -> Pod:
        """The pod with the charges that its claims give it now."""
        if not (pod.device_charges or self._devices.may_serve(pod)):
            return pod
        known = None if afresh else self._pods.get(pod.uid)
        is_same = known and (known.resource_claims, known.footprint) == (pod.resource_claims, pod.footprint)
        # A stored pod's charges are kept current, except for who has taken a shared claim meanwhile.
        if known and is_same and all(each.resource_claim_template_name for each in pod.resource_claims):
            charges = known.device_charges
        else:
            charges = tuple(self._charges(pod))
        return pod if charges == pod.device_charges else pod.with_extras(device_charges=charges)

    def file(self, pod: Pod, *, present: bool) -> None:
        sources: list[Hashable] = [Kind.RESOURCE_SLICE for each in pod.device_charges if each.wants_all]
        for each in pod.resource_claims:
            sources.append((Kind.RESOURCE_CLAIM, f"{pod.namespace}/{each.resource_claim_name}"))
            sources.append(
                (Kind.RESOURCE_CLAIM_TEMPLATE, f"{pod.namespace}/{each.resource_claim_template_name}")
            )
        for source in set(sources):
            file_under(self._readers, source, pod.uid, pod if present else None)

    def readers_of(self, kind: Kind, key: str) -> list[Pod]:
        """The pods whose charges may change with a claim, a template or a slice."""
        return list(self._readers.get(kind if kind is Kind.RESOURCE_SLICE else (kind, key), {}).values())

    def _charges(self, pod: Pod) -> Iterator[DeviceCharge]:
        class_of, named = self._devices.class_of, set[str]()
        for name, amount in pod.footprint.requests.items() if class_of else ():
            if name in class_of:
                yield DeviceCharge(self.resources_of(class_of[name]), amount, requested_as=name)
        for entry in pod.resource_claims:
            if entry.resource_claim_name not in named:
                yield from self._of_claim(pod, entry)
            if entry.resource_claim_name:
                named.add(entry.resource_claim_name)

    def _of_claim(self, pod: Pod, entry: PodResourceClaim) -> Iterator[DeviceCharge]:
        key, source = f"{pod.namespace}/{entry.resource_claim_name}", entry.resource_claim_template_name
        claim = self._devices.claims.get(key) if entry.resource_claim_name else None
        if source and claim and claim.controller and claim.controller.uid != pod.uid:
            claim = None  # This is a copy of the claim's pod, and gets a claim of its own.
        shared = None if source else key
        if claim and claim.status.allocation:
            for name, count in count_by_class(claim.spec.devices, claim.status.allocation).items():
                yield DeviceCharge(self.resources_of(name), count, shared, is_allocated=shared is not None)
        elif claim:
            yield from self._at_most(claim.spec.devices, shared)
        elif source and (template := self._devices.templates.get(f"{pod.namespace}/{source}")):
            yield from self._at_most(template.spec.spec.devices, None)
        else:
            yield UNSEEN_CLAIM

    def _at_most(self, claim: DeviceClaim, shared: str | None) -> Iterator[DeviceCharge]:
        """A limit must hold whichever alternative kube-scheduler takes, and on whichever node."""
        counts = Counter[tuple[str, bool, bool]]()
        for request in claim.requests:
            most = Counter[str]()
            for position, each in enumerate(request.alternatives):
                name, count = each.device_class_name, self._count(each)
                if count > most[name]:
                    counts[name, position > 0, each.wants_all] += count - most[name]
                    most[name] = count
        # A pod that is on its way to a node has taken its claim's devices already.
        is_held = shared in self._devices.holdings.items
        for (name, is_fallback, wants_all), count in counts.items():
            yield DeviceCharge(self.resources_of(name), count, shared, None, is_held, is_fallback, wants_all)

    def _count(self, request: ExactRequest) -> int:
        if request.admin_access:
            return 0
        if not request.wants_all:
            return request.count
        on_nodes = self._devices.supply(request.device_class_name).devices.values()
        # While no node has any, an autoscaler may add one of any size.
        return min(max(map(len, on_nodes), default=0) or _MOST_IN_A_CLAIM, _MOST_IN_A_CLAIM)

    def resources_of(self, device_class: str) -> tuple[str, ...]:
        its_class = self._devices.classes.get(device_class)
        resource = its_class.spec.extended_resource_name if its_class else None
        return (CLASS_PREFIX + device_class, resource) if resource else (CLASS_PREFIX + device_class,)
