"""Chooses the run whose replies are replayed, and offers them to the matching trials."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from heapq import nlargest
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from assay.core.arguments import option
from assay.core.errors import RecordError
from assay.core.experiments import Experiment
from assay.core.policy import Gate
from assay.core.replays import Replay
from assay.core.results import Doubt
from assay.core.tally import PASS
from assay.core.trials import Trial
from assay.runner.pending import PendingTrial
from assay.runner.progress import Progress
from assay.runner.replies import Replies
from assay.runner.sampler import Sampler
from assay.stores.record import Record
from assay.stores.trial_index import TrialIndex
from assay.workflows.baselines.latest import is_latest_behind
from assay.workflows.baselines.search import ChosenBaseline
from assay.workflows.catalog.current import is_usable
from assay.workflows.catalog.run_catalog import RunCatalog

_PACED = 3
_NOTICEABLE_MS = 100

FindTrial = Callable[[PendingTrial], Trial | None]
"""The earlier trial whose replies one may get. It gives no trial for two."""


class Source(Struct, frozen=True):
    """What a run replays. Where there is nothing, a warning says why."""

    replay: Replay | None = None
    trials: TrialIndex | None = None
    warnings: tuple[str, ...] = ()


def choose_source(
    catalog: RunCatalog, run: Experiment, chosen: ChosenBaseline, wanted: Any, *, judges: bool
) -> Source:
    """`wanted` names a run, or is True for the baseline, and failing that the newest run."""
    reference, lack = None, "the eval has no earlier run with model calls"
    record: Record | None
    if wanted is not True and wanted != run.eval:
        reference = str(getattr(wanted, "path", wanted))
        try:
            record = catalog.record(reference, run.eval)
        except RecordError as error:
            raise RecordError(f"There is nothing to replay. {error}") from error
    elif chosen.is_merge_base:
        here = catalog.own_runs(run.eval, run.fingerprint.code_version)
        clean = (other for other in here if other.fingerprint.version_dirty is False)
        record = _newest(catalog, filter(is_usable, clean))
        lack = "branches need a live run of this commit"
    elif is_latest_behind(catalog, run, chosen.record):
        record, lack = None, "`latest` takes in gains and new cases only from a live run"
    else:
        record = chosen.record or _newest(catalog, catalog.own_runs(run.eval))
    if record is None:
        return Source(warnings=(f"Nothing was replayed, since {lack}.",))
    from assay.workflows.runs.own_servers import live_servers

    endpoints = record.tally.spending.system_endpoints
    live = live_servers(catalog.project, endpoints, record.experiment.outside_servers)
    source = record.experiment.run_id
    replay = Replay(source=source, reference=reference, judges=judges, live_servers=live)
    return Source(replay, TrialIndex(record))


def _newest(catalog: RunCatalog, runs: Iterable[Experiment]) -> Record | None:
    """Of the runs that a model answered. One that was cut short is the last resort."""
    partial = None
    for run in runs:
        used = run.cost.total
        if (used.tokens or used.unpriced) and run.rescored_from is None:
            if run.status == "finished":
                return catalog.record_of(run)
            if run.status == "interrupted":
                partial = partial or run
    return catalog.record_of(partial) if partial else None


def recorded_source(catalog: RunCatalog, run: Experiment, chosen: ChosenBaseline) -> Source:
    """What a run replayed when it started."""
    if (replay := run.replay) is None:
        return Source(warnings=("Nothing was replayed, since the run began without replay.",))
    if chosen.record is not None and chosen.record.experiment.run_id == replay.source:
        return Source(replay, TrialIndex(chosen.record))
    for reference in filter(None, (replay.source, replay.reference)):
        with suppress(RecordError):
            record = catalog.record(reference, run.eval)
            if record.experiment.run_id == replay.source:
                return Source(replay, TrialIndex(record))
    return Source(warnings=(f"Run {replay.source} is gone, so the remaining calls were live.",))


class Pacing:
    """Chooses the trials that are replayed at their live pace, since code may read the clock.

    They are the slowest passes, which a time budget would cut first, or all if time is gated.
    """

    def __init__(self, source: Record, gate: Gate) -> None:
        self._paces_all = any(
            name.startswith(("latency_ms", "first_token_ms")) for name in gate.named
        )
        tally = source.tally
        timed = (row for row, ms in enumerate(tally.durations_ms) if ms >= _NOTICEABLE_MS)
        slowest = nlargest(
            _PACED, timed, lambda x: (tally.statuses[x] == PASS, tally.durations_ms[x])
        )
        keys = {x: (tally.roster.ids[x // tally.repeats], x % tally.repeats) for x in slowest}
        self._slowest = set(keys.values())
        self._had_passed = {key for row, key in keys.items() if tally.statuses[row] == PASS}
        self._broken: list[str] = []

    def replies_of(self, earlier: Trial, *, judges: bool, live: Collection[str]) -> Replies:
        replies = Replies.of_trial(earlier, judges=judges, live=live)
        is_paced = self._paces_all or (earlier.case, earlier.repeat) in self._slowest
        return replace(replies, is_paced=True) if is_paced else replies

    def observe(self, trial: Trial) -> None:
        is_watched = not self._paces_all and (trial.case, trial.repeat) in self._had_passed
        if is_watched and trial.status != "pass":
            calls = [span.usage for span in trial.spans if span.usage]
            if calls and all(used.replayed == used.calls for used in calls):
                self._broken.append(trial.case)

    def doubts(self) -> Iterator[Doubt]:
        for case in self._broken[:1]:
            yield Doubt(
                f"The case {case!r} no longer passes, on the same replies at their live pace. Most "
                "replies came at once, which may hide a limit on time. Run without "
                f"{option('replay')}."
            )


class Replaying:
    """A sampler whose trials each get the replies of their earlier counterpart."""

    def __init__(self, sampler: Sampler, find: FindTrial, replay: Replay, pacing: Pacing) -> None:
        self._sampler, self._find, self._judges = sampler, find, replay.judges
        self._live, self._pacing = replay.live_servers, pacing

    def take(self, most: int) -> Iterator[PendingTrial]:
        for pending in self._sampler.take(most):
            if (earlier := self._find(pending)) is not None:
                pending.replies = self._pacing.replies_of(
                    earlier, judges=self._judges, live=self._live
                )
            yield pending

    def observe(self, pending: PendingTrial, trial: Trial) -> None:
        self._pacing.observe(trial)
        self._sampler.observe(pending, trial)

    def progress(self) -> Progress:
        return self._sampler.progress()
