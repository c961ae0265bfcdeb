"""The best few nodes for a pod, with what each of kube-scheduler's plugins gives them."""

import heapq
from dataclasses import dataclass

from extender.model.owners import controller_kind
from extender.model.pod import Pod
from extender.scheduling.full_replies import reason_for_full_reply
from extender.scheduling.scoring import score_terms
from extender.state.cluster import Cluster
from extender_core.offer import Offer

RANKED_NODES = 5


@dataclass(frozen=True)
class Ranked:
    node: str
    plugins: dict[str, int]  # Each score has been multiplied by its weight.

    @property
    def total(self) -> int:
        return sum(self.plugins.values())


@dataclass(frozen=True)
class Ranking:
    nodes: tuple[Ranked, ...] = ()
    caveat: str | None = None  # why the pod may get another node


def rank(cluster: Cluster, pod: Pod, fits: list[str]) -> Ranking:
    """Scores the nodes that the pod fits on, as if it had yet to be placed."""
    if not fits:
        return Ranking()
    by_plugin: dict[str, list[int]] = {}
    with cluster.fork() as future:
        future.remove_pod(pod.uid)
        for name, add_score in score_terms(future, pod):
            add_score(offer := Offer.of(future.ledger, fits))
            by_plugin[str(name)] = [round(score) for *_, score in offer.outcomes()]
    ranked = (Ranked(node, {name: by_plugin[name][at] for name in by_plugin}) for at, node in enumerate(fits))
    best = heapq.nsmallest(RANKED_NODES, ranked, key=lambda each: (-each.total, each.node))
    return Ranking(tuple(best), _caveat(cluster, pod))


def _caveat(cluster: Cluster, pod: Pod) -> str | None:
    if reason := reason_for_full_reply(cluster, pod):
        return reason.text
    if cluster.policy.candidates and not pod.constraints.has_preferences:
        return "the policy's candidates narrows the nodes first, by the policy's own score"
    if (kind := controller_kind(pod)) and not cluster.stores[kind].available:
        return f"Berth can't see {kind.value}s, whose selectors kube-scheduler spreads pods by"
    return None
