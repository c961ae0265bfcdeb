"""A manifest's pod gets no node if the API server would not create it. A stored pod is past that."""

from collections.abc import Iterable, Iterator
from functools import partial

from msgspec.structs import replace

from extender.model.api_admission import QuotaCharge
from extender.model.claims import NO_VOLUMES
from extender.model.kinds import Kind
from extender.model.pod import Pod
from extender.model.unchecked import Unchecked
from extender.model.units import show_amount
from extender.scheduling.rule import CycleState, Obstacle, Remedy, Rule, Scope
from extender.scheduling.rules.claim_admission import sizes_out_of_range, storage_charges
from extender.scheduling.unseen import unseen
from extender.state.cluster import Cluster
from extender_core.fit import Check, SharedLimit


def about_admission(cluster: Cluster, pod: Pod) -> Iterator[Unchecked]:
    if admission := pod.admission:
        kinds = map(Kind, admission.depends_on)
        yield from unseen(cluster, kinds, "whether a new pod would be changed or refused")
        yield from filter(None, [admission.doubt])


class _BeforeScheduling(Rule):
    scope = Scope.ALL
    binds_daemon_set_pods = True
    checked_by_kubelet = True  # Naming a node doesn't get a pod past the API server.
    preemption_helps = False  # A pod must exist before it can preempt.
    reads = ("admission",)  # The volume filters tell apart the pods whose claims differ.

    def has_lasting_checks(self, cluster: Cluster, pod: Pod) -> bool:
        return pod.admission is None and pod.volumes is NO_VOLUMES


class AdmissionRefusals(_BeforeScheduling):
    name = "admission"
    reads_only_the_node = True

    def checks(self, cycle: CycleState) -> Iterator[Check]:
        refusals = cycle.pod.admission.refusals if cycle.pod.admission else ()
        for refusal in (*refusals, *sizes_out_of_range(cycle)):
            yield SharedLimit(self.reason(f"the API server would refuse it: {refusal}", subject=refusal))

    def unchecked(self, cycle: CycleState) -> Iterable[Unchecked]:
        return about_admission(cycle.cluster, cycle.pod)

    def notes(self, cycle: CycleState) -> Iterable[str]:
        return cycle.pod.admission.notes if cycle.pod.admission else ()


class ResourceQuotas(_BeforeScheduling):
    """In a fork, the replicas that were added take quota, and the pods that have gone give it back."""

    name = "quota"

    def checks(self, cycle: CycleState) -> Iterator[Check]:
        cluster, pod = cycle.cluster, cycle.pod
        for quota, entry, resource, amount, room in storage_charges(cycle):
            text = f"its claims would exceed ResourceQuota {quota} for {entry}"
            if amount or room < 0:
                yield SharedLimit(self.reason(text, subject=(quota, entry)), resource, amount, room)
        if pod.admission is None or not pod.admission.charges:
            return
        added = [
            charge
            for other in cluster.pods_in(pod.namespace)
            if other.admission and other.uid != pod.uid
            for charge in other.admission.charges
        ]

        def has_gone(uid: str) -> bool:
            # A replacement keeps its predecessor's UID.
            return uid == pod.uid or uid not in cluster.pods or cluster.pods[uid].admission is not None

        for own in pod.admission.charges:
            alike = [each for each in added if (each.quota, each.entry) == (own.quota, own.entry)]
            taken = sum(each.amount for each in alike)
            freed = sum(amount for uid, amount in own.holders if has_gone(uid))
            text = f"it would exceed ResourceQuota {own.quota} for {own.entry}"
            reason = self.reason(text, subject=(own.quota, own.entry))
            yield SharedLimit(reason, own.resource, own.amount, own.room - taken + freed)

    def remedies(self, cycle: CycleState, node: str, obstacle: Obstacle) -> Iterator[Remedy]:
        for each in cycle.pod.admission.charges if cycle.pod.admission else ():
            if (each.quota, each.entry) == obstacle.subject:
                yield _raising(each, obstacle.short or 0, 0)


def _raising(full: QuotaCharge, short: int, more: int) -> Remedy:
    subject, amount = (full.quota, full.entry), short + more * full.amount

    def enlarge(pod: Pod) -> Pod:
        assert pod.admission is not None
        charges = tuple(
            replace(each, room=each.room + amount) if (each.quota, each.entry) == subject else each
            for each in pod.admission.charges
        )
        return pod.with_admission(replace(pod.admission, charges=charges))

    text = f"raise {full.entry} in ResourceQuota {full.quota} by {show_amount(full.resource, amount)}"
    return Remedy(ResourceQuotas.name, text, 1, enlarge, subject, for_more=partial(_raising, full, short))
