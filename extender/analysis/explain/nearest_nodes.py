"""The nodes that a pod comes nearest to, and the one obstacle that most deserves the blame."""

from dataclasses import dataclass, field
from functools import cached_property

from extender.model.pod import Pod
from extender.model.resources import is_extended
from extender.queueing.admission import admit
from extender.scheduling.evaluator import Evaluation, FailedCheck, RefusedGroup
from extender.scheduling.registry import rule_named
from extender.scheduling.rule import Obstacle, Scope
from extender.state.cluster import Cluster
from extender_core.offer import Offer


@dataclass
class NearestNodes:
    """Its methods need the cluster to be unchanged."""

    evaluation: Evaluation
    groups: list[RefusedGroup]  # Those that the pod got furthest with come first.
    _obstacles: dict[str, list[Obstacle]] = field(default_factory=dict)

    def obstacles_on(self, node: str) -> list[Obstacle]:
        if node not in self._obstacles:
            self._obstacles |= self.evaluation.obstacles(
                Offer.of(self.evaluation.cycle.cluster.ledger, [node])
            )
        return self._obstacles[node]

    @cached_property
    def notes(self) -> list[str]:
        return self.evaluation.notes()

    def cause(self) -> Obstacle | None:
        """Take away nodes stage by stage. The cause is what takes away the last of them."""
        if self.evaluation.passes or not self.groups:
            return None
        check = min(self.groups[0].failed, key=_stage)
        obstacles = self.obstacles_on(self.groups[0].nearest)
        return min(
            obstacles,
            key=lambda each: (each.rule != check.rule, each.resource != check.resource),
            default=None,
        )


def find_nearest_nodes(cluster: Cluster, pod: Pod) -> NearestNodes:
    """The pod must be unplaced. No Python runs for each node."""

    def offer() -> Offer:
        # A DaemonSet's pod is meant for one node, and each has an affinity that no other pod shares.
        pinned = pod.constraints.pinned_to if pod.daemon_set else None
        return (
            Offer.of(cluster.ledger, [pinned])
            if pinned and pinned in cluster.nodes
            else Offer.of_all(cluster.ledger)
        )

    evaluation = admit(cluster, pod, offer()).evaluation
    groups = [] if evaluation.passes else evaluation.refused_groups(offer())
    return NearestNodes(evaluation, sorted(groups, key=_progress))


def _progress(group: RefusedGroup) -> tuple[int, int, int]:
    stages = [_stage(each) for each in group.failed]
    return -min(stages), len(stages), -group.size


def _stage(check: FailedCheck) -> int:
    rule = rule_named(check.rule)
    if rule.scope is Scope.POLICY:
        return 7 if check.shared else 6
    if check.shared:
        return 0
    # To ask for a GPU is to choose nodes, as a selector or a volume does.
    if rule.selects_nodes:
        return 1
    if rule.confines_pod or is_extended(check.resource or ""):
        return 2
    if rule.reads_only_the_node:
        return 3
    return 4 if rule.scope is Scope.OFFERED else 5
