"""A release's workloads, each paired with the pods that it has now."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from extender.config.hooks import Stage
from extender.config.manifests import Workload
from extender.config.rollout import Rollout, Strategy, read_rollout
from extender.model.controllers import Deployment, StatefulSet
from extender.model.daemonset import DaemonSet
from extender.model.kinds import Kind
from extender.model.owners import applied_as, owners_of
from extender.model.pod import Pod
from extender.model.template_digest import digest_of
from extender.model.unchecked import Unchecked
from extender.model.units import counted
from extender.scheduling.unseen import unseen
from extender.state.cluster import Cluster
from extender.workloads.autoscalers import (
    Growth,
    Target,
    autoscalers,
    joining,
    pods_at_max,
    pods_at_min,
    scaled,
    within_limit,
)


class Update(NamedTuple):
    kind: str
    template: Pod
    selector: dict[str, str]
    rollout: Rollout
    replicas: int
    old: list[Pod]
    unchanged: bool = False  # Its template is the one that its old pods have, so it is only scaled.
    stage: Stage = Stage.WITH
    uncompared: bool = False  # The source has no digest of the template that runs.
    stopping: Sequence[Pod] = ()  # These are terminating, and are not among the old pods.

    @property
    def title(self) -> str:
        return f"{self.kind} {self.template.key}"


def title_of(pod: Pod) -> str:
    kind, name = applied_as(pod)
    return f"{kind} {pod.namespace}/{name}"


def titles_of(pods: list[Pod]) -> str:
    first, *others = sorted({title_of(pod) for pod in pods})
    return f"{first} and {counted(len(others), 'other workload')}" if others else first


def plan_release(cluster: Cluster, workloads: Iterable[Workload], *, at_max: bool = False) -> list[Update]:
    """As with `kubectl apply`, of two manifests for one object the later counts."""
    latest: dict[tuple[str, str, str, int], Workload] = {}
    for number, each in enumerate(workloads):
        is_generated = each.pod.name.endswith("-")
        latest[*_target(each), number if is_generated else -1] = each
    existing: dict[Target, list[Pod]] = {}
    stopping: dict[Target, list[Pod]] = {}
    for namespace in {key[0] for key in latest}:
        for pod in cluster.pods_in(namespace):
            counts = not pod.terminating or (pod.owner and pod.owner.kind in ("StatefulSet", "DaemonSet"))
            for kind, name in owners_of(pod):
                (existing if counts else stopping).setdefault((namespace, kind, name), []).append(pod)
    scalers, updates = autoscalers(cluster), []
    for key, each in latest.items():
        update = _update(cluster, each, existing.get(key[:3], []))._replace(
            stopping=stopping.get(key[:3], ())
        )
        if not _is_grouped(each):
            update = update._replace(replicas=scaled(scalers.get(key[:3]), update.replicas, at_max=at_max))
        if at_max and each.pod_count and (most := each.pod_count.most):
            update = update._replace(replicas=within_limit(most, each.kind, each.pod.name))
        updates += [update._replace(stage=stage) for stage in each.stages]
    return updates


def apply_backoff_limits(cluster: Cluster, release: Iterable[Update]) -> None:
    """A Job that goes on running takes its manifest's `backoffLimit`. Its other rules are immutable."""
    for each in release:
        limit = each.rollout.job.backoff_limit if each.rollout.job and each.unchanged else None
        if limit is not None and (job := cluster.stores[Kind.JOB].items.get(each.template.key)):
            cluster.put_object(Kind.JOB, job.key, replace(job, spec=replace(job.spec, backoff_limit=limit)))


def plan_growth(cluster: Cluster, workloads: Sequence[Workload], *, at_max: bool) -> Growth:
    """What autoscalers and CronJobs add outside the release. `plan_release` scales what is in it."""
    released = {_target(each) for each in workloads if not _is_grouped(each)}
    growth = (pods_at_max if at_max else pods_at_min)(cluster, released)
    growth.unchecked.extend(_borrowing_rollouts(cluster, workloads, released))
    if not (at_max or cluster.stores[Kind.AUTOSCALER].available):
        growth.unchecked.extend(_scaled_down(cluster, workloads))
    return growth


