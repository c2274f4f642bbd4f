"""A change that reaches both sides, through something that they share, does not end green."""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from importlib.metadata import version

import pytest

from tests.baselines.test_hidden_changes import LENIENT, SERVER, branch
from tests.baselines.test_layouts import FLAGS, IMPORTS, install
from tests.support.model_server import ModelServer
from tests.support.projects import Sandbox

linux = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux shows who listens.")
OLD_DOC, NEW_DOC = "Refunds take five working days.", "Nobody knows how long refunds take."
DOCS = {"docs/a.txt": OLD_DOC}, {"docs/a.txt": NEW_DOC}
PROMPT = 'LIMIT = int(open("prompt.txt").read())'


@pytest.fixture
def project(tmp_path):
    return Sandbox(tmp_path / "home" / "repository")


@pytest.fixture
def outside(tmp_path):
    return Sandbox(tmp_path / "outside")


def blocked(project, *flags):
    """The reasons of a run that is inconclusive, and exits 2."""
    gate = project.run(*(flags or FLAGS), exit=2)["gate"]
    assert gate["verdict"] == "inconclusive"
    return " ".join(gate["reasons"])


def settle(project, settings):
    project.write("assay.toml", settings)
    project.git("add", "assay.toml")


def passes(project):
    return project.run(*FLAGS)["gate"]["verdict"] == "pass"


@pytest.mark.parametrize(
    "reading",
    [
        'len(open(os.environ["INDEX"]).read())',
        'int(output("sh", "-c", "wc -c < $INDEX"))',
        'int(output("wc", "-c", "<INDEX>").split()[0])',
    ],
    ids=["opened", "through a variable", "as an argument"],
)
def test_an_index_outside_the_repository(project, outside, reading):
    project.env["INDEX"] = index = str(outside.root / "index")
    branch(project, f"LIMIT = {reading.replace('<INDEX>', index)}", *DOCS, LENIENT)
    outside.write("index", "\0" * 20)
    assert "built from this branch's docs/a.txt" in project.assay("run", "e", *FLAGS, exit=2)
    settle(project, f"shared_files = [{str(outside.root)!r}]")
    assert passes(project)


CACHE = """
cache = Path(os.environ["CACHE"])
def answer(number):
    if not (entry := cache / str(number)).exists():
        entry.write_text(json.dumps(number if number >= LIMIT else None))
    return json.loads(entry.read_text())
"""
CACHED = f"import json, os\nfrom pathlib import Path\n{LENIENT.partition('def ')[0]}{CACHE}\n"
CACHED += LENIENT.splitlines()[-1]


def test_a_cache_outside_the_repository(project, outside):
    project.env["CACHE"] = str(outside.root)
    branch(project, PROMPT, {"prompt.txt": "0"}, {"prompt.txt": "20"}, CACHED)
    assert "outside the repository" in project.assay("run", "e", *FLAGS, exit=2)


def test_an_index_that_both_sides_build_in_one_place(project, outside):
    limits = f"INDEX = Path({str(outside.root)!r}, 'index')\n"
    limits += "INDEX.write_text(open('prompt.txt').read())\n"
    limits += "class Limit:\n    def __int__(self):\n        return int(INDEX.read_text())\n"
    branch(project, f"{limits}LIMIT = Limit()", {"prompt.txt": "0"}, {"prompt.txt": "20"})
    assert "outside the repository" in project.assay("run", "e", *FLAGS, exit=2)


def test_logs_temporary_files_and_older_data_outside_are_harmless(project, outside):
    os.utime(outside.write("weights", "\0" * 20), (time.time() - 3600,) * 2)
    limits = f"""
import tempfile
out = Path({str(outside.root)!r})
LIMIT = len((out / "weights").read_bytes()) - 20
print("started", file=open(os.environ["LOG"], "a"))
with tempfile.NamedTemporaryFile("w", dir=out, delete=False) as file:
    file.write("scratch")
open(file.name).read()
"""
    project.env["LOG"] = str(outside.root / "log")
    branch(project, limits, {"README.md": "Old"}, {"README.md": "New"}, LENIENT)
    assert passes(project)


