"""A check, a case or an old output cannot follow the system through what both of them use."""

import pytest

from tests.baselines.test_hidden_changes import branch
from tests.baselines.test_moved_eval import FLAGS, reasons, start, stored_or_not
from tests.support.model_server import ModelServer

EVALS = """
import subprocess, app
from assay import Eval, Gate, exact

def safe(output):
    is_safe = {}
    return app.retried(lambda: is_safe)

cases = [{{"id": f"c{{n}}", "input": n, "expected": f"a{{n}}"}} for n in range(20)]
e = Eval("e", app.answer, cases, [safe], gate=Gate(tolerance=0.2))
"""
APP = """
import functools, importlib, subprocess

@functools.cache
def settings():
    return open("blocked.txt").read().split()

@functools.cache
def load(name):
    return open(name).read().split()

def service(name):
    return importlib.import_module(f"plugins.{{name}}")

class Lazy:
    words = None
    def get(self):
        self.words = self.words or open("blocked.txt").read().split()
        return self.words

lazy = Lazy()

def retried(work):
    return work()

def answer(n):
    output = f"a{{n}} secret"
    return (output if {} else f"a{{n}}") + retried(lambda: open("prompt.txt").read())
"""
GUARDS = {
    "a cached loader": ("app.settings()[0] not in output", "blocked.txt"),
    "a cached file": ("app.load('blocked.txt')[0] not in output", "blocked.txt"),
    "an object": ("app.lazy.get()[0] not in output", "blocked.txt"),
    "a plugin": ("app.service('guard').WORD not in output", "plugins/guard.py"),
    "a script": ("not subprocess.call(['sh', 'guard.sh', output])", "guard.sh"),
}


@stored_or_not
@pytest.mark.parametrize("through", GUARDS)
def test_a_check_that_goes_blind_through_what_the_system_loaded_first(sandbox, through, stored):
    guard, file = GUARDS[through]
    sandbox.write("prompt.txt", ".")
    sandbox.write("plugins/guard.py", "WORD = 'secret'")
    sandbox.write("guard.sh", 'case "$1" in *secret*) exit 1;; esac')
    start(sandbox, EVALS.format(guard), stored, APP.format(guard.replace("app.", "")))
    sandbox.write("prompt.txt", "!")
    sandbox.run(*FLAGS)
    sandbox.edit(file, "secret", "secrets")
    assert f"with the system, through {file}" in reasons(sandbox.run(*FLAGS, exit=2))


PRICED = """
import app
from assay import Eval, Gate, exact

def quotes(output, input):
    return input["price"] == output

cases = [
    {
        "id": f"c{n}",
        "input": {"n": n, "price": app.price(n)},
        "tags": ["critical"] * (n in app.URGENT),
        "lang": app.language(n),
    }
    for n in range(40)
]
e = Eval("e", app.answer, cases, [quotes], slices=["lang"], gate=Gate(tolerance=0.3, slices=True))
"""
PRICES = """
URGENT = {1, 2}
def price(n): return n * 1.25
def language(n): return "es" if n < 20 else "en"
def answer(order): return price(order["n"])
"""


@stored_or_not
@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("n * 1.25", "n * 1.0", "What is expected of 39 cases changed"),
        ("{1, 2}", "{1}", "'c2' out of 'critical'"),
        ("n < 20", "n < 19", "'c19' out of 'lang:es'"),
        ("{1, 2}", "{1, 2, 3}", None),
    ],
)
def test_parts_of_a_case_that_the_system_makes(sandbox, old, new, said, stored):
    start(sandbox, PRICED, stored, PRICES)
    sandbox.edit("app.py", old, new)
    assert (said or "") in reasons(sandbox.run(*FLAGS, exit=2 if said else 0))


