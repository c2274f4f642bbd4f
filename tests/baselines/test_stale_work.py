"""A branch does not pass on work that older code, or another setting, left behind."""

import os
import shutil
import sqlite3
import time
from contextlib import closing
from importlib.metadata import version

import pytest

from assay.workflows.project.uses import created_at
from tests.baselines.test_hidden_changes import LENIENT, SERVER, branch
from tests.baselines.test_layouts import EVALS, FLAGS, PRELUDE, install
from tests.baselines.test_shared_state import (
    CACHE,
    CACHED,
    DOCS,
    FROM_VARIABLE,
    PROMPT,
    SETTINGS,
    blocked,
    linux,
    passes,
    serving,
    settle,
)
from tests.pytest_plugin.conftest import Suite
from tests.support.model_server import ModelServer, Raw
from tests.support.projects import Sandbox

STORED = FLAGS[:2]
PROMPTS = {"prompt.txt": "0"}, {"prompt.txt": "20"}


def store_baseline(project):
    project.git("checkout", "-q", "main")
    project.run()
    project.git("checkout", "-q", "feature")


def backdate(path):
    os.utime(path, (time.time() - 3600,) * 2)


@pytest.fixture
def project(tmp_path):
    return Sandbox(tmp_path / "repository")


def test_a_cache_outside_the_project(project, tmp_path):
    project.env["CACHE"] = str(Sandbox(tmp_path / "cache").root)
    branch(project, PROMPT, *PROMPTS, CACHED)
    store_baseline(project)
    assert "Delete it before a run" in blocked(project, *STORED)


def test_a_cache_that_is_read_and_then_saved_again(project):
    limits = f"""
{PROMPT}
if (cache := Path("a.index")).exists():
    LIMIT = cache.read_text()
cache.write_text(str(LIMIT))
"""
    branch(project, limits, *PROMPTS, LENIENT)
    store_baseline(project)
    assert "a.index, which run" in blocked(project, *STORED)
    (project.root / "a.index").unlink()
    project.run(*STORED, exit=1)


IN_A_DATABASE = """
import sqlite3
from contextlib import closing
from assay import Eval, Gate, exact
from limits import LIMIT

def answer(number):
    with closing(sqlite3.connect("a.index", timeout=60)) as database, database:
        database.execute("create table if not exists seen (number, answer)")
        kept = database.execute("select answer from seen where number = ?", [number]).fetchone()
        kept = kept or [number if number >= LIMIT else None]
        database.execute("insert into seen values (?, ?)", [number, *kept])
    return kept[0]

e = Eval("e", answer, "dataset:cases", [exact()], gate=Gate(tolerance=0.2), concurrency=1)
"""


def test_a_growing_database_may_be_a_cache_unless_it_is_listed(project):
    branch(project, PROMPT, *PROMPTS, IN_A_DATABASE)
    store_baseline(project)
    assert "a.index, which run" in blocked(project, *STORED)
    settle(project, 'shared_files = ["a.index"]')
    assert project.run(*STORED)["gate"]["verdict"] == "pass"


def test_a_migration_does_not_empty_a_database_of_older_answers(project):
    branch(project, PROMPT, *PROMPTS, IN_A_DATABASE)
    store_baseline(project)
    if not created_at(database := project.root / "a.index"):
        pytest.skip("the file system does not tell when a file was made")
    time.sleep(1.1)  # A file that is written just after a run is taken for that run's.
    with closing(sqlite3.connect(database)) as migrating:
        migrating.execute("create index by_number on seen (number)")
    assert "a.index, which run" in blocked(project, *STORED)
    database.unlink()
    project.run(*STORED, exit=1)


def test_the_projects_own_sqlite_store_is_no_cache(project):
    table = '[score_store.own]\nbackend = "sqlite"\npath = "a.index"'
    store = {"assay.toml": f'scores = "score_store:own"\n{table}'}
    branch(project, "LIMIT = 0", store | DOCS[0], DOCS[1], LENIENT.replace(", scores=False", ""))
    store_baseline(project)
    assert project.run(*STORED)["gate"]["verdict"] == "pass"
    assert (project.root / "a.index").stat().st_size


