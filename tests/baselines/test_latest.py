"""`latest` holds its level, follows lasting gains and new cases, and moves when asked."""

import shutil
from contextlib import closing
from pathlib import Path

import pytest

import assay
from assay import Eval, Gate, exact
from assay.core.errors import BaselineError
from assay.stores import open_store, publish_record
from assay.stores.record import Record
from tests.support.projects import numbered


class App:
    """One unchanging target, whose wrong answers are set from outside the project."""

    def __init__(self):
        self.cases = numbered(400)
        self.check = exact()

    def run(self, wrong=(), baseline="latest", **options):
        WRONG[:] = [set(wrong)]
        gate = Gate(threshold=0.4, baseline=baseline, tolerance=0.03)
        eval = Eval("e", answer, self.cases, [self.check], gate=gate)
        return eval.run_sync(**options)


WRONG = []


def answer(number):
    return None if int(number) in globals()["WRONG"][0] else int(number)


@pytest.fixture
def app(sandbox):
    return App()


def level(run):
    return round(run.comparison.metrics["pass"].baseline, 4)


def test_small_drops_that_each_pass_do_not_add_up(app):
    app.cases = numbered(1000)
    runs = [app.run(range(18 * at)) for at in range(5)]
    assert [run.gate.verdict for run in runs] == ["pass"] * 2 + ["regressed"] * 3
    assert {run.comparison.baseline for run in runs[1:]} == {runs[0].run_id}
    assert f"assay accept {runs[-1].run_id}" in str(runs[-1])


def test_worse_runs_that_made_no_comparison_do_not_displace_it(app):
    app.run(range(100), baseline=None)
    for wrong in [0] * 3 + [200] * 12:
        app.run(range(wrong), baseline=None)
    again = app.run(range(100))
    assert (again.gate.verdict, level(again)) == ("regressed", 1)


def test_an_edited_check_neither_resets_it_nor_passes_for_a_gain(app):
    app.run(range(300, 400))
    app.check = lambda input, output: input >= 300 or output is not None
    for _ in range(3):
        app.run(range(40), baseline=None)
    for _ in range(2):
        again = app.run(range(40))
        assert (again.gate.verdict, level(again)) == ("regressed", 1)


def test_a_gain_that_comes_with_another_check_is_held(app):
    app.run(range(200))
    gate = Gate(threshold=0.4, baseline=None, tolerance=0.03)
    checks = [exact(), lambda output: output != "rude"]
    WRONG[:] = [set()]
    for _ in range(3):
        Eval("e", answer, app.cases, checks, gate=gate).run_sync()
    again = app.run(range(200))
    assert (again.gate.verdict, level(again)) == ("regressed", 1)


def test_a_lucky_run_does_not_raise_it_and_a_lasting_gain_does(app):
    runs = [app.run(range(wrong)) for wrong in (40, 0, 40, 20, 10, 15, 15)][1:]
    assert list(map(level, runs)) == [0.9] * 5 + [0.9625]


def prompted(number):
    first, last = map(int, Path("prompt.txt").read_text().split())
    return {"first": number >= first, "last": number < 400 - last}


def run_prompt(first, last, checks=("first", "last"), **options):
    """The prompt says how many cases each of two checks fails."""
    Path("prompt.txt").write_text(f"{first} {last}")
    cases = [{"id": f"c{n}", "input": n, "expected": True} for n in range(400)]
    gate = Gate(baseline="latest", tolerance=0.03, metrics=checks[:2])
    evaluators = [exact(name, name=name) for name in checks]
    return Eval("e", prompted, cases, evaluators, gate=gate).run_sync(**options)


def test_outside_git_one_run_of_an_edited_prompt_raises_it(sandbox):
    verdicts = [run_prompt(first, 0).gate.verdict for first in (100, 0, 100)]
    assert verdicts[1:] == ["pass", "regressed"]


def test_a_gain_is_held_although_another_metric_dipped_and_so_is_that_metric(sandbox):
    start, gained = run_prompt(100, 0), run_prompt(0, 4)
    assert [gained.gate.exit_code, run_prompt(0, 4).gate.exit_code] == [0, 0]
    for options in ({}, {}, {"resume": True}, {"stop_early": True}):
        back = run_prompt(100, 0, **options)
        assert back.gate.verdict == "regressed" and gained.run_id in back.gate.reasons[0]
    slid = run_prompt(0, 14)
    assert (slid.gate.verdict, slid.comparison.baseline) == ("regressed", start.run_id)
    assay.accept(back)
    assert run_prompt(100, 0).gate.verdict == "pass"


def test_a_small_steady_gain_is_held_too(app):
    runs = [app.run(range(wrong)) for wrong in (40, *[38] * 6)][1:]
    assert list(map(level, runs)) == [0.9] * 5 + [0.905]


