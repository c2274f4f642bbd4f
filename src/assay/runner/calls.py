"""Calls users' code: each call in its own context, under a timeout that always holds.

This engine is private to the runner. Other code uses `TrialRunner`.
"""

import asyncio
import math
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Generator, Iterator
from contextlib import ExitStack, suppress
from contextvars import Context, copy_context
from functools import lru_cache
from io import IOBase
from time import perf_counter
from types import CoroutineType, coroutine
from typing import Any

from msgspec import Struct

from assay.core.heartbeat import watched
from assay.core.redaction import masked_streams
from assay.core.streams import chunk_text
from assay.core.threads import ThreadPool
from assay.core.trials import Yielded
from assay.runner.stalls import StallAlarm
from assay.tracing.capture import Capture, current_capture

_TICK_S = 0.05
_STALL_S = 0.25
_CLEANUP_S = 1.0
# After so many sync calls in a row that took no longer than this, the loop waits for the next
# ones, briefly. It could not run while they hold the interpreter anyway.
_QUICK_CALLS = 100
_QUICK_S = 0.0001
_PATIENCE_S = 0.001
_PLAIN = frozenset({str, bool, int, float, dict, list, type(None)})
_ENDED = object()
_by_type: Callable[[Callable[[type], bool]], Callable[[type], bool]] = lru_cache(maxsize=256)


@_by_type
def _is_stream(kind: type) -> bool:
    """A generator, or an iterator such as an SDK's stream. Unread, it would be no output."""
    return issubclass(kind, Iterator) and not issubclass(kind, IOBase)


@_by_type
def _is_async_work(kind: type) -> bool:
    return issubclass(kind, Awaitable | AsyncIterator)


class TimedOut(BaseException):
    """Not an `Exception`, so that the code it is raised in does not swallow it."""


