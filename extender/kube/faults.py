"""Keeps a fault in the work on one object from stopping the work on the others."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

log = logging.getLogger(__name__)


@contextmanager
def logging_failure(action: str) -> Iterator[None]:
    """Logs an exception and goes on after the block. `action` completes the words "could not"."""
    try:
        yield
    except Exception:
        log.exception("could not %.400s", action)
