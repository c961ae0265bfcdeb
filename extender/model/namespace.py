"""A namespace, whose labels pod affinity may select by."""

from extender.model.constraints import Labels
from extender.model.shapes import ApiObject

NAME_LABEL = "kubernetes.io/metadata.name"

NamespaceLabels = dict[str, Labels]


class Namespace(ApiObject):
    @property
    def labels(self) -> Labels:
        return (self.metadata.labels or {}) | {NAME_LABEL: self.key}
