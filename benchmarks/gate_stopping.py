"""How many trials stopping early saves, and how often it changes the verdict.

    python benchmarks/gate_stopping.py [--runs N] [--quick]

The exit code is 1 if a target is missed.
"""

import argparse
import sys

import numpy as np
from gate_worlds import GATE, Suite, flipping
from scipy.special import bdtrc

from assay.core.tally import NOT_RUN
from assay.gate import EarlyStopper, conclude

# The share of cases that change, and the true drop.
CHANGES = ((0.04, 0), (0.1, 0), (0.1, 0.03), (0.1, 0.05), (0.15, 0.1), (0.3, 0.2), (0.15, -0.05))
MOST_TRIALS = {1319: 0.5, 5000: 0.25}
LEAST_AGREEMENT = 0.985
PASS_RATE = 0.7


def one_run(suite, changing, drop, rng):
    """The share of the trials that ran, and whether the verdict is the full run's."""
    cases = len(suite.roster)
    sides = flipping(cases, PASS_RATE, (changing + drop) / 2, (changing - drop) / 2, rng)
    before, after = (suite.run(side, rng) for side in sides)
    baseline, tally = suite.baseline(before), suite.tally(after)
    full = conclude(tally, GATE, baseline=baseline).gate.verdict
    stopper, stop = EarlyStopper(tally, GATE, baseline, int(rng.integers(2**32))), None
    while stopper.next_look is not None:
        stop = stopper.look()
    if stop is None:
        return 1.0, True
    np.frombuffer(tally.statuses, np.uint8)[stopper.order[stop.cases_decided_on :]] = NOT_RUN
    early = conclude(tally, GATE, baseline=baseline, stopped_early=stop)
    return early.summary.trials / cases, early.gate.verdict == full


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=500, help="for each size and change")
    parser.add_argument("--quick", action="store_true", help="40 runs, within simulation error")
    options = parser.parse_args()
    runs, rng, misses = 40 if options.quick else options.runs, np.random.default_rng(0), []
    for cases, limit in MOST_TRIALS.items():
        suite, costs = Suite(cases), []
        for changing, drop in CHANGES:
            cost, agreed = np.mean([one_run(suite, changing, drop, rng) for _ in range(runs)], 0)
            costs.append(cost)
            row = f"{cases} cases, {changing:4.0%} change, drop {drop:5.2f}"
            print(f"{row}: {cost:5.1%} of the trials, same verdict {agreed:6.1%}", flush=True)
            by_chance = bdtrc(round((1 - agreed) * runs) - 1, runs, 1 - LEAST_AGREEMENT) > 0.01
            if agreed < LEAST_AGREEMENT and not (options.quick and by_chance):
                misses.append(f"agreement at {row}")
        print(
            f"{cases} cases, on average: {np.mean(costs):.1%} of the trials (at most {limit:.0%})"
        )
        if np.mean(costs) > limit:
            misses.append(f"the share of trials at {cases} cases")
    sys.exit("\n".join(f"MISSED {miss}" for miss in misses) or 0)


if __name__ == "__main__":
    main()
