"""A stand-in for kube-scheduler: it finds a pod its node, or the pods to preempt for it."""

from dataclasses import dataclass
from random import Random
from typing import NamedTuple

from extender.disruption.preemption import Preemption, choose_victims, harm
from extender.model.pod import Pod
from extender.queueing.admission import admit, allows_preemption
from extender.scheduling.evaluator import evaluate
from extender.scheduling.registry import rule_named
from extender.scheduling.rule import Scope
from extender.scheduling.scoring import choose_node
from extender.state.cluster import Cluster
from extender_core.offer import Offer, Reason, Verdict
from extender_core.score import name_at

# Like kube-scheduler, this scores only a sample of a large cluster, and looks further if few nodes pass.
SAMPLE_NODES = 100
_ENOUGH_TO_CHOOSE_FROM = 16
_CANDIDATES_IN_A_LARGE_CLUSTER = 4
_PASSED, _CROWDED = Verdict.PASSED, Verdict.CROWDED

Refusals = dict[Reason, int]  # how many nodes gave each reason


class Found(NamedTuple):
    node: str
    choices: int  # About this many nodes would have taken the pod.


@dataclass
class Progress:
    attempts: int = 0  # Each is one try at finding a node for one pod.
    stage: str = ""

    def describe(self) -> str:
        return ", ".join(filter(None, (self.stage, f"{self.attempts:,} placements tried")))


class Scheduler:
    """Nodes that are added later need a new scheduler. Nodes may be removed in a fork."""

    def __init__(self, cluster: Cluster, progress: Progress) -> None:
        self.cluster = cluster
        self.progress = progress
        self._lowest_priority = min((pod.priority for pod in cluster.pods.values()), default=0)
        names = sorted(cluster.nodes)
        self._whole = Offer.of(cluster.ledger, names)
        Random(0).shuffle(names)
        count = len(names) // SAMPLE_NODES
        self._samples = [Offer.of(cluster.ledger, names[at::count]) for at in range(count) if count > 1]

    def find_node(self, pod: Pod, random: Random, only: str | None = None) -> Found | Refusals:
        self.progress.attempts += 1
        offer, choices = self._judged(pod, random, only)
        if not choices:
            return offer.refusal_counts()
        return Found(name_at(offer, choose_node(self.cluster, pod, offer, random)), choices)

    def count_nodes(self, pod: Pod, random: Random) -> int:
        return self._judged(pod, random, None)[1]

    def find_victims(self, pod: Pod, random: Random, only: str | None = None) -> Preemption | None:
        """Chooses among the nodes as kube-scheduler does, but from fewer candidates in a large cluster."""
        if not pod.may_preempt or pod.node or pod.priority <= self._lowest_priority:
            return None
        if not allows_preemption(self.cluster, pod):
            return None
        outcomes = evaluate(self.cluster, pod, self._offer(only)).offer.outcomes()
        random.shuffle(outcomes)
        curable = {reason for reason in {each[2] for each in outcomes} if reason and _is_curable(reason)}
        candidates = []
        for node, _, reason, _ in outcomes:
            if reason in curable and (victims := choose_victims(self.cluster, pod, node)):
                if any(each.eviction.static for each in victims):
                    continue  # Deleting its mirror doesn't stop a static pod.
                candidates.append(Preemption(node, victims))
                if self._samples and len(candidates) == _CANDIDATES_IN_A_LARGE_CLUSTER:
                    break
        return min(candidates, key=lambda each: harm(self.cluster, each.victims), default=None)

    def expect_priority(self, priority: int) -> None:
        """Call this for each pod that the cluster did not have."""
        self._lowest_priority = min(self._lowest_priority, priority)

    def _judged(self, pod: Pod, random: Random, only: str | None) -> tuple[Offer, int]:
        """Returns the verdicts, and about how many of the cluster's nodes would take the pod."""
        if self._samples and only is None:
            sample = admit(self.cluster, pod, random.choice(self._samples), sampled=True).evaluation.offer
            if (passing := _passing(sample)) >= _ENOUGH_TO_CHOOSE_FROM:
                return sample, passing * len(self._samples)
        offer = admit(self.cluster, pod, self._offer(only)).evaluation.offer
        return offer, _passing(offer)

    def _offer(self, only: str | None) -> Offer:
        return self._whole if only is None else Offer.of(self.cluster.ledger, [only])


def _passing(offer: Offer) -> int:
    counts = offer.counts()
    return counts[_PASSED] + counts[_CROWDED]


def _is_curable(reason: Reason) -> bool:
    """kube-scheduler preempts only where one of its own filters refused, and only if pods were the cause."""
    rule = rule_named(reason.rule)
    return rule.scope > Scope.POLICY and (reason.resolvable or not rule.reads_only_the_node)
