"""A run on workers is the run that one process would have made."""

import socket
import sys

import pytest

from assay import Eval, exact
from assay.core.errors import InfrastructureError, UsageError
from assay.workflows.workers import dask_pool
from tests.support.projects import finish, numbered, wait_until

VARIED = """
    import asyncio, dataclasses
    from assay import Eval, exact, graph, op

    @dataclasses.dataclass
    class Reply:
        text: str

    @op(type="tool")
    def find(n):
        return n

    @graph
    def answer(n):
        print("not a message")
        assert n != 1, "no good"
        odd = {2: lambda: 1 / 0, 3: lambda: Reply("é"), 4: lambda: 10**30}
        return odd[n]() if n in odd else find(n)

    async def even(input):
        await asyncio.sleep(0)
        return input % 2 == 0

    def traced(trace):
        return len(trace.rows) > 1

    e = Eval("e", answer, "dataset:cases", [exact(), even, traced], repeats=2, threshold=0.9)
"""
PLACES = """
    import os, time
    from assay import Eval

    def answer(n):
        return {"worker": os.environ["WORKER"], "version": 1}

    e = Eval("e", answer, "dataset:cases", [lambda output: True])
"""


def outcome(report):
    items = [
        {key: item[key] for key in ("case", "repeat", "status", "output", "error", "checks")}
        for item in sorted(report["items"], key=lambda item: (item["case"], item["repeat"]))
    ]
    counts = {key: value for key, value in report["summary"].items() if not key.endswith("_ms")}
    metrics = {name: found for name, found in report["metrics"].items() if name != "latency_ms"}
    return items, counts, metrics, report["gate"], report["fingerprint"]


def test_results_equal_those_of_one_process(sandbox, cluster):
    sandbox.write("evals.py", VARIED)
    sandbox.cases(numbered(60))
    alone = sandbox.run(exit=1)
    assert {item["status"] for item in alone["items"]} == {"pass", "fail", "error"}
    assert outcome(sandbox.run("--dask", cluster.address, exit=1)) == outcome(alone)
    assert outcome(sandbox.run("--dask", "local", exit=1)) == outcome(alone)


def test_long_lived_workers_share_the_trials_and_never_run_stale_code(sandbox, cluster):
    sandbox.write("evals.py", PLACES)
    sandbox.cases(numbered(8))
    for version in (1, 2):
        outputs = [item["output"] for item in sandbox.run("--dask", cluster.address)["items"]]
        assert {output["worker"] for output in outputs} == {"1", "2"}
        assert {output["version"] for output in outputs} == {version}
        sandbox.edit("evals.py", f'"version": {version}', f'"version": {version + 1}')


@pytest.mark.parametrize("direct", [False, True])
def test_a_client_may_be_the_executor_and_stays_open(sandbox, cluster, direct):
    sandbox.write("evals.py", PLACES)
    sandbox.cases(numbered(8))
    sys.path.insert(0, str(sandbox.root))
    from distributed import Client
    from evals import e

    with Client(cluster.address, direct_to_workers=direct) as client:
        run = e.run_sync(executor=client)
        assert client.submit(abs, -1).result() == 1
    assert {trial.output["worker"] for trial in run.trials()} == {"1", "2"}


def test_timeouts_hold_and_a_slow_trial_holds_up_no_other(sandbox, cluster):
    sandbox.write(
        "evals.py",
        """
        import time
        from pathlib import Path
        from assay import Eval, Gate, exact

        def answer(n):
            while n == 0 and not Path("go.log").exists():
                time.sleep(0.01)
            return n

        def hangs(n):
            time.sleep(1000 * (n == 0))
            return n

        async def blocks(n):
            return hangs(n)

        e = Eval("e", answer, "dataset:cases", [exact()])
        timed = [Eval(f.__name__, f, e.dataset, [exact()], timeout=1) for f in (hangs, blocks)]
        """,
    )
    sandbox.cases(numbered(8))
    process = sandbox.start("run", "e", "--dask", cluster.address)
    wait_until(lambda: any(len(sandbox.lines(r / "trials.jsonl")) == 7 for r in sandbox.records()))
    sandbox.write("go.log", "")
    finish(process, exit=0)
    for name in ("hangs", "blocks"):
        report = sandbox.run("--dask", cluster.address, name=name, exit=3)
        errors = {item["case"]: item["error"] for item in report["items"] if item["error"]}
        assert errors == {"c0": "The target did not finish within 1 s."}


def test_a_workers_secret_never_leaves_it(sandbox, cluster):
    sandbox.write(
        "evals.py",
        """
        import os
        from assay import Eval, op

        @op
        def answer(n):
            key = os.environ["SHOP_API_KEY"]
            assert n, f"bad key {key}"
            return [key, os.environ.get("OTHER_API_KEY")]

        e = Eval("e", answer, "dataset:cases", [lambda output: True])
        """,
    )
    sandbox.cases(numbered(2))
    sandbox.env["OTHER_API_KEY"] = "coordinator-only-1234"
    report = sandbox.run("--dask", cluster.address, exit=1)
    assert [item["output"] for item in outcome(report)[0]] == [None, ["[redacted]", None]]
    files = [file for file in sandbox.root.rglob("*") if file.is_file()]
    assert not [file for file in files if b"worker-only" in file.read_bytes()]


def test_a_baseline_is_run_and_the_comparison_stops_early(sandbox, cluster):
    sandbox.write("bot.py", "def answer(n):\n    return n\n")
    sandbox.write(
        "evals.py",
        """
        from assay import Eval, exact
        e = Eval("e", "bot:answer", "dataset:cases", [exact()])
        """,
    )
    sandbox.cases(numbered(600))
    sandbox.commit()
    sandbox.git("checkout", "-q", "-b", "change")
    sandbox.edit("bot.py", "return n", "return -1")
    flags = ("--dask", cluster.address, "--run-baseline", "--stop-early", "--tolerance", 0.03)
    report = sandbox.run(*flags, exit=1)
    assert report["gate"]["verdict"] == "regressed"
    assert report["summary"]["trials"] < 600
    assert report["comparison"]["metrics"]["pass"]["diff"] == -1


@pytest.mark.parametrize("executor", ["locl", 4, "", "nonsense://x:1"])
def test_what_is_no_executor_is_refused(sandbox, executor):
    with pytest.raises(UsageError, match="address"):
        Eval("e", abs, numbered(1), [exact()]).run_sync(executor=executor)


def test_an_address_with_no_scheduler_is_an_outage(sandbox, monkeypatch):
    monkeypatch.setattr(dask_pool, "_CONNECT_S", 0.2)
    with socket.socket() as closed, pytest.raises(InfrastructureError, match="No Dask scheduler"):
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        Eval("e", abs, numbered(1), [exact()]).run_sync(executor=address)
    assert not sandbox.records()


def test_a_missing_extra_is_named(sandbox, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(UsageError, match=r"pip install .*distributed"):
        Eval("e", abs, numbered(1), [exact()]).run_sync(executor="tcp://127.0.0.1:1")
