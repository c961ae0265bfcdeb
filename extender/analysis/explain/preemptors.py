"""Which of many waiting pods could preempt. The core rules out most nodes, so that few need a trial."""

from functools import partial

from extender.disruption.preemption import find_preemption, resolvable_nodes
from extender.model.pod import Pod
from extender.scheduling.evaluator import evaluate_some
from extender.scheduling.rule import Rule, Scope
from extender.scheduling.upstream.inter_pod_affinity import PodAffinity
from extender.scheduling.upstream.pod_topology_spread import PodTopologySpread
from extender.state.cluster import Cluster
from extender_core.offer import Offer, Verdict


def preemptors(cluster: Cluster, pods: list[Pod]) -> set[str]:
    """The UIDs of the unplaced pods for which there are victims."""
    pinned = {pod.uid: node for pod in pods if pod.daemon_set and (node := pod.constraints.pinned_to)}
    offers = _without_the_outranked(cluster, [pod for pod in pods if pod.uid not in pinned])

    def likely_nodes(pod: Pod) -> list[str]:
        if pod.uid not in offers:
            return [pinned[pod.uid]] if pod.uid in pinned else []
        # No eviction brings a pod the neighbours that it wants, and only kube-scheduler's refusals begin one.
        offer = evaluate_some(cluster, pod, lambda rule: isinstance(rule, PodAffinity), offers[pod.uid])
        offer = evaluate_some(cluster, pod, lambda rule: rule.scope > Scope.POLICY, offer.survivors())
        refused = offer.names(Verdict.CONTESTED, Verdict.REFUSED)
        return sorted(resolvable_nodes(cluster, pod, refused)) if refused else []

    return {
        pod.uid
        for pod in pods
        if (nodes := likely_nodes(pod))
        and find_preemption(cluster, pod, Offer.of(cluster.ledger, nodes), most=1)
    }


def _without_the_outranked(cluster: Cluster, pods: list[Pod]) -> dict[str, Offer]:
    """For each pod that outranks any, the nodes that could take it if all those were gone."""
    bound = sorted((each for each in cluster.pods.values() if each.node), key=lambda each: -each.priority)
    offers, namespaces = {}, set()
    with cluster.fork():
        for pod in sorted(pods, key=lambda each: each.priority):
            while bound and bound[-1].priority < pod.priority:
                namespaces.add(bound[-1].namespace)
                cluster.remove_pod(bound.pop().uid)
            if namespaces:
                only = partial(_is_no_stricter, pod.namespace in namespaces)
                offers[pod.uid] = evaluate_some(cluster, pod, only).survivors()
    return offers


def _is_no_stricter(changes_spread: bool, rule: Rule) -> bool:
    """Whether the rule refuses nothing more when pods leave other nodes too."""
    return not (isinstance(rule, PodAffinity) or (changes_spread and isinstance(rule, PodTopologySpread)))
