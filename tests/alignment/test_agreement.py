import json

import pytest

import assay
from assay import Eval, FakeModel, Score, judge
from assay.core.errors import UsageError
from assay.stores import open_store

WORDS = ["good"] * 20 + ["bad"] * 20


def people(wrong=()):
    """Labels that agree with the judge on WORDS, but for the cases numbered in `wrong`."""
    return {f"c{n}": (word == "good") != (n in wrong) for n, word in enumerate(WORDS)}


def test_the_table_and_the_rates_are_those_worked_out_by_hand(judged):
    run = judged(WORDS).run_sync()
    assay.add_labels("polite", people(wrong={0, 1, 2, 20}), run)
    result = assay.align("judge:polite")
    found = result.agreement
    assert (found.true_pass, found.false_pass, found.false_fail, found.true_fail) == (17, 3, 1, 19)
    assert (found.kappa, found.tpr, found.tnr) == pytest.approx((0.8, 17 / 18, 19 / 22))
    assert {d.item.case.id for d in result.disagreements} == {"c0", "c1", "c2", "c20"}
    assert result.validated


def test_a_judge_is_unvalidated_until_its_alignment_is_recorded(judged):
    eval = judged(WORDS)
    assay.add_labels("polite", people(), eval.run_sync())
    result = assay.align(eval.evaluators[0])
    assert "UNVALIDATED JUDGE" in str(eval.run_sync())
    assay.record_alignment(result)
    after = eval.run_sync()
    assert "UNVALIDATED" not in str(after)
    assert (after.judges["polite"].kappa, after.judges["polite"].labels) == (1, 40)


@pytest.mark.parametrize(
    ("passes", "fails", "validated"),
    [(20, 10, True), (19, 10, False), (40, 9, False), (40, 0, False)],
)
def test_perfect_agreement_needs_enough_labels_of_both_classes(judged, passes, fails, validated):
    run = judged(["good"] * passes + ["bad"] * fails).run_sync()
    assay.add_labels("polite", {f"c{n}": n < passes for n in range(passes + fails)}, run)
    assert assay.align("polite").validated is validated


def test_a_kappa_of_exactly_the_minimum_validates(judged):
    assay.add_labels("polite", people(wrong={0, 1, 2, 3, 20, 21, 22, 23}), judged(WORDS).run_sync())
    result = assay.align("polite")
    assert result.kappa == pytest.approx(0.6) and result.validated


def test_one_output_counts_once_over_runs_and_repeats(judged):
    eval = judged(["good", "bad"] * 4)
    for _ in range(2):
        labels = {(f"c{n}", repeat): n % 2 == 0 for n in range(8) for repeat in range(3)}
        assay.add_labels("polite", labels, eval.run_sync(repeats=3))
    result = assay.align("polite")
    assert (result.agreement.n, result.repeated, result.validated) == (8, 40, False)


def test_people_vote_and_each_may_change_their_mind(judged):
    run = judged(["good"]).run_sync()
    for author, label in [("ann", True), ("bo", True), ("cy", False)]:
        assay.add_labels("polite", {"c0": label}, run, author=author)
    assert assay.align("polite").classes == (1, 0)
    assay.add_labels("polite", {"c0": "fail"}, run, author="ann")
    assert assay.align("polite").classes == (0, 1)


def test_a_judges_error_is_paired_with_nothing(judged):
    run = judged(["good", "broken"]).run_sync()
    assay.add_labels("polite", {"c0": True, "c1": False}, run)
    result = assay.align("polite")
    assert (result.agreement.n, result.unpaired) == (1, 1)


def test_scores_written_to_the_store_are_labels_in_any_form(sandbox):
    model = FakeModel(lambda m: {"verdict": "rude" if "oi" in m[-1]["content"].split() else "calm"})
    tone = judge(model, "Tone.", "tone", labels=["calm", "rude"], pass_labels=["calm"])
    cases = [{"id": word, "input": word} for word in ("oi", "hi", "yo", "hey")]
    run = Eval("e", str, cases, [tone]).run_sync()
    given = {"oi": "Rude", "hi": 0.9, "yo": False, "hey": "unsure"}
    with open_store() as store:
        store.put_scores([Score.human("tone", given[c], run_id=run.run_id, case=c) for c in given])
    result = assay.align(tone)
    assert (result.classes, result.agreement.false_pass, result.unpaired) == ((1, 2), 1, 1)


