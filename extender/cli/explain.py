"""`berth explain`"""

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


def explain(
    pod: PodName = None,
    filename: Manifest = None,
    namespace: Namespace = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    snapshot: Snapshot = None,
    policy: PolicyFile = None,
    output: Output = Format.TABLE,
) -> None:
    """Say why a pod is Pending, or whether a manifest would schedule."""
    from extender.analysis import explain as placement
    from extender.cli.source import Source
    from extender.cli.subject import load_subjects, print_answers
    from extender.cli.views.explanation import explanation_data, print_explanation

    source = Source(kubeconfig, context, snapshot, policy)
    cluster, namespaces, workloads = load_subjects(source, pod, filename, namespace)
    answers = [(each, placement.explain(cluster, each.pod, namespaces)) for each in workloads]
    if output != Format.TABLE:
        print_answers([explanation_data(*answer) for answer in answers], output)
        return
    for index, answer in enumerate(answers):
        if index:
            print("\n")
        print_explanation(*answer)
