from collections.abc import Mapping
from typing import Final, Self, final

from extender_core.ports import HostPort

def limit_column(resource: str) -> str: ...

@final
class Footprint:
    def __new__(
        cls,
        requests: Mapping[str, int],
        limits: Mapping[str, int],
        ports: tuple[HostPort, ...] = (),
        corrections: Mapping[str, int] | None = None,
    ) -> Self: ...
    requests: Final[Mapping[str, int]]
    limits: Final[Mapping[str, int]]
    ports: Final[tuple[HostPort, ...]]
    corrections: Final[Mapping[str, int]]
    def by_column(self) -> dict[str, int]: ...