def test_a_cache_that_an_earlier_run_left_in_the_project(project):
    project.env["CACHE"] = "build"
    branch(project, PROMPT, {"prompt.txt": "0"}, {"prompt.txt": "20"}, CACHED)
    (project.root / "build").mkdir()
    project.git("checkout", "-q", "main")
    project.run()
    project.git("checkout", "-q", "feature")
    assert "Delete it before a run" in blocked(project)
    shutil.rmtree(project.root / "build")
    (project.root / "build").mkdir()
    assert project.run(*FLAGS, exit=1)["gate"]["verdict"] == "regressed"


def test_a_cache_that_spares_every_model_call_blocks_the_run(project):
    project.env["CACHE"] = "build"
    with ModelServer("Yes") as server:
        asks = f"assay.llm(model='m', base_url={server.url!r}).sync('Hi')\n        "
        evals = "import assay\n" + CACHED.replace("entry.write_text", f"{asks}entry.write_text")
        branch(project, PROMPT, {"prompt.txt": "0"}, {"prompt.txt": "20"}, evals)
        (project.root / "build").mkdir()
        project.git("checkout", "-q", "main")
        project.run()
        project.git("checkout", "-q", "feature")
        assert "build/0" in blocked(project, "--baseline", "main")


def test_a_build_that_is_older_than_the_change_to_its_source(project):
    limits = 'LIMIT = 20 * ("refunds take." in open("build/index").read())'
    os.utime(project.write("build/index", json.dumps([OLD_DOC])), (time.time() - 3600,) * 2)
    branch(project, limits, *DOCS, LENIENT)
    assert "never read the changed docs/a.txt" in blocked(project)
    assert "docs/a.txt" in blocked(project, "--baseline", "main"), "the baseline keeps its doubt"


def test_a_stored_baseline_and_a_build_that_the_branch_did_not_renew(project):
    limits = 'LIMIT = 20 * ("refunds take." in open("build/index").read())'
    os.utime(project.write("build/index", json.dumps([OLD_DOC])), (time.time() - 3600,) * 2)
    branch(project, limits, *DOCS, LENIENT)
    project.git("checkout", "-q", "main")
    project.run()
    project.git("checkout", "-q", "feature")
    assert "older than the changed docs/a.txt" in blocked(project, "--baseline", "main")
    project.write("build/index", json.dumps([NEW_DOC]))
    project.run("--baseline", "main", exit=1)


def test_a_baseline_that_was_stored_with_the_branchs_build_in_place(project):
    project.env["GIT_COMMITTER_DATE"] = f"{int(time.time()) - 60} +0000"
    branch(project, 'LIMIT = len(open("build/index").read())', *DOCS, LENIENT)
    os.utime(project.write("build/index", "\0" * 20), (time.time() - 30,) * 2)
    del project.env["GIT_COMMITTER_DATE"]
    project.git("checkout", "-q", "main")
    project.run(exit=1)
    project.git("checkout", "-q", "feature")
    assert "while this branch was checked out" in blocked(project, "--baseline", "main")


def test_a_build_whose_source_was_edited_again_and_never_committed(project):
    project.env["GIT_COMMITTER_DATE"] = f"{int(time.time()) - 60} +0000"
    branch(project, 'LIMIT = len(open("a.index").read())', DOCS[0], {}, LENIENT)
    project.git("reset", "-q", "--hard", "main")
    os.utime(project.write("a.index", "\0" * 20), (time.time() - 30,) * 2)
    project.write("docs/a.txt", NEW_DOC)
    assert "a.index" in blocked(project)
    settle(project, 'unrelated_files = ["docs"]')
    assert passes(project)


def test_a_build_that_is_unpacked_with_its_old_time(project):
    project.env["GIT_COMMITTER_DATE"] = f"{int(time.time()) - 60} +0000"
    pointers = {"index.version": "1"}, {"index.version": "2"}
    branch(project, 'LIMIT = len(open("build/index").read())', *pointers, LENIENT)
    os.utime(project.write("build/index", "\0" * 20), (0, 0))
    assert "index.version" in blocked(project)


def test_data_that_was_made_before_the_branch_and_its_pointer(project):
    project.env["GIT_COMMITTER_DATE"] = f"{int(time.time()) - 60} +0000"
    os.utime(project.write("a.index", "20"), (time.time() - 30,) * 2)
    pointers = ({"a.pointer": f"{n} a.index"} for n in "xy")
    branch(project, 'LIMIT = open("a.index").read()', *pointers, LENIENT)
    assert "a.pointer" in blocked(project)


