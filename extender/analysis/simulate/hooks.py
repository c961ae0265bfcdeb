"""Plays a release in its stages: the hooks before it, its workloads, and the hooks after it."""

from collections.abc import Callable, Sequence

from extender.analysis.simulate.orders import ArrivalOrder
from extender.analysis.simulate.release import Update
from extender.analysis.simulate.rollouts.by_ordinal import ByOrdinal
from extender.analysis.simulate.rollouts.on_each_node import OnEachNode
from extender.analysis.simulate.rollouts.replicas import Replicas
from extender.analysis.simulate.rollouts.start import start_rollout
from extender.analysis.simulate.trial import Trial
from extender.config.hooks import Stage

_Steps = Sequence[Callable[[Trial], bool]]


def play_release(
    trial: Trial, release: Sequence[Update], others: _Steps
) -> list[Replicas | ByOrdinal | OnEachNode]:
    """Returns the rollouts that were started. `others` are the controllers that act meanwhile."""

    def of(stage: Stage) -> list[tuple[Update, int]]:
        return [(each, number) for number, each in enumerate(release) if each.stage is stage]

    if not all(_run_hook(trial, *each, others) for each in of(Stage.BEFORE)):
        return []
    rollouts = [start_rollout(update, trial, number) for update, number in of(Stage.WITH)]
    steps = [*others, _at_uneven_paces([each.step for each in rollouts], trial.order)]
    trial.run(steps)
    if hooks := of(Stage.AFTER):
        all(_run_hook(trial, *each, steps) for each in hooks)
        trial.run(steps)
    return rollouts


def _at_uneven_paces(steps: _Steps, order: ArrivalOrder) -> Callable[[Trial], bool]:
    """Pods start at different speeds, so one rollout may end, and keep its room, while another waits."""
    paces: dict[int, list[Callable[[Trial], bool]]] = {}
    for each in steps:
        paces.setdefault(order.pace() if len(steps) > 1 else 0, []).append(each)

    def step(trial: Trial) -> bool:
        # The slower ones go on only when the faster ones can't.
        return any(sum(each(trial) for each in paces[pace]) for pace in sorted(paces))

    return step


def _run_hook(trial: Trial, hook: Update, number: int, others: _Steps) -> bool:
    """Returns whether it ran to its end, and so gave its room back. Helm goes no further until then."""
    earlier = set(trial.origins)
    trial.run([*others, start_rollout(hook, trial, number).step])
    own = [uid for uid in trial.origins if uid not in earlier and uid.startswith(f"{hook.template.uid} ")]
    if any(uid in trial.waiting or not trial.exists(uid) for uid in own):
        return False
    for uid in own:
        trial.delete(uid)
    return True
