"""Several evals and variants, through the command line."""

import csv
import json

import pytest

from tests.support.model_server import ModelServer
from tests.support.projects import finish, numbered, wait_until

EVALS = """
from assay import Eval, exact

def answer(input, miss=-1):
    return "=1+1" if input == miss else input

good = Eval("good", answer, "dataset:cases", [exact()])
bad = Eval("bad", lambda input: answer(input, 2), "dataset:cases", [exact()])
grid = Eval("grid", answer, "dataset:cases", [exact()], variants={"miss": [-1, 3]}, threshold=0.5)
"""


def read(sandbox, name):
    return json.loads((sandbox.root / name).read_text())


def test_all_has_one_summary_and_a_broken_module_hides_no_eval(sandbox):
    sandbox.cases(numbered(5))
    sandbox.write("evals/fine.py", EVALS)
    sandbox.assay("run", "good", "grid")
    sandbox.assay("run", "good", "bad", exit=1)
    sandbox.write("evals/broken.py", "from assay import Eval\nimport gone\ne = Eval('e', 0, [])")
    printed = sandbox.assay("run", "--all", "--out", "out", "--label", "@all", exit=2)
    folders = {path.parent.name for path in sandbox.root.glob("out/*/experiment.json")}
    assert folders == {"good", "bad", "grid--miss--1", "grid--miss-3"}
    for text in (printed, (sandbox.root / "out/report.md").read_text()):
        assert all(word in text for word in ("evals.broken", "gone", "good", "bad", "grid"))
    assert read(sandbox, "out/group.json")["gate"]["exit_code"] == 2
    assert "@all" in sandbox.assay("list", "grid")
    assert "Variants of grid" in sandbox.assay("report", "grid")


def test_failed_reruns_only_the_failures_and_csv_keeps_text(sandbox):
    sandbox.cases(numbered(5))
    sandbox.write("evals.py", EVALS)
    assert "no run here yet" in sandbox.assay("run", "bad", "--failed", exit=2)
    sandbox.assay("run", "good", "bad", exit=1)
    sandbox.assay("run", "bad", "--failed", "--report", "csv", "--out", "out", exit=1)
    with (sandbox.root / "out/trials.csv").open(encoding="utf-8-sig", newline="") as file:
        assert [(row["case"], row["output"]) for row in csv.DictReader(file)] == [("c2", "'=1+1")]
    assert "nothing to run again" in sandbox.assay("run", "good", "--failed", exit=2)
    assert "was left out" in sandbox.assay("run", "good", "bad", "--failed", exit=1)


def test_a_killed_group_resumes_and_starts_what_never_began_with_its_options(sandbox):
    sandbox.cases(numbered(30))
    sandbox.write(
        "evals.py",
        """
        import os, time
        from assay import Eval, exact

        def answer(input, size=0):
            with open("calls.log", "a") as log:
                print(input, size, file=log)
            time.sleep(60 * (input > 5 and "HANG" in os.environ))
            return input

        a = Eval("a", answer, "dataset:cases", [exact()], variants={"size": [1, 2]}, concurrency=2)
        b = Eval("b", answer, "dataset:cases", [exact()])
        """,
    )
    sandbox.env["HANG"] = "1"
    process = sandbox.start("run", "--all", "--repeats", "2", "--label", "first")
    wait_until(lambda: sum(line[0] == "6" for line in sandbox.lines("calls.log")) == 2)
    process.kill()
    finish(process, -9)
    del sandbox.env["HANG"]
    sandbox.assay("run", "--all", "--resume", "--out", "out")
    assert len(sandbox.lines("calls.log")) == 3 * 60 + 2
    assert len(sandbox.records("a--size-1")) == 1
    assert read(sandbox, "out/b/experiment.json")["label"] == "first"


