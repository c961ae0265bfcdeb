"""A release's workloads, each paired with the pods that it has now."""

from collections.abc import Iterable
from typing import NamedTuple

from extender.config.manifests import Workload
from extender.config.rollout import Rollout, read_rollout
from extender.model.kinds import Kind
from extender.model.owners import applied_as, owners_of
from extender.model.pod import Pod
from extender.model.units import counted
from extender.state.cluster import Cluster


class Update(NamedTuple):
    kind: str
    template: Pod
    selector: dict[str, str]
    rollout: Rollout
    replicas: int
    old: list[Pod]

    @property
    def title(self) -> str:
        return f"{self.kind} {self.template.key}"


def title_of(pod: Pod) -> str:
    kind, name = applied_as(pod)
    return f"{kind} {pod.namespace}/{name}"


def titles_of(pods: list[Pod]) -> str:
    first, *others = sorted({title_of(pod) for pod in pods})
    return f"{first} and {counted(len(others), 'other workload')}" if others else first


def plan_release(cluster: Cluster, workloads: Iterable[Workload]) -> list[Update]:
    """As with `kubectl apply`, of two manifests for one object the later counts."""
    latest: dict[tuple[str, str, str, int], Workload] = {}
    for number, each in enumerate(workloads):
        is_generated = each.pod.name.endswith("-")
        latest[each.pod.namespace, each.kind, each.pod.name, number if is_generated else -1] = each
    existing: dict[tuple[str, str, str], list[Pod]] = {}
    for namespace in {key[0] for key in latest}:
        for pod in cluster.pods_in(namespace):
            if not pod.terminating or (pod.owner and pod.owner.kind in ("StatefulSet", "DaemonSet")):
                for kind, name in owners_of(pod):
                    existing.setdefault((namespace, kind, name), []).append(pod)
    return [_update(cluster, each, existing.get(key[:3], [])) for key, each in latest.items()]


def _update(cluster: Cluster, workload: Workload, old: list[Pod]) -> Update:
    rollout, selector = read_rollout(workload), _selected_labels(workload)
    if workload.kind == "Deployment" and selector and not old:
        # A Deployment takes over the ReplicaSets that it selects, if nothing else controls them.
        selected = (
            pod for pod in cluster.pods_in(workload.pod.namespace) if selector.items() <= pod.labels.items()
        )
        old = [pod for pod in selected if not pod.terminating and applied_as(pod)[0] == "ReplicaSet"]
    replicas = rollout.replicas
    if replicas is None and workload.kind == "Deployment":
        deployment = cluster.stores[Kind.DEPLOYMENT].items.get(workload.pod.key)
        replicas = deployment.spec.replicas if deployment else None
    if replicas is None:
        replicas = len(old) or 1
    return Update(
        workload.kind, workload.pod, selector, rollout, replicas, sorted(old, key=lambda pod: pod.uid)
    )


def _selected_labels(workload: Workload) -> dict[str, str]:
    selector = workload.spec.get("selector")
    keys = selector.get("matchLabels") if isinstance(selector, dict) else None
    return {
        key: value for key, value in workload.pod.labels.items() if isinstance(keys, dict) and key in keys
    }
