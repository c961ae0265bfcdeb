"""A namespace, whose labels pod affinity may select by, and whose annotations admission reads."""

from msgspec import field

from extender.model.constraints import Labels
from extender.model.shapes import Annotations, ApiObject, Metadata

NAME_LABEL = "kubernetes.io/metadata.name"

NamespaceLabels = dict[str, Labels]


class NamespaceAnnotations(Annotations):
    node_selector: str | None = field(default=None, name="scheduler.alpha.kubernetes.io/node-selector")
    openshift_node_selector: str | None = field(default=None, name="openshift.io/node-selector")
    openshift_uid_range: str | None = field(default=None, name="openshift.io/sa.scc.uid-range")
    default_tolerations: str | None = field(
        default=None, name="scheduler.alpha.kubernetes.io/defaultTolerations"
    )


class NamespaceMetadata(Metadata):
    annotations: NamespaceAnnotations | None = None


class Namespace(ApiObject):
    metadata: NamespaceMetadata = NamespaceMetadata()

    @property
    def labels(self) -> Labels:
        return (self.metadata.labels or {}) | {NAME_LABEL: self.key}
