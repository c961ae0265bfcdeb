"""What is stopped as one: a Job, a gang, or else a single pod."""

from collections.abc import Hashable, Iterable
from typing import NamedTuple

from extender.model.controllers import Job
from extender.model.kinds import Kind
from extender.model.pod import Pod
from extender.state.cluster import Cluster
from extender.state.queues.classes import GangKey, Path
from extender.state.queues.tree import add_to
from extender.workloads.controllers import survives_stop


class Victim(NamedTuple):
    pods: tuple[Pod, ...]  # These are bound, the oldest first.
    waiting: tuple[Pod, ...]
    gangs: frozenset[GangKey]
    charges: dict[Path, dict[str, int]]  # what its bound pods hold in each queue
    priority: int
    job_goes_on: bool = False  # It is one pod of a Job whose others keep running.

    @property
    def name(self) -> str:
        first = self.pods[0]
        if is_of_job(first) and not self.job_goes_on:
            return f"Job {job_key(first)}"
        return f"gang {first.namespace}/{min(self.gangs)[2]}" if self.gangs else f"pod {first.key}"

    def remove(self, cluster: Cluster) -> None:
        """The caller holds a fork."""
        for pod in (*self.pods, *self.waiting):
            cluster.remove_pod(pod.uid)
        for gang in self.gangs:
            cluster.placeholders.forget_gang(gang)


def is_of_job(pod: Pod) -> bool:
    return pod.owner is not None and (pod.owner.api_version, pod.owner.kind) == ("batch/v1", "Job")


def job_key(pod: Pod) -> str:
    return f"{pod.namespace}/{pod.owner.name if pod.owner else ''}"


def job_of(cluster: Cluster, pod: Pod) -> Job | None:
    job: Job | None = cluster.stores[Kind.JOB].items.get(job_key(pod)) if is_of_job(pod) else None
    return job if job and pod.owner and job.uid == pod.owner.uid else None


def leaving_pods(cluster: Cluster) -> list[Pod]:
    """The pods that are stopping, or that the controller of their suspended Job is about to delete."""
    return [
        pod
        for pod in cluster.pods.values()
        if pod.terminating or ((job := job_of(cluster, pod)) and job.spec.suspend)
    ]


def victims_among(cluster: Cluster, pods: Iterable[Pod]) -> list[Victim]:
    """The lowest priority comes first, then the youngest. A gang may span Jobs, and a Job gangs."""
    leaders: dict[Hashable, Hashable] = {}

    def leader_of(key: Hashable) -> Hashable:
        while (above := leaders.get(key, key)) != key:
            key = above
        return key

    def unit_of(pod: Pod) -> Hashable:
        return pod.workload if is_of_job(pod) else pod.uid

    pods = [pod for pod in pods if not (pod.terminating or pod.eviction.belongs_to_its_node)]
    for pod in pods:
        if gang := cluster.waiting.gang_key_of(pod):
            leaders[leader_of(unit_of(pod))] = leader_of(gang)
    groups: dict[Hashable, list[Pod]] = {}
    for pod in sorted(pods, key=lambda pod: (pod.created, pod.key)):
        groups.setdefault(leader_of(unit_of(pod)), []).append(pod)
    return least_valued_first(
        _victim(cluster, group) for group in groups.values() if any(pod.node for pod in group)
    )


def least_valued_first(victims: Iterable[Victim]) -> list[Victim]:
    by_age = sorted(victims, key=lambda each: (each.pods[0].created, each.pods[0].key), reverse=True)
    return sorted(by_age, key=lambda each: each.priority)


def independent_pods(cluster: Cluster, victim: Victim) -> list[Victim]:
    """One victim for each pod of a Job whose pods can do without each other. For any other, none."""
    job = job_of(cluster, victim.pods[0])
    if job is None or victim.gangs or len(victim.pods) == 1 or not stands_alone(job):
        return []
    # A subdomain gives the pods the names by which they reach each other.
    if (job.spec.template.spec and job.spec.template.spec.subdomain) or not survives_stop(job, evicted=True):
        return []
    return [_victim(cluster, [pod])._replace(job_goes_on=True) for pod in victim.pods]


def stands_alone(job: Job) -> bool:
    """Whether no operator manages it as a part of something larger."""
    return job.controller is None or job.controller.kind == "CronJob"


def _victim(cluster: Cluster, group: list[Pod]) -> Victim:
    bound, charges = tuple(pod for pod in group if pod.node), dict[Path, dict[str, int]]()
    for pod in bound:
        path = cluster.queues.route(cluster.account_for(pod)).charged
        add_to(charges.setdefault(path, {}), pod.charge)
    gangs = frozenset(filter(None, map(cluster.waiting.gang_key_of, group)))
    waiting = tuple(pod for pod in group if not pod.node)
    return Victim(bound, waiting, gangs, charges, max(pod.priority for pod in group))
