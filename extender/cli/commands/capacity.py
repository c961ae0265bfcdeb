"""`berth capacity`"""

from extender.cli.inputs import options


def capacity(
    source: options.ClusterSource,
    pod: options.PodName = None,
    filename: options.Manifest = None,
    namespace: options.Namespace = None,
    allow_unchecked: options.AllowUnchecked = False,
    output: options.Output = options.Format.TABLE,
) -> None:
    """Count how many more replicas fit, and say what runs out first."""
    from extender.analysis import capacity as placement
    from extender.analysis.unchecked import about_pods
    from extender.cli.inputs.subject import load_subjects
    from extender.cli.verdict import conclude
    from extender.cli.views.capacity import print_capacity
    from extender.cli.views.subject import print_answers
    from extender.reports.capacity import capacity_data

    cluster, workloads, unread = load_subjects(source, pod, filename, namespace)
    answers = [
        (each, placement.capacity(cluster, each.pod), unread + about_pods(cluster, [each.pod]))
        for each in workloads
    ]
    print_answers(cluster, answers, output, capacity_data, print_capacity)
    unchecked = [each for _, answer, found in answers if answer.replicas for each in found]
    conclude(unchecked, allow_unchecked=allow_unchecked)
