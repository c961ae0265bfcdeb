"""Models of kube-scheduler's score plugins.

Each returns a function that adds its weighted score to the nodes that passed, or None if it has no score.
That function serves the pod's whole equivalence class, on the terms of `Cluster.memo_for`.
"""

from collections.abc import Callable
from functools import partial

from extender.config.profile import SYSTEM_SPREAD, Plugin, Profile, ScoringType
from extender.model.constraints import HOSTNAME, Constraints, LabelSelector, Spread
from extender.model.decoding import encode
from extender.model.node import Node
from extender.model.nonzero_requests import NONZERO_REQUESTS, Counted
from extender.model.pod import Pod
from extender.scheduling.upstream.terms import (
    narrowed,
    selecting,
    selector_of,
    selects,
    spread_selector,
    takes_part,
)
from extender.state.cluster import Cluster
from extender_core import plugins as core
from extender_core.column import Column
from extender_core.offer import Offer

AddScore = Callable[[Offer], None]
Resource = tuple[str, int, int] | tuple[str, int, int, str]

_ARRIVING, _PLACED, _PLACED_BEFORE_1_32 = (
    {name: way.column(name) for name in NONZERO_REQUESTS} for way in Counted
)
_LEAST_BYTES = 23 << 20
_MOST_BYTES_EACH = 1000 << 20


def taint_toleration(cluster: Cluster, pod: Pod, profile: Profile, weight: int) -> AddScore | None:
    """Prefers the nodes with the fewest PreferNoSchedule taints that the pod doesn't tolerate."""
    taints = cluster.columns.soft_taints(pod.constraints)
    return lambda offer: core.add_share_of_highest(offer, taints, weight, reverse=True)


def node_affinity(cluster: Cluster, pod: Pod, profile: Profile, weight: int) -> AddScore | None:
    """Prefers the nodes that match the pod's preferred node affinity, and the profile's."""
    if not (terms := pod.constraints.preferred_nodes + profile.added_affinity):
        return None

    def matching_weight(node: Node) -> int:
        return sum(max(each.weight, 0) for each in terms if each.preference.matches(node.name, node.labels))

    weights = cluster.columns.amounts(("preferred", terms), matching_weight)
    return lambda offer: core.add_share_of_highest(offer, weights, weight)


def pod_topology_spread(cluster: Cluster, pod: Pod, profile: Profile, weight: int) -> AddScore | None:
    """Prefers the domains with the fewest of the pod's peers, by its soft constraints or the defaults."""
    own = pod.constraints
    if own.spread or own.soft_spread:
        constraints, every_label = own.soft_spread, True
        selectors = [narrowed(each.label_selector, pod.labels, each.match_label_keys) for each in constraints]
        peers = [_matching(cluster, pod, each) for each in selectors]
    elif selector := cluster.peers.selector_for(pod):
        constraints = SYSTEM_SPREAD if profile.default_spread is None else profile.default_spread
        every_label = profile.default_spread is not None
        peers = [_matching(cluster, pod, selector)] * len(constraints)
    else:
        return None
    keys, topologies = tuple(each.topology_key for each in constraints) if every_label else (), []
    for spread, pods in zip(constraints, peers, strict=True):
        domains, per_node = cluster.columns.label(spread.topology_key), spread.topology_key == HOSTNAME
        counted = None if per_node else _counted_nodes(cluster, own, spread, keys)
        topologies.append(
            core.Topology(
                domains.column,
                pods,
                spread.max_skew,
                per_node=per_node,
                counted=counted,
                blank=0 if every_label else domains.numbers.get("", 0),
            )
        )
    if not topologies:
        return None
    return lambda offer: core.add_spread(offer, topologies, weight, every_label=every_label)


def _matching(cluster: Cluster, pod: Pod, wanted: LabelSelector | None) -> tuple[dict[int, int], ...]:
    if (selector := spread_selector(cluster, wanted)) is None:
        return ()
    return cluster.placed.matching(
        encode(selector),
        lambda other: not other.terminating and selector.matches(other.labels),
        pod.namespace,
        selector,
    )


def _counted_nodes(
    cluster: Cluster, own: Constraints, spread: Spread, keys: tuple[str, ...]
) -> Column | None:
    """The nodes whose pods count toward their domain. None stands for all that have the label."""
    selects = bool(own.node_selector) or own.node_terms is not None
    by_affinity = selects and spread.node_affinity_policy != "Ignore"
    by_taints = spread.node_taints_policy == "Honor"
    if not (by_affinity or by_taints or len(keys) > 1):
        return None

    counts = partial(takes_part, own, spread, keys)
    affinity = by_affinity and (own.node_selector, own.node_terms)
    return cluster.columns.amounts(("spread", keys, affinity, by_taints and own.tolerations), counts)


