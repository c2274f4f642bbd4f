"""A variant does not pass on what a sibling left in the application."""

import json

import pytest

from assay import Eval, exact
from tests.support.model_server import ModelServer
from tests.support.projects import numbered

EVALS = """
import pathlib
from assay import Eval, exact, llm

LIMITS = {{"large": 20, "small": {small}}}
kept = {{}}

def ask(input, limit):
    return {asking}

async def answer(input, size):
    {body}

e = Eval("e", answer, "dataset:cases", [exact()], variants={{"size": list(LIMITS)}}, threshold=0.9)
"""
ASKING = {
    "no model": "input if input < limit else -1",
    "a model": "int(llm('llm:m').sync(f'{input} {limit}'))",
}
BODIES = {
    "client": "return ask(input, kept.setdefault({key}, LIMITS[size]))",
    "cache": """if (input, {key}) not in kept:
        kept[input, {key}] = ask(input, LIMITS[size])
    return kept[input, {key}]""",
    "file": """file = pathlib.Path(f"cache-{{input}}-{{{key}}}")
    if not file.exists():
        file.write_text(str(ask(input, LIMITS[size])))
    return int(file.read_text())""",
}


@pytest.fixture
def server(sandbox):
    def answer(seen):
        input, limit = map(int, seen.prompt.split())
        return str(input if input < limit else -1)

    with ModelServer(answer) as running:
        sandbox.write("assay.toml", running.table("m"))
        sandbox.cases(numbered(20))
        yield running


@pytest.mark.parametrize("asking", ASKING)
@pytest.mark.parametrize("state", BODIES)
def test_a_worse_variant_is_not_hidden_by_what_they_share(sandbox, server, state, asking):
    body = BODIES[state].format(key=0)
    sandbox.write("evals.py", EVALS.format(small=5, asking=ASKING[asking], body=body))
    printed = sandbox.assay("run", "e", "--concurrency", "1", exit=2)
    assert "`e--small`: It did just as the variant size=large did" in printed
    assert ("which another variant wrote" in printed) == (state == "file")


@pytest.mark.parametrize("state", BODIES)
def test_variants_that_truly_do_alike_pass_at_no_further_cost(sandbox, server, state):
    body = BODIES[state].format(key="size")
    sandbox.write("evals.py", EVALS.format(small=20, asking=ASKING["a model"], body=body))
    sandbox.assay("run", "e", "--out", "out")
    report = json.loads((sandbox.root / "out/e--small/experiment.json").read_text())
    assert report["gate"]["verdict"] == "pass" and len(server.requests) == 40
    assert (report["cost"]["system"]["calls"], report["summary"]["passed"]) == (20, 20)


@pytest.mark.parametrize(("state", "exit"), [("client", 1), ("cache", 1), ("file", 2)])
def test_variants_that_send_requests_of_their_own_are_compared_apart(sandbox, server, state, exit):
    asking = ASKING["no model"] if state == "file" else ASKING["a model"]
    body = "await llm('llm:m')(f'{input} {len(size) + (size < \"m\")}')\n    "
    evals = EVALS.format(small=20, asking=asking, body=body + BODIES[state].format(key=0))
    sandbox.write("evals.py", evals)
    sandbox.write(".gitignore", "cache-*")
    sandbox.commit()
    sandbox.git("checkout", "-qb", "feature")
    sandbox.edit("evals.py", '"small": 20', '"small": 5')
    flags = ("--run-baseline", "--baseline", "main", "--tolerance", "0.2", "--concurrency", "1")
    printed = sandbox.assay("run", "e", *flags, exit=exit)
    assert ("which another variant wrote" if state == "file" else "1 regressed") in printed


def test_an_import_that_rebuilds_a_database_does_not_make_them_differ(sandbox, server):
    building = """
import sqlite3
pathlib.Path("app.db").unlink(missing_ok=True)
db = sqlite3.connect("app.db", isolation_level=None)
db.execute("create table log (input)")
"""
    body = 'db.execute("insert into log values (?)", [input])\n    return input'
    sandbox.write("evals.py", EVALS.format(small=20, asking="None", body=body) + building)
    sandbox.assay("run", "e")


def test_the_variants_of_a_later_eval_do_not_find_what_an_earlier_one_left(sandbox):
    sandbox.cases(numbered(20))
    evals = """
        from assay import Eval, Gate, exact
        LIMITS, kept = {"first": 20, "second": 20}, {}

        def target(name):
            return lambda n, style=0: n if n < kept.setdefault("index", LIMITS[name]) else -1

        gate = Gate(tolerance=0.2)
        a = Eval("a", target("first"), "dataset:cases", [exact()], gate=gate)
        b = Eval("b", target("second"), "dataset:cases", [exact()], gate=gate,
                 variants={"style": [1, 2]})
        """
    sandbox.write("evals.py", evals)
    sandbox.assay("run", "--all", "--baseline", "latest")
    sandbox.edit("evals.py", '"second": 20', '"second": 5')
    assert "2 regressed" in sandbox.assay("run", "--all", "--baseline", "latest", exit=1)


def test_alike_variants_of_a_script_cannot_be_told_apart(sandbox):
    def run(**gate):
        variants = {"size": [1, 2]}
        return Eval("e", lambda x, size: x, numbered(5), [exact()], variants=variants, **gate)

    gate = run(threshold=0.9).run_sync().gate
    assert (gate.verdict, gate.exit_code) == ("inconclusive", 0)
    assert run().run_sync().gate.verdict == "pass"
