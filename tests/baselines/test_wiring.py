"""What an eval builds its target from belongs to the system, whoever opens it."""

import ast
import json
import os
import sys

import pytest

from assay.core.data_flow import sources_of, strings_in
from tests.baselines.test_moved_eval import FLAGS, reasons, start, stored_or_not
from tests.support.projects import numbered

APP = """
import os

def make(config):
    return lambda n: n if n < config["most"] else -1

def answer(n):
    return n if n < int(os.environ["MOST"]) else -1
"""
EVALS = """
import json, os, app
from assay import Eval, Gate, exact

with open("config.json") as file:
    config = json.load(file)
with open("datasets/cases.jsonl") as file:
    rows = [json.loads(line) for line in file]
e = Eval("e", app.make(config), rows[: config["most"]], [exact()], gate=Gate(tolerance=0.03))
"""
FROM_VARIABLES = (
    EVALS.replace("app.make(config)", "app.answer")
    .replace('config["most"]', 'int(os.environ["MOST"])')
    .replace("config = json.load(file)", 'os.environ.update([file.read().strip().split("=")])')
    .replace("config.json", "defaults.env")
)
IN_ONE_FILE = EVALS.replace("json.load(file)", '{"most": 40}')


def begin(sandbox, evals):
    sandbox.write("config.json", '{"most": 40}')
    sandbox.write("defaults.env", "MOST=40\n")
    sandbox.cases(numbered(40))
    start(sandbox, evals, app=APP)


@pytest.mark.parametrize(
    ("evals", "file"),
    [(EVALS, "config.json"), (FROM_VARIABLES, "defaults.env"), (IN_ONE_FILE, "evals.py")],
    ids=["a file", "variables", "a global"],
)
def test_settings_that_drop_cases_from_both_the_target_and_the_eval(sandbox, evals, file):
    begin(sandbox, evals)
    sandbox.edit(file, "40", "30")
    assert "10 cases" in reasons(sandbox.run(*FLAGS, exit=2))


def test_a_check_that_takes_its_limit_from_the_targets_settings(sandbox):
    check = "def is_low(output):\n    return output < config['most']\ne = "
    begin(
        sandbox, EVALS.replace("e = ", check).replace('[: config["most"]], [exact()', ", [is_low")
    )
    sandbox.git("checkout", "-q", "main")
    sandbox.write("config.json", '{"most": 30}')
    sandbox.commit()
    sandbox.git("checkout", "-qB", "feature")
    sandbox.write("config.json", '{"most": 40}')
    assert "through config.json" in reasons(sandbox.run(*FLAGS, exit=2))


def test_rows_may_be_removed_beside_a_change_to_the_application(sandbox):
    begin(sandbox, EVALS)
    sandbox.edit("app.py", "-1", "-2")
    sandbox.cases([*numbered(35), {"id": "new", "input": 1, "expected": 1}])
    sandbox.run(*FLAGS)


def test_rows_that_new_ones_push_past_a_limit_are_lost(sandbox):
    begin(sandbox, EVALS.replace('config["most"]]', "40]"))
    sandbox.edit("app.py", 'config["most"]', "30")
    sandbox.cases(
        [*({"id": f"new{n}", "input": -n, "expected": -n} for n in range(1, 11)), *numbered(40)]
    )
    assert "10 cases" in reasons(sandbox.run(*FLAGS, exit=2))


def test_an_eval_does_not_go_to_one_trial_at_a_time_with_the_system(sandbox):
    begin(sandbox, EVALS)
    sandbox.edit("evals.py", "gate=", "concurrency=1, gate=")
    sandbox.run(*FLAGS)
    sandbox.edit("app.py", "-1", "-2")
    assert "may hide a race" in reasons(sandbox.run(*FLAGS, exit=2))


def test_a_check_that_asserts_is_refused_where_python_drops_asserts(sandbox):
    check = "def right(output, expected):\n    assert output == expected\n    return True\ne = "
    begin(sandbox, EVALS)
    sandbox.may_fork, sandbox.env["PYTHONOPTIMIZE"] = False, "1"
    sandbox.edit("evals.py", "e = ", check)
    sandbox.edit("evals.py", "[exact()]", "[right]")
    assert "PYTHONOPTIMIZE" in sandbox.assay("run", "e", exit=2)


