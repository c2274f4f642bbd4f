"""The program of a trial process: it loads the code that it is assigned, and runs trials."""

import asyncio
import os
import pickle
import sys
import threading
from collections.abc import Coroutine
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from shutil import rmtree
from tempfile import mkdtemp
from time import perf_counter, time
from typing import Any

from msgspec.structs import replace

from assay.config import use_project
from assay.core.attachments import offer
from assay.core.cases import without_checks
from assay.core.failures import describe_failure
from assay.core.file_activity import Use, observing_files
from assay.core.jsonform import to_json
from assay.core.redaction import register_environment_secrets
from assay.core.sources import checkout_of
from assay.core.text import valid_text
from assay.core.trials import UNTIMED, Trial
from assay.evaluators.judges.session import JudgeSession
from assay.models.session import ModelSession
from assay.runner.late_calls import LateCalls
from assay.runner.loop import run_sync
from assay.runner.outputs import TargetResult
from assay.runner.pending import PendingTrial
from assay.runner.setup import LocalJudgeSlots, Sessions
from assay.runner.trials import TrialRunner
from assay.runner.tuning import tuned_for
from assay.stores.record_files import write_copy
from assay.workflows.project.uses import first_uses, source_of
from assay.workflows.workers.assignment import ATTACHMENTS_PREFIX, Assignment, LoadedCode
from assay.workflows.workers.borrowing import BorrowedAllowance, BorrowedJudgeSlots, BorrowedJudging
from assay.workflows.workers.messages import (
    Attached,
    Done,
    Exhausted,
    Fault,
    Grant,
    Produced,
    Ready,
    Used,
    key_of,
)
from assay.workflows.workers.pipe import CoordinatorPipe
from assay.workflows.workers.relay import EXIT_S


class _TrialServer:
    """The runner of a local run, with its limits and its sink at the other end of a pipe."""

    def __init__(self, code: LoadedCode, assignment: Assignment, pipe: CoordinatorPipe) -> None:
        self._allowance = BorrowedAllowance(pipe, assignment.max_cost)
        sessions = Sessions(
            ModelSession(allowance=self._allowance),
            BorrowedJudging(pipe) if code.setup.caches_verdicts else JudgeSession(None),
            BorrowedJudgeSlots(pipe) if code.setup.judge_concurrency else LocalJudgeSlots(),
        )
        setup = replace(code.setup, evaluators=code.setup.evaluators or code.own_checks)
        self._runner = TrialRunner(setup, sessions, self)
        self._code = code
        self._pipe = pipe
        self._tasks: set[asyncio.Task[None]] = set()
        self._ended = asyncio.Event()
        self._files: Path | None = None
        self._holds_cost, self._in_flight = assignment.holds_cost, 0

    async def serve(self) -> None:
        self._loop = asyncio.get_running_loop()
        async with self._runner:
            self._late = LateCalls(self._holds_cost)
            self._pipe.report(Ready(self._code.system))
            self._pipe.start_reporting()
            threading.Thread(target=self._listen, name="assay-orders", daemon=True).start()
            await self._ended.wait()

    def deliver(self, pending: PendingTrial, trial: Trial) -> None:
        self._in_flight -= 1
        if self._holds_cost and not self._in_flight:
            self._spawn(self._deliver_last(pending, trial))
        else:
            self._pipe.report(Done(key_of(pending), trial))

    async def _deliver_last(self, pending: PendingTrial, trial: Trial) -> None:
        """No other trial may follow, to notice what this one has left running."""
        if await self._late.may_be_made():
            trial = replace(trial, stray_calls=True)
        self._pipe.report(Done(key_of(pending), trial))

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)

    def abort(self, error: BaseException) -> None:
        self._pipe.report(Fault(f"A worker stopped the run with {describe_failure(error)}"))

    def _listen(self) -> None:
        try:
            while True:
                orders = self._pipe.receive()
                for order in orders:
                    if type(order) is Grant:
                        self._pipe.granted(order)
                    elif type(order) is Attached:
                        self._keep(order)
                    elif type(order) is Exhausted:
                        self._allowance.announced = order.reason
                if trials := [order for order in orders if type(order) is PendingTrial]:
                    self._loop.call_soon_threadsafe(self._start_all, trials)
        except EOFError:
            pass
        except Exception as error:
            self.abort(error)
        if self._files is not None:
            rmtree(self._files, ignore_errors=True)
        # Even with the relay dead, a call that hangs must not keep this process.
        deadline = threading.Timer(EXIT_S, os._exit, [0])
        deadline.daemon = True
        deadline.start()
        self._loop.call_soon_threadsafe(self._ended.set)

    def _keep(self, file: Attached) -> None:
        self._files = self._files or Path(mkdtemp(prefix=ATTACHMENTS_PREFIX))
        write_copy(path := self._files / file.file_name, file.data)
        offer(path.stem, path)

    def _start_all(self, trials: list[PendingTrial]) -> None:
        try:
            for pending in trials:
                if self._code.setup.evaluators:
                    self._in_flight += 1
                    self._runner.start(pending)
                else:
                    self._spawn(self._produce(pending))
        except Exception as error:
            self.abort(error)

    async def _produce(self, pending: PendingTrial) -> None:
        case = pending.case
        input = self._code.own_inputs.get((case.id, without_checks(case.case_hash)), case.input)
        pending = replace(pending, case=replace(case, input=input))
        began, overhead = perf_counter(), self._code.overhead()
        try:
            result = await self._runner.produce(pending)
            _shorten(result, (self._code.overhead() - overhead) / (perf_counter() - began))
            pickled = None
            with suppress(Exception):
                pickled = pickle.dumps(result.output)
            as_json = replace(result, output=to_json(result.output))
            own = {}
            if self._code.own_checks:
                own = (await self._runner.score(pending, result)).checks
            self._code.check(result.output)
        except (Exception, KeyboardInterrupt) as error:
            self._pipe.report(Fault(describe_failure(error)))
            return
        self._pipe.report(Produced(key_of(pending), as_json, pickled, own))


def _shorten(result: TargetResult, share: float) -> None:
    """Leave the watch's share out of a trial's times.

    Its work for other trials counts too, since they share one interpreter with this one.
    """
    if share and result.duration_ms != UNTIMED:
        kept = max(1 - share, 0)
        result.duration_ms = round(result.duration_ms * kept, 3) or 0.001
        result.first_token_ms = result.first_token_ms and round(result.first_token_ms * kept, 3)


def _reporting_uses(code: LoadedCode, pipe: CoordinatorPipe) -> AbstractContextManager[None]:
    def report(use: Use, path: str) -> None:
        pipe.report(Used(use, valid_text(source_of(path) if use == "read" else path)))

    top = checkout_of(code.project.root)
    return observing_files(first_uses(top, report, time())) if code.reports_uses else nullcontext()


def main() -> None:
    search_path, sys.argv[1:] = sys.argv[1:], []
    pipe = CoordinatorPipe()
    register_environment_secrets()
    try:
        assignment: Assignment = pipe.receive()
    except EOFError:
        return
    try:
        code = assignment.source.load(assignment, search_path)
    except Exception as error:
        pipe.write([Fault(describe_failure(error))])
        return
    if assignment.user is not None:
        from assay.workflows.workers.lent_user import borrow_user

        borrow_user(assignment.user, pipe)
    with use_project(code.project), tuned_for(code.setup.most_calls), _reporting_uses(code, pipe):
        run_sync(_TrialServer(code, assignment, pipe).serve())
    sys.stdout.flush()  # A thread that users' code left behind prevents the usual exit.


if __name__ == "__main__":
    main()
