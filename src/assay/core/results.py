"""The numbers and the verdict that a run ends with."""

from typing import Any, Generic, Literal, TypeVar

from msgspec import Struct
from msgspec.structs import asdict

from assay.core.spans import Usage

GateVerdict = Literal["pass", "inconclusive", "failed", "regressed", "error"]
Unit = Literal["share", "score", "usd", "tokens", "ms"]
Obstacle = Literal["trials", "baseline", "noise"]
CheckChange = Literal["added", "removed", "changed"]

ROUNDING = 1e-12
"""So that 27 of 30 meets a threshold of 0.9, however the shares were added up."""

_Value = TypeVar("_Value")


class CheckCounts(Struct, frozen=True):
    passed: int
    failed: int
    errored: int
    skipped: int


class Summary(Struct, frozen=True, kw_only=True):
    """`passed + failed + errored = trials`, the trials that ran, out of `planned`."""

    cases: int
    trials: int
    planned: int
    passed: int
    failed: int
    errored: int
    pass_rate: float | None
    """The mean of each case's pass share; None when nothing ran."""
    checks: dict[str, CheckCounts]
    median_ms: float | None
    p95_ms: float | None

    def __getitem__(self, name: str) -> Any:
        """`summary["pass_rate"]`, as in the JSON report."""
        return asdict(self)[name]


class Measured(Struct, frozen=True, kw_only=True):
    """How to read a result's numbers. The defaults are a pass rate's."""

    unit: Unit = "share"
    higher_is_better: bool = True
    scale: tuple[float, float] | None = None
    """A score's worst and best. A user's aggregate has none."""


class Estimate(Measured, frozen=True, omit_defaults=True):
    """A figure over `n` cases, with its 95% interval."""

    mean: float
    se: float
    ci_lo: float
    ci_hi: float
    n: int
    method: str
    median: float | None = None
    p95: float | None = None
    """Of the trials, for a whole run's cost, tokens and latency."""


class SliceSummary(Struct, frozen=True):
    cases: int
    metrics: dict[str, Estimate]


class ClassScores(Struct, frozen=True, kw_only=True):
    precision: float | None
    """None for a class that was never predicted."""
    recall: float
    f1: float
    support: int
    """The trials that expected it."""
    predicted: int


class Classification(Struct, frozen=True, kw_only=True):
    """How a `classification` check did on each class, counted in trials."""

    accuracy: float
    classes: dict[str, ClassScores]
    """By name. Of more than 100 classes, the largest."""
    confusion: tuple[tuple[int, ...], ...]
    """A row for each of `classes` as expected, and a column for each as predicted.

    One more column counts every other answer, and the trials that gave none.
    """
    total_classes: int
    strays: dict[str, int] = {}
    """The commonest answers that no case expects."""


class Reliability(Struct, frozen=True, kw_only=True):
    stable_pass: int
    stable_fail: int
    flaky: int
    pass_hat_k: dict[int, float]


class Flip(Struct, frozen=True, gc=False):
    """A paired case whose mean moved. In `Comparison.flips`, that is its pass share."""

    case: str
    baseline: float
    candidate: float


class TheseCases(Struct, frozen=True, kw_only=True):
    """What a change did to the suite's own cases, allowing only for the system's noise."""

    verdict: GateVerdict
    diff: float
    """The change over all trials, planned and extra."""
    looks_worse: bool
    """Whether that is a drop beyond the tolerance."""
    p: float | None
    """Two-sided, and not adjusted for other metrics or looks."""
    method: Literal["exact", "betting"]
    obstacle: Obstacle | None = None
    """Why settling gave up: its limit, too few trials of the baseline, or too close a call."""


class CaseHistory(Struct, frozen=True):
    """A case that passed less often now. Each trial is a letter: P, F or E."""

    case: str
    kind: Literal["broke", "worse", "flaky"]
    baseline: str
    candidate: str


