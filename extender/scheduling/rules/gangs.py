"""A gang's members start together or not at all. Each goes to the node that the gang's plan has for it."""

from collections.abc import Callable, Hashable

from extender.model.pod import Pod
from extender.queueing.gang_placement import Seat, Seating, without_holds
from extender.queueing.gangs import Candidate, Hindrance, as_member, examine, plan_again, plan_start
from extender.queueing.pod_sets import has_started
from extender.scheduling.rule import CycleState, OutOfTurn, Rule
from extender.state.cluster import Cluster
from extender.state.placeholders import HeldPlace
from extender_core.column import Column
from extender_core.fit import Check, OneOf, SharedLimit
from extender_core.offer import Offer, Verdict


class Gangs(Rule):
    name = "gang"
    needs_the_line = True

    def depends_on(self, cluster: Cluster, pod: Pod) -> Hashable:
        return cluster.waiting.gang_key_of(pod)

    def is_at_stake(self, cluster: Cluster, pod: Pod) -> bool:
        return self.limits(cluster, pod)

    def limits(self, cluster: Cluster, pod: Pod) -> bool:
        return cluster.waiting.mark_of(pod) is not None

    def checks(self, cycle: CycleState) -> list[Check]:
        cluster, pod = cycle.cluster, cycle.pod
        if cycle.evaluate_out_of_turn is None or not self._awaits_its_gang(cluster, pod):
            return []
        with as_member(cluster, pod) as gang:
            found = gang and examine(cluster, gang, pod)
        return [self._refusal(cycle, found)] if isinstance(found, Hindrance) else []

    def final_checks(
        self, cycle: CycleState, offer: Offer, whole_cluster: Callable[[], Offer] | None
    ) -> list[Check]:
        cluster, pod, evaluate = cycle.cluster, cycle.pod, cycle.evaluate_out_of_turn
        if evaluate is None or cluster.waiting.mark_of(pod) is None or not offer.survivors():
            return []
        if held := cluster.holds_open_to(pod):
            return self._follow_plan(cycle, evaluate, held, offer, whole_cluster)
        if not self._awaits_its_gang(cluster, pod):
            return []
        with as_member(cluster, pod) as gang:
            if not isinstance(found := gang and examine(cluster, gang, pod), Candidate):
                return []
            plan = plan_start(cluster, evaluate, found, pod, offer)
        return [self._refusal(cycle, plan) if isinstance(plan, Hindrance) else self._pin(cycle, plan)]

    def allows_preemption(self, cluster: Cluster, pod: Pod) -> bool:
        """A member would otherwise evict pods for a gang that may never start."""
        if not self._awaits_its_gang(cluster, pod):
            return True
        with as_member(cluster, pod) as gang:
            return gang is None or examine(cluster, gang, pod) is None

    def _awaits_its_gang(self, cluster: Cluster, pod: Pod) -> bool:
        key = cluster.waiting.gang_key_of(pod)
        gang = cluster.waiting.gangs.get(key) if key else None
        return key is not None and (gang is None or not has_started(cluster, gang))

    def _follow_plan(
        self,
        cycle: CycleState,
        evaluate: OutOfTurn,
        held: list[HeldPlace],
        offer: Offer,
        whole_cluster: Callable[[], Offer] | None,
    ) -> list[Check]:
        cluster, pod = cycle.cluster, cycle.pod
        planned = [each.node for each in held if each.node]
        passing = set(offer.names(Verdict.PASSED, Verdict.CROWDED))
        if node := next((each for each in planned if each in passing), None):
            return [self._pin(cycle, [Seat(pod, node)])]
        if seats := plan_again(cluster, evaluate, held, pod, offer):
            return [self._pin(cycle, seats)]
        if whole_cluster and not set(planned).isdisjoint(
            whole_cluster().names(Verdict.PASSED, Verdict.CROWDED)
        ):
            return [self._refusal(cycle, Hindrance("holds room for it on a node that was not offered"))]
        # The plan is broken, and some members may be running, so this one takes any room that is not held.
        with without_holds(cluster, held):
            node = Seating(cluster, evaluate).node_for(pod, offer.survivors())
        if node is None:
            return [self._refusal(cycle, Hindrance("has lost the room that it held for this member"))]
        return [self._pin(cycle, [Seat(pod, node)])]

    def _pin(self, cycle: CycleState, seats: list[Seat]) -> Check:
        planned = Column()
        planned[
            cycle.cluster.ledger.row(next(each.node or "" for each in seats if each.pod.uid == cycle.pod.uid))
        ] = 1
        return OneOf(
            self.reason("node(s) were not the one that the gang's plan has for the pod"), planned, [1]
        )

    def _refusal(self, cycle: CycleState, hindrance: Hindrance) -> Check:
        namespace, _, name = cycle.cluster.waiting.gang_key_of(cycle.pod) or ("", "", "")
        reason = self.reason(f"gang {namespace[:63]}/{name[:253]} {hindrance.text}")
        return SharedLimit(reason, hindrance.resource, hindrance.needed, hindrance.room)
