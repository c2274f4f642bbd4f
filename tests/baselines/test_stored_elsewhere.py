"""A baseline that had the branch's code, or lacked a service, does not flatter the branch."""

import os
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager

import pytest

from tests.baselines.test_hidden_changes import LENIENT, branch
from tests.baselines.test_layouts import FLAGS, install
from tests.baselines.test_set_up import bump_node_package
from tests.baselines.test_shared_state import blocked, linux, serving, settle
from tests.baselines.test_stale_work import LOADS_ONCE, OVER_HTTP, STORED, store_baseline
from tests.support.projects import Sandbox, finish

LOW = LENIENT.replace("0.2", "0.2, threshold=0.2")


@pytest.fixture
def project(tmp_path):
    return Sandbox(tmp_path / "repository")


def verdict(project):
    return project.run(*STORED)["gate"]["verdict"]


@pytest.mark.parametrize("changed", ["logic.py", "limit.txt"])
def test_a_baseline_that_imported_the_branchs_installed_copy(project, changed):
    logic = "import pathlib\nLIMIT = pathlib.Path(__file__).with_name('limit.txt').read_text()"
    files = {"src/pkg/__init__.py": "", "src/pkg/logic.py": logic, "src/pkg/limit.txt": "0"}
    worse = {f"src/pkg/{changed}": "LIMIT = 20" if changed == "logic.py" else "20"}
    branch(project, "from pkg.logic import LIMIT", files, worse, LOW)
    project.env["PYTHONPATH"] = install("copy", project.root / "src/pkg", project.root)
    store_baseline(project)
    assert f"It imported another version of src/pkg/{changed}" in blocked(project, *STORED)


def test_a_tracked_file_that_is_named_like_a_library(project):
    branch(
        project,
        "LIMIT = 0",
        {"tools/json/__init__.py": "1"},
        {"tools/json/__init__.py": "2"},
        LENIENT,
    )
    store_baseline(project)
    assert verdict(project) == "pass"


@linux
def test_a_baseline_that_called_the_branchs_server(project):
    files = {"server.py": LOADS_ONCE, "prompt.txt": "ok"}
    branch(project, "", files, {"prompt.txt": "ok, and more"}, OVER_HTTP)
    with serving(project, project.root, "server.py"):
        store_baseline(project)
    with serving(project, project.root, "server.py"):
        assert "was started on this branch" in blocked(project, *STORED)
    shutil.rmtree(project.root / ".assay")
    shutil.rmtree(project.root / "out")
    project.git("checkout", "-q", "main")
    with serving(project, project.root, "server.py"):
        project.run()
    project.git("checkout", "-q", "feature")
    with serving(project, project.root, "server.py"):
        assert verdict(project) == "pass"


def test_a_baseline_that_had_the_branchs_node_modules(project):
    installed = bump_node_package(project)
    store_baseline(project)
    os.utime(installed)
    assert "node_modules was installed on this branch" in blocked(project, *STORED)


FALLS_BACK = """
import socket
try:
    socket.create_connection(("127.0.0.1", int(os.environ["SEARCH_PORT"]))).close()
    LIMIT = {}
except OSError:
    LIMIT = 30
"""


@linux
def test_a_baseline_that_was_stored_while_a_service_was_down(project):
    with socket.socket() as search:
        search.bind(("127.0.0.1", 0))
        project.env["SEARCH_PORT"] = port = str(search.getsockname()[1])
        branch(project, FALLS_BACK.format(0), {}, {}, LOW)
        project.edit("limits.py", "LIMIT = 0", "LIMIT = 20")
        project.commit()
        store_baseline(project)
        assert verdict(project) == "pass"  # It is down for both.
        search.listen()
        assert f"without the server at 127.0.0.1:{port}" in blocked(project, *STORED)


@contextmanager
def working(project):
    command = [sys.executable, "-B", "worker.py"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=project.root, **pipes) as worker:
        worker.stdout.readline()
        yield


@linux
def test_a_worker_that_was_started_before_the_change(project):
    files = {"worker.py": "import tasks\nprint(flush=True)\nopen(0).read()", "tasks.py": "A = 0"}
    limits = "open('jobs.index', 'w').close()\nLIMIT = 0"
    branch(project, limits, files | {"other.py": ""}, {"other.py": "A = 1"}, LENIENT)
    with working(project):
        store_baseline(project)
        assert verdict(project) == "pass"
        project.write("tasks.py", "A = 20")
        assert "runs worker.py, and was started before tasks.py" in blocked(project, *STORED)
    with working(project):
        assert verdict(project) == "pass"


@pytest.mark.parametrize("default", ["", ", '1'"])
def test_a_new_variable_that_only_the_example_sets(project, default):
    after = {".env.example": "A=1\nFAST=1", "tests/.env.test": "MODEL=fake"}
    branch(project, "open('.env').read()\nLIMIT = 0", {".env.example": "A=1"}, after, LENIENT)
    project.write(".env", "A=1")
    asks = f"IS_FAST = os.getenv('FAST'{default})\nos.getenv('MODEL')\nLIMIT = 0"
    project.edit("limits.py", "LIMIT = 0", asks)
    project.commit()
    store_baseline(project)
    if not default:
        assert ".env.example sets FAST" in blocked(project, *STORED)
        project.env["FAST"] = "1"
    assert verdict(project) == "pass"


def test_a_branch_that_began_on_one_which_was_squashed(project):
    branch(project, "LIMIT = 20", {}, {"limits.py": "LIMIT = 0"}, LENIENT)
    project.git("checkout", "-q", "main")
    project.git("merge", "--squash", "feature")
    project.git("commit", "-qm", "Squashed")
    project.git("checkout", "-q", "feature")
    project.write("limits.py", "LIMIT = 15")
    project.commit()
    assert "as after a squash" in blocked(project)
    project.git("merge", "-q", "-X", "ours", "--no-edit", "main")
    project.run(*FLAGS, exit=1)


