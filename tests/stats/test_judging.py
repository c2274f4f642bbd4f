import pytest
from statsmodels.stats.inter_rater import cohens_kappa

from assay.core.errors import UsageError
from assay.stats import agreement, corrected_rate, estimate, win_rate


def verdicts(true_pass, false_pass, false_fail, true_fail):
    return (
        [True] * (true_pass + false_pass) + [False] * (false_fail + true_fail),
        [True] * true_pass + [False] * false_pass + [True] * false_fail + [False] * true_fail,
    )


@pytest.mark.parametrize("table", [(175, 41, 31, 172), (30, 2, 19, 8), (3, 20, 25, 4)])
def test_kappa_agrees_with_statsmodels(table):
    found = agreement(*verdicts(*table))
    assert (found.true_pass, found.false_pass, found.false_fail, found.true_fail) == table
    assert found.kappa == pytest.approx(cohens_kappa([table[:2], table[2:]]).kappa)
    padded = cohens_kappa([[cell + 0.5 for cell in row] for row in (table[:2], table[2:])])
    assert (found.kappa_lo, found.kappa_hi) == pytest.approx((padded.kappa_low, padded.kappa_upp))


def test_rates_are_relative_to_peoples_labels():
    found = agreement(*verdicts(6, 3, 2, 9))
    assert (found.tpr, found.tnr, found.accuracy, found.n) == (6 / 8, 9 / 12, 15 / 20, 20)


def test_perfect_agreement_on_a_few_items_leaves_doubt():
    found = agreement(*verdicts(3, 0, 0, 3))
    assert found.kappa == found.kappa_hi == 1
    assert found.kappa_lo < 0.6


def test_one_class_gives_no_kappa():
    found = agreement([True] * 9, [True] * 9)
    assert (found.kappa, found.kappa_lo, found.tpr, found.tnr) == (None, None, 1, None)


def test_a_judge_that_passes_everything_has_no_skill():
    assert agreement(*verdicts(9, 1, 0, 0)).kappa == pytest.approx(0)


def test_a_lenient_judges_rate_is_corrected_down():
    raw = estimate([1] * 900 + [0] * 100)
    found = corrected_rate(*verdicts(60, 20, 2, 18), raw)
    assert found.mean == pytest.approx(0.9 * 0.75 + 0.1 * 0.1)
    assert found.ci_lo < found.mean < found.ci_hi < raw.ci_lo


def test_a_verdict_that_nobody_checked_could_be_anything():
    found = corrected_rate(*verdicts(50, 0, 0, 0), estimate([1] * 600 + [0] * 400))
    assert found.ci_lo < 0.6
    assert found.ci_hi == 1


def test_a_tie_is_half_a_win():
    found = win_rate(wins=30, losses=10, ties=20)
    assert found == estimate([1] * 30 + [0] * 10 + [0.5] * 20)
    assert found.mean == pytest.approx(2 / 3)
    assert win_rate(0, 0, 10).ci_lo < 0.4


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (agreement, ([], []), "at least one item"),
        (agreement, ([True], [True, False]), "1 verdicts of the judge and 2"),
        (agreement, (["FAIL"], [True]), "not 'FAIL'"),
        (win_rate, (0, 0, 0), "at least one case"),
    ],
)
def test_bad_verdicts_are_refused(function, arguments, message):
    with pytest.raises(UsageError, match=message):
        function(*arguments)
