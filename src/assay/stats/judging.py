"""How well a judge agrees with people, and what its verdicts say once that is allowed for."""

from collections import Counter
from collections.abc import Sequence
from math import hypot, sqrt

from msgspec import Struct

from assay.core.errors import UsageError
from assay.core.results import Estimate
from assay.stats.proportions import Z, wilson


class Agreement(Struct, frozen=True, kw_only=True):
    """A judge against people on `n` items. A figure that the labels cannot give is None."""

    n: int
    true_pass: int
    false_pass: int
    """The judge passed it, and people failed it."""
    false_fail: int
    true_fail: int
    accuracy: float
    tpr: float | None
    tnr: float | None
    kappa: float | None
    """None when both gave one and the same verdict throughout."""
    kappa_lo: float | None
    kappa_hi: float | None


def agreement(judge: Sequence[bool], human: Sequence[bool]) -> Agreement:
    """Cohen's kappa and its companions, from two verdicts on each item. True is a pass."""
    table = true_pass, false_pass, false_fail, true_fail = _table(judge, human)
    count = sum(table)
    kappa = kappa_lo = kappa_hi = None
    if count not in (true_pass, true_fail):
        kappa = _kappa(*table)[0]
        # Half an item in each cell keeps the interval open when the two never disagree.
        centre, se = _kappa(*(cell + 0.5 for cell in table))
        kappa_lo = max(min(centre - Z * se, kappa), -1.0)
        kappa_hi = min(max(centre + Z * se, kappa), 1.0)
    return Agreement(
        n=count,
        true_pass=true_pass,
        false_pass=false_pass,
        false_fail=false_fail,
        true_fail=true_fail,
        accuracy=(true_pass + true_fail) / count,
        tpr=true_pass / (true_pass + false_fail) if true_pass + false_fail else None,
        tnr=true_fail / (true_fail + false_pass) if true_fail + false_pass else None,
        kappa=kappa,
        kappa_lo=kappa_lo,
        kappa_hi=kappa_hi,
    )


def corrected_rate(judge: Sequence[bool], human: Sequence[bool], raw: Estimate) -> Estimate:
    """The pass rate that people would give a whole run, by prediction-powered inference.

    `judge` and `human` are the verdicts on a random sample of the run. `raw` is the judge's pass
    rate on all that it judged, as `estimate` gives it, so repeats and clusters carry over.
    """
    true_pass, false_pass, false_fail, true_fail = _table(judge, human)
    overall = (true_pass + false_fail) / len(human)
    upheld = _stratum(true_pass, false_pass, overall)
    overturned = _stratum(false_fail, true_fail, overall)
    mean = raw.mean * upheld.mean + (1 - raw.mean) * overturned.mean
    slopes = ((raw.mean, upheld), (1 - raw.mean, overturned), (upheld.mean - overturned.mean, raw))
    # Each part's own interval is kept, lopsided as it is, and their effects add in quadrature.
    effects = [sorted((by * (x.ci_lo - x.mean), by * (x.ci_hi - x.mean))) for by, x in slopes]
    down, up = (hypot(*side) for side in zip(*effects, strict=True))
    se = hypot(*(by * part.se for by, part in slopes))
    return Estimate(mean, se, max(mean - down, 0.0), min(mean + up, 1.0), raw.n, "ppi")


def win_rate(wins: int, losses: int, ties: int = 0) -> Estimate:
    """The share of cases won, a tie counting as half, with its 95% interval."""
    import numpy as np

    from assay.stats.shares import estimate_shares

    if min(wins, losses, ties) < 0 or not wins + losses + ties:
        raise UsageError(
            f"A win rate needs at least one case, not {wins} wins, {losses} losses and {ties} ties."
        )
    return estimate_shares(np.repeat([1.0, 0.0, 0.5], [wins, losses, ties]), None, binary=False)


def _table(judge: Sequence[bool], human: Sequence[bool]) -> tuple[int, int, int, int]:
    if len(judge) != len(human) or not len(judge):
        raise UsageError(
            f"There are {len(judge)} verdicts of the judge and {len(human)} of people. "
            "Give both for each item, and at least one item."
        )
    for verdict in (*judge, *human):
        if verdict not in (True, False):
            raise UsageError(f"A verdict must be True (pass) or False (fail), not {verdict!r}.")
    pairs = Counter(zip(judge, human, strict=True))
    return pairs[True, True], pairs[True, False], pairs[False, True], pairs[False, False]


def _kappa(*table: float) -> tuple[float, float]:
    """Kappa, and the standard error of Fleiss, Cohen and Everitt."""
    count = sum(table)
    both, judge_only, human_only, neither = (cell / count for cell in table)
    judge, human = both + judge_only, both + human_only
    chance = judge * human + (1 - judge) * (1 - human)
    kappa = (both + neither - chance) / (1 - chance)
    gap = 1 - kappa
    variance = (
        both * (1 - (judge + human) * gap) ** 2
        + neither * (1 - (2 - judge - human) * gap) ** 2
        + gap**2 * (judge_only * (1 + human - judge) ** 2 + human_only * (1 + judge - human) ** 2)
        - (kappa - chance * gap) ** 2
    )
    return kappa, sqrt(max(variance, 0) / count) / (1 - chance)


def _stratum(passes: int, fails: int, fallback: float) -> Estimate:
    """People's pass rate on the items that got one verdict from the judge."""
    count = passes + fails
    if not count:
        return Estimate(fallback, 0.5, 0.0, 1.0, 0, "none")
    mean = passes / count
    return Estimate(mean, sqrt(mean * (1 - mean) / count), *wilson(passes, count), count, "wilson")
