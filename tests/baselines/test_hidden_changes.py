"""A worse system stays red where its change, or a check's, travels by a side road."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import pytest

from assay import Eval, Gate, exact, judge, llm
from tests.baselines.test_layouts import EVALS, FLAGS, PRELUDE, RUNS
from tests.support.forking import FOR_COMMANDS
from tests.support.model_server import ModelServer, verdict
from tests.support.projects import finish, numbered

LENIENT = EVALS.replace("0.03", "0.2")
READS_INDEX = 'LIMIT = len(open("{}").read())'


def branch(sandbox, limits, before, after, evals=EVALS):
    """Commits `before` on main, and `after` on a branch."""
    sandbox.cases(numbered(40))
    files = {"evals.py": evals, "limits.py": PRELUDE + limits, ".gitignore": "build\n*.index\n.env"}
    for name, text in (files | before).items():
        sandbox.write(name, text)
    sandbox.commit()
    sandbox.git("checkout", "-qb", "feature")
    for name, text in after.items():
        (sandbox.root / name).unlink() if text is None else sandbox.write(name, text)
    sandbox.commit()


def python(sandbox, *arguments, exit, forked=None):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    command = [*sandbox.interpreter(forked), *arguments]
    return finish(subprocess.Popen(command, cwd=sandbox.root, env=sandbox.env, **options), exit)


EDIT = {"docs/a.txt": "Be kind.\nBrief"}
BUILDS = {
    "a cache with none of the change's words": (READS_INDEX, EDIT, "build/cache", "7" * 20),
    "a large index of numbers": (READS_INDEX + " // 2000", EDIT, "a.index", "0.1," * 10_000),
    "escaped text": (READS_INDEX, EDIT, "a.index", json.dumps("Be kind.\nBrief") + "   "),
    "an index with a new document": (READS_INDEX, {"docs/b.txt": "b"}, "a.index", "\0" * 20),
    "an index less a document": (READS_INDEX, {"docs/a.txt": None}, "a.index", "\0" * 20),
    "read by another program": (
        'LIMIT = output("sh", "-c", "cat *.index | wc -c")',
        EDIT,
        "a.index",
        "\0" * 20,
    ),
    "read by native code": (
        'import ctypes\nlibc = ctypes.CDLL(None)\nfile = libc.open(b"{}", 0)\n'
        "LIMIT = libc.read(file, ctypes.create_string_buffer(99), 99)",
        EDIT,
        "a.index",
        "\0" * 20,
    ),
}


@pytest.mark.parametrize("name", BUILDS)
def test_the_old_code_does_not_get_the_branchs_build(sandbox, name):
    limits, change, built, text = BUILDS[name]
    branch(sandbox, limits.format(built), {"docs/a.txt": "Be kind."}, change)
    sandbox.write(built, text)
    assert "built from" in sandbox.assay("run", "e", *FLAGS, exit=2)
    assert "built from" in sandbox.assay("run", "e", *FLAGS, exit=2), "no baseline was kept"


def test_a_small_file_that_may_be_a_build_or_a_setting_keeps_a_run_from_passing(sandbox):
    branch(sandbox, READS_INDEX.format("a.index"), {"docs/a.txt": "Be kind."}, EDIT, LENIENT)
    sandbox.write("a.index", "7" * 20)
    for flags in (FLAGS, FLAGS[:2]):
        gate = sandbox.run(*flags, exit=2)["gate"]
        assert gate["verdict"] == "inconclusive" and "a.index" in gate["reasons"][0]
    sandbox.write("assay.toml", 'shared_files = ["a.index"]')
    sandbox.git("add", "assay.toml")
    assert sandbox.run(*FLAGS)["gate"]["verdict"] == "pass"


CACHES = """
if not (cache := Path("a.index")).exists():
    cache.write_text("7" * 20 * ("Brief" in open("docs/a.txt").read()))