def test_gains_on_other_cases_each_time_are_noise(app):
    app.run(range(40))
    for lucky in range(7):
        run = app.run(set(range(40)) - {2 * lucky, 2 * lucky + 1})
    assert level(run) == 0.9


def test_a_growing_dataset_is_covered_without_letting_the_level_slide(app):
    app.run()
    for step in (1, 2):
        app.cases = numbered(400 + 50 * step)
        assert app.run(range(5 * step)).gate.exit_code == 0
    slid = app.run(range(20))
    assert (slid.gate.verdict, slid.comparison.cases, level(slid)) == ("regressed", 500, 1)
    assert app.run(range(460, 500)).gate.verdict == "regressed"
    assert "nothing was run for it" in str(assay.Run(slid.baseline))


def test_a_dataset_that_more_than_doubles_is_still_compared(app):
    app.run()
    app.cases = numbered(1000)
    assert app.run(range(100)).gate.verdict == "regressed"
    assert app.run().gate.exit_code == 0
    assert app.run().comparison.cases == 1000


def test_edited_cases_are_covered_again_but_not_at_a_lower_level(app):
    app.run()
    app.cases = [row | {"input": f"{n} "} if n < 100 else row for n, row in enumerate(app.cases)]
    app.run(range(5))
    again = app.run(range(5))
    assert [case.case for case in again.comparison.unpaired] == [f"c{n}" for n in range(5)]
    assert app.run(range(100)).gate.verdict == "regressed"


def test_accept_moves_it_down_and_a_selection_only_for_its_cases(app):
    app.run()
    worse = app.run(range(100))
    assert assay.accept(worse).run_id == worse.run_id
    same = app.run(range(100))
    assert (same.gate.verdict, same.comparison.baseline) == ("pass", worse.run_id)
    assay.accept(app.run(range(400), ids=[f"c{n}" for n in range(90, 120)]).run_id)
    whole = app.run(range(120))
    assert (whole.gate.verdict, whole.comparison.cases, level(whole)) == ("pass", 400, 0.7)


def test_accept_refuses_a_run_that_is_no_baseline(app):
    app.cases = [{"input": "not a number", "expected": 1}]
    with pytest.raises(BaselineError, match="Accept a complete run"):
        assay.accept(app.run())


def test_teammates_share_the_level_and_what_is_accepted(app, sandbox, tmp_path):
    table = f'[score_store.team]\nbackend = "sqlite"\npath = "{tmp_path}/team.db"'
    sandbox.write("assay.toml", f'scores = "score_store:team"\n{table}')

    def on_another_machine(*wrong, **options):
        shutil.rmtree(sandbox.root / ".assay", ignore_errors=True)
        return app.run(*wrong, **options)

    app.run()
    on_another_machine(range(100), store=False)
    offline = app.run(range(100), store=False)
    assert offline.gate.verdict == "pass"
    assert app.run(range(100)).gate.verdict == "regressed"
    assert f"Accepted {offline.run_id}" in sandbox.assay("accept", offline.run_id)
    theirs = on_another_machine(range(100))
    assert (theirs.gate.verdict, theirs.comparison.baseline) == ("pass", offline.run_id)


def test_a_long_history_is_not_read_again(app, monkeypatch):
    app.cases = numbered(20)
    for _ in range(12):
        app.run()
    read, count = set(), Record.count
    monkeypatch.setattr(Record, "count", lambda self: read.add(self.folder) or count(self))
    assert app.run().comparison.cases == 20
    assert len(read) <= 2


def test_a_deleted_baseline_gives_way_to_what_is_left(app):
    first, second = app.run(), app.run(range(2))
    app.run(range(100))
    shutil.rmtree(first.path)
    shutil.rmtree(".assay/scores")
    assert app.run(range(100)).comparison.baseline == second.run_id


def test_small_falls_of_a_mean_score_do_not_add_up(sandbox):
    def helpful(output):
        return output

    def verdict(score):
        cases = [{"id": f"c{n}", "input": n} for n in range(150)]
        gate = Gate(baseline="latest", tolerance=0.03)
        return Eval("e", lambda n: score, cases, [helpful], gate=gate).run_sync().gate.verdict

    assert [verdict(score) for score in (0.95, 0.925, 0.9)] == ["pass", "pass", "regressed"]


def test_records_that_the_store_shares_are_listed_without_its_index(app, sandbox):
    first, second = app.run(), app.run()
    assert second.comparison.baseline == first.run_id
    assert not list(sandbox.root.rglob("index.db"))


def test_a_run_that_only_the_store_has_is_listed_with_the_shared_ones(app, sandbox):
    better = app.run(baseline=None, store=False)
    app.run(range(100), baseline=None)
    elsewhere = shutil.move(better.path, sandbox.root / better.run_id)
    with closing(open_store()) as store:
        publish_record(Record(elsewhere), store)
    assert level(app.run()) == 1
