"""Confirming and settling, on real runs."""

import shutil
import signal
from collections import Counter
from pathlib import Path

import pytest

from assay import Eval, Gate, Usage, exact, llm, recorded
from assay.models import Reply
from assay.stores.record import Record
from tests.support.projects import numbered, wait_until

TRIAGE = Path(__file__).parents[2] / "examples/triage"


def run(target, checks=None, cases=50, **options):
    eval = Eval("e", target, numbered(cases), checks or [exact()], gate=Gate(tolerance=0.03))
    return eval.run_sync(**options)


def breaks(count):
    return lambda number: None if number < count else number


def fails_at_first(count):
    calls = Counter()

    def target(number):
        calls[number] += 1
        return None if number < count and calls[number] == 1 else number

    return target


def outcome(run):
    return run.gate.verdict, run.gate.exit_code, run.comparison.extra_trials


@pytest.fixture
def main(sandbox):
    return run(breaks(0))


def test_a_run_that_does_not_look_worse_costs_nothing_more(main):
    assert outcome(run(breaks(1), baseline=main)) == ("inconclusive", 0, 0)


def test_extra_trials_confirm_a_drop_and_leave_the_runs_own_numbers(main):
    worse = run(breaks(5), baseline=main)
    assert outcome(worse) == ("regressed", 1, 100)
    assert (worse.summary.trials, worse.summary.pass_rate, len(worse.rows())) == (50, 0.9, 50)
    assert len(list(worse.record.trials(extra=True))) == 100
    assert "5 reliably broke" in str(worse) and "FFF" in str(worse)


def test_a_cold_start_is_not_settled_as_bad_luck(sandbox):
    main = run(breaks(0), cases=20, settle=True)
    cold = run(fails_at_first(2), cases=20, baseline=main, settle=True)
    assert outcome(cold)[:2] == ("inconclusive", 2)
    assert "A cache or a slow start" in " ".join(cold.warnings)


def test_extra_trials_clear_bad_luck(main):
    lucky = run(fails_at_first(2), baseline=main)
    assert outcome(lucky) == ("inconclusive", 0, 50)
    assert "after 50 extra trials, there is a drop of 2.0 points" in lucky.gate.reasons[0]


def test_confirming_ends_after_four_passes_or_a_thousand_trials(main):
    assert outcome(run(breaks(2), baseline=main)) == ("inconclusive", 2, 200)
    # As many cases are fixed as break, but for 13: a drop that stays too small to be significant.
    before = run(lambda n: None if n < 150 else n, cases=400)
    after = run(lambda n: None if 150 <= n < 313 else n, cases=400, baseline=before)
    assert after.gate.exit_code != 0 and after.comparison.extra_trials <= 1000


def test_without_confirming_a_measured_drop_exits_2(main, sandbox):
    assert outcome(run(breaks(5), baseline=main, confirm=False)) == ("inconclusive", 2, 0)
    outputs = [{"id": f"c{n}", "output": breaks(5)(n)} for n in range(50)]
    sandbox.cases(outputs, "outputs")
    once = run(recorded("datasets/outputs.jsonl"), baseline=main, settle=True)
    assert outcome(once) == ("inconclusive", 2, 0)


def test_a_baseline_that_gathered_trials_lets_a_branch_settle(sandbox):
    plain = run(breaks(5))
    assert run(breaks(5), baseline=plain, settle=True).gate.verdict == "inconclusive"
    gathered = Eval("e", breaks(5), numbered(50), [exact()], threshold=0.5).run_sync(settle=True)
    assert gathered.summary.trials == 50
    same = run(breaks(5), baseline=gathered, settle=True)
    assert same.gate.verdict == "pass" and same.comparison.extra_trials < 150
    assert "On these cases" in same.gate.reasons[0]
    assert run(breaks(9), baseline=gathered, settle=True).gate.verdict == "regressed"


def test_settling_keeps_to_its_limit(main):
    short = run(breaks(0), baseline=main, settle=30)
    assert short.gate.verdict == "inconclusive" and short.comparison.extra_trials <= 30
    assert "--settle 10000" in short.gate.reasons[0]


