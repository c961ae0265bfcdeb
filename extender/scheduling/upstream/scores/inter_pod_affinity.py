"""Weighs the pod's preferred affinity to other pods, and their affinity to it."""

from functools import partial

from extender.config.profile import Profile
from extender.model.decoding import encode
from extender.model.pod import Pod
from extender.scheduling.upstream.terms import selector_of, selects
from extender.state.cluster import Cluster
from extender_core import plugins as core
from extender_core.offer import Offer


def add_score(cluster: Cluster, pod: Pod, profile: Profile, offer: Offer, weight: int) -> None:
    preferred = pod.constraints.preferred_pods
    if profile.ignores_existing_preferences and not preferred:
        return
    pulls: dict[str, list[tuple[dict[int, int], int]]] = {}  # by topology key
    for term, pull in preferred:
        if (selector := selector_of(term, pod)) is None:
            continue
        key = pod.namespace, encode((selector, term.namespaces, term.namespace_selector))
        matches, namespace = partial(selects, cluster, term, pod), pod.namespace if term.is_local else None
        for rows in cluster.placed.matching(key, matches, namespace, selector):
            if rows:
                pulls.setdefault(term.topology_key, []).append((rows, pull))
    for held in cluster.placed.affinities.candidates(pod):
        pull = profile.hard_affinity_weight if held.weight is None else held.weight
        if pull and selects(cluster, held.term, held.owner, pod):
            pulls.setdefault(held.term.topology_key, []).append((held.rows, pull))
    if pulls:
        core.add_affinity(offer, [(cluster.columns.label(key).column, pulls[key]) for key in pulls], weight)
