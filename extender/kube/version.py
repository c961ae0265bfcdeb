"""Which version of Kubernetes the API server runs."""

import asyncio
import logging
import re
from collections.abc import Callable

from extender.kube.connection import ApiError, Connection, Request
from extender.model.decoding import Shape, decoder
from extender.model.errors import InputError
from extender.model.versions import newer_version_warning

# A control plane is upgraded under a running Berth, so the version is read again and again.
REFRESH_SECONDS, RETRY_SECONDS = 60.0, 1.0

log = logging.getLogger(__name__)


class _Version(Shape):
    minor: str = ""  # A provider may add to it, as in "31+".


_decode = decoder(_Version)


async def read_minor_version(connection: Connection) -> int | None:
    """The 34 of 1.34, or None if the server won't say."""
    try:
        version = _decode(await connection.fetch(Request("read the server's version", "GET", "/version")))
    except (ApiError, InputError) as error:
        log.debug("%s", error)
        return None
    digits = re.match(r"[0-9]{1,4}", version.minor)
    return int(digits[0]) if digits else None


async def follow_minor_version(connection: Connection, tell: Callable[[int], None]) -> None:
    known = None
    while True:
        version = await read_minor_version(connection)
        if version is not None and version != known:
            known = version
            tell(version)
            if warning := newer_version_warning(version):
                log.warning("%s", warning)
        await asyncio.sleep(RETRY_SECONDS if version is None else REFRESH_SECONDS)