class Call(Struct, eq=False):
    """One call. `done(call, value, error)` runs once, on the loop, unless Ctrl-C ends it."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    keywords: dict[str, Any]
    case: str
    repeat: int
    timeout: float
    done: "Callable[[Call, Any, BaseException | None], None]"
    key: Any
    context: Context = Context()
    capture: Capture | None = None
    task: "asyncio.Task[None] | None" = None
    started: float = math.inf
    """Time spent waiting for a turn does not count against the timeout."""
    stalled: float = 0.0
    """Nor does the time for which another call held the loop."""
    elapsed: float = 0.0
    value: Any = None
    error: BaseException | None = None

    @property
    def expires(self) -> float:
        return self.started + self.timeout + self.stalled

    def in_thread(self) -> Any:
        self.capture = Capture(self.case, self.repeat)
        self.started = perf_counter()
        value = self.function(*self.args, **self.keywords)
        kind = type(value)
        return self._drain(value) if kind not in _PLAIN and _is_stream(kind) else value

    @coroutine
    def on_loop(self) -> Generator[Any, None, None]:
        """It leaves its result in `value`, since returning one would raise an exception."""
        if self.capture is None:
            self.capture = Capture(self.case, self.repeat)
            self.started = perf_counter()
            value = self.function(*self.args, **self.keywords)
        else:
            value = self.value  # A sync function, such as a lambda, handed back async work.
        if type(value) is CoroutineType:
            value = yield from value  # type: ignore[misc]  # `coroutine` allows it.
        if type(value) not in _PLAIN:
            value = yield from self._complete(value)
        self.value = value

    async def _complete(self, value: Any) -> Any:
        while _is_async_work(type(value)):
            if not isinstance(value, Awaitable):
                return await self._drain_async(value)
            value = await value
        return self._drain(value) if _is_stream(type(value)) else value

    def _drain(self, stream: Iterator[Any]) -> Yielded:
        items = Yielded()
        for item in stream:
            items.append(item)
            if self._is_first_token(item):
                items.extend(stream)
                break
        return items

    async def _drain_async(self, stream: AsyncIterator[Any]) -> Yielded:
        items, started = Yielded(), False
        async for item in stream:
            items.append(item)
            started = started or self._is_first_token(item)
        return items

    def _is_first_token(self, item: Any) -> bool:
        """Notes the time, unless the item is empty, as the chunk that opens a reply often is."""
        now, text = perf_counter(), chunk_text(item)
        if text is None or (isinstance(text, str | bytes) and not text):
            return False
        assert self.capture is not None
        self.capture.first_token_at = now
        return True


class Caller:
    """Runs calls on threads and tasks. A call that overruns is cancelled, then left behind.

    A task and a timer for every call would cost more than the rest of a quick trial. So async
    calls that never wait share a task, and one periodic tick watches every deadline.
    """

    def __init__(
        self, timeouts: tuple[float, ...], crashed: Callable[[BaseException], None]
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._context = copy_context()
        self._crashed = crashed
        self._shortest_timeout = min(timeouts)
        self._active: set[Call] = set()
        self._threads = ThreadPool(self._run_in_thread, self._announce_results)
        self._results: deque[Call] = deque()
        self._quick_calls = 0
        self._announced = self._wake_scheduled = False
        self._waiting: deque[Call] = deque()
        self._tasks: set[asyncio.Task[None]] = set()
        self._tasks_starting = 0
        self._last_call_waited = False
        self._holding_loop: Capture | None = None
        self._alarm = StallAlarm(self._break_stall)
        self._schedule_tick()
        self._steps = 0
        self._guards = ExitStack()
        self._guards.enter_context(watched(self._pulse, max(timeouts)))
        self._guards.enter_context(masked_streams())

    def in_thread(self, call: Call) -> None:
        call.context = self._context.copy()
        self._active.add(call)
        self._threads.queue.append(call)
        if not self._wake_scheduled:
            self._wake_scheduled = True
            self._loop.call_soon(self._wake_threads)

    def on_loop(self, call: Call) -> None:
        call.context = self._context.copy()
        self._active.add(call)
        self._waiting.append(call)
        if self._last_call_waited or not self._tasks_starting:
            self._start_task()

    async def close(self) -> None:
        """Drop every call in flight, and give cancelled ones a moment to clean up."""
        self._tick_handle.cancel()
        self._threads.close()
        self._waiting.clear()
        for call in self._active:
            if call.task is not None:
                call.task.cancel()
        self._active.clear()
        self._alarm.close()
        with self._guards:
            if self._tasks:
                for task in (await asyncio.wait(self._tasks, timeout=_CLEANUP_S))[1]:
                    task.cancel()

    def _finish(self, call: Call, value: Any, error: BaseException | None) -> None:
        if call in self._active:
            self._active.remove(call)
            if error is not None and isinstance(error, KeyboardInterrupt):
                self._crashed(error)
                return
            try:
                call.done(call, value, error)
            except Exception as fault:
                self._crashed(fault)

    # Threads

    def _wake_threads(self) -> None:
        self._wake_scheduled = False
        if self._quick_calls < _QUICK_CALLS:
            self._threads.wake()
        elif self._threads.wait_for_queue(_PATIENCE_S):
            self._take_results()
        else:
            self._quick_calls = 0

    def _run_in_thread(self, call: Call) -> None:
        try:
            call.value = call.context.run(Call.in_thread, call)
        except BaseException as raised:
            call.error = raised
        call.elapsed = perf_counter() - call.started
        self._results.append(call)

    def _announce_results(self) -> None:
        if self._results and not self._announced:
            self._announced = True
            with suppress(RuntimeError):  # The loop closed while this thread was left behind.
                self._loop.call_soon_threadsafe(self._take_results)

    def _take_results(self) -> None:
        self._announced = False
        results, quick = self._results, self._quick_calls
        while results:
            call = results.popleft()
            quick = quick + 1 if call.elapsed < _QUICK_S else 0
            kind = type(call.value)
            if kind in _PLAIN or not _is_async_work(kind):
                error, call.error = call.error, None  # Its traceback holds the call.
                self._finish(call, call.value, error)
            elif call in self._active:
                self._waiting.append(call)
                self._start_task()
        self._quick_calls = quick

    # Tasks

    def _start_task(self) -> None:
        self._tasks_starting += 1
        task = self._loop.create_task(self._serve(), context=self._context.copy())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _serve(self) -> None:
        task, waiting = asyncio.current_task(), self._waiting
        shared = True
        while shared and waiting:
            call = waiting.popleft()
            work, error = call.on_loop(), None
            self._last_call_waited = False
            try:
                if (awaited := call.context.run(next, work, _ENDED)) is not _ENDED:
                    # The call waits, so it keeps this task, and the others get their own.
                    shared, call.task, self._last_call_waited = False, task, True
                    self._tasks_starting -= 1
                    for _ in range(len(waiting) - self._tasks_starting):
                        self._start_task()
                    await self._drive(call, work, awaited)
            except BaseException as raised:
                error, call.value = raised, None
            call.elapsed = perf_counter() - call.started
            self._finish(call, call.value, error)
        self._tasks_starting -= shared

    @coroutine
    def _drive(
        self, call: Call, work: Generator[Any, None, None], awaited: Any
    ) -> Generator[Any, None, None]:
        """`await work`, with each of its steps in the call's context."""
        cancellations = 0
        while True:
            step: Callable[[Any], Any] = work.send
            thrown = None
            try:
                yield awaited
            except BaseException as raised:
                cancellations += isinstance(raised, asyncio.CancelledError) and (
                    call not in self._active
                )
                if cancellations > 1 or isinstance(raised, GeneratorExit):
                    raise  # It ignored the first, and must not keep the loop from closing.
                step, thrown = work.throw, raised
            self._steps += 1
            try:
                awaited = call.context.run(step, thrown)
            except StopIteration:
                return

    # Deadlines

    def _pulse(self) -> object:
        """Stays the same only while one call holds the loop. It is read from another thread."""
        if not self._active:
            return perf_counter()
        return self._tick_due, self._steps, len(self._waiting), len(self._active)

    def _schedule_tick(self) -> None:
        self._tick_due = perf_counter() + _TICK_S
        self._tick_handle = self._loop.call_later(_TICK_S, self._tick)
        self._alarm.ring_in(self._shortest_timeout + _STALL_S)

    def _tick(self) -> None:
        self._take_results()
        now = perf_counter()
        stalled = now - self._tick_due
        for call in list(self._active):
            if stalled > _STALL_S and call.task is not None:
                call.stalled += min(stalled, now - call.started)
            if call.expires <= now:
                call.elapsed = now - call.started
                self._finish(call, None, TimedOut())
                if call.task is not None:
                    call.task.cancel()
        self._schedule_tick()

    def _break_stall(self) -> None:
        """Runs as a signal handler, in the context of whatever is holding the loop."""
        self._alarm.ring_in(_STALL_S)
        capture, now = current_capture(), perf_counter()
        # Two rings in the same code: a call that merely woke late is left alone.
        blocking, self._holding_loop = self._holding_loop is capture, capture
        if blocking and any(
            call.capture is capture and call.expires <= now for call in list(self._active)
        ):
            raise TimedOut
