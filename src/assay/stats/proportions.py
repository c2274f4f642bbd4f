"""Intervals and tests for independent 0/1 outcomes."""

from math import sqrt

from msgspec import Struct

from assay.core.results import Estimate

ALPHA = 0.05
"""Every interval is two-sided at this level, and so is every test."""
Z = 1.959963984540054


def wilson(passes: float, count: float) -> tuple[float, float]:
    centre = passes + Z * Z / 2
    reach = Z * sqrt(passes * (count - passes) / count + Z * Z / 4)
    return (
        (centre - reach) / (count + Z * Z) if passes else 0.0,
        (centre + reach) / (count + Z * Z) if passes < count else 1.0,
    )


def proportion(passes: int, count: int) -> Estimate:
    mean = passes / count
    se = sqrt(mean * (1 - mean) / max(count - 1, 1))
    return Estimate(mean, se, *wilson(passes, count), count, "wilson")


class PairTable(Struct, frozen=True):
    """How many cases passed in both runs, in the baseline only, in the candidate only, or never."""

    both: float
    worse: float
    better: float
    neither: float

    def scaled(self, factor: float) -> "PairTable":
        return PairTable(
            self.both * factor, self.worse * factor, self.better * factor, self.neither * factor
        )

    def interval(self) -> tuple[float, float]:
        """Newcombe's score interval for paired proportions (his method 10)."""
        count = self.both + self.worse + self.better + self.neither
        before, after = self.both + self.worse, self.both + self.better
        before_lo, before_hi = wilson(before, count)
        after_lo, after_hi = wilson(after, count)
        phi = self._correlation(count, before, after)

        def reach(first: float, second: float) -> float:
            return sqrt(max(first * first - 2 * phi * first * second + second * second, 0))

        diff = (self.better - self.worse) / count
        return (
            max(diff - reach(after / count - after_lo, before_hi - before / count), -1.0),
            min(diff + reach(after_hi - after / count, before / count - before_lo), 1.0),
        )

    def p(self) -> float:
        """McNemar's exact test."""
        from scipy.special import betainc

        fewer, more = sorted((self.worse, self.better))
        return min(2 * float(betainc(more, fewer + 1, 0.5)), 1.0) if more else 1.0

    def _correlation(self, count: float, before: float, after: float) -> float:
        margins = before * (count - before) * after * (count - after)
        if margins <= 0:
            return 0.0
        cross = self.both * self.neither - self.worse * self.better
        return (max(cross - count / 2, 0) if cross > 0 else cross) / sqrt(margins)
