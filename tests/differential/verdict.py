"""Judges the plays of a history.

kube-scheduler breaks ties at random, so two plays soon differ in where pods are. Placements are therefore
never compared. Each play is held against its own states, and Berth is blamed only for what it does worse.
"""

import itertools
import math
from dataclasses import dataclass, field, replace

from tests.differential import history
from tests.differential.history import Arrive, Fault, RollOut
from tests.differential.oracle import QUEUE_MAX, Cluster, nodes_at_stake

TOLERANCE_SECONDS = 15
# This holds under a fault where there is no rule at all. Going stale must not be what ends the wait.
STRICT_TOLERANCE_SECONDS = history.STALE_SECONDS - 1


@dataclass
class Round:
    steps: tuple
    moments: list[Cluster]  # From the state that it found to the one that it left, one for each change.
    lately: list[Cluster] = field(default_factory=list)  # Those just before, which a cache may still hold.
    fault_seconds: float = 0.0  # From the start of its fault until Berth had caught up.

    @property
    def restarts(self):
        return history.START_BERTH in self.steps

    @property
    def guards_nodes(self):
        """Whether the manual promises that the reservation and the limit ratio hold."""
        if self.restarts or self.fault_seconds >= history.STALE_SECONDS:
            return False
        if any(isinstance(step, RollOut) and step.cpu for step in self.steps):
            return False
        # Berth can't keep room for a DaemonSet's pod that it has not seen go.
        hidden = any(
            isinstance(step, Fault) and step.resource in ("pods", history.ALL) for step in self.steps
        )
        daemons = (pod for moment in self.moments for pod in moment.pods.values() if pod.daemon_of)
        return not (hidden and any(pod.terminating for pod in daemons))

    def bypassed(self):
        """The pods that may have been placed while Berth did not answer."""
        if not self.restarts:
            return set()
        later = self.steps[self.steps.index(history.START_BERTH) :]
        answered = {step.pod.name for step in later if isinstance(step, Arrive)}
        return {pod.name for pod, _, _ in self.placements()} - answered

    def placements(self):
        """Each pod that got a node, with the node and the state at that moment."""
        for before, after in itertools.pairwise(self.moments):
            for pod in before.waiting():
                if pod.name in after.pods and (node := after.node_of(after.pods[pod.name])):
                    yield pod, node, after

    def evictions(self):
        """Each victim that was not leaving anyway, with its node."""
        for before, after in itertools.pairwise(self.moments):
            for name, pod in before.pods.items():
                now_preempted = name in after.pods and after.pods[name].preempted and not pod.preempted
                if now_preempted and not pod.terminating and (node := before.node_of(pod)):
                    yield pod, node


@dataclass
class Play:
    rounds: list[Round] = field(default_factory=list)
    waits: dict[str, float] = field(default_factory=dict)  # By role: the longest that it was overdue.
    given_up: dict[str, str] = field(default_factory=dict)  # By role: what it could have had.
    preemptors: dict[str, str] = field(default_factory=dict)  # By victim.
    crashes: list[str] = field(default_factory=list)
    killed_at_nomination: int = 0
    log: str = ""


def allowance(pod, moments, fault, rules):
    """How much longer a fault lets an overdue pod wait. `moments` are those since the fault began."""
    now = moments[-1]
    chances = now.free_nodes(pod, rules) or now.preemptible_nodes(pod, rules)
    if not pod.tried or chances - nodes_at_stake(pod, moments, rules):
        return 0
    if fault.how == history.LATE:
        return history.LATE_SECONDS
    # Berth learns that it is behind when it is asked about a pod that it has not seen.
    goes_stale = fault.resource == "pods" and pod.name not in moments[0].pods
    return history.STALE_SECONDS if goes_stale and not (pod.queued and rules.queue_max) else math.inf


def findings(rules, alone, with_berth):
    excused = {role for role, _ in needless_evictions(alone, None)}
    return [
        *with_berth.crashes,
        *(
            f"{role} waited far longer than without Berth, though {reason}"
            for role, reason in with_berth.given_up.items()
        ),
        *(text for role, text in needless_evictions(with_berth, rules) if role not in excused),
        *broken_rules(with_berth, rules),
        *groundless_refusals(with_berth, rules),
    ]


def groundless_refusals(play, rules):
    """However short the wait, Berth may not refuse a pod on which no rule bears anywhere."""
    for number, played in enumerate(play.rounds):
        for before, after in itertools.pairwise(played.moments):
            for pod in after.waiting():
                is_new = pod.refusal and pod.refusal != before.pods.get(pod.name, pod).refusal
                if is_new and not nodes_at_stake(pod, played.lately + played.moments, rules):
                    yield f"round {number}: no rule was at stake for {pod.role}, yet it got: {pod.refusal}"


