"""Reading a user's file, pipe or standard input."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from io import BytesIO
from pathlib import Path

from extender.model.errors import InputError

STANDARD_INPUT = Path("-")
MAX_BYTES = 256 << 20
_SUFFIXES = (".json", ".yaml", ".yml")


def name_of(path: Path) -> str:
    return "standard input" if path == STANDARD_INPUT else str(path)


def files_in(paths: Iterable[Path], *, subfolders: bool = False) -> Iterator[Path]:
    """Yields each file once. As with `kubectl -f`, a folder stands for its JSON and YAML files."""
    for path in dict.fromkeys(paths):
        if path == STANDARD_INPUT or not path.is_dir():
            yield path
            continue
        inside = [*path.iterdir(), *(path.glob("*/*") if subfolders else ())]
        if not (files := sorted(each for each in inside if each.suffix in _SUFFIXES and each.is_file())):
            raise InputError(f"{path}: the folder holds no .json, .yaml or .yml file")
        yield from files


def read_file(path: Path, limit: int = MAX_BYTES) -> bytes:
    if path == STANDARD_INPUT and sys.stdin is None:
        raise InputError("standard input is closed")
    content = BytesIO()
    try:
        with nullcontext(sys.stdin.buffer) if path == STANDARD_INPUT else path.open("rb") as stream:
            while content.write(stream.read(1 << 20)):
                if content.tell() > limit or (path.is_file() and path.stat().st_size > limit):
                    raise InputError(f"{name_of(path)}: larger than the limit of {limit >> 20} MiB")
    except OSError as error:
        raise InputError(f"{name_of(path)}: {error.strerror or error}") from None
    return content.getvalue()
