"""Where unbound claims could get their volumes: from those that exist, or from a provisioner."""

from collections.abc import Hashable, Iterable, Iterator
from typing import Generic, TypeVar

from extender.model.constraints import Labels, LabelSelector, NodeSelector, NodeTerm, Requirement
from extender.model.kinds import Kind
from extender.model.node import Node
from extender.model.shapes import Metadata
from extender.model.volumes import (
    CsiSource,
    CsiStorageCapacity,
    PersistentVolume,
    PersistentVolumeClaim,
    VolumeAffinity,
    VolumeSpec,
)
from extender.scheduling.upstream.claims import Mount, pinning
from extender.state.cluster import Cluster

T = TypeVar("T")
_Terms = tuple[NodeTerm, ...] | None

SUPPLY_KINDS = (Kind.VOLUME, Kind.STORAGE_CLASS, Kind.CSI_DRIVER, Kind.STORAGE_CAPACITY)


class _Reachable(Generic[T]):
    """Finds the things that a node can reach, without trying each one that is tied to another node."""

    def __init__(self, things: Iterable[tuple[T, _Terms]]) -> None:
        self.pinned: dict[str, dict[str, list[T]]] = {}  # by label and value
        self.others: list[tuple[T, _Terms]] = []
        for thing, terms in things:
            if pinned := terms and pinning(terms):
                for value in pinned[1]:
                    self.pinned.setdefault(pinned[0], {}).setdefault(value, []).append(thing)
            else:
                self.others.append((thing, terms))

    def __call__(self, labels: Labels) -> Iterator[T]:
        for key, by_value in self.pinned.items():
            if key in labels:
                yield from by_value.get(labels[key], ())
        yield from (thing for thing, terms in self.others if allows(terms, labels))


def allows(terms: _Terms, labels: Labels) -> bool:
    return terms is None or any(term.matches("", labels) for term in terms)


class Supply:
    """What could serve one unbound claim."""

    def __init__(self, cluster: Cluster, mount: Mount) -> None:
        self.mount, claim = mount, mount.claim
        self.its_class = its_class = cluster.volumes.classes.get(claim.class_name)
        self.provisions = its_class is not None and its_class.provisions
        self.topology = its_class.node_terms if its_class else None
        self.size = claim.size
        # A claim whose node is chosen waits for its provisioner.
        self.volumes = [] if claim.selected_node else _candidates(cluster, claim, self.size)
        self.reachable = _Reachable((each, each.node_terms) for each in self.volumes)
        driver = cluster.stores[Kind.CSI_DRIVER].items.get(its_class.provisioner) if its_class else None
        self.reports_capacity = bool(
            self.provisions and driver and driver.spec.storage_capacity and self.size
        )
        self.pools: _Reachable[CsiStorageCapacity] | None = None
        if self.reports_capacity and cluster.stores[Kind.STORAGE_CAPACITY].available:
            self.pools = _Reachable(
                (each, _as_terms(each.node_topology))
                for each in cluster.volumes.capacities.get(claim.class_name, {}).values()
                if each.node_topology is not None and (each.largest or 0) >= self.size
            )

    def has_storage(self, labels: Labels) -> bool:
        return self.pools is None or next(self.pools(labels), None) is not None

    def can_provision(self, labels: Labels) -> bool:
        return self.provisions and allows(self.topology, labels) and self.has_storage(labels)


def likeness_of(cluster: Cluster, supplies: list[Supply]) -> Hashable:
    """Stands for everything, other than the node, that decides whether these claims can be served."""
    revisions = tuple(cluster.stores[kind].revision for kind in SUPPLY_KINDS)
    claims = [each.mount.claim for each in supplies]
    return revisions, tuple(
        (
            repr(each.spec),
            each.class_name,
            each.selected_node,
            each.key in cluster.volumes.claimed and (each.key, each.uid),
        )
        for each in claims
    )


def match(supplies: list[Supply], labels: Labels, taken: set[str]) -> list[PersistentVolume | None]:
    """Gives each claim in turn the smallest volume that is left, and adds that to `taken`."""
    chosen = []
    for supply in supplies:
        free = (each for each in supply.reachable(labels) if each.key not in taken)
        chosen.append(volume := min(free, key=lambda each: (each.size, each.key), default=None))
        if volume is not None:
            taken.add(volume.key)
    return chosen


def unserved(supplies: list[Supply], labels: Labels, taken: set[str]) -> Supply | None:
    for supply, volume in zip(supplies, match(supplies, labels, taken), strict=True):
        if volume is None and not supply.can_provision(labels):
            return supply
    return None


def provisioned(cluster: Cluster, supply: Supply, node: Node) -> PersistentVolume:
    """The volume that a provisioner would make for a pod on this node."""
    driver, csi_node = (
        supply.its_class.driver if supply.its_class else "",
        cluster.volumes.csi_nodes.get(node.name),
    )
    keys: Iterable[str] = ()
    if installed := csi_node and csi_node.driver(driver):
        keys = installed.topology_keys or ()
    elif supply.topology:
        keys = dict.fromkeys(each.key for term in supply.topology for each in term.match_expressions or ())
    elif supply.its_class and supply.its_class.waits_for_consumer:
        # Nothing says how far the volume reaches, so the safe guess is that it stays on the node.
        keys = ["kubernetes.io/hostname"]
    place = tuple(Requirement(key, "In", (node.labels[key],)) for key in keys if key in node.labels)
    name = f"new volume for {supply.mount.claim.key}"
    affinity = VolumeAffinity(NodeSelector((NodeTerm(place),))) if place else None
    return PersistentVolume(Metadata(name), VolumeSpec(csi=CsiSource(driver, name), node_affinity=affinity))


def _candidates(cluster: Cluster, claim: PersistentVolumeClaim, size: int) -> list[PersistentVolume]:
    spec = claim.spec

    def suits(volume: PersistentVolume) -> bool:
        return (
            volume.size >= size
            and volume.class_name == claim.class_name
            and (volume.spec.volume_mode or "Filesystem") == (spec.volume_mode or "Filesystem")
            and (volume.spec.volume_attributes_class_name or "") == (spec.volume_attributes_class_name or "")
            and not volume.metadata.deletion_timestamp
        )

    # A volume that names the claim is the only one that it may take.
    for _, volume in sorted(cluster.volumes.claimed.get(claim.key, {}).items()):
        if volume.spec.claim_ref and volume.spec.claim_ref.uid in (None, "", claim.uid) and suits(volume):
            return [volume]
    return [
        volume
        for volume in cluster.volumes.unclaimed.get(claim.class_name, {}).values()
        # A manifest's volume has no phase yet.
        if volume.status.phase in ("Available", None)
        and suits(volume)
        and (spec.selector is None or spec.selector.matches(volume.metadata.labels or {}))
        and set(spec.access_modes or ()) <= set(volume.spec.access_modes or ())
    ]


def _as_terms(selector: LabelSelector) -> _Terms:
    pairs = [Requirement(key, "In", (value,)) for key, value in (selector.match_labels or {}).items()]
    requirements = (*pairs, *(selector.match_expressions or ()))
    return (NodeTerm(requirements),) if requirements else None
