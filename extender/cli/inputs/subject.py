"""The pods that `explain` and `capacity` are asked about: one from the cluster, or a manifest's."""

from collections.abc import Iterable
from pathlib import Path

import msgspec

from extender.analysis.simulate.immutable import about_changed_claims
from extender.analysis.simulate.new_selectors import about_new_selectors
from extender.cli.inputs.named import load_named
from extender.cli.inputs.source import Source
from extender.config.manifests import (
    Manifests,
    Workload,
    no_workload_in,
    read_manifests,
    with_template_of,
    workloads_of,
)
from extender.model.errors import InputError
from extender.model.kinds import ANSWER_KINDS, Kind
from extender.model.unchecked import Unchecked
from extender.state.cluster import Cluster
from extender.workloads.api_admission.chain import add_companions


def load_subjects(
    source: Source, name: str | None, manifest: list[Path] | None, namespace: str | None
) -> tuple[Cluster, list[Workload], list[Unchecked]]:
    if (name is None) == (manifest is None):
        raise InputError("give either a pod's name or -f FILE")
    if name is not None:
        cluster, workload = load_named(source, name, namespace or source.default_namespace())
        return cluster, [workload], []
    return load_manifests(source, manifest or [], namespace, needs_workload=True)


def load_manifests(
    source: Source,
    paths: list[Path],
    namespace: str | None,
    kinds: Iterable[Kind] = ANSWER_KINDS,
    *,
    needs_workload: bool = False,
) -> tuple[Cluster, list[Workload], list[Unchecked]]:
    """Returns the cluster with the files' other objects, their workloads as admitted, and the unchecked."""
    source.check_standard_input(paths)
    # The files are read first, so that a mistake in them is reported before the wait for the cluster.
    read = (
        read_manifests(paths, namespace, source.default_namespace()) if paths else Manifests([], (), [], [])
    )
    if needs_workload and not (read.workloads or read.borrowers or read.unchecked):
        raise no_workload_in(paths, [kind.value for kind, _ in read.companions])
    wanted = [*kinds, Kind.DEPLOYMENT] if read.borrowers else list(kinds)
    cluster = source.load(set(wanted))
    _lend_templates(cluster, read, namespace)
    if needs_workload and not read.workloads:
        raise InputError("{}: {}".format(*read.unchecked[0]))
    read.unchecked.extend(about_changed_claims(cluster, read.companions))
    read.unchecked.extend(about_new_selectors(cluster, read.companions))
    add_companions(cluster, read.companions)
    return cluster, source.admit(cluster, read.workloads), read.unchecked


def _lend_templates(cluster: Cluster, read: Manifests, namespace: str | None) -> None:
    for manifest, key, lender in read.borrowers:
        if (deployment := cluster.stores[Kind.DEPLOYMENT].items.get(lender)) is None:
            reason = f"Its spec.workloadRef names {lender}, a Deployment that neither -f nor the cluster has."
            read.unchecked.append(Unchecked(f"Rollout {key}", reason))
        else:
            whole = with_template_of(manifest, msgspec.json.decode(msgspec.json.encode(deployment)))
            read.add(whole, key, workloads_of(whole, namespace, key.partition("/")[0]))
