"""Notes what later runs must know of a run's servers, such as which are not the project's."""

import asyncio
from collections.abc import Collection, Iterable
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

    def notes(self, addresses: Collection[str]) -> Iterable[tuple[str, str]]:
        """What a later run must know of the servers that its baseline tried to reach."""
        if not addresses:
            return ()
        from assay.workflows.runs.own_servers import notes_on_servers

        return notes_on_servers(self._project, addresses)
