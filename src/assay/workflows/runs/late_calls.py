"""Finds the model calls that trials leave to work in the background, which no trial pays for."""

import asyncio
import time

from assay.core.policy import Gate
from assay.core.results import Doubt
from assay.tracing.ownership import unplaced

_PATIENCE_S = 1.0
_PAUSE_S = 0.01


class LateCalls:
    """Made before the first trial. A trial notices only those that begin before it ends."""

    def __init__(self, gate: Gate) -> None:
        self._matter = any(name.startswith(("cost_usd", "tokens")) for name in gate.named)
        self._strays = unplaced.stray_calls
        self._known = self._running() if self._matter else set()

    async def doubts(self) -> list[Doubt]:
        """Call it after the last trial. It waits a moment for the work that is still going."""
        if not self._matter:
            return []
        until = time.monotonic() + _PATIENCE_S
        while self._strays == unplaced.stray_calls:
            if self._running() <= self._known or time.monotonic() > until:
                return []
            await asyncio.sleep(_PAUSE_S)
        return [
            Doubt(
                "A model was called after its trial had ended, so the cost and the tokens are too "
                "low. Wait for background work before returning."
            )
        ]

    @staticmethod
    def _running() -> set[object]:
        return {*asyncio.all_tasks(), *unplaced.running.copy()}
