"""What a stock scheduler must be told, so that a pod whose gate is lifted goes where the plan needs it."""

from collections.abc import Collection, Hashable

from msgspec.structs import replace

from extender.model.constraints import HOSTNAME
from extender.model.planned_affinity import with_plan
from extender.model.pod import Pod
from extender.queueing.cycle import Admitted
from extender.queueing.domains import nodes_large_enough, required_closeness
from extender.queueing.pod_sets import PodSet
from extender.scheduling.scarce import has_scarce
from extender.scheduling.upstream.node_resources_fit import NO_ROOM
from extender.state.cluster import Cluster
from extender.state.queues.classes import size_and_constraints
from extender_core.fit import fit
from extender_core.score import count_passing


def steered_pods(cluster: Cluster, admitted: Admitted, kept_nodes: Collection[str]) -> list[Pod]:
    """The plan's gated pods, with the node affinity to give them. `kept_nodes` are for pods that are ahead.

    A pod is barred from somewhere only if it could do without both that and its planned place.
    """
    gated, gang = [each for each in admitted.plan if each.pod.gates], admitted.key.gang
    awaited = (
        each for key, kept in cluster.placeholders.by_gang.items() if key != gang for each in kept.values()
    )
    planned = {each.node for each in admitted.plan}
    kept = {node for node in (*kept_nodes, *(each.node for each in awaited)) if node and node not in planned}
    if (
        not gated
        or None in planned
        or not (gang or kept or has_scarce(cluster) or cluster.policy.score.has_own_strategy)
    ):
        return [each.pod for each in gated]
    closeness = required_closeness(cluster, [PodSet.of(each.pod) for each in admitted.plan])
    too_small: set[str] = set()
    too_full: set[str] = set()
    may_bar_full = False
    if closeness:
        own = {cluster.nodes[node].labels.get(closeness.key) for node in planned if node}
        # A first member that landed in one of these would tie the others to a domain that can't take them.
        partial = closeness.with_some_room() - set(closeness.with_room()) - own if len(own) == 1 else set()
        large = set(closeness.large_enough())
        too_small, too_full, may_bar_full = partial - large, partial & large, bool(large - partial - own)
    hosts = {cluster.nodes[node].labels.get(HOSTNAME, "") for node in kept} - {""}
    may_bar_kept: dict[Hashable, bool] = {}
    pods = []
    for pod, node, *_ in gated:
        if (alike := size_and_constraints(pod)) not in may_bar_kept:
            may_bar_kept[alike] = (
                bool(hosts) and not closeness and _count_others(cluster, pod, kept) > len(planned)
            )
        avoided, barred = {HOSTNAME: set(hosts)}, {HOSTNAME: set(hosts if may_bar_kept[alike] else ())}
        if closeness and closeness.ties(pod):
            avoided.setdefault(closeness.key, set()).update(too_full)
            barred.setdefault(closeness.key, set()).update(too_small, too_full if may_bar_full else ())
        pods.append(replace(pod, constraints=with_plan(pod.constraints, node or "", avoided, barred)))
    return pods


def _count_others(cluster: Cluster, pod: Pod, kept: Collection[str]) -> int:
    offer = nodes_large_enough(cluster, pod)
    fit(offer, [cluster.columns.among(NO_ROOM, kept, inside=False)])
    return count_passing(offer)