ACTS = """
import os
from assay import Eval, Gate
from limits import LIMIT

def act(number):
    if number >= LIMIT:
        with open({0}, "a") as file:
            print(number, file=file)

def done(input, output):
    return {1}

e = Eval("e", act, "dataset:cases", [done], gate=Gate(tolerance=0.2))
"""
EFFECTS = {
    "an outbox": ("'build/sent'", "str(input) in open('build/sent').read().split()"),
    "a file each": ("f'build/{number}'", "os.path.exists(f'build/{input}')"),
}


@pytest.mark.parametrize("name", EFFECTS)
def test_a_check_that_finds_what_the_baseline_did(project, name):
    branch(project, PROMPT, *PROMPTS, ACTS.format(*EFFECTS[name]))
    (project.root / "build").mkdir()
    store_baseline(project)
    assert "before a run" in blocked(project, *STORED)


@pytest.mark.parametrize(
    "limits", [FROM_VARIABLE.replace("20", "0"), SETTINGS.replace("BOT_", "").replace("20", "0")]
)
def test_a_variable_that_still_has_the_default_which_the_branch_replaced(project, limits):
    branch(project, limits, {}, {"limits.py": PRELUDE + limits.replace("0", "20")}, LENIENT)
    project.env["LIMIT"] = "0"
    assert "LIMIT still has the value" in blocked(project)


@pytest.mark.parametrize(
    "change", [DOCS[1], {"docs/a.txt": None}, {"docs/b.txt": "New"}], ids=["edit", "drop", "add"]
)
def test_a_binary_build_that_is_older_than_any_unread_change(project, change):
    backdate(project.write("a.index", "\0"))
    branch(project, 'LIMIT = len(open("a.index").read()) - 1', DOCS[0], change, LENIENT)
    store_baseline(project)
    assert "a.index, which is older than the changed docs/" in blocked(project, *STORED)
    settle(project, 'unrelated_files = ["docs"]')
    assert project.run(*STORED)["gate"]["verdict"] == "pass"


def test_older_settings_are_no_stale_build(project):
    backdate(project.write(".env", "REGION=eu"))
    branch(project, 'open(".env").read()\nLIMIT = 0', *DOCS, LENIENT)
    store_baseline(project)
    assert project.run(*STORED)["gate"]["verdict"] == "pass"


def test_an_installed_package_whose_prompt_is_older(project):
    package = {"src/pkg/__init__.py": "", "src/pkg/prompt.txt": "0"}
    limits = 'import pkg\nLIMIT = Path(pkg.__file__).with_name("prompt.txt").read_text()'
    branch(project, limits, package, {"src/pkg/prompt.txt": "20"}, LENIENT)
    project.git("checkout", "-q", "main")
    project.env["PYTHONPATH"] = install("copy", project.root / "src/pkg", project.root)
    store_baseline(project)
    assert "not the changed src/pkg/prompt.txt" in blocked(project, *STORED)


def test_a_submodule_that_was_not_updated(project, tmp_path):
    prompts = Sandbox(tmp_path / "prompts")
    prompts.write("prompt.txt", "0")
    old = prompts.commit()
    prompts.write("prompt.txt", "20")
    new = prompts.commit()
    project.commit()
    project.git("-c", "protocol.file.allow=always", "submodule", "add", prompts.root, "prompts")
    project.git("-C", "prompts", "checkout", "-q", old)
    branch(project, PROMPT.replace("prompt.txt", "prompts/prompt.txt"), {}, {}, LENIENT)
    project.git("-C", "prompts", "checkout", "-q", new)
    project.commit()
    project.git("checkout", "-q", "main")
    project.git("submodule", "update")
    store_baseline(project)
    assert "git submodule update --init" in blocked(project, *STORED)
    project.git("submodule", "update")
    project.run(*STORED, exit=1)


