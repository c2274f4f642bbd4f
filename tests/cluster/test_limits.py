"""Limits are the run's, however many workers it has."""

import pytest

from tests.support.model_server import ModelServer, Say, verdict
from tests.support.projects import numbered

CALLING = """
    from assay import Eval, llm
    e = Eval("e", llm("llm:bot"), "dataset:cases", [lambda output: True])
"""
JUDGING = """
    from assay import Eval, judge
    e = Eval("e", str, "dataset:cases", [judge("llm:bot", "It is fine.")], judge_concurrency=%s)
"""
# Each call of ten tokens costs a dollar.
DOLLAR_A_CALL = {"input": 100_000, "output": 0}


@pytest.fixture
def server():
    with ModelServer() as server:
        yield server


def test_concurrency_counts_the_whole_cluster(sandbox, cluster, server):
    server.script(Say("ok", delay=0.3))
    sandbox.write("assay.toml", server.table("bot"))
    sandbox.write("evals.py", CALLING)
    sandbox.cases(numbered(12))
    sandbox.run("--dask", cluster.address, "--concurrency", 3)
    assert len(server.requests) == 12
    assert 1 < server.peak <= 3


def test_a_rate_limit_counts_the_whole_cluster(sandbox, cluster, server):
    """A minute's tokens cover one request, so a limit for each worker would let two through."""
    sandbox.write("assay.toml", server.table("bot", tokens_per_minute=1))
    sandbox.write("evals.py", CALLING.replace("True])", "True], timeout=4)"))
    sandbox.cases(numbered(4))
    report = sandbox.run("--dask", cluster.address, exit=3)
    assert len(server.requests) == report["summary"]["passed"] == 1


def test_a_budget_counts_the_whole_cluster_and_the_run_resumes(sandbox, cluster, server):
    sandbox.write("assay.toml", server.table("bot", prices=DOLLAR_A_CALL))
    sandbox.write("evals.py", CALLING)
    sandbox.cases(numbered(30))
    flags = ("--dask", cluster.address, "--concurrency", 2)
    report = sandbox.run(*flags, "--max-cost", 9.5, exit=3)
    assert "budget" in sandbox.printed
    assert len(server.requests) in (10, 11)
    assert report["cost"]["system_usd"] == pytest.approx(len(server.requests))
    assert sandbox.run(*flags, "--resume")["summary"]["passed"] == len(server.requests) == 30


def test_a_trial_stops_calling_when_another_worker_spent_the_budget(sandbox, cluster, server):
    tables = server.table("dear", prices=DOLLAR_A_CALL)
    sandbox.write("assay.toml", tables + server.table("free", prices={"input": 0, "output": 0}))
    sandbox.write(
        "evals.py",
        """
        from assay import Eval, llm

        async def answer(n):
            while True:
                await llm("llm:dear" if n else "llm:free")("again")

        e = Eval("e", answer, "dataset:cases", [lambda output: True], timeout=60)
        """,
    )
    sandbox.cases(numbered(2))
    report = sandbox.run("--dask", cluster.address, "--max-cost", 2.5, exit=3)
    assert ["budget" in item["error"] for item in report["items"]] == [True, True]


def test_judge_concurrency_counts_the_whole_cluster(sandbox, cluster, server):
    server.script(Say(verdict("PASS"), delay=0.1))
    sandbox.write("assay.toml", server.table("bot"))
    sandbox.write("evals.py", JUDGING % 1)
    sandbox.cases(numbered(8))
    assert sandbox.run("--dask", cluster.address)["summary"]["passed"] == 8
    assert (len(server.requests), server.peak) == (8, 1)


def test_no_question_is_paid_for_twice_by_workers_or_by_later_runs(sandbox, cluster, server):
    server.script(Say(verdict("PASS"), delay=0.2))
    sandbox.write("assay.toml", server.table("bot"))
    sandbox.write("evals.py", JUDGING % None)
    sandbox.cases([{"id": f"c{n}", "input": n // 4} for n in range(8)])
    for flags in (("--dask", cluster.address), (), ("--dask", cluster.address)):
        assert sandbox.run(*flags)["summary"]["passed"] == 8
        assert len(server.requests) == 2
    sandbox.run("--dask", cluster.address, "--no-cache")
    assert len(server.requests) == 10
