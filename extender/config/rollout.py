"""How many pods a manifest's workload wants, and how its controller replaces the ones that it has."""

import re
from enum import Enum, auto
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BeforeValidator, Field

from extender.config.manifests import Workload
from extender.config.validation import Section, suggest, validate
from extender.model.controllers import JobSpec
from extender.model.decoding import decoder, encode
from extender.model.errors import InputError

MOST_REPLICAS = 150_000  # Kubernetes supports no more pods than this in a cluster.


class Strategy(Enum):
    ROLLING = auto()
    RECREATE = auto()
    NEVER = auto()  # The pods that exist stay as they are, and only their number changes.


class Rollout(NamedTuple):
    replicas: int | None  # None keeps the number that there is, as a manifest does beside an autoscaler.
    strategy: Strategy
    max_surge: int | str = 0
    max_unavailable: int | str = 0
    partition: int = 0
    ordered: bool = True  # A StatefulSet makes each pod only when those before it are ready.
    keeps_old: bool = False  # No old pod goes while a new one is unavailable, as in blue-green.
    job: JobSpec | None = None  # If its pods are a Job's, this says how many of them may fail.

    @property
    def surges(self) -> bool:
        return self.strategy is Strategy.ROLLING and self.limits(1)[0] > 0

    def limits(self, replicas: int) -> tuple[int, int]:
        """How many pods there may be above `replicas`, and how many fewer may be available."""
        surge, unavailable = self.max_surge, self.max_unavailable
        if isinstance(surge, str):
            surge = -(-int(surge[:-1]) * replicas // 100)
        if isinstance(unavailable, str):
            unavailable = int(unavailable[:-1]) * replicas // 100
        # The controller would make no progress if both were rounded to zero.
        return surge, unavailable if surge or unavailable else 1


def _count_or_percentage(value: object) -> object:
    if (type(value) is int and value >= 0) or (isinstance(value, str) and re.fullmatch("[0-9]{1,9}%", value)):
        return value
    raise ValueError("must be a whole number, or a percentage such as 25%")


_Count = Annotated[int, Field(ge=0, le=MOST_REPLICAS)]
_Share = Annotated[int | str | None, BeforeValidator(_count_or_percentage)]


class _RollingUpdate(Section, extra="ignore"):
    max_surge: _Share = None
    max_unavailable: _Share = None
    partition: Annotated[int, Field(ge=0)] = 0


class _UpdateStrategy(Section, extra="ignore"):
    type: str = ""
    rolling_update: _RollingUpdate | None = None


class _Spec(Section, extra="ignore"):
    replicas: _Count | None = None
    parallelism: _Count = 1
    completions: Annotated[int, Field(ge=0)] | None = None
    suspend: bool = False
    paused: bool = False
    pod_management_policy: Literal["OrderedReady", "Parallel", ""] | None = None
    strategy: _UpdateStrategy | None = None
    update_strategy: _UpdateStrategy | None = None


_STRATEGIES = {"RollingUpdate": Strategy.ROLLING, "Recreate": Strategy.RECREATE, "OnDelete": Strategy.NEVER}
_DEFAULT_SURGE_AND_UNAVAILABLE: dict[str, tuple[int | str, int | str]] = {
    "Deployment": ("25%", "25%"),
    "StatefulSet": (0, 1),
    "DaemonSet": (0, 1),
}
_ABOUT_FAILURES = ("backoffLimit", "backoffLimitPerIndex", "podFailurePolicy", "podReplacementPolicy")
_decode_job = decoder(JobSpec)


def read_rollout(workload: Workload) -> Rollout:
    kind, place = workload.kind, f"{workload.kind} {workload.pod.name}"
    if kind == "Pod":
        return Rollout(1, Strategy.RECREATE)
    written: dict[str, Any] = dict(workload.spec)
    if (count := workload.pod_count) and kind not in _DEFAULT_SURGE_AND_UNAVAILABLE:
        # A custom resource's other keys may mean anything.
        written = {"replicas": count.replicas, "strategy": count.strategy}
    spec = validate(_Spec, written, f"{place}: spec")
    if kind in ("Job", "CronJob") and not count:
        at_once = spec.parallelism if spec.completions is None else min(spec.parallelism, spec.completions)
        return Rollout(0 if workload.suspended else at_once, Strategy.RECREATE, job=_job_of(workload, place))
    if kind in ("ReplicaSet", "ReplicationController"):
        return Rollout(spec.replicas, Strategy.NEVER)
    given = spec.strategy or spec.update_strategy or _UpdateStrategy()
    if (strategy := _STRATEGIES.get(given.type or "RollingUpdate")) is None:
        raise InputError(f"{place}: unknown strategy {given.type[:40]}{suggest(given.type, _STRATEGIES)}")
    rolling = given.rolling_update or _RollingUpdate()
    surge, unavailable = _DEFAULT_SURGE_AND_UNAVAILABLE.get(kind, ("25%", "25%"))
    return Rollout(
        spec.replicas,
        Strategy.NEVER if spec.paused else strategy,
        surge if rolling.max_surge is None else rolling.max_surge,
        unavailable if rolling.max_unavailable is None else rolling.max_unavailable,
        rolling.partition,
        ordered=spec.pod_management_policy != "Parallel",
        keeps_old=bool(count and count.keeps_old),
        job=_job_of(workload, place) if count and count.makes_jobs else None,
    )


def _job_of(workload: Workload, place: str) -> JobSpec:
    try:
        return _decode_job(encode({key: workload.spec.get(key) for key in _ABOUT_FAILURES}))
    except (InputError, TypeError, OverflowError) as error:
        raise InputError(f"{place}: {str(error).replace('`$.', '`spec.')}") from None