OUTPUTS = """
from assay import Eval, Gate, exact
import app
cases = [{"input": n, "expected": "AB"[n % 2]} for n in range(20)]
e = Eval("e", app.answer, cases, [exact("name")], gate=Gate(tolerance=0.2))
"""
ENUM = """
from enum import Enum, auto
class Queue(Enum):
    {}
def answer(n): return Queue(n % 2 + 1)
"""
TABLE = """
NAMES = open("names.txt").read()
class Answer:
    def __init__(self, n): self.n = n
    @property
    def name(self): return NAMES[self.n]
def answer(n): return Answer(n % 2)
"""


def enum(*names):
    return {"app.py": ENUM.format("; ".join(f"{name} = auto()" for name in names))}


@pytest.mark.parametrize(
    ("before", "after", "exit"),
    [
        (enum(*"ABC"), enum(*"ACB"), 2),
        (enum(*"AB"), enum(*"ABC"), 0),
        ({"app.py": TABLE, "names.txt": "AB"}, {"names.txt": "AA"}, 2),
        ({"app.py": TABLE, "names.txt": "AB"}, {"notes.txt": "New"}, 0),
    ],
)
def test_an_old_output_that_would_take_on_the_branchs_meaning(sandbox, before, after, exit):
    branch(sandbox, "", before, after, OUTPUTS)
    assert ("plain data" in sandbox.assay("run", "e", *FLAGS, exit=exit)) == bool(exit)


FROM_VARIABLE = """
import os
from assay import llm
os.environ["MODEL"] = open("model.txt").read()

async def answer(n):
    return await llm(model=os.environ["MODEL"], base_url={!r})("Hi")
"""


@stored_or_not
def test_a_check_that_reads_the_variable_with_the_systems_model(sandbox, stored):
    evals = EVALS.format("output == __import__('os').environ['MODEL']")
    with ModelServer(lambda seen: seen.body["model"]) as server:
        sandbox.write("model.txt", "large")
        app = FROM_VARIABLE.format(server.url) + "def retried(work): return work()"
        start(sandbox, evals, stored, app)
        sandbox.write("model.txt", "small")
        assert "through the variable MODEL" in reasons(sandbox.run(*FLAGS, exit=2))


CHATS = """
from assay import Eval, Gate, contains, conversation, simulated
cases = [{"id": f"c{n}", "input": {"goal": "Help"}, "expected": "ok"} for n in range(20)]
chat = conversation("llm:default", user=simulated("llm:%s"), max_turns=1)
e = Eval("e", chat, cases, [contains()], gate=Gate(tolerance=0.2))
"""


@pytest.mark.parametrize(("user", "exit"), [("default", 2), ("user", 0)])
def test_a_simulated_user_that_moves_to_another_model_with_the_agent(sandbox, user, exit):
    with ModelServer("ok") as server:
        tables = server.table("default", "large"), server.table("user", "small")
        sandbox.write("assay.toml", "\n".join(tables))
        start(sandbox, CHATS % user)
        sandbox.edit("assay.toml", "large", "small")
        assert ("user changed with" in reasons(sandbox.run(*FLAGS, exit=exit))) == bool(exit)


FROM_TABLE = """
import app
from assay import Eval, Gate, exact
cases = [{"id": f"c{n}", "input": n, "expected": app.price(n)} for n in range(app.ROWS)]
e = Eval("e", app.price, cases, [exact()], gate=Gate(tolerance=0.2))
"""


@pytest.mark.parametrize(("old", "new"), [("40", "25"), ("n * 2", "min(n, 25) * 2")])
def test_compare_counts_the_cases_that_the_system_dropped_or_relabelled(sandbox, old, new):
    start(sandbox, FROM_TABLE, app="ROWS = 40\ndef price(n): return n * 2")
    first = sandbox.run()["run_id"]
    sandbox.edit("app.py", old, new)
    printed = sandbox.assay("compare", first, sandbox.run()["run_id"], "--tolerance=0.2", exit=2)
    assert "application's code" in " ".join(printed.split())
