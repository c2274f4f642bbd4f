"""A run makes room for its connections, where the default limit on open files is low."""

import resource

import pytest

from tests.support.projects import numbered

EVALS = """
import asyncio, socket
from assay import Eval, exact, judge, pairwise

CASES = 100
meetings = {}

async def hold_a_socket(stage, calls):
    with socket.socket():
        await meetings.setdefault(stage, asyncio.Barrier(calls)).wait()

async def answer(number):
    await hold_a_socket("target", CASES)
    return number

async def grader(messages):
    await hold_a_socket("judge", 3 * CASES)
    return {"reason": "Fine.", "verdict": "PASS"}

async def chooser(messages):
    await hold_a_socket("pair", 2 * CASES)
    return {"reason": "Alike.", "verdict": "TIE"}

judges = [judge(grader, f"Rule {number}.") for number in range(3)]
e = Eval("e", answer, "dataset:cases", judges, concurrency=CASES, timeout=10, judge_cache=False)
other = Eval("other", lambda number: -1 - number, "dataset:cases", [lambda output: True])
better = pairwise(chooser, "It is better.", name="better")
"""


def limit_open_files(soft, hard=None):
    hard = hard or resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    return {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))}


@pytest.fixture
def project(sandbox):
    sandbox.write("evals.py", EVALS)
    sandbox.cases(numbered(100))
    return sandbox


def test_runs_rescores_and_comparisons_hold_more_calls_than_the_soft_limit(project):
    low = limit_open_files(64)
    project.assay("run", "e", **low)
    project.assay("rescore", "e", "--judges", **low)
    project.assay("run", "other")
    pairs = ("--pairwise", "evals:better", "--concurrency", 100)
    assert "better" in project.assay("compare", "other", "e", *pairs, **low)


def test_a_low_hard_limit_does_not_stop_a_run_that_fits_in_it(project):
    project.assay("run", "other", "--concurrency", 500, **limit_open_files(64, 64))
    assert len(project.records("other")) == 1
