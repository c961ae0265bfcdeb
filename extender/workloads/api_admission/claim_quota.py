"""What ResourceClaims take from ResourceQuotas. A pod whose claim is refused is made, and never starts."""

from collections import Counter
from collections.abc import Iterable

from extender.model.devices import CLASS_PREFIX, DeviceClaim, DeviceRequest, ExactRequest, ResourceClaim
from extender.model.pod import Pod
from extender.state.cluster import Cluster
from extender.state.devices.allocator import MOST_IN_A_CLAIM

_CLAIMS = "count/resourceclaims.resource.k8s.io"
_OF_CLASS = ".deviceclass.resource.k8s.io/devices"


def is_for_claims(entry: str) -> bool:
    return entry == _CLAIMS or entry.endswith(_OF_CLASS) or entry.startswith(f"requests.{CLASS_PREFIX}")


def taken_by_own_claims(cluster: Cluster, pod: Pod) -> Counter[str]:
    """By entry, what the claims take that are made for this pod alone, and that go with it."""
    devices, taken = cluster.devices, Counter[str]()
    if not devices.may_serve(pod):
        return taken
    for each in (each for each in pod.resource_claims if each.resource_claim_template_name):
        if claim := devices.claims.get(f"{pod.namespace}/{each.resource_claim_name}"):
            taken += taken_by(cluster, [claim])
        # A stored pod whose claim has not been made takes nothing.
        elif pod.uid not in cluster.pods and (
            template := devices.templates.get(f"{pod.namespace}/{each.resource_claim_template_name}")
        ):
            taken += _with_resources(cluster, _taken(template.spec.spec.devices))
    # kube-scheduler makes one more claim for extended resources, which the pod itself has paid for.
    served = tuple(
        DeviceRequest(name, ExactRequest(device_class_name=devices.class_of[name], count=amount))
        for name, amount in pod.footprint.requests.items()
        if cluster.may_come_from_devices(name)
        if not (pod.node in cluster.nodes and cluster.nodes[pod.node or ""].allocatable.get(name))
    )
    return taken + _taken(DeviceClaim(served)) if served else taken


def taken_by(cluster: Cluster, claims: Iterable[ResourceClaim]) -> Counter[str]:
    return _with_resources(cluster, sum((_taken(each.spec.devices) for each in claims), Counter()))


def _taken(claim: DeviceClaim) -> Counter[str]:
    """A request counts as the most that it could get, whether or not it has been allocated."""
    taken = Counter({_CLAIMS: 1})
    for request in claim.requests:
        most = Counter[str]()
        for each in request.alternatives:
            count = MOST_IN_A_CLAIM if each.wants_all else each.count
            most |= Counter({each.device_class_name + _OF_CLASS: count})
        taken += most
    return taken


def _with_resources(cluster: Cluster, taken: Counter[str]) -> Counter[str]:
    """From 1.35, a class's devices also count as the extended resources that it serves."""
    served = cluster.devices.class_of.items() if cluster.minor_version >= 35 else ()
    return taken + Counter({f"requests.{name}": taken[its_class + _OF_CLASS] for name, its_class in served})
