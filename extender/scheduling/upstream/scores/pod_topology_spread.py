"""Prefers the domains with the fewest of the pod's peers, by its soft constraints or the defaults."""

from extender.config.profile import SYSTEM_SPREAD, Profile
from extender.model.constraints import HOSTNAME, Constraints, LabelSelector, Spread
from extender.model.decoding import encode
from extender.model.node import Node
from extender.model.pod import Pod
from extender.scheduling.upstream.terms import narrowed, spread_selector
from extender.state.cluster import Cluster
from extender_core import plugins as core
from extender_core.column import Column
from extender_core.offer import Offer


def add_score(cluster: Cluster, pod: Pod, profile: Profile, offer: Offer, weight: int) -> None:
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
        return
    keys, topologies = tuple(each.topology_key for each in constraints) if every_label else (), []
    for spread, pods in zip(constraints, peers, strict=True):
        domains, per_node = cluster.columns.label(spread.topology_key), spread.topology_key == HOSTNAME
        counted = None if per_node else _counted_nodes(cluster, own, spread, keys)
        blank = 0 if every_label else domains.numbers.get("", 0)
        topologies.append(
            core.Topology(
                domains.column, pods, spread.max_skew, per_node=per_node, counted=counted, blank=blank
            )
        )
    if topologies:
        core.add_spread(offer, topologies, weight, every_label=every_label)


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

    def counts(node: Node) -> bool:
        return (
            all(key in node.labels for key in keys)
            and not (by_affinity and not own.selects(node.name, node.labels))
            and not (by_taints and own.forbidding(node.taints))
        )

    affinity = by_affinity and (own.node_selector, own.node_terms)
    return cluster.columns.amounts(("spread", keys, affinity, by_taints and own.tolerations), counts)
