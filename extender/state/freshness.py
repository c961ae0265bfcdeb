"""Whether the watch keeps up with the pods that kube-scheduler asks about."""

from collections import deque
from collections.abc import Callable

from extender.model.pod import Pod

_SPACING_SECONDS = 0.25
# A hand-made request may carry a version that never comes, which must not keep Berth stale for ever.
_FORGET_SECONDS = 120.0


class Freshness:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._shown = 0  # the pod watch has shown everything up to this version
        self._awaited: deque[tuple[float, int]] = deque()  # when asked, and the version

    def restart_at(self, version: int | None) -> None:
        if version is not None and version < self._shown:
            self._awaited.clear()  # Versions go back only when etcd was restored.
        self._shown = version or 0

    def advance(self, version: int | None) -> None:
        if version is not None and version > self._shown:
            self._shown = version

    def has_shown(self, pod: Pod) -> bool:
        return pod.version is None or pod.version <= self._shown

    def asked_about(self, pod: Pod) -> None:
        if pod.version is not None and pod.version > self._shown:
            now = self._clock()
            if not self._awaited or now - self._awaited[-1][0] >= _SPACING_SECONDS:
                self._awaited.append((now, pod.version))

    def behind_for(self) -> float:
        """Seconds since kube-scheduler asked about the oldest pod that the watch has still not shown."""
        while self._awaited:
            asked_at, version = self._awaited[0]
            age = self._clock() - asked_at
            if version > self._shown and age < _FORGET_SECONDS:
                return age
            self._awaited.popleft()
        return 0.0
