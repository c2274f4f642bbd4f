"""What a run is measured by. Every metric goes through the same estimates, gate and reports."""

from abc import ABC, abstractmethod
from array import array
from collections.abc import Sequence
from math import fsum, inf, isfinite, isnan, nan
from typing import TYPE_CHECKING, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from assay.core.measures import UNIT_SCALE, Scale
from assay.core.results import CheckCounts, Estimate, GateVerdict, Measured, Unit
from assay.core.spans import ASK_FOR_USAGE
from assay.core.tally import ERROR, FAIL, PASS, REPLAYED, SCORE, SKIP, Columns, Tally
from assay.core.text import counted
from assay.core.trials import UNTIMED
from assay.stats.means import bounded_mean, quantile
from assay.stats.proportions import proportion

if TYPE_CHECKING:
    from assay.stats.bounded import Codes, Values
    from assay.stats.shares import Paired

Cases = Sequence[int] | None
"""Positions in a run's roster. None stands for all of them."""
_Measured = TypeVar("_Measured", bound=Measured)

_UNSEEN_OUTLIER = 10
"""An amount's interval allows for unseen cases this many means beyond the largest one seen."""


class Sides(Struct, frozen=True, kw_only=True):
    """Two runs on the cases that have a value in both."""

    before: "Values"
    after: "Values"
    """Each case's mean."""
    clusters: "Codes | None"
    baseline: Tally
    candidate: Tally
    there: "Codes"
    here: "Codes"
    """Each case's position in the baseline, and in the candidate."""


class Gap(Struct, frozen=True):
    """Why a run's figure is no evidence that it meets a gate, and the best verdict left."""

    verdict: GateVerdict
    reason: str
    asked_for: bool = False
    """Whether the user chose this, so that having no figure at all is no error."""
    blocks: bool = False
    """Whether what is missing may be the very trials that got worse."""


class Metric(ABC):
    """A number that each trial may have, and the way to estimate it over a run's cases."""

    unit: Unit
    higher_is_better = True
    bounds: tuple[float, float] = UNIT_SCALE
    is_mean = True
    """Whether a run's figure is the mean of its cases' `trial_values`."""

    def __init__(self, name: str, check: str | None) -> None:
        self.name = name
        self.check = check
        """The check that it comes from, or "pass". None for what the target itself used."""

    @property
    def span(self) -> float:
        """The length of its scale, which may be infinite."""
        return self.bounds[1] - self.bounds[0]

    @abstractmethod
    def trial_values(self, columns: Columns) -> "Values":
        """A value for each row of a tally, or of its extra trials. NaN stands for none."""

    @abstractmethod
    def estimates(self, tally: Tally, groups: Sequence[Cases]) -> list[Estimate | None]:
        """Each group's figure with its interval, or None if none of its trials has a value."""

    @abstractmethod
    def pair(self, sides: Sides) -> "Paired":
        """The evidence on a change."""

    def gap(self, tally: Tally) -> Gap | None:
        return None

    def described(self, result: _Measured) -> _Measured:
        """The result, with what a report needs to write it."""
        scale = self.bounds if self.unit == "score" and isfinite(self.span) else None
        return replace(result, unit=self.unit, higher_is_better=self.higher_is_better, scale=scale)


class PassRate(Metric):
    """The share of trials that passed one check or, under the name "pass", all of them."""

    unit: Unit = "share"

    def __init__(self, name: str) -> None:
        super().__init__(name, name)

    def trial_values(self, columns: Columns) -> "Values":
        from assay.gate.columns import shares_with

        return shares_with(PASS, columns.outcomes[self.name])

    def estimates(self, tally: Tally, groups: Sequence[Cases]) -> list[Estimate | None]:
        if _is_plain(tally):
            column = tally.outcomes[self.name]
            picked = (column if at is None else bytes([column[x] for x in at]) for at in groups)
            return [_rate(count_statuses(statuses)) for statuses in picked]
        from assay.gate.columns import grouped_means
        from assay.stats.shares import estimate_shares

        return [
            estimate_shares(shares, clusters, binary=tally.repeats == 1) if len(shares) else None
            for shares, clusters in grouped_means(tally, self.trial_values(tally), groups)
        ]

    def pair(self, sides: Sides) -> "Paired":
        from assay.stats.shares import Paired

        single_trials = sides.baseline.repeats == sides.candidate.repeats == 1
        return Paired.of(sides.before, sides.after, sides.clusters, binary=single_trials)


