"""A DaemonSet's pods on each node. Nearly every node has one, which is kept without a tuple of its own."""

from collections.abc import Iterator, Mapping

from extender.model.pod import Pod


class PodsByNode(Mapping[str, tuple[Pod, ...]]):
    def __init__(self) -> None:
        self._pods: dict[str, Pod | tuple[Pod, ...]] = {}

    def __getitem__(self, node: str) -> tuple[Pod, ...]:
        found = self._pods[node]
        return found if isinstance(found, tuple) else (found,)

    def __contains__(self, node: object) -> bool:
        return node in self._pods

    def __iter__(self) -> Iterator[str]:
        return iter(self._pods)

    def __len__(self) -> int:
        return len(self._pods)

    def get(self, node: str, default: tuple[Pod, ...] = ()) -> tuple[Pod, ...]:  # type: ignore[override]
        found = self._pods.get(node, default)
        return found if isinstance(found, tuple) else (found,)

    def count(self, pod: Pod, node: str, sign: int) -> None:
        found = self._pods.pop(node, ())
        pods = list(found) if isinstance(found, tuple) else [found]
        (pods.append if sign > 0 else pods.remove)(pod)
        if len(pods) == 1:
            self._pods[node] = pods[0]
        elif pods:
            # Undoing a fork adds pods back in another order, which must not show in any answer.
            self._pods[node] = tuple(sorted(pods, key=lambda each: each.name))
