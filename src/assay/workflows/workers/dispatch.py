"""Spreads trials over many trial processes, and delivers each exactly once."""

import asyncio
import heapq
import time
from collections import Counter, defaultdict, deque
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager
from typing import Any, Self

from assay.core.errors import InfrastructureError, UsageError
from assay.core.trials import Trial
from assay.runner.interrupt import Interrupt
from assay.runner.pending import PendingTrial
from assay.runner.setup import Sessions, TrialSetup
from assay.runner.trials import Executor, Sink
from assay.workflows.project.loading import LoadedEval
from assay.workflows.project.uses import use_noter
from assay.workflows.workers.lending import Lender
from assay.workflows.workers.messages import Done, Fault, Order, Report, TrialKey, Used, key_of
from assay.workflows.workers.pools import LocalPool, open_pool
from assay.workflows.workers.project_source import assign
from assay.workflows.workers.supervisor import Supervisor
from assay.workflows.workers.trial_process import ProcessEndedError, TrialProcess, explain

# A trial that was in flight at this many losses may be their cause, so it gets one try alone.
_LOSSES_TO_SUSPECT = 2


@asynccontextmanager
async def open_executor(loaded: LoadedEval, interrupt: Interrupt) -> AsyncIterator[Executor]:
    """Has the eval loaded and checked on the workers. The executor serves one run."""
    where = loaded.options["executor"]
    async with open_pool(where) as pool:
        assignment, dumps = assign(loaded, is_local=isinstance(pool, LocalPool))
        supervisor = Supervisor(pool, assignment, loaded.setup.concurrency)
        try:
            await supervisor.start(interrupt)
            yield Dispatcher(supervisor, dumps).open
        finally:
            await supervisor.aclose()


class Dispatcher:
    """`open` is the executor. A trial is always in one place: waiting here, or in one process."""

    def __init__(self, supervisor: Supervisor, dumps: Callable[[Any], bytes]) -> None:
        self.warnings: list[str] = []
        self._supervisor = supervisor
        self._dumps = dumps
        self._waiting: deque[PendingTrial] = deque()
        self._suspects: deque[PendingTrial] = deque()
        self._losses: Counter[TrialKey] = Counter()
        self._isolating: set[TrialProcess] = set()
        self._dispatch_due = False

    @asynccontextmanager
    async def open(self, setup: TrialSetup, sessions: Sessions, sink: Sink) -> AsyncIterator[Self]:
        self._sink, self._note_use = sink, use_noter.get()
        self._lender = Lender(setup, sessions, sink.abort)
        async with sessions.judges, aclosing(self._lender), aclosing(self._supervisor):
            self._supervisor.attach(self)
            yield self
        self.warnings += [*self._supervisor.warnings, *sessions.judges.warnings]

    def start(self, pending: PendingTrial) -> None:
        self._waiting.append(pending)
        self._dispatch_soon()

    def abort(self, error: BaseException) -> None:
        self._sink.abort(error)

    def heard(self, process: TrialProcess, reports: list[Report]) -> None:
        for report in reports:
            if type(report) is Done:
                self._sink.deliver(process.in_flight.pop(report.key), report.trial)
            elif type(report) is Used:
                self._note_use(report.use, report.path)
            elif type(report) is Fault:
                self.abort(InfrastructureError(report.reason))
            else:
                self._lender.handle(process, report)
        if not process.in_flight:
            self._isolating.discard(process)
        self._lender.announce_exhaustion(self._supervisor.ready)
        if self._waiting or self._suspects:
            self._dispatch_soon()

    def lost(self, process: TrialProcess, problem: BaseException) -> None:
        self._lender.reclaim(process)
        self._isolating.discard(process)
        for key, pending in process.in_flight.items():
            self._losses[key] += 1
            if self._losses[key] < _LOSSES_TO_SUSPECT:
                self._waiting.append(pending)
            elif self._losses[key] == _LOSSES_TO_SUSPECT:
                self._suspects.append(pending)
            else:
                self._sink.deliver(pending, _fatal_trial(pending, problem))
        self._dispatch_soon()

    def _dispatch_soon(self) -> None:
        if not self._dispatch_due:
            self._dispatch_due = True
            asyncio.get_running_loop().call_soon(self._dispatch)

    def _dispatch(self) -> None:
        self._dispatch_due = False
        for process, batch in self._share_out().items():
            try:
                process.send(batch, self._dumps)
            except UsageError as error:
                self.abort(error)

    def _share_out(self) -> dict[TrialProcess, list[Order]]:
        """Each trial goes to the process with the fewest. Others wait while a suspect needs one."""
        processes = [
            process for process in self._supervisor.ready if process not in self._isolating
        ]
        loads = [(len(process.in_flight), number) for number, process in enumerate(processes)]
        heapq.heapify(loads)
        batches: defaultdict[TrialProcess, list[Order]] = defaultdict(list)
        while loads and (self._suspects or self._waiting):
            load, number = loads[0]
            process = processes[number]
            if not self._suspects:
                pending = self._waiting.popleft()
                heapq.heapreplace(loads, (load + 1, number))
            elif load == 0:
                pending = self._suspects.popleft()
                heapq.heappop(loads)
                self._isolating.add(process)
            else:
                break
            process.in_flight[key_of(pending)] = pending
            batches[process].append(pending)
        return batches


def _fatal_trial(pending: PendingTrial, problem: BaseException) -> Trial:
    return Trial(
        pending.case.id,
        pending.repeat,
        pending.case.case_hash,
        "error",
        time.time(),
        0.0,
        None,
        {},
        f"This trial was lost with its worker three times, the last alone. {explain(problem)}",
        infrastructure=not isinstance(problem, ProcessEndedError),
        attempt=pending.attempt,
        extra=pending.extra,
    )