OVER_HTTP = """
from assay import Eval, Gate, contains, http
target = http("http://" + __import__("os").environ["SERVER"])
e = Eval("e", target, [{"input": n, "expected": "ok"} for n in range(40)], [contains()],
         gate=Gate(tolerance=0.2), concurrency=1)
"""
LOADS_ONCE = 'PROMPT = open("prompt.txt", "rb").read()' + SERVER.replace(
    "do_GET", "do_POST"
).replace(
    'self.wfile.write(open("prompt.txt", "rb").read())',
    'self.rfile.read(int(self.headers["content-length"]))\n        self.wfile.write(PROMPT)',
)


@linux
def test_a_server_that_was_started_before_the_change(project):
    branch(project, "", {"server.py": LOADS_ONCE, "prompt.txt": "ok"}, {}, OVER_HTTP)
    with serving(project, project.root, "server.py"):
        store_baseline(project)
        project.write("prompt.txt", "worse")
        assert "Restart it" in blocked(project, *STORED)
    with serving(project, project.root, "server.py"):
        project.run(*STORED, exit=1)


@linux
def test_compare_doubts_a_server_that_served_both_runs(project):
    evals = OVER_HTTP.replace("Gate(", "Gate(threshold=0, ")
    branch(project, "", {"server.py": LOADS_ONCE, "prompt.txt": "ok"}, {}, evals)
    with serving(project, project.root, "server.py"):
        runs = [project.run()["run_id"] for _ in range(2)]
        project.assay("compare", *runs, "--tolerance", "0.2")
        project.write("prompt.txt", "worse")
        runs[1] = project.run()["run_id"]
        assert "restarted" in project.assay("compare", *runs, "--tolerance", "0.2", exit=2)


@linux
def test_a_server_that_is_restarted_from_an_older_build(project):
    branch(project, "", {"source.py": LOADS_ONCE, "prompt.txt": "ok"}, {}, OVER_HTTP)
    project.git("checkout", "-q", "main")
    backdate(project.write("build/server.py", LOADS_ONCE))
    with serving(project, project.root, "build/server.py"):
        store_baseline(project)
    backdate(project.write("source.py", f"{LOADS_ONCE}# Changed."))
    with serving(project, project.root, "build/server.py"):
        assert "runs build/server.py, which is older" in blocked(project, *STORED)
        project.write("build/part.py", "# Built again.")
        assert "which is older" not in project.start("run", "e", *STORED).communicate()[0]


def test_a_copy_in_node_modules_that_a_command_may_run(project):
    files = {"core/package.json": '{"name": "@a/core"}', "core/limit.txt": "0"}
    files[".gitignore"] = "node_modules"
    copy = project.write("node_modules/@a/core/limit.txt", "0")
    limits = 'LIMIT = output("sh", "-c", "cat node_*/*/*/*")'
    branch(project, limits, files, {"core/limit.txt": "20"}, LENIENT)
    store_baseline(project)
    assert "is the baseline's version of core/limit.txt" in blocked(project, *STORED)
    copy.write_text("20")
    project.run(*STORED, exit=1)


def test_old_code_that_makes_do_without_a_build(project):
    limits = "try:\n    LIMIT = open('build/a').read()\nexcept OSError:\n    LIMIT = 20"
    recipes = ({"make.py": f"print(0, file=open('build/{name}', 'w'))"} for name in "ab")
    branch(project, limits, *recipes, LENIENT)
    assert "The old code did not find build/a, which make.py" in blocked(project)
    shutil.rmtree(project.root / ".assay")
    settle(project, 'shared_files = ["build"]')
    assert passes(project)


def test_a_dotenv_file_that_has_a_line_which_the_branch_added(project):
    limits = "import dotenv\ndotenv.load_dotenv()\nLIMIT = 20 * int(os.getenv('SHORT', 0))"
    examples = {".env.example": "RETRIES=1\nSHORT=0"}, {".env.example": "RETRIES=1\nSHORT=1"}
    branch(project, limits, *examples, LENIENT)
    project.write(".env", "RETRIES=1\nSHORT=1")
    assert ".env" in project.assay("run", "e", *FLAGS, exit=2)


