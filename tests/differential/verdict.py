"""Judges the plays of a history.

kube-scheduler breaks ties at random, so two plays soon differ in where pods are. Placements are therefore
never compared. Each play is held against its own states, and Berth is blamed only for what it does worse.
"""

import itertools
from dataclasses import dataclass, field, replace

from tests.differential.history import KILL_BERTH, is_guarded
from tests.differential.oracle import Cluster

TOLERANCE_SECONDS = 15


@dataclass
class Round:
    steps: tuple
    moments: list[Cluster]  # From the state that it found to the one that it left, one for each change.
    lately: list[Cluster] = field(default_factory=list)  # Those just before, which a cache may still hold.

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


def findings(rules, alone, with_berth):
    excused = {role for role, _ in needless_evictions(alone, None)}
    return [
        *(
            f"{role} waited over {TOLERANCE_SECONDS} s longer than without Berth, though {reason}"
            for role, reason in with_berth.given_up.items()
        ),
        *(text for role, text in needless_evictions(with_berth, rules) if role not in excused),
        *broken_rules(with_berth, rules),
    ]


def broken_rules(play, rules):
    forgotten = set()
    for number, played in enumerate(play.rounds):
        # The manual says that a pod in flight across a restart counts only once it is bound.
        forgotten &= _in_flight(played.moments[0])
        if KILL_BERTH in played.steps:
            forgotten = _in_flight(played.moments[-1])
        if not is_guarded(played.steps):
            continue
        for pod, node, cluster in played.placements():
            for rule in cluster.without(forgotten).without_nominations().objections(pod, node, rules):
                yield f"round {number}: {pod.role} was placed on {node}, against {rule}"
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
    lines.append(f"    waiting: {', '.join(pod.role for pod in last.waiting())}")
    return "\n".join(lines)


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
    )
    return set.intersection(*(moment.free_nodes(padded, rules) for moment in moments))


def _was_in_vain(played, pod, node, rules):
    last = played.moments[-1]
    still_waits = any(each.name == pod.name for each in last.waiting())
    overtaken = any(where == node and not other.daemon_of for other, where, _ in played.placements()) or any(
        other.nominated_to == node and other.name != pod.name for other in last.waiting()
    )
    # The manual says that a pod may evict, and then still wait for its queue.
    excused = overtaken or last.is_queue_full_for(pod, rules) or not is_guarded(played.steps)
    return still_waits and not excused and not pod.daemon_of and bool(last.objections(pod, node, rules))