def test_each_variant_runs_its_own_merge_base_and_only_an_added_one_may_lack_it(sandbox):
    sandbox.cases(numbered(40))
    sandbox.write("app.py", "def answer(input, size):\n    return input\n")
    sandbox.write(
        "evals.py",
        """
        from assay import Eval, Gate, exact
        e = Eval("e", "app:answer", "dataset:cases", [exact()], variants={"size": [1, 2]},
                 gate=Gate(tolerance=0.05))
        """,
    )
    sandbox.commit()
    sandbox.git("switch", "-qc", "change")
    sandbox.edit("app.py", "return input", "return input * size")
    sandbox.edit("evals.py", "[1, 2]", "[1, 2, 3]")
    printed = sandbox.assay("run", "--run-baseline", "--settle", "--out", "out", exit=1)
    verdicts = [run["gate"]["verdict"] for run in read(sandbox, "out/group.json")["runs"]]
    assert verdicts == ["pass", "regressed", "failed"] and "this run has no baseline" in printed
    sandbox.edit("evals.py", "[1, 2, 3]", "[1, 3]")
    printed = sandbox.assay("run", "--run-baseline", exit=2)
    assert "has no variant 'e--size-3'" in printed


def test_variants_run_on_workers(sandbox):
    sandbox.cases(numbered(5))
    sandbox.write("evals.py", EVALS)
    sandbox.assay("run", "grid", "--dask", "local", "--out", "out")
    runs = sorted(sandbox.root.glob("out/*/experiment.json"))
    assert [read(sandbox, path)["summary"]["passed"] for path in runs] == [5, 4]


def test_a_slice_that_broke_is_in_the_first_lines_of_the_summary(sandbox):
    sandbox.cases([x | {"tags": ["es" if x["input"] < 4 else "en"]} for x in numbered(600)])
    evals = EVALS.partition("bad =")[0].replace("input == miss", "input <= miss")
    sandbox.write("evals.py", evals)
    flags = ("run", "--all", "--baseline", "latest", "--tolerance", "0.03", "--out", "out")
    assert "down" not in sandbox.assay(*flags).splitlines()[0]
    sandbox.edit("evals.py", "miss=-1", "miss=3")
    assert "good: tag:es down 100" in sandbox.assay(*flags).splitlines()[0]
    title, summary = [line for line in sandbox.lines("out/report.md") if line[:1] not in "<"][:2]
    assert "PASS" in title and "✅" not in title and "`tag:es` down 100" in summary


def test_an_earlier_eval_does_not_fill_the_cache_of_one_that_gates_cost(sandbox):
    sandbox.cases(numbered(5))
    sandbox.write(
        "evals.py",
        """
        from assay import Eval, FakeModel, Gate, exact, graph
        model, asked = FakeModel("Some words"), set()

        @graph
        async def answer(input):
            if input not in asked:
                asked.add(input)
                await model("Hello")
            return input

        a = Eval("a", answer, "dataset:cases", [exact()])
        b = Eval("b", answer, "dataset:cases", [exact()], gate=Gate(threshold={"cost_usd": 1}))
        """,
    )
    sandbox.assay("run", "a", "b", "--out", "out")
    assert read(sandbox, "out/b/experiment.json")["cost"]["system"]["calls"] == 5


REMEMBERING = """
from pathlib import Path
from assay import Eval, Gate, exact

LIMITS, ANSWERS = {"chat": 0, "mail": 0}, {}

def answer(number, way="chat"):
    return ANSWERS.setdefault(number, number if number >= LIMITS[way] else None)

def mail(number):
    return answer(number, "mail")

rest = {"dataset": "dataset:cases", "evaluators": [exact()], "gate": Gate(tolerance=0.2)}
"""
TWO_EVALS = 'a, b = Eval("chat", answer, **rest), Eval("mail", mail, **rest)'


def on_a_branch(sandbox, evals, files=()):
    sandbox.cases(numbered(40))
    for name, text in {"evals.py": evals, **dict(files)}.items():
        sandbox.write(name, text)
    sandbox.commit()
    sandbox.git("checkout", "-qb", "feature")


AGAINST_MAIN = ("run", "--all", "--baseline=main", "--run-baseline")


def test_what_one_eval_leaves_in_memory_does_not_hide_anothers_drop(sandbox):
    on_a_branch(sandbox, REMEMBERING + TWO_EVALS)
    sandbox.edit("evals.py", '"mail": 0', '"mail": 30')
    assert "10 of 40" in sandbox.assay(*AGAINST_MAIN, exit=1)


