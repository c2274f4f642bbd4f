"""The command line, as a new user meets it."""

import json
import os
import pty
import subprocess
import sys

import pytest

import assay
from tests.support.projects import numbered

EVALS = """
from assay import Eval, Gate, exact

def even(output):
    return output % 2 == 0

e = Eval("e", lambda n: n if n else -1, "dataset:cases", [exact()], gate=Gate(threshold=0.9))
other = Eval("other", int, "dataset:cases", [exact()])
"""


@pytest.fixture
def project(sandbox):
    sandbox.write("evals.py", EVALS)
    rows = numbered(40)
    for row in rows[:4]:
        row.update(split="smoke", tags=[f"t{row['input']}"])
    sandbox.cases(rows)
    return sandbox


def test_the_report_leads_with_the_verdict_then_the_failing_cases(project):
    printed = project.assay("run", "e")
    assert printed.startswith("PASS  e: 39 of 40")
    assert printed.index("got -1, expected 0") < printed.index("95% interval")


@pytest.mark.parametrize(
    ("flags", "cases", "exit"),
    [
        (["--split", "smoke"], 4, 1),
        (["--tag", "t1", "--tag", "t2"], 2, 0),
        (["--id", "c0"], 1, 1),
        (["--split", "smoke", "--id", "c1", "--repeats", "3"], 1, 0),
    ],
)
def test_flags_select_cases(project, flags, cases, exit):
    assert project.run(*flags, exit=exit)["summary"]["cases"] == cases


def test_another_folder_can_be_named(project, tmp_path):
    project.root, folder = tmp_path, project.root
    assert "no evals.py" in project.assay("list", exit=2)
    project.assay("-C", folder, "run", "e", "--report", "json")
    (report,) = folder.glob(".assay/runs/evals/e/*/experiment.json")
    assert json.loads(report.read_text())["summary"]["passed"] == 39


def test_list_shows_evals_then_runs(project):
    run_id = project.run()["run_id"]
    header, first, second = (line.split() for line in project.assay("list").splitlines())
    assert (header[:2], first[:4]) == (["EVAL", "CASES"], ["e", "40", run_id, "pass"])
    assert second == ["other", "40", "never"]
    assert run_id in project.assay("list", "e")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "othre"], "Did you mean 'other'?"),
        (["run"], "The project has: e, other"),
        (["run", "e", "--split", "none"], "smoke"),
        (["run", "e", "--repeats", "0"], "at least 1"),
        (["run", "e", "--baseline", "latest"], "needs a tolerance"),
        (["run", "e", "--baseline", "latest", "--tolerance", "3"], "0.03"),
        (["run", "e", "--baseline", "main", "--tolerance", "0.03"], "needs a git repository"),
        (["run", "e", "--report", "pdf"], "no report format 'pdf'"),
        (["run", "e", "--max-cost", "-1"], "0 or more"),
        (["report", "nothing"], "no run 'nothing'"),
        (["rnu"], "No such command"),
    ],
)
def test_a_mistake_exits_2_with_one_message(project, arguments, message):
    assert message in project.assay(*arguments, exit=2)
    assert not project.records()


@pytest.mark.parametrize(
    ("name", "text", "place"),
    [
        ("evals.py", "x = 1\ndef broken(:\n", "evals.py, line 2"),
        ("evals.py", "x = 1\nimport not_installed\n", "evals.py:2"),
        ("evals.py", "import assay\n\nassay.Eval('e', str, [], repeats=0)\n", "evals.py:3"),
        ("evals.py", "import sys\nsys.exit(0)\n", "evals.py:2"),
        ("assay.toml", "evals = [\n'a'\n'b']", "line 3"),
        (
            "datasets/cases.jsonl",
            '{"input": 1}\n{"inputs": 2, "expected": 2}',
            "cases.jsonl, line 2",
        ),
    ],
)
def test_a_mistake_in_a_file_is_named_with_its_line(project, name, text, place):
    project.write(name, text)
    assert place in project.assay("run", "e", exit=2)


def test_rescore_takes_checks_by_name(project):
    project.run()
    assert "19 of 40" in project.assay("rescore", "e", "--evaluators", "evals:even", exit=1)