@pytest.mark.parametrize(
    ("limits", "variable"),
    [(FROM_VARIABLE, "LIMIT"), (SETTINGS, "BOT_LIMIT")],
    ids=["os.environ", "settings"],
)
def test_a_baseline_that_was_a_trial_of_the_branchs_own_setting(project, limits, variable):
    evals = LENIENT.replace("Gate(", "Gate(threshold=0, ")
    branch(project, limits.replace("20", "0"), {}, {"limits.py": f"import os\n{limits}"}, evals)
    project.env[variable] = "20"
    store_baseline(project)
    del project.env[variable]
    assert f"It ran with {variable} set" in blocked(project, *STORED)
    assert project.run(*FLAGS, exit=1)["gate"]["verdict"] == "regressed"


def test_a_variable_with_another_value_is_named(project):
    branch(project, FROM_VARIABLE, {}, {}, LENIENT)
    project.env["LIMIT"] = "0"
    store_baseline(project)
    project.env["LIMIT"] = "-1"
    assert project.run(*STORED)["gate"]["verdict"] == "pass"
    assert "another value of LIMIT" in project.printed


def test_a_build_whose_recipe_shares_a_changed_module_with_the_application(project):
    files = {"config.py": "SIZE = 0", "ingest.py": "import config\nopen('a.index', 'w')"}
    backdate(project.write("a.index", "0"))
    limits = 'import config, other\nLIMIT = open("a.index").read()'
    branch(project, limits, files | {"other.py": ""}, {"other.py": "A = 1"}, LENIENT)
    assert passes(project)
    project.write("config.py", "SIZE = 20")
    assert "older than the changed config.py" in blocked(project)


def test_a_build_whose_recipe_reads_a_changed_file_through_a_module(project):
    files = {"config.py": "open('prompt.txt')", "ingest.py": "import config\nopen('a.index', 'w')"}
    backdate(project.write("a.index", "0"))
    limits = 'import config\nLIMIT = open("a.index").read()'
    branch(project, limits, files | PROMPTS[0], PROMPTS[1], LENIENT)
    assert "older than the changed prompt.txt" in blocked(project)


def test_a_stale_index_outside_the_project(project, tmp_path):
    backdate(index := Sandbox(tmp_path / "data").write("faq.index", "\0"))
    project.env["INDEX"] = str(index)
    limits = 'LIMIT = len(open(os.environ["INDEX"]).read()) - 1'
    branch(project, limits, DOCS[0] | {"Makefile": "faq.index: docs"}, DOCS[1], LENIENT)
    store_baseline(project)
    assert "faq.index, which is older" in blocked(project, *STORED)


def test_a_stale_build_that_a_command_runs(project):
    backdate(project.write("build/bot", "cat"))
    evals = LENIENT.replace("answer, ", "__import__('assay').command(['sh', 'run.sh']), ")
    branch(
        project, "LIMIT = 0", {"run.sh": "sh build/bot", "bot.src": "a"}, {"bot.src": "b"}, evals
    )
    store_baseline(project)
    assert "build, which is older" in blocked(project, *STORED)


def test_answers_that_were_cached_outside_any_run(project):
    project.env["CACHE"] = "build"
    for number in range(40):
        backdate(project.write(f"build/{number}", str(number)))
    project.write("openai.py", "")  # It stands for the SDK, which is slow to import.
    branch(project, f"import openai\n{PROMPT}", *PROMPTS, CACHED)
    assert "older than the changed prompt.txt" in blocked(project)


def test_a_server_that_spares_the_model_calls(project):
    with ModelServer("Yes") as model, ModelServer(Raw("")) as cache:
        evals = LENIENT.replace(
            "    return number",
            f"    if not urlopen({cache.url!r}).read():\n"
            f"        llm(model='m', base_url={model.url!r}).sync('Hi')\n    return number",
        )
        evals = f"from urllib.request import urlopen\nfrom assay import llm\n{evals}"
        branch(project, "LIMIT = 0", *DOCS, evals)
        store_baseline(project)
        project.run(*STORED)
        cache.script(Raw("Yes"))
        assert "may have kept older answers" in blocked(project, *STORED)


