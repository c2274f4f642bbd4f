"""Whatever users' code does to its process, the verdict is right and the run can be resumed."""

import os
import signal
import subprocess
from unittest.mock import Mock

import pytest

from assay import Eval, exact
from tests.support.projects import finish, numbered, wait_until

pytestmark = pytest.mark.new_interpreters

PREAMBLE = """
import asyncio, contextlib, io, multiprocessing, os, subprocess, sys, time
from assay import Eval, exact

e = Eval("e", "evals:answer", "dataset:cases", [exact()], timeout=20, concurrency=4)
"""


@pytest.fixture
def project(sandbox):
    def with_target(source):
        sandbox.write("evals.py", PREAMBLE + sandbox.write("evals.py", source).read_text())
        sandbox.cases(numbered(4))
        return sandbox

    return with_target


def statuses(report):
    return [item["status"] for item in report["items"]]


def test_sys_exit_in_a_targets_own_task_errors_one_trial(project):
    source = """
        async def step(number):
            return sys.exit(0) if number == 2 else number

        async def answer(number):
            return (await asyncio.gather(step(number)))[0]
        """
    assert statuses(project(source).run(exit=3)) == ["pass", "pass", "error", "pass"]


def test_the_report_is_printed_after_trials_redirect_stdout_at_once(project):
    source = """
        turns = [asyncio.Event() for _ in range(5)]

        async def answer(number):
            with contextlib.redirect_stdout(io.StringIO()):
                if number == 3:
                    turns[0].set()
                await turns[number].wait()
            turns[number + 1].set()
            return number
        """
    assert "4 of 4" in project(source).assay("run")


def test_reports_go_where_they_were_asked_for_after_a_chdir(project):
    assert statuses(project("def answer(n):\n    return os.chdir('..') or n").run()) == ["pass"] * 4


def test_a_forked_worker_can_be_terminated(project):
    source = """
        async def answer(number):
            forks = multiprocessing.get_context("fork")
            ready = forks.Event()
            worker = forks.Process(target=lambda: ready.set() or time.sleep(30))
            worker.start()
            ready.wait()
            worker.terminate()
            worker.join()
            return number if worker.exitcode == -15 else None
        """
    assert statuses(project(source).run()) == ["pass"] * 4


def test_a_worker_that_outlives_a_crash_does_not_hold_the_record(project):
    box = project(
        """
        async def answer(number):
            if not os.path.exists("worker.log"):
                if not os.fork():
                    os.closerange(0, 3)
                    with open("worker.log", "w") as log:
                        print(os.getpid(), file=log)
                    time.sleep(60)
                    os._exit(0)
                os.kill(os.getpid(), 9)
            return number
        """
    )
    box.assay("run", exit=-signal.SIGKILL)
    wait_until(lambda: box.lines("worker.log"))
    try:
        assert statuses(box.run("--resume")) == ["pass"] * 4
    finally:
        os.kill(int(box.lines("worker.log")[0]), signal.SIGKILL)


def test_trials_whose_subprocess_ctrl_c_killed_are_run_again(project):
    box = project(
        """
        def answer(number):
            program = f"echo >> started.log; sleep ${{PAUSE:-0}}; echo {number}"
            return int(subprocess.run(["sh", "-c", program], capture_output=True).stdout or -1)
        """
    )
    box.env["PAUSE"] = "15"
    process = box.start("run", start_new_session=True)
    wait_until(lambda: len(box.lines("started.log")) == 4)
    os.killpg(process.pid, signal.SIGINT)
    finish(process, exit=3)
    del box.env["PAUSE"]
    assert statuses(box.run("--resume")) == ["pass"] * 4


def test_a_closed_pipe_changes_neither_the_exit_code_nor_the_files(project):
    box = project("def answer(number):\n    return number")
    reader, writer = os.pipe()
    os.close(reader)
    command = [box.python, "-m", "assay", "run", "--out", "out"]
    assert subprocess.run(command, stdout=writer).returncode == 0
    os.close(writer)
    assert (box.root / "out/experiment.json").exists()


def test_an_edit_in_the_second_of_the_last_one_is_what_runs(project):
    box = project("from app import answer")
    del box.env["PYTHONDONTWRITEBYTECODE"]
    # The cache is written in the source's second, as on a quick machine.
    box.write(
        "app.py",
        "import os\nos.utime(__cached__, (5, 5))\ndef answer(number):\n    return number + 0",
    )
    os.utime("app.py", (5, 5))
    box.run()
    box.edit("app.py", "+ 0", "+ 1")
    os.utime("app.py", (5, 5))
    assert statuses(box.run(exit=1)) == ["fail"] * 4


def test_a_check_that_consumes_expected_changes_no_other_check_or_repeat(sandbox):
    def has_all(output, expected):
        return all(expected.pop() in output for _ in range(len(expected)))

    cases = [{"input": "other", "expected": ["word"]}]
    run = Eval("e", str, cases, [has_all, has_all], repeats=3, concurrency=1).run_sync()
    assert [counts.failed for counts in run.summary.checks.values()] == [3, 3]


class TouchyError(Exception):
    def __getattr__(self, name):
        raise KeyError(name)

    def __repr__(self):
        raise ValueError


class Attributes(dict):
    __getattr__ = dict.__getitem__


def test_objects_that_raise_when_looked_at_cost_one_trial(sandbox):
    def answer(number):
        if number == 0:
            raise TouchyError
        return 10**5000 if number == 1 else number

    def check(input):
        return TouchyError() if input == 2 else Attributes(passed=True)

    found = Eval("e", answer, numbered(4), [check, exact()]).run_sync().verdicts
    assert [found[f"c{n}"].status for n in range(4)] == ["error", "fail", "error", "pass"]
    assert int(found["c1"].output, 16) == 10**5000
    assert "returned a TouchyError" in found["c2"].error


def test_sys_exit_while_cases_are_made_is_no_pass(project):
    box = project("answer = int\ne = Eval('e', int, (sys.exit() for _ in 'a'), [exact()])")
    assert "evals.py:7" in box.assay("run", exit=3)


def test_mocks_are_recorded_as_text_and_can_be_closed_over(sandbox):
    reply, settings = Mock(), [Mock(spec=dict), {TouchyError()}]
    run = Eval("e", lambda _: reply, numbered(1), [lambda: bool(settings)]).run_sync()
    assert (run.summary.passed, run.verdicts["c0"].output) == (1, repr(reply))
