"""Finds a variant that was answered from what a sibling left in the application.

Variants may share a process, and so its clients and caches. One that did just as a sibling did may
have had no effect, or may never have been tried. A process of its own tells which.
"""

import asyncio
import os
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from itertools import islice
from pathlib import Path
from random import Random

from assay.core.arguments import option
from assay.core.errors import AssayError
from assay.core.file_activity import TICK_NS, Use, observing_files
from assay.core.results import Doubt
from assay.core.sources import portable_path
from assay.core.spans import total_usage
from assay.core.tally import FAIL, PASS, Tally
from assay.core.trials import Trial
from assay.runner.pending import PendingTrial
from assay.runner.replies import Replies
from assay.runner.sampler import InOrder
from assay.stores.trial_index import TrialIndex
from assay.tracing.capture import current_capture
from assay.workflows.groups.opening import can_run_apart, imports_write_files, may_keep_state
from assay.workflows.project.loading import LoadedEval
from assay.workflows.project.options import ONE_PROCESS, RunOptions
from assay.workflows.project.patterns import absolute_patterns, is_listed
from assay.workflows.project.tree import is_never_source
from assay.workflows.project.uses import last_written, use_noter
from assay.workflows.runs.running import OpenEval

_SAMPLE = 60
_MOST_BY_CHANCE = 2
"""So many trials of the sample may differ in a system that is nearly steady."""
_MOST_FILES = 100_000

_running: ContextVar[str | None] = ContextVar("assay_variant", default=None)


class Siblings:
    """The variants of one eval, which are held to a threshold or a baseline."""

    def __init__(self, variants: Sequence[OpenEval]) -> None:
        self._has_run = {_name(one): asyncio.Event() for one in variants}
        self._results: dict[str, _Results] = {}
        run = variants[0].run
        count = len(run.tally.roster)
        self._order = Random(run.experiment.seed).sample(range(count), count)
        self._uses: defaultdict[tuple[Use, str], set[str]] = defaultdict(set)
        self._began = time.time_ns() - TICK_NS
        self._processes = asyncio.Semaphore(1 if imports_write_files() else os.cpu_count() or 1)
        project = variants[0].loaded.project
        self._shared_files = absolute_patterns(project.root, project.settings.shared_files)

    @contextmanager
    def running(self, variant: OpenEval) -> Iterator[None]:
        """The block is in a task of its own."""
        _running.set(name := _name(variant))

        def note(use: Use, path: str) -> None:
            if len(self._uses) < _MOST_FILES:
                self._uses[use, path].add(name)

        def note_own(use: Use, path: str) -> None:
            if _running.get() == name and current_capture() is not None:
                note(use, path)

        use_noter.set(note)
        try:
            with observing_files(note_own):
                yield
        finally:
            self._has_run[name].set()

    def _doubt_of_files(self, variant: OpenEval, opening: str) -> Doubt | None:
        name, uses = _name(variant), self._uses.copy()
        for (use, path), users in uses.items():
            if use in ("read", "database") and name in users:
                writers = {*uses.get(("write", path), ()), *uses.get(("database", path), ())}
                is_fresh = writers - {name} and last_written(Path(path)) > self._began
                is_exempt = is_never_source(Path(path)) or is_listed(path, self._shared_files)
                if is_fresh and not is_exempt:
                    return Doubt(
                        f"{opening} used {portable_path(path, variant.loaded.project.root)}, which "
                        "another variant wrote. Key that cache by what varies. If it is a log, or "
                        "the same for all, list it or its folder in assay.toml's shared_files."
                    )
        return None

    async def examine(self, variant: OpenEval) -> None:
        """Call it once the variant's trials have run. It waits for those of the others."""
        name, run = _name(variant), variant.run
        mine = self._results[name] = _Results(variant)
        run.leave_race()
        self._has_run[name].set()
        for event in self._has_run.values():
            await event.wait()
        for twin, theirs in self._results.items() if not run.cut_short else ():
            both = (at for at in self._order if mine.has(at) and theirs.has(at))
            sample = {at: mine[at] for at in islice(both, _SAMPLE)} if twin != name else {}
            if _may_be_one_work([(trial, theirs[at]) for at, trial in sample.items()]):
                if doubt := await self._doubt(variant, twin, sample):
                    run.doubts.append(doubt)
                return
        if run.chosen.record is not None and (doubt := self._doubt_of_files(variant, "It")):
            run.doubts.append(doubt)

    async def _doubt(self, variant: OpenEval, twin: str, sample: dict[int, Trial]) -> Doubt | None:
        alike, alone = f"It did just as the variant {twin} did", f"alone, with {option('variant')}"
        if doubt := self._doubt_of_files(variant, f"{alike}, and"):
            return doubt
        if not may_keep_state(variant.loaded):
            return None
        async with self._processes:
            differs = await _differs_apart(variant, sample)
        if differs is None:
            said = f"{alike}, and may have used its client or cache. To be sure, run it {alone}."
            return Doubt(said, blocks=False)
        if differs:
            return Doubt(
                f"{alike}, but does otherwise in a process of its own. Key the application's "
                f"clients and caches by what varies, or run it {alone}."
            )
        return None


