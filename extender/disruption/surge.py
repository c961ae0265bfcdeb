"""How a pod may move: by a surge, which starts its replacement first, or by being evicted first."""

from functools import cached_property
from typing import Any, NamedTuple

from msgspec.structs import replace

from extender.config.rollout import Rollout, Strategy
from extender.disruption.budgets import DisruptionsAllowed, budgets_of
from extender.model.budget import PodDisruptionBudget
from extender.model.constraints import LabelSelector
from extender.model.controllers import Deployment, ReplicaSet
from extender.model.kinds import Kind
from extender.model.moving import HASH_LABEL
from extender.model.pod import Health, Pod
from extender.model.shapes import ApiObject
from extender.scheduling.evaluator import evaluate
from extender.scheduling.placement import Chooser, bind, find_node
from extender.scheduling.scoring import choose_node
from extender.state.cluster import Cluster
from extender.workloads.replacements import Replacements
from extender_core.offer import Offer
from extender_core.score import best

LAST_READY = "is its workload's only ready pod, so moving it needs --allow-downtime"
_SHARED_MODES = {"ReadWriteMany", "ReadOnlyMany"}


class Method(NamedTuple):
    to: str | None
    surges: bool = False
    downtime: bool = False


class Methods:
    """It keeps what it has looked up, so make a new one after the cluster has changed outside a fork.

    It takes only pods that `move_protection` lets go.
    """

    def __init__(
        self,
        cluster: Cluster,
        replacements: Replacements,
        allowances: DisruptionsAllowed,
        *,
        allow_downtime: bool,
        choose: Chooser = choose_node,
    ) -> None:
        self._cluster, self._replacements, self._allowances = cluster, replacements, allowances
        self._allow_downtime, self._choose = allow_downtime, choose
        self._workloads: dict[str, dict[str | None, list[str]]] = {}  # UIDs, by namespace and workload

    def refusal(self, pod: Pod) -> str | None:
        """Why a pod can't move in either way, whatever room there is. The words follow its name."""
        if (obstacle := self.surge_obstacle(pod)) is None:
            return None
        cause = self.eviction_refusal(pod)
        return f"{cause} (no second copy can start first, since {obstacle})" if cause == LAST_READY else cause

    def eviction_refusal(self, pod: Pod) -> str | None:
        """Why a pod can't be evicted before its replacement is ready."""
        if refusal := self._allowances.refusal(pod):
            return f"can't be evicted, since {refusal}"
        return LAST_READY if not self._allow_downtime and self.is_last_ready(pod) else None

    def play(
        self, pod: Pod, nodes: list[str] | None = None, *, may_strand: bool = False, must_surge: bool = False
    ) -> Method | None:
        """Moves a pod in the caller's fork, to one of `nodes` or to any. With None, nothing has changed.

        It spends no budget. The caller does that for a move that does not surge.
        """
        cluster, replacement = self._cluster, self._replacements.of(pod)
        if self.surge_obstacle(pod) is None and (node := self.node_for(pod, nodes, surges=True)):
            method = Method(node, surges=True)
        elif (
            not must_surge
            and self.eviction_refusal(pod) is None
            and ((node := self.node_for(pod, nodes, surges=False)) or may_strand)
        ):
            method = Method(node, downtime=self.is_last_ready(pod))
        else:
            return None
        if not node or pod.volumes.claims or pod.resource_claims:
            cluster.put_pod(replacement)
        if node:
            bind(cluster, replacement, node)
        return method

    def node_for(self, pod: Pod, nodes: list[str] | None, *, surges: bool) -> str | None:
        return node_for(
            self._cluster, pod, self._replacements.of(pod), nodes, surges=surges, choose=self._choose
        )

    def is_last_ready(self, pod: Pod) -> bool:
        if not _is_ready(pod):
            return False
        if (workloads := self._workloads.get(pod.namespace)) is None:
            workloads = self._workloads[pod.namespace] = {}
            for each in self._cluster.pods_in(pod.namespace):
                workloads.setdefault(each.workload, []).append(each.uid)
        siblings = (self._cluster.pods.get(uid) for uid in workloads.get(pod.workload, ()) if uid != pod.uid)
        return not any(map(_is_ready, siblings))

    def surge_obstacle(self, pod: Pod) -> str | None:
        """Why the replacement may not start while the pod still runs, in a clause."""
        cluster = self._cluster
        if not _is_ready(pod):
            return "it is not ready"
        if (deployment := deployment_of(cluster, pod)) is None:
            was_read = cluster.stores[Kind.DEPLOYMENT].available or HASH_LABEL not in pod.labels
            return "it is not a Deployment's pod" if was_read else "no Deployments were read"
        named, strategy = f"Deployment {deployment.metadata.name}", deployment.spec.strategy
        if strategy is None:
            return f"the snapshot lacks the strategy of {named}"
        if strategy.type == "Recreate":
            return f"{named} has the strategy Recreate"
        if not max_surge(deployment):
            return f"{named} has a maxSurge of 0"
        if deployment.metadata.deletion_timestamp:
            return f"{named} is being deleted"
        if deployment.spec.replicas != cluster.peers.controller_of(pod).spec.replicas:
            return f"{named} is in mid-rollout or is being scaled"
        if _is_surged_by_another(deployment) or deployment.key in self._surged_by_autoscalers:
            return f"eviction-autoscaler is at work on {named}"
        return self._volume_obstacle(pod) or self._selector_obstacle(pod) or self._budget_obstacle(pod)

    def _volume_obstacle(self, pod: Pod) -> str | None:
        if pod.volumes.disks:
            return "it mounts a disk"
        if any(not each.resource_claim_template_name for each in pod.resource_claims):
            return "it shares a ResourceClaim"
        for key in pod.claim_keys:
            claim = self._cluster.volumes.claims.get(key)
            modes = set((claim and claim.spec.access_modes) or ())
            if not modes or modes - _SHARED_MODES:
                return f"its claim {key} is {' and '.join(sorted(modes - _SHARED_MODES)) or 'unknown'}"
        return None

    def _selector_obstacle(self, pod: Pod) -> str | None:
        if not all(self._cluster.stores[kind].available for kind in (Kind.SERVICE, Kind.DISRUPTION_BUDGET)):
            return "the Services and the disruption budgets were not all read"
        released = {key: value for key, value in pod.labels.items() if key != HASH_LABEL}
        for named, selector in self._on_the_hash.get(pod.namespace, ()):
            if selector.matches(pod.labels) != selector.matches(released):
                return f"{named} selects it by its {HASH_LABEL}"
        for named, selector in self._adopters.get(pod.namespace, ()):
            if selector.matches(released):
                return f"{named} would adopt it"
        return None

    def _budget_obstacle(self, pod: Pod) -> str | None:
        budgets = budgets_of(self._cluster, pod)
        if len(budgets) > 1:
            return "more than one disruption budget selects it"
        for budget in budgets:
            if _means_never(budget):
                return f"disruption budget {budget.key} never allows an eviction"
            if not self._allowances.allows_surge(budget):
                return f"disruption budget {budget.key} would allow no eviction even then"
        return None

    @cached_property
    def _on_the_hash(self) -> dict[str | None, list[tuple[str, LabelSelector]]]:
        return self._selectors((Kind.SERVICE, Kind.DISRUPTION_BUDGET), on_the_hash=True)

    @cached_property
    def _adopters(self) -> dict[str | None, list[tuple[str, LabelSelector]]]:
        return self._selectors((Kind.REPLICA_SET, Kind.REPLICATION_CONTROLLER), on_the_hash=False)

    @cached_property
    def _surged_by_autoscalers(self) -> set[str]:
        autoscalers = self._cluster.stores[Kind.AUTOSCALER].items.values()
        # KEDA copies a ScaledObject's annotations to its HorizontalPodAutoscaler.
        return {
            f"{each.metadata.namespace}/{each.spec.scale_target_ref.name}"
            for each in autoscalers
            if _is_surged_by_another(each)
        }

    def _selectors(
        self, kinds: tuple[Kind, ...], *, on_the_hash: bool
    ) -> dict[str | None, list[tuple[str, LabelSelector]]]:
        found: dict[str | None, list[tuple[str, LabelSelector]]] = {}
        for kind in kinds:
            for each in self._cluster.stores[kind].items.values():
                given: Any = each.spec.selector
                selector = given if isinstance(given, LabelSelector) else LabelSelector(given)
                keys = {
                    *(selector.match_labels or ()),
                    *(one.key for one in selector.match_expressions or ()),
                }
                if keys and (HASH_LABEL in keys) == on_the_hash:
                    named = f"{kind.value} {each.metadata.name}"
                    found.setdefault(each.metadata.namespace, []).append((named, selector))
        return found


