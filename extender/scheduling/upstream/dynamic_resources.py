"""A pod's claims must exist, and a node must reach their devices or have free ones for them."""

from collections.abc import Callable, Hashable, Iterator

from msgspec.structs import replace

from extender.model.claims import with_new_claims
from extender.model.kinds import DEVICE_KINDS, Kind
from extender.model.pod import Pod
from extender.model.selectors import show_terms
from extender.model.unchecked import Unchecked
from extender.scheduling.rule import CycleState, Measure, Obstacle, Remedy, ReplicaLimits, UpstreamFilter
from extender.scheduling.unseen import unseen
from extender.scheduling.upstream.claims import selected_by
from extender.scheduling.upstream.device_shortage import RULE, shortage
from extender.state.cluster import Cluster
from extender.state.devices.allocator import selectors_of, show_expression
from extender.state.devices.index import SUPPLY_KINDS
from extender.state.devices.needs import Needs
from extender_core.fit import Check, Predicate, SharedLimit
from extender_core.offer import Offer, Reason

MOST_CONSUMERS = 256
_CORRECTIONS = {
    "missing": "create resource claim {}",
    "template": "create resource claim template {}",
    "class": "correct the name of device class {}, or create that class",
    "error": "correct its claim or its device class",
    "selector": "change its selector for devices of class {}",
    "constraint": "drop its claim's constraint on {}",
    "taint": "tolerate the taint in its request for devices of class {}",
    "capacity": "ask for less of a device of class {}",
}


def needs_of(cycle: CycleState) -> Needs:
    return cycle.cluster.devices.needs(cycle.pod)


def beside_placeholders(cycle: CycleState, reason: Reason) -> Iterator[Check]:
    """Where placeholders hold devices, the pod must find its own among the rest."""
    cluster, devices = cycle.cluster, cycle.cluster.devices
    if devices.holdings.expected and devices.may_serve(cycle.pod) and _allocates(cycle):
        kept_on = devices.kept_on()
        _, outcome_on = devices.answers(cycle.once(needs_of))
        if kept_on and devices.pools.span_nodes:
            yield Predicate(reason, lambda node: outcome_on(node).passes)
        elif short := [node for node in kept_on if node in cluster.nodes and not outcome_on(node).passes]:
            yield cluster.columns.among(reason, short, inside=False)


