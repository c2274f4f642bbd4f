"""The coordinator's end of one trial process."""

import asyncio
import copyreg
import os
import pickle
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pkgutil import resolve_name
from typing import Any

import msgspec

from assay.core.attachments import KEY, attachments_in
from assay.core.errors import UsageError
from assay.core.failures import describe_failure
from assay.runner.pending import PendingTrial
from assay.workflows.workers.assignment import Assignment
from assay.workflows.workers.messages import (
    HEARTBEAT_S,
    Attached,
    Fault,
    Order,
    Ready,
    Report,
    TrialKey,
)
from assay.workflows.workers.pools import Pool
from assay.workflows.workers.relay import EXIT_S

_LOADING_S = 300.0
_SILENCE_S = 5 * HEARTBEAT_S

_decode_reports = msgspec.json.Decoder(Report).decode_lines
# It does not say where it is from, so each pickle of it would search every loaded module.
copyreg.pickle(msgspec.UnsetType, lambda _: (resolve_name, ("msgspec:UNSET",)))


class ProcessEndedError(Exception):
    """The trial process crashed or froze, while its worker went on answering."""


class TrialProcess:
    """Await `start`, then `serve`, and whatever happens `stop`.

    Any failure is final, and nothing is read afterwards, so its trials can be given to another.
    """

    def __init__(self, pool: Pool, worker: str, assignment: Assignment, slot: int = 0) -> None:
        self.worker = worker
        self.slot = slot
        self.ready = False
        self.in_flight: dict[TrialKey, PendingTrial] = {}
        self._pool = pool
        self._assignment = assignment
        self._key = os.urandom(16).hex()
        self._unsent = bytearray()
        self._has_unsent = asyncio.Event()
        self._unread = bytearray()
        self._attached: set[str] = set()
        self._started = False

    async def start(self) -> Ready:
        """Wait until it has loaded its code. A refusal is a UsageError."""
        await self._pool.reach(self.worker)
        self._started = True
        await self._pool.call(self.worker, "start", self._key)
        await self._pool.call(self.worker, "send", self._key, pickle.dumps(self._assignment))
        first, *_ = await self._receive(_LOADING_S)
        if isinstance(first, Fault):
            raise UsageError(first.reason)
        assert isinstance(first, Ready)
        self.ready = True
        return first

    def send(self, orders: list[Order], dumps: Callable[[Any], bytes] = pickle.dumps) -> None:
        try:
            data = dumps(orders)
            if KEY.encode() in data:
                self._unsent += pickle.dumps(list(self._new_files(orders)))
            self._unsent += data
        except Exception as error:
            problem = f"A case cannot be sent to the workers: {describe_failure(error)}"
            raise UsageError(problem) from error
        self._has_unsent.set()

    def _new_files(self, orders: list[Order]) -> Iterator[Attached]:
        for order in orders:
            if isinstance(order, PendingTrial):
                output = order.result and order.result.output
                for file in attachments_in([order.case.input, order.case.expected, output]):
                    if file.sha256 not in self._attached:
                        self._attached.add(file.sha256)
                        yield Attached(file.file_name, file.read_bytes())

    async def serve(self, hear: Callable[[list[Report]], None]) -> None:
        """Carry orders there and reports back, until that fails or is cancelled."""
        halves = [asyncio.create_task(half) for half in (self._write(), self._read(hear))]
        try:
            for half in (await asyncio.wait(halves, return_when=asyncio.FIRST_COMPLETED))[0]:
                half.result()
        finally:
            for half in halves:
                half.cancel()
                half.add_done_callback(lambda ended: ended.cancelled() or ended.exception())

    async def stop(self) -> None:
        """Where the worker is out of reach, its relay ends the process in time."""
        if self._started:
            with suppress(Exception):
                async with asyncio.timeout(EXIT_S + 1):
                    await self._pool.call(self.worker, "stop", self._key)

    async def _write(self) -> None:
        """What gathers during one call is the next batch."""
        while await self._has_unsent.wait():
            self._has_unsent.clear()
            data, self._unsent = bytes(self._unsent), bytearray()
            await self._pool.call(self.worker, "send", self._key, data)

    async def _read(self, hear: Callable[[list[Report]], None]) -> None:
        # Only code that never lets go of the interpreter can keep the heartbeat from coming.
        limits = self._assignment.limits
        frozen_after_s = max(limits.timeout, limits.evaluator_timeout) + _SILENCE_S
        while True:
            hear(await self._receive(frozen_after_s))

    async def _receive(self, frozen_after_s: float) -> list[Report]:
        # Counted poll by poll, so that time in which this process stood still is not the other's.
        silent_since = None
        while (data := await self._pool.call(self.worker, "receive", self._key)) is not None:
            self._unread += data
            if b"\n" in data:
                lines, _, self._unread = self._unread.rpartition(b"\n")
                reports: list[Report] = _decode_reports(lines)
                return reports
            if data or silent_since is None:
                silent_since = time.monotonic()
            elif (silence := time.monotonic() - silent_since) > frozen_after_s:
                raise ProcessEndedError(f"Its trial process was frozen for {silence:.0f} s.")
        raise ProcessEndedError("Its trial process ended unexpectedly.")


def explain(problem: BaseException) -> str:
    """Why a trial process was lost or refused, as sentences about its worker."""
    if isinstance(problem, UsageError | ProcessEndedError):
        return str(problem)
    return f"The connection to it failed ({describe_failure(problem)})."
