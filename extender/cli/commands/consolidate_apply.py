"""`berth consolidate --apply`"""

from dataclasses import replace

from extender.analysis.preferences import preferences_given_up
from extender.analysis.savings import Savings, find_savings
from extender.analysis.simulate.scheduler import Progress
from extender.cli.commands.moving import apply_drain
from extender.cli.inputs.source import Source
from extender.disruption.consolidation import Consolidation
from extender.disruption.plan import MoveOptions, MovePlan
from extender.state.cluster import Cluster


def apply_savings(source: Source, cluster: Cluster, savings: Savings, options: MoveOptions) -> Savings:
    """Pods may land otherwise than was forecast, so it goes on until a new plan is empty."""
    question, last, planned = savings.question, savings.found, set[str]()
    selected = set(cluster.nodes) if question.selected is None else question.selected
    total, spared = MovePlan(), dict[str, str]()

    def replan(live: Cluster, options: MoveOptions, emptying: list[str]) -> MovePlan:
        nonlocal last
        spared.update(options.spared)
        gone = sum(uid not in live.pods or live.pods[uid].terminating for uid in planned)
        left = question.max_moves and max(question.max_moves - gone, 0)
        now = replace(question, selected=set(emptying) or selected, max_moves=left)
        last = find_savings(live, now, options, Progress()).found
        planned.update(move.pod.uid for move in last.plan.moves)
        return last.plan

    while True:
        done = apply_drain(source, cluster, replan, options._replace(spared=dict(spared)))
        is_new = not set(done.emptied) <= set(total.emptied)
        total = MovePlan.of([*total.moves, *done.moves], {*total.emptied, *done.emptied}, done.unresolved)
        if done.unresolved or not is_new:
            break
    stay = cluster.nodes.keys() - set(total.emptied)
    kept = {name: last.kept.get(name, "its pods could not all be moved") for name in sorted(stay)}
    found = Consolidation(total, kept, min(savings.found.lower_bound, len(kept)))
    return replace(savings, found=found, given_up=preferences_given_up(cluster, total.moves))
