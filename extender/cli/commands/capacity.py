"""`berth capacity`"""

from extender.cli.inputs import options


def capacity(
    source: options.ClusterSource,
    pod: options.PodName = None,
    filename: options.Manifest = None,
    namespace: options.Namespace = None,
    output: options.Output = options.Format.TABLE,
) -> None:
    """Count how many more replicas fit, and say what runs out first."""
    from extender.analysis import capacity as placement
    from extender.cli.inputs.subject import load_subjects
    from extender.cli.views.capacity import print_capacity
    from extender.cli.views.subject import print_answers
    from extender.reports.capacity import capacity_data

    cluster, workloads, _ = load_subjects(source, pod, filename, namespace)
    answers = [(each, placement.capacity(cluster, each.pod)) for each in workloads]
    print_answers(answers, output, capacity_data, print_capacity)
