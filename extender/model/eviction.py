"""What a pod or a node says about being disturbed, in Kubernetes' terms and in other tools' annotations."""

import re
from datetime import datetime
from functools import lru_cache

from msgspec.structs import replace

from extender.model.decoding import Record
from extender.model.shapes import Annotations, OwnerReference, Volume

_REMOVAL_DISABLED = "autoscaling.cast.ai/removal-disabled=true"
_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_PART = re.compile(rf"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)({'|'.join(_SECONDS)})")
_DURATION = re.compile(rf"\+?(?:{_PART.pattern})+")


class EvictionTraits(Record):
    static: bool = False  # It is the mirror of a pod that a kubelet runs from a file.
    daemon: bool = False  # Any kind of DaemonSet owns it, or an annotation says that one does.
    empty_dir: bool = False
    empty_dir_on_disk: bool = False  # Others are memory, such as the /dev/shm of most training jobs.
    host_path: bool = False
    ephemeral_claim: bool = False
    opt_out: str | None = None  # This is the annotation that asks for it to be left alone, as key=value.
    opt_out_seconds: float | None = None  # The opt-out may last only so long after the pod starts.
    opt_out_until: float | None = None  # This is its end in Unix seconds, if the start is known.

    @property
    def belongs_to_its_node(self) -> bool:
        return self.daemon or self.static

    @property
    def local_data(self) -> str | None:
        """The kind of volume whose contents would be lost or left behind."""
        if self.empty_dir:
            return "emptyDir"
        return "hostPath" if self.host_path else "ephemeral" if self.ephemeral_claim else None

    def opts_out(self, unix_time: float) -> bool:
        return self.opt_out is not None and (self.opt_out_until is None or unix_time < self.opt_out_until)


_shared = lru_cache(maxsize=256)(EvictionTraits)


def traits_of(annotations: Annotations, owner: OwnerReference | None) -> EvictionTraits:
    """The traits that come from a pod's metadata."""
    opt_out, seconds = _opt_out_of(annotations)
    return _shared(
        static=annotations.mirror is not None or (owner is not None and owner.kind == "Node"),
        daemon=annotations.daemon_set_pod == "true" or (owner is not None and "DaemonSet" in owner.kind),
        opt_out=opt_out,
        opt_out_seconds=seconds,
    )


def with_volumes(traits: EvictionTraits, volumes: tuple[Volume, ...] | None) -> EvictionTraits:
    empty_dir = on_disk = host_path = ephemeral = False
    for volume in volumes or ():
        empty_dir |= volume.empty_dir is not None
        on_disk |= volume.empty_dir is not None and not volume.empty_dir.medium
        host_path |= volume.host_path is not None
        ephemeral |= volume.ephemeral is not None
    has_data = empty_dir or host_path or ephemeral
    return _with_data(traits, empty_dir, on_disk, host_path, ephemeral) if has_data else traits


def with_start(traits: EvictionTraits, start_time: str) -> EvictionTraits:
    """An opt-out that lasts for a time counts from the pod's start."""
    try:
        started = datetime.fromisoformat(start_time).timestamp()
    except (ValueError, OverflowError):
        return traits
    return replace(traits, opt_out_until=started + (traits.opt_out_seconds or 0))


def node_opt_out(annotations: Annotations | None) -> str | None:
    """The annotation that asks for a node's pods to be left alone, as key=value."""
    if annotations and annotations.do_not_disrupt == "true":
        return "karpenter.sh/do-not-disrupt=true"
    if annotations and annotations.removal_disabled == "true":
        return _REMOVAL_DISABLED
    if annotations and annotations.scale_down_disabled == "true":
        return "cluster-autoscaler.kubernetes.io/scale-down-disabled=true"
    return None


@lru_cache(maxsize=256)
def _with_data(
    traits: EvictionTraits, empty_dir: bool, on_disk: bool, host_path: bool, ephemeral: bool
) -> EvictionTraits:
    return replace(
        traits, empty_dir=empty_dir, empty_dir_on_disk=on_disk, host_path=host_path, ephemeral_claim=ephemeral
    )


def _opt_out_of(annotations: Annotations) -> tuple[str | None, float | None]:
    """Any tool's "no" beats any tool's "yes", so the annotations that allow an eviction are not read."""
    if annotations.safe_to_evict in ("false", "on-completion"):
        return f"cluster-autoscaler.kubernetes.io/safe-to-evict={annotations.safe_to_evict}", None
    if annotations.prefer_no_eviction is not None:
        return "descheduler.alpha.kubernetes.io/prefer-no-eviction", None
    if annotations.removal_disabled == "true":
        return _REMOVAL_DISABLED, None
    if annotations.do_not_evict == "true":
        return "karpenter.sh/do-not-evict=true", None
    value = annotations.do_not_disrupt or ""
    seconds = _go_duration(value)
    if value == "true" or seconds:
        return f"karpenter.sh/do-not-disrupt={value}", seconds or None
    return None, None


def _go_duration(text: str) -> float:
    """The seconds in a duration such as 1h30m, or 0 if it is not a positive one."""
    if len(text) > 100 or not _DURATION.fullmatch(text):
        return 0
    return sum(float(number) * _SECONDS[unit] for number, unit in _PART.findall(text))
