"""What `make-room` is asked about, and the plan for it."""

from pathlib import Path

from extender.cli.inputs.named import custom_kind, kind_called
from extender.cli.inputs.source import Source
from extender.cli.inputs.subject import load_manifests
from extender.config.rollout import read_rollout
from extender.config.validation import suggest
from extender.disruption.claimants import GANG, Subject
from extender.disruption.goals.make_room import MakeRoom, manifest_goals, plan_room
from extender.disruption.plan import MoveOptions, MovePlan
from extender.disruption.planner import plan_moves
from extender.disruption.room import plan_start
from extender.model.errors import InputError
from extender.model.kinds import Kind
from extender.model.unchecked import Unchecked
from extender.state.cluster import Cluster


def plan_for_name(
    source: Source, cluster: Cluster, name: str | None, namespace: str | None, options: MoveOptions
) -> tuple[MovePlan, Subject | str | None]:
    """Also returns what was named. A DaemonSet is given by its namespace/name."""
    if name is None:
        if namespace is not None:
            raise InputError("--namespace needs a name or -f FILE")
        return plan_room(cluster, None, options), None
    if subject := _subject(cluster, name, namespace or source.default_namespace()):
        return plan_start(cluster, subject, options), subject
    named = _find(cluster, name, namespace or source.default_namespace(), anywhere=namespace is None)
    return plan_room(cluster, named, options), named


def plan_for_manifests(
    source: Source, paths: list[Path], namespace: str | None, options: MoveOptions
) -> tuple[Cluster, MovePlan, list[Unchecked]]:
    cluster, workloads, unchecked = load_manifests(source, paths, namespace, needs_workload=True)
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


def _subject(cluster: Cluster, given: str, namespace: str) -> Subject | None:
    """None if it stands for a DaemonSet. NAMESPACE/NAME does, even in a namespace that is called `jobs`."""
    prefix, _, name = given.rpartition("/")
    if not prefix or given in cluster.daemon_sets or (known := kind_called(prefix)) is Kind.DAEMON_SET:
        return None
    is_gang = prefix.lower() in ("gang", "gangs")
    kind = known.value if known else GANG if is_gang else custom_kind(cluster, namespace, prefix)
    if (subject := Subject(kind, namespace, name)).pods(cluster):
        return subject
    if not (known or is_gang):
        if cluster.pod_named(prefix, name):
            raise InputError(f"no DaemonSet {given} (did you mean pod/{name} -n {prefix}?)")
        return None
    namespaces = sorted({pod.namespace for pod in cluster.pods.values() if not pod.node})
    elsewhere = next((each for each in namespaces if Subject(kind, each, name).pods(cluster)), None)
    lacking = f"no pod {name}" if known is Kind.POD else f"no pod of {kind} {name}"
    raise InputError(
        f"{lacking} in namespace {namespace}" + f" (did you mean -n {elsewhere}?)" * bool(elsewhere)
    )


def _find(cluster: Cluster, given: str, namespace: str, *, anywhere: bool) -> str:
    if given in cluster.daemon_sets:
        return given
    prefix, _, name = given.rpartition("/")
    namesakes = sorted(key for key, each in cluster.daemon_sets.items() if each.template.name == name)
    if not prefix or kind_called(prefix) is Kind.DAEMON_SET:
        if f"{namespace}/{name}" in namesakes:
            return f"{namespace}/{name}"
        if anywhere and len(namesakes) == 1:
            return namesakes[0]
    hint = f" (did you mean {' or '.join(namesakes)}?)" if namesakes else ""
    hint = hint or suggest(given if prefix else f"{namespace}/{name}", sorted(cluster.daemon_sets))
    raise InputError(f"no DaemonSet {given}{hint}")
