"""Reads an application's streamed reply, as server-sent events or JSON lines, into one output."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from msgspec import UNSET, Struct

from assay.core.fields import dig
from assay.core.jsonform import decode, encode, preview
from assay.models import apis
from assay.models.errors import describe
from assay.models.pool import Response
from assay.models.sse import DONE, Chunk, Event, read_events
from assay.tracing.messages import parse_json

Field = str | Callable[[Any], Any] | None

_EVENTS = re.compile(rb"(\xef\xbb\xbf)?\s*(data:[ {]|event: )")
_LINES = re.compile(r"ndjson|jsonl|json-lines|stream\+json")


class BrokenStreamError(Exception):
    """The stream stopped before its end."""


class Streamed(Struct, frozen=True):
    output: Any
    first_token_at: float | None


def read_stream(response: Response, field: Field, until: Field) -> Streamed | None:
    """None if the reply is no stream. Raises BrokenStreamError, or ValueError if unusable."""
    kind, body = response.headers.get("content-type", ""), response.body
    if "text/event-stream" in kind or _EVENTS.match(body):
        events = list(read_events(response.chunks))
        is_whole = body.endswith((b"\n", b"\r"))
    elif _LINES.search(kind) or (("json" in kind or isinstance(field, str)) and _is_lines(body)):
        events = list(_lines(response.chunks))
        is_whole = bool(events) and _is_json(events[-1].data)
    else:
        return None
    values = [parse_json(event.data) for event in events]
    for event, value in zip(events, values, strict=True):
        if event.name == "error" or dig(value, "type") == "error" or _has(value, "error"):
            raise ValueError(f"it reported a failure: {describe(event.data.encode())}")
    if not events:
        raise BrokenStreamError("it had no event")
    if until is not None and not any(map(_ending(until), events, values)):
        raise BrokenStreamError("the event that `until` names never came")
    if not is_whole and events[-1].data != DONE:
        raise BrokenStreamError("its last event was cut")
    if api := next(filter(None, map(_api_of, values)), None):
        reply = _model_reply(api, events)
        if field is None:
            return reply
    elif not (events[-1].data == DONE or any(_has(value, "done") for value in values)):
        if any(dig(value, "done") is False for value in values):
            raise BrokenStreamError('no event said "done": true')
        if until is None and not _marks_its_end(response):
            raise ValueError(
                "it ends only by closing the connection, so a cut cannot be told from its end. "
                "Pass until= to name its last event, or have the server send it in chunks."
            )
    said = [
        (event, value)
        for event, value in zip(events, values, strict=True)
        if event.data not in (DONE, until)
    ]
    pieces = _plain_pieces(said) if field is None else _fields(said, field)
    first = next((at for at, piece in pieces if piece), None)
    parts = [piece for _, piece in pieces]
    if all(isinstance(part, str) for part in parts):
        return Streamed("".join(parts), first)
    return Streamed(parts[0] if len(parts) == 1 else parts, first)


def _marks_its_end(response: Response) -> bool:
    """Whether HTTP itself would have shown a cut."""
    headers = response.headers
    return "content-length" in headers or "chunked" in headers.get("transfer-encoding", "").lower()


def _has(value: Any, field: str) -> bool:
    return (found := dig(value, field)) is not UNSET and bool(found)


def _is_json(text: str | bytes) -> bool:
    try:
        decode(text)
    except (ValueError, RecursionError):
        return False
    return True


def _is_lines(body: bytes) -> bool:
    """A document's first line is never a whole value with more after it."""
    first, _, rest = body.strip().partition(b"\n")
    return bool(rest) and _is_json(first)


def _lines(chunks: Sequence[Chunk]) -> Iterator[Event]:
    pending = bytearray()
    for at, data in (*chunks, *((at, b"\n") for at, _ in chunks[-1:])):
        pending += data
        if b"\n" in data:
            *lines, pending = pending.split(b"\n")
            for line in lines:
                if text := line.decode("utf-8-sig", errors="replace").strip():
                    yield Event("message", text, at)


def _ending(until: str | Callable[[Any], Any]) -> Callable[[Event, Any], Any]:
    if isinstance(until, str):
        return lambda event, value: (
            until in (event.name, event.data, dig(value, "type")) or _has(value, until)
        )
    return lambda _, value: _picked(value, until)


def _api_of(value: Any) -> apis.Api | None:
    if isinstance(dig(value, "choices.0.delta"), dict):
        return apis.CHAT
    if isinstance(dig(value, "message.content"), list) and dig(value, "type") == "message_start":
        return apis.MESSAGES
    return apis.RESPONSES if str(dig(value, "type")).startswith("response.") else None


def _model_reply(api: apis.Api, events: list[Event]) -> Streamed:
    """Its text, or its whole message if it asks for tools."""
    try:
        joined = api.join_stream(event.data for event in events)
    except (LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"an event has the wrong form: {error!r}") from None
    if not joined.complete:
        raise BrokenStreamError("the model had not finished")
    reply, _ = api.read_reply(encode(joined.body))
    first = None if joined.first_token is None else events[joined.first_token].at
    return Streamed(reply.message if reply.tool_calls else reply.text, first)


def _plain_pieces(said: list[tuple[Event, Any]]) -> list[tuple[float, Any]]:
    """Events that are the text itself. Those under a rarer name, such as "ping", are left out."""
    names = Counter(event.name for event, _ in said)
    name = "message" if "message" in names else max(names, key=names.__getitem__, default="")
    said = [(event, value) for event, value in said if event.name == name]
    if said and all(isinstance(value, dict) for _, value in said):
        raise ValueError(
            f"its events are objects, such as {preview(said[0][1])}. Pass field= to say where "
            "their text is."
        )
    quoted = all(isinstance(value, str) and value != event.data for event, value in said)
    return [(event.at, value if quoted else event.data) for event, value in said]


def _fields(
    said: list[tuple[Event, Any]], field: str | Callable[[Any], Any]
) -> list[tuple[float, Any]]:
    for event, value in said:
        if isinstance(value, str) and isinstance(field, str) and value.startswith("{"):
            raise ValueError(f"an event is not JSON: {preview(event.data)}.")
    picked = [(event.at, _picked(value, field)) for event, value in said]
    if pieces := [(at, piece) for at, piece in picked if piece is not None]:
        return pieces
    wanted = f"the field {field!r}" if isinstance(field, str) else "what field= looks for"
    raise ValueError(f"no event has {wanted}: {preview([value for _, value in said[:5]])}.")


def _picked(value: Any, field: str | Callable[[Any], Any]) -> Any:
    """None for an event of another kind."""
    if isinstance(field, str):
        return None if (found := dig(value, field)) is UNSET else found
    with suppress(LookupError):
        return field(value)
    return None
