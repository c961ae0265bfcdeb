"""Claims, volumes and the objects that say where they can be used."""

from extender.model.shapes import ApiObject


class PersistentVolumeClaim(ApiObject):
    @property
    def is_bound(self) -> bool:
        return self.metadata.annotations is not None and self.metadata.annotations.bind_completed is not None

    @property
    def selected_node(self) -> str | None:
        """The node that kube-scheduler chose for a claim that waited for its first consumer."""
        return self.metadata.annotations.selected_node if self.metadata.annotations else None