def node_for(
    cluster: Cluster,
    pod: Pod,
    replacement: Pod,
    nodes: list[str] | None,
    *,
    surges: bool,
    choose: Chooser = choose_node,
) -> str | None:
    """Where a replacement would go, of `nodes` or of all. It is often placed while the old pod is there."""

    def find(among: list[str] | None, beside: Pod | None = None) -> str | None:
        with cluster.fork():
            new = replacement
            if beside is not None:
                cluster.put_pod(beside)
                new = replace(new, uid=f"after {pod.uid}", name=f"{pod.name}-next")
            cluster.put_pod(new)
            offer = None if among is None else Offer.of(cluster.ledger, among)
            return find_node(
                cluster, new, offer, choose=_the_only_one if among and len(among) == 1 else choose
            )

    wishes = replacement.constraints
    if surges:
        labels = {key: value for key, value in pod.labels.items() if key != HASH_LABEL}
        released = replace(pod, labels=labels, owner=None, workload=None)
        node = find(nodes, released)
        if node is None or not wishes.spread or find([node]):
            return node
        # The old pod makes its zone look fuller than it will be, which lets the replacement break the spread.
        with cluster.fork():
            cluster.put_pod(replacement)
            offer = None if nodes is None else Offer.of(cluster.ledger, nodes)
            even = evaluate(cluster, replacement, offer).passing
        better = find(even, released)
        return node if better and nodes is None else better
    node = find(nodes)
    if node in (None, pod.node) or not (wishes.affinity or wishes.anti_affinity) or _keeps_its_name(pod):
        return node
    # Affinity counts a pod that is stopping. The replacement outwaits it only if no node suits it sooner.
    stopping = replace(pod, terminating=True)
    return node if find([node or ""], stopping) or not find(None, stopping) else find(nodes, stopping)


