"""A check that uses the application's code cannot mark the baseline down when that code breaks."""

import pytest

from tests.support.projects import numbered

FLAGS = ("--baseline", "git:main", "--run-baseline")
APP = """
LOWEST = 0

def parse(text):
    return int(text) if int(text) >= LOWEST else None

def answer(number):
    parse("0")
    return str(number if number < 180 else 0)
"""
EVALS = """
import app
from app import answer, parse
from assay import Eval, Gate, exact

def parses(output, expected):
    return parse(output) == expected

e = Eval("e", answer, "dataset:cases", [parses], gate=Gate(tolerance=0.03))
"""
LAYOUTS = {
    "imported": EVALS,
    "by its module": EVALS.replace("return parse(", "return app.parse("),
    "imported late": EVALS.replace("    return parse(", "    import app\n    return app.parse("),
    "in one file": APP + EVALS.replace("import app\nfrom app import answer, parse", ""),
    "with a version": EVALS.replace("e = Eval", "parses.version = '1'\ne = Eval"),
}


def start(sandbox, stored, evals=EVALS, app=APP):
    sandbox.write("app.py", app)
    sandbox.write("evals.py", evals)
    sandbox.cases(numbered(200))
    sandbox.commit()
    if stored:
        sandbox.run("--baseline", "main")
    sandbox.git("checkout", "-qb", "feature")


def rates(report):
    change = report["comparison"]["metrics"]["pass"]
    return round(change["baseline"], 3), round(change["candidate"], 3)


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_broken_parser_does_not_lower_the_baseline(sandbox, layout, stored):
    start(sandbox, stored, LAYOUTS[layout])
    file = "evals.py" if layout == "in one file" else "app.py"
    sandbox.edit(file, "LOWEST = 0", "LOWEST = 60")
    for flags in (FLAGS[:2], FLAGS) if stored else (FLAGS, FLAGS[:2]):
        assert rates(sandbox.run(*flags, exit=1)) == (0.9, 0.6)
    sandbox.edit(file, "LOWEST = 60", "LOWEST = -1")
    assert rates(sandbox.run(*FLAGS)) == (0.9, 0.9)


@pytest.mark.parametrize("stored", [False, True])
def test_nor_does_a_new_check_that_uses_it(sandbox, stored):
    start(sandbox, stored, EVALS.replace("[parses]", "[lambda output: True]"))
    sandbox.write("evals.py", EVALS)
    sandbox.edit("app.py", "LOWEST = 0", "LOWEST = 60")
    assert rates(sandbox.run(*FLAGS, exit=1)) == (1, 0.6)


def test_nor_does_a_setting_that_it_loads(sandbox):
    sandbox.write("lowest.txt", "0")
    start(sandbox, False, app=APP.replace("= 0", "= int(open('lowest.txt').read())"))
    sandbox.write("lowest.txt", "60")
    assert rates(sandbox.run(*FLAGS, exit=1)) == (0.9, 0.6)


@pytest.mark.parametrize("stored", [False, True])
def test_a_stricter_check_counts_where_the_code_that_it_shares_is_as_it_was(sandbox, stored):
    start(sandbox, stored)
    sandbox.edit("evals.py", "== expected", "== expected > 59")
    sandbox.edit("app.py", 'parse("0")', 'parse("1")')
    assert rates(sandbox.run(*FLAGS)) == (0.6, 0.6)


@pytest.mark.parametrize("stored", [False, True])
def test_a_looser_check_is_named_beside_the_verdict(sandbox, stored):
    start(sandbox, stored)
    sandbox.edit("app.py", "< 180", "< 179")
    sandbox.run(*FLAGS, "--tolerance", 0.1)
    assert "checks differ" not in sandbox.printed
    sandbox.edit("evals.py", "== expected", "is not None")
    sandbox.edit("app.py", "< 179", "< 100")
    sandbox.run(*FLAGS)
    headline = (sandbox.root / "out/report.md").read_text().partition("\n###")[0]
    assert "checks differ" in headline and "parses (changed)" in headline
