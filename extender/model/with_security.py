"""Reads pods and their owners with their `Security`. The sidecar has no use for that, and reads without."""

from collections.abc import Callable
from functools import partial
from typing import Any

from msgspec.structs import asdict, replace

from extender.model.containers import PodContainers
from extender.model.controllers import PodOwner
from extender.model.daemonset import DaemonSet
from extender.model.decoding import Json, Shape, decoder
from extender.model.kinds import SERVED, WORKLOAD_KINDS, AnyRecord, Kind
from extender.model.pod import Pod, read_pod
from extender.model.pod_security import CONTAINER_KEYS, SPEC_KEYS, Security, checked_annotations, security_of
from extender.model.replicas import ReplicaReader
from extender.model.shapes import Container, PodObject, PodSpec
from extender.model.sharing import Shared
from extender_core.outline import Outline

# The API server sets the first two in every pod and template, and `berth snapshot` cuts them all out.
_SIGNS_OF_A_WHOLE_SPEC = ("dnsPolicy", "securityContext", "serviceAccountName", "serviceAccount")
# One owner's pods differ in the rest only as their revision's label does, unless a webhook sets these.
_COMPARED_KEYS = (
    (PodObject, "security"),
    (Container, "securityContext"),
    *((PodSpec, key) for key in (*_SIGNS_OF_A_WHOLE_SPEC, "hostPID", "hostIPC", "hostUsers")),
)


class _SecuredSizing(PodSpec):
    """Replicas share their sizing, so keeping this here makes no pod larger."""

    security: Security | None = None


class _Annotated(Shape):
    annotations: Any = None


class _WholePod(Shape):
    metadata: _Annotated | None = None
    spec: dict[str, Any] | None = None
    security: Security | None = None  # Only a snapshot has this.


class _JobSpec(Shape):
    template: _WholePod | None = None


class _JobTemplate(Shape):
    spec: _JobSpec = _JobSpec()


class _OwnerSpec(Shape):
    template: _WholePod | None = None
    job_template: _JobTemplate | None = None


class _WholeOwner(Shape):
    spec: _OwnerSpec | None = None
    security: Security | None = None  # Only a snapshot has this.


_decode_pod, _decode_owner = decoder(_WholePod), decoder(_WholeOwner)
_CONTAINERS = dict.fromkeys(("containers", "initContainers"), Outline(dict.fromkeys(CONTAINER_KEYS)))
_SPEC = Outline({**dict.fromkeys((*SPEC_KEYS, *_SIGNS_OF_A_WHOLE_SPEC)), **_CONTAINERS})
_POD = Outline({"metadata": Outline({"annotations": None}), "spec": _SPEC, "security": None})
_findings: Shared[Security] = Shared()
_containers: Shared[PodContainers] = Shared()


def security_in(record: AnyRecord) -> Security | None:
    """A pod's own, or that of an owner's template. None if the source does not show it."""
    holder = record.sizing if isinstance(record, Pod) else record
    return holder.security if isinstance(holder, _SecuredSizing | PodOwner | DaemonSet) else None


def _security_if_whole(pod: _WholePod | None) -> Security | None:
    if pod is None or pod.spec is None or not any(key in pod.spec for key in _SIGNS_OF_A_WHOLE_SPEC):
        return None
    # Each pod has other annotations, and another name for its token's volume, than its siblings.
    template = {
        "metadata": {"annotations": checked_annotations(pod.metadata and pod.metadata.annotations)},
        "spec": pod.spec | {"volumes": _types_of(pod.spec.get("volumes"))},
    }
    return _findings.get(template, lambda: security_of(template))


def _types_of(volumes: object) -> list[dict[str, bool]]:
    mappings = [each for each in volumes if isinstance(each, dict)] if isinstance(volumes, list) else ()
    return [{key: True for key, value in each.items() if value is not None} for each in mappings]


def _read_pod(raw: Json) -> Pod:
    pod, whole = read_pod(raw), _decode_pod(_POD.cut(raw))
    if (security := whole.security or _security_if_whole(whole)) is None:
        return pod
    sizing = _SecuredSizing(**asdict(pod.sizing), security=security)
    return replace(pod, containers=_containers.one_like(PodContainers(sizing, pod.images)))


def _read_owner(kind: Kind, raw: Json) -> AnyRecord:
    owner: Any = SERVED[kind].read(raw)
    # The template of a ReplicaSet that makes no pods is not kept.
    if owner.security is None and (kind is not Kind.REPLICA_SET or owner.spec.template.spec):
        whole = _decode_owner(raw)
        spec = whole.spec.job_template.spec if whole.spec and whole.spec.job_template else whole.spec
        owner = replace(owner, security=whole.security or _security_if_whole(spec.template if spec else None))
    assert isinstance(owner, PodOwner | DaemonSet)
    return owner


READ_WITH_SECURITY: dict[Kind, Callable[[Json], AnyRecord]] = {
    **{kind: SERVED[kind].read for kind in Kind},
    **{kind: partial(_read_owner, kind) for kind in WORKLOAD_KINDS if kind is not Kind.POD},
    Kind.POD: ReplicaReader(_read_pod, _COMPARED_KEYS),
}
