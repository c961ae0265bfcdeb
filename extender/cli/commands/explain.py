"""`berth explain`"""

from functools import partial
from typing import Annotated

import typer

from extender.cli.inputs import options

_Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="Show every reason, with its nodes.")]


def explain(
    source: options.ClusterSource,
    pod: options.PodName = None,
    filename: options.Manifest = None,
    namespace: options.Namespace = None,
    verbose: _Verbose = False,
    allow_unchecked: options.AllowUnchecked = False,
    output: options.Output = options.Format.TABLE,
) -> None:
    """Say why a pod is Pending, or whether a manifest would schedule."""
    from extender.analysis.explain import explanation as placement
    from extender.analysis.unchecked import about_pods
    from extender.cli.inputs.subject import load_subjects
    from extender.cli.verdict import conclude
    from extender.cli.views.explanation import print_explanation
    from extender.cli.views.subject import print_answers
    from extender.reports.explanation import explanation_data

    cluster, workloads, unread = load_subjects(source, pod, filename, namespace)
    explained = [
        placement.explain_named(cluster, each)
        if pod
        else (each, placement.explain(cluster, each.pod, each.replicas, each))
        for each in workloads
    ]
    answers = [(each, answer, unread + about_pods(cluster, [each.pod])) for each, answer in explained]
    print_answers(cluster, answers, output, explanation_data, partial(print_explanation, verbose=verbose))
    unchecked = [each for _, answer, found in answers if answer.fits for each in found]
    conclude(unchecked, allow_unchecked=allow_unchecked)
