import subprocess
import sys
from array import array
from pathlib import Path

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from assay import Gate
from assay.core.results import CheckCounts
from assay.gate import Conclusion, conclude
from assay.stats import estimate
from tests.support.tallies import baseline_of, tally_of

AGAINST = Gate(baseline="latest", tolerance=0.03)


def outcome(ended):
    return ended.gate.verdict, ended.gate.exit_code


@pytest.mark.parametrize(
    ("cases", "gate", "expected"),
    [
        ("P P", Gate(), ("pass", 0)),
        ("PP PF", Gate(), ("failed", 1)),
        ("P " * 9 + "F", Gate(threshold=0.9), ("pass", 0)),
        ("PPPPPPPPPF " * 30, Gate(threshold=0.9), ("pass", 0)),
        ("P " * 8 + "F", Gate(threshold=0.9), ("failed", 1)),
        ("F", Gate(threshold=0), ("pass", 0)),
        ("P " * 19 + "E", Gate(threshold=0.9), ("pass", 0)),
        ("P " * 18 + "E", Gate(threshold=0.9), ("error", 3)),
        ("F " * 18 + "E", Gate(threshold=0.9), ("error", 3)),
        ("E E", Gate(threshold=0, max_error_rate=1), ("error", 3)),
        ("P " * 99 + "E", Gate(), ("error", 3)),
        ("P " * 98 + "F E", Gate(), ("failed", 1)),
        ("P " * 86 + "F " * 10 + "E " * 4, Gate(threshold=0.9), ("error", 3)),
        ("P " * 85 + "F " * 11 + "E " * 4, Gate(threshold=0.9), ("failed", 1)),
        ("P P .", Gate(threshold=0.5), ("error", 3)),
        (".. ..", Gate(threshold=0), ("error", 3)),
        ("", Gate(), ("error", 3)),
        ("P F", AGAINST, ("failed", 1)),
        ("P P", AGAINST, ("pass", 0)),
    ],
)
def test_verdicts_without_a_baseline(cases, gate, expected):
    assert outcome(conclude(tally_of(cases), gate)) == expected


def test_errors_stay_in_the_denominator():
    ended = conclude(tally_of("P P P E E E E E"), Gate())
    assert (ended.summary.passed, ended.summary.errored, ended.summary.pass_rate) == (3, 5, 0.375)
    assert ended.metrics["check"].mean == 0.375
    assert ended.gate.reasons[0] == "5 of 8 trials errored (62.5%), over the limit of 5%."


def test_an_errored_trial_that_also_failed_a_check_is_a_real_failure():
    rest = " P" * 30
    tally = tally_of("E" + rest, checks={"judge": "E" + rest, "exact": "F" + rest})
    assert outcome(conclude(tally, Gate())) == ("failed", 1)


def test_a_run_that_was_cut_short_is_an_error_even_with_every_trial_in():
    ended = conclude(tally_of("P P"), Gate(), cut_short="The budget ran out.")
    assert outcome(ended) == ("error", 3)
    assert ended.gate.reasons[0] == "The budget ran out. 2 of 2 trials ran."


def test_each_metric_has_its_own_threshold_and_the_worst_finding_leads():
    tally = tally_of("P F F", checks={"a": "P P F", "b": "P F F"})
    assert conclude(tally, Gate(threshold={"a": 0.6, "b": 0.6})).gate.reasons == (
        "The pass rate of 'b' is 33.3%, under the threshold of 60%.",
        "The pass rate of 'a' is 66.7%, which meets the threshold of 60%.",
    )


def test_a_near_miss_does_not_round_to_the_threshold():
    ended = conclude(tally_of("P " * 8999 + "F " * 1001), Gate(threshold=0.9))
    assert "89.99%, under" in ended.gate.reasons[0]


def test_skipped_trials_leave_that_checks_denominator():
    ended = conclude(tally_of("PP PF PP", checks={"a": "SS PF PS"}), Gate())
    assert (ended.metrics["a"].mean, ended.metrics["a"].n) == (0.75, 2)
    assert ended.summary.checks["a"] == CheckCounts(2, 1, 0, 3)


@pytest.mark.parametrize("gate", [Gate(threshold={"a": 0}), Gate(metrics=["a"])])
def test_a_gated_check_that_always_skips_is_never_green(gate):
    ended = conclude(tally_of("P P", checks={"a": "S S", "b": "P P"}), gate)
    assert outcome(ended) == ("error", 3)
    assert list(ended.metrics) == ["pass", "b"]


@pytest.mark.parametrize(
    ("now", "before", "expected"),
    [
        ("FF", None, "failed"),
        ("FF", "PP", "regressed"),
        ("FF", "PE", "regressed"),
        ("FF", "PF", "failed"),
        ("FF", "FF", "failed"),
        ("FF", "EE", "failed"),
        ("FE", "PP", "error"),
        ("EE", None, "error"),
        ("PE", "PP", "error"),
        ("PF", "PP", "pass"),
    ],
)
def test_critical_cases(now, before, expected):
    rest = " PP" * 400
    baseline = before and baseline_of(before + rest)
    gate = Gate(threshold=0.5, tolerance=0.03)
    ended = conclude(tally_of(now + rest, critical={0}), gate, baseline=baseline)
    assert ended.gate.verdict == expected
    assert ("'c0'" in ended.gate.reasons[0]) == (expected != "pass")