class MetricChange(Measured, frozen=True, kw_only=True):
    """One metric on the paired cases; `diff` is the candidate minus the baseline."""

    baseline: float
    candidate: float
    diff: float
    ci_lo: float
    ci_hi: float
    p: float
    adjusted_p: float
    """Holm's for a gated metric and for a slice; the Benjamini-Hochberg q-value for the rest."""
    gated: bool
    verdict: GateVerdict | None
    """None for a metric that is not gated."""
    cases: int
    worse: int
    better: int
    method: str
    cases_needed: int | None = None
    """About how many more cases would settle an `inconclusive`."""
    tolerance: float | None = None
    """How much worse it may get, in its own unit."""
    must_pass: bool = False
    """Without this, one that has a tolerance only must not regress, and may have no verdict."""
    flagged: bool = False
    """Whether it got much worse, significantly, and yet is not `regressed`."""
    caveat: str | None = None
    """A sentence on why it cannot pass."""
    comparable: bool = True
    """False for latencies that were not timed alike, which cannot regress either."""
    medians: tuple[float, float] | None = None
    p95s: tuple[float, float] | None = None
    """The baseline's and the candidate's, for a whole run's cost, tokens and latency."""
    worst_cases: tuple[Flip, ...] = ()
    """Up to 25 of the `worse` cases, the worst first. A slice lists none."""
    assured: float | None = None
    """A more cautious `ci_lo`, which `pass` needs too where the interval is approximate."""
    these_cases: TheseCases | None = None
    """Where the interval, which is for cases like these, left a doubt."""
    trials_needed: int | None = None
    """About how many extra trials would settle an `inconclusive` on these cases."""

    @property
    def measured_diff(self) -> float:
        """`diff`, with any extra trials."""
        return self.diff if self.these_cases is None else self.these_cases.diff

    @property
    def looks_worse(self) -> bool:
        """Whether it was measured to be worse by more than its tolerance."""
        if self.these_cases is not None:
            return self.these_cases.looks_worse
        return self.tolerance is not None and self.gain < -self.tolerance - ROUNDING

    def only_follows(self, whole: "MetricChange") -> bool:
        """For a slice, whether the whole run clearly changed too, and by about as much."""
        is_clear = whole.verdict == "regressed" or whole.flagged or whole.least_gain > 0
        return is_clear and self.ci_lo <= whole.diff <= self.ci_hi

    @property
    def gain(self) -> float:
        """`diff`, with the sign that makes worse negative."""
        return self.diff if self.higher_is_better else -self.diff

    @property
    def least_gain(self) -> float:
        """The worse end of the interval, with the sign of `gain`."""
        if self.assured is not None:
            return self.assured
        return self.ci_lo if self.higher_is_better else -self.ci_hi


class SliceChange(Struct, frozen=True):
    cases: int
    """Those that pair."""
    metrics: dict[str, MetricChange]
    moved: Literal["worse", "better"] | None = None
    """Whether some metric changed significantly, allowing for the number of slices."""


class Unpaired(Struct, frozen=True, gc=False):
    """A case that could not be compared."""

    case: str
    why: Literal["edited", "archived", "removed", "added", "errored in the baseline"]
    failed_in_baseline: bool = False


class PairwiseSummary(Struct, frozen=True, kw_only=True):
    """One judge's preferences. Wins are those of `b`, the candidate."""

    version: str
    wins: int
    losses: int
    ties: int
    inconsistent: int
    """The ties that came of the two orders disagreeing."""
    errored: int
    """Pairs with no preference. They are in no other count, and in neither rate."""
    win_rate: Estimate | None
    """The mean of each case's share of wins, with a tie as half."""
    inconsistency_rate: float | None
    cache_hits: int
    usage: Usage
    first_error: str | None


class Changed(Struct, Generic[_Value], frozen=True):
    baseline: _Value
    candidate: _Value


class Differences(Struct, frozen=True, kw_only=True):
    """What differs between the two runs of a comparison, apart from their results."""

    commit: Changed[str | None] | None = None
    branch: Changed[str] | None = None
    files: tuple[str, ...] | None = None
    """The first of `file_count` changed files. None where that is unknown."""
    file_count: int = 0
    models: Changed[tuple[str, ...]] | None = None
    endpoints: Changed[tuple[str, ...]] | None = None
    checks: dict[str, CheckChange] = {}


class Comparison(Struct, frozen=True, kw_only=True):
    baseline: str
    cases: int
    tolerance: float | None
    """The gate's if it is one number, or else the pass rate's. Each metric also has its own."""
    metrics: dict[str, MetricChange]
    slices: dict[str, SliceChange] = {}
    """Those that got worse first, then those that got better."""
    flips: tuple[Flip, ...] = ()
    """Largest drop first."""
    unpaired: tuple[Unpaired, ...] = ()
    """Those that failed in the baseline first."""
    unselected: int = 0
    """How many of the baseline's cases are outside this run's selection."""
    extra_trials: int = 0
    """The trials beyond the plan that this run paid for, on both sides."""
    histories: tuple[CaseHistory, ...] = ()
    """Up to 200 cases that did worse over several trials. Those that broke come first."""
    baseline_median_ms: float | None = None
    median_ms: float | None = None
    baseline_usd_per_trial: float | None = None
    usd_per_trial: float | None = None
    differences: Differences | None = None
    pairwise: dict[str, PairwiseSummary] = {}
    """By judge, where judges were asked which run's outputs are better."""


class Doubt(Struct, frozen=True, order=True):
    """Why the two sides of a comparison may not have been the old system and the new one."""

    reason: str
    blocks: bool = True
    """False where nothing that the old code was seen to use is at stake."""


class GateResult(Struct, frozen=True):
    verdict: GateVerdict
    exit_code: int
    reasons: tuple[str, ...]
    """Whole sentences, the worst finding first."""
    alerts: tuple[str, ...] = ()
    """A few words for the headline on each flagged change, as in "cost_usd up 580%"."""


class EarlyStop(Struct, frozen=True, kw_only=True):
    """A planned stop, once the full run's verdict was all but certain."""

    verdict: GateVerdict
    cases_decided_on: int
    trials_saved: int
    beaten_by: str | None = None
    """For a dropped variant, its better sibling. Without a baseline, no verdict was foreseen."""
