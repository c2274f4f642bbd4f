"""In each layout, a branch that is really worse is found to be, or its baseline is refused.

The application's `limits.py` finds a LIMIT below which it answers wrongly. The branch raises it.
"""

import json
import shutil
import subprocess
import sys
from dataclasses import dataclass, field

import pytest

from tests.support.model_server import ModelServer, Raw
from tests.support.projects import Sandbox, finish, numbered

EVALS = """
from assay import Eval, Gate, exact
from limits import LIMIT

def answer(number):
    return number if number >= int(LIMIT) else None

e = Eval("e", answer, "dataset:cases", [exact()], gate=Gate(tolerance=0.03), scores=False)
"""
PRELUDE = """
import importlib.util, os, subprocess, sys
from pathlib import Path
HERE = Path(__file__).parent
def output(*words, **options):
    return subprocess.check_output(words, text=True, **options)
"""
HOOK = """
import importlib.util, sys

class Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if name == "pkg":
            return importlib.util.spec_from_file_location(name, {init!r})

sys.meta_path.append(Finder)
"""
FLAGS = ("--baseline", "main", "--run-baseline")
READS = 'LIMIT = (HERE / "prompt.txt").read_text()'
IMPORTS = "from pkg.logic import LIMIT"
STARTS = f'LIMIT = output(sys.executable, "-c", "{IMPORTS}; print(LIMIT)")'
PROMPT = {"prompt.txt": "<N>"}
CALLS = 'import urllib.request\nLIMIT = urllib.request.urlopen("<URL>/limit").read()'


@dataclass
class Layout:
    """In any text, <N> is the limit, <ROOT> the repository, and <URL> a server that tells it."""

    limits: str
    files: dict = field(default_factory=lambda: PROMPT)
    ignored: dict = field(default_factory=dict)
    untracked: dict = field(default_factory=dict)
    links: dict = field(default_factory=dict)
    env: dict = field(default_factory=dict)
    install: str | None = None
    submodule: str | None = None
    folder: str = "."
    script: str | None = None
    refusal: str | None = None


def package(home, limits=IMPORTS, **options):
    files = {f"{home}/__init__.py": "", f"{home}/logic.py": "LIMIT = <N>"}
    return Layout(limits, files, **options)


SETTINGS = """
from pydantic_settings import BaseSettings
class Settings(BaseSettings, env_file=(".env", ".env.local")):
    limit: int
    region: str
LIMIT = Settings().limit
"""
OPENAI = """
from openai import OpenAI
asked = [{"role": "user", "content": (HERE / "prompt.txt").read_text()}]
reply = OpenAI(base_url="<URL>/v1", api_key="unused").chat.completions.create(
    model="m", messages=asked
)
LIMIT = reply.choices[0].message.content
"""
OWN_SERVER = """
import http.server, threading, urllib.request
server = http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=server.serve_forever, daemon=True).start()
LIMIT = urllib.request.urlopen(f"http://127.0.0.1:{server.server_port}/prompt.txt").read()
"""
BY_LOCATION = """
spec = importlib.util.spec_from_file_location("logic", "<ROOT>/pkg/logic.py")
spec.loader.exec_module(logic := importlib.util.module_from_spec(spec))
LIMIT = logic.LIMIT
"""
CACHED = """
cache = Path("<ROOT>/cache/limit")
cache.write_text((HERE / "prompt.txt").read_text())
LIMIT = cache.read_text()
"""
RUNS = """
import assay, evals
try:
    raise SystemExit(evals.e.run_sync(run_baseline=True).gate.exit_code)
except assay.AssayError as error:
    print(error)
    raise SystemExit(error.exit_code)
"""
OWN_ROOT = """
os.environ.setdefault("APP_ROOT", str(HERE))
LIMIT = Path(os.environ["APP_ROOT"], "prompt.txt").read_text()
"""
DOTENV = 'import dotenv\ndotenv.load_dotenv()\nLIMIT = os.environ.get("LIMIT", 0)'
FROM_VARIABLE = 'LIMIT = os.environ.get("LIMIT", 0)'

