"""Every claim must exist, and have or be able to get a volume that the node can reach."""

from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace

from extender.model.claims import PodClaim
from extender.model.constraints import Labels
from extender.model.kinds import Kind
from extender.model.pod import Pod
from extender.model.selectors import show_terms
from extender.model.shapes import Annotations, Metadata
from extender.model.unchecked import Unchecked
from extender.model.units import show_amount
from extender.model.volumes import (
    ClaimReference,
    PersistentVolume,
    PersistentVolumeClaim,
    Phase,
    StorageClass,
)
from extender.scheduling.rule import CycleState, DomainLimit, Obstacle, Remedy, ReplicaLimits
from extender.scheduling.unseen import unseen
from extender.scheduling.upstream.claims import (
    ClaimSubject,
    VolumeFilter,
    about,
    lack_of_class,
    mounts_of,
    selected_by,
    stem,
)
from extender.scheduling.upstream.volume_supply import (
    SUPPLY_KINDS,
    Supply,
    allows,
    likeness_of,
    match,
    provisioned,
    unserved,
)
from extender.state.cluster import Cluster
from extender_core.fit import Check, SharedLimit
from extender_core.offer import Reason


class VolumeBinding(VolumeFilter):
    reads_only_the_node = confines_pod = True
    kinds = (Kind.VOLUME_CLAIM, *SUPPLY_KINDS)

    def checks(self, cycle: CycleState) -> Iterator[Check]:
        if not cycle.pod.volumes.claims:
            return
        cluster, pod, mounts = cycle.cluster, cycle.pod, cycle.once(mounts_of)
        for claim, code, text, detail in mounts.faults:
            yield SharedLimit(self.reason(f"claim {claim} {text}", code, about(pod, [claim], detail)))
        for mount in mounts.found:
            if mount.volume and (terms := mount.volume.node_terms) is not None:
                text = f"claim {mount.name} has its volume elsewhere ({show_terms(terms)})"
                reason = self.reason(text, "elsewhere", about(pod, [mount.name], terms))
                yield selected_by(cluster, reason, terms)
        supplies = cycle.once(_supplies)
        for supply in supplies:
            if node := supply.mount.claim.selected_node:
                text = f"claim {supply.mount.name} is being provisioned for node {node}"
                reason = self.reason(text, "provisioning", about(pod, [supply.mount.name], node))
                yield cluster.columns.among(reason, [node], inside=True)
            if not supply.volumes:
                yield from self._provisioning(cycle, supply)
        if matched := [each for each in supplies if each.volumes]:
            names = " and ".join(f"claim {each.mount.name} ({_wants(each)})" for each in matched)
            subject = about(pod, (each.mount.name for each in matched))
            yield cluster.columns.predicate(
                self.reason(f"no free volume here for {names}", "none_here", subject),
                likeness_of(cluster, matched),
                lambda node: unserved(matched, node.labels, set()) is None,
            )

    def _provisioning(self, cycle: CycleState, supply: Supply) -> Iterator[Check]:
        def reason(text: str, code: str) -> Reason:
            return self.reason(text, code, about(cycle.pod, [name], claim.class_name))

        cluster, claim, name = cycle.cluster, supply.mount.claim, supply.mount.name
        if supply.its_class is None:
            yield SharedLimit(reason(f"claim {name} would stay unbound: {lack_of_class(claim)}", "no_class"))
        elif not supply.provisions:
            yield SharedLimit(reason(f"no free volume matches claim {name} ({_wants(supply)})", "none_free"))
        elif supply.topology is not None:
            text = f"claim {name} can get a volume only elsewhere ({show_terms(supply.topology)})"
            yield selected_by(cluster, reason(text, "topology"), supply.topology)
        if supply.pools is not None:
            yield cluster.columns.predicate(
                reason(f"not enough free storage for claim {name} ({_wants(supply)})", "capacity"),
                (claim.class_name, supply.size, cluster.stores[Kind.STORAGE_CAPACITY].revision),
                lambda node: supply.has_storage(node.labels),
            )

    def remedies(self, cycle: CycleState, node: str, obstacle: Obstacle) -> Iterator[Remedy]:
        pod, subject = cycle.pod, obstacle.subject
        if not isinstance(subject, ClaimSubject):
            return
        named = [each for each in pod.volumes.claims if stem(pod, pod.claim_name(each)) in subject.claims]
        names = " and ".join(f"claim {pod.claim_name(each)}" for each in named)
        match obstacle.code:
            case "missing" | "deleting":
                text, cost = f"create {names}{' anew' * (obstacle.code == 'deleting')}", 1
            case "no_class" if subject.detail:
                text, cost = f"create StorageClass {subject.detail}, or a volume for {names}", 1
            case "unprovisioned":
                text = f"get {subject.detail} to make the volume for {names}"
                text, cost = f"{text} (the claim's events say what stops it)", 1
            case "claim_in_use":
                text, cost = f"give it a claim of its own in place of {names}", 4
            case "elsewhere":
                text, cost = f"move the data of {names} to a volume that {node} can reach", 7
            case _:
                text, cost = f"give {names} a volume that {node} can reach", 2
        yield Remedy("claim", text, cost, partial(_with_new_volumes, cycle.cluster, named), subject.claims)

    def reserve(self, cycle: CycleState, node: str) -> None:
        if not cycle.pod.volumes.claims:
            return
        cluster, supplies = cycle.cluster, cycle.once(_supplies)
        chosen = match(supplies, cluster.nodes[node].labels, set())
        for supply, volume in zip(supplies, chosen, strict=True):
            _bind(cluster, supply.mount.claim, volume or provisioned(cluster, supply, cluster.nodes[node]))

    def limit_replicas(self, cycle: CycleState, limits: ReplicaLimits) -> None:
        supplies = cycle.once(_supplies)
        # The first replica decides where a shared claim's volume is, and the others must follow it.
        limits.exact &= all(each.mount.own for each in supplies)
        own = [each for each in supplies if each.mount.own]
        if fixed := [each for each in own if each.volumes and not each.provisions]:
            self._limit_to_free_volumes(cycle, fixed, limits)
        for supply in own:
            if supply.volumes and supply.provisions:
                limits.exact &= supply.topology is None and supply.pools is None
            elif supply.pools is not None:
                stop = Obstacle(self.name, f"no storage left in StorageClass {supply.mount.claim.class_name}")
                for node, room in limits.rooms.items():
                    pools = list(supply.pools(cycle.cluster.nodes[node].labels))
                    most = sum(max(each.free // supply.size, 1) for each in pools)
                    if most < room and all(each.capacity is not None for each in pools):
                        limits.lower(node, most, stop)
                # Nodes may share a pool, and its driver reports what is left only some time later.
                limits.exact = False

    def _limit_to_free_volumes(self, cycle: CycleState, fixed: list[Supply], limits: ReplicaLimits) -> None:
        def replicas_served(labels: Labels) -> int:
            served, taken = 0, set[str]()
            while unserved(fixed, labels, taken) is None:
                served += 1
            return served

        classes = ", ".join(dict.fromkeys(each.mount.claim.class_name or '""' for each in fixed))
        stop = Obstacle(self.name, f"no free volume left in StorageClass {classes}")
        keys = {key for each in fixed for key in each.reachable.pinned}
        loose = [terms for each in fixed for _, terms in each.reachable.others]
        if not keys and all(terms is None for terms in loose):
            limits.total.append((replicas_served({}), stop))
            return
        pins = {
            value: None for each in fixed for by_value in each.reachable.pinned.values() for value in by_value
        }
        entries = sum(
            len(found) for each in fixed for by in each.reachable.pinned.values() for found in by.values()
        )
        if len(keys) == 1 and not loose and entries == sum(len(each.volumes) for each in fixed):
            # Each volume is in one domain, such as a node or a zone.
            [key] = keys
            limits.domains.append(
                DomainLimit(key, stop, {value: replicas_served({key: value}) for value in pins}, 0)
            )
            return
        for node, room in limits.rooms.items():
            if room and (most := replicas_served(cycle.cluster.nodes[node].labels)) < room:
                limits.lower(node, most, stop)
        limits.total.append(
            (len({volume.key for each in fixed for volume in each.volumes}) // len(fixed), stop)
        )
        limits.exact = False

    def unchecked(self, cycle: CycleState) -> Iterator[Unchecked]:
        cluster, supplies = cycle.cluster, cycle.once(_supplies)
        needed = cycle.once(mounts_of).unseen + [Kind.VOLUME] * bool(cycle.once(_unbound))
        yield from unseen(cluster, needed, "where a pod's volumes can be used")
        needed = [Kind.CSI_DRIVER for each in supplies if each.provisions]
        needed += [Kind.STORAGE_CAPACITY for each in supplies if each.reports_capacity]
        yield from unseen(cluster, needed, "whether there is storage for a new volume")
        for its_class in (each.its_class for each in supplies if each.provisions):
            if its_class and not its_class.waits_for_consumer and _has_several_places(cluster, its_class):
                yield Unchecked(
                    f"StorageClass {its_class.key}",
                    "It makes a volume before its pod has a node, in a place that its driver chooses, so the "
                    "pod may be held to full nodes. Use volumeBindingMode: WaitForFirstConsumer.",
                )


def _has_several_places(cluster: Cluster, its_class: StorageClass) -> bool:
    """Whether the class has several places for a volume, such as zones. Shared storage has only one."""
    places = set()
    for name, csi_node in cluster.stores[Kind.CSI_NODE].items.items():
        driver, node = csi_node.driver(its_class.provisioner), cluster.nodes.get(name)
        if driver and node and allows(its_class.node_terms, node.labels):
            places.add(tuple(map(node.labels.get, sorted(driver.topology_keys or ()))))
    return len(places) > 1


def _with_new_volumes(cluster: Cluster, claims: list[PodClaim], pod: Pod) -> Pod:
    """Binds each of these claims to a volume that every node can reach."""
    served = [PodClaim(pod.claim_name(each)) for each in claims]
    for each in served:
        claim = PersistentVolumeClaim(Metadata(each.name, pod.namespace))
        _bind(cluster, claim, PersistentVolume(Metadata(f"new volume for {claim.key}")))
    kept = (each for each in pod.volumes.claims if each not in claims)
    return replace(pod, volumes=replace(pod.volumes, claims=(*kept, *served)))


def _bind(cluster: Cluster, claim: PersistentVolumeClaim, volume: PersistentVolume) -> None:
    owner = ClaimReference(claim.metadata.namespace or "", claim.metadata.name or "", claim.uid)
    taken = replace(volume, spec=replace(volume.spec, claim_ref=owner), status=Phase("Bound"))
    cluster.put_object(Kind.VOLUME, volume.key, taken)
    annotations = replace(claim.metadata.annotations or Annotations(), bind_completed="yes")
    metadata, spec = (
        replace(claim.metadata, annotations=annotations),
        replace(claim.spec, volume_name=volume.key),
    )
    cluster.put_object(Kind.VOLUME_CLAIM, claim.key, replace(claim, metadata=metadata, spec=spec))


def _unbound(cycle: CycleState) -> list[Supply]:
    unbound = [each for each in cycle.once(mounts_of).found if not each.claim.spec.volume_name]
    # The smallest claim chooses first.
    return sorted((Supply(cycle.cluster, each) for each in unbound), key=lambda each: each.size)


def _supplies(cycle: CycleState) -> list[Supply]:
    """If the volumes can't be seen, then a claim that depends on them is not held against the pod."""
    if cycle.cluster.stores[Kind.VOLUME].available:
        return cycle.once(_unbound)
    return [each for each in cycle.once(_unbound) if each.provisions]


def _wants(supply: Supply) -> str:
    its_class = supply.mount.claim.class_name
    return show_amount("storage", supply.size) + (f" of StorageClass {its_class}" if its_class else "")