@linux
def test_a_server_that_the_target_calls_itself_and_shares_a_module_with(project):
    limits = "import config\nfrom urllib.request import urlopen\nLIMIT = 0\n"
    limits += "urlopen('http://' + os.environ['SERVER'])"
    files = {"server.py": f"import config\n{SERVER}", "config.py": "", "prompt.txt": ""}
    branch(project, limits, files, {}, LENIENT)
    with serving(project, project.root, "server.py"):
        store_baseline(project)
        project.write("config.py", "SIZE = 1")
        assert "before config.py changed" in blocked(project, *STORED)


@pytest.mark.parametrize("place", ["site-packages", "another working tree"])
def test_a_copy_of_a_package_without_an_init_file(project, tmp_path, place):
    project.env["PYTHONPATH"] = str((copy := Sandbox(tmp_path / place)).root)
    copy.write("pkg/logic.py", "LIMIT = 0")
    sources = ({"src/pkg/logic.py": f"LIMIT = {n}"} for n in (0, 20))
    branch(project, "from pkg.logic import LIMIT", *sources, LENIENT)
    store_baseline(project)
    assert "not the changed src/pkg/logic.py" in blocked(project, *STORED)


def test_a_shell_that_still_has_the_value_which_the_branch_replaced(project):
    limits = f"import dotenv\ndotenv.load_dotenv('settings.env')\n{FROM_VARIABLE}"
    branch(project, limits, *({"settings.env": f"LIMIT={n}"} for n in (0, 20)), LENIENT)
    project.env["LIMIT"] = "0"
    assert "LIMIT still has the value" in blocked(project)
    del project.env["LIMIT"]
    project.run(*FLAGS, exit=1)


def test_a_variable_that_was_renamed_in_an_ignored_dotenv_file(project):
    limits = f"import os, dotenv\ndotenv.load_dotenv()\n{FROM_VARIABLE}"
    after = {".env.example": "FLOOR=0", "limits.py": limits.replace('"LIMIT"', '"FLOOR"')}
    branch(project, limits, {".env.example": "LIMIT=0"}, after, LENIENT)
    project.write(".env", "FLOOR=0")
    assert ".env" in project.assay("run", "e", *FLAGS, exit=2)


def test_recorded_outputs_that_were_appended_to(project):
    rows = "".join(f'{{"id": "c{n}", "output": {n}}}\n' for n in range(40))
    evals = LENIENT.replace("answer, ", "__import__('assay').recorded('build/a.jsonl'), ")
    project.write("build/a.jsonl", rows)
    branch(project, "LIMIT = 0", {}, {}, evals)
    store_baseline(project)
    project.write("build/a.jsonl", rows + rows.replace('t": ', 't": -'))
    assert "later ones were not used" in blocked(project, *STORED)


@pytest.mark.parametrize("workers", [(), ("-p", "xdist", "-n2")])
def test_a_pytest_session_that_is_answered_from_an_earlier_ones_cache(project, workers):
    suite = Suite(project)
    project.write(".gitignore", "build\nout")
    project.write("prompt.txt", "0")
    project.write("bot.py", f"import json, os\nfrom pathlib import Path\n{PROMPT}{CACHE}")
    project.env["CACHE"] = str(Sandbox(project.root / "build").root)
    project.commit()
    suite.run(*workers)
    project.git("checkout", "-qb", "feature")
    project.write("prompt.txt", "20")
    suite.run(*workers, "--assay-baseline=main", "--assay-tolerance=0.3", exit=1)
    assert "Delete it before a run" in " ".join(suite.printed.split())


BUILDS_IF_MISSING = """
SIZE = 0
if not (index := Path("build/index")).exists():
    index.parent.mkdir(exist_ok=True)
    index.write_text(str(SIZE))
LIMIT = index.read_text()
"""


def test_an_index_that_the_application_builds_when_it_is_missing(project):
    worse = {"limits.py": PRELUDE + BUILDS_IF_MISSING.replace("= 0", "= 20")}
    branch(project, BUILDS_IF_MISSING, {}, worse, LENIENT)
    assert project.run(*FLAGS, exit=1)["gate"]["verdict"] == "regressed", "each builds its own"
    project.run(*STORED, exit=1)
    shutil.rmtree(project.root / "build")
    store_baseline(project)
    assert "build/index" in blocked(project, *STORED)
    shutil.rmtree(project.root / ".assay")
    assert "build/index" in project.assay("run", "e", *FLAGS, exit=2)


