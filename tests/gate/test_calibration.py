import numpy as np
import pytest

from assay import Gate
from assay.core.errors import InfrastructureError, UsageError
from assay.gate import Baseline, calibrate, conclude
from tests.support.tallies import tally_of


def flaky_run(rng, repeats=1):
    chances = np.where(np.arange(500) < 100, 0.7, 1.0)[:, None]
    letters = np.where(rng.random((500, repeats)) < chances, "P", "F")
    return tally_of(" ".join(map("".join, letters)))


def test_forty_steady_cases_need_8_8_points():
    found = calibrate([tally_of("P " * 40)] * 3, Gate(), 0.03)
    assert [(row.repeats, round(row.tolerance, 3)) for row in found.rows] == [
        (repeats, 0.088) for repeats in (1, 2, 3, 5)
    ]
    assert (found.runs, found.cases, found.flaky, found.repeats_needed) == (3, 40, 0, None)


def test_fresh_pairs_pass_the_gate_at_the_tolerance_found():
    rng = np.random.default_rng(0)
    found = calibrate([flaky_run(rng) for _ in range(3)], Gate(tolerance=0.035))
    tolerances = [row.tolerance for row in found.rows]
    assert tolerances == sorted(tolerances, reverse=True)
    assert found.repeats_needed == 3
    gate = Gate(tolerance=tolerances[1])
    verdicts = [
        conclude(
            flaky_run(rng, 2), gate, baseline=Baseline("a", flaky_run(rng, 2), {})
        ).gate.verdict
        for _ in range(300)
    ]
    assert 0.9 < verdicts.count("pass") / 300 < 0.99


def test_the_seed_fixes_the_result():
    tallies = [tally_of("P F P P"), tally_of("P P F P")]
    found = calibrate(tallies, Gate(), None, seed=3)
    assert found == calibrate(tallies, Gate(), None, seed=3)
    assert (found.flaky, found.pass_rates, found.rows[0].pass_share) == (2, (0.75, 0.75), None)


def test_clusters_need_a_wider_tolerance():
    tallies = [tally_of("P " * 200, clusters=[at // 5 for at in range(200)])] * 2
    assert round(calibrate(tallies, Gate(), None).rows[0].tolerance, 3) == 0.088


@pytest.mark.parametrize(
    ("runs", "tolerance", "error", "message"),
    [
        ([], None, UsageError, "at least twice"),
        (["P P"], None, UsageError, "at least twice"),
        (["P P", "P"], None, UsageError, "cases differ"),
        (["P", "P"], 3, UsageError, "write 0.03"),
        (["P P", "P E"], None, InfrastructureError, "run 2 is unusable. 1 of 2 trials errored"),
    ],
)
def test_unusable_runs_are_refused(runs, tolerance, error, message):
    with pytest.raises(error, match=message):
        calibrate([tally_of(run) for run in runs], Gate(), tolerance)
