"""How often the gate would catch a given drop, and how many cases that takes."""

from bisect import bisect_left

import numpy as np
from msgspec import Struct

from assay.core.policy import Gate
from assay.core.results import ROUNDING
from assay.gate.rehearsal import Rehearsal, made_up_roster
from assay.stats.power import cases_for_power
from assay.stats.proportions import ALPHA

_MOST_CASES = 1_000_000
_MOST_REHEARSED = 1000
_REHEARSALS = 300


class PowerPlan(Struct, frozen=True, kw_only=True):
    """For one trial of each of `cases` independent cases."""

    delta: float
    change_rate: float
    tolerance: float
    power: float
    cases: int
    regressed: float
    """The chance of `regressed` from the planned trials alone."""
    confirmed: tuple[float, float] | None
    """With confirming, simulated: the chance of `regressed`, and of any exit code but 0."""
    cases_needed: int | None
    """For `regressed` to reach `power`. None where the drop is within the tolerance."""
    smallest_drop: float | None
    """That `regressed` reaches `power` for; None if not even the whole `change_rate` does."""


def plan_power(
    cases: int, delta: float, change_rate: float, power: float, tolerance: float
) -> PowerPlan:
    """`change_rate` is the share of cases whose result differs between two runs, either way."""
    cases_for_power(delta, change_rate, power)  # Refuses figures that make no sense.

    def is_enough(count: int, drop: float) -> bool:
        return chance_of_regressed(count, drop, change_rate, tolerance) >= power

    needed = bisect_left(range(_MOST_CASES), True, lo=1, key=lambda count: is_enough(count, delta))
    drops = np.arange(1, int(change_rate * 1000 + 1e-6) + 1) / 1000
    smallest = bisect_left(drops.tolist(), True, key=lambda drop: is_enough(cases, drop))
    return PowerPlan(
        delta=delta,
        change_rate=change_rate,
        tolerance=tolerance,
        power=power,
        cases=cases,
        regressed=chance_of_regressed(cases, delta, change_rate, tolerance),
        confirmed=_confirmed(cases, delta, change_rate, tolerance)
        if cases <= _MOST_REHEARSED
        else None,
        cases_needed=needed if needed < _MOST_CASES else None,
        smallest_drop=float(drops[smallest]) if smallest < len(drops) else None,
    )


def chance_of_regressed(cases: int, delta: float, change_rate: float, tolerance: float) -> float:
    """Exactly, by summing over how many cases change and how many of those get worse."""
    from scipy.stats import binom  # Slow to import, and `assay calibrate` has no use for it.

    fewest, most = binom.interval(1 - 1e-9, cases, change_rate)
    changed = np.arange(max(int(fewest), 1), int(most) + 1)
    significant = binom.isf(ALPHA / 2 - ROUNDING, changed, 0.5)
    beyond = np.floor((changed + cases * tolerance) / 2 + 1e-9)
    worse = binom.sf(
        np.maximum(significant, beyond), changed, min((1 + delta / change_rate) / 2, 1)
    )
    return float(binom.pmf(changed, cases, change_rate) @ worse)


def _confirmed(
    cases: int, delta: float, change_rate: float, tolerance: float
) -> tuple[float, float]:
    """The drop breaks cases outright, and the other changes come from cases that are a toss-up."""
    gate = Gate(baseline="main", tolerance=tolerance)
    rehearsal, ends = Rehearsal(made_up_roster(cases), gate, "stored"), []
    for _ in range(_REHEARSALS):
        draws = rehearsal.rng.random(cases)
        before = np.where(draws > max(1 - 2 * (change_rate - delta), delta), 0.5, 1.0)
        ends.append(rehearsal.play(before, np.where(draws < delta, 0.0, before)).gate)
    return (
        sum(end.verdict == "regressed" for end in ends) / _REHEARSALS,
        sum(end.exit_code != 0 for end in ends) / _REHEARSALS,
    )
