"""The results that `latest` stands for, and how one more run moves them."""

from collections.abc import Sequence
from itertools import takewhile
from math import sqrt
from pathlib import Path
from statistics import fmean, median_low

from msgspec.structs import replace

from assay.core.experiments import Experiment
from assay.core.results import Comparison
from assay.core.tally import PASS
from assay.gate import Baseline, conclude
from assay.gate.predecessors import find_predecessors
from assay.gate.rules import Pairing, pair_cases
from assay.stores.record import Record
from assay.workflows.baselines import gains
from assay.workflows.baselines.combining import combine
from assay.workflows.baselines.users import why_another_user
from assay.workflows.catalog.run_catalog import RunCatalog
from assay.workflows.project.snapshot import files_only_read

_STREAKS = (gains.SIGNIFICANT_RUNS, gains.STEADY_RUNS)


class Level:
    """A record that later runs may raise, or add cases to, and never lower.

    `today` is the run that needs it. Combined records are drafted in `scratch`. With `only`, it
    heeds that metric alone.
    """

    def __init__(
        self,
        catalog: RunCatalog,
        record: Record,
        today: Experiment,
        scratch: Path,
        only: str | None = None,
    ) -> None:
        self.record = record
        self.held_gains: dict[str, Record] = {}
        """By metric, a run that raised it and could not be the level, since another dipped."""
        self._only = only
        self._catalog = catalog
        self._today = today
        self._scratch = scratch
        self._comparisons: dict[tuple[str, str], Comparison] = {}

    def follow(self, recent: Sequence[Experiment]) -> None:
        """Take account of the last of `recent`, which are consecutive runs, oldest first."""
        run = recent[-1]
        if run.run_id == self.record.experiment.run_id:
            return
        if not self._is_plainly_worse(run):
            if (better := self._better_run(recent)) and self._held_up(better):
                self.replace_with(self._catalog.record_of(better))
            if run.run_id != self.record.experiment.run_id and self._held_up(run):
                self._take_from(run)
        if not was_red_against_baseline(run):
            self._hold_gains(recent)

    def _hold_gains(self, recent: Sequence[Experiment]) -> None:
        run, level, rules = recent[-1], self.record.experiment, self._today.rules
        # Mean scores are gated by default.
        gated = [
            name for name, x in run.metrics.items() if name in rules.compared or x.unit == "score"
        ]
        for metric in gated if len(gated) > 1 or rules.slices else ():
            best = self.held_gains.get(metric, self.record)
            if run.run_id != level.run_id and _may_beat(run, best.experiment, metric):
                alone = Level(self._catalog, best, self._today, self._scratch, only=metric)
                alone._comparisons = self._comparisons
                if (better := alone._better_run(recent)) and self._held_up(better):
                    self.held_gains[metric] = self._catalog.record_of(better)
        self.held_gains = {
            metric: best
            for metric, best in self.held_gains.items()
            if _may_beat(best.experiment, level, metric)
        }

    def replace_with(self, record: Record) -> None:
        """Take a run's results for all of its cases. The other cases keep theirs."""
        rest = set(self.record.roster.ids).difference(record.roster.ids)
        if why_another_user(self.record.experiment, record.experiment):
            rest = set()
        self.record = combine(record, self.record, rest, self._scratch) if rest else record

    def _is_plainly_worse(self, run: Experiment) -> bool:
        """Whether the summaries alone say so, which spares reading the run's record."""
        level, rules = self.record.experiment, self._today.rules
        if why_another_user(level, run):
            return True  # Its results say nothing of the level, until someone accepts it.
        if run.repeats < min(level.repeats, self._today.repeats):
            return True  # A quick run is too rough to stand for a careful one.
        same = _have_same_test(run, level)
        if not same or _errored(level) or "pass" not in rules.metrics or self._only:
            return False
        return run.metrics["pass"].mean < level.metrics["pass"].mean

    def _better_run(self, recent: Sequence[Experiment]) -> Experiment | None:
        run = recent[-1]
        if not self._has_gained(run):
            return None
        newest = self._compare(run)
        if gains.is_beyond_luck(newest) and gains.lost_nothing(newest) and self._has_changed(run):
            return run
        streak = list(takewhile(self._has_gained, reversed(recent)))
        for runs in (streak[:count] for count in _STREAKS if count <= len(streak)):
            if metric := gains.lasting_gain([self._compare(each) for each in runs]):
                # The middle one, since the best of them was also the luckiest.
                results = [gains.gains(self._compare(each))[metric] for each in runs]
                middle = runs[results.index(median_low(results))]
                return middle if gains.lost_nothing(self._compare(middle)) else None
        return None

    def _has_changed(self, run: Experiment) -> bool:
        """Whether the system visibly differs. Outside git, a prompt is a file that it read."""
        if _system(run) != _system(self.record.experiment):
            return True
        then, now = map(files_only_read, (self.record.folder, self._catalog.record_of(run).folder))
        return any(then.get(name, state).digest != state.digest for name, state in now.items())

    def _has_gained(self, run: Experiment) -> bool:
        if self._is_plainly_worse(run) or not self._on_same_checks(run):
            return False
        return bool(gains.improved(self._compare(run)))

    def _on_same_checks(self, run: Experiment) -> bool:
        """A looser check would pass for a gain. A run's own comparison scored both sides anew."""
        return self._keeps_checks(run) or self._own_comparison(run) is not None

    def _keeps_checks(self, run: Experiment) -> bool:
        """Whether it has all the level's. Any that it adds can only hide a gain."""
        checks = self.record.experiment.fingerprint.evaluators
        return checks.items() <= run.fingerprint.evaluators.items()

    def _own_comparison(self, run: Experiment) -> Comparison | None:
        """The run's comparison, if it was with this level and under today's gate."""
        theirs, mine = run.rules, self._today.rules
        if (theirs.baseline, run.baseline) != ("latest", self.record.experiment.run_id):
            return None
        same_gate = (theirs.metrics, theirs.tolerance) == (mine.metrics, mine.tolerance)
        return run.comparison if same_gate else None

    def _held_up(self, run: Experiment) -> bool:
        changes = gains.gated_changes(self._compare(run))
        return not was_red_against_baseline(run) and all(c.verdict != "regressed" for c in changes)

    def _take_from(self, run: Experiment) -> None:
        """Add the cases that the level lacks. A run with just the same results takes its place."""
        level = self.record.experiment
        is_equal = gains.is_tie(self._compare(run)) and self._is_as_well_measured(run)
        if run.fingerprint.dataset_version == level.fingerprint.dataset_version:
            if is_equal:
                self.record = self._catalog.record_of(run)
            if is_equal or not _errored(level):
                return
        record = self._catalog.record_of(run)
        pairing = pair_cases(record.roster, self.record.tally)
        answered = pair_cases(record.roster, record.tally).here
        new = {record.roster.ids[at] for at in answered if at in pairing.left_out}
        withheld = self._lost_by_editing(record, pairing) & new
        if (
            is_equal
            and not withheld
            and record.roster.positions.keys() >= {*self.record.roster.ids}
        ):
            self.record = record
        elif taken := new - withheld:
            self.record = combine(self.record, record, taken, self._scratch)

    def _is_as_well_measured(self, run: Experiment) -> bool:
        """Whether a tie with the level is on the same checks, with no less evidence."""
        level = self.record.experiment
        return (
            self._on_same_checks(run)
            and run.repeats >= level.repeats
            and _errored(run) <= _errored(level)
            and _skipped(run) <= _skipped(level)
        )

    def _lost_by_editing(self, record: Record, pairing: Pairing) -> set[str]:
        """Edited cases that do worse now. They keep their old results, unless it is only noise."""
        level = self.record
        found = find_predecessors(record.roster, Baseline("", level.tally, {}), pairing)
        before = {at: _share(level, there) for at, there in found.known.items()}
        if found.departed:
            before |= dict.fromkeys(found.arrived, fmean(_share(level, x) for x in found.departed))
        moves = {record.roster.ids[at]: _share(record, at) - was for at, was in before.items()}
        won = sum(move for move in moves.values() if move > 0)
        if -sum(moves.values()) <= sqrt(2 * won):
            return set()
        return {case for case, move in moves.items() if move < 0}

    def _compare(self, run: Experiment) -> Comparison:
        whole = self._compare_all(run)
        if self._only is None:
            return whole
        change = whole.metrics.get(self._only)
        metrics = {self._only: change} if change and change.comparable else {}
        return replace(whole, metrics=metrics, slices={})

    def _compare_all(self, run: Experiment) -> Comparison:
        level, rules = self.record.experiment, self._today.rules
        if own := self._own_comparison(run):
            return own
        key = (level.run_id, run.run_id)
        if key not in self._comparisons:
            gate = replace(rules, baseline=None, tolerance=rules.tolerance or 0.0)
            versions = (level if self._keeps_checks(run) else run).fingerprint.evaluators
            comparison = conclude(
                self._catalog.record_of(run).tally,
                gate,
                baseline=Baseline(level.run_id, self.record.tally, level.fingerprint.evaluators),
                versions=versions,
            ).comparison
            assert comparison is not None
            self._comparisons[key] = comparison
        return self._comparisons[key]


