"""`berth pending`"""

from typing import Annotated

import typer

from extender.cli.inputs import options

_Namespace = Annotated[
    str | None, typer.Option("--namespace", "-n", metavar="NAMESPACE", help="Default: every namespace.")
]
_Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="Show every group, and its pods.")]


def pending(
    namespace: _Namespace = None,
    verbose: _Verbose = False,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    snapshot: options.Snapshot = None,
    policy: options.PolicyFile = None,
    scheduler_config: options.SchedulerConfigFile = None,
    output: options.Output = options.Format.TABLE,
) -> None:
    """List every pod that waits for a node, with the cause and a remedy."""
    from extender.analysis.explain import pending as analysis
    from extender.cli.inputs.source import Source
    from extender.cli.output import print_data
    from extender.cli.views.pending import print_pending
    from extender.model.kinds import ANSWER_KINDS
    from extender.reports.pending import pending_data

    cluster = Source(kubeconfig, context, snapshot, policy, scheduler_config=scheduler_config).load(
        ANSWER_KINDS
    )
    groups = analysis.pending(cluster, namespace or None)
    if output == options.Format.TABLE:
        print_pending(cluster, groups, namespace, verbose=verbose)
    else:
        print_data(pending_data(groups), output)
