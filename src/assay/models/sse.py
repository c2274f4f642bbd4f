"""Server-sent events, each with the time at which it arrived."""

import re
from collections.abc import Generator, Iterable, Iterator, Sequence
from itertools import accumulate, pairwise, repeat

from msgspec import Struct
from sseclient import SSEClient

from assay.core.lazy import late_pattern

DONE = "[DONE]"
"""The last event of OpenAI's streams, and of many others."""

Chunk = tuple[float, bytes]
"""Part of a body, after decompression, and the `perf_counter()` at which it arrived."""

_SHORTEST_PAUSE_S = 0.1
_EVENT_NAME = late_pattern(r"\n\nevent: .*")
_WHOLE_EVENTS = late_pattern(rb".*(?:\n\n|\r\n\r\n|\r\r)", re.DOTALL)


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
    text = "\n\n" + body.decode(errors="replace")
    if body.startswith(b"event: "):
        text = _EVENT_NAME.sub("\n", text)
    before, *data = text.split("\n\ndata: ")
    if before or b"\r" in body or text[-2:] != "\n\n" or text.count("\n") != 2 * len(data) + 2:
        return [event.data for event in read_events([(0.0, body)])]
    return [*data[:-1], data[-1][:-2]]


def arrival(chunks: Sequence[Chunk], position: int) -> float:
    """When the event at this position had arrived. Later ones are not read."""
    unread = b""
    for at, data in chunks:
        unread += data
        if whole := _WHOLE_EVENTS.match(unread):
            position -= len(event_data(whole[0]))
            unread = unread[whole.end() :]
            if position < 0:
                return at
    return chunks[-1][0]


def cuts_of(chunks: Sequence[Chunk], events: int) -> tuple[int, ...]:
    """The length of each part of a stream, or nothing if each part was one of its events."""
    parts = [data for _, data in chunks if data]
    is_plain = len(parts) == events and all(map(bytes.endswith, parts, repeat(b"\n\n")))
    return () if is_plain else tuple(map(len, parts))


def longest_pause(chunks: Sequence[Chunk]) -> tuple[int, float] | None:
    """The part that was longest in coming, after the first, and the seconds that it took."""
    if not chunks or chunks[-1][0] - chunks[0][0] < _SHORTEST_PAUSE_S:
        return None
    times = pairwise(at for at, data in chunks if data)
    seconds, part = max(((b - a, n) for n, (a, b) in enumerate(times, 1)), default=(0.0, 0))
    return (part, round(seconds, 3)) if seconds >= _SHORTEST_PAUSE_S else None


def cut_up(body: bytes, cuts: Sequence[int]) -> list[bytes]:
    """A stream in the parts that `cuts_of` described."""
    if sum(cuts) != len(body):
        return list(filter(None, re.split(rb"(?<=\n\n)", body)))
    return [body[start:end] for start, end in pairwise(accumulate(cuts, initial=0))]
