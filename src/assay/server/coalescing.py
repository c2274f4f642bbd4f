"""Lets many small requests share one trip to a database."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

import anyio

_In = TypeVar("_In")
_Out = TypeVar("_Out")
_MAX_TOGETHER = 256


class Coalescer(Generic[_In, _Out]):
    """Calls that arrive during one trip make up the next, so a lone call never waits.

    `work` runs on a thread, and gives each argument its result or its own exception. A caller
    gets its answer only once `work` has returned.
    """

    def __init__(self, work: Callable[[list[_In]], Sequence[_Out | Exception]]) -> None:
        self._work = work
        self._waiting: list[tuple[_In, asyncio.Future[_Out]]] = []
        self._task: asyncio.Task[None] | None = None

    async def __call__(self, argument: _In) -> _Out:
        answer: asyncio.Future[_Out] = asyncio.get_running_loop().create_future()
        self._waiting.append((argument, answer))
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._drain())
        return await answer

    async def _drain(self) -> None:
        # A limiter of its own, so that it never queues behind slow requests for a thread.
        limiter = anyio.CapacityLimiter(1)
        while self._waiting:
            calls, self._waiting = self._waiting[:_MAX_TOGETHER], self._waiting[_MAX_TOGETHER:]
            arguments = [argument for argument, _ in calls]
            try:
                results = await anyio.to_thread.run_sync(self._work, arguments, limiter=limiter)
            except Exception as error:
                results = [error] * len(calls)
            for (_, answer), result in zip(calls, results, strict=True):
                if answer.done():
                    continue
                if isinstance(result, Exception):
                    answer.set_exception(result)
                else:
                    answer.set_result(result)
