"""The baseline is scored with today's checks, and never in a way that flatters the candidate."""

import dataclasses
import enum
import json
import os
import socket
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pydantic
import pytest

from assay import Eval, Gate, budget, contains, exact, graph, judge, llm, op, trajectory
from assay.core.errors import BaselineError
from assay.core.redaction import register_secret
from assay.stores.record import Record
from assay.workflows.baselines.comparing import compare_runs
from tests.support.model_server import ModelServer, verdict
from tests.support.projects import numbered

pytestmark = pytest.mark.usefixtures("sandbox")

CASES = numbered(200)


async def run(target, checks, against=None, cases=CASES, **options):
    gate = against and Gate(baseline=against.run_id, tolerance=0.05)
    return await Eval("e", target, cases, checks, gate=gate).run(**options)


def rates(result, metric="pass"):
    change = result.comparison.metrics[metric]
    return result.gate.verdict, round(change.baseline, 3), round(change.candidate, 3)


def said(result, *words):
    return any(all(word in warning for word in words) for warning in result.warnings)


def under(limit, read=lambda output: output):
    def small(output):
        return read(output) < limit

    return small


def wrong_below(count):
    return lambda number: 1000 if number < count else number


def under_the_file(output):
    return output < int(Path("limit.txt").read_text())


@pytest.mark.parametrize(
    ("before", "after", "broken", "expected", "words"),
    [
        ([under(200)], [under(100)], 0, ("pass", 0.5, 0.5), "has changed, and now fails 100"),
        ([under(100)], [under(200)], 40, ("regressed", 1, 0.8), "no longer fails 100"),
        ([exact()], [exact(), under(150)], 0, ("pass", 0.75, 0.75), "is new, and now fails 50"),
        ([exact()], [exact(), under(150)], 40, ("regressed", 0.75, 0.55), "is new"),
        ([exact(), under(100)], [exact()], 40, ("regressed", 1, 0.8), "is gone"),
    ],
)
async def test_an_edited_added_or_removed_check_just_works(before, after, broken, expected, words):
    old = await run(int, before)
    journal = (old.path / "trials.jsonl").read_bytes()
    for options in ({}, {"resume": True}):
        new = await run(wrong_below(broken), after, old, **options)
        assert rates(new) == expected
        assert said(new, "'small'", words)
    assert (old.path / "trials.jsonl").read_bytes() == journal


@pytest.mark.parametrize("stop_early", [False, True])
@pytest.mark.parametrize(("first", "then", "broken"), [(100, 200, 60), (200, 100, 0)])
async def test_a_change_that_cannot_be_seen_errs_toward_red(first, then, broken, stop_early):
    Path("limit.txt").write_text(str(first))
    old = await run(int, [under_the_file])
    Path("limit.txt").write_text(str(then))
    new = await run(wrong_below(broken), [under_the_file], old, stop_early=stop_early)
    assert rates(new)[:2] == ("regressed", 1)
    assert said(new, "'under_the_file'", "`version`")


async def test_a_new_version_makes_such_a_change_count():
    def check(output):
        return under_the_file(output)

    Path("limit.txt").write_text("200")
    check.version = "1"
    old = await run(int, [check])
    Path("limit.txt").write_text("100")
    check.version = "2"
    assert rates(await run(int, [check], old)) == ("pass", 0.5, 0.5)


@pytest.mark.parametrize("edit", ["none", "renamed", "edited", "without the output"])
async def test_a_check_of_live_state_cannot_flatter(edit):
    saved = {}

    def saves_from(first):
        return lambda number: saved.update({number: number >= first}) or number

    def was_saved(output):
        return saved.get(output, False)

    def edited(output):
        return saved.get(output) is True

    def by_input(input):
        return saved.get(input, False)

    old = await run(saves_from(0), [was_saved])
    today = {"edited": edited, "without the output": by_input}.get(edit, was_saved)
    today.__name__ = "other" if edit == "renamed" else "was_saved"
    if edit == "edited":
        saved.clear()
    else:
        await run(saves_from(80), [today])
    assert rates(await run(saves_from(80), [today], old)) == ("regressed", 1, 0.6)