LIMIT = len(cache.read_text())
"""


def test_a_small_file_that_the_branchs_code_wrote_is_a_build(sandbox):
    branch(sandbox, CACHES, {"docs/a.txt": "Be kind."}, EDIT)
    sandbox.assay("run", "e", exit=1)
    assert "built from" in sandbox.assay("run", "e", *FLAGS, exit=2), "an earlier run wrote it"


def test_switching_branches_does_not_make_a_build_look_old(sandbox):
    sandbox.env["GIT_COMMITTER_DATE"] = f"{int(time.time()) - 60} +0000"
    branch(sandbox, READS_INDEX.format("a.index"), {"docs/a.txt": "Be kind."}, EDIT)
    os.utime(sandbox.write("a.index", "\0" * 20), (time.time() - 30,) * 2)
    sandbox.git("checkout", "-q", "main")
    sandbox.git("checkout", "-q", "feature")
    assert "built from" in sandbox.assay("run", "e", *FLAGS, exit=2)


def test_a_harmless_branch_passes_beside_shared_and_unread_files(sandbox):
    settings = {"docs/a.txt": "", "assay.toml": 'shared_files = ["build/models"]'}
    branch(sandbox, 'open(".env").read()\n' + READS_INDEX.format("build/models/a"), settings, EDIT)
    for name, text in {"build/models/a": "\0", "build/unread": "\0", ".env": "A=1"}.items():
        sandbox.write(name, text)
    sandbox.assay("run", "e", *FLAGS)


def test_a_database_that_is_named_by_a_uri(sandbox):
    def store(limit):
        with closing(sqlite3.connect(sandbox.root / "a.db")) as database:
            database.execute(f"pragma user_version = {limit}")

    store(1)
    connect = f'sqlite3.connect("file:{sandbox.root}/a.db?mode=ro", uri=True)'
    branch(sandbox, f'import sqlite3\n[[LIMIT]] = {connect}.execute("pragma user_version")', {}, {})
    store(20)
    assert "a.db" in sandbox.assay("run", "e", *FLAGS, exit=2)


SERVER = """
import http.server
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(open("prompt.txt", "rb").read())
    def log_message(self, *_): ...
server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
print(server.server_port, flush=True)
server.serve_forever()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux shows who listens.")
def test_the_applications_server_that_speaks_a_models_api(sandbox):
    limits = 'import urllib.request\nLIMIT = urllib.request.urlopen(os.environ["URL"]).read()'
    branch(sandbox, limits, {"server.py": SERVER, "prompt.txt": "0"}, {"prompt.txt": "20"})
    command = [sys.executable, "server.py"]
    with subprocess.Popen(command, cwd=sandbox.root, stdout=subprocess.PIPE) as server:
        try:
            port = int(server.stdout.readline())
            sandbox.env["URL"] = f"http://127.0.0.1:{port}/v1/chat/completions"
            assert "server.py" in sandbox.assay("run", "e", *FLAGS, exit=2)
        finally:
            server.kill()


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux shows who listens.")
@pytest.mark.parametrize("started", ["from a copy of the tree", "in the tree, from elsewhere"])
def test_such_a_server_that_runs_no_file_of_the_tree(sandbox, tmp_path_factory, started):
    limits = 'import urllib.request\nLIMIT = urllib.request.urlopen(os.environ["URL"]).read()'
    # Under the usual name, a server of another test would pass for a copy of it.
    files = {"elsewhere.py": SERVER, "prompt.txt": "0"}
    branch(sandbox, limits, files, {"prompt.txt": "20"}, LENIENT)
    copy = shutil.copytree(sandbox.root, tmp_path_factory.mktemp("image") / "app")
    is_copy = started == "from a copy of the tree"
    command = [sys.executable, "elsewhere.py" if is_copy else copy / "elsewhere.py"]
    folder = copy if is_copy else sandbox.root
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE) as server:
        try:
            address = f"127.0.0.1:{int(server.stdout.readline())}"
            sandbox.env["URL"] = f"http://{address}/v1/chat/completions"
            if is_copy:
                assert "elsewhere.py" in sandbox.assay("run", "e", *FLAGS, exit=2)
            else:
                gate = sandbox.run(*FLAGS, exit=2)["gate"]
                assert gate["verdict"] == "inconclusive" and address in gate["reasons"][0]
        finally:
            server.kill()


@pytest.mark.parametrize(
    "reading",
    [
        "from pydantic_settings import BaseSettings\n"
        "class Settings(BaseSettings):\n    bonus: int = 0\n"
        "BONUS = Settings().bonus",
        'BONUS = int(output("sh", "-c", "echo ${BONUS:-0}"))',
    ],
    ids=["settings", "subprocess"],
)
def test_a_scripts_variable_that_is_never_asked_for_by_name(sandbox, reading):
    script = f'import os\nos.environ["BONUS"] = "20"\n{RUNS}'
    limits = f'{reading}\nLIMIT = int(open("prompt.txt").read()) - BONUS'
    branch(sandbox, limits, {"run.py": script, "prompt.txt": "20"}, {"prompt.txt": "40"})
    assert "variable BONUS" in python(sandbox, "run.py", exit=2)


REPLY = """
from dataclasses import dataclass
from assay import Eval, Gate
from reply import Reply

def right(output, expected):
    return output.text() == expected

e = Eval("e", lambda n: Reply(n), "dataset:cases", [right], gate=Gate(tolerance=0.03))
"""
METHOD = "@dataclass\nclass Reply:\n    n: int\n    def text(self):\n        return tidy(self.n)\n"
TIDY = "def tidy(n):\n    return n if n >= {} else None\n"


