"""Gives measured changes their verdicts, on cases like these and on these cases."""

from collections import Counter
from collections.abc import Mapping
from functools import cache
from math import isfinite
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from assay.core.results import MetricChange
from assay.core.tally import Tally
from assay.gate.deciding import (
    adjust_p_values,
    decide,
    is_alarming,
    is_wiped_out,
    with_cases_needed,
)
from assay.gate.limits import Target
from assay.gate.metrics import Metric, PassRate
from assay.gate.rules import ExtraEvidence
from assay.gate.these_cases import FIRST_LOOK, Inquiry, Question
from assay.gate.trial_grids import Side
from assay.stats.bounded import Codes
from assay.stats.proportions import ALPHA
from assay.stats.shares import Paired

_MOST_FORECAST = 20_000


class Measurement(Struct, frozen=True):
    """One metric's change on the whole run or on a slice, before any verdict."""

    metric: Metric
    cases: Codes
    """The positions of the cases that have a value in both runs."""
    paired: Paired
    change: MetricChange
    """It has a `tolerance` and `must_pass` where it is gated."""


def decide_changes(
    tally: Tally,
    earlier: Tally,
    measured: Mapping[Target, Measurement],
    extra: ExtraEvidence | None,
    forecast: Literal["cases", "trials"] | None = None,
) -> dict[Target, MetricChange]:
    """Each change with its verdict.

    `forecast` adds how many more cases would settle a doubt, or how many trials as well.
    """
    adjusted = adjust_p_values({target: found.change for target, found in measured.items()})
    level, questions = ALPHA * (FIRST_LOOK if extra else 1), questions_of(measured)
    roster = tally.roster
    inquiry = cache(lambda: Inquiry(Side(roster, earlier), Side(roster, tally)))
    changes = {}
    for target, found in measured.items():
        change = replace(found.change, adjusted_p=adjusted[target])
        if decide(change, level) == "inconclusive" and (question := questions.get(target)):
            answer = extra.answers.get(target) if extra else None
            # Newcombe's interval comes with McNemar's test, which is the exact one.
            if answer is None and change.looks_worse and change.method != "newcombe":
                answer = inquiry().first_look(question, level)
            change = replace(change, these_cases=answer)
            is_open = target.slice is None and decide(change, level) == "inconclusive"
            if forecast == "trials" and is_open and change.cases <= _MOST_FORECAST:
                change = replace(change, trials_needed=inquiry().trials_to_settle(question))
        verdict = decide(change, level)
        # One check's pass rate would only repeat the run's, and a slice of all cases the run.
        repeats = isinstance(found.metric, PassRate) and target.metric != "pass"
        if target.slice is not None:
            repeats = len(roster.slices.get(target.slice, ())) == len(roster)
        stands_out = is_alarming(change) or (target.slice is not None and is_wiped_out(change))
        flagged = verdict != "regressed" and not repeats and stands_out
        change = replace(change, gated=verdict is not None, verdict=verdict, flagged=flagged)
        if forecast and target.slice is None:
            change = with_cases_needed(change, found.paired)
        changes[target] = change
    return changes


def questions_of(measured: Mapping[Target, Measurement]) -> dict[Target, Question]:
    """What can be asked of these very cases: each gated mean that has a scale."""
    gated = [target for target, found in measured.items() if found.change.tolerance is not None]
    # As in `adjust_p_values`, the whole run and its slices each get an equal part of the risk.
    family = Counter(target.slice is None for target in gated)
    questions = {}
    for target in gated:
        found, tests = measured[target], family[target.slice is None] * len(family)
        metric, change = found.metric, found.change
        if metric.is_mean and isfinite(metric.span) and change.tolerance is not None:
            questions[target] = Question(
                target, metric, found.cases, change.tolerance, change.must_pass, tests
            )
    return questions
