"""`berth report`"""

from extender.cli.inputs import options


def report(source: options.ClusterSource, demo: options.Demo = False) -> None:
    """Write the cluster, what waits, the queues and the audit as one HTML file, to standard output."""
    from contextlib import ExitStack

    from extender.cli.inputs.held import load_held
    from extender.cli.inputs.sample import sample_files
    from extender.cli.views.html import print_html
    from extender.web.documents import cluster_report

    with ExitStack() as stack:
        if demo:
            source, _ = stack.enter_context(sample_files(source))
        print_html(cluster_report(load_held(source)))
