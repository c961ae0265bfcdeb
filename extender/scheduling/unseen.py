"""Names the kinds of object that an answer depends on, and that its source lacks."""

from collections.abc import Iterable, Iterator

from extender.model.kinds import Kind
from extender.model.unchecked import Unchecked
from extender.state.cluster import Cluster


def unseen(cluster: Cluster, kinds: Iterable[Kind], question: str) -> Iterator[Unchecked]:
    """`question` follows the words "so it can't tell"."""
    for kind in dict.fromkeys(kinds):
        if not cluster.stores[kind].available:
            plural = kind.served.plural
            yield Unchecked(
                kind.value[:-1] + plural[len(kind.value) - 1 :],
                f"Berth can't see {plural}, so it can't tell {question}. "
                "Use the live cluster or `berth snapshot`, with the right to list them.",
            )
