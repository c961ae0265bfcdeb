"""The keys of queues' `max` and `guaranteed` that nothing in the cluster can match."""

from collections.abc import Iterator
from difflib import get_close_matches

from extender.model.devices import CLASS_PREFIX
from extender.model.kinds import Kind
from extender.model.resources import is_ignored
from extender.state.cluster import Cluster

_QUOTA_SUFFIX = ".deviceclass.resource.k8s.io/devices"  # This is how a ResourceQuota names a class.
_USUAL_GPUS = "nvidia.com/gpu", "amd.com/gpu"
_CUTOFF = 0.85


def unmatched_limits(cluster: Cluster) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Yields what is wrong with each, and the causes."""
    if not cluster.policy.queues:
        return
    known = {*cluster.waiting.allocatable, *cluster.devices.class_of}
    known.update(CLASS_PREFIX + name for name in cluster.devices.classes)
    asked = {name for each in {pod.footprint for pod in cluster.pods.values()} for name in each.requests}
    for queue, limits in sorted(cluster.policy.queues.items()):
        for field, amounts in (("max", limits.max), ("guaranteed", limits.guaranteed)):
            for name in sorted(amounts.keys() - known - asked):
                if causes := _causes(cluster, name, known):
                    yield f"{field} of queue {queue} has {name}, which matches nothing", causes


def _causes(cluster: Cluster, name: str, known: set[str]) -> tuple[str, ...]:
    classes = sorted(cluster.devices.classes)
    if name.endswith(_QUOTA_SUFFIX):
        return (f"write it as {CLASS_PREFIX}{name.removesuffix(_QUOTA_SUFFIX)}",)
    if name.startswith(CLASS_PREFIX):
        if not cluster.stores[Kind.DEVICE_CLASS].available:
            return ()
        its_class = name.removeprefix(CLASS_PREFIX)
        close = get_close_matches(its_class, classes, 1)
        return f"device class {its_class} does not exist", *(f"did you mean {each}?" for each in close)
    if "/" not in name or is_ignored(name, cluster.policy.ignored_resources):
        return ()
    causes = ["no node has it, no device class serves it, and no pod asks for it"]
    if name not in _USUAL_GPUS:
        close = get_close_matches(name, sorted(known), 1, _CUTOFF)
        return *causes, *(f"did you mean {each}?" for each in close)
    # A pool of GPU nodes is often scaled to zero, so this is a mistake only if GPUs come by claims.
    vendor, _, sort = name.partition("/")
    its_class = f"{sort}.{vendor}"
    return (*causes, f"to count claims, write {CLASS_PREFIX}{its_class}") if its_class in classes else ()
