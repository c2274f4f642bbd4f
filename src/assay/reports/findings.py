"""Chooses the cases that a report shows, and fetches only those from the record."""

import re
from collections.abc import Callable, Container, Iterable, Iterator
from itertools import islice
from typing import TypeVar

from msgspec import Struct

from assay.core.cases import Case
from assay.core.experiments import Experiment
from assay.core.results import Flip
from assay.core.tally import ERROR, FAIL, NOT_RUN, PASS, Tally
from assay.core.trials import BEFORE_THE_ERROR, Trial
from assay.reports.changes import Change, critical_first, got_worse, worsened_apart
from assay.reports.text import clip
from assay.reports.trial_scores import merit
from assay.stores.record import Record

MAX_LISTED = 25
"""The most cases of one kind that are fetched."""
_MAX_ERROR_KINDS = 1000
_MAX_MESSAGE = 2000
_FAILING, _FLAKY = 1, 2
_NOT_PASSED = re.compile(b"[%c%c]" % (FAIL, ERROR))

_Row = TypeVar("_Row")
_Key = TypeVar("_Key")


class Example(Struct, frozen=True):
    """A case, with the one of its trials that best shows the trouble."""

    case: Case
    trial: Trial
    passes: int
    runs: int
    critical: bool
    flip: Flip | None
    before: Trial | None
    """A trial of this case that did better in the baseline."""


class Listing(Struct, frozen=True):
    """The first few of `total` cases."""

    total: int = 0
    examples: tuple[Example, ...] = ()
    elsewhere: int = 0
    """How many more there are of this kind, which an earlier list has."""

    @property
    def size(self) -> str:
        return f"{self.total:,}" + f" of {self.total + self.elsewhere:,}" * bool(self.elsewhere)


class ErrorGroup(Struct):
    """Trials that errored with one message, in the target or in one check."""

    check: str | None
    message: str
    first: tuple[str, int]
    """The case and repeat of the earliest in dataset order."""
    trials: int = 0


class Findings(Struct, frozen=True):
    """The cases that a report shows. Critical ones come first in each list of failures."""

    worse: Listing = Listing()
    """Passing less often than in the baseline, the largest drop first."""
    failing: Listing = Listing()
    flaky: Listing = Listing()
    errors: tuple[tuple[ErrorGroup, Example], ...] = ()
    """The commonest first."""
    error_count: int = 0
    """Over all groups, listed or not. A trial counts once for each check that errored."""
    metric: Change | None = None
    """The first rate or score that got worse on other cases than `worse`."""
    worse_on_metric: Listing = Listing()


def find(record: Record, experiment: Experiment, baseline: Record | None) -> Findings:
    tally = record.tally
    comparison, critical = experiment.comparison, set(tally.roster.critical)
    drops = {flip.case: flip for flip in got_worse(comparison)} if comparison else {}
    apart = worsened_apart(comparison) if comparison else []
    unlisted = (x for x in apart if any(flip.case not in drops for flip in x.change.worst_cases))
    metric = next((found for found in unlisted if found.change.higher_is_better), None)
    worst = metric.change.worst_cases if metric else ()
    ordered = critical_first(worst, {tally.roster.ids[at] for at in critical})
    slid = {flip.case: flip for flip in ordered if flip.case not in drops}
    kinds, elsewhere = _classify(tally, drops, slid)
    shown = [[_telling_trial(tally, at) for at in kind[:MAX_LISTED]] for kind in kinds]
    groups, error_count = _group_errors(record) if ERROR in tally.statuses else ([], 0)

    wanted = {key for keys in shown for key in keys} | {group.first for group in groups}
    trials = _fetch(record.trials, wanted, lambda trial: (trial.case, trial.repeat))
    cases = _fetch(record.cases, {case for case, _ in wanted}.union(slid), lambda case: case.id)
    before = _passing_trials(baseline, {case for case, _ in shown[0]}) if baseline else {}

    def example(key: tuple[str, int]) -> Example:
        return example_of(trials[key], drops.get(key[0]), before.get(key[0]))

    def example_of(trial: Trial, flip: Flip | None, before: Trial | None) -> Example:
        case = trial.case
        position = tally.roster.positions[case]
        codes = tally.statuses_of(position)
        return Example(
            cases[case],
            trial,
            passes=codes.count(PASS),
            runs=len(codes) - codes.count(NOT_RUN),
            critical=position in critical,
            flip=flip,
            before=before,
        )

    worse, failing, flaky = (
        Listing(len(kind), tuple(map(example, keys)), others)
        for kind, keys, others in zip(kinds, shown, elsewhere, strict=True)
    )
    errors = tuple((group, example(group.first)) for group in groups)
    on_metric = Listing()
    if metric is not None:
        now = _ordered_trials(record, set(slid), metric.metric)
        old = _ordered_trials(baseline, set(slid), metric.metric) if baseline else {}
        examples = (
            example_of(now[case][0], flip, old[case][-1] if case in old else None)
            for case, flip in slid.items()
        )
        on_metric = Listing(metric.change.worse, tuple(examples))
    return Findings(worse, failing, flaky, errors, error_count, metric, on_metric)


