"""Which nodes have each container image."""

from extender.model.node import Node


class NodeImages:
    """A set of nodes is a number with one bit for each ledger row, which keeps the index small."""

    def __init__(self) -> None:
        self._rows: dict[str, dict[int, int]] = {}  # by name, and then by the size that the nodes report

    def find(self, name: str) -> tuple[int, int]:
        """The nodes that have an image, and its size.

        Where sizes differ, kube-scheduler keeps the one that it saw first. The commonest is the likeliest.
        """
        if (by_size := self._rows.get(name)) is None:
            return 0, 0
        if len(by_size) == 1:
            [(size, rows)] = by_size.items()
            return rows, size
        rows = 0
        for each in by_size.values():
            rows |= each
        return rows, max(by_size, key=lambda size: (by_size[size].bit_count(), size))

    def swap(self, row: int, old: Node | None, new: Node | None) -> None:
        if (old.images if old else ()) == (new.images if new else ()):
            return
        bit = 1 << row
        for name, size in _sizes(old).items() ^ _sizes(new).items():
            by_size = self._rows.setdefault(name, {})
            if rows := by_size.pop(size, 0) ^ bit:
                by_size[size] = rows
            elif not by_size:
                del self._rows[name]


def _sizes(node: Node | None) -> dict[str, int]:
    return {name: each.size_bytes for each in node.images for name in each.names or ()} if node else {}
