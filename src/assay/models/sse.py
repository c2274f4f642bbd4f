"""Server-sent events, each with the time at which it arrived."""

import re
from collections.abc import Generator, Iterable, Iterator
from itertools import islice

from msgspec import Struct
from sseclient import SSEClient

DONE = "[DONE]"
"""The last event of OpenAI's streams, and of many others."""

Chunk = tuple[float, bytes]
"""Part of a body, after decompression, and the `perf_counter()` at which it arrived."""

_PLAIN_EVENT = re.compile(r"^(?:event: .*\n)?data: (.*)\n\n", re.MULTILINE)


class Event(Struct, frozen=True, gc=False):
    name: str
    data: str
    at: float


def read_events(chunks: Iterable[Chunk]) -> Iterator[Event]:
    """The events of a stream, however it was cut up."""
    arrived = 0.0

    def source() -> Generator[bytes, None, None]:
        nonlocal arrived
        for at, data in chunks:
            arrived = at
            yield data

    for event in SSEClient(source()).events():
        yield Event(event.event, event.data, arrived)


def event_data(body: bytes) -> list[str]:
    """The data of each of a whole stream's events. The form that providers write is one split."""
    parts = _PLAIN_EVENT.split(body.decode(errors="replace"))
    if b"\r" in body or any(parts[::2]):
        return [event.data for event in read_events([(0.0, body)])]
    return parts[1::2]


def arrival(chunks: Iterable[Chunk], position: int) -> float:
    """When the event at this position had arrived. Later ones are not read."""
    return next(islice(read_events(chunks), position, None)).at