def test_nothing_paired_cannot_be_recorded(judged):
    judged(WORDS).run_sync()
    result = assay.align("polite")
    assert result.exit_code == 2
    with pytest.raises(UsageError, match="nothing to record"):
        assay.record_alignment(result)


def test_a_run_that_skipped_the_store_can_be_labelled(judged):
    assay.add_labels("polite", people(), judged(WORDS).run_sync(store=False))
    assert assay.align("polite").validated


def test_the_command_exits_2_then_1_then_0_and_the_report_follows(judged, sandbox):
    run = judged(WORDS).run_sync()
    assert "--export" in sandbox.assay("align", "judge:polite", exit=2)
    assay.add_labels("polite", people(wrong=range(0, 40, 3)), run)
    assert "UNVALIDATED JUDGE" in sandbox.assay("align", "judge:polite", exit=1)
    assay.add_labels("polite", people(wrong={5}), run)
    printed = sandbox.assay("align", "judge:polite")
    assert "0.9500" in printed and f"{run.run_id}/c5#0  judge PASS, people FAIL" in printed
    shown = json.loads(sandbox.assay("report", run.run_id, "--format", "json"))["judges"]["polite"]
    assert shown["validated"] and shown["corrected"]["mean"] == pytest.approx(19 / 40)


def test_a_new_rubric_keeps_the_labels_once_it_has_rescored(judged, sandbox):
    run = judged(WORDS).run_sync()
    assay.add_labels("polite", people(), run)
    assay.record_alignment(assay.align("polite"))
    sandbox.edit("evals.py", "is polite.", "is courteous.")
    assert f"assay rescore {run.run_id} --judges" in sandbox.assay("align", "polite", exit=2)
    assert "UNVALIDATED JUDGE" in sandbox.assay("rescore", run.run_id, "--judges")
    assert "corrected" in sandbox.assay("align", "polite")


def test_a_misspelt_judge_is_refused_with_the_right_name(judged):
    run = judged(["good"]).run_sync()
    with pytest.raises(UsageError, match="Did you mean 'polite'"):
        assay.align("polit", run)


def test_a_scripts_eval_keeps_labels_and_results_in_its_own_store(sandbox):
    polite = judge(FakeModel({"reason": "", "verdict": "PASS"}), "Polite.", name="polite")
    own = {"backend": "sqlite", "path": "own.db"}
    eval = Eval("e", str, [{"id": "a", "input": 1}, {"id": "b", "input": 2}], [polite], scores=own)
    run = eval.run_sync()
    assay.add_labels(polite, {"a": True, "b": False}, run)
    result = assay.align(polite, run)
    assay.record_alignment(result)
    assert eval.run_sync().judges["polite"].labels == 2
    assert not (sandbox.root / ".assay/scores").exists() and "own.db" not in repr(result)


def test_labels_hold_for_the_same_outputs_in_a_new_versions_run(judged):
    eval = judged(WORDS)
    labelled = eval.run_sync()
    assay.add_labels("polite", people(), labelled)
    stricter = judge(eval.evaluators[0].models[0], "The reply is very polite.", name="polite")
    Eval("e", lambda text: text + "!" * (text == "good 0"), eval.dataset, [stricter]).run_sync()
    result = assay.align(stricter)
    assert (result.agreement.n, result.kappa, result.unpaired) == (39, 1, 1)
    assert result.unjudged_runs == (labelled.run_id,)


def test_labels_need_no_run_while_every_run_gave_the_same_outputs(judged):
    eval = judged(WORDS)
    eval.run_sync()
    eval.run_sync()
    assay.add_labels("polite", people())
    assert assay.align("polite").validated
    Eval("e", str.upper, eval.dataset, eval.evaluators).run_sync()
    with pytest.raises(UsageError, match="Say which one was labelled"):
        assay.add_labels("polite", people())


@pytest.mark.parametrize(("labels", "said"), [(40, "contradict 'polite'"), (24, "not confirmed")])
def test_a_report_tells_a_refuted_judge_from_an_unchecked_one(judged, labels, said):
    eval = judged(WORDS)
    given = dict(list(people(wrong=range(15)).items())[:labels])
    assay.add_labels("polite", given, eval.run_sync())
    assay.record_alignment(assay.align("polite"))
    assert said in " ".join(str(eval.run_sync()).split())
