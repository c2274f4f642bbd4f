"""The exact chance that the gate passes a drop of the tolerance plus 2 points.

    python benchmarks/gate_newcombe.py [TOLERANCE ...]

It sums over every table of one 0/1 trial per case in which no case gets better, which is where
Newcombe's interval is weakest. The exit code is 1 if the chance is over 2.5% at any tolerance.
"""

import sys
from functools import cache

import numpy as np
from msgspec.structs import replace
from scipy.stats import binom

from assay.gate.deciding import judge_change
from assay.stats.proportions import PairTable
from assay.stats.shares import Paired

SIZES = (*range(10, 130), *range(130, 300, 5), 400, 500, 750, 1000, 2000)
RATES = (0.5, 0.6, 0.7, 0.8, 0.9, 1.0)


@cache
def likely(count, chance):
    """Each outcome of a binomial that is not negligible, with its probability."""
    weights = binom.pmf(np.arange(count + 1), count, chance)
    return [(outcome, weights[outcome]) for outcome in np.flatnonzero(weights > 1e-7).tolist()]


def false_pass(cases, rate, tolerance):
    drop, total = tolerance + 0.02, 0.0
    for worse, weight in likely(cases, drop):
        if worse > cases * tolerance:
            break
        paired = Paired.of(np.ones(cases), 1.0 * (np.arange(cases) >= worse), None, binary=True)
        if paired.changes.lower(0.2) < -tolerance:
            break  # Far from passing, and more flips are further still.
        for both, share in likely(cases - worse, (rate - drop) / (1 - drop)):
            table = PairTable(both, worse, 0, cases - worse - both)
            assured = replace(paired, table=table).assured()
            if judge_change(-worse / cases, assured, False, tolerance) == "pass":
                total += weight * share
    return total


def main():
    missed = False
    for tolerance in map(float, sys.argv[1:] or np.arange(1, 11) / 100):
        chance, cases, rate = max((false_pass(n, p, tolerance), n, p) for n in SIZES for p in RATES)
        print(f"tolerance {tolerance}: at worst {chance:.2%}, at {cases} cases passing {rate:.0%}")
        missed |= chance > 0.025
    sys.exit(int(missed))


if __name__ == "__main__":
    main()
