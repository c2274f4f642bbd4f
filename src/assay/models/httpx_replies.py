"""A replayed reply as an httpx response, which fails wherever the live one would have."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator
from datetime import timedelta
from typing import Any

from msgspec.structs import astuple

from assay.models.deadlines import seconds_to_deadline
from assay.models.exchange import RawReply, ReplayedParts
from assay.tracing.capture import current_capture


def replayed_response(
    httpx: Any, client: Any, request: Any, raw: RawReply, parts: ReplayedParts
) -> Any:
    """Its body is yet to be read, as a transport's is."""
    headers = {"content-type": "text/event-stream" if raw.streamed else "application/json"}
    # Without that method, the hook is on `send`, which would have read a plain reply.
    is_unread = raw.streamed or hasattr(client, "_send_single_request")
    body = {"stream": _Body(parts, client, httpx.ReadError)} if is_unread else {"content": raw.body}
    response = httpx.Response(200, headers=headers, request=request, **body)
    response.elapsed = timedelta()
    return response


class _Body:
    """It is read once. A second loop over it goes on from where the first stopped."""

    def __init__(self, replayed: ReplayedParts, client: Any, error: type[Exception]) -> None:
        self._replayed, self._client, self._error = replayed, client, error
        self._rest = self._with_pauses()

    def _with_pauses(self) -> Iterator[tuple[float, bytes]]:
        parts, prompt, seconds, slowest = astuple(self._replayed)
        paused_at, pause = slowest if slowest and slowest[0] >= prompt else (None, 0.0)
        gap = max(seconds - pause, 0.0) / max(len(parts) - prompt, 1)
        due = time.perf_counter()
        for number, part in enumerate(parts):
            if number and self._client.is_closed:
                raise self._error("The client was closed before its stream had been read.")
            due += gap * (number >= prompt)
            if number == paused_at and (seconds or _gives_up_within(pause)):
                due = max(due, time.perf_counter()) + pause
            yield due - time.perf_counter(), part

    def __iter__(self) -> Iterator[bytes]:
        for pause, part in self._rest:
            if pause > 0:
                time.sleep(pause)
            yield part

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for pause, part in self._rest:
            if pause > 0:
                await asyncio.sleep(pause)
            yield part

    def close(self) -> None: ...

    async def aclose(self) -> None: ...


def _gives_up_within(seconds: float) -> bool:
    """Whether the application may not wait so long for the next part."""
    capture = current_capture()
    deadline = seconds_to_deadline(capture) if capture and capture.replies else None
    return deadline is not None and deadline < seconds
