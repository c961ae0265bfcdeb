"""What is wrong with a cluster now, or will be when a DaemonSet's pod arrives."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from difflib import get_close_matches
from itertools import combinations
from typing import NamedTuple

from msgspec.structs import replace

from extender.analysis.queue_limits import unmatched_limits
from extender.disruption.goals.deadlock import deadlocks
from extender.model import room_taint
from extender.model.daemonset import DaemonSet
from extender.model.node import Node
from extender.model.pod import Pod
from extender.model.resources import is_ignored
from extender.model.units import counted, show_amount, show_shortage
from extender.scheduling.evaluator import evaluate
from extender.scheduling.rule import Obstacle, Scope
from extender.state.cluster import Cluster
from extender.state.daemonsets.lapses import LAPSE_SECONDS, WaitCause
from extender.state.queues.tree import DEFAULT_QUEUE, lineage
from extender.workloads.daemon_sets import belongs_on, next_pod, secured
from extender_core.footprint import limit_column
from extender_core.ledger import Plane
from extender_core.offer import Offer

_STALLS = {
    WaitCause.UNREPLACED: "an outdated pod is not being replaced: the rollout has stalled, or it is OnDelete",
    WaitCause.UNBOUND: "its pod has room and is still not bound: berth explain says why",
}
_CUTOFF = 0.75
_OWN_LABEL = "app.kubernetes.io/name", "berth"


class Finding(NamedTuple):
    kind: str
    message: str
    causes: tuple[str, ...] = ()
    nodes: tuple[str, ...] = ()
    daemon_sets: tuple[str, ...] = ()
    pods: tuple[str, ...] = ()


def audit(cluster: Cluster, scheduler: str | None = None, *, run_was_killed: bool = False) -> list[Finding]:
    findings = [*_starved(cluster), *_without_room(cluster)]
    findings += _without_room_for_all(cluster, {node for each in findings for node in each.nodes})
    findings += _refused(cluster)
    findings += _port_conflicts(cluster)
    findings += _stalled(cluster)
    findings += _overcommitted(cluster)
    findings += _queues_over_max(cluster)
    findings += _unmatched_limits(cluster)
    findings += _deadlocked(cluster)
    findings += _unknown_queues(cluster)
    findings += left_by_a_run(cluster, math.inf if run_was_killed else cluster.unix_time())
    if scheduler is not None:
        findings += _bypassing(cluster, scheduler)
    return findings


def _causes(obstacles: list[Obstacle]) -> tuple[str, ...]:
    return tuple(
        each.detail if each.short else ": ".join(filter(None, (each.reason, each.detail)))
        for each in obstacles
    )


def _starved(cluster: Cluster) -> Iterator[Finding]:
    # Other controllers, such as OpenKruise's DaemonSet, pin their pods as a DaemonSet does.
    pinned = [
        (f"{pod.namespace}/{pod.owner.name}", only, pod)
        for pod in cluster.pods.values()
        if pod.owner and not (pod.node or pod.terminating)
        if (only := _only_node(pod)) and only in cluster.nodes
    ]
    for key, node, pod in sorted(pinned, key=lambda each: (*each[:2], each[2].name)):
        if obstacles := evaluate(cluster, pod, Offer.of(cluster.ledger, [node])).obstacles()[node]:
            message = f"{pod.key} can't start on {node}"
            yield Finding("starved", message, _causes(obstacles), (node,), (key,), (pod.key,))


def _only_node(pod: Pod) -> str | None:
    pins = {
        replace(pod.constraints, node_terms=(term,)).pinned_to for term in pod.constraints.node_terms or ()
    }
    return pins.pop() if len(pins) == 1 else None


def _belongs_on(cluster: Cluster, daemon_set: DaemonSet, node: Node) -> bool:
    """Whether it should run there now, or once the node's start-up taints are lifted."""
    is_reserved = daemon_set.key in cluster.reservations.by_node.get(node.name, ())
    return is_reserved or belongs_on(cluster, daemon_set, node)


def _nodes_without(cluster: Cluster, daemon_set: DaemonSet) -> list[str]:
    served = cluster.reservations.daemons_of(daemon_set.key).on_node
    unserved = (node for name, node in cluster.nodes.items() if name not in served)
    return [node.name for node in unserved if _belongs_on(cluster, daemon_set, node)]


def due_pods(cluster: Cluster) -> Iterator[Pod]:
    """The next pod of each DaemonSet that has a node to serve or a pod to update."""
    for key, each in sorted(cluster.daemon_sets.items()):
        daemons = cluster.reservations.daemons_of(key)
        outdated = (not daemons.is_current(pod, each) for pods in daemons.on_node.values() for pod in pods)
        if not each.terminating and (any(outdated) or _nodes_without(cluster, each)):
            yield secured(cluster, each, next_pod(cluster, each))


def _refused(cluster: Cluster) -> Iterator[Finding]:
    for pod in due_pods(cluster):
        if pod.admission and pod.admission.refusals:
            message = f"the API server would refuse the next pod of {pod.key}"
            yield Finding("refused", message, pod.admission.refusals, daemon_sets=(pod.key,))