LAYOUTS = {
    "prompt file": Layout(READS),
    "src layout": package("src/pkg", env={"PYTHONPATH": "<ROOT>/src"}),
    "editable install": package("src/pkg", install="path file"),
    "editable install, in a subprocess": package("src/pkg", STARTS, install="path file"),
    "import hook": package("lib/code", install="import hook"),
    "import hook, in a subprocess": package("lib/code", STARTS, install="import hook"),
    "installed copy": package("src/pkg", install="copy"),
    "installed copy, in a subprocess": package("python/pkg", STARTS, install="copy"),
    "monorepo": package("libs/pkg", f'sys.path.append("../../libs")\n{IMPORTS}', folder="apps/a"),
    "absolute import path": package("libs/pkg", f'sys.path.insert(0, "<ROOT>/libs")\n{IMPORTS}'),
    "namespace package": Layout(
        IMPORTS,
        {"a/pkg/other.py": "", "b/pkg/logic.py": "LIMIT = <N>"},
        env={"PYTHONPATH": "<ROOT>/a:<ROOT>/b"},
    ),
    "own root in a variable": Layout(OWN_ROOT),
    "default in a variable": Layout('LIMIT = os.environ.setdefault("LIMIT", str(<N>))', {}),
    "tracked dotenv": Layout(DOTENV, {".env": "LIMIT = <N>"}),
    "dotenv, from a script": Layout(DOTENV, {".env": "LIMIT=<N>"}, script=f"import limits\n{RUNS}"),
    "pydantic-settings": Layout(SETTINGS, {".env": "LIMIT=<N>"}, {".env.local": "REGION=eu"}),
    "ignored config": Layout(f"import local\n{READS}", ignored={"local.py": "REGION = 'eu'"}),
    "absolute path": Layout('LIMIT = open("<ROOT>/prompt.txt").read()'),
    "absolute glob": Layout(
        'LIMIT = max(int(p.stem) for p in Path("<ROOT>/limits.d").glob("*.txt"))',
        {"limits.d/<N>.txt": ""},
    ),
    "absolute folder in a variable": Layout(
        'LIMIT = output("sh", "-c", "cat $PROMPT_DIR/prompt.txt")', env={"PROMPT_DIR": "<ROOT>"}
    ),
    "absolute link": Layout('LIMIT = output("cat", "now")', links={"now": "<ROOT>/prompt.txt"}),
    "link from outside": Layout(
        'LIMIT = open("<ROOT>/../current/prompt.txt").read()', links={"../current": "<ROOT>"}
    ),
    "folder beside the repository": Layout(
        f'open("../data/a").close()\n{READS}', {**PROMPT, "../data/a": ""}
    ),
    "submodule": Layout('LIMIT = open("vendor/prompt.txt").read()', {}, submodule="vendor"),
    "file generated at the start": Layout(CACHED, ignored={"cache/limit": "<N>"}),
    "absolute path in a subprocess": Layout(
        'LIMIT = output(sys.executable, "tool.py")',
        {**PROMPT, "tool.py": 'print(open("<ROOT>/prompt.txt").read())'},
    ),
    "a model on loopback": Layout(OPENAI),
    "its own server": Layout(OWN_SERVER),
    "a shared service": Layout(
        f"{CALLS}\n{READS}", {**PROMPT, "assay.toml": 'shared_services = ["localhost"]'}
    ),
    "generated file": Layout(
        'LIMIT = open("build/limit").read()', ignored={"build/limit": "<N>"}, refusal="built from"
    ),
    "generated index": Layout(
        'LIMIT = len(open("index").read()) * 10', ignored={"index": "\0\0"}, refusal="built from"
    ),
    "untracked config": Layout(
        f'os.path.exists("local.ini")\n{READS}', untracked={"local.ini": ""}, refusal="local.ini"
    ),
    "module by its location": package("pkg", BY_LOCATION, refusal="pkg/logic.py"),
    "isolated Python": package(
        "pkg", f'output(sys.executable, "-I", "-c", "")\n{IMPORTS}', refusal="-I"
    ),
    "Python with no environment": package(
        "pkg", f'output(sys.executable, "-c", "", env={{}})\n{IMPORTS}', refusal="PYTHONPATH"
    ),
    "program given the branch": Layout(
        'LIMIT = output("cat", "<ROOT>/prompt.txt")', refusal="started cat"
    ),
    "script that names the branch": Layout(
        'LIMIT = output("sh", "tool.sh")',
        {**PROMPT, "tool.sh": "cat <ROOT>/prompt.txt"},
        refusal="started sh",
    ),
    "shared application server": Layout(CALLS, refusal="shared_services"),
    "dotenv loaded by the shell": Layout(
        FROM_VARIABLE, {".env": "export LIMIT=<N>"}, env={"LIMIT": "<N>"}, refusal="variable LIMIT"
    ),
    "variable set by a script": Layout(
        FROM_VARIABLE,
        script=f'import os\nos.environ["LIMIT"] = "<N>"\n{RUNS}',
        refusal="variable LIMIT",
    ),
}


