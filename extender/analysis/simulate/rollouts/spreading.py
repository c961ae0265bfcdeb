"""kube-scheduler spreads a release's pods by their controller, which may not exist yet."""

from msgspec.structs import replace

from extender.analysis.simulate.release import Update
from extender.model.constraints import LabelSelector
from extender.model.controllers import ReplicaSet, ReplicaSetSpec, StatefulSet, StatefulSetSpec
from extender.model.kinds import Kind
from extender.model.pod import Pod
from extender.model.shapes import Metadata
from extender.state.cluster import Cluster


def with_controller(cluster: Cluster, update: Update) -> Pod:
    """Adds the object by whose selector kube-scheduler spreads the new pods. Returns their template."""
    template, owner = update.template, update.template.owner
    if owner is None or update.unchanged or not update.selector:
        return template
    if update.kind == "StatefulSet":
        # One that exists has the same selector, and a template that its old pods may still need.
        if template.key not in cluster.stores[Kind.STATEFUL_SET].items:
            metadata = Metadata(name=owner.name, namespace=template.namespace)
            spec = StatefulSetSpec(selector=LabelSelector(update.selector))
            cluster.put_object(Kind.STATEFUL_SET, template.key, StatefulSet(metadata, spec))
    elif update.kind in ("Deployment", "ReplicaSet"):
        revision = {
            key: template.labels[key] for key in ("pod-template-hash",) if update.kind == "Deployment"
        }
        owner = replace(owner, kind="ReplicaSet", name="-".join([owner.name, *revision.values()]))
        metadata = Metadata(name=owner.name, namespace=template.namespace)
        replica_set = ReplicaSet(metadata, ReplicaSetSpec(selector=LabelSelector(update.selector | revision)))
        cluster.put_object(Kind.REPLICA_SET, replica_set.key, replica_set)
    return replace(template, owner=owner)
