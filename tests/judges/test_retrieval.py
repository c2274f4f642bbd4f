from uuid import UUID

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from assay import mrr, recall_at_k
from assay.core.errors import EvaluatorError, UsageError

ids = st.lists(st.integers(0, 9), max_size=8)


@pytest.mark.parametrize(
    ("output", "expected", "recall", "reciprocal"),
    [
        (["a", "b", "c"], ["b", "c"], 0.5, 0.5),
        (["a", "a", "b"], ["a", "b", "b"], 0.5, 1),
        (["x", "y", "a"], "a", 0, 1 / 3),
        ([{"id": 7}, {"id": 8}], '["7", "8"]', 1, 1),
        ('["7"]', 7, 1, 1),
        ([UUID(int=1)], str(UUID(int=1)), 1, 1),
        ([], ["a"], 0, 0),
    ],
)
def test_scores(output, expected, recall, reciprocal):
    assert recall_at_k(2)(output, expected).score == recall
    assert mrr()(output, expected).score == reciprocal


def test_thresholds_fields_and_reasons():
    output, expected = {"docs": ["a", "b"]}, {"docs": ["b", "z"]}
    strict = recall_at_k(2, "docs")(output, expected)
    assert (strict.status, strict.reason) == ("fail", 'The first 2 lack ["z"].')
    assert recall_at_k(2, "docs", threshold=0.5)(output, expected).passed
    assert mrr("docs")(output, expected).passed
    assert mrr("docs", k=1)(output, expected).score == 0


@pytest.mark.parametrize("check", [recall_at_k(3), mrr()])
def test_bad_input(check):
    assert check("abc", ["a"]).status == check([{"text": "a"}], ["a"]).status == "fail"
    assert check(["a"], []).status == "skip"
    assert check.needs_expected
    with pytest.raises(EvaluatorError, match="expected"):
        check(["a"], None)


@pytest.mark.parametrize("make", [lambda: recall_at_k(0), lambda: mrr(threshold=2)])
def test_bad_settings(make):
    with pytest.raises(UsageError):
        make()


@settings(derandomize=True, deadline=None, database=None)
@given(ids, ids.filter(bool))
def test_recall_grows_with_k_and_starts_at_the_first_relevant_rank(ranking, relevant):
    recalls = [recall_at_k(k)(ranking, relevant).score for k in range(1, 9)]
    assert recalls == sorted(recalls)
    assert recalls[-1] == len(set(ranking) & set(relevant)) / len(set(relevant))
    first = next((k for k, recall in enumerate(recalls, 1) if recall), None)
    assert mrr()(ranking, relevant).score == (1 / first if first else 0)