def _without_room(cluster: Cluster) -> Iterator[Finding]:
    for key, daemon_set in sorted(cluster.daemon_sets.items()):
        missing = _nodes_without(cluster, daemon_set)
        offer = Offer.of(cluster.ledger, sorted(missing))
        evaluation = evaluate(cluster, next_pod(cluster, daemon_set), offer, Scope.OFFERED)
        for node, found in evaluation.obstacles().items():
            if found:
                yield Finding("no_room", f"{node} has no room for {key}", _causes(found), (node,), (key,))


def _is_counted(cluster: Cluster, node: Node, resource: str) -> bool:
    if cluster.may_come_from_devices(resource) and not node.allocatable.get(resource):
        return False
    return " " not in resource and not is_ignored(resource, cluster.policy.ignored_resources)


def _without_room_for_all(cluster: Cluster, reported: set[str]) -> Iterator[Finding]:
    """Pods to come that fit one by one and not together, and rollouts whose new pod will not fit."""
    for name in sorted(cluster.reservations.by_node.keys() - reported):
        available = cluster.ledger.available(name)
        causes = tuple(
            f"{show_shortage(resource, amount - free)} short: "
            f"{show_amount(resource, max(free, 0))} free, {show_amount(resource, amount)} needed"
            for resource, amount in sorted(cluster.ledger.read(Plane.RESERVED, name).items())
            if _is_counted(cluster, cluster.nodes[name], resource)
            and amount > (free := available.get(resource, 0))
        )
        if causes:
            keys = tuple(sorted(cluster.reservations.by_node[name]))
            message = f"{name} has no room for the next pod of {' and of '.join(keys)}"
            yield Finding("no_room", message, causes, (name,), keys)


def _stalled(cluster: Cluster) -> Iterator[Finding]:
    """A command has seen no history, so the DaemonSet's newest pod stands for its last progress."""
    now = datetime.fromtimestamp(cluster.unix_time(), UTC)
    if not cluster.is_dated:
        # The snapshot is at least as recent as its newest pod.
        with suppress(ValueError):
            now = datetime.fromisoformat(max(pod.created for pod in cluster.pods.values()))
    long_ago = f"{now - timedelta(seconds=LAPSE_SECONDS):%Y-%m-%dT%H:%M:%SZ}"
    for key, daemons in sorted(cluster.reservations.daemons.items()):
        pods = [pod for on_node in daemons.on_node.values() for pod in on_node]
        newest = max(pod.created or "~" for pod in pods)
        if newest > long_ago or any(pod.terminating for pod in pods):
            continue
        causes = {node: cluster.reservations.why_idle(node, key) for node in sorted(daemons.on_node)}
        stuck = {node: _STALLS[cause] for node, cause in causes.items() if cause in _STALLS}
        if stuck:
            where = counted(len(stuck), "node")
            message = f"{key} has made no progress since {newest}, so its reservation lapses on {where}"
            yield Finding("stalled", message, tuple(dict.fromkeys(stuck.values())), tuple(stuck), (key,))


def _port_conflicts(cluster: Cluster) -> Iterator[Finding]:
    ports_of = [
        (each, next_pod(cluster, each).footprint.ports) for _, each in sorted(cluster.daemon_sets.items())
    ]
    for (one, its_ports), (other, other_ports) in combinations([each for each in ports_of if each[1]], 2):
        ports = [str(port) for port in its_ports if any(port.clashes(each) for each in other_ports)]
        if not ports:
            continue
        shared = tuple(
            name
            for name, node in sorted(cluster.nodes.items())
            if _belongs_on(cluster, one, node) and _belongs_on(cluster, other, node)
        )
        if shared:
            where = counted(len(shared), "node")
            message = f"{one.key} and {other.key} both want host port {', '.join(ports)} on {where}"
            yield Finding("port_conflict", message, (), shared, (one.key, other.key))


def _overcommitted(cluster: Cluster) -> Iterator[Finding]:
    for name, node in sorted(cluster.nodes.items()):
        requested = cluster.ledger.read(Plane.REQUESTED, name)
        causes = [
            f"{resource}: {show_amount(resource, amount)} requested, {show_amount(resource, has)} allocatable"
            for resource, amount in sorted(requested.items())
            if amount > (has := node.allocatable.get(resource, 0)) and _is_counted(cluster, node, resource)
        ]
        for resource, ratio in cluster.policy.limit_ratios.items():
            limits = requested.get(limit_column(resource), 0)
            most = int(ratio * node.allocatable.get(resource, 0))
            if most and limits > most:
                causes.append(
                    f"{resource}: limits of {show_amount(resource, limits)}, "
                    f"and the limit ratio allows {show_amount(resource, most)}"
                )
        if causes:
            yield Finding("overcommitted", f"{name} is overcommitted", tuple(causes), (name,))


def _queues_over_max(cluster: Cluster) -> Iterator[Finding]:
    for name, queue in sorted(cluster.policy.queues.items()):
        used = cluster.usage.by_queue[name]
        causes = tuple(
            f"{resource}: {show_amount(resource, amount)} used, and the max is {show_amount(resource, most)}"
            + (f" ({100 * amount // most}%)" if most else "")
            for resource, most in queue.max.items()
            if (amount := used.get(resource, 0)) > most
        )
        if causes:
            yield Finding("queue_over_max", f"queue {name} is over its max", causes)