def _classify(
    tally: Tally, drops: Iterable[str], listed: Container[str]
) -> tuple[list[list[int]], list[int]]:
    """Positions of the worse, failing and flaky cases, and how many of each kind another has.

    A case that only errored is neither failing nor flaky.
    """
    dropped = dict.fromkeys(tally.roster.positions[case] for case in drops)
    kinds = [sorted(dropped, key=lambda at: FAIL not in tally.statuses_of(at)), [], []]
    elsewhere = [0, 0, 0]
    trials = _NOT_PASSED.finditer(tally.statuses)
    for position in dict.fromkeys(tally.case_at(trial.start()) for trial in trials):
        codes = tally.statuses_of(position)
        if FAIL in codes or PASS in codes:
            kind = _FLAKY if PASS in codes else _FAILING
            if position in dropped or tally.roster.ids[position] in listed:
                elsewhere[kind] += 1
            else:
                kinds[kind].append(position)
    critical = set(tally.roster.critical)
    return [sorted(kind, key=lambda at: at not in critical) for kind in kinds], elsewhere


def _telling_trial(tally: Tally, position: int) -> tuple[str, int]:
    codes = tally.statuses_of(position)
    return tally.roster.ids[position], codes.index(FAIL if FAIL in codes else ERROR)


def _group_errors(record: Record) -> tuple[list[ErrorGroup], int]:
    positions = record.roster.positions

    def order(key: tuple[str, int]) -> tuple[int, int]:
        return positions[key[0]], key[1]

    groups: dict[tuple[str | None, str], ErrorGroup] = {}
    total = 0
    for trial in record.trials():
        for kind in errors_of(trial):
            total += 1
            key = (trial.case, trial.repeat)
            if kind not in groups and len(groups) < _MAX_ERROR_KINDS:
                groups[kind] = ErrorGroup(*kind, key)
            if group := groups.get(kind):
                group.trials += 1
                group.first = min(group.first, key, key=order)
    ranked = sorted(groups.values(), key=lambda group: (-group.trials, order(group.first)))
    return ranked[:MAX_LISTED], total


def errors_of(trial: Trial) -> list[tuple[str | None, str]]:
    """Why a trial errored: each check that did with its message, or else None with the trial's."""
    if trial.status != "error":
        return []
    by_check: list[tuple[str | None, str]] = [
        (name, clip(verdict.reason or "no reason given", _MAX_MESSAGE))
        for name, verdict in trial.checks.items()
        if verdict.status == "error"
    ]
    own = (trial.error or "Every check skipped.").partition(BEFORE_THE_ERROR)[0]
    return by_check or [(None, clip(own, _MAX_MESSAGE))]


def _passing_trials(baseline: Record, cases: set[str]) -> dict[str, Trial]:
    def passing() -> Iterator[Trial]:
        return (trial for trial in baseline.trials() if trial.status == "pass")

    return _fetch(passing, cases, lambda trial: trial.case)


def _ordered_trials(record: Record, cases: set[str], metric: str) -> dict[str, list[Trial]]:
    """Each case's worst trial on a metric, and its best."""
    found: dict[str, list[Trial]] = {}
    trials = (trial for trial in record.trials() if trial.case in cases)
    for trial in islice(trials, len(cases) * record.experiment.repeats):
        ordered = sorted([*found.get(trial.case, ()), trial], key=lambda x: merit(x, metric))
        found[trial.case] = [ordered[0], ordered[-1]]
    return found


def _fetch(
    rows: Callable[[], Iterator[_Row]], wanted: set[_Key], key: Callable[[_Row], _Key]
) -> dict[_Key, _Row]:
    """The first row of each wanted key, reading no further than the last of them."""
    found: dict[_Key, _Row] = {}
    new = (row for row in rows() if key(row) in wanted and key(row) not in found) if wanted else ()
    for row in islice(new, len(wanted)):
        found[key(row)] = row
    return found
