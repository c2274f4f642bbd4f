"""Pooled HTTP connections, and one exchange over them."""

import asyncio
import os
from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING, Self

from msgspec import Struct

from assay.models import background
from assay.models.errors import RequestError

if TYPE_CHECKING:
    from aiohttp import ClientSession
    from yarl import URL

MAX_REPLY_BYTES = 64 * 2**20
CONNECT_SECONDS = 10
# Under the five seconds after which common servers close an idle connection.
IDLE_SECONDS = 4


class Request(Struct, frozen=True, gc=False):
    method: str
    url: "URL"
    headers: Mapping[str, str]
    body: bytes | None
    proxy: str | None
    timeout: float | None

    def __repr__(self) -> str:
        return f"<Request {self.method} {self.url.host}>"


class Response(Struct, frozen=True, gc=False):
    status: int
    headers: Mapping[str, str]
    body: bytes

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
        async with (
            asyncio.timeout(request.timeout),
            client.request(
                request.method,
                request.url,
                headers=request.headers,
                data=request.body,
                proxy=request.proxy,
                allow_redirects=False,  # A redirect could carry the credentials elsewhere.
            ) as response,
        ):
            body = bytearray()
            while chunk := await response.content.readany():
                body += chunk
                if len(body) > MAX_REPLY_BYTES:
                    raise RequestError(
                        f"{request.url.host} sent a reply of over {MAX_REPLY_BYTES:,} bytes."
                    )
            return Response(response.status, response.headers, bytes(body))

    def _open(self) -> "ClientSession":
        import aiohttp

        # The run's concurrency already bounds the connections.
        self._client = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=IDLE_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=CONNECT_SECONDS),
        )
        return self._client


async def _exchange_in_background(request: Request) -> Response:
    return await _background_pool(os.getpid()).exchange(request)


@cache
def _background_pool(process: int) -> ConnectionPool:
    pool = ConnectionPool()
    pool._loop = asyncio.get_running_loop()
    background.close_at_exit(pool.close)
    return pool
