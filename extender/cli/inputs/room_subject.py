"""The DaemonSets that `make-room` is asked about, and the plan for them."""

from pathlib import Path

from extender.cli.inputs.named import kind_called
from extender.cli.inputs.source import Source
from extender.cli.inputs.subject import load_manifests
from extender.config.rollout import read_rollout
from extender.config.validation import suggest
from extender.disruption.goals.make_room import MakeRoom, manifest_goals, plan_room
from extender.disruption.plan import MoveOptions, MovePlan
from extender.disruption.planner import plan_moves
from extender.model.errors import InputError
from extender.model.kinds import ANSWER_KINDS, Kind
from extender.model.unchecked import Unchecked
from extender.state.cluster import Cluster


def plan_for_daemon_sets(
    source: Source, name: str | None, options: MoveOptions
) -> tuple[Cluster, MovePlan, str | None]:
    """Also returns the namespace/name of the DaemonSet that was named."""
    cluster = source.load(ANSWER_KINDS)
    named = None if name is None else _find(cluster, name, source.default_namespace())
    return cluster, plan_room(cluster, named, options), named


def plan_for_manifests(
    source: Source, paths: list[Path], options: MoveOptions
) -> tuple[Cluster, MovePlan, list[Unchecked]]:
    cluster, workloads, unchecked = load_manifests(source, paths, None, needs_workload=True)
    daemon_sets = {each.pod.key: each for each in workloads if each.pod.daemon_set}
    if not daemon_sets:
        kinds = ", ".join(sorted({each.kind for each in workloads}))
        raise InputError(f"-f holds no DaemonSet of apps/v1, only {kinds}")
    goals: list[MakeRoom] = []
    with cluster.fork() as future:
        for key, each in daemon_sets.items():
            goals += manifest_goals(future, each.pod, surges=read_rollout(each).surges)
            future.remove_daemon_set(key)
        return cluster, plan_moves(future, goals, options), unchecked


def _find(cluster: Cluster, given: str, namespace: str) -> str:
    if given in cluster.daemon_sets:
        return given
    prefix, _, name = given.rpartition("/")
    namesakes = sorted(key for key, each in cluster.daemon_sets.items() if each.template.name == name)
    if not prefix or kind_called(prefix) is Kind.DAEMON_SET:
        if f"{namespace}/{name}" in namesakes:
            return f"{namespace}/{name}"
        if len(namesakes) == 1:
            return namesakes[0]
    hint = f" (did you mean {' or '.join(namesakes)}?)" if namesakes else ""
    hint = hint or suggest(given if prefix else f"{namespace}/{name}", sorted(cluster.daemon_sets))
    raise InputError(f"no DaemonSet {given}{hint}")
