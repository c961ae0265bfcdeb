"""`berth control` runs the controllers."""

from pathlib import Path
from typing import Annotated

from typer import Option

from extender.cli.inputs import options
from extender.model.errors import InputError


def control(
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    policy: options.PolicyFile = None,
    scheduler_config: options.SchedulerConfigFile = None,
    gates: Annotated[
        bool, Option("--gates/--no-gates", help="With --policy, ungate the pods that their queues admit.")
    ] = True,
    members: Annotated[
        Path | None,
        Option(
            metavar="KUBECONFIG",
            help="Schedule replicas across clusters: each context in this file is a member.",
        ),
    ] = None,
    member_timeout: Annotated[
        float,
        Option(
            metavar="SECONDS",
            help="How long a member may be unreachable before its replicas are planned elsewhere.",
        ),
    ] = 30,
    metrics_listen: options.MetricsListen = None,
    log_format: options.LogFormat = options.LogStyle.TEXT,
    log_level: options.LogLevel = options.Level.INFO,
) -> None:
    """Run the controllers.

    These are canaries, those that the policy turns on, and with --members, replicas.
    """
    import asyncio
    from functools import partial

    from extender.cli.inputs.source import load_policy, load_scheduler_config
    from extender.controllers.canary.controller import CanaryController
    from extender.controllers.deletion_costs import DeletionCostController
    from extender.controllers.gates import GateController
    from extender.controllers.manager import Manager
    from extender.controllers.reclaim.controller import ReclaimController
    from extender.controllers.replicas.controller import ReplicaController
    from extender.controllers.room.controller import RoomController
    from extender.kube.connection import connect
    from extender.kube.tasks import run_together
    from extender.kube.version import follow_minor_version
    from extender.runtime.logs import configure_logs
    from extender.runtime.probes import probes_app
    from extender.runtime.server import listen, serve_http, until_signalled

    if not 0 < member_timeout < float("inf"):
        raise InputError(f"--member-timeout: expected a positive number of seconds, got {member_timeout:g}")
    configure_logs(log_format, log_level)
    first_policy, config = load_policy(policy), load_scheduler_config(scheduler_config)

    async def run() -> None:
        listeners = [listen(metrics_listen)] if metrics_listen else []
        async with await connect(kubeconfig, context) as connection:
            manager = Manager(connection, first_policy, policy if policy and policy.is_file() else None)
            manager.cluster.scheduler_config = config
            manager.controllers += [CanaryController(manager), DeletionCostController(manager)]
            if policy and gates:
                manager.controllers.append(GateController(manager))
            if policy:
                manager.controllers.append(ReclaimController(manager, lifts_gates=gates))
            manager.controllers.append(RoomController(manager))
            if members:
                replicas = ReplicaController(manager, members, member_timeout)
                manager.controllers += [replicas, *replicas.writers]
            probes = probes_app(manager.registry, manager.not_ready)
            versions = follow_minor_version(connection, partial(setattr, manager.cluster, "server_version"))
            await run_together(
                manager.run(), versions, *(serve_http(probes, listener) for listener in listeners)
            )

    asyncio.run(until_signalled(run()))