def test_unrelated_files_are_the_source_of_no_build(project):
    settings = {"assay.toml": 'unrelated_files = ["*.md"]', "README.md": "Old"}
    branch(project, 'LIMIT = open("build/a.json").read()', settings, {"README.md": "New"}, LENIENT)
    project.write("build/a.json", "0")
    assert passes(project)


FROM_VARIABLE = 'LIMIT = os.environ.get("LIMIT", 20)'
SETTINGS = """
from pydantic_settings import BaseSettings
class Settings(BaseSettings, env_prefix="BOT_"):
    limit: int = 20
LIMIT = Settings().limit
"""
VARIABLES = {
    "removed": (FROM_VARIABLE, "export LIMIT=0\nassay run", "assay run", {}),
    "removed, from settings": (SETTINGS, "env:\n  BOT_LIMIT: 0", "env: {}", {}),
    "inline": (FROM_VARIABLE, "A=1 LIMIT=0 assay run", "A=1 LIMIT=20 assay run", {"LIMIT": "20"}),
    "expanded": (FROM_VARIABLE, "env LIMIT=0 run", "env LIMIT=$OTHER run", {"LIMIT": "20"}),
    "rendered, for settings": (SETTINGS, "floor: 0", "floor: 20", {"BOT_LIMIT": "20"}),
    "a whole file": (FROM_VARIABLE, "20\n# Be kind", "20\n", {"LIMIT": "20"}),
    "rendered": (FROM_VARIABLE, "floor: 0", "floor: 20", {"LIMIT": "20"}),
}


@pytest.mark.parametrize("name", VARIABLES)
def test_a_variable_that_the_branch_changed_for_both_sides(project, name):
    limits, before, after, variables = VARIABLES[name]
    branch(project, limits, {"job.yml": before}, {"job.yml": after}, LENIENT)
    project.env |= variables
    assert "LIMIT, which this branch's job.yml" in blocked(project)


def test_settings_that_are_set_only_under_their_new_prefix(project):
    limits = """
from pydantic_settings import BaseSettings

class Settings(BaseSettings, env_prefix="{}"):
    lowest: int = 20

LIMIT = Settings().lowest
"""
    branch(project, limits.format("app_"), {}, {"limits.py": limits.format("bot_")}, LENIENT)
    project.env["BOT_LOWEST"] = "20"
    assert "APP_LOWEST, which is not set" in blocked(project)
    project.env["APP_LOWEST"] = "0"
    project.run(*FLAGS, exit=1)


def test_a_variable_that_is_set_only_under_its_new_name(project):
    limits = 'import os\nLIMIT = os.getenv("{}", 20)'
    branch(project, limits.format("LOWEST"), {}, {"limits.py": limits.format("FLOOR")}, LENIENT)
    project.env["FLOOR"] = "20"
    assert "renamed it to FLOOR" in blocked(project)
    project.env["LOWEST"] = "0"
    project.run(*FLAGS, exit=1)


def test_an_ignored_dotenv_file_that_is_rendered_from_a_changed_one(project):
    limits = f"import dotenv\ndotenv.load_dotenv()\n{FROM_VARIABLE}"
    change = {"job.yml": "floor: 20 # Lower at last"}
    branch(project, limits, {"job.yml": "floor: 0"}, change, LENIENT)
    project.write(".env", "LIMIT=20\nREGION=eu")
    assert ".env, which may have been built" in blocked(project)


def test_changes_to_tests_prose_and_other_variables_are_harmless(project):
    before = {"job.yml": "env LIMIT=0 A=1 run", "test_a.py": "LIMIT = 1", "README.md": "LIMIT=3"}
    after = {"job.yml": "env LIMIT=0 B=2 run", "test_a.py": "LIMIT = 2", "README.md": "LIMIT=0"}
    branch(project, FROM_VARIABLE, before, after, LENIENT)
    project.env |= {"LIMIT": "0", "B": "2"}
    assert passes(project)


PINS = {
    "requirements.txt": "python-dotenv=={}",
    "requirements/base.txt": "Python_Dotenv>={}  # Settings",
    "pyproject.toml": '[project]\ndependencies = ["click", "python-dotenv[cli]>={}"]',
    "uv.lock": '[[package]]\nname = "python-dotenv"\nversion = "{}"',
    "Pipfile.lock": '{{"default": {{"python-dotenv": {{"version": "=={}"}}}}}}',
    "requirements-fork.txt": "python-dotenv @ file:///wheels/{}",
    "Dockerfile": "RUN pip install python-dotenv=={}",
}


