"""A run that is broken off, in any way, ends as an unbroken one would."""

import asyncio
import errno
import resource
import signal
import sqlite3
import subprocess
import threading
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest

from assay import AssayError, Eval, Gate, exact, judge, llm
from tests.support.model_server import ModelServer, Say, failure, verdict
from tests.support.projects import finish, numbered, wait_until

EVALS = """
import os, signal, time
from assay import Eval, Gate, exact

def answer(number):
    if str(number) == os.environ.get("KILL_AT"):
        os.kill(os.getpid(), signal.SIGKILL)
    with open("calls.log", "a") as calls:
        print(number, file=calls)
    if str(number) == os.environ.get("WAIT_AT"):
        time.sleep(10_000)
    return number if number >= 50 else "wrong" * 20

e = Eval("e", answer, "dataset:cases", [exact()], concurrency=1, gate=Gate(threshold=0.9))
"""


@pytest.fixture
def project(sandbox):
    sandbox.write("evals.py", EVALS)
    sandbox.cases(numbered(200))
    return sandbox


def killed(project, *arguments, at=100):
    project.env["KILL_AT"] = str(at)
    project.assay("run", "e", *arguments, exit=-signal.SIGKILL)
    del project.env["KILL_AT"]


def outcome(report):
    items = [(item["case"], item["status"]) for item in report["items"]]
    metrics = report["metrics"] | {"latency_ms": report["metrics"]["latency_ms"]["n"]}
    return items, report["gate"], metrics, report["summary"]["passed"]


@pytest.mark.parametrize("torn", [False, True])
def test_a_killed_run_resumes_to_the_unbroken_result(project, torn):
    killed(project)
    (record,) = project.records()
    if torn:
        journal = record / "trials.jsonl"
        journal.write_bytes(journal.read_bytes()[:-25])
    resumed = project.run("--resume", exit=1)
    again = [number for number, count in Counter(project.lines("calls.log")).items() if count > 1]
    assert again == (["99"] if torn else [])
    assert (resumed["run_id"], resumed["summary"]["passed"]) == (record.name, 150)
    assert outcome(resumed) == outcome(project.run(exit=1))


def test_resuming_a_failed_run_runs_nothing_and_stays_red(project):
    first = project.run(exit=1)
    assert outcome(project.run("--resume", first["run_id"], exit=1)) == outcome(first)
    assert len(project.lines("calls.log")) == 200


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_ctrl_c_saves_the_run_and_exits_3(project, number):
    project.env["WAIT_AT"] = "120"
    process = project.start("run", "e")
    wait_until(lambda: "120" in project.lines("calls.log"))
    assert "Another process is writing" in project.assay("run", "e", "--resume", exit=2)
    process.send_signal(number)
    printed = finish(process, exit=3)
    assert "interrupted" in printed
    assert "--resume" in printed
    del project.env["WAIT_AT"]
    assert project.run("--resume", exit=1)["summary"]["passed"] == 150
    assert len(project.lines("calls.log")) == 201


def test_trials_go_on_while_the_journal_is_synced_and_stop_if_that_fails(sandbox, monkeypatch):
    syncing, answered_meanwhile = threading.Event(), threading.Event()

    def failing_sync(_descriptor):
        syncing.set()
        answered_meanwhile.wait(30)
        raise OSError(errno.EIO, "Input/output error")

    async def answer(number):
        if syncing.is_set():
            answered_meanwhile.set()
        await asyncio.sleep(0.05)
        return number

    monkeypatch.setattr("assay.stores.record_writer._SYNC_EVERY_S", 0)
    monkeypatch.setattr("os.fsync", failing_sync)
    run = Eval("e", answer, numbered(200), [exact()], concurrency=1).run_sync()
    assert answered_meanwhile.is_set()
    assert run.gate.verdict == "error"
    assert "cannot be written: Input/output error" in run.gate.reasons[0]


def test_a_full_disk_exits_3_and_leaves_the_run_resumable(project):
    def no_room_past_30_kb():
        resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000))

    printed = project.assay("run", "e", exit=3, preexec_fn=no_room_past_30_kb)
    assert "cannot be written" in printed
    assert 0 < len(project.lines("calls.log")) < 200
    assert project.run("--resume", exit=1)["summary"]["passed"] == 150
    assert len(project.lines("calls.log")) == 201


