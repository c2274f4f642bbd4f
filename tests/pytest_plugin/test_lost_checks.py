"""Checks and tests that leave a session's comparison."""

import pytest

from tests.pytest_plugin.conftest import ONE_TEST

FOR_EACH_CITATION = """
@each_case
def test_reply(case, run_case):
    got = run_case.sync(answer, case)
    assert got.output is not None
    for _citation in [got.output] * (got.output >= 0):
        got.check(exact())
"""
GATE = ("--assay-baseline=latest", "--assay-tolerance=0.03", "--assay-threshold=0.5")


def test_a_check_that_no_test_reaches_any_more_is_lost_evidence(suite):
    suite.tests(FOR_EACH_CITATION)
    suite.run()
    suite.run(*GATE, exit=1, WRONG="11")
    assert "now skips 11 cases" in suite.printed


def test_moving_tests_does_not_hide_that_they_broke(suite):
    suite.run()
    (suite.box.root / "test_it.py").rename(suite.box.root / "test_moved.py")
    suite.box.edit("test_moved.py", "test_reply", "test_answer")
    suite.run(*GATE, exit=1, WRONG="4")
    assert "Edits changed 4 cases" in suite.printed


FROM_THE_APPLICATION = """
import bot
rows = [{"id": f"c{n}", "input": n, "expected": bot.answer(n)} for n in range(bot.KINDS)]

@pytest.mark.parametrize("case", cases(rows))
def test_reply(case, run_case):
    run_case.sync(answer, case, [exact()])
"""


@pytest.mark.parametrize(
    ("edit", "said"),
    [(("= 40", "= 25"), "lacks 15 cases"), (('"WRONG", 0', '"WRONG", 15'), "expected of 15 cases")],
    ids=["dropped", "relabelled"],
)
def test_cases_that_move_with_the_application_are_lost_evidence(suite, edit, said):
    suite.tests(FROM_THE_APPLICATION)
    suite.box.edit("bot.py", "import os", "import os\nKINDS = 40")
    suite.box.commit()
    suite.run()
    suite.box.git("checkout", "-qb", "feature")
    suite.box.edit("bot.py", *edit)
    suite.box.write("tests/test_other.py", "")
    suite.box.commit()
    suite.run("--assay-baseline=main", "--assay-tolerance=0.2", exit=1)
    assert said in " ".join(suite.printed.split())


def test_a_file_that_is_ignored_since_the_application_broke_is_lost_evidence(suite):
    suite.box.write("search.py", "")
    suite.tests(f"import search\n{ONE_TEST}", "test_search.py")
    ignoring = "try: import search\nexcept ImportError: collect_ignore = ['test_search.py']"
    suite.box.write("conftest.py", ignoring)
    suite.box.commit()
    suite.run()
    suite.box.git("checkout", "-qb", "feature")
    suite.box.write("search.py", "from json import nothing")
    suite.box.commit()
    gate = ("--assay-baseline=main", "--assay-tolerance=0.2")
    suite.run(*gate, exit=1)
    assert "lacks 11 cases" in " ".join(suite.printed.split())
    suite.run(*gate, "test_it.py")
