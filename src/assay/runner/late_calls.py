"""Finds the model calls that trials leave to work in the background, which no trial pays for."""

import asyncio
import time

from assay.core.results import Doubt
from assay.tracing.hooks import follow_tasks
from assay.tracing.ownership import unplaced, waits_for_jobs

_PATIENCE_S = 1.0
_PAUSE_S = 0.01

LATE_CALL = Doubt(
    "Background work called a model after its trial had ended, or is still running and may yet, so "
    "the cost and the tokens may be too low. Wait for background work before returning."
)


class LateCalls:
    """Made before the first trial. A trial notices only those that begin before it ends."""

    def __init__(self, matter: bool) -> None:
        self._matter, self._strays = matter, unplaced.stray_calls
        self._before = set(_left_running()) if matter else set()
        self._waited_for = {*self._before, *asyncio.all_tasks()} if matter else set()
        self.follow()

    def follow(self) -> None:
        """Call it again whenever the hooks of a run are put in place anew."""
        if self._matter:
            follow_tasks()

    async def may_be_made(self) -> bool:
        """Call it when no trial is running. It waits a moment for work that is still going."""
        if not self._matter:
            return False
        until = time.monotonic() + _PATIENCE_S
        self._waited_for.add(asyncio.current_task())
        while self._strays == unplaced.stray_calls:
            left = _left_running()
            running = {*left, *asyncio.all_tasks()}
            if running <= self._waited_for or time.monotonic() > until:
                self._waited_for = running
                # A worker that all trials share is started by one of them.
                starts = {start for work, start in left.items() if work not in self._before}
                return len(starts) > len({purpose for _, purpose in starts})
            await asyncio.sleep(_PAUSE_S)
        self._strays = unplaced.stray_calls
        return True


def _left_running() -> dict[object, tuple[object, object]]:
    """The busy work of the trials that have returned, each with its trace and its purpose."""
    now = time.monotonic()
    timers = [
        x for x in list(unplaced.timers.items()) if x[0].when() > now and not x[0].cancelled()
    ]
    return {
        work: (owner, purpose)
        for work, (owner, purpose) in (*unplaced.unfinished.copy().items(), *timers)
        if owner.returned and not waits_for_jobs(work)
    }
