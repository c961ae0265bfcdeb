"""Plans the emptying of named nodes."""

from collections import Counter
from collections.abc import Callable, Sequence

from extender.disruption.attempt import Attempt, Blocker, Targets, Way
from extender.disruption.budgets import fill_in_budgets
from extender.disruption.emptying import Emptier
from extender.disruption.goals.empty_node import pods_to_move
from extender.disruption.plan import MoveOptions, MovePlan, Unresolved
from extender.disruption.proposals import Proposer
from extender.disruption.protection import node_protection
from extender.disruption.silent_nodes import never_stops
from extender.model.pod import Pod
from extender.state.cluster import Cluster

_EFFORT = 4000  # Other orders and other ties are tried until they add up to about this many placements.
_MOST_ORDERS = 8
_MOST_TIES, _EFFORT_FOR_TIES = 12, 1000


def plan_drain(cluster: Cluster, nodes: Sequence[str], options: MoveOptions) -> MovePlan:
    """A plan that has anything unresolved has no moves."""
    nodes = sorted(set(nodes) & cluster.nodes.keys())
    with cluster.fork():
        fill_in_budgets(cluster)
        emptier, unresolved = Emptier(cluster, options, nodes), []
        emptier.behind.clear()
        movable = {}
        for name in nodes:
            pods = sorted(
                [*pods_to_move(cluster, name), *_never_stopping(cluster, name)], key=lambda pod: pod.key
            )
            if pods and (protected := node_protection(cluster.nodes[name])):
                unresolved += [Unresolved(name, pod.key, *protected) for pod in pods]
                continue
            unresolved += [_of(Blocker(pod, cause)) for pod in pods if (cause := emptier.protection(pod))]
            movable[name] = [pod for pod in pods if not emptier.protection(pod)]

        def targets() -> Targets:
            return Proposer(cluster, movable, emptier.replacement, emptier.ahead).targets_for(list(movable))

        attempt = find_way(emptier, list(movable), targets, Way(most_stuck=len(cluster.pods) + 1))
        if not attempt.succeeds and options.allow_pending:
            way = Way(attempt.targets, may_strand=True, most_stuck=len(cluster.pods) + 1)
            with emptier.playing(list(movable), way) as attempt:
                attempt.blockers = [each for each in attempt.blockers if each.pod.node]
    if unresolved := unresolved + [_of(each, nodes[0]) for each in attempt.blockers]:
        return MovePlan(unresolved=sorted(unresolved))
    return MovePlan.of(attempt.moves, nodes)


def find_way(
    emptier: Emptier,
    nodes: list[str],
    targets: Callable[[], Targets],
    way: Way,
    judge: Callable[[Attempt], str | None] = lambda attempt: None,
    effort: int = _EFFORT,
) -> Attempt:
    """Looks for an order that works. `judge` sees the cluster as the moves leave it, and may refuse that.

    The scheduler's own choices come first, since they respect the pods' preferences.
    """
    spent, first, attempts = 0, Counter[str](), list[Attempt]()
    pods = [pod for name in nodes for pod in pods_to_move(emptier.cluster, name)]
    can_steer = any(map(emptier.is_steered, pods))

    def play(way: Way, *, judged: bool) -> Attempt:
        nonlocal spent
        with emptier.playing(nodes, way) as attempt:
            attempt.refusal = judge(attempt) if judged and attempt.succeeds else None
        spent += attempt.effort
        return attempt

    if can_steer and len(pods) < effort:
        own = play(way._replace(make_way=0, most_stuck=1), judged=True)
        if own.succeeds and all(move.steered for move in own.moves):
            return own
    way = way._replace(targets=targets() if can_steer else {}, first=first)
    while len(attempts) < _MOST_ORDERS and (not attempts or spent + len(pods) <= effort):
        attempt = play(way, judged=True)
        # The executor checks each move, but a plan that needs luck would often stop halfway.
        needs_luck = attempt.succeeds and not all(move.steered for move in attempt.moves)
        others = range(min(_MOST_TIES, _EFFORT_FOR_TIES // len(pods))) if needs_luck else ()
        replays = (play(way._replace(ties=ties), judged=False) for ties in others)
        attempt = next((each for each in replays if not each.succeeds), attempt)
        attempts.append(attempt)
        if not (stuck := [each.pod.uid for each in attempt.blockers if each.pod.node]):
            break
        if len(pods) < 2 or (len(attempts) > 2 and len(stuck) > _MOST_ORDERS):
            break
        top = max(first.values(), default=0) + 1
        first.update({uid: top - first[uid] for uid in stuck})
    best = min(attempts, key=lambda each: (not each.succeeds, len(each.blockers)))
    best.effort = spent
    return best


def _never_stopping(cluster: Cluster, node: str) -> list[Pod]:
    stopping = (
        pod for pod in cluster.placed.on(node) if pod.terminating and not pod.eviction.belongs_to_its_node
    )
    return [pod for pod in stopping if never_stops(cluster, pod)]


def _of(blocker: Blocker, node: str = "") -> Unresolved:
    remedy = "add room, or pass --allow-pending" if blocker.lacks_room else "move it yourself, or change that"
    return Unresolved(blocker.pod.node or node, blocker.pod.key, blocker.reason, remedy)
