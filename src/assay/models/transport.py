"""Requests to an endpoint: which failures are whose, and which are tried again."""

import re
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from ipaddress import ip_address
from typing import TYPE_CHECKING
from urllib.request import getproxies, proxy_bypass

import aiohttp
from msgspec import Struct
from yarl import URL

from assay.core.errors import ConfigError, InfrastructureError
from assay.core.failures import never_connected
from assay.core.lazy import late_pattern
from assay.core.redaction import MASK, is_secret_name, redact, register_secret
from assay.core.version import __version__
from assay.models.errors import RequestError
from assay.models.errors import describe as describe
from assay.models.pool import Request, Response
from assay.models.session import EndpointState, current_session

if TYPE_CHECKING:
    from tenacity import RetryCallState

    from assay.tracing.capture import ModelCall

FIRST_BACKOFF_SECONDS = 0.5
MAX_BACKOFF_SECONDS = 20.0
RETRY_SECONDS = 120.0
FAULT_RETRIES = 4
DOWN_SECONDS = 60.0

_NO_CREDIT = late_pattern(
    rb"insufficient_quota|credit_balance_exhausted|billing_not_active"
    rb"|_(?:usage|spend)_limit_(?:exceeded|reached)"
)
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")


class Route(Struct, frozen=True, kw_only=True):
    """Where requests go, and how hard to try."""

    url: URL
    label: str
    """Names the endpoint in messages."""
    headers: Mapping[str, str]
    method: str = "POST"
    proxy: str | None = None
    timeout: float | None = None
    max_retries: int | None = None
    repeatable: bool = True
    """Whether a request that may already have been acted on can be sent again."""
    private: tuple[str, ...] = ()
    """Credentials to mask in replies, when they must not be registered for the whole process."""
    concealed: bool = False
    """Whether errors are read by people who should not learn the address."""

    def __repr__(self) -> str:
        return f"<Route {self.label}>"


class _TransientError(Exception):
    """A failure that another attempt may not meet. A `busy` endpoint gets more retries."""

    def __init__(self, message: str, *, busy: bool = False, wait: float = 0.0) -> None:
        super().__init__(message)
        self.busy = busy
        self.wait = wait


async def send(
    route: Route,
    body: bytes | list[bytes] | None,
    endpoint: EndpointState,
    *,
    url: URL | None = None,
    admit: Callable[[], Awaitable[None]] | None = None,
    status_of: Callable[[Response], int] | None = None,
    step: "ModelCall | None" = None,
) -> Response:
    """A successful response, else `InfrastructureError` or `RequestError`.

    `admit` is awaited before each attempt. `status_of` can find a failure inside a 200. `step` is
    told of the attempts that got no reply.
    """
    pool = current_session().pool
    request = Request(
        route.method, url or route.url, route.headers, body, route.proxy, route.timeout
    )

    async def attempt() -> Response:
        if admit is not None:
            await admit()
        if step is not None:
            step.open_requests += 1
        try:
            response = await pool.exchange(request)
        except (aiohttp.ClientError, OSError) as error:
            if step is not None:
                step.open_requests -= never_connected(error)
            raise _connection_failure(route, error) from None
        if step is not None:
            step.open_requests -= 1
        for secret in route.private:
            masked = response.body.replace(secret.encode(), MASK.encode())
            response = Response(response.status, response.headers, masked)
        status = status_of(response) if status_of else response.status
        if not 200 <= status < 300:
            raise _status_failure(route, status, response)
        endpoint.last_success, endpoint.down_until = time.monotonic(), 0.0
        return response

    started = time.monotonic()
    try:
        return await attempt()
    except _TransientError as failure:
        first = failure
    return await _retry(attempt, first, route, endpoint, started)


async def _retry(
    attempt: Callable[[], Awaitable[Response]],
    failure: _TransientError,
    route: Route,
    endpoint: EndpointState,
    started: float,
) -> Response:
    import tenacity  # Here, so that a healthy run pays nothing for it.

    backoff = tenacity.wait_exponential(FIRST_BACKOFF_SECONDS, max=MAX_BACKOFF_SECONDS)
    jitter = tenacity.wait_random(0, FIRST_BACKOFF_SECONDS / 2)
    attempts = faults = 0

    def wait(state: "RetryCallState") -> float:
        return max(failure.wait, backoff(state)) + jitter(state)

    def stop(state: "RetryCallState") -> bool:
        now = time.monotonic()
        if now < endpoint.down_until or now + state.upcoming_sleep > started + RETRY_SECONDS:
            return True
        return faults > FAULT_RETRIES if route.max_retries is None else attempts > route.max_retries

    async def again() -> Response:
        nonlocal failure, attempts, faults
        attempts += 1
        try:
            if attempts == 1:
                raise failure
            return await attempt()
        except _TransientError as latest:
            failure = latest
            faults += not latest.busy
            raise

    retry = tenacity.retry_if_exception_type(_TransientError)
    with suppress(tenacity.RetryError):
        return await tenacity.AsyncRetrying(retry=retry, wait=wait, stop=stop)(again)
    # If every later call waited as long, a dead endpoint would hold the run up for hours.
    if attempts > 1 and endpoint.last_success < started:
        endpoint.down_until = time.monotonic() + DOWN_SECONDS
    asked = f" It asked for a wait of {failure.wait:.0f} s." if failure.wait >= 1 else ""
    tries = f" Gave up after {attempts} attempts." if attempts > 1 else ""
    raise InfrastructureError(f"{failure}{asked}{tries}")


