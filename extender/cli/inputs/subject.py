"""The pods that `explain` and `capacity` are asked about: one from the cluster, or a manifest's."""

from collections.abc import Iterable
from pathlib import Path

from extender.cli.inputs.named import load_named
from extender.cli.inputs.source import Source
from extender.config.manifests import Workload, read_manifests
from extender.model.errors import InputError
from extender.model.kinds import ANSWER_KINDS, Kind
from extender.state.cluster import Cluster


def load_subjects(
    source: Source, name: str | None, manifest: list[Path] | None, namespace: str | None
) -> tuple[Cluster, list[Workload]]:
    if (name is None) == (manifest is None):
        raise InputError("give either a pod's name or -f FILE")
    if name is None:
        return load_manifests(source, manifest or [], namespace)
    cluster, workload = load_named(source, name, namespace or source.default_namespace())
    return cluster, [workload]


def load_manifests(
    source: Source, paths: list[Path], namespace: str | None, kinds: Iterable[Kind] = ANSWER_KINDS
) -> tuple[Cluster, list[Workload]]:
    """Returns the cluster, and the files' workloads as it would admit them."""
    source.check_standard_input(paths)
    # The files are read first, so that a mistake in them is reported before the wait for the cluster.
    workloads = read_manifests(paths, namespace, source.default_namespace()) if paths else []
    cluster = source.load(kinds)
    return cluster, source.admit(cluster, workloads)
