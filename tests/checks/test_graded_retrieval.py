import random

import pytest
from sklearn.metrics import ndcg_score

from assay import Dataset, Eval, ndcg, recall_at_k
from assay.core.errors import EvaluatorError


@pytest.mark.parametrize("seed", range(20))
def test_ndcg_is_that_of_scikit_learn(seed):
    rng = random.Random(seed)
    grades, k = [3, *rng.choices([0, 0, 1, 2, 3], k=9)], rng.randint(1, 12)
    ranking = rng.sample(range(10), 10)
    wanted = ndcg_score([grades], [[-ranking.index(at) for at in range(10)]], k=k)
    assert ndcg(k)(ranking, dict(enumerate(grades))).score == pytest.approx(wanted)


def test_a_document_that_is_retrieved_twice_gains_once():
    assert ndcg(3)(["a", "a", "a"], ["a", "b"]).score == ndcg(3)(["a"], ["a", "b"]).score < 1


@pytest.mark.parametrize(
    "expected",
    [
        ["d1", "d2"],
        '["d1", "d2"]',
        "['d1', 'd2']",
        {"d1": 2, "d2": 1, "d3": 0},
        "{'d1': 2, 'd2': 1}",
    ],
)
def test_relevant_documents_are_read_as_datasets_hold_them(expected):
    assert recall_at_k(5)(["d1", "d3"], expected).score == 0.5


@pytest.mark.parametrize("expected", ["d1|d2", "d1, d2", "d1;d2"])
def test_joined_ids_are_an_error_that_shows_the_list(expected):
    with pytest.raises(EvaluatorError, match=r'Write them as a list: \["d1","d2"\]'):
        recall_at_k(5)(["d1", "d2"], expected)
    assert recall_at_k(5)([expected], expected).score == 1


@pytest.mark.parametrize("grade", [-1, "high", None, float("nan")])
def test_a_grade_is_a_number_of_at_least_zero(grade):
    with pytest.raises(EvaluatorError, match="grades of 0 or more"):
        ndcg(5)(["d1"], {"d1": grade})


@pytest.mark.parametrize("check", [recall_at_k, ndcg])
def test_a_blank_cell_names_no_document(check):
    assert check(2)(["a"], ["a", "", " "]).score == 1
    assert check(2)([""], " ").status == "skip"


def test_a_row_with_a_blank_column_of_documents_is_skipped(sandbox):
    sandbox.write("cases.csv", "id,question,answer,docs\na,q1,yes,d1\nb,q2,no,\n")
    cases = Dataset("cases.csv", input="question", expected=["answer", "docs"])
    run = Eval(
        "e", lambda _: {"docs": ["d1"]}, cases, [recall_at_k(1, "docs", name="r")]
    ).run_sync()
    assert [run.verdicts[id].checks["r"].status for id in "ab"] == ["pass", "skip"]
