"""Admission plugins that no object of the cluster shows, named where they would change an answer."""

from extender.model.constraints import Toleration
from extender.model.pod import Pod
from extender.model.resources import is_extended
from extender.scheduling.changes import with_constraints
from extender.scheduling.evaluator import evaluate
from extender.state.cluster import Cluster

_NAMED_NODES = 5


def hidden_admission_notes(cluster: Cluster, template: Pod) -> list[str]:
    """ExtendedResourceToleration lets a pod tolerate the taint of each extended resource that it requests."""
    resources = filter(is_extended, template.footprint.requests)
    if not (added := tuple(Toleration(name, "Exists", effect="NoSchedule") for name in resources)):
        return []
    tolerant = with_constraints(template, tolerations=template.constraints.tolerations + added)
    admitted = evaluate(cluster, tolerant).passing
    if not (gained := sorted(set(admitted) - set(evaluate(cluster, template).passing))):
        return []
    more = f" and {len(gained) - _NAMED_NODES:,} more" if len(gained) > _NAMED_NODES else ""
    return [
        f"It fits on {', '.join(gained[:_NAMED_NODES])}{more} if the API server runs the admission plugin "
        "ExtendedResourceToleration, which the cluster's objects don't show."
    ]
