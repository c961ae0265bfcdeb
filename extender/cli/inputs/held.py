"""Holds one cluster for `berth web` and `berth report`, and runs commands on it."""

import asyncio
import io
import sys
import time
from collections.abc import Callable, Coroutine, Iterable, Sequence
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from extender.analysis.explain.templates import OWNER_KINDS
from extender.analysis.simulate.simulation import SIMULATED_KINDS
from extender.cli import progress as terminal_progress
from extender.cli.inputs import flags
from extender.cli.inputs.source import FOLLOW_SECONDS, Source
from extender.cli.output import complain
from extender.config.policy import Policy, StockPolicy
from extender.model.errors import InputError
from extender.model.kinds import Kind
from extender.state.cluster import Cluster
from extender.web.held import HeldCluster, NoInstalledPolicy
from extender.web.questions import Answer, Progress

if TYPE_CHECKING:
    from extender.kube.connection import Connection

# A question cannot load more, so these are all the kinds that any command may ask for.
_KINDS = (*SIMULATED_KINDS, *OWNER_KINDS, Kind.SERVICE_ACCOUNT)


def load_held(source: Source) -> HeldCluster:
    # Placeholders end by the clock, and what is loaded once must not age.
    clock = partial(float, time.monotonic())
    name = ", ".join(each.name for each in source.snapshot or ())
    return HeldCluster(source.load(_KINDS, without_berth=NoInstalledPolicy, clock=clock), name)


async def follow_held(
    source: Source, serve: Callable[[HeldCluster], Coroutine[None, None, None]], connection: "Connection"
) -> None:
    """Calls `serve` once the cluster is loaded, and keeps that current until cancelled."""
    from extender.kube.feed import Feed
    from extender.kube.tasks import run_together
    from extender.kube.version import follow_minor_version, read_minor_version

    cluster = source.empty_cluster(_KINDS)
    held = HeldCluster(cluster, source.context or "")
    held.feed = feed = Feed(connection, held)
    with terminal_progress.showing_progress(
        lambda: f"{len(cluster.nodes):,} nodes, {len(cluster.pods):,} pods"
    ):
        await feed.load()
        cluster.server_version = await read_minor_version(connection)
        if notice := source.apply_installation(cluster, NoInstalledPolicy):
            complain(notice)
        await feed.load_new_kinds()
        await feed.settle()

    async def follow_policy() -> None:
        store = cluster.stores[Kind.CONFIG_MAP]
        applied = store.revision
        while True:
            await asyncio.sleep(FOLLOW_SECONDS)
            if applied != store.revision:
                applied, held.policy_fault = store.revision, None
                try:
                    source.apply_installation(cluster, NoInstalledPolicy)
                except InputError as error:
                    held.policy_fault = str(error)
                cluster.generation += 1

    versions = follow_minor_version(connection, partial(setattr, cluster, "server_version"))
    await run_together(feed.run(), versions, follow_policy(), serve(held))


def flags_of(source: Source) -> list[str]:
    given = [
        ("--kubeconfig", source.kubeconfig),
        ("--context", source.context),
        *(("--snapshot", each) for each in source.snapshot or ()),
        ("--policy", source.policy),
        ("--scheduler-config", source.scheduler_config),
    ]
    return [str(word) for flag in given if flag[1] is not None for word in flag]


class _HeldSource(Source):
    def __init__(self, source: Source, held: HeldCluster) -> None:
        vars(self).update(vars(source))
        self._held = held

    def check_standard_input(self, manifests: list[Path] | None = None) -> None:
        """The source's own files were read at the start."""

    def load(
        self,
        kinds: Iterable[Kind] = (),
        *,
        without_berth: type[Policy] = StockPolicy,
        clock: Callable[[], float] = time.monotonic,
    ) -> Cluster:
        return self._held.answering(without_berth)


def command_runner(
    app: typer.Typer, source: Source, held: HeldCluster
) -> Callable[[Sequence[str], bytes, Progress], Answer]:
    """The function that this returns takes over its process, so it is only for a question's own."""
    berth = typer.main.get_command(app)

    def run(arguments: Sequence[str], standard_input: bytes, progress: Progress) -> Answer:
        flags.held_source.set(_HeldSource(source, held))
        terminal_progress.shown_elsewhere.set(partial(setattr, progress, "describe"))
        sys.stdin = io.TextIOWrapper(io.BytesIO(standard_input))
        out, notes = io.TextIOWrapper(html := io.BytesIO()), io.StringIO()
        command, *rest = arguments
        with redirect_stdout(out), redirect_stderr(notes):
            try:
                berth.main([command, "-o", "html", *rest], "berth")
            except SystemExit:
                if not html.getvalue():
                    raise InputError(notes.getvalue().rpartition("Error: ")[2].strip()) from None
        return Answer(html.getvalue().decode(), notes.getvalue())

    return run
