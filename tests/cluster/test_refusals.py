"""Only a worker with the run's own code and settings gets trials."""

import shutil
import subprocess

import pytest

from assay import Eval, exact
from assay.core.errors import InfrastructureError, UsageError
from assay.workflows.workers import relay, supervisor
from tests.support.clusters import Cluster
from tests.support.model_server import ModelServer, verdict
from tests.support.projects import Sandbox, finish, numbered, wait_until

PROJECT = {
    "bot.py": """
        import os, time
        from assay import llm

        model = llm("llm:bot")

        def answer(n):
            with open(os.environ["CALLS"], "a") as log:
                log.write(os.environ["WORKER"] + "\\n")
            while not os.path.exists(os.environ["CALLS"] + ".go"):
                time.sleep(0.02)
            return n
    """,
    "evals.py": """
        from assay import Eval

        def small(output):
            return output < 1000

        e = Eval("e", "bot:answer", "dataset:cases", [small], files="prompt.txt", concurrency=4)
    """,
    "script.py": """
        import sys
        from assay import Eval, judge
        from assay.core.errors import UsageError

        def answer(n):
            import bot
            return bot.answer(n)

        checks = [judge("llm:bot", "rubric.txt")]
        try:
            e = Eval("e", answer, "dataset:cases", checks, files="prompt.txt")
            e.run_sync(executor=sys.argv[1])
        except UsageError as error:
            print(error)
    """,
    "prompt.txt": "Be brief.",
    "rubric.txt": "It is brief.",
    "assay.toml": """
        [llm.bot]
        model = "small"
        base_url = "http://127.0.0.1:1/v1"
    """,
}
NOTEBOOK = """
import dataclasses, os, sys
from assay import Eval, exact, graph, json_match, judge, op, trajectory

@dataclasses.dataclass
class Order:
    size: int

FACTOR = 2

@op(type="tool")
def double(n):
    return n * FACTOR

@graph
def answer(order):
    assert isinstance(order, Order) and os.getpid() != HOME
    return {"n": double(order.size)}

HOME = os.getpid()
cases = [
    {
        "input": Order(n),
        "expected": {"n": n * 2},
        "trajectory": {"tool_calls": [{"name": "double", "args": {"n": n}}]},
    }
    for n in range(6)
]
checks = [exact("n"), json_match(), trajectory.tool_calls(), judge("llm:j", "Fine.")]
checks.append(lambda output: True)
run = Eval("e", answer, cases, checks).run_sync(executor=sys.argv[1])
print(run.summary.passed, [trial.error for trial in run.trials() if trial.error])
"""


def write_project(box):
    shutil.rmtree(box.root)
    for name, text in PROJECT.items():
        box.write(name, text)
    box.cases(numbered(12))


def python(sandbox, *arguments):
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    command = [sandbox.python, *arguments]
    return finish(subprocess.Popen(command, cwd=sandbox.root, env=sandbox.env, **output), exit=0)


@pytest.fixture(scope="module")
def elsewhere(tmp_path_factory):
    """A cluster whose one worker has a copy of the project in another folder."""
    copy = Sandbox(tmp_path_factory.mktemp("copy"))
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.add_workers(ASSAY_PROJECT=str(copy.root), CALLS=str(copy.root / "calls"))
        yield cluster.address, copy


@pytest.fixture
def project(tmp_path, monkeypatch):
    box = Sandbox(tmp_path / "project")
    write_project(box)
    monkeypatch.chdir(box.root)
    return box


def test_a_copy_in_another_folder_needs_no_dataset(project, elsewhere):
    address, copy = elsewhere
    write_project(copy)
    shutil.rmtree(copy.root / "datasets")
    copy.write("calls.go", "")
    assert project.run("--dask", address)["summary"]["passed"] == len(copy.lines("calls")) == 12


