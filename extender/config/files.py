"""Reading a user's file, pipe or standard input."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from io import BytesIO
from pathlib import Path

from extender.model.errors import InputError

STANDARD_INPUT = Path("-")
MAX_BYTES = 256 << 20
CHUNK_BYTES = 256 << 10
_SUFFIXES = (".json", ".yaml", ".yml")


def name_of(path: Path) -> str:
    return "standard input" if path == STANDARD_INPUT else str(path)


def files_in(paths: Iterable[Path], *, subfolders: bool = False, recursive: bool = False) -> Iterator[Path]:
    """Yields each file once. As with `kubectl -f`, a folder stands for its JSON and YAML files."""
    for path in dict.fromkeys(paths):
        if path == STANDARD_INPUT or not path.is_dir():
            yield path
            continue
        deeper = path.glob("*/**/*") if recursive else path.glob("*/*") if subfolders else ()
        inside = [*path.iterdir(), *deeper]
        if not (files := sorted(each for each in inside if each.suffix in _SUFFIXES and each.is_file())):
            raise InputError(f"{path}: the folder holds no .json, .yaml or .yml file")
        yield from files


def read_file(path: Path) -> bytes:
    return joined(read_chunks(path, MAX_BYTES))


def joined(chunks: Iterable[bytes]) -> bytes:
    """This needs half the memory of `bytes.join`, which holds every chunk until the end."""
    content = BytesIO()
    content.writelines(chunks)
    return content.getvalue()


def read_chunks(path: Path, limit: int) -> Iterator[bytes]:
    """A file that is too large is refused at once, and a pipe when it passes the limit."""
    if path == STANDARD_INPUT and sys.stdin is None:
        raise InputError("standard input is closed")
    try:
        with nullcontext(sys.stdin.buffer) if path == STANDARD_INPUT else path.open("rb") as stream:
            check_size(0 if path == STANDARD_INPUT else path.stat().st_size, limit, name_of(path))
            size = 0
            while chunk := stream.read(CHUNK_BYTES):
                check_size(size := size + len(chunk), limit, name_of(path))
                yield chunk
    except OSError as error:
        raise InputError(f"{name_of(path)}: {error.strerror or error}") from None


def check_size(size: int, limit: int, source: str) -> None:
    if size > limit:
        raise InputError(f"{source}: larger than the limit of {limit >> 20} MiB")