@pytest.mark.parametrize("file", PINS)
def test_a_package_that_the_branch_upgraded(project, file):
    before, after = ({file: PINS[file].format(v)} for v in (0.1, version("python-dotenv")))
    limits = "import dotenv\nLIMIT = 0\nfor file in HERE.glob('*.toml'): file.read_text()"
    branch(project, limits, before, after, LENIENT)
    assert "this branch's python-dotenv" in blocked(project)


def test_a_package_that_pins_an_imported_one(project, outside):
    site = Sandbox(outside.root / "site-packages")
    site.write(
        "suite-2.dist-info/METADATA", "Name: suite\nVersion: 2\nRequires-Dist: python-dotenv<9"
    )
    project.env["PYTHONPATH"] = str(site.root)
    pins = ({"requirements.txt": f"suite=={n}"} for n in (1, 2))
    branch(project, "import dotenv\nLIMIT = 0", *pins, LENIENT)
    assert "this branch's suite" in blocked(project)


def test_a_package_that_is_required_by_its_address_alone(project, outside):
    site = Sandbox(outside.root / "site-packages")
    site.write("chunker.py", "")
    site.write("chunker-2.dist-info/METADATA", "Name: chunker\nVersion: 2")
    site.write("chunker-2.dist-info/top_level.txt", "chunker")
    site.write("chunker-2.dist-info/direct_url.json", '{"url": "file:///tools.git"}')
    project.env["PYTHONPATH"] = str(site.root)
    pins = ({"requirements.txt": f"git+file:///tools@v{n}"} for n in (1, 2))
    branch(project, "import chunker\nLIMIT = 0", *pins, LENIENT)
    assert "this branch's chunker" in blocked(project)


@pytest.mark.parametrize("name", ["python_dotenv-{}-py3-none-any.whl", "python-dotenv-{}.tar.gz"])
def test_a_package_that_the_repository_keeps_as_an_archive(project, name):
    old, new = (f"vendor/{name.format(n)}" for n in ("1.0", "1.1"))
    branch(project, "import dotenv\nLIMIT = 0", {old: "a"}, {old: None, new: "b"}, LENIENT)
    assert "this branch's python-dotenv" in blocked(project)


def test_a_package_that_the_branch_dropped(project):
    pins = {"requirements.txt": "reranker\nclick"}, {"requirements.txt": "click"}
    branch(project, "LIMIT = 0", *pins, LENIENT)
    assert "removal of reranker" in blocked(project)


def test_a_package_that_the_old_code_does_not_import_does_not_block(project):
    pins = ({"requirements.txt": f"python-dotenv=={n}\nlinter=={n}"} for n in (1, 2))
    branch(project, 'LIMIT = output("echo", "0")', *pins, LENIENT)
    assert project.run(*FLAGS)["gate"]["verdict"] == "inconclusive"


PACKAGE = {"src/pkg/__init__.py": "", "src/pkg/logic.py": "LIMIT = 0"}
WORSE = {"src/pkg/logic.py": "LIMIT = 20"}


@pytest.mark.parametrize("installed", ["LIMIT = 20", "LIMIT = 0", "LIMIT = 0 # A release"])
def test_a_wheel_of_the_repository_that_does_not_say_where_it_came_from(project, installed):
    branch(project, IMPORTS, PACKAGE, WORSE)
    site = install("copy", project.root / "src/pkg", project.root)
    Sandbox(site).write("pkg/logic.py", installed)
    (Sandbox(site).root / "pkg-1.dist-info/direct_url.json").unlink()
    project.env["PYTHONPATH"] = site
    assert "a copy of src/pkg/logic.py" in project.assay("run", "e", *FLAGS, exit=2)


def test_an_installed_copy_that_is_older_than_the_branch(project):
    branch(project, IMPORTS, PACKAGE, WORSE, LENIENT)
    project.git("checkout", "-q", "main")
    project.env["PYTHONPATH"] = install("copy", project.root / "src/pkg", project.root)
    project.git("checkout", "-q", "feature")
    assert "not the changed src/pkg/logic.py" in blocked(project)


def test_a_subpackage_may_have_the_name_of_an_installed_package(project):
    before = {"app/__init__.py": "", "app/dotenv/__init__.py": "A = 1"}
    branch(
        project, "import dotenv\nLIMIT = 0", before, {"app/dotenv/__init__.py": "A = 2"}, LENIENT
    )
    assert passes(project)


