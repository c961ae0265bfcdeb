"""Turns whatever went wrong with a request into one line."""

import os
import ssl
from http.client import responses

import aiohttp
import orjson

from extender.config.validation import Section
from extender.model.errors import BerthError

LONGEST_DETAIL = 400
# These causes say more than the Status's own reason, so they take its place.
_TELLING_CAUSES = ("ResourceVersionTooLarge", "DisruptionBudget")


class ApiError(BerthError):
    """A request that failed. `status` is the HTTP status, or 0 when no whole answer came."""

    def __init__(self, message: str, status: int = 0, *, reason: str = "", retry_after: float = 0.0) -> None:
        super().__init__(message)
        self.status = status
        self.reason = reason  # This is the API server's word, such as AlreadyExists.
        self.retry_after = retry_after
        # This attempt, or an earlier one at the same request, may have been carried out.
        self.may_have_applied = status == 0 or status >= 500

    @property
    def is_budget(self) -> bool:
        """Whether a disruption budget refused an eviction. Any other 429 comes from a busy server."""
        return self.status == 429 and self.reason == "DisruptionBudget"


class Disconnected(ApiError):
    """The connection could not be made, or was cut."""


class CutShort(Disconnected):
    """A part of the reply has been used, so only the caller can start again."""


class Timeout(ApiError):
    """The server said nothing for too long."""


class _Details(Section, extra="ignore"):
    causes: list[dict[str, object]] = []
    retry_after_seconds: int = 0


class _Status(Section, extra="ignore"):
    code: int = 500
    message: str = ""
    reason: str = ""
    details: _Details = _Details()


def one_line(text: str, longest: int = LONGEST_DETAIL) -> str:
    """At most `longest` characters, none of which can break a line or control a terminal."""
    line = " ".join("".join(c if c.isprintable() else " " for c in text[:longest]).split())
    return f"{line[: longest - 3]}..." if len(text) > longest else line


def refusal(action: str, body: bytes, status: int | None = None, retry_after: str = "") -> ApiError:
    """Reads an error reply. Without `status`, it reads the object of a watch's ERROR event."""
    try:
        answer = _Status.model_validate(orjson.loads(body))
    except ValueError:
        # A proxy's error page may repeat the request's headers, so it is never shown.
        answer = _Status()
    status = status or answer.code
    detail = one_line(answer.message) or responses.get(status, "unknown error")
    if status == 401:
        detail = "the API server did not accept the credentials"
    causes = [cause.get("reason") for cause in answer.details.causes]
    asked = float(retry_after) if retry_after.isdecimal() else answer.details.retry_after_seconds
    return ApiError(
        f"cannot {action}: {detail} (HTTP {status})",
        status,
        reason=next((cause for cause in _TELLING_CAUSES if cause in causes), answer.reason),
        retry_after=max(asked, 0),
    )


def no_answer(action: str, server: str, error: Exception) -> ApiError:
    if isinstance(error, TimeoutError):
        return Timeout(f"cannot {action}: {server} did not answer in time")
    lasting = isinstance(error, (aiohttp.ClientSSLError, aiohttp.ClientResponseError))
    failure = (ApiError if lasting else Disconnected)(
        f"cannot {action}: no answer from {server}: {_cause(error)}"
    )
    failure.may_have_applied = not isinstance(error, aiohttp.ClientConnectorError)
    return failure


def _cause(error: Exception) -> str:
    # aiohttp's own texts can hold the request's headers or a proxy's password.
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        why = getattr(error.certificate_error, "verify_message", "")
        return f"its certificate is not trusted ({why})"
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"the proxy answered HTTP {error.status}"
    if isinstance(error, aiohttp.ClientProxyConnectionError):
        return f"the proxy {error.host}:{error.port} is unreachable"
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return "its name does not resolve"
    if isinstance(error, aiohttp.ClientConnectorError):
        return _cause(error.os_error)
    if isinstance(error, aiohttp.ClientResponseError):
        return "the reply is not valid HTTP"
    for suspect in (error, error.__cause__):
        if isinstance(suspect, ssl.SSLError):
            return f"TLS failed ({getattr(suspect, 'reason', None) or 'no reason given'})"
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno).lower()
    return "the connection was cut"
