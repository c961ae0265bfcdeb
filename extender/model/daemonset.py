"""A DaemonSet, reduced to the pod that it would make and the nodes that it would make it for."""

from msgspec.structs import replace

from extender.model.constraints import Taint, Toleration
from extender.model.decoding import Json, Record, decoder, read_version
from extender.model.errors import InputError
from extender.model.node import Node
from extender.model.pod import Pod, reduce_template
from extender.model.pod_security import Security
from extender.model.shapes import DaemonSetObject, PodObject, PodTemplate, UpdateStrategy
from extender.model.template_digest import running_digest


def _tolerating(effect: str, *names: str) -> tuple[Toleration, ...]:
    return tuple(Toleration(f"node.kubernetes.io/{name}", "Exists", effect=effect) for name in names)


_ADDED_BY_CONTROLLER = _tolerating("NoExecute", "not-ready", "unreachable") + _tolerating(
    "NoSchedule", "disk-pressure", "memory-pressure", "pid-pressure", "unschedulable"
)
_ADDED_FOR_HOST_NETWORK = _tolerating("NoSchedule", "network-unavailable")


class DaemonSet(Record):
    key: str  # namespace/name
    uid: str
    version: int | None
    template: Pod
    generation: str | None  # Its pods carry the template's generation in a label.
    rolled_out: bool  # Its controller has seen this template and finds no outdated pod.
    surges: bool
    terminating: bool
    updates_on_delete: bool = False  # Its controller leaves outdated pods alone.
    min_ready_seconds: int = 0
    template_digest: str | None = None
    written: PodTemplate = PodTemplate()  # API admission reads this.
    created: str = ""
    unscheduled: int = 0  # Its controller counts this many nodes that should have a pod and don't.
    security: Security | None = None  # This is its template's, where that was read whole.

    def selects(self, node: Node) -> bool:
        template = self.template
        return template.node in (None, node.name) and template.constraints.selects(node.name, node.labels)

    def forbidding(self, node: Node) -> list[Taint]:
        return self.template.constraints.forbidding(node.taints)


_decode = decoder(DaemonSetObject)


def read_daemon_set(raw: Json) -> DaemonSet:
    daemon_set = _decode(raw)
    metadata, spec, status = daemon_set.metadata, daemon_set.spec, daemon_set.status
    if not metadata.name:
        raise InputError("a DaemonSet has no name")
    written = PodObject(spec.template.metadata, spec.template.spec)
    template = reduce_template(written, metadata.namespace or "default", metadata.name)
    return DaemonSet(
        key=template.key,
        uid=metadata.uid or "",
        version=read_version(metadata.resource_version),
        template=as_daemon_pod(
            template, host_network=bool(spec.template.spec and spec.template.spec.host_network)
        ),
        generation=metadata.annotations.template_generation if metadata.annotations else None,
        rolled_out=status is not None
        and status.observed_generation == metadata.generation
        and status.updated_number_scheduled >= status.current_number_scheduled,
        template_digest=daemon_set.template_digest or running_digest(raw),
        surges=_surges(spec.update_strategy),
        terminating=metadata.deletion_timestamp is not None,
        updates_on_delete=spec.update_strategy is not None and spec.update_strategy.type == "OnDelete",
        min_ready_seconds=spec.min_ready_seconds or 0,
        written=spec.template,
        created=metadata.creation_timestamp or "",
        unscheduled=status.desired_number_scheduled - status.current_number_scheduled if status else 0,
    )


def as_daemon_pod(template: Pod, *, host_network: bool) -> Pod:
    """A DaemonSet's template with what its controller adds."""
    added = _ADDED_BY_CONTROLLER + (_ADDED_FOR_HOST_NETWORK if host_network else ())
    constraints = replace(template.constraints, tolerations=template.constraints.tolerations + added)
    return replace(template, constraints=constraints, daemon_set=template.key, workload=None)


def _surges(strategy: UpdateStrategy | None) -> bool:
    if strategy is None or strategy.type == "OnDelete" or strategy.rolling_update is None:
        return False
    return str(strategy.rolling_update.max_surge or 0).rstrip("%").strip("0") != ""