def test_a_file_that_only_a_commands_scripts_name_is_the_systems(sandbox):
    sandbox.write("main.py", "import json, sys, table\nprint(table.answer(json.load(sys.stdin)))")
    sandbox.write("table.py", "def answer(n):\n    return n if open('config.json').read() else 0")
    target = "command([sys.executable, 'main.py'])"
    evals = EVALS.replace("app.make(config)", target).replace("import Eval", "import command, Eval")
    begin(sandbox, f"import sys{evals}".replace('config["most"]]', 'config["most"] // 10]'))
    sandbox.edit("config.json", "40", "30")
    assert "1 case" in reasons(sandbox.run(*FLAGS, exit=2))


@pytest.mark.parametrize(("is_read", "exit"), [(True, 2), (False, 0)])
def test_rows_that_leave_a_dataset_which_the_application_reads_are_lost(sandbox, is_read, exit):
    sandbox.cases(numbered(40))
    known = "KNOWN = open('datasets/cases.jsonl').read()\n" * is_read
    evals = 'e = Eval("e", "app:answer", "dataset:cases", [exact()], gate=Gate(tolerance=0.03))'
    application = f"{known}def answer(n):\n    return n"
    start(sandbox, f"from assay import Eval, Gate, exact\n{evals}", app=application)
    sandbox.cases(numbered(30))
    sandbox.run(*FLAGS, exit=exit)


@stored_or_not
@pytest.mark.parametrize(("floor", "exit"), [("0.5", 2), ("0.95", 0)])
def test_a_threshold_does_not_give_way_with_the_system(sandbox, stored, floor, exit):
    sandbox.write("config.json", '{"most": 40}')
    sandbox.cases(numbered(40))
    evals = EVALS.replace("Gate(", "Gate(threshold=app.FLOOR, ")
    start(sandbox, evals, stored, f"FLOOR = 0.9{APP}")
    sandbox.edit("app.py", "0.9", floor)
    assert ("from 0.9 to 0.5" in reasons(sandbox.run(*FLAGS, exit=exit))) == bool(exit)


WITH_A_METHOD = """
from dataclasses import dataclass
LIMIT = 8
FILLER = "a"

@dataclass
class Reply:
    text: str

    def fits(self):
        return len(self.text) <= LIMIT

def make(config):
    return lambda n: Reply(FILLER * LIMIT)
"""


@pytest.mark.parametrize(
    ("old", "new", "exit"),
    [
        ("8", "80", 2),
        ('"a"', '"b"', 0),
        (
            '"a"\n\n@dataclass\nclass Reply:\n    text: str',
            '"b"\n\n@dataclass\nclass Reply:\n    text: str\n    more: int = 0',
            0,
        ),
    ],
)
def test_a_check_that_calls_a_method_of_a_stored_output(sandbox, old, new, exit):
    sandbox.write("config.json", '{"most": 40}')
    sandbox.cases(numbered(40))
    start(sandbox, EVALS.replace("exact()", "lambda output: output.fits()"), True, WITH_A_METHOD)
    sandbox.edit("app.py", old, new)
    assert ("'LIMIT' of app.py" in reasons(sandbox.run(*FLAGS, exit=exit))) == bool(exit)


@pytest.mark.parametrize(("has_both", "exit"), [(False, 2), (True, 0)])
def test_an_ignored_file_that_is_renamed_leaves_the_old_code_without(sandbox, has_both, exit):
    sandbox.write(".gitignore", "*.local.json\n.assay\nout\n")
    for name in ["new", *["old"] * has_both]:
        os.utime(sandbox.write(f"{name}.local.json", "{}"), (0, 0))
    application = APP.replace('config["most"]', '(40 if os.path.exists("old.local.json") else 20)')
    sandbox.write("config.json", '{"most": 40}')
    sandbox.cases(numbered(40))
    start(sandbox, EVALS, app=application)
    sandbox.edit("app.py", "old.local", "new.local")
    assert ("both names" in reasons(sandbox.run(*FLAGS, exit=exit))) == bool(exit)


TWO = """
import app
from assay import Eval, Gate, exact
e = Eval("e", app.low, "dataset:low", [exact()], gate=Gate(tolerance=0.03))
f = Eval("f", app.high, "dataset:high", [exact()], gate=Gate(tolerance=0.03))
"""
HANDLERS = "def low(n):\n    return n if n < 20 else -1\ndef high(n):\n    return n\n"


