"""No run that happens to be stored at the merge-base can flatter a branch."""

import pytest

from tests.support.projects import numbered

APP = """
import os
from assay import FakeModel

BROKEN_BELOW = 0

async def answer(number):
    # Built during the call, so that only the trace shows it.
    await FakeModel("hi", name=os.environ["MODEL"])("Hello")
    return number if number >= max(BROKEN_BELOW, int(os.environ["WEAK"])) else None
"""
EVALS = """
from assay import Eval, Gate, exact
e = Eval("e", "app:answer", "dataset:cases", [exact()], gate=Gate(threshold=0, tolerance=0.03))
"""


@pytest.fixture
def repo(sandbox, monkeypatch):
    sandbox.write("app.py", APP)
    sandbox.write("evals.py", EVALS)
    sandbox.cases(numbered(100))
    sandbox.base = sandbox.commit()

    def using(model, weak=0):
        sandbox.env |= {"MODEL": model, "WEAK": str(weak)}
        return sandbox

    def branch():
        sandbox.git("checkout", "-qb", "feature")
        sandbox.edit("app.py", "BELOW = 0", "BELOW = 30")
        sandbox.commit()
        return using("large")

    sandbox.using, sandbox.branch = using, branch
    return using("large")


def test_a_baseline_of_another_model_is_named_or_run_afresh(repo):
    small = repo.using("small", weak=50).run()
    report = repo.branch().run("--baseline", "main", "--report", "md,json,html")
    assert report["comparison"]["baseline"] == small["run_id"]
    assert report["comparison"]["differences"] == {
        "commit": {"baseline": repo.base, "candidate": report["fingerprint"]["code_version"]},
        "branch": {"baseline": "main", "candidate": "feature"},
        "files": ["app.py"],
        "file_count": 1,
        "models": {"baseline": ["small"], "candidate": ["large"]},
        "endpoints": None,
        "checks": {},
    }
    files = [(repo.root / "out" / name).read_text() for name in ("report.md", "report.html")]
    for text in (repo.printed, *files):
        assert text.index("The models differ") < text.index("main before, feature now")
    afresh = repo.run("--baseline", "main", "--run-baseline", exit=1)["comparison"]
    assert (afresh["metrics"]["pass"]["baseline"], afresh["differences"]["models"]) == (1, None)
    repo.git("checkout", "-q", "main")
    repo.using("small", weak=50).run()
    repo.git("checkout", "-q", "feature")
    again = repo.using("large").run("--baseline", "main", exit=1)
    assert again["comparison"]["baseline"] == afresh["baseline"]


def test_a_run_that_got_nothing_right_is_no_baseline(repo):
    repo.using("large", weak=100).run()
    assert "--run-baseline" in repo.branch().assay("run", "e", "--baseline", "main", exit=2)
    printed = repo.using("large", weak=100).assay("run", "e", "--run-baseline", exit=2)
    assert "passed no trial" in printed
    assert repo.using("large").run("--run-baseline", exit=1)["gate"]["verdict"] == "regressed"


def test_the_run_that_had_todays_variables_is_taken(repo):
    runs = [repo.using("large", weak).run()["run_id"] for weak in (2, 0, 40)]
    assert repo.branch().run("--baseline", "main", exit=1)["comparison"]["baseline"] == runs[1]


def test_the_middle_of_several_runs_is_taken(repo):
    runs = [repo.using("large", weak).run()["run_id"] for weak in (2, 1, 40)]
    assert repo.branch().run("--baseline", "main", exit=1)["comparison"]["baseline"] == runs[0]


def test_a_selection_is_no_baseline_for_more_cases(repo):
    repo.cases([row | {"split": "hard" if row["input"] < 30 else "easy"} for row in numbered(100)])
    repo.commit()
    repo.run("--split", "easy")
    assert "left out 30" in repo.branch().assay("run", "e", "--baseline", "main", exit=2)
    assert repo.run("--baseline", "main", "--split", "easy")["comparison"]["cases"] == 70