def test_calibrate_and_power_give_the_known_figures(project):
    printed = project.assay("calibrate", "other", "--tolerance", "0.03")
    assert "0.088" in printed
    assert "Add cases" in printed
    assert "With --run-baseline --settle, it passes about 100% of the time" in printed
    assert "338 cases" in project.assay("power", "e", "--delta", "0.05")


def test_progress_is_a_bar_on_a_terminal_and_lines_elsewhere(project):
    project.edit("evals.py", "int,", 'lambda n: __import__("time").sleep(n and 0.8) or n,')
    project.env.pop("CI", None)
    plain = project.assay("run", "other")
    assert "of 40 trials, 0 failed" in plain
    assert "\x1b" not in plain

    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "assay", "run", "other", "--sample", "20"]
    env = project.env | {"TERM": "xterm"}
    subprocess.run(command, cwd=project.root, env=env, stderr=theirs, check=True)
    assert "━" in os.read(ours, 65536).decode(errors="ignore")
    os.close(ours)
    os.close(theirs)


@pytest.mark.new_interpreters
def test_a_plain_run_loads_no_heavy_library(project):
    project.env["PYTHONPROFILEIMPORTTIME"] = "1"
    loaded = {line.rpartition("|")[2].strip() for line in project.assay("run", "e").splitlines()}
    assert "assay.runner.calls" in loaded
    assert not loaded & {"numpy", "scipy", "aiohttp", "sqlalchemy", "sqlite3", "jinja2", "pydantic"}


def test_every_exported_name_exists():
    assert all(getattr(assay, name) is not None for name in assay.__all__)


@pytest.mark.parametrize(
    ("package", "some"),
    [
        ("assay", {"Eval", "Usage", "Verdict", "trajectory"}),
        ("assay.gate", {"conclude"}),
        ("assay.models", {"ConnectionPool", "ModelSession", "Reply", "ToolRequest"}),
        ("assay.reports", {"Report", "terminal_report", "write_reports"}),
        ("assay.stats", {"compare", "estimate"}),
        ("assay.stores", {"ItemFilter", "download", "open_store"}),
        ("assay.tracing", {"TraceView"}),
    ],
)
def test_a_star_import_gives_a_packages_exports_and_nothing_else(package, some):
    names = {}
    exec(f"from {package} import *", names)
    assert some <= names.keys()
    assert not {"TYPE_CHECKING", "lazy_exports"} & names.keys()
    with pytest.raises(ImportError):
        exec(f"from {package} import no_such_name")


def test_a_package_of_evals_is_searched_and_its_scripts_are_not_run(sandbox):
    sandbox.write("evals/make_cases.py", "raise SystemExit('ran')")
    sandbox.write(
        "evals/echo.py",
        """
        from assay import Eval, exact
        by_name = {n: Eval(n, str, [{"input": n, "expected": n}], [exact()]) for n in "ab"}
        """,
    )
    assert sandbox.run(name="b")["items"][0]["output"] == "b"


@pytest.mark.new_interpreters
def test_a_file_that_hides_a_standard_module_is_named(project):
    project.write("statistics.py", "")
    project.write("evals.py", "from statistics import fmean")
    assert "statistics.py hides Python's own module" in project.assay("run", exit=2)


def test_flags_that_could_not_work_are_refused(project):
    assert "at most 10,000" in project.assay("run", "e", "--repeats", 10**11, exit=2)
    assert "There is no run" in project.assay("report", "x" * 300, exit=2)
    assert "--strict could never fail" in project.assay("compare", "e", "e", "--strict", exit=2)


@pytest.mark.parametrize("file", ["src/shop/__init__.py", "src/shop.py"])
def test_a_package_under_src_that_is_not_installed_gets_a_hint(sandbox, file):
    sandbox.write(file, "")
    sandbox.write("evals.py", "import shop")
    assert "set PYTHONPATH=src" in " ".join(sandbox.assay("run", exit=2).split())


def test_the_help_gives_every_cause_of_exit_2(sandbox):
    causes = " ".join(sandbox.assay("--help").split()).partition("; 2 ")[2].partition("; 3 ")[0]
    assert all(cause in causes for cause in ("could not run", "measured drop", "doubt", "--strict"))
