"""What a simulation can't vouch for."""

from collections.abc import Hashable

from extender.analysis.simulate.change import Change
from extender.analysis.simulate.drain import to_evict
from extender.analysis.simulate.outcome import Outcome
from extender.analysis.simulate.release import titles_of
from extender.model.kinds import Kind
from extender.model.pod import Pod
from extender.model.resources import is_extended
from extender.model.units import counted
from extender.scheduling.evaluator import evaluate, unplaced
from extender.state.cluster import Cluster
from extender_core.offer import Offer


def notes_on(cluster: Cluster, change: Change, outcome: Outcome) -> list[str]:
    notes = list(outcome.notes)
    if change.drain and not cluster.stores[Kind.DISRUPTION_BUDGET].available:
        notes.append(
            "No disruption budget was checked. If the cluster has any, "
            "add poddisruptionbudgets to the snapshot, or allow listing them."
        )
    unready = [name for name in change.drain if not cluster.nodes[name].ready]
    if stuck := [name for name in unready if to_evict(cluster, name)]:
        others = f", nor {'is' if len(stuck) == 2 else 'are'} {counted(len(stuck) - 1, 'other')}"
        notes.append(
            f"Drained node {stuck[0]} is not ready{others if stuck[1:] else ''}. While a kubelet is down, "
            "its evicted pods stay Terminating: the drain waits for them, and so does a StatefulSet."
        )
    if outcome.returned:
        cause = "It tolerates the cordon, or its template names the node,"
        notes.append(f"{titles_of(outcome.returned)}: {cause} so it comes back on a cordoned node.")
    moved = [each.pod for each in outcome.placements]
    return notes + _from_the_rules(cluster, moved + [each.pod for each in outcome.stranded])


def _from_the_rules(cluster: Cluster, pods: list[Pod]) -> list[str]:
    alike: dict[Hashable, list[Pod]] = {}
    for pod in pods:
        alike.setdefault(_traits(cluster, pod), []).append(pod)
    found: dict[str, list[Pod]] = {}
    for group in alike.values():
        for note in evaluate(cluster, unplaced(cluster, group[0]), Offer.of(cluster.ledger, [])).notes():
            found.setdefault(note, []).extend(group)
    return [f"{titles_of(about)}: {note}" for note, about in found.items()]


def _traits(cluster: Cluster, pod: Pod) -> Hashable:
    """A note may take a walk over the cluster, so one pod is asked for all that use the same features."""
    terms = (*pod.constraints.affinity, *pod.constraints.anti_affinity)
    return (
        any(term.namespace_selector for term in terms) and id(pod.constraints),
        bool(pod.volumes.claims),
        bool(pod.resource_claims),
        tuple(filter(is_extended, pod.footprint.requests)),
        pod.uid not in cluster.pods and (pod.owner or pod.name),
    )