def _unmatched_limits(cluster: Cluster) -> Iterator[Finding]:
    for message, causes in unmatched_limits(cluster):
        yield Finding("unmatched_limit", message, causes)


def _deadlocked(cluster: Cluster) -> Iterator[Finding]:
    for message, pods in deadlocks(cluster):
        cause = "`berth control` stops such gangs unless they are protected; otherwise suspend or delete one"
        yield Finding("gang_deadlock", message, (cause,), pods=tuple(sorted(pod.key for pod in pods)))


def _unknown_queues(cluster: Cluster) -> Iterator[Finding]:
    """A queue need not be configured, so one under a configured parent counts only if it looks misspelt."""
    configured = cluster.policy.queues.keys() - {"root"}
    if not configured:
        return
    known = {each for name in (*configured, DEFAULT_QUEUE) for each in lineage(name)}
    pods: dict[tuple[str, str], list[str]] = defaultdict(list)
    for pod in cluster.pods.values():
        if pod.membership.queue and pod.membership.queue[:253] not in known:
            pods[pod.membership.queue[:253], pod.namespace].append(pod.key)
    for (name, namespace), keys in sorted(pods.items()):
        meant = _meant(name, known)
        if not meant and not {*configured, DEFAULT_QUEUE}.isdisjoint(lineage(name)):
            continue
        charged = cluster.queues.route((namespace, name)).charged
        causes = (
            *([f"did you mean {meant}?"] if meant else []),
            f"only the limits of {' and '.join(charged)} apply" if charged else "no queue's limits apply",
        )
        message = (
            f"queue {name} is not in the policy, and is named by {counted(len(keys), 'pod')} in {namespace}"
        )
        yield Finding("unknown_queue", message, causes, pods=tuple(sorted(keys)))


def _meant(name: str, known: Collection[str]) -> str | None:
    """Finds a queue that is like the first unknown part of the name, beside it or under another parent."""
    unknown = [each for each in lineage(name) if each not in known][-1]
    parent, _, leaf = unknown.rpartition(".")
    parts = [each.rpartition(".") for each in sorted(known)]
    if close := get_close_matches(leaf, [last for above, _, last in parts if above == parent], 1, _CUTOFF):
        corrected = f"{parent}.{close[0]}"
        return whole if (whole := corrected + name.removeprefix(unknown)) in known else corrected
    return next(("".join(each) for each in parts if each[2] == leaf and parent == "root"), None)


def _may_bypass(pod: Pod) -> bool:
    # No policy applies to a DaemonSet's pod, and no scheduler sees a static one.
    if pod.daemon_set or pod.eviction.static:
        return True
    # These must start without Berth, and a canary tests the scheduler that its owner chose.
    is_own = _OWN_LABEL in pod.labels.items() or "berth.internal/canary-set" in pod.labels
    return is_own or pod.namespace == "kube-system"


def left_by_a_run(cluster: Cluster, now: float) -> Iterator[Finding]:
    """The taints, cordons and released pods whose deadlines have passed at this time."""
    for name, node in sorted(cluster.nodes.items()):
        if (expiry := room_taint.expiry_on(node)) is not None and expiry <= now:
            cause = "a run of `berth make-room --apply` was cut short, and the next run lifts it"
            yield Finding("expired_taint", f"{name} has an expired {room_taint.KEY} taint", (cause,), (name,))
    for name, node in sorted(cluster.nodes.items()):
        if node.unschedulable and node.cordon_expiry is not None and node.cordon_expiry <= now:
            cause = "the run was cut short, and the next one that empties nodes finishes or undoes it"
            yield Finding(
                "expired_cordon", f"{name} is cordoned for a run that never ended", (cause,), (name,)
            )
    released = (pod for pod in cluster.pods.values() if pod.is_released and not pod.terminating)
    for pod in sorted(released, key=lambda pod: pod.key):
        if pod.move and pod.move.until <= now:
            cause = "the run was cut short, and the next one finishes or undoes the move"
            message = f"{pod.key} was released from its ReplicaSet for a move, and has no owner"
            yield Finding("released_pod", message, (cause,), (pod.node or "",), pods=(pod.key,))


def _bypassing(cluster: Cluster, scheduler: str) -> Iterator[Finding]:
    apps: dict[tuple[str, str, str], list[Pod]] = {}
    for pod in cluster.pods.values():
        if pod.scheduler != scheduler and not _may_bypass(pod):
            apps.setdefault((pod.namespace, pod.app_id, pod.scheduler), []).append(pod)
    for (namespace, app, other), pods in sorted(apps.items()):
        message = f"{app} in {namespace} has {counted(len(pods), 'pod')} for {other}"
        nodes = tuple(sorted({pod.node for pod in pods if pod.node}))
        yield Finding("bypass", message, (), nodes, (), tuple(sorted(pod.key for pod in pods)))
