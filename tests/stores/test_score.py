"""What a score may hold, and which scores are the same one."""

import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from assay import Score
from assay.core.errors import UsageError


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (True, ("boolean", 1.0, None, True)),
        (False, ("boolean", 0.0, None, False)),
        (4, ("numeric", 4.0, None, None)),
        ("calm", ("categorical", None, "calm", None)),
    ],
)
def test_a_label_takes_its_type_from_its_value(value, expected):
    score = Score.human("tone", value, run_id="r", case="a", repeat=2)
    assert (score.data_type, score.value, score.label, score.passed) == expected
    assert (score.source, score.target, score.trace_id) == ("human", "item", "r/a#2")


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"value": math.nan}, "finite"),
        ({"value": 10**400}, "finite"),
        ({"value": "0.5"}, "finite"),
        ({"value": None}, "finite"),
        ({"value": 0.5, "data_type": "boolean"}, "0 or 1"),
        ({"data_type": "categorical"}, "needs a label"),
        ({"source": "people"}, "source"),
        ({"target": "run"}, "target"),
        ({"name": ""}, "needs a name"),
        ({"trace_id": None}, "judges nothing"),
        ({"timestamp": 1.79e12}, "seconds"),
    ],
)
def test_a_meaningless_score_is_refused(fields, complaint):
    with pytest.raises(UsageError, match=complaint):
        Score(**{"name": "n", "value": 1, "trace_id": "t", **fields})


@settings(derandomize=True, database=None)
@given(case=st.text(), repeat=st.integers(0, 1000))
def test_a_trial_is_the_same_subject_by_either_name(case, repeat):
    by_case = Score.human("n", True, run_id="r", case=case, repeat=repeat)
    by_trace = Score.human("n", False, trace_id=by_case.trace_id, comment="on second thoughts")
    assert by_trace.score_id == by_case.score_id
    assert (by_trace.run_id, by_trace.case, by_trace.repeat) == ("r", case, repeat)


def test_scores_differ_by_who_judged_what():
    differences = [
        {},
        {"name": "m"},
        {"run_id": "q"},
        {"case": "b"},
        {"repeat": 1},
        {"source": "judge"},
        {"author": "ana"},
        {"rule": "toxicity"},
        {"evaluator_version": "v2"},
        {"target": "trace"},
        {"op_id": "step"},
        {"other_run_id": "p"},
        {"other_run_id": "q"},
    ]
    base = {"name": "n", "value": 1, "run_id": "r", "case": "a"}
    assert len({Score(**base | each).score_id for each in differences}) == len(differences)