def was_red_against_baseline(run: Experiment) -> bool:
    return run.gate is not None and (run.gate.verdict == "regressed" or run.gate.exit_code == 2)


def _may_beat(run: Experiment, other: Experiment, metric: str) -> bool:
    """Whether the summaries leave room for a run to be better than another on a metric."""
    mine, theirs = run.metrics.get(metric), other.metrics.get(metric)
    if mine is None or theirs is None or not _have_same_test(run, other):
        return mine is not None
    return mine.mean > theirs.mean if mine.higher_is_better else mine.mean < theirs.mean


def _have_same_test(run: Experiment, other: Experiment) -> bool:
    mine, theirs = run.fingerprint, other.fingerprint
    same_cases = mine.dataset_version == theirs.dataset_version
    return same_cases and mine.evaluators_hash == theirs.evaluators_hash


def _system(run: Experiment) -> tuple[object, ...]:
    made_by = run.fingerprint
    tree = made_by.code_version, made_by.uncommitted or {}
    return *tree, made_by.graph_hash, made_by.config_hash, made_by.models


def _errored(run: Experiment) -> int:
    return run.summary.errored if run.summary else 0


def _skipped(run: Experiment) -> int:
    return sum(check.skipped for check in run.summary.checks.values()) if run.summary else 0


def _share(record: Record, position: int) -> float:
    statuses = record.tally.statuses_of(position)
    return statuses.count(PASS) / len(statuses)
