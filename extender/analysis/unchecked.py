"""What could overturn an answer of "fits" or "safe", and was not checked. Every command asks here."""

from collections.abc import Hashable, Iterable, Iterator
from functools import cache
from typing import TYPE_CHECKING

from extender.analysis.explain.blockers import Blockers
from extender.model.kinds import DEVICE_KINDS, Kind
from extender.model.pod import Pod
from extender.model.resources import is_extended
from extender.model.unchecked import Unchecked
from extender.model.versions import newer_version_warning
from extender.scheduling.evaluator import Evaluation, evaluate, unplaced
from extender.scheduling.registry import RULE_KINDS
from extender.scheduling.unseen import unseen
from extender.state.cluster import Cluster
from extender_core.offer import Offer

if TYPE_CHECKING:
    from extender.disruption.plan import MovePlan


def about_pods(cluster: Cluster, pods: Iterable[Pod]) -> list[Unchecked]:
    """For an answer that gives each of these pods a node."""
    found = [*_about_source(cluster)]
    blockers = Blockers(cluster)
    for evaluation, _ in evaluations_of(cluster, pods):
        found += evaluation.unchecked()
        found += _absent_scheduler(cluster, blockers, evaluation.cycle.pod)
    return each_once(found)


def about_evictions(cluster: Cluster) -> Iterator[Unchecked]:
    return unseen(cluster, [Kind.DISRUPTION_BUDGET], "whether a pod may be evicted")


def about_replacements(cluster: Cluster) -> Iterator[Unchecked]:
    """These two bear on every replacement. Each names the other kinds that it depends on."""
    return unseen(cluster, [Kind.LIMIT_RANGE, Kind.RESOURCE_QUOTA], "whether a replacement would be admitted")


def about_daemon_sets(cluster: Cluster) -> Iterator[Unchecked]:
    return unseen(cluster, [Kind.DAEMON_SET], "which pods each node must run")


def about_contents(cluster: Cluster) -> Iterator[Unchecked]:
    return unseen(cluster, [Kind.POD], "what runs or waits in the cluster")


def about_plan(cluster: Cluster, plan: "MovePlan") -> list[Unchecked]:
    # A command that plans no moves is spared the import of the whole search.
    from extender.disruption.goals.fit_pod import FitPod

    arriving = {goal.subject: goal.pod for goal in plan.goals if isinstance(goal, FitPod)}
    found = about_pods(cluster, [*arriving.values(), *(move.replacement for move in plan.moves if move.to)])
    found += about_daemon_sets(cluster)
    if plan.moves:
        found += [*about_evictions(cluster), *about_replacements(cluster)]
    return each_once(found)


def each_once(found: Iterable[Unchecked]) -> list[Unchecked]:
    return list(dict.fromkeys(found))


def evaluations_of(cluster: Cluster, pods: Iterable[Pod]) -> Iterator[tuple[Evaluation, list[Pod]]]:
    """A rule may walk over the cluster to answer, so one pod is asked for all that use the same features."""
    sees_all = all(cluster.stores[kind].available for kind in RULE_KINDS if kind not in DEVICE_KINDS)
    alike: dict[Hashable, list[Pod]] = {}
    extended_in = cache(lambda footprint: tuple(filter(is_extended, footprint.requests)))
    for pod in pods:
        terms = pod.constraints.affinity + pod.constraints.anti_affinity
        has_own_claims = cluster.may_bind_slowly(pod) or (bool(pod.volumes.claims) and not sees_all)
        traits = (
            bool(terms) and any(term.namespace_selector for term in terms) and id(pod.constraints),
            not cluster.namespaces and (pod.namespace, pod.workload),
            has_own_claims and pod.uid,
            extended_in(pod.footprint),
            pod.scheduler,
            pod.admission and (pod.admission.depends_on, pod.admission.doubt),
            pod.daemon_set,
            pod.uid not in cluster.pods and (pod.owner or pod.name),
        )
        alike.setdefault(traits, []).append(pod)
    for group in alike.values():
        yield evaluate(cluster, unplaced(cluster, group[0]), Offer.of(cluster.ledger, [])), group


def _about_source(cluster: Cluster) -> Iterator[Unchecked]:
    yield from about_contents(cluster)
    if warning := newer_version_warning(cluster.server_version):
        yield Unchecked(f"Kubernetes 1.{cluster.server_version}", f"{warning}.")
    if cluster.policy.is_stock and cluster.is_dated:
        # A snapshot with no date is kubectl's, which was not asked for ConfigMaps. This one was refused them.
        yield from unseen(cluster, [Kind.CONFIG_MAP], "whether Berth is installed, and with which policy")


def _absent_scheduler(cluster: Cluster, blockers: Blockers, pod: Pod) -> Iterator[Unchecked]:
    has_profile = cluster.scheduler_config is not None and pod.scheduler in cluster.scheduler_config.profiles
    if not has_profile and any(each.rule == "scheduler" for each in blockers.on(pod)):
        yield Unchecked(
            f"Scheduler {pod.scheduler}",
            "No profile has this name and no such scheduler shows any sign of running, so its pods may "
            "never be placed. Correct schedulerName, or give its file to --scheduler-config.",
        )
