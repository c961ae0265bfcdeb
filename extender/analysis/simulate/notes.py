"""What a simulation can't vouch for."""

from extender.analysis.simulate.change import Change
from extender.analysis.simulate.drain import to_evict
from extender.analysis.simulate.outcome import Outcome
from extender.analysis.simulate.release import titles_of
from extender.analysis.unchecked import (
    about_daemon_sets,
    about_evictions,
    about_pods,
    about_replacements,
    evaluations_of,
)
from extender.config.rollout import Strategy
from extender.disruption.silent_nodes import is_silent, is_unreachable
from extender.model.pod import Pod
from extender.model.unchecked import Unchecked
from extender.model.units import counted
from extender.state.cluster import Cluster


def notes_on(cluster: Cluster, change: Change, outcome: Outcome) -> list[str]:
    notes = list(outcome.notes)
    unready = [name for name in change.drain if not cluster.nodes[name].ready]
    if stuck := [name for name in unready if to_evict(cluster, name)]:
        others = f", nor {'is' if len(stuck) == 2 else 'are'} {counted(len(stuck) - 1, 'other')}"
        notes.append(
            f"Drained node {stuck[0]} is not ready{others if stuck[1:] else ''}. While a kubelet is down, "
            "its evicted pods stay Terminating: the drain waits for them, and so does a StatefulSet."
        )
    if at_risk := _rolled_out_on_unready_nodes(cluster, change):
        notes.append(
            f"{titles_of(at_risk)}: An old pod is on a node that is not ready, and may be slow to stop."
        )
    if outcome.returned:
        cause = "It tolerates the cordon, or its template names the node,"
        notes.append(f"{titles_of(outcome.returned)}: {cause} so it comes back on a cordoned node.")
    assumed = sorted({each.title for each in change.release if each.uncompared})
    if assumed and not outcome.succeeds:
        others = f" and {counted(len(assumed) - 1, 'other workload')}" if assumed[1:] else ""
        notes.append(
            f"{assumed[0]}{others}: A rollout is assumed, since Berth can't tell whether the template has "
            "changed. Either a rollout is under way, or the snapshot has no digest of the template, as for "
            "one that seems to hold a credential or its checksum. The live cluster can tell in that case."
        )
    moved = [each.pod for each in outcome.placements]
    return notes + _from_the_rules(cluster, moved + [each.pod for each in outcome.stranded])


def _rolled_out_on_unready_nodes(cluster: Cluster, change: Change) -> list[Pod]:
    """The old pods whose kubelet answers, but reports its node as not ready."""
    rolled_out = [each for each in change.release if each.rollout.strategy is not Strategy.NEVER]
    nodes = cluster.nodes.values() if rolled_out else ()
    unready = {node.name for node in nodes if is_silent(node) and not is_unreachable(node)} - set(change.lose)
    return [pod for each in rolled_out for pod in each.old if pod.node in unready] if unready else []


def unchecked_in(cluster: Cluster, change: Change, outcomes: list[Outcome]) -> list[Unchecked]:
    placements = [each for outcome in outcomes for each in outcome.placements]
    found = [each for outcome in outcomes for each in outcome.unchecked]
    found += about_pods(cluster, [each.pod for each in placements])
    if any(to_evict(cluster, name) for name in change.drain):
        found += about_evictions(cluster)
    found += [
        Unchecked(f"Node {name}", "It is not ready, and the drain never ends unless its kubelet answers.")
        for name in change.drain
        if is_silent(cluster.nodes[name]) and to_evict(cluster, name)
    ]
    if any(each.origin for each in placements):
        found += about_replacements(cluster)
    # kubectl refuses to drain a pod whose DaemonSet is gone.
    has_daemons = any(pod.daemon_set for name in change.drain for pod in cluster.placed.on(name))
    if has_daemons or any(change.copies.values()):
        found += about_daemon_sets(cluster)
    return found


def _from_the_rules(cluster: Cluster, pods: list[Pod]) -> list[str]:
    found: dict[str, list[Pod]] = {}
    for evaluation, group in evaluations_of(cluster, pods):
        for note in evaluation.notes():
            found.setdefault(note, []).extend(group)
    return [f"{titles_of(about)}: {note}" for note, about in found.items()]
