"""Reads a request's body within the service's limits."""

import gzip
import io
import zlib
from collections.abc import Awaitable, Callable
from typing import Any

from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request

from assay.core.jsonform import MAX_DEPTH, decode, nests_too_deeply
from assay.server.problems import ProblemError

MIB = 1 << 20
MAX_BODY = 20 * MIB
MAX_CONTAINERS = 1_000_000
"""An empty list takes 3 bytes in a body, and 25 times that in memory."""
_LARGE = MIB
_QUICK = 1 << 16
"""A body up to this size is parsed in less time than it takes to hand it to a thread."""


async def read_body(
    request: Request, limit: int, wait_for_room: Callable[[], Awaitable[Any]] | None = None
) -> bytes:
    """The body, decompressed. No more than `limit` bytes of either form are ever held.

    `wait_for_room` is awaited once, before either form grows large.
    """
    encoding = request.headers.get("content-encoding", "identity").strip().lower()
    if encoding not in ("identity", "gzip"):
        raise ProblemError(415, "A body is sent as it is, or with Content-Encoding: gzip.")
    too_large = ProblemError(413, f"A request's body is at most {limit // MIB} MiB, decompressed.")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    received = bytearray()
    try:
        async for chunk in request.stream():
            received += chunk
            if len(received) > limit:
                raise too_large
            if wait_for_room and len(received) > _LARGE:
                await wait_for_room()
                wait_for_room = None
    except ClientDisconnect:
        raise ProblemError(400, "The body was cut off.") from None
    body = bytes(received)
    if encoding == "gzip":
        if wait_for_room and len(await run_in_threadpool(_gunzip, body, _LARGE + 1)) > _LARGE:
            await wait_for_room()
        body = await run_in_threadpool(_gunzip, body, limit + 1)
    if len(body) > limit:
        raise too_large
    return body


def _gunzip(data: bytes, most: int) -> bytes:
    try:
        return gzip.GzipFile(fileobj=io.BytesIO(data)).read(most)
    except (OSError, EOFError, zlib.error):
        raise ProblemError(400, "The body is not valid gzip.") from None


def media_type(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()


async def parse_json(body: bytes) -> Any:
    """Strict JSON: no NaN, no lone surrogate, and no deep nesting."""
    return _parse(body) if len(body) <= _QUICK else await run_in_threadpool(_parse, body)


def limit_containers(json: bytes, most: int = MAX_CONTAINERS) -> None:
    if json.count(b"[") + json.count(b"{") > most:
        raise ProblemError(413, f"A body has at most {most:,} opening brackets.")


def _parse(body: bytes) -> Any:
    limit_containers(body)
    if nests_too_deeply(body):
        raise ProblemError(400, f"JSON may nest at most {MAX_DEPTH} levels deep.")
    try:
        return decode(body)
    except ValueError as error:
        raise ProblemError(400, f"The body is not valid JSON ({error}).") from None
