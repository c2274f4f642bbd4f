"""Replay from the command line and from pytest, with git baselines, extra trials and workers."""

import itertools
import json
import random
from collections import Counter

import pytest

from assay.stores.record import Record
from tests.pytest_plugin.conftest import Suite
from tests.support.model_server import Say
from tests.support.projects import numbered

APP = """
from assay import llm

def prompt(number):
    return f"Case {number}"

async def answer(number):
    return await llm("llm:m")(prompt(number))
"""
EVALS = """
from app import answer
from assay import Eval, Gate

def is_right(output):
    return output.startswith("right")

e = Eval("e", answer, "dataset:cases", [is_right], gate=Gate(tolerance=0.03))
"""
TESTS = """
from app import answer

@each_case
def test_reply(case, run_case):
    got = run_case.sync(answer, case)
    assert got.output.startswith(("right", "wrong"))
"""


@pytest.fixture
def project(server, sandbox):
    """On a branch. Every reply is unique, and three of the 30 cases are flaky."""
    serial, chance = itertools.count(), random.Random(1)

    def reply(seen):
        fails = int(seen.prompt.split()[1]) % 10 == 0 and chance.random() < 0.3
        return f"{'wrong' if fails or 'badly' in seen.prompt else 'right'} {next(serial)}"

    server.script(reply)
    sandbox.write("assay.toml", server.table("m"))
    sandbox.write("app.py", APP)
    sandbox.write("evals.py", EVALS)
    sandbox.cases([{"id": f"c{n}", "input": n} for n in range(30)])
    sandbox.commit()
    sandbox.git("checkout", "-qb", "branch")
    return sandbox


def outputs_of(record):
    return [trial.output for trial in record.attempts()]


def test_settling_replays_each_trial_of_the_baseline_once(server, project):
    project.edit("app.py", '{number}"', '{number}" + " please" * (number < 6)')
    flags = ("--run-baseline", "--replay", "--settle")
    for more in ((), ("--dask", "local")):
        server.requests.clear()
        report = project.run(*flags, *more)
        records = {folder.name: Record(folder) for folder in project.records()}
        own = records[report["run_id"]]
        old = [x for x in records.values() if x.experiment.origin == "run-baseline"]
        assert report["gate"]["verdict"] == "pass" and report["comparison"]["extra_trials"]
        assert max(Counter(outputs_of(own)).values()) == 1
        assert not any(record.experiment.cost.replayed_calls for record in old)
        theirs = {output for record in old for output in outputs_of(record)}
        for trial in own.attempts():
            assert (trial.output in theirs) == (int(trial.case[1:]) >= 6)
    # The second push finds the baseline's trials kept, so it pays for little but its own change.
    assert sum("please" not in seen.prompt for seen in server.requests) < 60
    assert [change["cases"] for change in report["replay"]["changes"]] == [6]


def test_a_harmful_change_is_confirmed(project):
    project.edit("app.py", '{number}"', '{number}" + " badly" * (0 < number < 4)')
    report = project.run("--run-baseline", "--replay", exit=1)
    assert report["gate"]["verdict"] == "regressed"
    assert report["replay"]["changes"][0]["case"] in ("c1", "c2", "c3")


def test_the_merge_base_gets_a_live_run_and_only_that_is_its_baseline(server, project):
    flags = ("--baseline", "main", "--replay")
    live, replayed = project.run(*flags), project.run(*flags)
    assert (len(server.requests), replayed["cost"]["system"]["replayed"]) == (30, 30)
    project.write("notes.txt", "A change")
    assert project.run(*flags)["comparison"]["baseline"] == live["run_id"]
    refusal = project.assay("accept", replayed["run_id"], exit=2)
    assert "cannot be a baseline" in refusal and len(server.requests) == 30


def test_a_pytest_session_replays_with_and_without_workers(server, project):
    suite = Suite(project)
    suite.tests(TESTS)
    gate = ("--assay-baseline=latest", "--assay-tolerance=0.5")
    live = suite.run(*gate)
    project.edit("app.py", '{number}"', '{number}" + " please" * (number == 3)')
    for more in (gate, ("-p", "xdist", "-n2")):
        again = suite.run(*more, "--assay-replay")
        assert len(server.requests) == 12
    assert again["cost"]["system"]["replayed"] == 11
    assert suite.run(*gate, "--assay-replay")["comparison"]["baseline"] == live["run_id"]
    assert "Case 3 please" in suite.printed
    lines = (project.records("pytest")[0] / "trials.jsonl").read_text().splitlines()
    assert sum("sent to" in json.dumps(line) for line in lines) == 1
    suite.run("--assay-replay", "test_it.py", exit=4)
    assert "put it before the option" in suite.printed


def test_a_pytest_session_keeps_the_pace_of_its_slowest_trials(server, project):
    server.script(lambda _: Say("right", delay=0.3))
    suite = Suite(project)
    suite.tests(
        """
        import time
        from app import answer

        async def in_time(number):
            began = time.monotonic()
            await answer(number)
            return number if time.monotonic() - began < float(os.environ["SECONDS"]) else None

        @pytest.mark.parametrize("case", cases(numbered))
        def test_reply(case, run_case):
            run_case.sync(in_time, case, [exact()])
        """.replace("numbered", str(numbered(7)))
    )
    suite.run(SECONDS="30")
    suite.run("--assay-replay", "--assay-threshold=0.5", exit=1, SECONDS="0.25")
    assert "at their live pace" in " ".join(suite.printed.split())


def test_a_server_that_the_project_wrote_to_as_it_loaded_is_called_live(project, server):
    upload = f'import httpx\nhttpx.post("{server.url}/prompts", json={{}})\nfrom assay'
    server.script(lambda _: "right")
    project.run()
    project.edit("app.py", "from assay", upload)
    assert project.run("--replay")["replay"]["live_trials"] == 30
    assert "were live" in project.printed


def test_one_that_it_only_asked_as_it_loaded_is_replayed(project, server):
    body = {"model": "m", "messages": [{"role": "user", "content": "Warm up."}]}
    asking = f'import httpx\nhttpx.post("{server.url}/chat/completions", json={body})\nfrom assay'
    server.script(lambda _: "right")
    project.run()
    project.edit("app.py", "from assay", asking)
    assert project.run("--replay")["replay"]["live_trials"] == 0


def test_the_totals_of_several_evals_have_the_merge_bases_cost(project):
    project.edit("app.py", "def prompt", "# Reworded.\ndef prompt")
    printed = project.assay("run", "--all", "--run-baseline", "--replay", "--no-confirm")
    assert "merge-base cost" in printed.rpartition("In all")[2]