@pytest.fixture(scope="module")
def server():
    with ModelServer(lambda seen: seen.prompt if seen.body else Raw("20")) as server:
        yield server


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_worse_branch_never_passes(name, tmp_path, server):
    layout, repository = LAYOUTS[name], Sandbox(tmp_path / "repository")
    project = Sandbox(repository.root / layout.folder, may_fork=not layout.env)

    def filled(text, limit=20):
        text = text.replace("<ROOT>", str(repository.root)).replace("<URL>", server.origin)
        return text.replace("<N>", str(limit))

    def write(files, limit):
        for file, text in files.items():
            repository.write(filled(file, limit), filled(text, limit))

    project.write("evals.py", EVALS)
    project.cases(numbered(40))
    repository.write(".gitignore", "\n".join(layout.ignored))
    files = {**layout.files, f"{layout.folder}/limits.py": PRELUDE + layout.limits}
    write(files, 0)
    for link, target in layout.links.items():
        (repository.root / link).symlink_to(filled(target))
    if layout.submodule:
        vendor = Sandbox(repository.root / layout.submodule)
        vendor.write("prompt.txt", "0")
        vendor.commit()
    repository.commit()
    repository.git("checkout", "-qb", "feature")
    write(files, 20)
    if layout.submodule:
        vendor.write("prompt.txt", "20")
        vendor.commit()
    repository.commit()
    write(layout.ignored | layout.untracked, 20)
    project.env |= {variable: filled(value) for variable, value in layout.env.items()}
    if layout.install:
        source = (repository.root / next(iter(layout.files))).parent
        project.env["PYTHONPATH"] = install(layout.install, source, repository.root)

    exit = 2 if layout.refusal else 1
    if layout.script:
        command = [sys.executable, "-c", filled(layout.script)]
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        printed = finish(
            subprocess.Popen(command, cwd=project.root, env=project.env, **options), exit
        )
    else:
        printed = project.assay("run", "e", *FLAGS, exit=exit)
    if layout.refusal:
        assert "cannot be run as a baseline" in printed and layout.refusal in printed
    else:
        runs = [json.loads((record / "run.json").read_text()) for record in project.records()]
        [run] = [run for run in runs if run["origin"] == "run"]
        assert run["gate"]["verdict"] == "regressed"
        assert run["comparison"]["metrics"]["pass"]["diff"] == -0.5
    for file, text in layout.ignored.items():
        assert (repository.root / file).read_text() == filled(text)


def install(how, source, repository):
    """Leave what pip does, and give the folder to put on the path."""
    site = Sandbox(repository.parent / "site-packages")
    site.write("sitecustomize.py", f"import site; site.addsitedir({str(site.root)!r})")
    if how == "path file":
        site.write("pkg.pth", str(source.parent))
    elif how == "import hook":
        site.write("hook.py", HOOK.format(init=str(source / "__init__.py")))
        site.write("pkg.pth", "import hook")
    else:
        shutil.copytree(source, site.root / "pkg")
        site.write("pkg-1.dist-info/RECORD", "pkg/__init__.py,,\npkg/logic.py,,")
    site.write("pkg-1.dist-info/METADATA", "Name: pkg\nVersion: 1")
    origin = {"url": repository.as_uri(), "dir_info": {"editable": how != "copy"}}
    site.write("pkg-1.dist-info/direct_url.json", json.dumps(origin))
    return str(site.root)