def _name(variant: OpenEval) -> str:
    assert variant.loaded.eval.variant is not None
    return variant.loaded.eval.variant.name


class _Results(dict[int, Trial]):
    """The first trial of each of a variant's cases, by position. It is read when first wanted."""

    def __init__(self, variant: OpenEval) -> None:
        self._tally, self._index = variant.run.tally, TrialIndex(variant.run.journal())

    def has(self, position: int) -> bool:
        tally = self._tally
        return position < len(tally.roster) and tally.statuses[tally.row(position, 0)] in (
            PASS,
            FAIL,
        )

    def __missing__(self, position: int) -> Trial:
        trial = self._index.planned(self._tally.roster.ids[position], 0)
        assert trial is not None
        return self.setdefault(position, trial)


def _requests(trial: Trial) -> list[str]:
    """What it sent to models. One that was not read is known by its model and address."""
    calls = (span for span in trial.spans if span.usage)
    return sorted(x.recording.request if x.recording else f"{x.model} {x.endpoint}" for x in calls)


def _may_be_one_work(pairs: Sequence[tuple[Trial, Trial]]) -> bool:
    """Whether the first did nothing different on any case, or often had the other's output free."""
    same = free = 0
    for one, other in pairs:
        if one.usage and other.usage:
            same += _requests(one) == _requests(other)
        elif one.output == other.output:
            same, free = same + 1, free + bool(other.usage)
    return 0 < same == len(pairs) or free > _MOST_BY_CHANCE


async def _differs_apart(variant: OpenEval, sample: dict[int, Trial]) -> bool | None:
    """None if it cannot be tried. Its own replies answer it, so doing the same again is free."""
    from assay.workflows.workers.dispatch import open_executor

    run, eval, project = variant.run, variant.loaded.eval, variant.loaded.project
    if not can_run_apart(eval, project):
        return None
    again = _Again(variant, sample)
    with suppress(AssayError):  # As when this process holds a lock that an import takes.
        apart = LoadedEval(eval, variant.loaded.options | RunOptions(executor=ONE_PROCESS), project)
        async with (
            open_executor(apart, run.context.interrupt) as executor,
            run.context.scheduler(apart.setup, again, eval.name, executor=executor) as scheduler,
        ):
            cut_short = await scheduler.run(again)
        if again.differences > min(_MOST_BY_CHANCE, len(sample) - 1):
            return True
        return None if cut_short or again.compared < len(sample) else False
    return None


class _Again(InOrder):
    """Runs a sample's trials again, and is the journal that keeps none of them."""

    def __init__(self, variant: OpenEval, sample: dict[int, Trial]) -> None:
        run, self._sample = variant.run, sample
        self._spending = run.tally.spending
        self.compared = self.differences = 0
        trials = (
            PendingTrial(run.read_case(at), 0, at, replies=Replies.of_trial(trial))
            for at, trial in sample.items()
            if self.differences <= _MOST_BY_CHANCE
        )
        super().__init__(Tally(run.tally.roster, 1, run.tally.checks), trials)

    def observe(self, pending: PendingTrial, trial: Trial) -> None:
        earlier = self._sample[pending.position]
        if spent := total_usage(x for x in trial.spans if x.usage and not x.usage.replayed):
            self._spending.add_discarded(spent)
        if not trial.infrastructure:
            self.compared += 1
            # It may send fewer, where it has a cache of its own on disk.
            has_new_request = not set(_requests(trial)).issubset(_requests(earlier))
            self.differences += has_new_request or trial.status != earlier.status

    def append(self, trials: list[Trial]) -> None: ...

    def sync_now_and_then(self) -> None: ...
