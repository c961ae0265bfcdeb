"""Whether evicting some pods would let another one in."""

from collections.abc import Iterable

from extender.model.pod import Pod
from extender.scheduling.evaluator import evaluate
from extender.scheduling.rule import Scope
from extender.state.cluster import Cluster
from extender_core.offer import Offer


def evaluate_after_evicting(
    cluster: Cluster, pod: Pod, node: str, victims: Iterable[str], scope: Scope
) -> Offer:
    with cluster.fork() as future:
        for uid in victims:
            future.remove_pod(uid)
        return evaluate(future, pod, Offer.of(future.ledger, [node]), scope, sampled=True).offer