class _Mean(Metric):
    """The mean of a number that is not only 0 or 1."""

    @abstractmethod
    def _values(self, columns: Columns) -> "array[float]":
        """`trial_values`, without NumPy."""

    @abstractmethod
    def _range(self, mean: float, largest: float) -> Scale:
        """What the cases that were not drawn may hold."""

    def trial_values(self, columns: Columns) -> "Values":
        import numpy as np

        return np.array(self._values(columns), np.float64)

    def estimates(self, tally: Tally, groups: Sequence[Cases]) -> list[Estimate | None]:
        if _is_plain(tally):
            values = self._values(tally).tolist()
            return [
                self._estimate(values if at is None else [values[x] for x in at]) for at in groups
            ]
        from assay.gate.columns import grouped_means
        from assay.stats.shares import estimate_between

        return [
            estimate_between(means, clusters, *self._range(float(means.mean()), float(means.max())))
            if len(means)
            else None
            for means, clusters in grouped_means(tally, self.trial_values(tally), groups)
        ]

    def _estimate(self, values: list[float]) -> Estimate | None:
        if isnan(total := sum(values)):
            values = list(filter(isfinite, values))
            total = fsum(values)
        if not values:
            return None
        return bounded_mean(values, *self._range(total / len(values), max(values)))


class MeanScore(_Mean):
    """A check's score, or one of its named ones. An errored trial has the worst on the scale."""

    unit: Unit = "score"

    def __init__(self, check: str, scale: Scale, part: str = SCORE) -> None:
        super().__init__(f"{check}.{part}", check)
        self.bounds = scale
        self._check, self.part = check, part

    def _values(self, columns: Columns) -> "array[float]":
        (low, high), statuses = self.bounds, columns.checks[self._check]
        scores = columns.scores.get(self._check, {}).get(self.part) or [nan] * len(statuses)
        # By status, for a trial that has no such score. A named one may not apply to every case.
        unanswered = [nan, high if self.part == SCORE else nan, low, low, nan]
        answered = unanswered if self.part == SCORE else [nan, nan, nan, low, nan]
        return array(
            "d",
            [
                score if score == score else (answered if ms == ms else unanswered)[status]
                for score, status, ms in zip(scores, statuses, columns.durations_ms, strict=True)
            ],
        )

    def _range(self, mean: float, largest: float) -> Scale:
        return self.bounds

    def pair(self, sides: Sides) -> "Paired":
        from assay.stats.shares import Paired

        return Paired.within(sides.before, sides.after, sides.clusters, self.span, self.span)


class Amount(_Mean):
    """What a trial that gave an output used: money, tokens or time. It has no upper bound."""

    higher_is_better = False
    bounds = (0.0, inf)

    def __init__(self, name: str, unit: Unit) -> None:
        super().__init__(name, None)
        self.unit = unit

    def is_recorded(self, columns: Columns) -> bool:
        """Whether some trial may have a value, which is quicker to ask than to look."""
        return self.name in columns.amounts or self.name == "latency_ms"

    def estimates(self, tally: Tally, groups: Sequence[Cases]) -> list[Estimate | None]:
        """Only the whole run's has the median and the 95th percentile, which are of trials."""
        found = super().estimates(tally, groups)
        for at, (cases, estimate) in enumerate(zip(groups, found, strict=True)):
            if cases is None and estimate is not None:
                ordered = sorted(filter(isfinite, self._values(tally)))
                median, p95 = quantile(ordered, 0.5), quantile(ordered, 0.95)
                found[at] = replace(estimate, median=median, p95=p95)
        return found

    def _range(self, mean: float, largest: float) -> Scale:
        return 0.0, largest + _UNSEEN_OUTLIER * mean

    def pair(self, sides: Sides) -> "Paired":
        """An unseen case may fall as far as any could or rose, or rise beyond the largest seen."""
        from assay.stats.shares import Paired

        before, after = sides.before, sides.after
        rise = max(float(2 * side.max() - side.mean()) for side in (before, after))
        # An outlier that only the candidate met could as well have been the baseline's.
        fall = float(max(before.max(), (after - before).max()))
        return Paired.within(before, after, sides.clusters, fall, rise)

    def gap(self, tally: Tally) -> Gap | None:
        if silent := tally.completed - sum(map(isfinite, tally.durations_ms)):
            trials = counted(silent, "trial")
            return Gap("inconclusive", f"{trials} gave no output, and so no {self.name!r}.")
        return None


