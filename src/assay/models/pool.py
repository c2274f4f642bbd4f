"""Pooled HTTP connections, and one exchange over them."""

import asyncio
import math
import os
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from time import perf_counter
from typing import TYPE_CHECKING, Self

from msgspec import Struct

from assay.models import background
from assay.models.errors import RequestError

if TYPE_CHECKING:
    from aiohttp import ClientSession, ClientTimeout, StreamReader
    from yarl import URL

MAX_REPLY_BYTES = 64 * 2**20
CONNECT_SECONDS = 10
# Under the five seconds after which common servers close an idle connection.
IDLE_SECONDS = 4
_CLOSING_SECONDS = 0.1
_BLOCK_BYTES = 2**18


class Request(Struct, frozen=True, gc=False):
    method: str
    url: "URL"
    headers: Mapping[str, str]
    body: bytes | list[bytes] | None
    """A list is sent piece by piece, and never copied whole."""
    proxy: str | None
    timeout: float | None

    def __repr__(self) -> str:
        return f"<Request {self.method} {self.url.host}>"


class Response(Struct, frozen=True, gc=False):
    status: int
    headers: Mapping[str, str]
    body: bytes
    chunks: Sequence[tuple[float, bytes]] = ()
    """The body as it arrived, each part with its `perf_counter()`."""

    def text(self) -> str:
        """Raises ValueError or LookupError if it is not in the character set that it names."""
        from aiohttp.helpers import parse_mimetype

        kind = parse_mimetype(self.headers.get("content-type", ""))
        return self.body.decode(kind.parameters.get("charset", "utf-8"))


class ConnectionPool:
    """Connections that belong to the loop which enters the pool. It keeps no credentials or
    cookies, so callers who must not trust each other can share it."""

    def __init__(self) -> None:
        self._loop: asyncio.AbstractEventLoop | None = None
        self._client: ClientSession | None = None

    async def __aenter__(self) -> Self:
        self._loop = asyncio.get_running_loop()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        client, self._client, self._loop = self._client, None, None
        if client is not None:
            await client.close()

    async def exchange(self, request: Request) -> Response:
        """Send one request. Raises aiohttp's errors, and `TimeoutError`."""
        if asyncio.get_running_loop() is not self._loop:
            return await background.run(_exchange_in_background(request))
        client = self._client or self._open()
        headers = request.headers
        if isinstance(data := request.body, list):
            headers = {**headers, "content-length": str(sum(map(len, data)))}
        async with client.request(
            request.method,
            request.url,
            headers=headers,
            data=_in_blocks(data) if isinstance(data, list) else data,
            proxy=request.proxy,
            timeout=_timeouts(request.timeout),
            allow_redirects=False,  # A redirect could carry the credentials elsewhere.
        ) as response:
            chunks, size = [], 0
            while chunk := await response.content.readany():
                chunks.append((perf_counter(), chunk))
                size += len(chunk)
                if size > MAX_REPLY_BYTES:
                    raise RequestError(
                        f"{request.url.host} sent a reply of over {MAX_REPLY_BYTES:,} bytes."
                    )
                if chunk.endswith(b"data: [DONE]\n\n") and response.content_length is None:
                    await _linger(response.content)
                    break
            body = b"".join([chunk for _, chunk in chunks])
            return Response(response.status, response.headers, body, chunks)

    def _open(self) -> "ClientSession":
        import aiohttp

        # The run's concurrency already bounds the connections.
        self._client = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=IDLE_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
        )
        return self._client


@lru_cache(maxsize=16)
def _timeouts(seconds: float | None) -> "ClientTimeout":
    from aiohttp import ClientTimeout

    total = None if seconds == math.inf else seconds
    return ClientTimeout(total=total, sock_connect=CONNECT_SECONDS, ceil_threshold=math.inf)


async def _in_blocks(pieces: list[bytes]) -> AsyncIterator[bytes]:
    for piece in pieces:
        for start in range(0, len(piece), _BLOCK_BYTES):
            yield piece[start : start + _BLOCK_BYTES]


async def _linger(stream: "StreamReader") -> None:
    """A stream that is done may stay open. If it closes soon, its connection can be used again."""
    with suppress(TimeoutError):
        async with asyncio.timeout(_CLOSING_SECONDS):
            await stream.readany()


async def _exchange_in_background(request: Request) -> Response:
    return await _background_pool(os.getpid()).exchange(request)


@cache
def _background_pool(process: int) -> ConnectionPool:
    pool = ConnectionPool()
    pool._loop = asyncio.get_running_loop()
    background.close_at_exit(pool.close)
    return pool
