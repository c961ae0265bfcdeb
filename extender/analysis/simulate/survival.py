"""Judges a loss by workload: how many ready pods each has left, and which replicas it can do without."""

from collections.abc import Hashable, Iterator, Mapping, Set
from operator import attrgetter

from extender.analysis.simulate.outcome import Outcome, Survival, Unplaced
from extender.analysis.simulate.release import title_of
from extender.analysis.simulate.trial import Trial
from extender.disruption.budgets import budgets_of, desired_healthy
from extender.disruption.protection import is_silent
from extender.model.budget import PodDisruptionBudget
from extender.model.kinds import Kind
from extender.model.pod import Health, Pod
from extender.model.unchecked import Unchecked
from extender.model.volumes import PersistentVolume
from extender.scheduling.upstream.volume_zone import is_in_zone_of
from extender.state.cluster import Cluster

_UID = attrgetter("uid")
_NO_BUDGETS = Unchecked(
    "PodDisruptionBudgets",
    "A replica would stay down, and a budget may not allow that. "
    "Add poddisruptionbudgets to the snapshot, or allow listing them.",
)


class Census:
    """The cluster as a trial finds it. It takes a walk over every pod, so a question's losses share one."""

    def __init__(self, cluster: Cluster, wanted: Mapping[str, int]) -> None:
        """`wanted` has the replicas of the workloads that an earlier change has scaled or left short."""
        self._cluster, self._wanted = cluster, wanted
        self.pods: dict[str, dict[str, Pod]] = {}  # by the workload's title, and by UID
        self._titles: dict[Hashable, tuple[Pod, str]] = {}  # The pod keeps the parts in its key alive.
        for pod in cluster.pods.values():
            if not (pod.terminating or pod.daemon_set or pod.eviction.static):
                self.pods.setdefault(self.title_of(pod), {})[pod.uid] = pod
        self.silent_nodes = frozenset(name for name, node in cluster.nodes.items() if is_silent(node))
        self.has_toleration_seconds = any(
            each.toleration_seconds is not None
            for pod in cluster.pods.values()
            for each in pod.constraints.tolerations
        )
        self._ready_uids = {
            title: {uid for uid, pod in pods.items() if _is_ready(pod)} for title, pods in self.pods.items()
        }
        self.ready = {title: len(uids) for title, uids in self._ready_uids.items()}
        self._selected: dict[str, list[Pod]] = {}

    def title_of(self, pod: Pod) -> str:
        """The same as the function, but worked out once for replicas that share their labels and owner."""
        if pod.owner is None or pod.eviction.static:
            return title_of(pod)
        if (known := self._titles.get(key := (pod.namespace, id(pod.owner), id(pod.labels)))) is None:
            known = self._titles[key] = pod, title_of(pod)
        return known[1]

    def wanted(self, pod: Pod) -> int:
        """How many replicas the pod's workload is meant to have."""
        if (title := self.title_of(pod)) in self._wanted:
            return self._wanted[title]
        kind, _, key = title.partition(" ")
        if kind == "Deployment":
            owner = self._cluster.stores[Kind.DEPLOYMENT].items.get(key)
        else:
            owner = self._cluster.peers.controller_of(pod)
        return (owner and owner.spec.replicas) or len(self.pods.get(title, ())) or 1

    def count_ready(self, trial: Trial, title: str, touched: list[Pod], changed: set[str]) -> int:
        """Each loss counts many large workloads, so only the replicas with `changed` UIDs are looked at."""
        uids = self.pods.get(title, {}).keys() & changed
        uids.update(map(_UID, touched))
        were_ready = self._ready_uids.get(title, set())
        return len(were_ready) - len(were_ready & uids) + _count_ready(trial, uids)

    def selected_by(self, budget: PodDisruptionBudget) -> list[Pod]:
        if budget.key not in self._selected:
            pods = (pod for replicas in self.pods.values() for pod in replicas.values())
            self._selected[budget.key] = [pod for pod in pods if _selects(budget, pod)]
        return self._selected[budget.key]