def test_mean_scores_are_confirmed_and_settled_too(sandbox):
    def grade(output):
        return output

    def scores(target, **options):
        gate = Gate(tolerance={"grade.score": 0.03})
        return Eval("e", target, numbered(30), [grade], gate=gate).run_sync(**options)

    main = Eval("e", lambda n: 0.9, numbered(30), [grade]).run_sync(settle=True)
    assert scores(lambda n: 0.9, baseline=main, settle=True).gate.verdict == "pass"
    lower = scores(lambda n: 0.6 if n < 5 else 0.9, baseline=main)
    assert (lower.gate.verdict, lower.summary.pass_rate) == ("regressed", 1.0)
    assert lower.comparison.extra_trials > 0


def test_extra_trials_obey_the_budget_and_resume(sandbox):
    def priced(count):
        async def model(messages):
            number = int(messages[-1]["content"])
            return Reply(
                str(-1 if number < count else number), usage=Usage(tokens_in=1, tokens_out=1)
            )

        cases = [{"input": str(n), "expected": str(n)} for n in range(50)]
        target = llm(model, prices={"input": 0, "output": 1e6})
        return Eval("e", target, cases, [exact()], concurrency=1, gate=Gate(tolerance=0.03))

    main, worse = priced(0).run_sync(), priced(5)
    stopped = worse.run_sync(baseline=main, max_cost=70)
    assert (*outcome(stopped), stopped.cost.system_usd) == ("error", 3, 20, 70)
    resumed = worse.run_sync(resume=True)
    assert (*outcome(resumed), resumed.cost.system_usd) == ("regressed", 1, 100, 150)


@pytest.fixture
def triage(sandbox):
    litter = shutil.ignore_patterns(".assay", "__pycache__")
    shutil.copytree(TRIAGE, sandbox.root, dirs_exist_ok=True, ignore=litter)
    sandbox.env["STAND_IN_SEED"] = "1"
    sandbox.commit()
    sandbox.git("checkout", "-qb", "branch")
    return sandbox


def test_the_readmes_harmless_branch_passes_and_its_harmful_one_regresses(triage):
    flags = ("--run-baseline", "--settle")
    triage.edit("prompt.txt", "Send the", "Route the")
    first = triage.run(*flags, name="tickets")
    assert (first["gate"]["verdict"], first["summary"]["trials"]) == ("pass", 50)

    again = triage.run(*flags, "--dask", "local", name="tickets")
    assert again["gate"]["verdict"] == "pass"
    own = Record(triage.root / ".assay/runs/evals/tickets" / again["run_id"]).tally.extra.statuses
    assert again["comparison"]["extra_trials"] - len(own) < len(own) / 2  # The baseline's are kept.
    assert triage.assay("list", "tickets").count("run-baseline") <= 1

    triage.edit("prompt.txt", "security: hacked, phishing, suspicious, stolen, fraud\n", "")
    assert triage.run(*flags, name="tickets", exit=1)["gate"]["verdict"] == "regressed"


def test_settling_resumes_after_a_kill(triage):
    triage.edit(
        "triage.py",
        "    return stand_in",
        "    __import__('time').sleep(0.01)\n    return stand_in",
    )
    process = triage.start("run", "tickets", "--run-baseline", "--settle")
    runs = triage.root / ".assay/runs/evals/tickets"
    wait_until(
        lambda: sum(b'"extra"' in f.read_bytes() for f in runs.glob("[!.]*/trials.jsonl")) > 1
    )
    process.send_signal(signal.SIGKILL)
    process.communicate()
    resumed = triage.run("--resume", name="tickets")
    assert (resumed["gate"]["verdict"], resumed["retries"]) == ("pass", 0)


def test_the_baseline_gets_extra_trials_whatever_the_eval_measures(triage):
    triage.edit("evals.py", "Gate, exact", "Gate, classification, fuzzy")
    checks = 'classification(aggregates={"own": lambda expected, predicted: 1.0}), fuzzy()'
    triage.edit("evals.py", "exact()", checks)
    triage.edit("prompt.txt", "Send the", "Route the")
    settled = triage.run("--run-baseline", "--settle", name="tickets")
    own = Record(triage.root / ".assay/runs/evals/tickets" / settled["run_id"]).tally.extra.statuses
    assert settled["gate"]["verdict"] == "pass"
    assert settled["comparison"]["extra_trials"] > len(own)


def test_a_run_that_is_red_anyway_is_not_told_to_settle_again(sandbox):
    red = run(breaks(4), cases=4, baseline=run(breaks(0), cases=4), settle=True)
    assert outcome(red) == ("failed", 1, 0)
    assert "more cases would settle it" in str(red) and "--settle" not in str(red)
