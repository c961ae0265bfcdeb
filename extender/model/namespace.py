"""Namespaces' labels, which pod affinity may select by."""

from extender.model.constraints import Labels
from extender.model.decoding import Json, Shape, decoder
from extender.model.shapes import Metadata

NAME_LABEL = "kubernetes.io/metadata.name"

NamespaceLabels = dict[str, Labels]


class _NamespaceObject(Shape):
    metadata: Metadata = Metadata()


_decode = decoder(_NamespaceObject)


def read_namespace(raw: Json) -> tuple[str, Labels]:
    metadata = _decode(raw).metadata
    name = metadata.name or ""
    return name, (metadata.labels or {}) | {NAME_LABEL: name}