def store(way, number, value=None):
    """Saves a value outside the process, or reads it back."""
    if way == "database":
        with closing(sqlite3.connect("state.db")) as database, database:
            database.execute("pragma synchronous = off")
            database.execute("create table if not exists t (n primary key, v)")
            if value:
                database.execute("replace into t values (?, ?)", (number, value))
            return database.execute("select v from t where n = ?", (number,)).fetchone()[0]
    file = Path(f"{number}.txt")
    if value:
        return file.write_text(value)
    if way == "server":
        with socket.create_server(("127.0.0.1", 0)) as server:
            socket.create_connection(server.getsockname()).close()
        return "yes" if file.stat().st_size == 3 else "no"
    return file.read_text() if way == "file" else subprocess.getoutput(f"cat {file}")


@pytest.mark.parametrize("stop_early", [False, True])
@pytest.mark.parametrize("way", ["file", "database", "server", "program"])
async def test_an_edited_check_of_outside_state_takes_no_pass_away(way, stop_early):
    def saves_from(first):
        return lambda number: store(way, number, "yes" if number >= first else "no") and number

    def saved(output):
        return store(way, output) == "yes"

    def edited(output):
        return store(way, output).startswith("y")

    edited.__name__, cases = "saved", numbered(30)
    old = await run(saves_from(0), [saved], cases=cases, concurrency=1)
    await run(saves_from(15), [edited], cases=cases, concurrency=1)
    new = await run(saves_from(15), [edited], old, cases, concurrency=1, stop_early=stop_early)
    assert rates(new) == ("regressed", 1, 0.5)
    assert said(new, "'saved'", "a run")


async def test_a_new_check_of_a_file_that_stays_as_it_is_counts():
    old = await run(int, [exact()])
    Path("limit.txt").write_text("100")
    assert rates(await run(int, [exact(), under_the_file], old)) == ("pass", 0.5, 0.5)


async def test_compare_refuses_a_check_that_a_variable_loosened(monkeypatch):
    def small(output):
        return dict(os.environ) and output < int(os.getenv("LIMIT", "100"))

    old = await run(int, [small])
    monkeypatch.setenv("UNREAD", "1")
    same = await run(int, [small])
    assert compare_runs(old.record, same.record, tolerance=0.05).gate.verdict == "pass"
    monkeypatch.setenv("LIMIT", "1100")
    worse = await run(lambda number: number + 1000, [small])
    with pytest.raises(BaselineError, match=r"'small' reads \$LIMIT"):
        compare_runs(old.record, worse.record, tolerance=0.05)


async def test_compare_refuses_an_earlier_releases_failures_that_could_hide_a_drop():
    cases = [{"id": f"c{n}", "input": n, "expected": "yes"} for n in range(100)]
    old, same = [
        await run(lambda n: "no" if n % 2 else "yes", [exact()], cases=cases) for _ in "ab"
    ]
    better = await run(lambda n: "yes", [exact()], cases=cases)
    described = old.path / "run.json"
    described.write_text(described.read_text().replace('"hash_revision"', '"unknown"'))
    for new in (same, better):
        assert compare_runs(Record(old.path), new.record, tolerance=0.05).gate.verdict == "pass"
    # That release failed an answer that follows the model's thinking.
    journal = old.path / "trials.jsonl"
    journal.write_text(
        journal.read_text().replace('"output":"no"', '"output":"<think>.</think>yes"')
    )
    with pytest.raises(BaselineError, match="another release"):
        compare_runs(Record(old.path), same.record, tolerance=0.05)


async def test_the_side_effects_of_scoring_the_baseline_do_not_reach_the_candidate():
    seen = set()

    def is_new(output):
        return output not in seen and not seen.add(output)

    old = await run(int, [is_new])
    seen.clear()
    assert rates(await run(int, [is_new], old)) == ("pass", 1, 1)