@stored_or_not
@pytest.mark.parametrize("kept", [10, 0], ids=["some", "all, from an eval that is gone"])
@pytest.mark.parametrize(("most", "exit"), [("25", 2), ("40", 0)])
def test_cases_that_move_to_another_eval_must_still_pass(sandbox, stored, kept, most, exit):
    rows, every = numbered(40), ("run", "--all", *FLAGS)
    sandbox.cases(rows[:20], "low")
    sandbox.cases(rows[20:], "high")
    start(sandbox, TWO, app=HANDLERS)
    if stored:
        sandbox.assay("run", "--all")
    sandbox.cases(rows[: 40 - kept], "low")
    sandbox.cases(rows[40 - kept :], "high")
    if not kept:
        sandbox.write("evals.py", TWO.partition("f = ")[0])
    sandbox.edit("app.py", "20", most)
    printed = " ".join(sandbox.assay(*every, exit=exit).split())
    assert ("that 'f' may have passed" in printed) == bool(exit)


def test_an_eval_may_be_retired_while_another_gains_hard_cases(sandbox):
    sandbox.cases(numbered(20), "low")
    sandbox.cases(numbered(20), "high")
    start(sandbox, TWO, app=HANDLERS)
    sandbox.cases(numbered(23), "low")
    sandbox.write("evals.py", TWO.partition("f = ")[0])
    sandbox.write("README.md", "One eval.")
    sandbox.assay("run", "--all", *FLAGS)


def test_concurrency_that_falls_with_the_applications_own_setting(sandbox):
    sandbox.write("config.json", '{"most": 40}')
    sandbox.cases(numbered(40))
    start(
        sandbox, EVALS.replace("gate=", "concurrency=app.WORKERS, gate="), app=f"WORKERS = 8{APP}"
    )
    sandbox.edit("app.py", "= 8", "= 1")
    assert "from 8 to 1" in reasons(sandbox.run(*FLAGS, exit=2))


def test_another_evals_target_may_be_built_from_the_rows(sandbox):
    begin(
        sandbox, EVALS + 'oracle = Eval("oracle", lambda n: rows[n]["expected"], rows, [exact()])'
    )
    sandbox.cases(numbered(35))
    sandbox.run(*FLAGS)


CACHING = """
read n
folder="$XDG_CACHE_HOME/answers/"
mkdir -p "$folder"
[ -f "$folder$n" ] || echo "$n" > "$folder$n"
cat "$folder$n"
"""


@pytest.mark.skipif(sys.platform == "win32", reason="It needs a shell")
def test_another_programs_cache_outside_the_repository(sandbox, tmp_path):
    sandbox.env["XDG_CACHE_HOME"] = str(tmp_path / "cache")
    sandbox.write("app.sh", CACHING)
    begin(
        sandbox,
        EVALS.replace("app.make(config)", "command(['sh', 'app.sh'])").replace(
            "import Eval", "import command, Eval"
        ),
    )
    sandbox.edit("app.sh", 'echo "$n"', "echo 0")
    assert "which an earlier run wrote" in reasons(sandbox.run(*FLAGS, exit=2))
    sandbox.write("assay.toml", f"shared_files = {json.dumps([str(tmp_path / 'cache')])}")
    sandbox.run(*FLAGS)


@pytest.mark.parametrize(
    ("source", "names"),
    [
        ("with open('a') as f:\n  x = load(f)\nwith open('b') as f:\n  y = load(f)\nuse(x)", {"a"}),
        ("def make():\n  return read(PATH)\nPATH = 'in/a'\nOTHER = 'b'\nuse(make())", {"in/a"}),
        ("x = read('a')\nx = merge(x, 'b')\nuse(x)", {"a", "b"}),
        ("def row():\n  return 'b'\ndef answer(row):\n  return row\nuse(answer)", set()),
        ("def row():\n  return 'a'\n@fixture\ndef bot(row):\n  return row\nuse(bot)", {"a"}),
    ],
)
def test_an_expression_is_traced_to_the_files_that_go_into_it(source, names):
    module = ast.parse(source)
    assert strings_in(sources_of(module.body[-1].value.args, module)) == names