@pytest.mark.parametrize("limit", [0, 15])
def test_an_eval_that_is_renamed_is_still_held_to_latest(project, limit):
    branch(project, "LIMIT = 0", {}, {}, LOW)
    every = ("run", "--all", "--baseline", "latest")
    project.assay(*every)
    project.edit("evals.py", 'Eval("e"', 'Eval("f"')
    project.write("limits.py", f"LIMIT = {limit}")
    for _ in range(2 * bool(limit)):
        assert "passes 37.5 points fewer" in " ".join(project.assay(*every, exit=2).split())
    if limit:
        project.assay("accept", project.records("f")[-1].name)
    project.assay(*every)


VARIED = """
from assay import Eval, Gate, exact
cases = [{{"id": f"c{{n}}", "input": n, "expected": n}} for n in range({})]
gate = Gate(baseline="latest", tolerance=0.2, threshold=0.2)
e = Eval({!r}, lambda n, limit={}: n * (n >= limit), cases, [exact()], gate=gate, variants={})
"""


@pytest.mark.parametrize(
    ("before", "after", "which", "exit"),
    [
        ((40, "e", 0, {"limit": [0, 1]}), (40, "e", 0, {"limit": [1, 20]}), "e", 2),
        ((40, "e", 0, {"limit": [0, 1]}), (40, "e", 0, {"limit": [0, 1, 20]}), "e", 0),
        ((40, "e", 0, None), (40, "e", 0, {"limit": [19, 20]}), "e", 2),
        ((40, "e", 0, None), (40, "e", 0, {"limit": [0, 20]}), "e", 0),
        ((40, "e", 0, None), (41, "f", 20, None), "--all", 2),
    ],
)
def test_variants_and_new_cases_do_not_reset_latest(project, before, after, which, exit):
    project.write("evals.py", VARIED.format(*before))
    project.assay("run", which)
    project.write("evals.py", VARIED.format(*after))
    assert ("is gone" in " ".join(project.assay("run", which, exit=exit).split())) == bool(exit)


def test_a_variant_that_was_tried_alone_does_not_free_a_renamed_eval(project):
    project.write("evals.py", VARIED.format(40, "e", 0, {"limit": [0]}))
    project.assay("run", "--all")
    project.assay("run", "e", "--variant", "limit=0")
    project.write("evals.py", VARIED.format(40, "f", 20, None))
    project.assay("run", "--all", exit=2)


def test_a_projects_only_eval_is_held_to_latest_under_a_new_name(project):
    project.write("evals.py", VARIED.format(40, "v1", 0, None))
    project.assay("run")
    project.write("evals.py", VARIED.format(40, "v2", 20, None))
    assert "'v1', which is gone" in " ".join(project.assay("run", exit=2).split())


def test_one_part_of_a_split_eval_does_not_excuse_the_other(project):
    project.write("evals.py", VARIED.format(40, "e", 0, None))
    project.assay("run", "--all")
    easy = 'easy = Eval("easy", lambda n: n, cases, [lambda output: True], gate=gate)'
    project.write("evals.py", VARIED.format(40, "f", 20, None) + easy)
    project.assay("run", "--all", exit=2)


@linux
def test_a_log_that_tee_writes_leaves_the_tree_clean(project):
    branch(project, "LIMIT = 0", {}, {}, LENIENT)
    project.git("checkout", "-q", "main")
    piped = ["sh", "-c", '"$0" -m assay run e | tee eval.txt', sys.executable]
    options = {"stdout": subprocess.PIPE, "text": True}
    finish(subprocess.Popen(piped, cwd=project.root, env=project.env, **options), 0)
    project.git("checkout", "-q", "feature")
    assert verdict(project) == "pass"


@pytest.mark.parametrize("flags", [STORED, FLAGS])
def test_an_application_that_begins_to_read_the_dataset(project, flags):
    reads = {"limits.py": "LIMIT = 0 * len(open('datasets/cases.jsonl').read())"}
    branch(project, "LIMIT = 0", {}, reads, LENIENT)
    if flags == STORED:
        store_baseline(project)
    assert "may know the expected answers" in blocked(project, *flags)
    settle(project, 'shared_files = ["datasets"]')
    project.run(*flags)


def test_an_eval_that_begins_to_read_its_own_dataset(project):
    after = {"evals.py": LENIENT + "ROWS = open('datasets/cases.jsonl').readlines()"}
    branch(project, "LIMIT = 0", {}, after | {"limits.py": "LIMIT = 0  # Tidied"}, LENIENT)
    store_baseline(project)
    assert verdict(project) == "pass"


def test_a_server_that_is_looked_up_by_the_name_of_its_service(project):
    limits = "import socket\ntry: socket.getaddrinfo('localhost', 'http')\nexcept OSError: pass"
    branch(project, f"{limits}\nLIMIT = 0", {}, {"other.py": ""}, LENIENT)
    store_baseline(project)
    assert verdict(project) == "pass"


def test_doubts_of_the_old_codes_extra_trials_leave_a_stored_baseline_sound(project):
    scripts = {"setup.sh": "true"}, {"setup.sh": "false"}
    branch(project, "LIMIT = 5", *scripts, LENIENT.replace("0.2", "0.03, threshold=0.5"))
    store_baseline(project)
    report = project.run(*FLAGS, "--settle")
    assert report["gate"]["verdict"] == "inconclusive"
    assert "The extra trials cannot rule out a drop" in project.printed
    project.git("checkout", "-qb", "other", "main")
    project.write("other.py", "")
    assert project.run(*FLAGS, "--settle")["gate"]["verdict"] == "pass"