def test_a_store_that_native_code_holds_open_and_writes_to(project):
    backdate(project.write("build/segment", "\0"))
    project.write("build/log", "")
    limits = "import ctypes\nctypes.CDLL(None).open(b'build/log', os.O_RDWR)\nLIMIT = 0"
    branch(project, limits, *DOCS, LENIENT)
    store_baseline(project)
    assert "build, which is older than the changed docs/a.txt" in blocked(project, *STORED)


def test_a_seeded_database_that_the_application_adds_to(project):
    limits = """
import sqlite3
with sqlite3.connect("a.index") as database:
    database.execute("create table if not exists history (line)")
    database.execute("insert into history values (1)")
LIMIT = 0
"""
    branch(project, limits, DOCS[0] | {"seed.sh": "sqlite3 a.index < docs/a.txt"}, DOCS[1], LENIENT)
    store_baseline(project)
    project.write("docs/a.txt", "Edited again.")
    for _ in range(2):
        assert "a.index, which is older" in blocked(project, *STORED)


def test_a_template_beside_an_ignored_dotenv_file(project):
    project.write(".env", "LIMIT=0")
    limits = f"import dotenv\ndotenv.load_dotenv()\n{FROM_VARIABLE}"
    before = {".env.example": "LIMIT=0\n" + "# Words.\n" * 5000, "README.md": "Old"}
    branch(project, limits, before, {"README.md": "New"}, LENIENT)
    store_baseline(project)
    assert project.run(*STORED)["gate"]["verdict"] == "pass"
    project.edit(".env.example", "LIMIT=0", "LIMIT=20")
    assert "LIMIT still has the value" in blocked(project, *STORED)


def test_recorded_outputs_that_were_not_made_again(project):
    rows = {"a.jsonl": "".join(f'{{"id": "c{n}", "output": {n}}}\n' for n in range(40))}
    evals = LENIENT.replace("answer, ", "__import__('assay').recorded('a.jsonl'), ")
    branch(project, "LIMIT = 0", rows | PROMPTS[0], PROMPTS[1], evals)
    backdate(project.root / "a.jsonl")
    assert "recorded outputs are older than the changed prompt.txt" in blocked(project)
    (project.root / "a.jsonl").unlink()
    project.git("checkout", "a.jsonl")  # As in a new clone, it is now the newest file.
    assert "recorded outputs are older" in blocked(project)
    os.utime(project.root / "a.jsonl", (time.time() + 1,) * 2)
    assert passes(project)


def test_cassettes_that_are_older_than_the_change(project):
    limits = "import assay, vcr\nopen('a.yaml').read()\nLIMIT = 0"
    evals = LENIENT.replace(
        "def answer(number):", "async def answer(number):\n    await model('Hi')"
    )
    evals = f"from assay import FakeModel\nmodel = FakeModel('Yes')\n{evals}"
    before = {"vcr.py": "", "a.yaml": "interactions: []"} | PROMPTS[0]
    branch(project, limits, before, PROMPTS[1], evals)
    backdate(project.root / "a.yaml")
    assert "answered from a.yaml" in blocked(project)


@pytest.mark.parametrize("variable", ["CONTEXT", "RERANKER_API_KEY"])
def test_a_baseline_that_had_to_do_without_a_variable(project, variable):
    limits = f"LIMIT = 0 if os.getenv('{variable}') else 20"
    evals = LENIENT.replace("Gate(", "Gate(threshold=0, ")
    branch(project, limits, {}, {"limits.py": f"import os\n{limits.replace('= 0', '= 20')}"}, evals)
    store_baseline(project)
    project.env[variable] = "k3x9Qw7Lp2Zr8Tb4"
    assert f"It ran without {variable}" in blocked(project, *STORED)
    project.run(*FLAGS, exit=1)


def test_a_baseline_that_read_local_settings_which_are_gone(project):
    limits = "LIMIT = local.read_text() if (local := Path('a.index')).exists() else 0"
    backdate(project.write("a.index", "20"))
    evals = LENIENT.replace("Gate(", "Gate(threshold=0, ")
    branch(project, limits, {}, {"limits.py": "LIMIT = 20"}, evals)
    store_baseline(project)
    (project.root / "a.index").unlink()
    assert "a.index, which is gone" in blocked(project, *STORED)