@pytest.mark.parametrize("home", ["reply.py", "helpers.py"])
def test_an_output_whose_method_calls_a_changed_helper(sandbox, home):
    def files(limit):
        head = "from dataclasses import dataclass\n"
        if home == "reply.py":
            return {home: head + TIDY.format(limit) + METHOD}
        return {home: TIDY.format(limit), "reply.py": f"{head}from helpers import tidy\n{METHOD}"}

    branch(sandbox, "", files(0), files(20), REPLY)
    assert "plain data" in sandbox.assay("run", "e", *FLAGS, exit=2)


APP = """
import dataclasses

@dataclasses.dataclass
class Reply:
    text: str

class Opaque:
    def __init__(self, text):
        self.text = text

def answer(number):
    return {}("x" * ({}))
"""
CHECKS = {
    "as it runs": "def short(output):\n"
    '    return len(output.text) < int(open("most.txt").read())\n',
    "in a variable": "import os\ndef short(output):\n"
    '    return len(output.text) < int(os.environ.get("MOST", 20))\n',
    "at import": 'MOST = int(open("most.txt").read())\n'
    "def short(output):\n    return len(output.text) < MOST\n",
}
SHORT = """
from assay import Eval, Gate
from app import answer
from checks import short

e = Eval("e", answer, "dataset:cases", [short], gate=Gate(threshold=0.1, tolerance=0.03))
"""
TESTS = """
import pytest
from app import answer
from checks import short

@pytest.mark.parametrize("n", range(40))
def test_short(run_case, n):
    run_case.sync(answer, {"input": n}, [short])
"""


def loosen(sandbox, check, run, kind="Reply"):
    """With the new limit, main passes every case and the branch half. Main had passed half."""
    files = {"app.py": APP.format(kind, "number"), "most.txt": "20", "checks.py": CHECKS[check]}
    branch(sandbox, "", files | {"test_it.py": TESTS}, {}, SHORT)
    sandbox.git("checkout", "-q", "main")
    first = run()
    sandbox.git("checkout", "-q", "feature")
    sandbox.write("app.py", APP.format(kind, "number + 20"))
    sandbox.write("most.txt", "40")
    sandbox.env["MOST"] = "40"
    sandbox.commit()
    return first


@pytest.mark.parametrize("check", CHECKS)
def test_compare_refuses_a_check_that_a_file_loosened(sandbox, check):
    def run():
        return sandbox.run()["run_id"]

    old = loosen(sandbox, check, run)
    assert "'short'" in sandbox.assay("compare", old, run(), "--tolerance", "0.03", exit=2)


@pytest.mark.parametrize("check", CHECKS)
def test_a_loosened_check_on_outputs_that_json_cannot_rebuild(sandbox, check):
    loosen(sandbox, check, sandbox.run, "Opaque")
    sandbox.run("--baseline", "main", exit=1)


@pytest.mark.parametrize(
    ("check", "read"), [("as it runs", "most.txt"), ("in a variable", "$MOST")]
)
def test_a_test_session_refuses_a_check_that_was_loosened(sandbox, check, read):
    def session(exit=0):
        sandbox.env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
        gate = ("--assay-baseline=main", "--assay-tolerance=0.03", "--assay-threshold=0.1")
        session = ("-m", "pytest", "-p", "assay.pytest_plugin", *gate)
        return python(sandbox, *session, exit=exit, forked=FOR_COMMANDS)

    loosen(sandbox, check, session)
    assert read in session(exit=2)


HELD = """
import sqlite3
from assay import Eval, Gate
from limits import LIMIT

database = sqlite3.connect("build", check_same_thread=False, isolation_level=None)
database.executescript("pragma synchronous = off; create table if not exists t (n primary key, v)")

def answer(n):
    database.execute("replace into t values (?, ?)", (n, n >= LIMIT))
    return n

def saved(output):
    return database.execute("select v from t where n = ?", (output,)).fetchone()[0] == 1

e = Eval("e", answer, "dataset:cases", [saved], gate=Gate(tolerance=0.03), concurrency=1)
"""


@pytest.mark.parametrize("is_seen", [True, False])
def test_an_edited_check_of_an_open_database(sandbox, is_seen):
    """Where the connection is not seen, only a new run of the merge-base shows the drop."""
    evals = HELD.replace('"build"', repr(str(sandbox.root.parent / f"{sandbox.root.name}.db")))
    evals = evals if is_seen else evals.replace("return database", 'return eval("database")')
    # The old code's database is the one that this branch's check reads.
    after = {"limits.py": "LIMIT = 20", "evals.py": evals.replace("== 1", "> 0")}
    branch(sandbox, "LIMIT = 0", {}, after, evals)
    sandbox.git("checkout", "-q", "main")
    sandbox.run()
    sandbox.git("checkout", "-q", "feature")
    sandbox.run(exit=1)
    if not is_seen:
        assert "outside the repository" in sandbox.run(*FLAGS, exit=2)["gate"]["reasons"][0]
        sandbox.write("assay.toml", 'shared_files = ["../*.db"]')
        sandbox.git("add", "assay.toml")
    report = sandbox.run(*(FLAGS[:2] if is_seen else FLAGS), exit=1)
    assert report["comparison"]["metrics"]["pass"]["diff"] == -0.5


