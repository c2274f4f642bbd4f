"""Closes the connections of clients that are silent or too slow, before they use up the files."""

import asyncio
import heapq
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MIN_BYTES_A_SECOND = 1024
MAX_HEAD = 1 << 16
_MOST_FILES = 1 << 16


def room_for_connections() -> int:
    """Raise the limit on open files. Half are for clients, and the rest for databases and runs."""
    if sys.platform == "win32":
        return _MOST_FILES // 2
    import resource

    soft, hard = (
        _MOST_FILES if limit == resource.RLIM_INFINITY else min(limit, _MOST_FILES)
        for limit in resource.getrlimit(resource.RLIMIT_NOFILE)
    )
    with suppress(OSError, ValueError):
        if soft < hard:
            ceiling = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
            resource.setrlimit(resource.RLIMIT_NOFILE, (hard, ceiling))
            soft = hard
    return soft // 2


class TimedConnection(HttpToolsProtocol):
    """While it is the client's turn its time runs out, and each byte that it moves earns some."""

    def __init__(self, *, timeout_s: float, room: int, **given: Any) -> None:
        super().__init__(**given)
        self._timeout_s = timeout_s
        self._room = room
        self.expires = time.monotonic() + timeout_s
        self._unsent = 0
        self._head_bytes: int | None = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        if len(self.connections) > self._room:
            waiting = [each for each in timed(self.connections) if each.is_clients_turn]
            for each in heapq.nsmallest(self._room // 8, waiting, key=lambda each: each.expires):
                each.drop()

    def data_received(self, data: bytes | memoryview) -> None:
        self._earn(len(data))
        if self._head_bytes is not None:
            if self._head_bytes > MAX_HEAD:
                self.send_400_response(f"A request's headers are at most {MAX_HEAD:,} bytes.")
                return
            self._head_bytes += len(data)
        super().data_received(bytes(data))

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._head_bytes = 0
        super().on_message_complete()

    def on_response_complete(self) -> None:
        self.expires = time.monotonic() + self.timeout_keep_alive + self._timeout_s
        super().on_response_complete()

    @property
    def is_clients_turn(self) -> bool:
        if self.cycle is None or self.cycle.response_complete or self._unsent:
            return True
        return self.cycle.more_body and not self.flow.read_paused

    def check_time(self) -> None:
        before, self._unsent = self._unsent, self.transport.get_write_buffer_size()
        if self._unsent:
            self._earn(abs(before - self._unsent))
        if not self.is_clients_turn:
            self.expires = time.monotonic() + self._timeout_s
        elif time.monotonic() > self.expires:
            self.drop()

    def drop(self) -> None:
        self.connections.discard(self)
        self.transport.abort()

    def _earn(self, moved: int) -> None:
        most = time.monotonic() + self._timeout_s
        self.expires = min(self.expires + moved / MIN_BYTES_A_SECOND, most)


def timed(connections: Iterable[object]) -> list[TimedConnection]:
    return [each for each in connections if isinstance(each, TimedConnection)]