def broken_rules(play, rules):
    forgotten = set()
    for number, played in enumerate(play.rounds):
        # The manual says that a pod in flight across a restart counts only once it is bound.
        forgotten &= _in_flight(played.moments[0])
        if played.restarts:
            forgotten = _in_flight(played.moments[0])
        bypassed, guards_nodes = played.bypassed(), played.guards_nodes
        for pod, node, cluster in played.placements():
            known = cluster.without(forgotten | bypassed).without_nominations()
            if guards_nodes and node in known.nodes:
                broken = known.objections(pod, node, rules)
            else:
                broken = [QUEUE_MAX] * (pod.name not in bypassed and known.is_queue_full_for(pod, rules))
            for rule in broken:
                yield f"round {number}: {pod.role} was placed on {node}, against {rule}"
        forgotten |= bypassed
        if not guards_nodes:
            continue
        # As the only victim it frees nothing that a rule allows, which the other checks would show.
        evictions = list(played.evictions())
        for victim, node in evictions:
            is_current = victim.daemon_of and victim.revision == played.moments[-1].daemon_revision
            if is_current and any(where == node and not other.daemon_of for other, where in evictions):
                yield f"round {number}: {victim.role} was evicted from its reserved room"


def needless_evictions(play, rules):
    """Yields the preemptor's role, and what happened."""
    for number, played in enumerate(play.rounds):
        for victim, node in played.evictions():
            name = play.preemptors.get(victim.name)
            pod = next((each.pods[name] for each in played.moments if name in each.pods), None)
            if pod is None:
                continue
            eviction = f"round {number}: {victim.role} was evicted from {node} for {pod.role}"
            if free := _free_throughout(played, pod, rules):
                yield pod.role, f"{eviction}, which had room on {', '.join(sorted(free))} all along"
            elif _was_in_vain(played, pod, node, rules):
                yield pod.role, f"{eviction}, which still could not go there"


def story(history, play):
    lines = [history.setting()]
    for number, played in enumerate(play.rounds):
        lines += [f"Round {number}", *(f"    {step}" for step in played.steps)]
        lines += [f"      -> {victim.role} is evicted from {node}" for victim, node in played.evictions()]
        lines += [f"      -> {pod.role} goes to {node}" for pod, node, _ in played.placements()]
    last = play.rounds[-1].moments[-1]
    lines.append("In the end")
    for node, cpu in last.nodes.items():
        pods = [f"{pod.name} {pod.cpu}m" for pod in last.pods.values() if last.node_of(pod) == node]
        lines.append(f"    {node} ({cpu}m): {', '.join(pods)}")
    for pod in last.waiting():
        notes = [f"nominated to {pod.nominated_to}"] * bool(pod.nominated_to) + [pod.refusal] * bool(
            pod.refusal
        )
        lines.append(f"    {', '.join([f'{pod.role} waits', *notes])}")
    return "\n".join([*lines, "Berth's log ends", *play.log.splitlines()[-30:]])


def _in_flight(cluster):
    return {name for name, pod in cluster.pods.items() if name in cluster.selected and not pod.bound_to}


def _free_throughout(played, pod, rules):
    """kube-scheduler's view is somewhere among these moments, so only room that all of them had counts."""
    moments = played.lately + played.moments
    # For an instant at each attempt, it also assumes a pod whose binding will be refused.
    unbindable = {each.name: each for moment in moments for each in moment.pods.values() if each.unbindable}
    passing = unbindable.values()
    padded = replace(
        pod,
        cpu=pod.cpu + sum(each.cpu for each in passing),
        limit=pod.limit + sum(each.limit for each in passing),
        # A pod that preempts has been tried again, so devices that were freed in silence are its to use.
        lacked_devices_at=math.inf,
    )
    return set.intersection(*(moment.free_nodes(padded, rules) for moment in moments))


def _was_in_vain(played, pod, node, rules):
    last = played.moments[-1]
    still_waits = any(each.name == pod.name for each in last.waiting())
    overtaken = any(where == node and not other.daemon_of for other, where, _ in played.placements()) or any(
        other.nominated_to == node and other.name != pod.name for other in last.waiting()
    )
    # The manual says that a pod may evict, and then still wait for its queue.
    excused = overtaken or last.is_queue_full_for(pod, rules) or not played.guards_nodes
    excused |= node not in last.nodes
    return still_waits and not excused and not pod.daemon_of and bool(last.objections(pod, node, rules))
