"""Estimates and paired comparisons of per-case means, such as pass shares."""

from collections.abc import Hashable, Iterable

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from assay.core.errors import UsageError
from assay.core.results import Estimate
from assay.stats.bounded import Codes, Sample, Values
from assay.stats.proportions import PairTable, proportion

_BACKSTOP_RISK = 0.05


class Difference(Struct, frozen=True, kw_only=True):
    """The candidate's mean minus the baseline's over `n` cases, with its 95% interval."""

    diff: float
    se: float
    ci_lo: float
    ci_hi: float
    p: float
    n: int
    worse: int
    better: int
    method: str


class Paired(Struct, frozen=True):
    """Two runs' values on the same cases, reduced to what intervals and tests read."""

    changes: Sample
    worse: int
    better: int
    table: PairTable | None
    """Only for one independent 0/1 trial per case on each side."""
    means: tuple[float, float]
    """The baseline's and the candidate's."""
    unit: float = 1.0
    """What 1 in `changes` and `evidence` stands for."""

    @classmethod
    def of(cls, before: Values, after: Values, clusters: Codes | None, binary: bool) -> "Paired":
        """For shares from 0 to 1."""
        paired = cls.within(before, after, clusters, 1.0, 1.0)
        if not binary or paired.changes.largest > 1:
            return paired
        worse, better = paired.worse, paired.better
        both = int(before.sum()) - worse
        table = PairTable(both, worse, better, len(before) - both - worse - better)
        return replace(paired, table=table)

    @classmethod
    def within(
        cls, before: Values, after: Values, clusters: Codes | None, fall: float, rise: float
    ) -> "Paired":
        """For values that no case can lower by more than `fall`, nor raise by more than `rise`."""
        floor = -fall / rise if rise else -1.0
        changes = Sample.of((after - before) / (rise or 1.0), clusters, float(floor))
        worse, better = int(np.count_nonzero(after < before)), int(np.count_nonzero(after > before))
        means = float(before.sum()) / len(before), float(after.sum()) / len(after)
        return cls(changes, worse, better, None, means, float(rise))

    @property
    def evidence(self) -> PairTable | Sample:
        return self.table or self.changes

    def assured(self, factor: float = 1.0) -> float:
        """The lower bound that `pass` needs, were there `factor` times as many such cases.

        On a few dozen cases Newcombe's interval is too hopeful, so Gaffke's bound backs it up.
        """
        changes = self.changes.scaled(factor)
        if not self.table:
            return changes.lower()
        return min(self.table.scaled(factor).interval()[0], changes.lower(_BACKSTOP_RISK))

    def difference(self) -> Difference:
        ci_lo, ci_hi = self.evidence.interval()
        return Difference(
            diff=self.changes.mean * self.unit,
            se=self.changes.se * self.unit,
            ci_lo=ci_lo * self.unit,
            ci_hi=ci_hi * self.unit,
            p=self.evidence.p(),
            n=int(self.changes.sums.n),
            worse=self.worse,
            better=self.better,
            method="newcombe" if self.table else "gaffke",
        )


def estimate(values: Iterable[float], clusters: Iterable[Hashable] | None = None) -> Estimate:
    """The mean of per-case pass shares, with its standard error and 95% interval.

    `clusters` has a label per case. Cases with the same label move together; None stands alone.
    """
    shares = _shares("values", values)
    return estimate_shares(shares, _codes(clusters, len(shares)), _is_binary(shares))


def compare(
    baseline: Iterable[float],
    candidate: Iterable[float],
    clusters: Iterable[Hashable] | None = None,
) -> Difference:
    """Compare two runs' pass shares on the same cases, given in the same order."""
    before, after = _shares("baseline", baseline), _shares("candidate", candidate)
    if len(before) != len(after):
        raise UsageError(
            f"baseline has {len(before)} values and candidate has {len(after)}. "
            "Give one value for each case in both, in the same order."
        )
    binary = _is_binary(before) and _is_binary(after)
    return Paired.of(before, after, _codes(clusters, len(before)), binary).difference()


def estimate_shares(shares: Values, clusters: Codes | None, binary: bool) -> Estimate:
    sample = Sample.of(shares, clusters)
    if binary and sample.largest == 1:
        return proportion(int(shares.sum()), len(shares))
    return Estimate(sample.mean, sample.se, *sample.interval(), len(shares), "gaffke")


def estimate_between(values: Values, clusters: Codes | None, low: float, high: float) -> Estimate:
    """The mean of values that lie from `low` to `high`."""
    span = float(high - low)
    sample = Sample.of((values - low) / (span or 1.0), clusters)
    ci_lo, ci_hi = (float(low) + end * span for end in sample.interval())
    mean = float(values.sum()) / len(values)
    return Estimate(mean, sample.se * span, ci_lo, ci_hi, len(values), "gaffke")


def cluster_codes(labels: Iterable[Hashable]) -> Codes:
    """Number each case's cluster by the position of its first case."""
    first: dict[Hashable, int] = {}
    codes = (
        at if label is None else first.setdefault(label, at) for at, label in enumerate(labels)
    )
    return np.fromiter(codes, np.intp)


def _codes(clusters: Iterable[Hashable] | None, count: int) -> Codes | None:
    if clusters is None:
        return None
    try:
        codes = cluster_codes(clusters)
    except TypeError as error:
        raise UsageError(f"clusters must hold a text or a number per case ({error}).") from error
    if len(codes) != count:
        raise UsageError(f"clusters has {len(codes)} labels for {count} cases. Give one for each.")
    return codes


def _shares(name: str, values: Iterable[float]) -> Values:
    problem = f"{name} must hold one pass share, from 0 to 1, for each case"
    try:
        given = np.asarray(values if isinstance(values, np.ndarray) else list(values))
        shares = given.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise UsageError(f"{problem} ({error}).") from error
    if shares.ndim != 1 or given.dtype.kind in "US":
        raise UsageError(f"{problem}, as a flat list of numbers.")
    if not len(shares):
        raise UsageError(f"{problem}, and it is empty.")
    outside = np.flatnonzero(~((shares >= 0) & (shares <= 1)))
    if len(outside):
        raise UsageError(f"{problem}, and {name}[{outside[0]}] is {given[outside[0]]}.")
    return shares


def _is_binary(shares: Values) -> bool:
    return bool(((shares == 0) | (shares == 1)).all())
