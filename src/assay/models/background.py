"""One event loop on a thread of its own, for callers that have no suitable loop.

Sending their work here, and not to the run's loop, cannot deadlock when that loop is blocked
waiting for them.
"""

import asyncio
import atexit
import os
import threading
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from contextvars import Context, ContextVar
from typing import Any, TypeVar

from assay.core.errors import UsageError

T = TypeVar("T")

_THREAD_NAME = "assay-models"
_lock = threading.Lock()
_loops: dict[int, asyncio.AbstractEventLoop] = {}
"""By process id, because a forked child does not inherit the thread."""
waiting_thread: ContextVar[int | None] = ContextVar("assay_waiting_thread", default=None)
"""In work on the background loop, the thread that is blocked until it ends."""


def _loop() -> asyncio.AbstractEventLoop:
    with _lock:
        if (loop := _loops.get(os.getpid())) is None:
            loop = _loops[os.getpid()] = asyncio.new_event_loop()
            thread = threading.Thread(target=loop.run_forever, name=_THREAD_NAME, daemon=True)
            Context().run(thread.start)  # It must not count as a thread of the current trial.
        return loop


async def run(work: Coroutine[Any, Any, T]) -> T:
    """Await `work` on the background loop, in a copy of the caller's context."""
    loop = _loop()
    if loop is asyncio.get_running_loop():
        return await work
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, loop))


def wait_for(work: Coroutine[Any, Any, T]) -> T:
    """Block until `work` has run on the background loop, in a copy of the caller's context."""
    if threading.current_thread().name == _THREAD_NAME:
        work.close()
        raise UsageError("A model's own function must await other models, not block on them.")
    token = waiting_thread.set(threading.get_ident())
    future = asyncio.run_coroutine_threadsafe(work, _loop())
    waiting_thread.reset(token)
    try:
        return future.result()
    finally:
        future.cancel()


def close_at_exit(close: Callable[[], Awaitable[None]]) -> None:
    """Await `close` on the background loop when this process ends."""
    process, loop = os.getpid(), _loop()

    async def closing() -> None:
        await close()

    @atexit.register
    def finish() -> None:
        if os.getpid() == process:
            with suppress(TimeoutError):
                asyncio.run_coroutine_threadsafe(closing(), loop).result(timeout=1)
