"""Intervals for the mean of bounded values that stay honest on small suites: Gaffke's bound.

It is a Bayesian bootstrap over independent units (cases, or clusters), with one more unit that
is as bad as a unit can be. So a sample in which nothing varied still has a wide interval.

Nothing is resampled. The units are replaced by the two-valued population with the same mean,
variance and skew, whose bootstrap mean is a beta variable with the same first three moments.
"""

from collections.abc import Callable
from functools import lru_cache
from math import sqrt

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple, replace
from numpy.typing import NDArray
from scipy.special import betainc, betaincinv

from assay.stats.proportions import ALPHA

Values = NDArray[np.float64]
Codes = NDArray[np.intp]


class _PowerSums(Struct, frozen=True):
    """Sums over units of products of `n`, a unit's size, and `r`, its total less `n * mean`."""

    units: float
    n: float
    rr: float
    rn: float
    nn: float
    rrr: float
    rrn: float
    rnn: float
    nnn: float


class _Beta(Struct, frozen=True):
    """The variable `low + span * Beta(a, b)`."""

    low: float
    span: float
    a: float = 1.0
    b: float = 1.0

    def quantile(self, level: float) -> float:
        return self.low + self.span * float(betaincinv(self.a, self.b, level))

    def chance_not_positive(self) -> float:
        if self.low + self.span <= 0:
            return 1.0
        return float(betainc(self.a, self.b, -self.low / self.span)) if self.low < 0 else 0.0


class Sample(Struct, frozen=True):
    """All that the bounds need of some values from `floor` to 1."""

    mean: float
    floor: float
    largest: float
    """The size of the largest unit, which is the size of the extra one."""
    sums: _PowerSums

    @classmethod
    def of(cls, values: Values, clusters: Codes | None = None, floor: float = 0.0) -> "Sample":
        count = len(values)
        mean = float(values.sum()) / count
        r = values - mean
        if clusters is None:
            rr, rrr = float((r * r).sum()), float((r * r * r).sum())
            return cls(mean, floor, 1, _PowerSums(count, count, rr, 0, count, rrr, rr, 0, count))
        sizes = np.bincount(clusters)
        r, n = np.array([np.bincount(clusters, r), sizes], float)[:, sizes > 0]
        terms = np.array([r * r, r * n, n * n, r * r * r, r * r * n, r * n * n, n * n * n])
        return cls(mean, floor, float(n.max()), _PowerSums(len(n), count, *terms.sum(1).tolist()))

    @property
    def se(self) -> float:
        """The usual cluster-robust standard error; 0 for one unit, which shows no spread."""
        sums = self.sums
        return sqrt(sums.rr * sums.units / (sums.units - 1)) / sums.n if sums.units > 1 else 0.0

    def scaled(self, factor: float) -> "Sample":
        """The sample that `factor` times as many units of the same kind would make."""
        return replace(self, sums=_PowerSums(*(total * factor for total in astuple(self.sums))))

    def lower(self, risk: float = ALPHA / 2) -> float:
        return self._bound(self.floor, risk)

    def upper(self, risk: float = ALPHA / 2) -> float:
        return self._bound(1.0, risk)

    def interval(self) -> tuple[float, float]:
        return self.lower(), self.upper()

    def p(self) -> float:
        """Two-sided, against a mean of 0: the level at which the interval just reaches it."""
        edge = 1.0 if self.mean < 0 else self.floor
        return min(2 * self._margin(0.0, edge).chance_not_positive(), 1.0)

    @lru_cache(maxsize=4096)  # noqa: B019 (a sample is a few numbers, and simulations repeat them)
    def _bound(self, edge: float, risk: float) -> float:
        def height(at: float) -> float:
            return self._margin(at, edge).quantile(risk)

        if self.sums.n < self.largest * self.sums.units:
            return _crossing(height, edge, self.mean)
        # With units of one size the height is a straight line, whose slope is that size.
        reach = max(-height(self.mean), 0.0) / self.largest
        return min(self.mean + reach, edge) if edge == 1 else max(self.mean - reach, edge)

    def _margin(self, at: float, edge: float) -> _Beta:
        """How far the bootstrapped units lie beyond `at`, on the side away from `edge`."""
        s, u, extra = self.sums, at - self.mean, self.largest * (edge - at)
        count = s.units + 1
        sign = -1 if edge == 1 else 1
        first = sign * (extra - u * s.n) / count
        second = (extra**2 + s.rr - 2 * u * s.rn + u * u * s.nn) / count
        third = sign * (extra**3 + s.rrr - 3 * u * s.rrn + 3 * u * u * s.rnn - u**3 * s.nnn) / count
        variance = second - first * first
        if variance <= 1e-12 * second + 1e-24:
            return _Beta(first, 0.0)
        skew = (third - 3 * first * second + 2 * first**3) / variance**1.5
        spread = sqrt(skew * skew + 4)
        high, span = (1 - skew / spread) / 2, sqrt(variance) * spread
        return _Beta(first - high * span, span, count * high, count * (1 - high))


def _crossing(height: Callable[[float], float], start: float, end: float) -> float:
    """Where `height` falls through 0 between two points, by the Illinois method.

    Importing scipy.optimize for this would double the time that a report takes.
    """
    at_start, at_end = height(start), height(end)
    if at_start <= 0:
        return start
    if at_end >= 0:
        return end
    for _ in range(100):
        guess = end - at_end * (end - start) / (at_end - at_start)
        at_guess = height(guess)
        if at_guess * at_end < 0:
            start, at_start = end, at_end
        else:
            at_start /= 2
        end, at_end = guess, at_guess
        if abs(at_end) < 1e-11:
            break
    return end