def test_an_environment_that_imports_from_another_working_tree(project):
    branch(project, IMPORTS, PACKAGE, WORSE)
    project.git("worktree", "add", "-q", other := project.root.with_name("other"), "main")
    os.utime(Sandbox(other).write("src/pkg/logic.py", "LIMIT = 0 # Elsewhere"), (0, 0))
    project.env["PYTHONPATH"] = str(other / "src")
    assert "a copy of src/pkg/logic.py" in project.assay("run", "e", *FLAGS, exit=2)


def test_the_old_code_finds_settings_in_any_folder_above(tmp_path):
    project = Sandbox(tmp_path / "clone" / ".worktrees" / "feature")
    os.utime(Sandbox(tmp_path / "clone").write(".env", "PENALTY=0"), (0, 0))
    limits = f'import dotenv\ndotenv.load_dotenv()\n{PROMPT} + int(os.getenv("PENALTY", 30))'
    branch(project, limits, {"prompt.txt": "0"}, {"prompt.txt": "20"})
    assert project.run(*FLAGS, exit=1)["comparison"]["metrics"]["pass"]["diff"] == -0.5


def test_a_copy_of_the_repositorys_own_package_in_node_modules(project):
    before = {"lib/package.json": '{"name": "@a/lib"}', "lib/a.js": "0", ".gitignore": "node_*"}
    limits = 'LIMIT = output("sh", "-c", "cat node_modules/*/lib/a.js")'
    branch(project, limits, before, {"lib/a.js": "20"})
    shutil.copytree(project.root / "lib", project.root / "node_modules/@a/lib")
    assert "built from" in project.assay("run", "e", *FLAGS, exit=2)


# As gRPC, uvloop and database drivers do, this connects with no event in Python.
NATIVE = """
import ctypes, socket, struct
libc = ctypes.CDLL(None)
port = int(os.environ["SERVER"].rpartition(":")[2].partition("/")[0])
address = struct.pack("=H", socket.AF_INET) + struct.pack("!H4B8x", port, 127, 0, 0, 1)
libc.connect(file := libc.socket(socket.AF_INET, socket.SOCK_STREAM, 0), address, 16)
os.write(file, b"GET / HTTP/1.0\\r\\n\\r\\n")
LIMIT = b"".join(iter(lambda: os.read(file, 999), b"")).split()[-1]
"""
CLIENT = """
exec 3<>/dev/tcp/127.0.0.1/${SERVER##*:}
printf 'GET / HTTP/1.0\\r\\n\\r\\n' >&3
tail -n1 <&3
"""


@contextmanager
def serving(project, folder, script):
    command = [sys.executable, script]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE) as server:
        try:
            project.env["SERVER"] = f"127.0.0.1:{int(server.stdout.readline())}"
            yield project.env["SERVER"].partition(":")[2]
        finally:
            server.kill()


@linux
@pytest.mark.parametrize(
    "limits",
    [NATIVE, f"{NATIVE}os.close(file)", 'LIMIT = output("bash", "client.sh")'],
    ids=["kept open", "closed", "another program"],
)
def test_the_branchs_server_is_called_where_python_does_not_see(project, limits):
    files = {"server.py": SERVER, "prompt.txt": "0", "client.sh": CLIENT}
    branch(project, limits, files, {"prompt.txt": "20"})
    with serving(project, project.root, "server.py") as port:
        assert f":{port}" in project.assay("run", "e", *FLAGS, exit=2)


@linux
def test_a_listed_database_that_the_branch_may_have_filled(project, outside):
    branch(project, NATIVE, *DOCS, LENIENT)
    outside.write("prompt.txt", "20")
    with serving(project, outside.root, outside.write("database.py", SERVER)) as port:
        assert "shared_services" in project.assay("run", "e", *FLAGS, exit=2)
        settle(project, listed := f'shared_services = ["localhost:{port}"]')
        assert "never read the changed docs/a.txt" in blocked(project)
        settle(project, f'{listed}\nunrelated_files = ["docs/*.txt"]')
        assert passes(project)


@linux
def test_a_server_of_the_project_that_is_not_called_is_harmless(project):
    files = {"server.py": SERVER, "README.md": "Old"}
    branch(project, 'LIMIT = output("echo", "0")', files, {"README.md": "New"}, LENIENT)
    with serving(project, project.root, "server.py"):
        assert passes(project)
