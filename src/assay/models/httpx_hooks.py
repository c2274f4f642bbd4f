"""Sees the model calls that go through httpx and httpx2, which share their interface.

Neither is imported here: each hook is given the module that the application loaded.
"""

from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import suppress
from functools import cache, lru_cache, partial
from time import perf_counter
from typing import Any

from assay.core.importing import only_asked_by_imports
from assay.core.inline_data import LARGE, sharing_large_texts
from assay.core.jsonform import decode, nests_too_deeply, to_json
from assay.models.apis import api_at
from assay.models.envelope import Pairs, may_matter
from assay.models.exchange import Exchange, ModelRequest
from assay.models.httpx_replies import replayed_response
from assay.models.httpx_transports import has_left_its_loop, obstacles, own_trust, runs_own_code
from assay.models.observed_call import ObservedCall
from assay.models.session import current_session
from assay.models.sse import Chunk
from assay.tracing.capture import Capture, Inside, claim_model_call, current_capture, step_var
from assay.tracing.unread import UnreadCall, is_free, note_unread


def send_observed(httpx: Any, send: Any, client: Any, request: Any, **options: Any) -> Any:
    """Sends a POST of a `Client`."""
    if (found := _intercept(httpx, client, request)) is None:
        return send(client, request, **options)
    if isinstance(found, UnreadCall):
        return found.send(send, client, request, **options)
    capture, exchange, prompt = found
    if exchange.answer is None:
        exchange.admit_sync()
    else:
        parts = exchange.parts_of_answer()
        exchange.pace_sync()
    call = ObservedCall(capture, exchange, prompt, id(request))
    tee = httpx.SyncByteStream, _SyncTee
    if exchange.answer is not None:
        response = replayed_response(httpx, client, request, exchange.answer, parts)
        return _follow(httpx, response, call, *tee)
    try:
        with Inside(call):
            response = send(client, request, **options)
    except BaseException as error:
        call.finish(error)
        raise
    return _follow(httpx, response, call, *tee)


async def send_observed_async(
    httpx: Any, send: Any, client: Any, request: Any, **options: Any
) -> Any:
    """Sends a POST of an `AsyncClient`."""
    if (found := _intercept(httpx, client, request)) is None:
        return await send(client, request, **options)
    if isinstance(found, UnreadCall):
        return await found.wait_for(send(client, request, **options))
    capture, exchange, prompt = found
    if exchange.answer is None:
        await exchange.admit()
    else:
        parts = exchange.parts_of_answer()
        await exchange.pace()
    call = ObservedCall(capture, exchange, prompt, id(request))
    tee = httpx.AsyncByteStream, _AsyncTee
    if exchange.answer is not None:
        response = replayed_response(httpx, client, request, exchange.answer, parts)
        return _follow(httpx, response, call, *tee)
    try:
        with Inside(call):
            response = await send(client, request, **options)
    except BaseException as error:
        call.finish(error)
        raise
    return _follow(httpx, response, call, *tee)


def _intercept(
    httpx: Any, client: Any, request: Any
) -> tuple[Capture, Exchange, Any] | UnreadCall | None:
    """For a trial's request to a model that Assay reads, its trace, exchange and prompt."""
    url = request.url
    path, host = url.path, url.netloc.decode()
    api, fields = api_at(path), None
    if isinstance(request.stream, httpx.ByteStream):
        request.read()  # One that follows a redirect has its body in memory, but unread.
    if api is not None:
        with suppress(httpx.RequestNotRead, ValueError, RecursionError):
            fields = decode(request.content)
    is_read = api is not None and fields is not None and api.recognises(fields)
    if current_capture() is None and not is_free(path):
        only_asked_by_imports[host] = is_read and only_asked_by_imports.get(host, True)
    if api is None or fields is None or not is_read:
        unread = note_unread(host, path if fields is None else "", _body_of(httpx, request))
        if unread is None and current_capture() is not None and not is_free(path):
            current_session().recorder.uploaded_to.add(host)
        return unread
    body, outer = request.content, step_var.get()
    if isinstance(outer, ObservedCall) and outer.sent == id(request):
        return None  # The hook was applied twice.
    claim_model_call()
    # What a trial leaves running is no longer traced, but still spends the run's money.
    if (capture := current_capture()) is None:
        return None
    limit = fields.get("max_completion_tokens") or fields.get("max_output_tokens")
    limit = limit or fields.get("max_tokens")
    model = model if isinstance(model := fields.get("model"), str) and model else host
    address, session = f"{url.scheme}://{host}{path}", current_session()
    transport, timeouts = client._transport_for_url(url), request.extensions.get("timeout", {})
    headers = _own_headers(client, request) + obstacles(transport, timeouts)
    if url.scheme == "https":
        headers += own_trust(transport)
    if is_live := runs_own_code(httpx, transport):
        headers += (("transport", type(transport).__name__),)
    elif capture.replies:
        is_async = isinstance(client, httpx.AsyncClient)
        is_live = (
            is_async and has_left_its_loop(transport)
        ) or host in session.recorder.uploaded_to
    asked = ModelRequest(
        api, address, url.query.decode(), headers, body, fields, model,
        limit if type(limit) is int and limit > 0 else 0, is_live,
    )  # fmt: skip
    terms = session.terms(model, address)
    exchange = Exchange(asked, terms, session, capture, timeouts.get("read"))
    prompt = api.read_prompt(fields)
    prompt = to_json(prompt) if nests_too_deeply(body) else prompt
    return capture, exchange, sharing_large_texts(prompt) if len(body) > LARGE else prompt


