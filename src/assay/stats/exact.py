"""An exact test of whether these very cases got worse.

If nothing changed, which of a case's trials belong to which run is chance. So the candidate's
total is compared with all the ways of dealing each case's trials out again. With one trial a
side this is McNemar's test, and with pass or fail it sums a hypergeometric for each case.
"""

from collections import Counter
from functools import lru_cache
from math import comb, erfc, sqrt

import numpy as np
from numpy.typing import NDArray

from assay.stats.bounded import Codes, Values

_DEALS = 20_000
_MOST_DEALT = 400
"""Past this many trials that vary, their total is as good as normal."""


def chance_of_drop(before: Values, after: Values) -> float:
    """The one-sided p-value of the candidate doing this badly, had nothing changed.

    Each array has a row for each case and a column for each trial. NaN stands for none.
    """
    both = np.hstack([after, before])
    drawn, total = _count(after), _count(both)
    varies = (drawn > 0) & (drawn < total) & (np.fmax.reduce(both, 1) > np.fmin.reduce(both, 1))
    if not varies.any():
        return 1.0
    both, drawn, total = both[varies], drawn[varies], total[varies]
    observed = float(np.nansum(after[varies]))
    if ((both == 0) | (both == 1)).sum() == total.sum():
        kinds = Counter(
            zip(total.tolist(), (both == 1).sum(1).tolist(), drawn.tolist(), strict=True)
        )
        return _hypergeometric_tail(tuple(sorted(kinds.items())), observed)
    if total.sum() <= _MOST_DEALT:
        return _dealt_tail(both, drawn, observed)
    mean = float(drawn @ np.nanmean(both, 1))
    variance = float(drawn * (total - drawn) / (total - 1) @ np.nanvar(both, 1))
    return erfc((mean - observed) / sqrt(2 * variance)) / 2


def _count(trials: Values) -> Codes:
    counts: Codes = (~np.isnan(trials)).sum(1)
    return counts


@lru_cache(maxsize=1024)
def _hypergeometric_tail(kinds: tuple[tuple[tuple[int, ...], int], ...], observed: float) -> float:
    """Each kind is a case's trials, its passes and the candidate's trials, with its count."""
    size = sum(min(passes, drawn) * count for (_, passes, drawn), count in kinds) + 1
    spectrum = np.ones(size // 2 + 1, complex)
    for (trials, passes, drawn), count in kinds:
        ways = comb(trials, drawn)
        chances = [
            comb(passes, kept) * comb(trials - passes, drawn - kept) / ways
            for kept in range(min(passes, drawn) + 1)
        ]
        spectrum *= np.fft.rfft(chances, size) ** count
    tail = float(np.fft.irfft(spectrum, size)[: round(observed) + 1].sum())
    return min(max(tail, 1e-12), 1.0)  # The transform is good to about that.


def _dealt_tail(both: Values, drawn: Codes, observed: float) -> float:
    """By dealing at random. The observed deal counts as one, which keeps the test valid."""
    totals = np.zeros(_DEALS)
    cases = tuple(zip(_count(both).tolist(), drawn.tolist(), strict=True))
    # A few spare hands at the end let metrics share the deals though other cases of theirs vary.
    spare = -len(cases) % max(32 // cases[-1][0], 1)
    for trials, hands in zip(both, _deals(cases + cases[-1:] * spare), strict=False):
        values = trials[~np.isnan(trials)].take(hands)
        totals += values[:, 0] if hands.shape[1] == 1 else values.sum(1)
    return (np.count_nonzero(totals <= observed + 1e-9 * abs(observed)) + 1) / (_DEALS + 1)


@lru_cache(maxsize=4)
def _deals(cases: tuple[tuple[int, int], ...]) -> list[NDArray[np.uint16]]:
    """Which trials the candidate gets, for each case's count of trials and of the candidate's.

    Dealing is most of the test's work, and a run's metrics usually have the same counts.
    """
    rng = np.random.RandomState(0)
    return [
        rng.random_sample((_DEALS, trials)).argsort(1)[:, :drawn].astype(np.uint16)
        for trials, drawn in cases
    ]
