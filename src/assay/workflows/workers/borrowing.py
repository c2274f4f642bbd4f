"""A trial process's stand-ins for what the whole run shares, which the coordinator lends."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from typing import TypeVar

from assay.evaluators.judges.session import JudgeSession
from assay.models.allowance import LocalAllowance, Quota
from assay.workflows.workers.messages import Admission, Charge, JudgeTurn, Lookup
from assay.workflows.workers.pipe import CoordinatorPipe

T = TypeVar("T")


class BorrowedAllowance(LocalAllowance):
    """Counts its own calls too, so that it needs no word from outside when they alone suffice."""

    def __init__(self, pipe: CoordinatorPipe, max_cost: float | None) -> None:
        super().__init__(max_cost)
        self.announced: str | None = None
        self._pipe = pipe

    @property
    def exhausted(self) -> str | None:
        return self.announced or super().exhausted

    def charge(self, model: str, usd: float | None, unreported: bool = False) -> None:
        super().charge(model, usd, unreported)
        self._pipe.report(Charge(model, usd, unreported))

    async def admit(self, quota: Quota, tokens: int) -> None:
        number, answer = self._pipe.ask(Admission(quota, tokens))
        try:
            await asyncio.wrap_future(answer)
        finally:
            self._pipe.release(number)


class BorrowedJudging(JudgeSession):
    """Asks the coordinator's session, so that no two processes pay for one question."""

    def __init__(self, pipe: CoordinatorPipe) -> None:
        super().__init__(None)
        self._pipe = pipe

    def shares(self) -> bool:
        return asyncio.get_running_loop() is self._loop

    async def once(
        self,
        key: str,
        ask: Callable[[], Awaitable[T]],
        store: Callable[[T], bytes],
        recall: Callable[[bytes], T | None],
    ) -> T:
        kept = None
        while True:
            number, lookup = self._pipe.ask(Lookup(key, unreadable=kept))
            made = None
            try:
                if (kept := await asyncio.wrap_future(lookup)) is None:
                    answer = await ask()
                    made = store(answer)
                    return answer
                if (recalled := recall(kept)) is not None:
                    return recalled
            finally:
                self._pipe.release(number, made)


class BorrowedJudgeSlots:
    """The run's `judge_concurrency` places, which the coordinator hands out."""

    def __init__(self, pipe: CoordinatorPipe) -> None:
        self._pipe = pipe
        self._held: deque[int] = deque()

    def acquire(self, start: Callable[[], None]) -> None:
        loop = asyncio.get_running_loop()
        number, turn = self._pipe.ask(JudgeTurn())

        def begin() -> None:
            self._held.append(number)
            start()

        turn.add_done_callback(lambda _: loop.call_soon_threadsafe(begin))

    def release(self) -> None:
        self._pipe.release(self._held.popleft())
