"""Finds the model calls that trials leave to work in the background, which no trial pays for."""

import asyncio
import time

from assay.core.results import Doubt
from assay.tracing.ownership import unplaced

_PATIENCE_S = 1.0
_PAUSE_S = 0.01

LATE_CALL = Doubt(
    "A model was called after its trial had ended, so the cost and the tokens are too low. Wait "
    "for background work before returning."
)


class LateCalls:
    """Made before the first trial. A trial notices only those that begin before it ends."""

    def __init__(self, matter: bool) -> None:
        self._matter, self._strays = matter, unplaced.stray_calls
        self._known = self._running() if matter else set()

    async def were_made(self) -> bool:
        """Call it when no trial is running. It waits a moment for work that is still going."""
        if not self._matter:
            return False
        until = time.monotonic() + _PATIENCE_S
        self._known.add(asyncio.current_task())
        while self._strays == unplaced.stray_calls:
            if (running := self._running()) <= self._known or time.monotonic() > until:
                self._known = running
                return False
            await asyncio.sleep(_PAUSE_S)
        return True

    @staticmethod
    def _running() -> set[object]:
        return {*asyncio.all_tasks(), *unplaced.running.copy()}