class Latency(Amount):
    def __init__(self, name: str = "latency_ms") -> None:
        super().__init__(name, "ms")

    def _values(self, columns: Columns) -> "array[float]":
        if self.name != "latency_ms":
            return columns.amounts.get(self.name) or array("d", [nan]) * len(columns.statuses)
        if UNTIMED in columns.durations_ms:
            return array("f", [ms or nan for ms in columns.durations_ms])
        return columns.durations_ms

    def gap(self, tally: Tally) -> Gap | None:
        if REPLAYED in tally.amounts and (replayed := tally.durations_ms.count(UNTIMED)):
            why = f"{self.name!r} leaves out {counted(replayed, 'trial')} with replayed calls."
            return Gap("inconclusive", f"{why} To measure it, run without replay.", asked_for=True)
        timed = sum(map(isfinite, self._values(tally)))
        if timed and (untimed := sum(map(isfinite, tally.durations_ms)) - timed):
            why = f"{self.name!r} is unknown in {counted(untimed, 'trial')}, which did not stream."
            return Gap("inconclusive", why, blocks=True)
        return super().gap(tally)


class ModelUse(Amount):
    """The cost or the tokens of a trial's model calls. A run has them for all trials, or none."""

    def _values(self, columns: Columns) -> "array[float]":
        used = columns.amounts.get(self.name)
        if used is None or inf in used or not columns.called_models:
            return array("d", [nan]) * len(columns.statuses)
        rows = zip(used, columns.durations_ms, strict=True)
        return array("d", [(x if x == x else 0.0) if ms == ms else nan for x, ms in rows])

    def gap(self, tally: Tally) -> Gap | None:
        used, unknown = tally.amounts.get(self.name), f"{self.name!r} is unknown, because"
        if tally.missed_calls:
            return Gap("error", f"{unknown} {tally.missed_calls}")
        if used is None or not tally.called_models:
            return Gap(
                "error",
                f"{unknown} no model call was seen. Call the model through llm(), or instrument "
                "its client with OpenTelemetry.",
            )
        if trials := used.count(inf):
            system = tally.spending.system
            if system.lost and system.lost == system.unpriced:
                return Gap(
                    "error",
                    f"{unknown} {counted(system.lost, 'model call')} timed out or lost a reply, "
                    "and may have been billed. Run again, with a longer timeout if it recurs.",
                )
            lack = (
                "no known price. Set its `prices`" if self.unit == "usd" else "reported no tokens"
            )
            if system.unreported:
                lack = f"reported no usage. {ASK_FOR_USAGE}"
            return Gap(
                "error", f"{unknown} {counted(trials, 'trial')} used a model that has {lack}."
            )
        rows = zip(used, tally.durations_ms, strict=True)
        if trials := sum(isnan(x) and not isnan(ms) for x, ms in rows):
            return Gap(
                "error",
                f"{unknown} {counted(trials, 'trial')} left no trace, or sent only requests that "
                "Assay cannot read, and may have made calls that were not seen. If some cases need "
                "no model, mark the target with @graph.",
            )
        return super().gap(tally)


def count_statuses(column: bytes | bytearray) -> CheckCounts:
    return CheckCounts(*map(column.count, (PASS, FAIL, ERROR, SKIP)))


def _is_plain(tally: Tally) -> bool:
    """Whether each trial is an independent case, so that estimates need no NumPy."""
    return tally.repeats == 1 and not tally.roster.clusters


def _rate(counts: CheckCounts) -> Estimate | None:
    cases = counts.passed + counts.failed + counts.errored
    return proportion(counts.passed, cases) if cases else None