@pytest.mark.parametrize(
    ("now", "before", "expected"),
    [
        ("PFFFF PPPPP", "PPPPP PPPPP", "regressed"),
        ("PFPFP FPFPF", "PPPPP PPPPP", "regressed"),
        ("PPPFF PPPPP", "PPPPP PPPPP", "pass"),
        ("PFFFF PPPPP", "PPFFP PPPPP", "pass"),
        ("PFFFF PPPPP", "PEEEE PPPPP", "pass"),
    ],
)
def test_critical_cases_that_clearly_became_flaky_have_regressed(now, before, expected):
    rest = " PPPPP" * 400
    tally = tally_of(now + rest, critical={0, 1})
    found = conclude(tally, AGAINST, baseline=baseline_of(before + rest)).gate
    assert found.verdict == expected
    assert ("significantly less often" in found.reasons[0]) == (expected == "regressed")


def test_a_new_critical_case_fails_the_run():
    tally = tally_of("P " * 400 + "F", critical={400})
    assert outcome(conclude(tally, AGAINST, baseline=baseline_of("P " * 400))) == ("failed", 1)


def test_the_first_run_says_that_nothing_was_compared():
    assert "no comparable earlier run" in conclude(tally_of("P"), AGAINST).gate.reasons[-1]


def test_on_the_merge_base_only_thresholds_critical_cases_and_errors_decide():
    def verdict(tally, **settings):
        gate = Gate(baseline="main", tolerance=0.03, **settings)
        return conclude(tally, gate, is_merge_base=True).gate.verdict

    assert verdict(tally_of("P F")) == "pass"
    assert verdict(tally_of("P F"), threshold=0.9) == "failed"
    assert verdict(tally_of("P F", critical={1})) == "failed"
    assert verdict(tally_of("P E")) == "error"


def test_reliability():
    cases = "FFFF " * 14 + "PFFF " * 12 + "PFPF " * 10 + "PPFP " * 4 + "PPPP " * 10
    found = conclude(tally_of(cases), Gate()).reliability
    assert (found.stable_pass, found.stable_fail, found.flaky) == (10, 14, 26)
    assert found.pass_hat_k == pytest.approx({1: 0.42, 2: 0.2733, 3: 0.22, 4: 0.2}, abs=1e-4)


def test_a_partial_run_is_summarised_by_what_ran():
    ended = conclude(tally_of("PF P. .."), Gate())
    summary = ended.summary
    assert (summary.cases, summary.trials, summary.planned, summary.pass_rate) == (2, 3, 6, 0.75)
    assert ended.reliability.pass_hat_k == {1: 0.75, 2: 0}


def test_clusters_widen_the_interval():
    ended = conclude(tally_of("P P F F P P", clusters="aabbcc"), Gate())
    assert ended.metrics["pass"] == estimate([1, 1, 0, 0, 1, 1], "aabbcc")
    assert ended.metrics["pass"].ci_lo < estimate([1, 1, 0, 0, 1, 1]).ci_lo


def test_latency_leaves_out_trials_without_a_time():
    tally, times = tally_of("P P P P E"), [8, 1, float("nan"), 2, 4]
    tally.durations_ms = array("f", times)
    summary = conclude(tally, Gate()).summary
    assert [summary.median_ms, summary.p95_ms] == pytest.approx(np.nanpercentile(times, [50, 95]))


def runs(repeats):
    words = st.text("PPPFE.", min_size=repeats, max_size=repeats)
    return st.lists(words, max_size=12).map(" ".join)


@settings(derandomize=True, deadline=None, max_examples=300, database=None)
@given(st.integers(1, 3).flatmap(runs), st.none() | st.integers(1, 2).flatmap(runs), st.booleans())
def test_any_tally_concludes_in_strict_json(cases, before, clustered):
    tally = tally_of(cases, critical={1}, clusters="aabbbcdeffff" if clustered else None)
    baseline = None if before is None else baseline_of(before)
    ended = conclude(tally, Gate(tolerance=0.5), baseline=baseline)
    assert msgspec.json.decode(msgspec.json.encode(ended), type=Conclusion) == ended
    assert ended.gate.reasons
    assert all(reason.endswith(".") for reason in ended.gate.reasons)
    if "." in cases or "P" not in cases:
        assert ended.gate.exit_code or set(cases) <= set("F ")


def test_a_plain_run_imports_no_heavy_library():
    program = (
        "import sys; from assay import Gate; from assay.gate import conclude;"
        "from tests.support.tallies import tally_of;"
        "conclude(tally_of('F E' + ' P' * 40, critical={0}), Gate(threshold=0.9));"
        "print({'numpy', 'scipy', 'statistics'} & set(sys.modules))"
    )
    root = Path(__file__).parents[2]
    assert subprocess.check_output([sys.executable, "-c", program], cwd=root).strip() == b"set()"
