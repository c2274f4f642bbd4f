"""The eval `replies` as tests: pytest -p assay.pytest_plugin --assay-threshold 0.9"""

import pytest
from bot import answer
from evals import replies

from assay.pytest_plugin import cases


@pytest.mark.parametrize("case", cases("dataset:replies"))
def test_reply(case, run_case):
    run_case.sync(answer, case, replies.evaluators)