def _keeps_its_name(pod: Pod) -> bool:
    return pod.owner is not None and pod.owner.kind == "StatefulSet"


def _the_only_one(cluster: Cluster, pod: Pod, offer: Offer) -> int:
    return best(offer)


def is_steered(cluster: Cluster, pod: Pod) -> bool:
    """Whether the sidecar has the last word on where the pod's replacement goes."""
    policy, config = cluster.policy, cluster.scheduler_config
    if policy.is_stock or policy.mode == "shadow":
        return False
    if config is None:
        return pod.scheduler == "default-scheduler"
    return pod.scheduler in config.profiles and not config.filtered_again


def deployment_of(cluster: Cluster, pod: Pod) -> Deployment | None:
    owner = cluster.peers.controller_of(pod)
    if not (isinstance(owner, ReplicaSet) and (parent := owner.controller) and HASH_LABEL in pod.labels):
        return None
    found: Deployment | None = cluster.stores[Kind.DEPLOYMENT].items.get(f"{pod.namespace}/{parent.name}")
    return found if found and (parent.kind, parent.uid) == ("Deployment", found.uid) else None


def max_surge(deployment: Deployment) -> int:
    """How many pods its owner lets it have above its replicas."""
    strategy = deployment.spec.strategy
    if strategy is None or strategy.type == "Recreate":
        return 0
    given = strategy.rolling_update.max_surge if strategy.rolling_update else None
    if isinstance(given, str) and not (given.endswith("%") and given[:-1].isdecimal()):
        return 0
    rollout = Rollout(None, Strategy.ROLLING, "25%" if given is None else given)
    return max(rollout.limits(deployment.spec.replicas or 1)[0], 0)


def _is_surged_by_another(each: ApiObject) -> bool:
    return each.metadata.annotations is not None and each.metadata.annotations.surge_replicas is not None


def _means_never(budget: PodDisruptionBudget) -> bool:
    return budget.spec.min_available == "100%" or budget.spec.max_unavailable in (0, "0%")


def _is_ready(pod: Pod | None) -> bool:
    return pod is not None and pod.node is not None and pod.health is Health.HEALTHY and not pod.terminating
