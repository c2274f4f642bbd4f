from math import comb

import numpy as np
import pytest
import scipy.stats
from hypothesis import given, settings
from hypothesis import strategies as st
from statsmodels.stats.proportion import proportion_confint

from assay.core.errors import UsageError
from assay.stats import compare, estimate

quick = settings(derandomize=True, deadline=None, max_examples=200, database=None)
shares = st.sampled_from([0, 1, 1 / 3, 0.5, 0.8]) | st.floats(0, 1)
rows = st.lists(st.tuples(shares, shares, st.integers(0, 8)), min_size=1, max_size=40)


def paired(both, worse, better, neither):
    return (
        [1] * (both + worse) + [0] * (better + neither),
        [1] * both + [0] * worse + [1] * better + [0] * neither,
    )


def interval(result):
    return result.ci_lo, result.ci_hi


@pytest.mark.parametrize(
    ("passes", "count"), [(0, 1), (1, 1), (0, 9), (3, 8), (40, 40), (742, 1319)]
)
def test_zero_or_one_gets_wilsons_interval(passes, count):
    found = estimate([True] * passes + [False] * (count - passes))
    assert (found.mean, found.n, found.method) == (passes / count, count, "wilson")
    assert interval(found) == pytest.approx(proportion_confint(passes, count, method="wilson"))


def test_standard_errors_agree_with_regression():
    from statsmodels.regression.linear_model import OLS

    rng = np.random.default_rng(0)
    values, groups = rng.integers(0, 4, 90) / 3, rng.integers(0, 14, 90)
    model = OLS(values, np.ones(90))
    clustered = model.fit(cov_type="cluster", cov_kwds={"groups": groups})
    assert estimate(values).se == pytest.approx(model.fit().bse[0])
    assert estimate(values, groups).se == pytest.approx(clustered.bse[0])
    assert estimate(values > 0.5).se == pytest.approx(scipy.stats.sem(values > 0.5))


@pytest.mark.parametrize("passing", [0, 1, 7, 11, 12])
def test_clusters_that_move_as_one_get_the_exact_binomial_interval(passing):
    found = estimate([1] * 5 * passing + [0] * 5 * (12 - passing), [at // 5 for at in range(60)])
    exact = scipy.stats.binomtest(passing, 12).proportion_ci()
    assert interval(found) == pytest.approx(tuple(exact), abs=1e-9)


@pytest.mark.parametrize("seed", range(4))
def test_the_bounds_match_the_bootstrap_that_they_stand_for(seed):
    rng = np.random.default_rng(seed)
    groups = np.repeat(np.arange(25), rng.integers(1, 9, 25))
    values = rng.binomial(3, rng.beta(2, 0.6, 25)[groups]) / 3
    sizes, totals = np.bincount(groups), np.bincount(groups, values)
    weights, extra = rng.exponential(size=(100_000, 25)), rng.exponential(sizes.max(), 100_000)
    whole = weights @ sizes + extra
    lower = np.quantile(weights @ totals / whole, 0.025)
    upper = np.quantile((weights @ totals + extra) / whole, 0.975)
    assert interval(estimate(values, groups)) == pytest.approx((lower, upper), abs=0.01)


def test_cases_that_are_alone_in_their_clusters_are_independent():
    values = [1, 0, 1, 1]
    assert estimate(values, "abcd") == estimate(values, [None] * 4) == estimate(values)


def test_mcnemar_by_enumeration_and_against_statsmodels():
    from statsmodels.stats.contingency_tables import mcnemar

    for worse in range(9):
        for better in range(9):
            moved = worse + better
            extreme = [k for k in range(moved + 1) if abs(2 * k - moved) >= abs(worse - better)]
            p = compare(*paired(5, worse, better, 3)).p
            assert p == pytest.approx(sum(comb(moved, k) for k in extreme) / 2**moved)
            assert p == pytest.approx(mcnemar([[5, worse], [better, 3]]).pvalue)


def test_a_real_sized_comparison():
    found = compare(*paired(306, 209, 152, 652))
    assert (found.worse, found.better, found.n) == (209, 152, 1319)
    assert found.diff == pytest.approx(-57 / 1319)
    assert found.p == pytest.approx(0.003151, abs=5e-7)


@pytest.mark.parametrize(
    ("table", "expected"),
    [((36, 2, 12, 0), (0.0569, 0.3404)), ((20, 2, 12, 16), (0.0562, 0.3292))],
)
def test_newcombes_published_intervals(table, expected):
    assert interval(compare(*paired(*table))) == pytest.approx(expected, abs=5e-5)


@pytest.mark.parametrize("share", [1, 2 / 3])
def test_forty_unchanged_cases_cannot_rule_out_a_drop_of_8_8_points(share):
    found = compare([share] * 40, [share] * 40)
    assert (found.diff, found.p, round(found.ci_lo, 3)) == (0, 1, -0.088)


def test_the_p_value_of_whole_clusters_dropping_is_the_sign_tests():
    found = compare([1] * 14, [0] * 14, [at // 2 for at in range(14)])
    assert found.p == pytest.approx(2 / 2**7)


@quick
@given(rows, st.booleans())
def test_an_estimate_is_inside_its_interval_and_mirrors(rows, clustered):
    values, _, labels = zip(*rows, strict=True)
    values, labels = np.round(values, 9), labels if clustered else None
    found, mirror = estimate(values, labels), estimate(1 - values, labels)
    assert 0 <= found.ci_lo <= found.mean <= found.ci_hi <= 1
    assert found.ci_hi - found.ci_lo > 0.05
    assert found.ci_lo == pytest.approx(1 - mirror.ci_hi, abs=1e-6)


@quick
@given(rows, st.booleans())
def test_a_difference_is_inside_its_interval_and_mirrors(rows, clustered):
    before, after, labels = zip(*rows, strict=True)
    labels = labels if clustered else None
    found, mirror = compare(before, after, labels), compare(after, before, labels)
    assert -1 <= found.ci_lo <= found.diff <= found.ci_hi <= 1
    assert (found.ci_lo, found.p) == pytest.approx((-mirror.ci_hi, mirror.p), abs=1e-6)
    if found.method == "gaffke":
        assert (found.p < 0.05) == (not found.ci_lo <= 0 <= found.ci_hi)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([],), "empty"),
        (([0.5, 90],), r"values\[1\] is 90"),
        (([float("nan")],), "is nan"),
        (([1, None],), "is None"),
        ((["1"],), "flat list of numbers"),
        (([[1, 0]],), "flat list of numbers"),
        ((0.5,), "one pass share"),
        (([1, 0], ["a"]), "1 labels for 2 cases"),
        (([1], [["a"]]), "a text or a number"),
    ],
)
def test_bad_values_are_refused(arguments, message):
    with pytest.raises(UsageError, match=message):
        estimate(*arguments)


def test_runs_of_different_lengths_are_refused():
    with pytest.raises(UsageError, match="baseline has 2 values and candidate has 1"):
        compare([1, 0], [1])
