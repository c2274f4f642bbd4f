"""Runs the target in one trial process, and scores its outputs in this one."""

import asyncio
import pickle
from collections.abc import AsyncIterator, Collection
from contextlib import aclosing, asynccontextmanager, suppress
from typing import Self

from msgspec.structs import replace

from assay.conversations.simulated_user import Speaker
from assay.core.cases import Case
from assay.core.errors import InfrastructureError, UsageError
from assay.core.spans import Usage
from assay.core.trials import Trial, Verdict
from assay.runner.pending import PendingTrial
from assay.runner.scoring import trial_status
from assay.runner.setup import Sessions, TrialSetup
from assay.runner.trials import Sink, TrialRunner
from assay.workflows.workers.lending import Lender
from assay.workflows.workers.messages import Fault, Produced, Report, TrialKey, key_of
from assay.workflows.workers.trial_process import TrialProcess, explain

_ASSUMED = Verdict("pass", reason="The merge-base has no such check, and today's is no evidence.")


class RemoteProducer:
    """`open` is the executor. The process is not replaced: if it fails, the run ends."""

    def __init__(self, process: TrialProcess, user: Speaker | None = None) -> None:
        self._user = user
        self.failure: str | None = None
        self.suspect: Collection[str] = ()
        """Checks that can fail an output only if the process's own check of that name does too."""
        self.new_cases: Collection[str] = ()
        """Those that the old code was not written for. It fails one by raising an error."""
        self.sends_whole_cases = False
        self._process = process
        self._own_verdicts: dict[TrialKey, dict[str, Verdict]] = {}

    @asynccontextmanager
    async def open(self, setup: TrialSetup, sessions: Sessions, sink: Sink) -> AsyncIterator[Self]:
        self._sink = sink
        self._scorer = TrialRunner(setup, sessions, self)
        self._lender = Lender(setup, sessions, sink.abort, self._user)
        self.warnings = self._scorer.warnings
        async with self._scorer, aclosing(self._lender):
            serving = asyncio.create_task(self._serve(sink))
            try:
                yield self
            finally:
                serving.cancel()
                await asyncio.wait([serving])

    def start(self, pending: PendingTrial) -> None:
        if pending.result is not None:
            self._scorer.start(pending)
            return
        self._process.in_flight[key_of(pending)] = pending
        if not self.sends_whole_cases:
            # The rest of the case may hold objects that only this process can load.
            case = pending.case
            pending = replace(pending, case=Case(case.id, case.input, case.case_hash))
        self._process.send([pending])

    def deliver(self, pending: PendingTrial, trial: Trial) -> None:
        own = dict.fromkeys(self.suspect, _ASSUMED) | self._own_verdicts.pop(key_of(pending), {})
        if own and trial.checks:
            checks = {name: _better(x, own.get(name, x)) for name, x in trial.checks.items()}
            status, error = trial_status(checks)
            trial = replace(trial, checks=checks, status=status, error=error)
        self._sink.deliver(pending, trial)

    def abort(self, error: BaseException) -> None:
        self._sink.abort(error)

    async def _serve(self, sink: Sink) -> None:
        try:
            await self._process.serve(self._hear)
        except Exception as problem:
            self.failure = explain(problem)
            sink.abort(InfrastructureError(self.failure))

    def _hear(self, reports: list[Report]) -> None:
        for report in reports:
            if type(report) is Produced:
                if report.own_verdicts:
                    self._own_verdicts[report.key] = report.own_verdicts
                report.result.lossy = True
                if report.pickled_output is not None:
                    with suppress(Exception):  # Its class may be gone, which leaves the JSON.
                        report.result.output = pickle.loads(report.pickled_output)
                        report.result.lossy = False
                pending, result = self._process.in_flight.pop(report.key), report.result
                if result.error and not result.infrastructure and pending.case.id in self.new_cases:
                    result.failed = True
                self.start(replace(pending, result=result))
            elif type(report) is Fault:
                raise UsageError(report.reason)
            else:
                self._lender.handle(self._process, report)
        self._lender.announce_exhaustion([self._process])


def _better(todays: Verdict, own: Verdict) -> Verdict:
    """With what both used."""
    is_higher = (own.passed, own.score or 0) > (todays.passed, todays.score or 0)
    better = own if is_higher or (todays.status, own.status) == ("error", "fail") else todays
    if own is todays or not (used := [x.usage for x in (todays, own) if x.usage]):
        return better
    return replace(better, judged=True, usage=sum(used, Usage()))