class DynamicResources(UpstreamFilter):
    name = RULE
    confines_pod = True
    preemption_helps = False
    kinds = DEVICE_KINDS

    def has_lasting_checks(self, cluster: Cluster, pod: Pod) -> bool:
        return not cluster.devices.may_serve(pod)

    def depends_on(self, cluster: Cluster, pod: Pod) -> Hashable:
        return cluster.devices.likeness(pod)

    def checks(self, cycle: CycleState) -> Iterator[Check]:
        cluster, devices = cycle.cluster, cycle.cluster.devices
        if not devices.may_serve(cycle.pod):
            return
        needs = cycle.once(needs_of)
        for fault in needs.faults:
            yield SharedLimit(self.reason(fault.text, fault.code, fault.subject))
        for claim in needs.allocated:
            held = devices.holdings.items[claim.key]
            if selector := held.allocation.node_selector:
                terms = selector.node_selector_terms or ()
                text = f"resource claim {claim.name} has its devices elsewhere ({show_terms(terms)})"
                yield selected_by(cluster, self.reason(text, "elsewhere", claim.name), terms)
            if claim.shared and cycle.pod.uid not in held.consumers:
                text = f"resource claim {claim.name} may have only {MOST_CONSUMERS} consumers"
                room = MOST_CONSUMERS - len(held.consumers)
                yield SharedLimit(self.reason(text, "consumers", claim.name), "", 1, room)
        if _allocates(cycle):
            answers, outcome_on = devices.answers(needs)
            classes = ", ".join(dict.fromkeys(each.device_class_name for each in needs.requests()))
            error = self.reason("the search for its devices ends in an error", "error")
            yield Predicate(error, lambda node: not outcome_on(node).error, answers.sound)
            short = self.reason(f"no suitable free devices of class {classes}", "devices", classes)
            yield Predicate(
                short, lambda node: outcome_on(node).passes or outcome_on(node).error, answers.met
            )

    def final_checks(
        self, cycle: CycleState, offer: Offer, whole_cluster: Callable[[], Offer] | None
    ) -> Iterator[Check]:
        """An error on one node that has passed the other filters ends the attempt on all of them."""
        if cycle.cluster.devices.may_serve(cycle.pod) and _allocates(cycle):
            for reason in offer.refusals():
                if (reason.rule, reason.code) == (self.name, "error"):
                    node = min(node for node, _, each, _ in offer.outcomes() if each is reason)
                    error = cycle.cluster.devices.answers(cycle.once(needs_of))[1](node).error or ""
                    cycle.once(_errors).append(error)
                    yield SharedLimit(self.reason(error, "error"))
                    break

    def describe(self, cycle: CycleState, node: str, failed: list[Measure]) -> Iterator[Obstacle]:
        devices, needs, there = cycle.cluster.devices, cycle.once(needs_of), cycle.cluster.nodes[node]
        for measure in failed:
            if measure.reason.code == "devices":
                yield shortage(devices, needs.on(there), there)
            elif measure.reason.code == "error" and not measure.shared:
                yield Obstacle(self.name, devices.answers(needs)[1](node).error or "", code="error")
            else:
                yield measure.obstacle()

    def remedies(self, cycle: CycleState, node: str, obstacle: Obstacle) -> Iterator[Remedy]:
        def without_claims(pod: Pod) -> Pod:
            return replace(pod, resource_claims=())

        if obstacle.code in _CORRECTIONS:
            text = _CORRECTIONS[obstacle.code].format(obstacle.subject)
            is_choice = obstacle.code in ("selector", "constraint", "taint", "capacity")
            yield Remedy(self.name, text, 5 if is_choice else 1, without_claims, obstacle.subject, is_choice)
        elif obstacle.code == "elsewhere":
            yield Remedy(
                self.name, f"give it devices that {node} can reach", 5, without_claims, obstacle.subject
            )
        elif obstacle.code in ("none", "count", "shared", "together"):
            text = f"give {node} more devices of class {obstacle.subject}, or ask for fewer"
            yield Remedy(self.name, text, 6, without_claims, obstacle.subject, overrides=True)

    def limit_replicas(self, cycle: CycleState, limits: ReplicaLimits) -> None:
        cluster, devices = cycle.cluster, cycle.cluster.devices
        if not devices.may_serve(cycle.pod):
            return
        needs = cycle.once(needs_of)
        limits.exact &= not any(self.unchecked(cycle))
        if not _allocates(cycle):
            return
        if errors := cycle.once(_errors):
            limits.total.append((0, Obstacle(self.name, errors[0], code="error")))
            return
        shared = next((each for each in needs.claims if each.shared), None)
        for node in [node for node, room in limits.rooms.items() if room]:
            with cluster.fork():
                count = _fill(cycle, node, limits.rooms[node])
                if count < limits.rooms[node]:
                    limits.lower(node, count, self._stop(cycle, node, limits))
        if shared:
            self._limit_to_first_choice(cycle, shared.name, limits)
        if devices.pools.span_nodes:
            with cluster.fork():
                total = sum(_fill(cycle, node, room) for node, room in limits.rooms.items())
            if total < sum(limits.rooms.values()):
                limits.total.append((total, Obstacle(self.name, "too few free devices, which nodes share")))
                reached = {tuple(devices.pools.on(cluster.nodes[node]).devices) for node in limits.rooms}
                limits.exact &= len(reached) == 1

    def _stop(self, cycle: CycleState, node: str, limits: ReplicaLimits) -> Obstacle:
        devices, there = cycle.cluster.devices, cycle.cluster.nodes[node]
        claims = devices.needs(_replica(cycle.pod, node, -1)).on(there)
        if error := devices.allocate((each.spec for each in claims), there).error:
            limits.exact = False  # Once this node is that full, no replica gets any other.
            return Obstacle(self.name, error)
        return Obstacle(self.name, shortage(devices, claims, there).reason)

    def _limit_to_first_choice(self, cycle: CycleState, claim: str, limits: ReplicaLimits) -> None:
        """The first replica's node decides where a claim that they share has its devices."""
        cluster, rooms = cycle.cluster, {node: room for node, room in limits.rooms.items() if room}
        text = f"resource claim {claim} may have only {MOST_CONSUMERS} consumers"
        limits.total.append((MOST_CONSUMERS, Obstacle(self.name, text)))
        if not rooms:
            return
        first = max(rooms, key=rooms.__getitem__)
        allocations = cluster.devices.answers(cycle.once(needs_of))[1](first).allocations or ()
        for wanted, allocation in zip(cycle.once(needs_of).claims, allocations, strict=False):
            if wanted.shared and allocation.node_selector:
                limits.exact &= len(set(rooms.values())) == 1 and not cluster.devices.pools.span_nodes
                terms = allocation.node_selector.node_selector_terms or ()
                elsewhere = Obstacle(
                    self.name, f"resource claim {wanted.name} would have its devices elsewhere"
                )
                for node in rooms:
                    if not any(term.matches(node, cluster.nodes[node].labels) for term in terms):
                        limits.lower(node, 0, elsewhere)

    def unchecked(self, cycle: CycleState) -> Iterator[Unchecked]:
        cluster, pod, devices = cycle.cluster, cycle.pod, cycle.cluster.devices
        if not devices.may_serve(pod):
            return
        needs, kinds = cycle.once(needs_of), [Kind.RESOURCE_CLAIM]
        if len(needs.claims) + len(needs.allocated) < len(pod.resource_claims) and any(
            each.resource_claim_template_name for each in pod.resource_claims
        ):
            kinds += [Kind.RESOURCE_CLAIM_TEMPLATE, *SUPPLY_KINDS]
        if needs.claims or needs.extended:
            kinds += [*SUPPLY_KINDS, *[Kind.DEVICE_TAINT_RULE] * (cluster.minor_version >= 37)]
        yield from unseen(cluster, kinds, "whether there are devices for a pod")
        if not _allocates(cycle):
            return
        for selector in (each for one in needs.requests() for each in selectors_of(one, devices.classes)):
            if selector.unknown:
                yield Unchecked(
                    f"Device selector {show_expression(selector.expression)}",
                    f"Berth can't evaluate it ({selector.unknown}), and took it to match every device.",
                )
        outcomes = devices.answers(needs)[0].outcomes.values()
        for what in sorted({each.unknown for each in outcomes if each.unknown}):
            yield Unchecked("Devices", f"Berth does not model {what}, so fewer nodes may have the devices.")


def _errors(cycle: CycleState) -> list[str]:
    """`final_checks` fills this."""
    return []


def _allocates(cycle: CycleState) -> bool:
    needs = cycle.once(needs_of)
    return bool(needs.claims or needs.extended) and not needs.faults and cycle.cluster.devices.visible


def _replica(pod: Pod, node: str, number: int) -> Pod:
    return replace(
        pod, uid=f"replica {number} on {node}", resource_claims=with_new_claims(pod.resource_claims)
    )


def _fill(cycle: CycleState, node: str, most: int) -> int:
    """In a fork, gives devices to replicas on a node. Returns how many got them."""
    devices, there = cycle.cluster.devices, cycle.cluster.nodes[node]
    for number in range(most):
        replica = _replica(cycle.pod, node, number)
        if not (claims := devices.needs(replica).on(there)):
            break
        if not devices.hold(replica.uid, replica, node):
            return most if devices.allocate((each.spec for each in claims), there).unknown else number
    return most
