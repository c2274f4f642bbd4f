"""A forked Python is like a new one in all that the other tests rely on."""

import signal
import subprocess
import sys

import pytest

from tests.support.clusters import is_running
from tests.support.forking import FOR_COMMANDS
from tests.support.projects import finish, wait_until

REPORT = """
import atexit, os, sys
atexit.register(print, "at exit")
print(sys.argv, sys.path, os.getcwd(), sorted(os.environ.items()), sys.dont_write_bytecode)
print(open("/proc/self/environ").read().rstrip("="), input(), file=sys.stderr)
sys.exit(7)
"""
pytestmark = pytest.mark.skipif(FOR_COMMANDS.is_off, reason="commands are not forked here")


def start(sandbox, python, *arguments, **variables):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.Popen([*python, *arguments], env=sandbox.env | variables, text=True, **pipes)


@pytest.mark.parametrize("program", [("-c", REPORT), ("-m", "report")], ids=["code", "module"])
def test_a_program_sees_and_does_the_same(sandbox, program):
    sandbox.write("report.py", REPORT)
    ends = []
    for python in (FOR_COMMANDS.command, [sys.executable]):
        process = start(sandbox, python, *program, "one two", OWN="é")
        ends.append((process.communicate("typed\n")[0], process.returncode))
    assert ends[0] == ends[1] and ends[0][1] == 7


def test_each_command_hashes_text_differently(sandbox):
    first, second = (start(sandbox, FOR_COMMANDS.command, "-c", "print(hash('a'))") for _ in "12")
    assert finish(first, 0) != finish(second, 0)


def test_a_variable_that_python_reads_at_its_start_gets_a_new_interpreter(sandbox):
    program = ("-c", "import sys; print('numpy' in sys.modules, sys.flags.optimize)")
    assert finish(start(sandbox, FOR_COMMANDS.command, *program), 0) == "True 0\n"
    assert (
        finish(start(sandbox, FOR_COMMANDS.command, *program, PYTHONOPTIMIZE="2"), 0) == "False 2\n"
    )


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_signal_ends_the_fork(sandbox, number):
    program = "import os, time; print(os.getpid(), flush=True); time.sleep(1000)"
    process = start(sandbox, FOR_COMMANDS.command, "-c", program)
    fork = int(process.stdout.readline())
    process.send_signal(number)
    finish(process, -number)
    wait_until(lambda: not is_running(fork))


TRIAL = """
import os, psutil
from assay import Eval, exact

def is_forked(_):
    started = psutil.Process(os.getpgrp())
    assert started.pid != os.getpid() and started.ppid() == int(os.environ["RUN"])
    return True

os.environ.setdefault("RUN", str(os.getpid()))
cases = [{"input": 1, "expected": True}]
e = Eval("e", is_forked, cases, [exact()], threshold=1)
"""


def test_a_trial_process_is_a_fork_in_the_group_that_its_run_would_kill(sandbox):
    sandbox.write("evals.py", TRIAL)
    sandbox.run("--dask", "local")