@pytest.mark.parametrize(
    ("file", "old", "new", "named"),
    [
        ("bot.py", "return n", "return -n", "the target's code"),
        ("prompt.txt", "brief", "long", "the target's code or files"),
        ("assay.toml", "small", "large", "the configuration of the target's model"),
        ("evals.py", "1000", "10", "the evaluator 'small'"),
        ("evals.py", "from assay", "from missing", "No module named 'missing'"),
    ],
)
def test_a_differing_worker_is_refused_before_any_call(project, elsewhere, file, old, new, named):
    address, copy = elsewhere
    write_project(copy)
    copy.edit(file, old, new)
    printed = project.assay("run", "--dask", address, exit=2)
    assert "was refused" in printed
    assert named in printed
    assert not copy.lines("calls")
    assert not project.records()


@pytest.mark.parametrize(
    ("file", "old", "new", "named"),
    [
        ("bot.py", "return n", "return -n", "the module 'bot'"),
        ("prompt.txt", "brief", "long", "the file prompt.txt"),
        ("rubric.txt", "brief", "long", "a judge's rubric"),
        ("assay.toml", "small", "large", "the configuration of a model"),
    ],
)
def test_what_a_scripts_eval_leans_on_is_compared(project, elsewhere, file, old, new, named):
    address, copy = elsewhere
    write_project(copy)
    copy.edit(file, old, new)
    assert f"It differs in {named}" in python(project, "script.py", address)
    assert not copy.lines("calls")


def test_workers_that_join_later_are_checked_and_then_used(project, own_cluster, tmp_path):
    stale = Sandbox(tmp_path / "stale")
    write_project(stale)
    stale.write("bot.py", "open('loaded', 'w')\ndef answer(n):\n    return 5000\n")
    calls = str(project.root / "calls")
    (first,) = own_cluster.add_workers(CALLS=calls)
    process = project.start("run", "--dask", own_cluster.address)
    wait_until(lambda: len(project.lines("calls")) == 4)
    own_cluster.add_workers(cwd=stale.root, CALLS=calls)
    wait_until((stale.root / "loaded").exists)
    own_cluster.add_workers(CALLS=calls)
    first.kill()
    wait_until(lambda: project.lines("calls").count("3") == 4)
    project.write("calls.go", "")
    printed = " ".join(finish(process, exit=0).split())
    assert "12 of 12" in printed
    assert f"was refused. Its copy of the project, in {stale.root}" in printed