class Opaque:
    def __init__(self, number):
        self.number = number


class Kind(enum.StrEnum):
    A = "a"


@dataclasses.dataclass
class Plain:
    number: int


class Model(pydantic.BaseModel):
    number: int
    note: str = ""


SECRET = "a-secret-of-the-baseline"
UNFAITHFUL = {
    "an object": (Opaque, lambda got: got.number if isinstance(got, Opaque) else 1000),
    "an object that raises": (Opaque, lambda got: got.number),
    "a tuple inside": (lambda n: [(n,)], lambda got: got[0][0] if type(got[0]) is tuple else 1000),
    "an enum inside": (lambda n: [Kind.A, n], lambda got: got[1] if got[0] is Kind.A else 1000),
    "a masked secret": (lambda n: [SECRET, n], lambda got: got[1] if got[0] == SECRET else 1000),
}


@pytest.mark.parametrize("kind", UNFAITHFUL)
@pytest.mark.parametrize("limit", [100, 300])
async def test_an_output_that_the_record_does_not_hold_cannot_flatter(kind, limit):
    register_secret(SECRET)
    wrap, read = UNFAITHFUL[kind]

    def small(limit):
        return under(limit, lambda got: got if type(got) is int else read(got))

    old = await run(lambda n: wrap(n) if n else n, [small(limit)])
    new = await run(lambda n: wrap(wrong_below(40)(n)), [small(200)], old)
    assert rates(new) == ("regressed", 1, 0.8)
    assert said(new, "'small'", "no evidence")
    again = await Eval("e", int, CASES, [small(200), budget(ms=1e6)]).rescore(old)
    assert (again.summary.errored, again.summary.checks["budget"].passed) == (199, 200)


@pytest.mark.parametrize("kind", [Plain, Model])
async def test_an_output_that_is_rebuilt_is_held(kind):
    def target(number):
        return kind(number=number)

    old = await run(target, [under(200, lambda got: got.number)])
    assert rates(await run(target, [under(100, lambda got: got.number)], old)) == ("pass", 0.5, 0.5)


@op
def step(number):
    return number


def stepping_from(first):
    return graph(lambda number: step(number) if number >= first else number)


async def test_a_new_trace_check_reads_the_recorded_trace_or_takes_nothing_away():
    checks = [exact(), trajectory.ops(["step"])]
    traced, untraced = await run(stepping_from(50), [exact()]), await run(int, [exact()])
    assert rates(await run(stepping_from(50), checks, traced)) == ("pass", 0.75, 0.75)
    assert rates(await run(stepping_from(50), checks, untraced)) == ("regressed", 1, 0.75)


async def test_a_masked_step_stops_only_the_checks_that_read_its_values():
    def discreet(trace):
        return SECRET not in str(trace.first("step").outputs)

    register_secret(SECRET)
    old = await run(graph(lambda number: step(SECRET) and number), [discreet])
    again = await Eval("e", int, CASES, [discreet, exact(), trajectory.ops(["step"])]).rescore(old)
    counts = again.summary.checks.values()
    assert [(each.passed, each.errored) for each in counts] == [(0, 200), (200, 0), (200, 0)]


async def test_a_field_of_the_case_that_a_check_reads_is_todays():
    def within(output, row):
        return output < row["limit"]

    old = await run(int, [within], cases=numbered(200, limit=100))
    new = await run(wrong_below(40), [within], old, numbered(200, limit=200))
    assert rates(new) == ("regressed", 1, 0.8)


