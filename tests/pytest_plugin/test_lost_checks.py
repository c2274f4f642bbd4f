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


@pytest.mark.parametrize("how", ["its data", "beside an edit to conftest", "a renamed file"])
def test_an_edit_near_a_test_does_not_excuse_its_lost_cases(suite, how):
    box, kinds = suite.box, 'int(open("kinds.txt").read())'
    suite.tests(
        FROM_THE_APPLICATION.replace("bot.KINDS", f"min(bot.KINDS, {kinds})"), "test_all.py"
    )
    box.edit("bot.py", "import os", f"import os\nKINDS = {kinds}")
    box.write("kinds.txt", "40")
    box.write("conftest.py", "")
    box.commit()
    suite.run()
    box.git("checkout", "-qb", "feature")
    if how == "its data":
        box.write("kinds.txt", "25")
    elif how == "a renamed file":
        box.git("mv", "test_all.py", "all_tests.py")
    else:
        box.edit("bot.py", kinds, "25")
        box.write("conftest.py", "import os")
    box.commit()
    suite.run("--assay-baseline=main", "--assay-tolerance=0.2", exit=1)
    assert f"lacks {40 if 'renamed' in how else 15} cases" in " ".join(suite.printed.split())


def test_a_test_that_a_later_one_of_its_name_hides_is_lost_evidence(suite):
    suite.tests(ONE_TEST + ONE_TEST.replace("test_reply", "test_other"))
    suite.box.commit()
    suite.run()
    suite.box.git("checkout", "-qb", "feature")
    suite.tests(ONE_TEST + ONE_TEST.replace("test_reply", "test_other") + "def test_reply(): pass")
    suite.box.commit()
    suite.run("--assay-baseline=main", "--assay-tolerance=0.2", exit=1)
    assert "lacks 11 cases" in " ".join(suite.printed.split())


BY_TEXT = """
@pytest.mark.parametrize("n", range(0, 20))
def test_reply(n, run_case):
    assert run_case.sync(lambda n: n, {{"input": n{}}}).output >= 0

@pytest.mark.parametrize("n", range(20, 60))
def test_others(n, run_case):
    run_case.sync(abs, {{"input": n}})
"""


@pytest.mark.parametrize(("own_id", "exit"), [("", 1), (', "id": f"c{n}"', 0)])
def test_tests_that_pytest_names_by_their_edited_parameters(suite, own_id, exit):
    suite.tests(BY_TEXT.format(own_id))
    suite.run()
    suite.tests(BY_TEXT.format(own_id).replace("range(0, 20)", "range(-20, 0)"))
    suite.run("--assay-baseline=latest", "--assay-tolerance=0.2", "--assay-gate-only", exit=exit)
    assert ("Edits changed 20 cases" in " ".join(suite.printed.split())) == bool(exit)


GIT_GATE = ("--assay-baseline=main", "--assay-tolerance=0.3", "--assay-gate-only")


def on_a_branch(suite, tests, file, old, new):
    suite.tests(tests)
    suite.box.commit()
    suite.run("--assay-threshold=0", "--assay-gate-only")
    suite.box.git("checkout", "-qb", "feature")
    suite.box.edit(file, old, new)
    suite.box.commit()


@pytest.mark.parametrize(
    ("old", "new", "exit"),
    [
        ("run_case):", 'run_case):\n    """Replies are right."""', 0),
        (">= 0", '>= 0, "It is negative."', 0),
        ("[exact()]", "[exact(), contains(), lambda output: True]", 0),
        ("[exact()]", "[lambda output: output > 7, exact()]", 1),
        (">= 0", ">= 0\n    assert case", 0),
        (">= 0", ">= 0\n    print(case)", 0),
        ("[exact()]", "[contains()]", 2),
    ],
)
def test_an_edit_that_weakens_no_test_leaves_it_paired(suite, old, new, exit):
    tests = ONE_TEST.replace("run_case.sync", "assert run_case.sync").rstrip() + ".output >= 0"
    on_a_branch(suite, tests, "test_it.py", old, new)
    report = suite.run(*GIT_GATE, exit=exit)
    assert exit == 2 or report["comparison"]["cases"] == 11


def test_checks_that_the_application_takes_from_a_test_are_lost_evidence(suite):
    suite.box.edit("bot.py", "import os", "import os\nFIELDS = 2")
    made = ONE_TEST.replace("[exact()]", "[exact(), contains()][: __import__('bot').FIELDS]")
    on_a_branch(suite, made + ONE_TEST.replace("_reply", "_other"), "bot.py", "= 2", "= 1")
    suite.run(*GIT_GATE, exit=1)
    assert "expected of 11 cases" in " ".join(suite.printed.split())


def test_a_branch_may_add_more_tests_than_there_were(suite):
    more = "".join(ONE_TEST.replace("_reply", f"_{name}") for name in "ab")
    on_a_branch(suite, ONE_TEST, "test_it.py", "[exact()])\n", f"[exact()])\n{more}")
    assert suite.run(*GIT_GATE)["comparison"]["cases"] == 11


def test_a_test_that_gains_an_assert_is_still_held_to_its_late_checks(suite):
    late = ONE_TEST.replace("[exact()])", "[]).check(contains(WANT))\n    assert case")
    on_a_branch(suite, f"WANT = '1'\n{late}", "test_it.py", "WANT = '1'", "WANT = '2'")
    suite.box.edit("test_it.py", "assert case", "assert case\n    assert run_case")
    suite.run(*GIT_GATE, exit=2)
    assert "has changed" in " ".join(suite.printed.split())
