"""Raises MemoryError a little before the address space runs out.

When the last of it goes, orjson crashes and Python can no longer report the error in one line.
"""

import mmap
from itertools import cycle

HEADROOM_BYTES = 16 << 20
# orjson takes twelve bytes of working space for each byte of text, and the objects take about as much.
_BYTES_PER_JSON_BYTE = 24

_turns = cycle(range(512))


def has_room(size: int = 0) -> bool:
    try:
        # A mapping that can't be touched takes no memory, but it counts against the process's limit.
        mmap.mmap(-1, size + HEADROOM_BYTES, mmap.MAP_PRIVATE, prot=0).close()
    except (OSError, MemoryError):
        return False
    return True


def keep_headroom() -> None:
    """Call this for each small thing that is built from a file. It checks only now and then."""
    if next(_turns) == 0 and not has_room():
        raise MemoryError


def need_room_to_parse(json_bytes: int) -> None:
    if json_bytes > HEADROOM_BYTES // 100 and not has_room(json_bytes * _BYTES_PER_JSON_BYTE):
        raise MemoryError