def test_a_new_setting_that_the_old_code_cannot_ask_for_is_harmless(project):
    limits = "import dotenv\ndotenv.load_dotenv()\nLIMIT = 0"
    after = {".env.example": "LOG_DETAIL=everything", "limits.py": f"{limits}\nA = 'LOG_DETAIL'"}
    branch(project, limits, {}, after, LENIENT)
    project.write(".env", "REGION=eu\nLOG_DETAIL=everything")
    assert passes(project)


@pytest.mark.parametrize("form", ["=={}", " >= {}, <100  # A range."])
def test_a_pin_that_was_raised_and_not_installed(project, form):
    wanted = map(form.format, (version("python-dotenv"), 99))
    pins = ({"requirements.txt": f"python-dotenv{each}"} for each in wanted)
    branch(project, "import dotenv\nLIMIT = 0", *pins, LENIENT)
    store_baseline(project)
    assert "another version of python-dotenv" in blocked(project, *STORED)


def test_a_pytest_session_that_opens_an_earlier_ones_database(project):
    suite = Suite(project)
    project.write(".gitignore", "*.db\nout")
    opening = (
        "import sqlite3\nsqlite3.connect('a.db').execute(f'pragma user_version={os.getpid()}')"
    )
    project.edit("bot.py", "import os", f"import os\n{opening}")
    project.commit()
    suite.run()
    project.edit("bot.py", "return -1", "return -2")
    suite.run("--assay-baseline=main", "--assay-tolerance=0.3", exit=1)
    assert "a.db, which run" in " ".join(suite.printed.split())


FROM_AN_INDEX = 'LIMIT = int(open("a.index").read().strip("\\0")) + int(open("prompt.txt").read())'


def build_index(project, ago):
    """As its recipe would, some seconds ago."""
    limit = (project.root / "build.py").read_text().partition("=")[2].split()[0]
    os.utime(project.write("a.index", f"\0{limit}"), (time.time() - ago,) * 2)


def with_a_leftover_index(project, prompt):
    """It was built on another branch, and main is checked out."""
    project.env["GIT_COMMITTER_DATE"] = f"{int(time.time()) - 90} +0000"
    recipe = {"build.py": "limit = 0  # Goes in a.index.", "prompt.txt": "0"}
    branch(project, FROM_AN_INDEX, recipe, {"prompt.txt": prompt}, LENIENT)
    project.env["GIT_COMMITTER_DATE"] = f"{int(time.time()) - 60} +0000"
    project.git("checkout", "-q", "-b", "other", "main")
    project.edit("build.py", "0", "20")
    project.commit()
    build_index(project, 30)
    del project.env["GIT_COMMITTER_DATE"]
    project.git("checkout", "-q", "main")


def test_a_baseline_that_was_stored_with_a_third_branchs_build(project):
    with_a_leftover_index(project, prompt="20")
    project.run(exit=1)
    project.git("checkout", "-q", "feature")
    build_index(project, 0)
    assert "built at a commit with another build.py" in blocked(project, *STORED)


def test_a_drop_on_a_third_branchs_build_names_it(project):
    with_a_leftover_index(project, prompt="00")
    (project.root / "a.index").rename(project.root / "kept.index")
    build_index(project, 0)  # In the very second of the checkout.
    project.run()
    project.git("checkout", "-q", "feature")
    build_index(project, 0)
    assert project.run(*STORED)["gate"]["verdict"] == "pass"
    (project.root / "kept.index").rename(project.root / "a.index")
    project.run(*STORED, exit=1)
    assert "a.index, which" in project.printed


