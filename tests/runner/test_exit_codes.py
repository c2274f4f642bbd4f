"""Exit 0 comes only from a verdict, whatever the application does to the process."""

import os
import pty
import signal
import subprocess

import pytest

from tests.support.projects import finish, numbered, wait_until

pytestmark = pytest.mark.new_interpreters

EVALS = """
import asyncio, atexit, os, re, signal, sys, threading, time
from assay import Eval, exact

{at_import}

{kind} answer(number):
    if number == 2 and "CALM" not in os.environ:
        print(os.getpid(), file=open("started.log", "w"), flush=True)
        {in_trial}
    return number

e = Eval("e", answer, "dataset:cases", [exact()], timeout={timeout}, concurrency=1)
"""
BACKTRACKS = "re.match('(a+)+$', 'a' * 60 + '!')"
WAIT = "; await asyncio.sleep(20)"


@pytest.fixture
def project(sandbox):
    def doing(in_trial="pass", at_import="", kind="async def", timeout=60):
        sandbox.write("evals.py", EVALS.format(**locals()))
        sandbox.cases(numbered(4))
        return sandbox

    return doing


@pytest.mark.parametrize(
    ("in_trial", "exit"),
    [("os._exit(0)", 3), ("os.waitpid(os.fork() or os._exit(0), 0)[1] and os._exit(9)", 0)],
    ids=["the process", "a fork of it"],
)
def test_a_users_script_does_not_exit_0_part_way(project, in_trial, exit):
    box = project(in_trial)
    script = [box.python, "-c", "import evals, os; evals.e.run_sync(); os._exit(0)"]
    done = subprocess.run(script, cwd=box.root, env=box.env, capture_output=True, text=True)
    assert (done.returncode, "no verdict" in done.stderr) == (exit, bool(exit))


def assert_resumes(box):
    box.env["CALM"] = "1"
    assert "4 of 4" in box.assay("run", "--resume")


@pytest.mark.parametrize(
    "code",
    [
        "os._exit(0)",
        "os.execvp('true', ['true'])",
        "threading.Thread(target=os._exit, args=[0]).start()" + WAIT,
        "asyncio.get_running_loop().call_soon(sys.exit, 0)" + WAIT,
        "signal.signal(15, lambda *_: sys.exit(0)); "
        "threading.Timer(0.1, os.kill, [os.getpid(), 15]).start()" + WAIT,
    ],
)
def test_a_trial_that_ends_the_process_gives_exit_3(project, code):
    assert "no verdict" in project(code).assay("run", exit=3)


@pytest.mark.parametrize("command", ["run", "list", "calibrate"])
def test_ending_the_process_at_import_gives_exit_3(project, command):
    assert "no verdict" in project(at_import="os._exit(0)").assay(command, exit=3)


def test_the_verdict_stands_whatever_happens_at_exit(project):
    project("return -1", "atexit.register(os._exit, 0)").assay("run", exit=1)
    project("pass", "atexit.register(os._exit, 7)").assay("run", exit=0)


def test_a_call_that_keeps_the_interpreter_ends_the_run_resumably(project):
    box = project(BACKTRACKS, kind="def", timeout=1)
    assert "evals.py:10" in box.assay("run", exit=3)
    assert_resumes(box)


@pytest.mark.parametrize(
    ("code", "kind"),
    [(BACKTRACKS, "def"), ("signal.signal(15, signal.SIG_IGN)" + WAIT, "async def")],
)
def test_sigterm_ends_the_run_whatever_it_is_doing(project, code, kind):
    box = project(code, kind=kind)
    process = box.start("run")
    wait_until(lambda: box.lines("started.log"))
    process.terminate()
    finish(process, exit=3)
    assert_resumes(box)


def test_kill_9_ends_the_work_at_once(project):
    box = project(BACKTRACKS, kind="def")
    process = box.start("run")
    wait_until(lambda: box.lines("started.log"))
    process.kill()
    try:
        process.communicate(timeout=3)  # Its output ends only when the working process has.
    except subprocess.TimeoutExpired:
        os.kill(int(box.lines("started.log")[0]), signal.SIGKILL)
        raise
    assert_resumes(box)


def test_a_debugger_has_the_terminal(project):
    box = project("breakpoint(); number += 0")
    terminal, its_other_end = pty.openpty()
    os.write(terminal, b"p number * 21\ncontinue\n")
    command = [box.python, "-m", "assay", "run"]
    done = subprocess.run(
        command, stdin=its_other_end, env=box.env, capture_output=True, timeout=60
    )
    os.close(terminal)
    os.close(its_other_end)
    assert (done.returncode, b"(Pdb) 42" in done.stdout) == (0, True)


@pytest.mark.parametrize(
    ("target", "exit_code", "by_conftest"),
    [("os._exit", 3, False), ("os._exit", 3, True), ("int", 0, False), ("str", 1, False)],
)
def test_pytest_exits_0_only_at_the_end_of_its_session(sandbox, target, exit_code, by_conftest):
    source = f"""
        import atexit, os
        atexit.register(os._exit, 0)

        def test_it(run_case):
            assert run_case.sync(lambda n: {target}(n), {{"input": 0}}).output == 0
        """
    sandbox.write("test_it.py", source)
    sandbox.write("conftest.py", "pytest_plugins = ['assay.pytest_plugin']" * by_conftest)
    sandbox.env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    command = [
        sandbox.python,
        "-m",
        "pytest",
        *([] if by_conftest else ["-p", "assay.pytest_plugin"]),
    ]
    done = subprocess.run(command, env=sandbox.env, capture_output=True, text=True)
    assert done.returncode == exit_code, done.stdout + done.stderr
    assert ("no verdict" in done.stderr) == (exit_code == 3)
