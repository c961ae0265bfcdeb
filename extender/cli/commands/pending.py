"""`berth pending`"""

from typing import Annotated

import typer

from extender.cli.inputs import options

_Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="Show every group, and its pods.")]
_AllNamespaces = Annotated[
    bool, typer.Option("--all-namespaces", "-A", help="Every namespace, even with -n, as in kubectl.")
]


def pending(
    source: options.ClusterSource,
    namespace: options.OnlyNamespace = None,
    all_namespaces: _AllNamespaces = False,
    verbose: _Verbose = False,
    allow_unchecked: options.AllowUnchecked = False,
    output: options.Output = options.Format.TABLE,
) -> None:
    """List every pod that waits for a node or was never created, with the cause and a remedy."""
    from extender.analysis.explain import pending as analysis
    from extender.analysis.explain.never_created import never_created
    from extender.analysis.explain.templates import OWNER_KINDS
    from extender.analysis.unchecked import about_contents
    from extender.cli.output import print_data
    from extender.cli.verdict import conclude
    from extender.cli.views.basis import print_basis
    from extender.cli.views.pending import print_pending
    from extender.model.kinds import ANSWER_KINDS
    from extender.reports.basis import basis_data
    from extender.reports.pending import pending_data

    namespace = None if all_namespaces else namespace
    cluster = source.load((*ANSWER_KINDS, *OWNER_KINDS))
    groups = analysis.pending(cluster, namespace or None)
    refused = never_created(cluster, namespace or None)
    unchecked = list(about_contents(cluster))
    if output == options.Format.TABLE:
        print_pending(cluster, groups, refused, namespace, verbose=verbose)
        print_basis(cluster, unchecked)
    else:
        print_data(pending_data(groups, refused) | basis_data(cluster, unchecked), output)
    conclude(unchecked, allow_unchecked=allow_unchecked)
