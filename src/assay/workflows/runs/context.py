"""What runs share: a project, its store, a budget, rate limits, connections and an interrupt."""

import sys
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from copy import copy
from typing import TYPE_CHECKING, Any, Self

from assay.config import current_project, use_project
from assay.core.redaction import register_environment_secrets
from assay.core.store_timeout import StoreTimeout
from assay.evaluators.judges.session import JudgeSession
from assay.models.allowance import LocalAllowance
from assay.models.pool import ConnectionPool
from assay.models.session import ModelSession
from assay.runner.interrupt import Interrupt
from assay.runner.progress import ProgressDisplay
from assay.runner.scheduler import Journal, Scheduler
from assay.runner.setup import LocalJudgeSlots, Sessions, TrialSetup
from assay.runner.shared_slots import JudgeShare, SharedSlots
from assay.runner.tuning import tuned_for
from assay.workflows.catalog.run_catalog import RunCatalog

if TYPE_CHECKING:
    from assay.models.model import Model


class RunContext:
    """Any number of runs may be opened inside its `async with`, in turn or at once."""

    def __init__(
        self,
        catalog: RunCatalog,
        *,
        max_cost: float | None = None,
        interrupt: Interrupt | None = None,
        progress: bool | None = None,
    ) -> None:
        self.project = catalog.project
        self.catalog = catalog
        self.allowance = LocalAllowance(max_cost)
        self.interrupt = interrupt or Interrupt()
        self.shows_progress = sys.stderr.isatty() if progress is None else progress
        self._pool = ConnectionPool()
        self._stack = AsyncExitStack()
        self._slots: SharedSlots | None = None
        self._judge_slots: LocalJudgeSlots | None = None

    async def __aenter__(self) -> Self:
        self._stack.enter_context(tuned_for(1))  # Opening a run imports its models' libraries.
        register_environment_secrets()
        self._stack.enter_context(use_project(self.project))
        await self._stack.enter_async_context(self._pool)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    def on(self, catalog: RunCatalog) -> Self:
        """This context, for an eval that has another store."""
        other = copy(self)
        other.catalog = catalog
        return other

    def interleaved(self, concurrency: int, judge_concurrency: int | None) -> Self:
        """This context, for runs that go on at once within these limits, and show no progress."""
        other = copy(self)
        other._slots, other.shows_progress = SharedSlots(concurrency), False
        other._judge_slots = LocalJudgeSlots(judge_concurrency) if judge_concurrency else None
        return other

    def prepare(self, setup: TrialSetup, models: Iterable["Model"]) -> None:
        """Make room for a run's calls, and refuse a model or a store that cannot serve it."""
        self._stack.enter_context(tuned_for(setup.most_calls))
        ModelSession(allowance=self.allowance).require_prices(models)
        _ = self.catalog.store  # Opened now, so that a wrong setting is refused before any call.

    def scheduler(
        self,
        setup: TrialSetup,
        journal: Journal,
        label: str,
        store_timeout: StoreTimeout | None = None,
        **options: Any,
    ) -> Scheduler:
        """What runs trials under this context's budget. `label` names them in the progress line."""
        sessions = Sessions(
            ModelSession(pool=self._pool, allowance=self.allowance),
            JudgeSession(self.catalog.store if setup.caches_verdicts else None, store_timeout),
            JudgeShare(self._judge_slots)
            if self._judge_slots
            else LocalJudgeSlots(setup.judge_concurrency),
        )
        display = ProgressDisplay(label) if self.shows_progress else None
        return Scheduler(
            setup,
            sessions,
            journal,
            interrupt=self.interrupt,
            display=display,
            shared=self._slots,
            **options,
        )


@asynccontextmanager
async def open_context(scores: Any = None, **options: Any) -> AsyncIterator[RunContext]:
    """A context in the current project, on the store that `scores` names."""
    with RunCatalog(current_project(), scores) as catalog:
        async with RunContext(catalog, **options) as context:
            yield context
