"""Judges a loss by workload: how many ready pods each has left, and which replicas it can do without."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence, Set

from extender.analysis.simulate.outcome import Outcome, Survival, Unplaced
from extender.analysis.simulate.release import title_of
from extender.analysis.simulate.trial import Trial
from extender.config.gangs import Terms
from extender.disruption.budgets import budgets_of, desired_healthy
from extender.disruption.silent_nodes import is_silent
from extender.model.budget import PodDisruptionBudget
from extender.model.kinds import Kind
from extender.model.pod import Health, Pod
from extender.model.unchecked import Unchecked
from extender.model.volumes import PersistentVolume
from extender.scheduling.upstream.volume_zone import is_in_zone_of
from extender.state.cluster import Cluster

_NO_BUDGETS = Unchecked(
    "PodDisruptionBudgets",
    "A replica would stay down, and a budget may not allow that. "
    "Add poddisruptionbudgets to the snapshot, or allow listing them.",
)


class Census:
    """The cluster as a trial finds it. It takes a walk over every pod, so a question's losses share one."""

    def __init__(self, cluster: Cluster, wanted: Mapping[str, int], down: Sequence[Pod] = ()) -> None:
        """`wanted` has the replicas of the workloads that an earlier change has scaled or left short.

        `down` has the casualties of that change. The cluster may lack them, but their budgets count them.
        """
        self._cluster, self._wanted, self._down = cluster, wanted, down
        self.pods: dict[str, dict[str, Pod]] = {}  # by the workload's title, and by UID
        self._titles: dict[Hashable, tuple[Pod, str]] = {}  # The pod keeps the parts in its key alive.
        self._title_by_uid: dict[str, str] = {}
        for pod in cluster.pods.values():
            if not (pod.terminating or pod.daemon_set or pod.eviction.static):
                title = self._title_by_uid[pod.uid] = self.title_of(pod)
                self.pods.setdefault(title, {})[pod.uid] = pod
        self.silent_nodes = frozenset(name for name, node in cluster.nodes.items() if is_silent(node))
        self.has_toleration_seconds = any(
            each.toleration_seconds is not None
            for constraints in {
                id(pod.constraints): pod.constraints for pod in cluster.pods.values()
            }.values()
            for each in constraints.tolerations
        )
        self._ready_uids = {uid for uid in self._title_by_uid if _is_ready(cluster.pods[uid])}
        self.ready = Counter(map(self._title_by_uid.__getitem__, self._ready_uids))
        self._selected: dict[str, list[Pod]] = {}

    def title_of(self, pod: Pod) -> str:
        """The same as the function, but worked out once for replicas that share their labels and owner."""
        if pod.owner is None or pod.eviction.static:
            return title_of(pod)
        if (known := self._titles.get(key := (pod.namespace, id(pod.owner), id(pod.labels)))) is None:
            known = self._titles[key] = pod, title_of(pod)
        return known[1]

    def wanted(self, title: str, pod: Pod) -> int:
        """How many replicas the pod's workload is meant to have."""
        if title in self._wanted:
            return self._wanted[title]
        kind, _, key = title.partition(" ")
        if kind == "Deployment":
            owner = self._cluster.stores[Kind.DEPLOYMENT].items.get(key)
        else:
            owner = self._cluster.peers.controller_of(pod)
        return (owner and owner.spec.replicas) or len(self.pods.get(title, ())) or 1

    def count_ready(self, trial: Trial, touched: Mapping[str, list[Pod]]) -> dict[str, int]:
        """By title. A loss counts many large workloads, so only the replicas that changed are looked at."""
        ready = {title: self.ready[title] for title in touched}
        changed: set[tuple[str | None, str]] = {
            (title, pod.uid) for title, pods in touched.items() for pod in pods
        }
        uids = trial.changed_pods().union(trial.waiting)
        changed.update(zip(map(self._title_by_uid.get, uids), uids, strict=True))
        for title, uid in changed:
            if title in ready:
                was_ready = uid in self._ready_uids and self._title_by_uid[uid] == title
                ready[title] += (uid not in trial.waiting and trial.is_available(uid)) - was_ready
        return ready

    def selected_by(self, budget: PodDisruptionBudget) -> list[Pod]:
        if budget.key not in self._selected:
            pods = (pod for replicas in self.pods.values() for pod in replicas.values())
            self._selected[budget.key] = [pod for pod in (*pods, *self._down) if _selects(budget, pod)]
        return self._selected[budget.key]


def judge_workloads(
    trial: Trial, outcome: Outcome, census: Census, lost: Set[str], held: Set[str], stalled: Set[str]
) -> None:
    """Lists the workloads that the trial touched, and takes the expected casualties out of the stranded.

    `held` has the UIDs of the pods that can't start elsewhere for as long as their node exists.
    `stalled` has the titles of the workloads whose rollout waits for a pod.
    """
    touched: dict[str, list[Pod]] = {}
    placed = [each.pod for each in outcome.placements]
    for pod in (*placed, *(each.pod for each in outcome.stranded), *outcome.lost):
        if not pod.eviction.daemon:
            touched.setdefault(census.title_of(pod), []).append(pod)
    ready = census.count_ready(trial, touched)
    survivals = {
        title: Survival(title, census.wanted(title, pods[0]), census.ready[title], ready[title])
        for title, pods in touched.items()
    }
    outcome.workloads = list(survivals.values())

    def can_do_without(pod: Pod) -> bool:
        if title_of(pod) in stalled or _is_needed_by_its_gang(trial, pod):
            return False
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


def _is_needed_by_its_gang(trial: Trial, pod: Pod) -> bool:
    """Whether the members that run are fewer than the gang's size."""
    waiting = trial.cluster.waiting
    key = waiting.gang_key_of(pod)
    if key is None or (gang := waiting.gangs.get(key)) is None or not isinstance(terms := gang.terms, Terms):
        return False
    return _count_ready(trial, set(gang.placed)) < terms.size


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
    expected = sum(census.wanted(*each) for each in {title_of(pod): pod for pod in pods}.items())
    return _count_ready(trial, {pod.uid for pod in pods}) >= desired_healthy(budget, expected)


def _selects(budget: PodDisruptionBudget, pod: Pod) -> bool:
    selector = budget.spec.selector
    in_namespace = pod.namespace == (budget.metadata.namespace or "default")
    return in_namespace and selector is not None and selector.matches(pod.labels)


def _count_ready(trial: Trial, uids: set[str]) -> int:
    return sum(map(trial.is_available, uids.difference(trial.waiting)))


def _is_ready(pod: Pod) -> bool:
    return pod.node is not None and pod.health is not Health.UNHEALTHY
