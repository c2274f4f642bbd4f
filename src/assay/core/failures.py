"""Turns an exception from users' code into what a record keeps of it."""

import errno
import socket
import traceback
from collections.abc import Callable, Iterator

from assay.core.errors import AssayError, InfrastructureError
from assay.core.redaction import redact
from assay.core.sources import is_project_file, portable_path

MAX_MESSAGE = 4000

# HTTP clients that do not derive from ConnectionError, known by name so that none is imported.
_CONNECTION_ERRORS = frozenset(
    {
        "APIConnectionError",
        "ClientConnectionError",
        "ConnectTimeout",
        "ConnectionError",
        "EndpointConnectionError",
        "NetworkError",
        "RemoteProtocolError",
    }
)
_CONNECTING_ERRORS = frozenset(
    {
        "ClientConnectorError",
        "ConnectError",
        "ConnectTimeout",
        "ConnectTimeoutError",
        "ConnectionTimeoutError",
        "PoolTimeout",
        "URLError",
    }
)
_UNREACHABLE = frozenset({errno.ENETDOWN, errno.ENETUNREACH, errno.EHOSTUNREACH})


def message_of(value: object, form: Callable[[object], str] = str) -> str:
    """The text of one of users' objects, fit to be stored. It is empty if making it fails."""
    try:
        text = redact(form(value))
    except Exception:
        return ""
    return text if len(text) <= MAX_MESSAGE else text[:MAX_MESSAGE] + "…"


def describe_failure(error: BaseException) -> str:
    """The exception's type and text, and the line of users' code that it came from."""
    text = message_of(error)
    if isinstance(error, AssayError):
        return text
    text = f"{type(error).__name__}: {text}" if text else type(error).__name__
    place = blamed_line(error)
    return f"{text} ({place})" if place else text


def blamed_line(error: BaseException) -> str | None:
    """`file:line` of the innermost frame that belongs to the project."""
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        if is_project_file(frame.f_code.co_filename):
            return f"{portable_path(frame.f_code.co_filename)}:{line}"
    return None


def is_infrastructure(error: BaseException) -> bool:
    """Whether a connection or a provider failed, whichever client the application uses."""
    try:
        return any(map(_is_outage, _causes(error)))
    except Exception:  # An exception's attributes are users' code too.
        return False


def never_connected(error: BaseException) -> bool:
    """Whether an HTTP client failed before its request was delivered."""
    kinds = (kind for cause in _causes(error) for kind in type(cause).__mro__)
    return any(kind.__name__ in _CONNECTING_ERRORS for kind in kinds)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(10):
        if error is None:
            return
        yield error
        error = error.exceptions[0] if isinstance(error, BaseExceptionGroup) else error.__cause__


def _is_outage(error: BaseException) -> bool:
    if isinstance(error, InfrastructureError | socket.gaierror):
        return True
    if any(kind.__name__ in _CONNECTION_ERRORS for kind in type(error).__mro__):
        return True
    if isinstance(error, OSError):
        # urllib keeps the cause in `reason`.
        reason = getattr(error, "reason", None)
        if error.errno in _UNREACHABLE or (isinstance(reason, OSError) and _is_outage(reason)):
            return True
    holders = (error, getattr(error, "response", None))
    statuses = (getattr(held, name, None) for held in holders for name in ("status_code", "status"))
    return any(isinstance(status, int) and is_outage_status(status) for status in statuses)


def is_outage_status(status: int) -> bool:
    return status in (401, 403, 408, 429) or 500 <= status < 600
