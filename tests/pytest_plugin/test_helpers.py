"""Editing a function that does a test's asserting edits the test. Editing the target does not."""

import importlib
import linecache
import sys

import pytest

from assay.pytest_plugin.process_state import ProcessState

SOURCE = """
SHORTEST = 2

def answer(text):
    assert text
    return "target"

def limit():
    return 10

def is_short(text):
    return len(text) < limit()

def require_polite(got):
    assert "please" in got.output

def test_it(run_case):
    got = run_case.sync(lambda text: answer(text), {"input": "a"})
    require_polite(got)
    assert is_short(got.output) and len(got.output) > SHORTEST
"""


@pytest.mark.parametrize(
    ("old", "new", "edits"),
    [("10", "999", True), ("= 2", "= 0", True), ("please", "", True), ("target", "x", False)],
)
def test_a_tests_version_covers_its_helpers(sandbox, old, new, edits):
    sys.path.insert(0, str(sandbox.root))
    versions = []
    for name, source in (("before", SOURCE), ("after", SOURCE.replace(old, new))):
        sandbox.write(f"{name}.py", source)
        importlib.invalidate_caches()
        linecache.clearcache()
        versions.append(
            ProcessState(None, None).body(importlib.import_module(name).test_it).version
        )
    assert (versions[0] != versions[1]) == edits


@pytest.mark.parametrize(
    "asserting",
    ["want = bot.answer(case.input)\n    assert got.output == want", "assert bot.Reply.fits(got)"],
    ids=["an expected value", "a schema"],
)
def test_a_test_whose_assert_rests_on_changed_code_is_not_compared(suite, asserting):
    body = f"got = run_case.sync(answer, case)\n    {asserting}"
    suite.tests(f"import bot\n@each_case\ndef test_reply(case, run_case):\n    {body}")
    schema = "class Reply:\n    def fits(got):\n        return got.output != -1\n"
    suite.box.edit("bot.py", "def answer", f"{schema}def answer")
    suite.box.commit()
    suite.run()
    suite.box.git("checkout", "-qb", "feature")
    suite.box.edit("bot.py", "!= -1", "!= -2")
    suite.box.edit("bot.py", '"WRONG", 0', '"WRONG", 9')
    suite.run("--assay-baseline=main", "--assay-tolerance=0.3", exit=2)


ASSERTING = """
import uuid, bot

@pytest.fixture
def limit():
    return bot.limit()

@pytest.fixture
def row():
    return uuid.uuid4().hex

@each_case
def test_reply(case, run_case, limit, row):
    got = run_case.sync(answer, case)
    bot.SEEN.append(row)
    for word in bot.BANNED:
        assert word not in str(got.output)
    assert len(str(got.output)) < limit and bot.SEEN[-1] == row
"""


@pytest.mark.parametrize(
    ("old", "new", "exit"),
    [('"a", "b"', '"a" "b"', 1), ("return 50", "return 500", 1), ("UNUSED = 1", "UNUSED = 2", 0)],
)
def test_values_that_an_assert_takes_from_the_application(suite, old, new, exit):
    suite.tests(f"import pytest{ASSERTING}")
    shared = 'BANNED, SEEN = ["a", "b"], []\nUNUSED = 1\ndef limit():\n    return 50\n'
    suite.box.edit("bot.py", "def answer", f"{shared}def answer")
    suite.box.commit()
    suite.run()
    suite.box.git("checkout", "-qb", "feature")
    suite.box.edit("bot.py", old, new)
    suite.run("--assay-baseline=main", "--assay-tolerance=0.3", exit=exit)
