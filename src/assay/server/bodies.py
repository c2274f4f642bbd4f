"""Reads a request's body within the service's limits."""

import gzip
import zlib
from contextlib import AsyncExitStack
from io import BytesIO
from tempfile import SpooledTemporaryFile
from typing import IO, Any

from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request

from assay.core.errors import InfrastructureError
from assay.core.jsonform import MAX_DEPTH, decode, nests_too_deeply
from assay.server.problems import ProblemError
from assay.server.quotas import UploadQuota

MIB = 1 << 20
MAX_BODY = 20 * MIB
MAX_CONTAINERS = 1_000_000
"""An empty list takes 3 bytes in a body, and 25 times that in memory."""
_LARGE = MIB
_QUICK = 1 << 16
"""A body up to this size is parsed in less time than it takes to hand it to a thread."""


async def read_body(
    request: Request,
    limit: int,
    uploads: UploadQuota | None = None,
    held: AsyncExitStack | None = None,
) -> bytes:
    """The body, decompressed. No more than `limit` bytes of either form are ever held.

    A large one takes a place among the org's `uploads` only once all of it has come, so that a
    stalled client holds up nobody. `held` keeps that place until the request is answered.
    """
    encoding = request.headers.get("content-encoding", "identity").strip().lower()
    if encoding not in ("identity", "gzip"):
        raise ProblemError(415, "A body is sent as it is, or with Content-Encoding: gzip.")
    too_large = ProblemError(413, f"A request's body is at most {limit // MIB} MiB, decompressed.")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    uploads = uploads or UploadQuota()
    with SpooledTemporaryFile(_LARGE) as spool:
        size = 0
        try:
            async for chunk in request.stream():
                if size + len(chunk) > limit:
                    raise too_large
                uploads.take(len(chunk))
                size += len(chunk)
                spool.write(chunk)
            spool.seek(0)
            is_large = size > _LARGE
            if encoding == "gzip" and not is_large:
                body = await run_in_threadpool(_gunzip, spool, _LARGE + 1)
                if len(body) <= _LARGE:
                    return body
                is_large = True
            if is_large and held is not None:
                await held.enter_async_context(uploads.large_bodies)
            body = (
                await run_in_threadpool(_gunzip, spool, limit + 1)
                if encoding == "gzip"
                else spool.read()
            )
        except ClientDisconnect:
            raise ProblemError(400, "The body was cut off.") from None
        except OSError as error:
            raise InfrastructureError(f"An upload cannot be kept on disk: {error}") from error
        finally:
            uploads.give_back(size)
    if len(body) > limit:
        raise too_large
    return body


def _gunzip(data: IO[bytes], most: int) -> bytes:
    """In pieces, since one read can hold three copies of all that it unpacks."""
    data.seek(0)
    packed, body = gzip.GzipFile(fileobj=data, mode="rb"), BytesIO()
    try:
        while piece := packed.read(min(most - body.tell(), 2**20)):
            body.write(piece)
        return body.getvalue()
    except (OSError, EOFError, zlib.error):
        raise ProblemError(400, "The body is not valid gzip.") from None


def media_type(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()


async def parse_json(body: bytes) -> Any:
    return strict_json(body) if len(body) <= _QUICK else await run_in_threadpool(strict_json, body)


def limit_containers(json: bytes, most: int = MAX_CONTAINERS) -> None:
    if json.count(b"[") + json.count(b"{") > most:
        raise ProblemError(413, f"A body has at most {most:,} opening brackets.")


def strict_json(body: bytes) -> Any:
    """No NaN, no lone surrogate, and no deep nesting."""
    limit_containers(body)
    if nests_too_deeply(body):
        raise ProblemError(400, f"JSON may nest at most {MAX_DEPTH} levels deep.")
    try:
        return decode(body)
    except ValueError as error:
        raise ProblemError(400, f"The body is not valid JSON ({error}).") from None