def judge_workloads(trial: Trial, outcome: Outcome, census: Census, lost: Set[str], held: Set[str]) -> None:
    """Lists the workloads that the trial touched, and takes the expected casualties out of the stranded.

    `held` has the UIDs of the pods that can't start elsewhere for as long as their node exists.
    """
    touched: dict[str, list[Pod]] = {}
    placed = [each.pod for each in outcome.placements]
    for pod in (*placed, *(each.pod for each in outcome.stranded), *outcome.lost):
        if not pod.eviction.daemon:
            touched.setdefault(census.title_of(pod), []).append(pod)
    survivals, changed = {}, trial.changed_pods().union(trial.waiting)
    for title, pods in touched.items():
        ready = census.count_ready(trial, title, pods, changed)
        survivals[title] = Survival(title, census.wanted(pods[0]), census.ready.get(title, 0), ready)
    outcome.workloads = list(survivals.values())

    def can_do_without(pod: Pod) -> bool:
        if not (budgets := [each for each in budgets_of(trial.cluster, pod) if not _guards_primary(each)]):
            survival = survivals[title_of(pod)]
            return 2 * survival.after > survival.wanted
        return all(_is_kept(budget, trial, census, touched) for budget in budgets)

    stranded: list[Unplaced] = []
    for each in outcome.stranded:
        pod = each.pod
        was_lost = trial.origins.get(pod.uid) in lost and not pod.eviction.daemon
        is_expected = was_lost and (pod.uid in held or _is_tied(trial.cluster, pod, lost))
        (outcome.casualties if is_expected and can_do_without(pod) else stranded).append(each)
    outcome.stranded = stranded
    if outcome.casualties and not trial.cluster.stores[Kind.DISRUPTION_BUDGET].available:
        outcome.unchecked.append(_NO_BUDGETS)


def volumes_of(cluster: Cluster, pod: Pod) -> Iterator[PersistentVolume]:
    """The bound volumes that its replacement would need too."""
    for each in pod.volumes.claims:
        claim = (
            None if each.ephemeral else cluster.volumes.claims.get(f"{pod.namespace}/{pod.claim_name(each)}")
        )
        if claim and (volume := cluster.volumes.volumes.get(claim.spec.volume_name or "")):
            yield volume


def _is_tied(cluster: Cluster, pod: Pod, lost: Set[str]) -> bool:
    """Whether it has a volume that none of the remaining nodes can reach."""
    for volume in volumes_of(cluster, pod):
        terms = volume.node_terms
        if not any(
            (terms is None or any(term.matches(name, node.labels) for term in terms))
            and is_in_zone_of(volume, node)
            for name, node in cluster.nodes.items()
            if name not in lost
        ):
            return True
    return False


def _guards_primary(budget: PodDisruptionBudget) -> bool:
    """A failover gives another replica the label that such a budget selects."""
    labels = (budget.spec.selector and budget.spec.selector.match_labels) or {}
    roles = ["spilo-role", "cnpg.io/instanceRole", *(["role"] if "cnpg.io/cluster" in labels else [])]
    return any(labels.get(key) in ("primary", "master") for key in roles)


def _is_kept(
    budget: PodDisruptionBudget, trial: Trial, census: Census, touched: dict[str, list[Pod]]
) -> bool:
    new = (pod for pods in touched.values() for pod in pods if _selects(budget, pod))
    pods = [*census.selected_by(budget), *new]
    expected = sum(map(census.wanted, {title_of(pod): pod for pod in pods}.values()))
    return _count_ready(trial, {pod.uid for pod in pods}) >= desired_healthy(budget, expected)


def _selects(budget: PodDisruptionBudget, pod: Pod) -> bool:
    selector = budget.spec.selector
    in_namespace = pod.namespace == (budget.metadata.namespace or "default")
    return in_namespace and selector is not None and selector.matches(pod.labels)


def _count_ready(trial: Trial, uids: set[str]) -> int:
    return sum(map(trial.is_available, uids.difference(trial.waiting)))


def _is_ready(pod: Pod) -> bool:
    return pod.node is not None and pod.health is not Health.UNHEALTHY
