"""The pods that `explain` and `capacity` are asked about: one from the cluster, or a manifest's."""

from collections.abc import Callable, Iterable
from itertools import starmap
from pathlib import Path
from typing import Any, TypeVar

from extender.cli.inputs.named import load_named
from extender.cli.inputs.options import Format
from extender.cli.inputs.source import Source
from extender.cli.output import BOLD, print_data, say
from extender.config.companions import ADMISSION_KINDS
from extender.config.manifests import Workload, read_manifests
from extender.model.errors import InputError
from extender.model.kinds import Kind
from extender.model.units import show_amounts
from extender.scheduling.registry import kinds_read_by
from extender.scheduling.rule import Scope
from extender.state.cluster import Cluster

T = TypeVar("T")


def load_subjects(
    source: Source,
    name: str | None,
    manifest: list[Path] | None,
    namespace: str | None,
    more_kinds: Iterable[Kind] = (),
) -> tuple[Cluster, list[Workload]]:
    if (name is None) == (manifest is None):
        raise InputError("give either a pod's name or -f FILE")
    kinds = [*kinds_read_by(Scope.ALL), *more_kinds]
    if name is None:
        return load_manifests(source, manifest or [], namespace, kinds)
    if source.server_dry_run:
        raise InputError("--server-dry-run needs -f FILE, since a pod of the cluster was admitted already")
    cluster, workload = load_named(source, name, namespace or source.default_namespace(), kinds)
    return cluster, [workload]


def load_manifests(
    source: Source, paths: list[Path], namespace: str | None, kinds: Iterable[Kind]
) -> tuple[Cluster, list[Workload]]:
    """Returns the cluster, and the files' workloads as it would admit them."""
    source.check_standard_input(paths)
    # The files are read first, so that a mistake in them is reported before the wait for the cluster.
    workloads = read_manifests(paths, namespace, source.default_namespace())
    cluster = source.load([*kinds, *ADMISSION_KINDS])
    return cluster, source.admit(cluster, workloads)


def identity(workload: Workload) -> dict[str, Any]:
    pod = workload.pod
    return {
        "kind": workload.kind,
        "namespace": pod.namespace,
        "name": workload.name or pod.name,
        "pod": pod.key if workload.name or workload.kind == "Pod" else None,
        "requests": dict(pod.footprint.requests),
        "notInSnapshot": _not_in_snapshot(workload),
    }


def _not_in_snapshot(workload: Workload) -> list[str]:
    return list(workload.pod.admission.not_in_snapshot) if workload.pod.admission else []


def print_answers(
    answers: list[tuple[Workload, T]],
    output: Format,
    as_data: Callable[[Workload, T], object],
    show: Callable[[Workload, T], None],
) -> None:
    """As data, one answer stands by itself and several are in a list, as in kubectl."""
    if output != Format.TABLE:
        items = list(starmap(as_data, answers))
        return print_data(items[0] if len(items) == 1 else {"items": items}, output)
    for index, answer in enumerate(answers):
        print("\n\n" * bool(index), end="")
        show(*answer)
    # All the workloads share a snapshot, so this is said once.
    if lacking := ", ".join(_not_in_snapshot(answers[0][0])):
        print()
        say(f"Note: The snapshot has no {lacking}. Any that exist may change or refuse a new pod.", hang=6)
    return None


def print_heading(workload: Workload) -> None:
    footprint = workload.pod.footprint
    wants = [show_amounts(footprint.requests), *(f"host port {port}" for port in footprint.ports)]
    asked = ", ".join(filter(None, wants)) or "no resources"
    subject = f"{workload.kind} {workload.pod.key}"
    if workload.name:
        subject = f"Pod {workload.pod.key} of {workload.kind} {workload.name}"
    say(f"{subject} asks for {asked}.", BOLD)