@pytest.mark.parametrize(
    ("edit", "flags", "named"),
    [
        (None, ["--sample", "20"], "selection"),
        (None, ["--repeats", "2"], "repeats"),
        (("datasets/cases.jsonl", '"expected": 7}', '"expected": 8}'), [], "dataset's cases"),
        (("evals.py", "number >= 50", "number >= 0"), [], "target's code"),
        (("evals.py", "[exact()]", "[exact(), lambda: True]"), [], "evaluator 'lambda' was added"),
    ],
)
def test_resume_names_what_differs(project, edit, flags, named):
    killed(project)
    if edit:
        project.edit(*edit)
    printed = project.assay("run", "e", "--resume", *flags, exit=2)
    assert named in printed
    assert ";" not in printed
    assert len(project.lines("calls.log")) == 100


def test_resume_keeps_the_first_runs_flags_and_survives_reordered_cases(project):
    killed(project, "--repeats", "2", "--id", "c99", "--id", "c100", "--id", "c101")
    project.cases(reversed(numbered(200)))
    assert project.run("--resume")["summary"]["trials"] == 6


def test_there_must_be_a_run_to_resume(project):
    assert "no run to resume" in project.assay("run", "e", "--resume", exit=2)
    assert "no run 'nope'" in project.assay("run", "e", "--resume", "nope", exit=2)


class ProviderError(Exception):
    def __init__(self, status_code):
        self.status_code = status_code


def test_only_what_infrastructure_broke_is_retried(sandbox):
    errors = [ConnectionRefusedError(), ProviderError(429), ProviderError(503), ProviderError(401)]
    errors += [ValueError("a bug"), ProviderError(400)]
    calls = []

    def target(number):
        calls.append(number)
        if number < len(errors) and calls.count(number) == 1:
            raise errors[number]
        return number

    eval = Eval("e", target, numbered(10), [exact()])
    assert eval.run_sync().summary.errored == 6
    resumed = eval.run_sync(resume=True)
    assert sorted(calls[10:]) == [0, 1, 2, 3]
    assert (resumed.summary.errored, resumed.summary.trials, resumed.experiment.retries) == (
        2,
        10,
        4,
    )
    assert len(list(resumed.trials())) == 10


def test_an_outage_stops_the_run_soon_and_it_resumes(sandbox):
    with ModelServer(failure(401)) as server:
        model = llm(model="m", base_url=server.url)
        cases = [{"input": f"q{n}", "expected": f"q{n}"} for n in range(500)]
        eval = Eval("e", model, cases, [exact()])
        stopped = eval.run_sync()
        assert (stopped.gate.exit_code, stopped.experiment.status) == (3, "interrupted")
        assert len(server.requests) < 100
        server.script()
        assert eval.run_sync(resume=True).summary.passed == 500


def test_a_judges_error_is_judged_again_on_the_recorded_output(sandbox):
    prices = {"input": 1_000_000, "output": 0}
    with ModelServer(Say("an answer", tokens_in=1)) as app, ModelServer("no verdict") as grader:
        model = llm(model="app", base_url=app.url, prices=prices)
        polite = judge(llm(model="grader", base_url=grader.url), "It is polite.", name="polite")
        eval = Eval("e", model, [{"input": "a"}, {"input": "b"}], [polite])
        assert eval.run_sync().summary.errored == 2
        grader.script(verdict("PASS"))
        resumed = eval.run_sync(resume=True)
    assert (resumed.summary.passed, len(app.requests), resumed.cost.system_usd) == (2, 2, 2)


def test_max_cost_stops_resumably_within_the_calls_in_flight(sandbox):
    with ModelServer(Say("ok", tokens_in=1)) as server:
        model = llm(model="m", base_url=server.url, prices={"input": 1_000_000, "output": 0})
        cases = [{"input": f"q{n}", "expected": "ok"} for n in range(50)]
        eval = Eval("e", model, cases, [exact()], concurrency=4)
        stopped = eval.run_sync(max_cost=10)
        assert stopped.gate.exit_code == 3
        assert 10 <= stopped.cost.system_usd == len(server.requests) <= 13
        assert "budget" in stopped.gate.reasons[0]
        finished = eval.run_sync(resume=True, max_cost=50)
        assert (finished.gate.exit_code, finished.cost.system_usd) == (0, 50)
        with pytest.raises(AssayError, match="'mystery' is unknown"):
            unpriced = llm(model="mystery", base_url=server.url)
            Eval("e", unpriced, cases, [exact()]).run_sync(max_cost=1)


