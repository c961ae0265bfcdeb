"""`berth pending`"""

from typing import Annotated

import typer

from extender.cli.inputs import options

_Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="Show every group, and its pods.")]


def pending(
    source: options.ClusterSource,
    namespace: options.OnlyNamespace = None,
    verbose: _Verbose = False,
    output: options.Output = options.Format.TABLE,
) -> None:
    """List every pod that waits for a node, with the cause and a remedy."""
    from extender.analysis.explain import pending as analysis
    from extender.cli.output import print_data
    from extender.cli.views.pending import print_pending
    from extender.model.kinds import ANSWER_KINDS
    from extender.reports.pending import pending_data

    cluster = source.load(ANSWER_KINDS)
    groups = analysis.pending(cluster, namespace or None)
    if output == options.Format.TABLE:
        print_pending(cluster, groups, namespace, verbose=verbose)
    else:
        print_data(pending_data(groups), output)