def _scaled_down(cluster: Cluster, workloads: Sequence[Workload]) -> Iterator[Unchecked]:
    """A workload is already within the bounds of any autoscaler, so only a lower count could be overruled."""
    known = autoscalers(cluster)
    for update in plan_release(cluster, [each for each in workloads if _target(each) not in known]):
        if update.kind not in ("DaemonSet", "Job", "Pod") and 0 < update.replicas < len(update.old):
            yield from unseen(cluster, [Kind.AUTOSCALER], f"whether {update.title} stays scaled down")


def _borrowing_rollouts(
    cluster: Cluster, workloads: Sequence[Workload], released: set[Target]
) -> Iterator[Unchecked]:
    """An Argo Rollout that has the pods of a Deployment's template rolls out when that template changes."""
    for each in workloads:
        if each.kind == "Deployment" and each.replicas == 0 and (selector := _selected_labels(each)):
            namespace = each.pod.namespace
            selected = (pod for pod in cluster.pods_in(namespace) if selector.items() <= pod.labels.items())
            for kind, name in sorted(set(map(applied_as, selected))):
                if kind == "Rollout" and (namespace, kind, name) not in released:
                    reason = f"It seems to use the template of Deployment {each.pod.name}. Give it to -f too."
                    yield Unchecked(f"Rollout {namespace}/{name}", reason)


def _target(workload: Workload) -> Target:
    return workload.pod.namespace, workload.kind, workload.pod.name


def _is_grouped(workload: Workload) -> bool:
    """Whether its object's replicas are groups of pods, so that an autoscaler does not count pods."""
    return bool(workload.pod_count and workload.pod_count.selector)


def _update(cluster: Cluster, workload: Workload, old: list[Pod]) -> Update:
    rollout, selector, template = read_rollout(workload), _selected_labels(workload), workload.pod
    neighbours = (pod for pod in cluster.pods_in(template.namespace) if not pod.terminating)
    if workload.pod_count and (own := workload.pod_count.selector):
        old = [pod for pod in neighbours if own.matches(pod.labels)]
    elif workload.kind == "Deployment" and selector and not old:
        # A Deployment takes over the ReplicaSets that it selects, if nothing else controls them.
        selected = (pod for pod in neighbours if selector.items() <= pod.labels.items())
        old = [pod for pod in selected if applied_as(pod)[0] == "ReplicaSet"]
    stored, replicas = _stored(cluster, workload), rollout.replicas
    if replicas is None and isinstance(stored, Deployment | StatefulSet):
        replicas = stored.spec.replicas
    if replicas is None:
        replicas = len(old) or 1
    old = sorted(old, key=lambda pod: pod.uid)
    digest = stored.template_digest if stored and old else None
    unchanged = digest is not None and digest == digest_of(workload.spec["template"])
    if workload.kind in ("Job", "Pod") and old and workload.stages == (Stage.WITH,):
        # Applying one again leaves its pods running. A hook is deleted first.
        unchanged = _could_have_made(template, old[0])
    if unchanged:
        rollout, template = rollout._replace(strategy=Strategy.NEVER), joining(template, old[0])
    uncompared = bool(stored and old) and digest is None and rollout.strategy is not Strategy.NEVER
    return Update(workload.kind, template, selector, rollout, replicas, old, unchanged, uncompared=uncompared)


def _could_have_made(template: Pod, pod: Pod) -> bool:
    """This is for the kinds that have no digest. Admission may have added containers and tolerations."""
    has = pod.footprint.requests
    return (
        all(amount <= has.get(name, 0) for name, amount in template.footprint.requests.items())
        and replace(template.constraints, tolerations=()) == replace(pod.constraints, tolerations=())
        and _claims_of(template) <= _claims_of(pod)
    )


def _claims_of(pod: Pod) -> set[str]:
    return {each.volume or each.name for each in pod.volumes.claims}


def _stored(cluster: Cluster, workload: Workload) -> Deployment | StatefulSet | DaemonSet | None:
    if workload.pod_count or workload.kind not in ("Deployment", "StatefulSet", "DaemonSet"):
        return None
    if workload.kind == "DaemonSet":
        return cluster.daemon_sets.get(workload.pod.key)
    stored: Deployment | StatefulSet | None = cluster.stores[Kind(workload.kind)].items.get(workload.pod.key)
    return stored


def _selected_labels(workload: Workload) -> dict[str, str]:
    selector = workload.spec.get("selector")
    keys = selector.get("matchLabels") if isinstance(selector, dict) else None
    return {
        key: value for key, value in workload.pod.labels.items() if isinstance(keys, dict) and key in keys
    }
