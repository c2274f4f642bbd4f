"""Editing a function that does a test's asserting edits the test. Editing the target does not."""

import importlib
import linecache
import sys

import pytest

from assay.pytest_plugin.file_uses import FileUses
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
            ProcessState(None, FileUses()).body(importlib.import_module(name).test_it).version
        )
    assert (versions[0] != versions[1]) == edits


@pytest.mark.parametrize(
    "asserting",
    [
        "want = bot.answer(case.input)\n    assert got.output == want",
        "assert bot.Reply.fits(got)",
        "bot.Reply.fits(got)",
    ],
    ids=["an expected value", "a schema", "a schema that raises"],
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


GATE = ("--assay-baseline=main", "--assay-tolerance=0.3")


def on_a_branch(suite, tests, application):
    suite.tests(f"import bot, json, time\n{tests}")
    suite.box.edit("bot.py", "def answer", f"{application}\ndef answer")
    suite.box.commit()
    suite.run()
    suite.box.git("checkout", "-qb", "feature")


def asserting(condition, before=""):
    call = "got = run_case.sync(answer, case)"
    return f"{before}\n@each_case\ndef test_it(case, run_case):\n    {call}\n    assert {condition}"


@pytest.mark.parametrize(("value", "exit"), [("50", 2), ("['50']", 1)])
def test_a_value_that_the_set_up_assigns_is_watched(suite, value, exit):
    set_up = "def setup_module():\n    bot.LIMIT = bot.DEFAULT"
    on_a_branch(
        suite, asserting("got.output != bot.LIMIT", set_up), f"DEFAULT, LIMIT = {value}, None"
    )
    suite.box.edit("bot.py", "50", "500")
    suite.run(*GATE, exit=exit)


def test_a_key_that_the_set_up_assigns_is_masked(suite):
    set_up = "def setup_module():\n    bot.API_KEY = 'Zq81' + str(77**9)"
    suite.tests("import bot\n" + asserting("got.output == bot.API_KEY", set_up))
    suite.run(exit=1)
    assert str(77**9) not in suite.printed and "AssertionError" in suite.printed


@pytest.mark.parametrize(
    "condition", ["str(got.output) != NOW", "bot.PROMPT not in str(got.output)"]
)
def test_the_time_and_a_prompt_that_must_not_leak_may_change(suite, condition):
    now = "str([time.time(), randint(0, 9), 'Denver'])"
    on_a_branch(
        suite,
        asserting(condition, f"from random import randint\nNOW = {now}"),
        "PROMPT = 'Be kind.'",
    )
    suite.box.edit("bot.py", "kind", "brief")
    suite.run(*GATE)


def test_a_global_that_the_test_loads_from_the_applications_file_is_watched(suite):
    suite.box.write("banned.json", "[-1, -2]")
    loading = "BANNED = json.load(open('banned.json'))"
    on_a_branch(suite, asserting("got.output not in BANNED", loading), "FILE = 'banned.json'")
    suite.box.write("banned.json", "[-2]")
    suite.run(*GATE, exit=1)


@pytest.mark.parametrize("condition", ["bot.is_allowed(got.output)", "got.output not in BANNED"])
def test_a_global_of_the_application_is_watched_however_it_is_reached(suite, condition):
    application = "BANNED = [-1, -2]\ndef is_allowed(n):\n    return n not in BANNED"
    on_a_branch(suite, asserting(condition, "from bot import *"), application)
    suite.box.edit("bot.py", "[-1, -2]", "[-2]")
    suite.run(*GATE, exit=1)


@pytest.mark.parametrize("loading", ["bot.load()", "bot.SETTINGS", "bot.COMPUTED"])
def test_an_unchanged_fixture_that_gives_the_applications_settings(suite, loading):
    suite.box.write("config.json", '{"most": 50}')
    fixture = f"@pytest.fixture\ndef settings():\n    return {loading}"
    test = asserting("got.output < settings['most']", fixture).replace("case):", "case, settings):")
    application = "def load():\n    return eval(open('config.json').read())\nSETTINGS = load()"
    application += "\nCOMPUTED = eval(open('config' + '.json').read())"
    on_a_branch(suite, test, application)
    suite.box.edit("config.json", "50", "500")
    suite.run(*GATE, exit=1)


@pytest.mark.parametrize(
    ("before", "condition"),
    [
        ("BANNED = getattr(bot, 'BANNED', [])", "got.output not in BANNED"),
        ("BANNED = os.environ['WORDS'].split()", "got.output not in BANNED"),
        ("", "got.output not in bot.TABLE"),
        ("", "got.output not in bot.SHARED"),
        ("", "bot.BANNED not in [got.output]"),
    ],
)
def test_more_ways_for_the_application_to_give_an_assert_its_data(suite, before, condition):
    application = (
        "BANNED = [-1, -2]\nos.environ['WORDS'] = str(BANNED)\n"
        "TABLE = {str(n): 0 for n in range(3000)} | {'z': BANNED}\n"
        "A, B = [1], [2]\nSHARED = {'a': A, 'b': B, 'c': A if -1 in BANNED else B}"
    )
    on_a_branch(suite, asserting(condition, before), application)
    suite.box.edit("bot.py", "[-1, -2]", "[-3, -2]")
    suite.run(*GATE, exit=1)


def test_a_check_inside_a_test_is_held_to_the_module_that_it_imports(suite):
    suite.box.write("rules.py", "MOST = 50\n")
    check = "def is_low(output):\n        import rules\n        return output < rules.MOST"
    test = f"def test_it(case, run_case):\n    {check}\n    run_case.sync(answer, case, [is_low])"
    on_a_branch(suite, f"@each_case\n{test}", "")
    suite.box.edit("rules.py", "50", "500")
    suite.run(*GATE, exit=2)


ODD = """
class Loud:
    def __repr__(self):
        os._exit(9)

VALUES = {n: {Loud(): 10**5000} for n in range(14)}
for value in VALUES.values():
    value["near"] = list(VALUES.values())
"""


def test_hashing_an_asserted_value_runs_no_code_and_ends(suite):
    on_a_branch(suite, asserting("got.output in bot.VALUES"), ODD)
    suite.box.edit("bot.py", "range(14)", "range(7 + 7)")
    assert suite.run(*GATE)["comparison"]["cases"] == 11


CONFIGURED = """
CONFIG = json.load(open("config.json"))

@pytest.mark.parametrize("n", range(CONFIG["most"]))
def test_it(n, run_case):
    run_case.sync(bot.make(CONFIG), {"input": n, "expected": n}, [exact()])
"""


def test_settings_that_a_test_gives_its_target_are_the_applications(suite):
    suite.box.write("config.json", '{"most": 20}')
    on_a_branch(suite, CONFIGURED, "def make(config):\n    return lambda n: n % config['most']")
    suite.box.write("config.json", '{"most": 12}')
    suite.run(*GATE, exit=1)


@pytest.mark.parametrize(
    ("call", "file"),
    [
        ("lambda n: open('read.py').read(), case, [lambda output: bool(output)]", "read.py"),
        ("answer, case, [is_known]", "lazy.py"),
    ],
    ids=["a file that only the target reads", "a comment in a module that the check imports"],
)
def test_what_cannot_loosen_a_check_keeps_the_baseline(suite, call, file):
    suite.box.write(file, "KNOWN = True\n")
    check = "def is_known(output):\n    import lazy\n    return lazy.KNOWN\n"
    target, _, rest = call.partition(", case, ")
    parts = f"target, checks = {target}, {rest}\n"
    test = "@each_case\ndef test_it(case, run_case):\n    run_case.sync(target, case, checks)"
    on_a_branch(suite, check + parts + test, "")
    suite.box.write(file, "KNOWN = True  # Edited.\n")
    suite.run(*GATE)