def _connection_failure(route: Route, error: Exception) -> Exception:
    if route.concealed and not isinstance(error, TimeoutError):
        detail = type(error).__name__
    elif isinstance(error, aiohttp.ClientResponseError):
        detail = error.message  # Its full text has the URL, query and all.
    elif isinstance(error, aiohttp.ConnectionTimeoutError):
        detail = "connecting timed out"
    elif isinstance(error, TimeoutError) and route.timeout:
        detail = f"no reply within its timeout of {route.timeout:g} s"
    else:
        detail = str(error) or type(error).__name__
    message = _clean(route, f"The connection to {route.label} failed: {detail}.")
    may_retry = route.repeatable or never_connected(error)
    if isinstance(error, aiohttp.ClientSSLError) or not may_retry:
        return InfrastructureError(message)
    return _TransientError(message)


def _status_failure(route: Route, status: int, response: Response) -> Exception:
    if 300 <= status < 400 and not route.concealed:
        place = response.headers.get("location", "").partition("?")[0]
        advice = "Redirects are not followed; if you trust that address, configure it."
        return RequestError(_clean(route, f"{route.label} redirects to {place}. {advice}"), status)
    sent = status if response.status == 200 else response.status
    message = f"{route.label} answered HTTP {sent}: {describe(response.body)}"
    if status in (401, 403):
        return InfrastructureError(f"{message} Check the credentials.")
    if status == 402:
        return InfrastructureError(message)
    if status not in (408, 429) and status < 500:
        return RequestError(message, status)
    turned_away = status in (408, 429, 503)
    if (
        not (turned_away or route.repeatable)
        or response.headers.get("x-should-retry") == "false"
        or (status == 429 and _NO_CREDIT.search(response.body))
    ):
        return InfrastructureError(message)
    return _TransientError(message, busy=status in (429, 529), wait=_retry_after(response.headers))


def _clean(route: Route, message: str) -> str:
    for secret in route.private:
        message = message.replace(secret, MASK)
    return redact(message)


def _retry_after(headers: Mapping[str, str]) -> float:
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after-ms"]) / 1000)
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after"]))
    with suppress(KeyError, ValueError):
        return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return 0.0


def parse_url(text: str, where: str) -> URL:
    """An HTTP address, with any credentials in it registered as secrets."""
    try:
        url = URL(text)
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise ConfigError(redact(f"{where}: {text!r} is not an http:// or https:// address."))
    register_secret(url.password)
    for name, value in url.query.items():
        if is_secret_name(name):
            register_secret(value)
    return url


def public_form(url: URL) -> str:
    """The address without the parts that can hold credentials."""
    return str(url.with_user(None).with_query(None).with_fragment(None))


def request_headers(url: URL, where: str, *layers: Mapping[str, str]) -> dict[str, str]:
    """The default headers under each of `layers` in turn, checked so that none can split."""
    headers = {"content-type": "application/json", "user-agent": f"assay/{__version__}"}
    for layer in layers:
        for name, value in layer.items():
            if not _HEADER_NAME.fullmatch(name) or _CONTROL.search(value.strip()):
                raise ConfigError(
                    f"{where}: the header {name!r} has a character that HTTP forbids."
                )
            headers[name.lower()] = value.strip()
    if "authorization" in headers and (url.user or url.password):
        raise ConfigError(f"{where} has credentials both in its address and apart. Keep one.")
    return headers


def register_header_secrets(headers: Mapping[str, str]) -> None:
    for name, value in headers.items():
        if is_secret_name(name):
            register_secret(value.strip().rpartition(" ")[2])  # Servers echo it without "Bearer".


def proxy_for(url: URL, configured: str | None, where: str) -> str | None:
    """The configured proxy, else the environment's, which never applies to this machine."""
    if (
        configured is None
        and not is_local(url)
        and not proxy_bypass(url.host_port_subcomponent or "")
    ):
        proxies = getproxies()
        configured = proxies.get(url.scheme) or proxies.get("all")
    if not configured:
        return None
    address = configured if "://" in configured else f"http://{configured}"
    return str(parse_url(address, f"The proxy of {where}"))


def is_local(url: URL) -> bool:
    with suppress(ValueError):
        address = ip_address(url.host or "")
        return address.is_loopback or address.is_unspecified
    return url.host == "localhost"
