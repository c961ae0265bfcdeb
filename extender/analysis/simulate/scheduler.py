"""A model of kube-scheduler: it finds a pod its node, or the pods to preempt for it."""

from dataclasses import dataclass
from random import Random

from extender.analysis.simulate.orders import ArrivalOrder
from extender.disruption.preemption import MOST_CANDIDATES, Preemption, VictimsBySums, find_preemption
from extender.model.decoding import Record
from extender.model.pod import Pod
from extender.queueing.admission import admit
from extender.scheduling.placement import find_node
from extender.state.cluster import Cluster
from extender.workloads.replacements import Replacements
from extender_core.offer import Offer, Reason
from extender_core.score import count_passing

# Like kube-scheduler, this scores only a sample of a large cluster, and looks further if few nodes pass.
SAMPLE_NODES = 100
_ENOUGH_TO_CHOOSE_FROM = 16
_CANDIDATES_IN_A_LARGE_CLUSTER = 4

Refusals = dict[Reason, int]  # how many nodes gave each reason


class Found(Record):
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
        self.replacements = Replacements(cluster)
        self._lowest_priority = min((pod.priority for pod in cluster.pods.values()), default=0)
        self._victims: dict[str, VictimsBySums] = {}
        names = sorted(cluster.nodes)
        self._whole = Offer.of(cluster.ledger, names)
        Random(0).shuffle(names)
        count = len(names) // SAMPLE_NODES
        self._samples = [Offer.of(cluster.ledger, names[at::count]) for at in range(count) if count > 1]

    def find_node(self, pod: Pod, random: Random, only: str | None = None) -> Found | Refusals:
        self.progress.attempts += 1
        offer, choices = self._judged(pod, random, only)
        node = find_node(self.cluster, pod, offer, random=random, judged=True)
        return Found(node, choices) if node else offer.refusal_counts()

    def count_nodes(self, pod: Pod, random: Random) -> int:
        return self._judged(pod, random, None)[1]

    def find_victims(self, pod: Pod, order: ArrivalOrder, only: str | None = None) -> Preemption | None:
        """Chooses among the nodes as kube-scheduler does, but from fewer candidates in a large cluster."""
        if pod.node or pod.priority <= self._lowest_priority:
            return None
        most = _CANDIDATES_IN_A_LARGE_CLUSTER if self._samples else MOST_CANDIDATES
        return find_preemption(
            self.cluster,
            pod,
            self._offer(only),
            order.random,
            most,
            self._victims,
            reverse_ties=order.reverses_ties,
        )

    def expect_priority(self, priority: int) -> None:
        """Call this for each pod that the cluster did not have."""
        self._lowest_priority = min(self._lowest_priority, priority)

    def _judged(self, pod: Pod, random: Random, only: str | None) -> tuple[Offer, int]:
        """Returns the verdicts, and about how many of the cluster's nodes would take the pod."""
        if self._samples and only is None:
            sample = admit(self.cluster, pod, random.choice(self._samples), sampled=True).evaluation.offer
            if (passing := count_passing(sample)) >= _ENOUGH_TO_CHOOSE_FROM:
                return sample, passing * len(self._samples)
        offer = admit(self.cluster, pod, self._offer(only)).evaluation.offer
        return offer, count_passing(offer)

    def _offer(self, only: str | None) -> Offer:
        return self._whole if only is None else Offer.of(self.cluster.ledger, [only])
