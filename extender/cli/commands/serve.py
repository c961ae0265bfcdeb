"""`berth serve`: the extender."""

from typing import Annotated

from typer import Option

from extender.cli.inputs import options


def serve(
    source: options.ClusterSource,
    listen: Annotated[
        str, Option(metavar="HOST:PORT", help="Where kube-scheduler calls. It has no authentication.")
    ] = "127.0.0.1:8888",
    metrics_listen: options.MetricsListen = None,
    scheduler_name: Annotated[
        str | None, Option(metavar="NAME", help="At start-up, wake only this scheduler's waiting pods.")
    ] = None,
    seed: Annotated[
        int | None, Option(metavar="NUMBER", help="Break ties between nodes the same way in every run.")
    ] = None,
    log_format: options.LogFormat = options.LogStyle.TEXT,
    log_level: options.LogLevel = options.Level.INFO,
) -> None:
    """Answer kube-scheduler's filter, prioritize and preempt calls."""
    import logging
    from contextlib import AsyncExitStack

    import uvloop

    from extender.cli.inputs.source import cluster_from_snapshot, load_policy, load_scheduler_config
    from extender.model.kinds import SCORED_KINDS
    from extender.runtime import server
    from extender.runtime.logs import configure_logs
    from extender.sidecar.sidecar import SIDECAR_KINDS, run_sidecar
    from extender.state.cluster import Cluster

    configure_logs(log_format, log_level)
    policy, snapshot = source.policy, source.snapshot
    rules = load_policy(policy)
    config = load_scheduler_config(source.scheduler_config, server.split_address(listen)[1])
    kinds = (*SIDECAR_KINDS, *(SCORED_KINDS if config else ()))
    cluster = cluster_from_snapshot(snapshot, rules, config) if snapshot else Cluster(rules, kinds=kinds)
    cluster.scheduler_config = config

    async def run() -> None:
        async with AsyncExitStack() as stack:
            connection = None if snapshot else await stack.enter_async_context(await source.connect())
            # The port opens last, because one that accepts but does not answer costs every pod a timeout.
            listener = stack.enter_context(server.listen(listen))
            metrics_listener = stack.enter_context(server.listen(metrics_listen)) if metrics_listen else None
            logging.getLogger(__name__).info("listening on %s; mode is %s", listen, cluster.policy.mode)
            await run_sidecar(
                cluster,
                connection,
                listener,
                metrics_listener=metrics_listener,
                policy_file=policy if policy and policy.is_file() else None,
                scheduler_name=scheduler_name,
                seed=seed,
            )

    uvloop.run(server.until_signalled(run()))
