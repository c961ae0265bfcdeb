"""`berth control`: the controllers, under one Lease."""

from pathlib import Path
from typing import Annotated

from typer import Option

from extender.cli.options import Context, Kubeconfig, Level, LogFormat, LogLevel, LogStyle
from extender.model.errors import InputError

LEASE_NAME = "berth-control"
HOME_NAMESPACE = "berth-system"


def control(
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    members: Annotated[
        Path | None,
        Option(
            "--members",
            metavar="KUBECONFIG",
            help="Schedule replicas across clusters: each context in this file is a member.",
        ),
    ] = None,
    member_timeout: Annotated[
        float,
        Option(
            "--member-timeout",
            metavar="SECONDS",
            help="How long a member may be unreachable before its replicas are planned elsewhere.",
        ),
    ] = 30,
    metrics_listen: Annotated[
        str | None,
        Option("--metrics-listen", metavar="HOST:PORT", help="Serve /healthz, /readyz and /metrics here."),
    ] = None,
    log_format: LogFormat = LogStyle.TEXT,
    log_level: LogLevel = Level.INFO,
) -> None:
    """Run the controllers: canaries, and with --members, replicas across clusters."""
    import asyncio

    from extender.runtime.logs import configure_logs
    from extender.runtime.server import until_signalled

    if not 0 < member_timeout < float("inf"):
        raise InputError(f"--member-timeout: expected a positive number of seconds, got {member_timeout:g}")
    configure_logs(log_format, log_level)
    asyncio.run(until_signalled(_run(kubeconfig, context, members, member_timeout, metrics_listen)))


async def _run(
    kubeconfig: Path | None,
    context: str | None,
    members: Path | None,
    member_timeout: float,
    metrics_listen: str | None,
) -> None:
    from prometheus_client import CollectorRegistry, ProcessCollector

    from extender.config.policy import Policy
    from extender.controllers.canary.controller import CanaryController
    from extender.controllers.replicas.controller import ReplicaController
    from extender.kube.connection import connect
    from extender.kube.lease import Lease
    from extender.kube.reconcile import Controller, run_controllers
    from extender.kube.tasks import run_together
    from extender.runtime.probes import probes_app
    from extender.runtime.server import listen, serve_http
    from extender.state.cluster import Cluster

    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    listeners = [listen(metrics_listen)] if metrics_listen else []
    async with await connect(kubeconfig, context) as host:
        # A run from a workstation must contend for the same Lease as the installed one.
        namespaces = [HOME_NAMESPACE, "default"] if host.namespace == "default" else [host.namespace]
        lease = Lease(host, namespaces, LEASE_NAME)
        canaries = CanaryController(host, Cluster(Policy()), registry, lambda: lease.held)
        controllers: list[Controller] = [canaries]
        if members:
            replicas = ReplicaController(host, members, member_timeout, registry)
            controllers += [replicas, *replicas.writers]

        def not_ready() -> str | None:
            waiting = [controller.name for controller in controllers if not controller.synced]
            return f"not yet synced: {', '.join(waiting)}" if waiting else None

        await run_together(
            run_controllers(controllers, lease, registry),
            *(serve_http(probes_app(registry, not_ready), listener) for listener in listeners),
        )
