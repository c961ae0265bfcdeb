"""`berth capacity`"""

from extender.cli.options import (
    Context,
    Format,
    Kubeconfig,
    Manifest,
    Namespace,
    Output,
    PodName,
    PolicyFile,
    Snapshot,
)


def capacity(
    pod: PodName = None,
    filename: Manifest = None,
    namespace: Namespace = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    snapshot: Snapshot = None,
    policy: PolicyFile = None,
    output: Output = Format.TABLE,
) -> None:
    """Count how many more replicas fit, and say what runs out first."""
    from extender.analysis import capacity as placement
    from extender.cli.source import Source
    from extender.cli.subject import load_subjects, print_answers
    from extender.cli.views.capacity import capacity_data, print_capacity

    source = Source(kubeconfig, context, snapshot, policy)
    cluster, namespaces, workloads = load_subjects(source, pod, filename, namespace)
    answers = [(each, placement.capacity(cluster, each.pod, namespaces=namespaces)) for each in workloads]
    if output != Format.TABLE:
        print_answers([capacity_data(*answer) for answer in answers], output)
        return
    for index, answer in enumerate(answers):
        if index:
            print("\n")
        print_capacity(*answer)
