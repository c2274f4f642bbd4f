"""Notes which of a run's model servers are not the project's, for a replay that finds them down."""

import asyncio
from contextlib import suppress

from assay.config import Project
from assay.core.spending import Spending

_LOOK_AFTER_S = 0.5


class CalledServers:
    def __init__(self, project: Project, spending: Spending) -> None:
        self._project, self._spending = project, spending
        self._found: dict[frozenset[str], tuple[str, ...]] = {frozenset(): ()}

    def look_ahead(self) -> asyncio.TimerHandle:
        """Search while the run waits for its calls, so that its end need not."""
        loop = asyncio.get_running_loop()
        return loop.call_later(_LOOK_AFTER_S, loop.run_in_executor, None, self.outside)

    def outside(self) -> tuple[str, ...]:
        if (called := frozenset(self._spending.system_endpoints)) not in self._found:
            from assay.workflows.runs.own_servers import outside_servers

            with suppress(OSError):
                self._found[called] = outside_servers(self._project, called)
        return self._found.get(called, ())
