"""Whether the watches keep up with the pods and nodes that kube-scheduler asks about."""

from collections import deque
from collections.abc import Callable, Container
from dataclasses import dataclass

from extender.model.pod import Pod

_SPACING_SECONDS = 0.25
_FORGET_SECONDS = 120.0


@dataclass(slots=True)
class Awaited:
    """A pod or a node that was in a call, and that the watch has not shown yet."""

    since: float
    subject: Pod | str
    version: int = 0  # The pod watch must reach this.
    # Anyone can make a call, so only an object that the API server has shows that the watch is late.
    confirmed: bool = False


class Freshness:
    def __init__(self, clock: Callable[[], float], nodes: Container[str]) -> None:
        self._clock = clock
        self._nodes = nodes
        self._shown = 0  # The pod watch has shown everything up to this version.
        self._awaited: deque[Awaited] = deque()
        self._asked_at: dict[type, float] = {}

    def restart_at(self, version: int | None) -> None:
        if version is not None and version < self._shown:
            self._awaited.clear()  # Versions go back only when etcd was restored.
        self._shown = version or 0

    def advance(self, version: int | None) -> None:
        if version is not None and version > self._shown:
            self._shown = version

    def has_shown(self, pod: Pod) -> bool:
        return pod.version is None or pod.version <= self._shown

    def asked_about(self, subject: Pod | str) -> None:
        """`subject` is a pod, or a node's name."""
        now = self._clock()
        if now - self._asked_at.get(type(subject), -_SPACING_SECONDS) < _SPACING_SECONDS:
            return
        awaited = Awaited(now, subject, 0 if isinstance(subject, str) else subject.version or 0)
        if self._is_missing(awaited):
            self._asked_at[type(subject)] = now
            self._awaited.append(awaited)

    def awaited(self) -> deque[Awaited]:
        """The oldest comes first."""
        if self._awaited:
            self._awaited = deque(filter(self._is_missing, self._awaited))
        return self._awaited

    def dismiss(self, subject: Pod | str) -> None:
        self._awaited = deque(each for each in self._awaited if each.subject != subject)

    def behind_for(self) -> float:
        """Seconds since kube-scheduler asked about the oldest object that exists and is still not shown."""
        late = (each for each in self._awaited if each.confirmed and self._is_missing(each))
        return next((self._clock() - each.since for each in late), 0.0)

    def _is_missing(self, awaited: Awaited) -> bool:
        if self._clock() - awaited.since >= _FORGET_SECONDS:
            return False
        if isinstance(awaited.subject, str):
            return awaited.subject not in self._nodes
        return awaited.version > self._shown
