"""Lends the run's one budget, rate limits, judge cache and judge places to its trial processes."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterable

from assay.conversations.simulated_user import Speaker
from assay.core.jsonform import encode
from assay.runner.setup import Sessions, TrialSetup
from assay.workflows.workers import messages
from assay.workflows.workers.trial_process import TrialProcess

_Loan = tuple[asyncio.Task[None], asyncio.Future[bytes]]


class Lender:
    """A task stands in for each `Ask`. Cancelling it gives back what it holds or waits for."""

    def __init__(
        self,
        setup: TrialSetup,
        sessions: Sessions,
        abort: Callable[[BaseException], None],
        user: Speaker | None = None,
    ) -> None:
        self._allowance = sessions.models.allowance
        self._judging = sessions.judges
        self._judge_places = asyncio.Semaphore(setup.judge_concurrency or 0)
        self._abort = abort
        self._user = user
        self._loans: defaultdict[TrialProcess, dict[int, _Loan]] = defaultdict(dict)
        self._tasks: set[asyncio.Task[None]] = set()
        self._told_of_exhaustion: set[TrialProcess] = set()

    async def aclose(self) -> None:
        for process in list(self._loans):
            self.reclaim(process)
        if self._tasks:
            await asyncio.wait(self._tasks)

    def handle(self, process: TrialProcess, report: messages.Report) -> None:
        if isinstance(report, messages.Charge):
            self._allowance.charge(report.model, report.usd, report.unreported)
        elif isinstance(report, messages.Ask):
            entry: asyncio.Future[bytes] = asyncio.get_running_loop().create_future()
            task = asyncio.create_task(self._lend(process, report, entry))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
            self._loans[process][report.number] = (task, entry)
        elif isinstance(report, messages.Release):
            task, entry = self._loans[process].pop(report.ask)
            if report.entry is None:
                task.cancel()
            else:
                entry.set_result(report.entry)

    def reclaim(self, process: TrialProcess) -> None:
        for task, _ in self._loans.pop(process, {}).values():
            task.cancel()

    def announce_exhaustion(self, processes: Iterable[TrialProcess]) -> None:
        if reason := self._allowance.exhausted:
            for process in set(processes) - self._told_of_exhaustion:
                self._told_of_exhaustion.add(process)
                process.send([messages.Exhausted(reason)])

    async def _lend(
        self, process: TrialProcess, ask: messages.Ask, entry: asyncio.Future[bytes]
    ) -> None:
        need = ask.need

        async def hold() -> bytes:
            process.send([messages.Grant(ask.number)])
            return await entry

        try:
            if isinstance(need, messages.Admission):
                await self._allowance.admit(need.quota, need.tokens)
                await hold()
            elif isinstance(need, messages.UserTurn):
                assert self._user is not None
                process.send([messages.Grant(ask.number, encode(await self._user.speak(need.cue)))])
            elif isinstance(need, messages.Lookup):
                found = await self._judging.once(
                    need.key, hold, bytes, lambda kept: None if kept == need.unreadable else kept
                )
                if not entry.done():
                    process.send([messages.Grant(ask.number, found)])
            else:
                async with self._judge_places:
                    await hold()
        except Exception as error:
            self._abort(error)
