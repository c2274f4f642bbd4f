"""Notices requests whose replies Assay cannot read, so that they do not pass for no model call."""

from collections.abc import Awaitable
from contextlib import suppress
from functools import wraps
from time import perf_counter
from typing import Any

from msgspec.structs import replace

from assay.core.jsonform import decode
from assay.core.lazy import late_pattern
from assay.core.spans import FUNCTION, UNREAD, Span, Usage
from assay.tracing.capture import (
    Capture,
    Inside,
    ModelCall,
    Step,
    claim_model_call,
    current_capture,
    step_var,
)
from assay.tracing.threads import Function, Patch

_MODEL_PATH = late_pattern(r"(/chat/completions|/v1/responses|/v1/messages)$|/models?/.")
_FREE_PATHS = ("/moderations", "/messages/count_tokens", "/responses/input_tokens")
"""They name a model, and neither use its tokens nor leave anything at the provider."""


class UnreadCall(ModelCall):
    """A model call of which only the reply's status is known."""

    __slots__ = ("_request",)

    def __init__(self, capture: Capture, host: str, path: str, body: Any) -> None:
        self._request = (host, path, body)
        earlier = [step for step in capture.steps or () if isinstance(step, UnreadCall)]
        super().__init__(capture, host, None, None, None)
        self.open_requests = 1
        for call in earlier:
            if call.usage and call.status == "error" and call._request == self._request:
                self.supersede(call)

    def send(self, send: Function, *args: Any, **kwargs: Any) -> Any:
        with Inside(self):
            return self._note(send(*args, **kwargs))

    async def wait_for(self, response: Awaitable[Any]) -> Any:
        with Inside(self):
            return self._note(await response)

    def _note(self, response: Any) -> Any:
        self.replied(getattr(response, "status_code", None) or response.status)
        return response

    def replied(self, status: int) -> None:
        from assay.core.failures import is_outage_status

        self.open_requests -= 1
        self.end = perf_counter()
        if status < 300:
            self.usage = self.usage and Usage(calls=1, unpriced=1)
        else:
            self.status, self.error = "error", f"{self.name} answered HTTP {status}."
            self.unanswered = is_outage_status(status)

    def fail(self, error: BaseException) -> None:
        from assay.core.failures import never_connected

        if isinstance(status := getattr(error, "status", None), int) and status >= 400:
            self.replied(status)  # aiohttp can be told to raise these.
            return
        super().fail(error)
        # The error's own text may hold the query, and so a key.
        self.error = f"{self.name} did not answer: {type(error).__name__}."
        self.unanswered = True
        self.open_requests -= never_connected(error)

    def span(self, op_id: str, parent: Span | None) -> Span | None:
        span = super().span(op_id, parent)
        return span and replace(span, source=UNREAD)


def note_unread(host: str, path: str, body: Any = None) -> UnreadCall | None:
    """A POST is a model call if its path or its body says so, and may be one otherwise."""
    if _is_noted():
        return None
    if is_free(path):
        if (step := Step.enclosing()) is not None:
            step.note_free_request()
        return None
    if (capture := current_capture()) is not None:
        capture.unread = host
    path = path.partition("?")[0]
    if (_MODEL_PATH.search(path) or _names_model(body)) and (capture := claim_model_call()):
        return UnreadCall(capture, host, path, body)
    return None


def is_free(path: str) -> bool:
    return path.partition("?")[0].endswith(_FREE_PATHS)


def _is_noted() -> bool:
    """Whether the request belongs to a call that is already in a trace."""
    outer = step_var.get()
    return isinstance(outer, ModelCall) and outer.provider != FUNCTION


def _names_model(body: Any) -> bool:
    if isinstance(body, str):
        body = body.encode(errors="replace")
    if isinstance(body, bytes) and b'"model"' in body:
        with suppress(ValueError, RecursionError):
            return _names_model(fields) if isinstance(fields := decode(body), dict) else False
        return b'form-data; name="model"' in body
    return isinstance(body, dict) and isinstance(body.get("model"), str)


def follow_http_client(module: Any, patch: Patch) -> None:
    """For code that uses it directly. Only the path is seen, and the call is taken as answered."""

    def wrap(putrequest: Function) -> Function:
        @wraps(putrequest)
        def noted(connection: Any, method: str, url: str, *args: Any, **kwargs: Any) -> Any:
            if method == "POST" and (call := note_unread(connection.host, url)):
                call.replied(200)
            return putrequest(connection, method, url, *args, **kwargs)

        return noted

    patch(module.HTTPConnection, "putrequest", wrap)


def follow_urllib(module: Any, patch: Patch) -> None:
    def wrap(do_open: Function) -> Function:
        @wraps(do_open)
        def noted(handler: Any, http_class: Any, req: Any, **options: Any) -> Any:
            host = req.origin_req_host
            if req.get_method() == "POST" and (call := note_unread(host, req.selector, req.data)):
                return call.send(do_open, handler, http_class, req, **options)
            return do_open(handler, http_class, req, **options)

        return noted

    patch(module.AbstractHTTPHandler, "do_open", wrap)


def follow_urllib3(module: Any, patch: Patch) -> None:
    """requests and boto3 send through it."""

    def wrap(urlopen: Function) -> Function:
        @wraps(urlopen)
        def noted(pool: Any, method: str, url: str, body: Any = None, *args: Any, **kw: Any) -> Any:
            if method == "POST" and (call := note_unread(pool.host, url, body)):
                return call.send(urlopen, pool, method, url, body, *args, **kw)
            return urlopen(pool, method, url, body, *args, **kw)

        return noted

    patch(module.HTTPConnectionPool, "urlopen", wrap)


def follow_aiohttp(module: Any, patch: Patch) -> None:
    def wrap(request: Function) -> Function:
        async def post(session: Any, url: Any, options: dict[str, Any]) -> Any:
            call, body = None, options.get("json") or options.get("data")
            with suppress(ValueError):  # aiohttp has its own error for a bad address.
                whole = session._build_url(url)
                call = note_unread(whole.host or "", whole.path, body)
            response = request(session, "POST", url, **options)
            return await (call.wait_for(response) if call else response)

        @wraps(request)
        def noted(session: Any, method: str, str_or_url: Any, **options: Any) -> Any:
            if method.upper() == "POST" and not _is_noted():
                return post(session, str_or_url, options)
            return request(session, method, str_or_url, **options)

        return noted

    patch(module.ClientSession, "_request", wrap)