async def test_only_a_changed_judge_is_asked_and_it_counts_toward_the_budget():
    cases = numbered(10)
    with ModelServer(verdict("PASS")) as server:
        model = llm(model="m", base_url=server.url, prices={"input": 1000, "output": 1000})
        polite, kind = (judge(model, rubric, "tone") for rubric in ("Polite.", "Kind."))
        old = await run(int, [polite], cases=cases)
        await run(int, [polite], old, cases, cache=False)
        assert len(server.requests) == 20
        each = old.cost.judges_usd / 10
        cut = await run(int, [kind], old, cases, cache=False, concurrency=1, max_cost=each * 3.5)
        assert (len(server.requests), cut.gate.exit_code, cut.summary.trials) == (24, 3, 0)
        assert "baseline could not be scored" in cut.gate.reasons[0]
        new = await run(int, [kind], old, cases, cache=False, resume=True)
        assert (len(server.requests), new.judges["tone"].usage.calls) == (44, 24)
        assert new.cost.judges_usd == pytest.approx(24 * each)


@pytest.mark.parametrize("declared", [False, True])
async def test_a_judge_whose_model_is_a_function_is_asked_unless_it_has_a_version(declared):
    async def model(messages):
        with Path("asked.log").open("a") as log:
            log.write(".")
        return verdict(Path("mood.txt").read_text())

    model.version = "1" if declared else None
    Path("mood.txt").write_text("FAIL")
    old = await run(int, [judge(model, "Polite.")])
    Path("mood.txt").write_text("PASS")
    new = await run(int, [judge(model, "Polite.")], old)
    assert len(Path("asked.log").read_text()) == (200 if declared else 600)
    assert rates(new)[1:] == ((0, 0) if declared else (1, 1))


async def test_in_an_older_record_a_functions_version_shows_no_change():
    old = await run(str, [under(200, int)])
    described = json.loads((old.path / "run.json").read_text())
    del described["fingerprint"]["hash_revision"]
    (old.path / "run.json").write_text(json.dumps(described))
    assert rates(await run(str, [under(100, int)], old)) == ("regressed", 1, 0.5)
    assert rates(await run(str, [under(200, int), contains("1")], old))[0] == "pass"


async def test_compare_refuses_a_check_that_now_passes_the_same_outputs():
    Path("limit.txt").write_text("100")
    old, same = await run(int, [under_the_file]), await run(int, [under_the_file])
    Path("limit.txt").write_text("200")
    worse = await run(wrong_below(40), [under_the_file])
    assert compare_runs(old.record, same.record, tolerance=0.05).gate.verdict == "pass"
    with pytest.raises(BaselineError, match=r"'under_the_file'.* 100 outputs.*`version`"):
        compare_runs(old.record, worse.record, tolerance=0.05)
    assert said(compare_runs(old.record, worse.record), "'under_the_file'")


TESTS = """
    import os
    from pathlib import Path
    import pytest
    from assay.pytest_plugin import cases

    LIMIT = int(os.environ["LIMIT"])

    def target(number):
        return 1000 if number < int(os.environ["BROKEN"]) else number

    def small(output):
        return output < LIMIT + int(Path("limit.txt").read_text())

    @pytest.mark.parametrize("case", cases("dataset:cases"))
    def test_small(case, run_case):
        run_case.sync(target, case, evaluators=[small])
"""


def test_a_test_session_refuses_a_check_that_was_loosened_from_outside(sandbox):
    sandbox.cases(numbered(20))
    sandbox.write("test_app.py", TESTS)

    def session(in_variable, in_file, broken, *flags):
        sandbox.write("limit.txt", str(in_file))
        return subprocess.run(
            sandbox.pytest_command(*flags),
            cwd=sandbox.root,
            env=sandbox.env | {"LIMIT": str(in_variable), "BROKEN": str(broken)},
            capture_output=True,
            text=True,
        )

    first = session(10, 0, 0, "--assay-threshold", "0.5")
    assert "10 of 20" in first.stdout, first.stdout + first.stderr
    [record] = sandbox.root.glob(".assay/runs/evals/*/[!.]*")
    gate = ["--assay-gate-only", "--assay-baseline", record.name, "--assay-tolerance", "0.05"]
    for limits, words in [((20, 0), "20 edited"), ((10, 10), "shows no change")]:
        done = session(*limits, 5, *gate)
        assert (done.returncode, words in done.stdout) == (2, True), done.stdout