def inter_pod_affinity(cluster: Cluster, pod: Pod, profile: Profile, weight: int) -> AddScore | None:
    """Weighs the pod's preferred affinity to other pods, and their affinity to it."""
    preferred = pod.constraints.preferred_pods
    if profile.ignores_existing_preferences and not preferred:
        return None
    own: list[tuple[str, dict[int, int], int]] = []
    for term, pull in preferred:
        if (selector := selector_of(term, pod)) is None:
            continue
        key = pod.namespace, encode((selector, term.namespaces, term.namespace_selector))
        matches, namespace = selecting(cluster, term, pod), pod.namespace if term.is_local else None
        counts = cluster.placed.matching(key, matches, namespace, selector)
        own += [(term.topology_key, rows, pull) for rows in counts]

    def add_score(offer: Offer) -> None:
        pulls: dict[str, list[tuple[dict[int, int], int]]] = {}  # by topology key
        for key, rows, pull in own:
            if rows:
                pulls.setdefault(key, []).append((rows, pull))
        for held in cluster.placed.affinities.candidates(pod):
            pull = profile.hard_affinity_weight if held.weight is None else held.weight
            if pull and selects(cluster, held.term, held.owner, pod):
                pulls.setdefault(held.term.topology_key, []).append((held.rows, pull))
        if pulls:
            topologies = [(cluster.columns.label(key).column, pulls[key]) for key in pulls]
            core.add_affinity(offer, topologies, weight)

    return add_score


def node_resources_fit(cluster: Cluster, pod: Pod, profile: Profile, weight: int) -> AddScore | None:
    """Prefers the emptiest nodes or the fullest, as the profile's strategy says."""
    placed = _PLACED if cluster.minor_version >= 32 else _PLACED_BEFORE_1_32
    resources, corrections = _scored_resources(pod, profile.resources), pod.footprint.corrections
    for index, (name, own_weight, asked, *_) in enumerate(resources):
        if name in placed:
            resources[index] = name, own_weight, asked + corrections.get(_ARRIVING[name], 0), placed[name]
    shape = profile.shape if profile.strategy is ScoringType.RATIO else ()
    most = profile.strategy is ScoringType.MOST
    return lambda offer: core.add_allocation(offer, resources, weight, most=most, shape=shape)


def _scored_resources(pod: Pod, weights: tuple[tuple[str, int], ...]) -> list[Resource]:
    """Each has its weight and the pod's request. An extended resource counts only if the pod asks for it."""
    requests = pod.footprint.requests
    return [
        (name, weight, requests.get(name, 0))
        for name, weight in weights
        if name in ("cpu", "memory", "ephemeral-storage") or (name in requests and name != "pods")
    ]


def balanced_allocation(cluster: Cluster, pod: Pod, profile: Profile, weight: int) -> AddScore | None:
    """Prefers the nodes whose resources would be used in the most even shares."""
    resources, version = _scored_resources(pod, profile.balanced), cluster.minor_version
    if version >= 33 and not any(each[2] for each in resources):
        return None
    return lambda offer: core.add_balance(offer, resources, weight, by_change=version >= 36)


def image_locality(cluster: Cluster, pod: Pod, profile: Profile, weight: int) -> AddScore | None:
    """Prefers the nodes that already have the pod's images."""
    version, images = cluster.minor_version, pod.images
    containers = images.containers + (images.init_containers if version >= 30 else ())
    names = containers + (images.volumes if version >= 36 else ())
    count = len(containers) + (len(images.volumes) if version >= 37 else 0)

    def add_score(offer: Offer) -> None:
        found = []
        for name in names:
            rows, size = cluster.images.find(name)
            if rows:
                # An image that few nodes have counts for less, or its pods would all crowd onto them.
                saved = int(size * (rows.bit_count() / len(cluster.nodes)))
                found.append((rows.to_bytes(rows.bit_length() // 8 + 1, "little"), saved))
        if found:
            core.add_images(offer, found, _LEAST_BYTES, _MOST_BYTES_EACH * count, weight)

    return add_score


SCORE_PLUGINS = {
    Plugin.TAINTS: taint_toleration,
    Plugin.NODE_AFFINITY: node_affinity,
    Plugin.SPREAD: pod_topology_spread,
    Plugin.POD_AFFINITY: inter_pod_affinity,
    Plugin.RESOURCES: node_resources_fit,
    Plugin.BALANCE: balanced_allocation,
    Plugin.IMAGES: image_locality,
}