def _body_of(httpx: Any, request: Any) -> Any:
    """A form with a file is sent as a stream, so only its other fields are known."""
    with suppress(httpx.RequestNotRead):
        return request.content
    fields = getattr(request.stream, "fields", ())
    return {field.name: getattr(field, "value", None) for field in fields}


def _own_headers(client: Any, request: Any) -> Pairs:
    """Without the cookies that a server set, which a replayed response does not set again."""
    headers = []
    for raw_name, raw_value in request.headers.raw:
        if name := _name_that_matters(raw_name):
            value = raw_value.decode(errors="replace")
            if name == "cookie":
                given = {cookie.name for cookie in client.cookies.jar if cookie.domain}
                own = (pair for pair in value.split("; ") if pair.partition("=")[0] not in given)
                if not (value := "; ".join(own)):
                    continue
            headers.append((name, value))
    return tuple(headers)


@lru_cache(maxsize=256)
def _name_that_matters(header: bytes) -> str | None:
    return name if may_matter(name := header.decode(errors="replace").lower()) else None


def _follow(httpx: Any, response: Any, call: ObservedCall, base: type, tee: type) -> Any:
    """Have `call` finish with the response's body: now, or as the application reads it."""
    headers = response.headers
    status, content_type = response.status_code, headers.get("content-type", "")
    if response.is_closed:
        call.replied(status, content_type)
        with suppress(httpx.ResponseNotRead):
            call.chunks.append((perf_counter(), response.content))
        call.finish()
    else:
        encoding = headers.get("content-encoding")
        call.replied(status, content_type, partial(_inflate, httpx, encoding) if encoding else list)
        response.stream = _stream_class(tee, base)(response.stream, call)
    return response


def _inflate(httpx: Any, encoding: str, chunks: list[Chunk]) -> list[Chunk]:
    """Decompress as the application's client does, keeping the time of each part."""
    arrived, inflated = 0.0, []

    def source() -> Iterator[bytes]:
        nonlocal arrived
        for at, data in chunks:
            arrived = at
            yield data

    copy = httpx.Response(200, headers={"content-encoding": encoding}, content=source())
    with suppress(httpx.DecodingError):
        for data in copy.iter_bytes():
            inflated.append((arrived, data))
    return inflated


@cache
def _stream_class(tee: type, base: type) -> type:
    """httpx checks that a response's stream derives from its own class."""
    return type(tee.__name__, (tee, base), {})


class _Tee:
    """Passes each part of a body on as it arrives, and keeps it to be read at the end."""

    def __init__(self, stream: Any, call: ObservedCall) -> None:
        self._stream = stream
        self._call = call

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


class _SyncTee(_Tee):
    def __iter__(self) -> Iterator[bytes]:
        keep = self._call.chunks.append
        try:
            for data in self._stream:
                keep((perf_counter(), data))
                yield data
        except GeneratorExit:
            raise
        except BaseException as error:
            self._call.finish(error)
            raise

    def close(self) -> None:
        try:
            self._stream.close()
        finally:
            self._call.finish()


class _AsyncTee(_Tee):
    async def __aiter__(self) -> AsyncIterator[bytes]:
        keep, parts = self._call.chunks.append, aiter(self._stream)
        try:
            async for data in parts:
                keep((perf_counter(), data))
                yield data
        except GeneratorExit:
            if isinstance(parts, AsyncGenerator):
                await parts.aclose()
            raise
        except BaseException as error:
            self._call.finish(error)
            raise

    async def aclose(self) -> None:
        try:
            await self._stream.aclose()
        finally:
            self._call.finish()
