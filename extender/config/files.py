"""Reading a user's file, pipe or standard input."""

import sys
from pathlib import Path
from typing import BinaryIO

from extender.config.documents import MAX_BYTES
from extender.model.errors import InputError

STANDARD_INPUT = Path("-")
_CHUNK = 16 << 20


def name_of(path: Path) -> str:
    return "standard input" if path == STANDARD_INPUT else str(path)


def read_file(path: Path, limit: int = MAX_BYTES) -> bytes:
    too_large = InputError(f"{name_of(path)}: larger than the limit of {limit >> 20} MiB")
    try:
        if path == STANDARD_INPUT:
            if sys.stdin is None:
                raise InputError("standard input is closed")
            return _read_stream(sys.stdin.buffer, limit, too_large)
        if path.is_file():
            if path.stat().st_size > limit:
                raise too_large
            return path.read_bytes()
        with path.open("rb") as stream:
            return _read_stream(stream, limit, too_large)
    except OSError as error:
        raise InputError(f"{name_of(path)}: {error.strerror or error}") from None


def _read_stream(stream: BinaryIO, limit: int, too_large: InputError) -> bytes:
    chunks = []
    while chunk := stream.read(_CHUNK):
        chunks.append(chunk)
        limit -= len(chunk)
        if limit < 0:
            raise too_large
    return b"".join(chunks)
