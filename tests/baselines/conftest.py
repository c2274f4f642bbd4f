import pytest

from tests.support.projects import numbered

APP = """
BROKEN_BELOW = 0

def answer(number):
    return number if number >= BROKEN_BELOW else None
"""
EVALS = """
import os
from assay import Eval, Gate, exact
from app import answer

def logged(number):
    with open(os.environ["CALLS"], "a") as calls:
        print(number, file=calls)
    return answer(number)

e = Eval("e", logged, "dataset:cases", [exact()], gate=Gate(tolerance=0.03))
"""


@pytest.fixture
def project(sandbox):
    """200 cases that all pass, committed on main."""
    sandbox.env["CALLS"] = str(sandbox.root / "calls.log")
    sandbox.write("app.py", APP)
    sandbox.write("evals.py", EVALS)
    sandbox.cases(numbered(200))
    sandbox.commit()
    sandbox.break_cases = lambda count: sandbox.write("app.py", APP.replace("= 0", f"= {count}"))
    return sandbox