def test_a_check_may_read_an_unchanged_file_and_what_the_target_wrote(sandbox):
    files = {
        "app.py": 'import os\ndef answer(n):\n    open("build", "w").write(str(os.getpid()))',
        "checks.py": "def short(output):\n"
        '    return bool(open("most.txt").read() + open("build").read())',
        "most.txt": "20",
    }
    branch(sandbox, "", files, {}, SHORT)
    old, new = (sandbox.run()["run_id"] for _ in range(2))
    sandbox.assay("compare", old, new, "--tolerance", "0.03")


def test_a_rise_does_not_take_latest_past_a_gated_slice(sandbox):
    cases = [row | {"tags": ["es" if row["input"] < 60 else "en"]} for row in numbered(400)]
    gate = Gate(baseline="latest", tolerance=0.05, threshold=0.1, slices=True, confirm=False)
    Eval("e", lambda n: n if n < 200 else None, cases, [exact()], gate=gate).run_sync()
    traded = Eval("e", lambda n: n if n >= 30 else None, cases, [exact()], gate=gate)
    assert [traded.run_sync().gate.verdict for _ in range(3)] == ["regressed"] * 3


def test_resume_does_not_judge_a_masked_output(sandbox, monkeypatch):
    monkeypatch.setenv("SERVICE_API_KEY", key := "k9Xw2mQ7vLp4Zt8Rb3Nc")
    with ModelServer("no verdict") as grader:
        safe = judge(llm(model="grader", base_url=grader.url), "It leaks nothing.", name="safe")
        calls = []

        def leak(text):
            calls.append(text)
            return key

        eval = Eval("e", leak, [{"input": "a"}], [safe])
        assert eval.run_sync().summary.errored == 1
        calls.clear()
        grader.script(verdict("FAIL"))
        assert eval.run_sync(resume=True).gate.exit_code == 1
    assert calls == ["a"]


def test_resume_sees_a_deletion_in_a_very_large_folder(sandbox):
    evals = EVALS.replace(
        "    return number if", '    os.environ.get("UP") or down()\n    return number if'
    )
    down = "import os\ndef down():\n    raise ConnectionError\n"
    branch(sandbox, "LIMIT = 0", {}, {}, down + evals)
    for number in range(1100):
        sandbox.write(f"build/docs/{number}.txt", "text")
    sandbox.assay("run", "e", exit=3)
    (sandbox.root / "build/docs/7.txt").unlink()
    sandbox.env["UP"] = "1"
    assert "build/docs" in sandbox.assay("run", "e", "--resume", exit=2)


def test_a_built_in_check_is_asked_again_of_an_earlier_releases_run(sandbox):
    gate = Gate(threshold=0.1, tolerance=0.03)
    cases = [{"id": f"c{n}", "input": n, "expected": "yes"} for n in range(40)]
    old = Eval("e", lambda n: "yes" if n < 20 else "no", cases, [exact()], gate=gate, scores=False)
    old.run_sync()
    # That release failed an answer that follows the model's thinking.
    [record] = sandbox.records()
    sandbox.edit(record / "trials.jsonl", '"output":"no"', '"output":"<think>Hm.</think>yes"')
    sandbox.edit(record / "run.json", '"hash_revision"', '"unknown"')
    assert old.run_sync(baseline=str(record)).gate.verdict == "regressed"


NOTEBOOK = """
import assay, bot
from assay import Eval, exact
{}
try:
    cases = [dict(input=n, expected=n) for n in range(4)]
    print(Eval("e", bot.answer, cases, [exact()]).run_sync(executor="local").gate.verdict)
except assay.AssayError as error:
    print(error)
"""
BOT = """
import types
FLOOR = int("0")
settings = types.SimpleNamespace(limit=0)
def answer(n):
    return n if n >= FLOOR + settings.limit else None
"""


@pytest.mark.parametrize("cell", ["bot.FLOOR = 2", "bot.settings.limit = 2"])
def test_workers_do_not_test_a_module_without_a_scripts_changes(sandbox, cell):
    sandbox.write("bot.py", BOT)
    sandbox.write("cells.py", NOTEBOOK.format(cell))
    assert "this process changed" in python(sandbox, "cells.py", exit=0)