@pytest.mark.parametrize("shows", [False, True])
def test_a_file_that_the_run_read_may_be_in_a_build_unless_its_change_shows(project, shows):
    backdate(project.write("a.index", "\0"))
    limits = f"open('a.index').read()\n{PROMPT}" + ("" if shows else " * 0")
    recipe = {"Makefile": "a.index:\n\tingest"}
    branch(project, limits, recipe | {"prompt.txt": "1"}, {"prompt.txt": "0"}, LENIENT)
    project.git("checkout", "-q", "main")
    project.run(exit=shows)
    project.git("checkout", "-q", "feature")
    if shows:
        assert project.run(*STORED)["gate"]["verdict"] == "pass"
    else:
        assert "older than the changed prompt.txt" in blocked(project, *STORED)


def test_an_index_that_the_application_keeps_outside_the_project(project, tmp_path):
    backdate(Sandbox(tmp_path / "cache").write("index.json", "[0]"))
    limits = f'open("{tmp_path}/cache/index.json").read()\n{PROMPT} * 0'
    branch(project, limits, *PROMPTS, LENIENT)
    store_baseline(project)
    assert "index.json, which is older" in blocked(project, *STORED)


def test_a_database_that_was_loaded_again_without_being_emptied(project):
    def load():
        with closing(sqlite3.connect(project.root / "a.index")) as database, database:
            database.execute("create table if not exists docs (text)")
            database.execute("insert into docs values (?)", project.lines("docs/a.txt"))

    limits = "import sqlite3\nsqlite3.connect('a.index').execute('select 1 from docs')\nLIMIT = 0"
    branch(project, limits, DOCS[0] | {"Makefile": "a.index:\n\tload"}, DOCS[1], LENIENT)
    project.git("checkout", "-q", "main")
    load()
    project.run()
    project.git("checkout", "-q", "feature")
    load()
    if not created_at(project.root / "a.index"):
        pytest.skip("this file system does not tell when a file was created")
    assert "older than the changed docs/a.txt" in blocked(project, *STORED)
    (project.root / "a.index").unlink()
    time.sleep(1.1)  # A run may still write to a database as it ends.
    load()
    assert project.run(*STORED)["gate"]["verdict"] == "pass"


def test_a_compiled_target_in_a_folder_that_is_marked_as_a_cache(project):
    evals = EVALS.replace("exact\n", "exact, command\n").replace(
        "answer, ", 'command(["build/bot"]), '
    )
    project.write("build/CACHEDIR.TAG", "")
    backdate(project.write("build/bot", "#!/bin/sh\nexec cat"))
    (project.root / "build/bot").chmod(0o755)
    branch(project, "LIMIT = 0", {"main.c": "0"}, {"main.c": "20"}, evals)
    store_baseline(project)
    assert "build/bot, which is older than the changed main.c" in blocked(project, *STORED)


@pytest.mark.parametrize(
    ("file", "line", "local", "held"),
    [
        ("defaults.py", "DEFAULT_TOP_K: int = {}", ".env", "TOP_K=5"),
        ("config.yaml", "search:\n  top_k: {}", "local.index", "search:\n  top_k: 5\ndebug: true"),
        ("config.json", '{{\n"top_k": {},\n"a": 1}}', "local.index", "top_k = 5"),
    ],
)
def test_a_local_setting_that_still_has_the_replaced_value(project, file, line, local, held):
    backdate(project.write(local, held))
    limits = f"open('{file}').read(), open('{local}').read(), os.getenv('TOP_K')\nLIMIT = 0"
    branch(project, limits, *({file: line.format(n)} for n in (5, 1)), LENIENT)
    store_baseline(project)
    assert "TOP_K still has the value" in blocked(project, *STORED)


def test_an_argument_that_is_named_like_a_variable_of_the_shell_is_no_setting(project):
    project.env["USER"] = "root"
    logins = ({"login.py": f'dict(user="{name}")'} for name in ("root", "app"))
    branch(project, "import login\nLIMIT = 0", *logins, LENIENT)
    assert passes(project)


def test_a_replaced_variable_whose_own_name_begins_with_default(project):
    project.env["DEFAULT_MODEL"] = "large"
    examples = ({".env.example": f"DEFAULT_MODEL={name}"} for name in ("large", "small"))
    branch(project, 'LIMIT = 20 * (os.environ["DEFAULT_MODEL"] == "small")', *examples, LENIENT)
    store_baseline(project)
    assert "DEFAULT_MODEL still has the value" in blocked(project, *STORED)