def test_a_variable_that_one_evals_target_sets_does_not_reach_the_next(sandbox):
    bot = """
import os
LIMIT = int(os.environ.setdefault("LIMIT", "0"))
def answer(number): return number if number >= LIMIT else None
"""
    evals = 'a, b = Eval("chat", "chat:answer", **rest), Eval("mail", "mail:answer", **rest)'
    on_a_branch(sandbox, REMEMBERING + evals, {"chat.py": bot, "mail.py": bot})
    sandbox.edit("mail.py", '"0"', '"30"')
    assert "10 of 40" in sandbox.assay(*AGAINST_MAIN, exit=1)


@pytest.mark.parametrize(
    "obstacle",
    [
        'import fcntl\nfcntl.flock(lock := open("a.lock", "w"), fcntl.LOCK_EX | fcntl.LOCK_NB)\n',
        'rest["dataset"] = [{"input": n, "expected": n, "hook": lambda: 0} for n in range(40)]\n',
    ],
    ids=["a lock", "cases that cannot be pickled"],
)
def test_an_eval_that_cannot_have_its_own_process_runs_and_does_not_pass(sandbox, obstacle):
    on_a_branch(sandbox, REMEMBERING + obstacle + TWO_EVALS, {".gitignore": "*.lock"})
    sandbox.assay(*AGAINST_MAIN[:3])
    sandbox.write("README.md", "Hello")
    sandbox.commit()
    sandbox.assay(*AGAINST_MAIN[:3], "--out", "out")
    first, second = (read(sandbox, f"out/{x}/experiment.json")["gate"] for x in ("chat", "mail"))
    assert (first["verdict"], second["verdict"]) == ("pass", "inconclusive")
    assert "a command of its own" in " ".join(second["reasons"])


def test_a_late_call_shows_from_an_evals_own_process(sandbox):
    evals = """
import asyncio
from assay import Eval, Gate, exact, llm

with_model = llm(model="m", base_url="URL")

async def later():
    await asyncio.sleep(0.2)
    await with_model("And?")

async def answer(number):
    await with_model("Hi")
    answer.task = asyncio.create_task(later())
    return number

a = Eval("a", int, "dataset:cases", [exact()])
b = Eval("b", answer, "dataset:cases", [exact()], gate=Gate(threshold={"tokens": 10**6}))
"""
    sandbox.cases(numbered(1))
    with ModelServer() as server:
        sandbox.write("evals.py", evals.replace("URL", server.url))
        assert "outside any trial" in " ".join(sandbox.assay("run", "--all", exit=3).split())


def test_a_renamed_module_of_evals_does_not_excuse_a_lost_eval(sandbox):
    made = "from assay import Eval, exact\nfrom app import NAMES\n"
    made += 'globals().update({x: Eval(x, int, "dataset:cases", [exact()]) for x in NAMES})'
    files = {"evals/made.py": made, "evals/old.py": EVALS.partition("bad =")[0]}
    sandbox.cases(numbered(5))
    for name, text in (files | {"app.py": 'NAMES = ["en", "es"]'}).items():
        sandbox.write(name, text)
    sandbox.commit()
    sandbox.assay("run", "--all")
    sandbox.git("checkout", "-qb", "feature")
    sandbox.git("mv", "evals/old.py", "evals/new.py")
    sandbox.edit("app.py", ', "es"', "")
    printed = sandbox.assay(*AGAINST_MAIN[:3], "--tolerance=0.5", exit=2)
    assert "no edit to its module" in " ".join(printed.split())


def test_a_cache_on_disk_shows_from_an_evals_own_process(sandbox):
    cached = """
def mail(number):
    if not (file := Path(f"{number}.kept")).exists():
        file.write_text(str(answer(number, "mail")))
    return int(file.read_text())
"""
    sandbox.cases(numbered(40))
    sandbox.write("evals.py", REMEMBERING + cached + TWO_EVALS)
    sandbox.write(".gitignore", "*.kept")
    sandbox.commit()
    sandbox.assay("run", "--all", "--baseline=main")
    sandbox.git("checkout", "-qb", "feature")
    sandbox.edit("evals.py", '"mail": 0', '"mail": 30')
    printed = sandbox.assay("run", "--all", "--baseline=main", exit=2)
    assert ".kept, which run" in " ".join(printed.split())
