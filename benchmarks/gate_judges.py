"""The coverage and width of a pass rate corrected for a judge's errors, and of kappa's interval.

    python benchmarks/gate_judges.py [--quick]

Each run has 1,000 cases, 100 of them labelled. The exit code is 1 if a target is missed.
"""

import argparse
import sys
from itertools import product

import numpy as np

from assay.stats import agreement, corrected_rate, estimate

CASES, LABELS, RUNS = 1000, 100, 4000
ACCURACIES = (0.7, 0.85, 0.95)
RATES = (0.3, 0.5, 0.7, 0.9, 0.95)


def true_kappa(rate, tpr, tnr):
    judged = rate * tpr + (1 - rate) * (1 - tnr)
    chance = rate * judged + (1 - rate) * (1 - judged)
    return (rate * tpr + (1 - rate) * tnr - chance) / (1 - chance)


def one_run(rate, tpr, tnr, rng):
    """Whether each interval covers, and the corrected one's width over the labels' own."""
    human = rng.random(CASES) < rate
    judge = rng.random(CASES) < np.where(human, tpr, 1 - tnr)
    labelled = judge[:LABELS].tolist(), human[:LABELS].tolist()
    found, alone = corrected_rate(*labelled, estimate(judge)), estimate(human[:LABELS])
    agreed = agreement(*labelled)
    return (
        found.ci_lo <= rate <= found.ci_hi,
        agreed.kappa is None or agreed.kappa_lo <= true_kappa(rate, tpr, tnr) <= agreed.kappa_hi,
        (found.ci_hi - found.ci_lo) / (alone.ci_hi - alone.ci_lo),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="fewer rates and judges")
    quick, rng = parser.parse_args().quick, np.random.default_rng(0)
    rates, accuracies = ((0.7,), (0.7, 0.95)) if quick else (RATES, ACCURACIES)
    cells = {
        cell: np.mean([one_run(*cell, rng) for _ in range(RUNS)], axis=0)
        for cell in product(rates, accuracies, accuracies)
    }
    coverage, kappa_coverage, _ = np.min(list(cells.values()), axis=0)
    narrower = 1 - cells[0.7, 0.95, 0.95][2]
    print(f"The corrected rate's interval covers {coverage:.1%} at worst (at least 93%).")
    print(f"With a 0.95/0.95 judge at 70% it is {narrower:.1%} narrower (at least 25%).")
    print(f"Kappa's interval covers {kappa_coverage:.1%} at worst.")
    sys.exit(int(coverage < 0.93 or narrower < 0.25))


if __name__ == "__main__":
    main()
