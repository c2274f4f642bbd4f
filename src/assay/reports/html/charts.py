"""Where things go in a drawing. Places are percentages, so a drawing fits any width."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Generic, TypeVar

from msgspec import Struct

from assay.core.experiments import Experiment
from assay.core.results import Estimate, Measured, MetricChange
from assay.reports.changes import Change
from assay.reports.run_marks import RunMark, mark_of
from assay.reports.wording import scale

_MOST_STEPS = 5
_RATES, _AMOUNTS = "Pass rate", "Per trial"

_Row = TypeVar("_Row")


class Axis(Struct, frozen=True):
    low: float
    high: float
    step: float

    @classmethod
    def around(cls, values: Iterable[float], least_span: float) -> "Axis":
        """The narrowest axis with round ticks that holds the values."""
        found = list(values)
        low, high = min(found), max(found)
        step = round_step(max(high - low, least_span) / _MOST_STEPS)
        first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
        if first == last:
            first, last = (first - 1, last) if first > 0 else (first, last + 1)
        return cls(first * step, last * step, step)

    @property
    def ticks(self) -> list[float]:
        steps = round((self.high - self.low) / self.step)
        return [round(self.low + n * self.step, 9) + 0.0 for n in range(steps + 1)]

    def at(self, value: float) -> float:
        return min(max((value - self.low) / (self.high - self.low), 0.0), 1.0) * 100


SHARES = Axis(0.0, 1.0, 0.25)


def round_step(least: float) -> float:
    """The smallest of 1, 2 or 5 times a power of ten that is at least this."""
    power = 10.0 ** math.floor(math.log10(least))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least * (1 - 1e-9))


def rate_axis(estimates: Iterable[Estimate], floors: Iterable[float] = ()) -> Axis:
    ends = [end for estimate in estimates for end in (estimate.ci_lo, estimate.ci_hi)]
    return Axis.around([*ends, *floors], 0.05) if ends else SHARES


class Mark(Struct, frozen=True):
    """A figure with its interval, and any limit, in the units of its panel's axis."""

    middle: float
    low: float
    high: float
    limit: float | None


class Panel(Struct, Generic[_Row], frozen=True):
    """Rows that share an axis, since they have one unit and one scale."""

    title: str
    axis: Axis
    rows: list[tuple[_Row, Mark | None]]
    is_percent: bool
    rises_are_worse: bool = False


def metric_panels(
    metrics: Mapping[str, Estimate | None], thresholds: Mapping[str, float]
) -> list[Panel[str]]:
    groups: dict[str, list[tuple[str, Mark | None]]] = {}
    for name, found in metrics.items():
        mark = Mark(found.mean, found.ci_lo, found.ci_hi, thresholds.get(name)) if found else None
        groups.setdefault(_title(found or Measured()), []).append((name, mark))
    return [
        Panel(title, Axis.around(_ends(rows) or [0, 1], 0.05), rows, is_percent=title == _RATES)
        for title, rows in groups.items()
    ]


def change_panels(changes: Iterable[Change]) -> list[Panel[Change]]:
    """Each axis has zero and the tolerances on it. Amounts are drawn against the baseline's."""
    groups: dict[str, list[tuple[Change, Mark | None]]] = {}
    for found in changes:
        groups.setdefault(_title(found.change), []).append((found, _change_mark(found.change)))
    panels = []
    for title, rows in groups.items():
        ends = [0.0, *_ends(rows)]
        room = max(max(ends) - min(ends), 0.02) * 0.04
        widest = 1.0 if title == _RATES else math.inf
        low, high = max(min(ends) - room, -widest), min(max(ends) + room, widest)
        ends = [low if min(ends) else 0.0, high if max(ends) else 0.0]
        is_percent = title in (_RATES, _AMOUNTS)
        panels.append(Panel(title, Axis.around(ends, 0.02), rows, is_percent, title == _AMOUNTS))
    return panels


def _change_mark(change: MetricChange) -> Mark | None:
    unit, worse = (1.0, -1) if change.higher_is_better else (change.baseline, 1)
    if not unit:
        return None
    limit = None if change.tolerance is None else worse * change.tolerance / unit
    return Mark(change.diff / unit, change.ci_lo / unit, change.ci_hi / unit, limit)


def _title(result: Measured) -> str:
    if result.unit != "score":
        return _RATES if result.unit == "share" else _AMOUNTS
    return f"Score, {ends}" if (ends := scale(result)) else "Score" if result.scale else "Aggregate"


def _ends(rows: Iterable[tuple[object, Mark | None]]) -> list[float]:
    marks = (mark for _, mark in rows if mark is not None)
    return [end for mark in marks for end in (mark.low, mark.high, mark.limit) if end is not None]


class Point(Struct, frozen=True):
    run: Experiment
    mark: RunMark
    rate: Estimate
    x: float
    y: float
    top: float
    bottom: float
    label: bool
    """Whether its date is written under it."""


class Trend(Struct, frozen=True):
    """The pass rate of runs, oldest first and evenly spaced."""

    axis: Axis
    points: list[Point]
    threshold: float | None

    @property
    def neutral(self) -> str:
        """The kinds of run that have a neutral mark."""
        kinds = {point.mark.notes[0] for point in self.points if point.mark.status == "none"}
        return " or ".join(sorted(kinds))

    @property
    def line(self) -> str:
        return " ".join(f"{point.x:.2f},{point.y:.2f}" for point in self.points)

    @property
    def band(self) -> str:
        edge = [(p.x, p.top) for p in self.points] + [(p.x, p.bottom) for p in self.points[::-1]]
        return " ".join(f"{x:.2f},{y:.2f}" for x, y in edge)


def trend(newest_first: Sequence[Experiment]) -> Trend | None:
    runs = newest_first[::-1]
    if not runs:
        return None
    threshold = runs[-1].rules.thresholds.get("pass")
    rates = [run.metrics["pass"] for run in runs]
    axis = rate_axis(rates, [] if threshold is None else [threshold])
    labelled = {0, len(runs) - 1} | ({len(runs) // 2} if len(runs) > 4 else set())
    points = [
        Point(
            run,
            mark_of(run),
            rate,
            2 + 96 * place / (len(runs) - 1) if len(runs) > 1 else 50.0,
            100 - axis.at(rate.mean),
            100 - axis.at(rate.ci_hi),
            100 - axis.at(rate.ci_lo),
            place in labelled,
        )
        for place, (run, rate) in enumerate(zip(runs, rates, strict=True))
    ]
    return Trend(axis, points, threshold)