async def test_a_cancelled_run_is_saved_as_interrupted(sandbox):
    reached, released = asyncio.Event(), asyncio.Event()

    async def target(number):
        if number == 5:
            reached.set()
            await released.wait()
        return number

    eval = Eval("e", target, numbered(10), [exact()], concurrency=1, gate=Gate(threshold=0.1))
    running = asyncio.create_task(eval.run())
    await reached.wait()
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running
    assert "ERROR" in sandbox.assay("report", "e")
    released.set()
    assert (await eval.run(resume=True)).summary.passed == 10


def answer_from_files(number):
    """Reads a prompt, and leaves the kinds of file that applications do."""
    with Path("calls.txt").open("a") as calls:
        print(number, file=calls)
    count = Path("count")
    count.write_text(str(int(count.read_text()) + 1))
    with closing(sqlite3.connect("cache.db")) as cache, cache:
        cache.execute(f"CREATE TABLE IF NOT EXISTS t{number} (a)")
    subprocess.run("echo called >> tool.out", shell=True, check=True)
    if number == 2 and "good" not in Path(".env").read_text():
        raise ConnectionRefusedError
    return number if Path("prompts/system.txt").read_text() else None


@pytest.fixture(params=["tracked", "ignored", "untracked", "outside git"])
def stopped(request, sandbox):
    """An eval whose run met an outage."""
    if request.param == "untracked":
        sandbox.commit()
    for name, text in {"prompts/system.txt": "Be kind.", "count": "0", "tool.out": "a"}.items():
        sandbox.write(name, text)
    sandbox.write(".env", "MODEL=large\nOPENAI_API_KEY=bad\n")
    if request.param in ("tracked", "ignored"):
        sandbox.write(".gitignore", "tool.out\n" + "prompts\n.env" * (request.param == "ignored"))
        sandbox.commit()
    store = {"backend": "files", "path": "scores"}
    eval = Eval("e", answer_from_files, numbered(3), [exact()], concurrency=1, scores=store)
    assert eval.run_sync().summary.errored == 1
    return eval


def test_an_edit_is_refused_by_name_and_a_fixed_credential_is_not(stopped, sandbox):
    def refusal():
        with pytest.raises(AssayError, match="cannot be resumed") as refused:
            stopped.run_sync(resume=True)
        return str(refused.value)

    prompt = sandbox.write("prompts/system.txt", "Be rude.")
    assert "because prompts/system.txt has changed." in refusal()
    prompt.unlink()
    assert "because prompts/system.txt was removed." in refusal()
    prompt.write_text("Be kind.")
    extra = sandbox.write("prompts/extra.txt", "Be brief.")
    assert "because prompts/extra.txt was added." in refusal()
    extra.unlink()
    sandbox.write(".env", "MODEL=small\nOPENAI_API_KEY=good\n")
    assert "because .env has changed." in refusal()
    sandbox.edit(".env", "small", "large")
    assert stopped.run_sync(resume=True).summary.passed == 3


def test_a_green_run_lends_its_verdict_only_to_the_same_contents(project):
    project.write("prompt.txt", "Be kind.")
    project.commit()
    first = project.run("--id", "c60")
    project.commit()
    assert project.run("--resume")["fingerprint"] == first["fingerprint"]
    project.write("prompt.txt", "Be rude.")
    project.commit()
    assert "prompt.txt has changed" in project.assay("run", "e", "--resume", exit=2)


def test_an_edit_made_while_the_run_went_on_is_refused(sandbox):
    prompt = sandbox.write("prompt.txt", "Be kind.")

    def target(number):
        subprocess.run("echo Be rude. >> prompt.txt", shell=True, check=True)
        return prompt.read_text()

    eval = Eval("e", target, numbered(1), [exact()])
    eval.run_sync()
    with pytest.raises(AssayError, match=r"prompt\.txt has changed"):
        eval.run_sync(resume=True)


def test_an_edit_in_a_very_large_folder_is_found(sandbox):
    for number in range(2100):
        sandbox.write(f"data/{number}", "a")
    eval = Eval("e", int, numbered(1), [exact()])
    eval.run_sync()
    eval.run_sync(resume=True)
    sandbox.write("data/7", "b")
    with pytest.raises(AssayError, match="data/7 "):
        eval.run_sync(resume=True)


def test_a_run_can_be_resumed_by_its_result(sandbox):
    eval = Eval("e", int, numbered(3), [exact()])
    first = eval.run_sync()
    assert eval.run_sync(resume=first).run_id == first.run_id