def test_a_cluster_with_no_usable_worker_says_why(project, own_cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(supervisor, "_NO_WORKERS_S", 0.1)
    with pytest.raises(InfrastructureError, match="no workers"):
        Eval("e", abs, numbered(1), [exact()]).run_sync(executor=own_cluster.address, store=False)
    shadow = Sandbox(tmp_path / "shadow")
    shadow.write("assay.py", "raise ImportError('not installed')")
    own_cluster.add_workers(PYTHONPATH=str(shadow.root))
    assert "cannot import Assay" in project.assay("run", "--dask", own_cluster.address, exit=2)


def test_another_version_of_assay_is_refused(sandbox, cluster, monkeypatch):
    monkeypatch.setattr(relay, "__version__", "0.0.0")
    with pytest.raises(UsageError, match=r"Each of 2 workers .* this run has Assay 0\.0\.0"):
        Eval("e", abs, numbered(1), [exact()]).run_sync(executor=cluster.address)


@pytest.mark.parametrize("is_local", [True, False])
def test_an_eval_with_no_source_file_travels_by_value(sandbox, cluster, is_local):
    with ModelServer(verdict("PASS")) as server:
        sandbox.write("assay.toml", server.table("j"))
        assert python(sandbox, "-c", NOTEBOOK, "local" if is_local else cluster.address) == "6 []\n"
    assert len(server.requests) == 6


def test_a_credential_or_a_lock_in_a_scripts_eval_is_not_sent(sandbox, cluster):
    sandbox.env["SHOP_API_KEY"] = "coordinator-only-1234"
    script = """
import os, sys, threading
from assay import Eval
from assay.core.errors import UsageError

for held in (os.environ["SHOP_API_KEY"], threading.Lock()):
    try:
        e = Eval("e", lambda n: bool(held), [{"input": 1}], [lambda output: output])
        e.run_sync(executor=sys.argv[1])
    except UsageError as error:
        print(error)
"""
    credential, lock = python(sandbox, "-c", script, cluster.address).splitlines()
    assert "holds a credential" in credential
    assert "cannot be sent" in lock


def test_a_module_that_was_changed_in_memory_is_not_tested_without_the_change(sandbox):
    sandbox.write(
        "bot.py",
        """
        BONUS = 0
        SETTINGS: dict = {"bonus": 0}
        ALLOWED = False
        calls = []

        def extra():
            return 0

        def answer(n):
            calls.append(n)
            return n + BONUS + SETTINGS["bonus"] + extra()
        """,
    )
    sandbox.write(
        "evals.py",
        """
        import bot
        from assay import Eval, exact

        bot.ALLOWED = True
        e = Eval("e", bot.answer, [{"input": 1, "expected": 1}], [exact()])
        """,
    )
    script = """
import bot
from assay import Eval, exact
from assay.core.errors import UsageError
from evals import e

e.run_sync()
print(e.run_sync(executor="local").gate.verdict)
bot.BONUS, bot.SETTINGS["bonus"], bot.extra = 1, 1, lambda: 1
for eval in (e, Eval("own", bot.answer, e.dataset, [exact()])):
    try:
        eval.run_sync(executor="local")
    except UsageError as error:
        print(*(name for name in vars(bot) if f"bot.{name}, which" in str(error)))
"""
    assert python(sandbox, "-c", script).splitlines() == [
        "pass",
        "BONUS SETTINGS extra",
        "BONUS SETTINGS ALLOWED extra",
    ]


CONFIGURABLE = """
PROMPT, OPTIONS, CALLS, CACHE = "plain", {}, 0, {}

class Agent:
    limit = 1
    def tune(self, limit):
        self.limit = limit

agent, settings = Agent(), Agent()

def configure(prompt):
    global PROMPT
    PROMPT = prompt

def set_option(**options):
    OPTIONS.update(options)

def set_all(**values):
    for name, value in values.items():
        setattr(settings, name, value)

def answer(n):
    global CALLS
    CALLS += 1
    CACHE[n] = (PROMPT, OPTIONS, agent.limit, settings.limit)
    return n
"""


@pytest.mark.parametrize(
    ("step", "said"),
    [
        ("bot.configure('terse')", "bot.PROMPT"),
        ("prepare()", "bot.PROMPT"),
        ("choose(top_k=3)", "bot.OPTIONS"),
        ("bot.agent.tune(3)", "bot.agent"),
        ("bot.set_all(limit=3)", "bot.settings"),
        ("bot.configure('plain')", "passed 1"),
        ("e.run_sync()", "passed 1"),
    ],
)
def test_state_set_through_a_modules_own_functions_is_refused(sandbox, step, said):
    sandbox.write("bot.py", CONFIGURABLE)
    sandbox.write("helpers.py", "import bot\ndef prepare():\n    bot.configure('terse')\n")
    script = f"""
        import bot
        from bot import set_option as choose
        from helpers import prepare
        from assay import Eval, exact
        from assay.core.errors import UsageError

        def main():
            def answer(n):
                return bot.answer(n)

            e = Eval("e", answer, [{{"input": 1, "expected": 1}}], [exact()], concurrency=1)
            {step}
            try:
                print("passed", e.run_sync(executor="local").summary.passed)
            except UsageError as error:
                print(error)

        for command in [main]:
            command()
    """
    sandbox.write("script.py", script)
    assert said in python(sandbox, "script.py")
