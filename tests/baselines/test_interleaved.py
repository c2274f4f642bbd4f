"""What happens during a run, between its attempts or to git's history does not make it green."""

import shutil

import pytest

from tests.baselines.test_hidden_changes import LENIENT, branch
from tests.baselines.test_layouts import FLAGS
from tests.baselines.test_moved_eval import APP, GUARDED
from tests.baselines.test_set_up import baseline_rate
from tests.baselines.test_shared_state import DOCS, blocked
from tests.baselines.test_stale_work import STORED, backdate, store_baseline
from tests.pytest_plugin.conftest import Suite
from tests.support.projects import Sandbox, numbered

# Another program stands for the developer, who edits a file as the third trial starts.
EDITED_MEANWHILE = """
import os

def answer(number):
    if number == 2 and (edit := os.environ.get("EDIT")):
        os.system(edit)
    return number if number >= int(open("prompt.txt").read()) else None
"""
ONE_AT_A_TIME = """
from assay import Eval, Gate, exact
gate = Gate(threshold=0.4, tolerance=0.2)
e = Eval("e", "bot:answer", "dataset:cases", [exact()], gate=gate, concurrency=1)
"""


@pytest.fixture
def project(tmp_path):
    return Sandbox(tmp_path / "repository")


@pytest.fixture
def reading(project):
    project.cases(numbered(40))
    files = {"bot.py": EDITED_MEANWHILE, "evals.py": ONE_AT_A_TIME, "prompt.txt": "0"}
    for name, text in (files | {".gitignore": "out"}).items():
        project.write(name, text)
    project.commit()
    return project


def test_a_run_whose_prompt_is_edited_under_it_is_no_baseline(reading):
    reading.env["EDIT"] = "echo 20 > prompt.txt"
    assert "prompt.txt changed while this run was reading it" in blocked(reading, *STORED)
    del reading.env["EDIT"]
    reading.git("checkout", "-qb", "feature")
    assert baseline_rate(reading.run(*FLAGS, exit=1)) == 1


def test_code_that_was_already_loaded_may_be_edited_meanwhile(reading):
    logged = "        os.system(edit)\n        __import__('traceback').format_stack()"
    reading.edit("bot.py", "        os.system(edit)", logged)
    reading.commit()
    reading.env["EDIT"] = "sh ../edit.sh"
    (edit := reading.root.with_name("edit.sh")).touch()
    reading.run()
    reading.git("checkout", "-qb", "feature")
    reading.git("commit", "-q", "--allow-empty", "-m", "Another")
    edit.write_text("echo 'broken(' >> bot.py; touch prompt.txt")
    report = reading.run(*STORED)
    assert (report["gate"]["verdict"], report["fingerprint"]["version_dirty"]) == ("pass", False)


def test_a_pytest_session_whose_prompt_is_edited_under_it(reading):
    suite = Suite(reading)
    reading.write("bot.py", EDITED_MEANWHILE)
    reading.commit()
    report = suite.run(exit=1, EDIT="echo 1 > prompt.txt")
    assert report["fingerprint"]["version_dirty"] is True
    assert "prompt.txt changed while" in " ".join(report["gate"]["reasons"])


def test_a_resume_keeps_the_doubts_about_the_trials_that_it_keeps(project):
    example = ".env.example"
    limits = 'LIMIT = os.environ["LIMIT"]'
    branch(project, limits, {example: "LIMIT=0"}, {example: "LIMIT=20"}, LENIENT)
    project.env["LIMIT"] = "0"
    store_baseline(project)
    assert "LIMIT still has the value" in blocked(project, *STORED)
    assert blocked(project, "--resume").count("LIMIT still has the value") == 1
    project.env["LIMIT"] = "20"
    assert "LIMIT still has the value" in blocked(project, "--resume")
    assert "start a new run" in project.printed
    project.run(*STORED, exit=1)


def test_a_baseline_that_was_resumed_with_another_variable(project):
    down = project.root.with_name("down")
    limits = f'LIMIT = os.getenv("LIMIT", 0)\nis_down = os.path.exists("{down}")'
    evals = LENIENT.replace(
        "    return number",
        "    if __import__('limits').is_down:\n        raise ConnectionError\n    return number",
    )
    branch(project, limits, {}, {}, evals)
    project.git("checkout", "-q", "main")
    down.touch()
    project.run(exit=3)
    down.unlink()
    project.env["LIMIT"] = "20"
    project.run("--resume", exit=1)
    del project.env["LIMIT"]
    project.git("checkout", "-q", "feature")
    project.edit("limits.py", '"LIMIT", 0', '"LIMIT", 20')
    assert baseline_rate(project.run(*FLAGS, exit=1)) == 1


def lose_history(project):
    shutil.rmtree(project.root / ".git")
    project.write("later.txt", "")
    project.commit()


def test_a_check_that_goes_blind_where_git_lacks_the_baselines_commit(project):
    for name, text in {"blocked.txt": "secret", "app.py": APP, "evals.py": GUARDED}.items():
        project.write(name, text)
    project.commit()
    project.run("--baseline", "latest")
    lose_history(project)
    assert project.run("--baseline", "latest")["gate"]["verdict"] == "pass"
    lose_history(project)
    project.edit("app.py", "return not any(", "return True or not any(")
    assert "changed with the system" in blocked(project, "--baseline", "latest")


def test_a_stale_build_where_git_lacks_the_baselines_commit(project):
    backdate(project.write("a.index", "\0"))
    branch(project, 'LIMIT = len(open("a.index").read()) - 1', DOCS[0], {}, LENIENT)
    project.run("--baseline", "latest")
    lose_history(project)
    assert "a.index, which is older" in blocked(project, "--baseline", "latest")
    project.write("a.index", "\0")
    assert project.run("--baseline", "latest")["gate"]["verdict"] == "pass"


def test_lost_local_settings_where_git_lacks_the_baselines_commit(project):
    limits = 'LIMIT = open("a.index").read() if os.path.exists("a.index") else 10'
    branch(project, limits, {}, {}, LENIENT)
    settings = project.write("a.index", "10")
    project.run("--baseline", "latest", exit=1)
    lose_history(project)
    settings.unlink()
    assert "a.index, which is gone" in blocked(project, "--baseline", "latest")


MISLEADING = {
    "a fork's own main": ["update-ref refs/remotes/upstream/main main", "update-ref {} HEAD"],
    "a main that tracks the change": [
        "remote add origin nowhere",
        "update-ref refs/remotes/origin/feature HEAD",
        "branch --set-upstream-to=origin/feature main",
    ],
    "a local branch with a remote's name": ["branch origin/main"],
}


@pytest.mark.parametrize("name", MISLEADING)
def test_a_change_is_not_taken_for_the_merge_base(project, name):
    branch(project, "LIMIT = 0", {}, {"limits.py": "LIMIT = 20"}, LENIENT)
    project.git("update-ref", origin := "refs/remotes/origin/main", "main")
    for command in MISLEADING[name]:
        project.git(*command.format(origin).split())
    assert baseline_rate(project.run(*FLAGS, exit=1)) == 1


def test_the_fetch_that_a_single_branch_clone_is_told_to_make_works(project):
    branch(project, "LIMIT = 0", {}, {"limits.py": "LIMIT = 20"}, LENIENT)
    clone = Sandbox(project.root.with_name("clone"))
    clone.git("clone", "-q", "--single-branch", "-b", "feature", project.root, ".")
    advice = clone.assay("run", "e", *FLAGS, exit=2).split("`")[1]
    clone.git(*advice.split()[1:])
    clone.run(*FLAGS, exit=1)
