"""Verdicts that stay as they were do not hide what got worse behind them."""

import pytest

from assay import (
    Eval,
    FakeModel,
    Gate,
    contains,
    conversation,
    each_turn,
    exact,
    faithfulness,
    llm,
    op,
    regex,
    simulated,
    skip,
    trajectory,
    turn_limit,
)
from assay.models import ToolRequest
from tests.baselines.test_hidden_changes import LENIENT, branch
from tests.baselines.test_shared_state import blocked
from tests.baselines.test_stale_work import STORED, store_baseline
from tests.support.model_server import ModelServer

CASES = [{"id": f"c{n}", "input": n, "trajectory": {"tool_calls": ["refund"]}} for n in range(20)]


def run(broken, how="raises", baseline=None):
    @op(type="tool")
    def refund(order):
        if order in broken:
            raise KeyError(order)

    async def agent(order):
        reply = await FakeModel(ToolRequest("refund", {"order": order})).chat("Refund it.")
        try:
            if how == "raises" or order not in broken:
                refund(**reply.tool_calls[0].args)
        except KeyError:
            return "Sorry."
        return "Done."

    gate = Gate(baseline=baseline.run_id, tolerance=0.3) if baseline else Gate()
    return Eval("agent", agent, CASES, [trajectory.tool_calls()], gate=gate).run_sync()


@pytest.mark.parametrize("how", ["raises", "is skipped"])
def test_a_tool_that_stops_working_keeps_a_run_from_passing(sandbox, how):
    broken = run(range(10), how, baseline=run(()))
    assert (broken.summary.passed, broken.gate.exit_code) == (20, 2)
    assert "'refund' failed or never ran in 10 trials that passed" in broken.gate.reasons[0]


@pytest.mark.parametrize("now", [range(8), range(8, 16), range(10)])
def test_one_that_fails_about_as_often_as_before_does_not(sandbox, now):
    assert run(now, baseline=run(range(8))).gate.verdict == "pass"


def compared(before, after, checks, cases=CASES, tolerance=0.3):
    """The exit code, and the first reason."""
    gate = Gate(threshold=0, tolerance=tolerance)
    baseline = Eval("e", before, cases, checks, gate=gate).run_sync()
    found = Eval("e", after, cases, checks, gate=gate).run_sync(baseline=baseline).gate
    return found.exit_code, found.reasons[0]


@pytest.mark.parametrize(
    ("result", "exit"),
    [
        ("Error: KeyError()", 2),
        ({"error": "down"}, 2),
        ({"error": None}, 0),
        ("KeyError: 'a'", 2),
        ({"id": 1, "ok": False}, 2),
        ("Errors: 0", 0),
    ],
)
def test_many_tools_that_each_report_an_error_on_a_few_cases(sandbox, result, exit):
    def agent(gives):
        return lambda n: op(type="tool", name=f"tool{n % 10}")(lambda: gives)() and "Done."

    code, reason = compared(agent("Fine."), agent(result), [contains("Done")])
    assert (code, "One tool or another failed" in reason) == (exit, bool(exit))


def test_conversations_that_go_wrong_sooner(sandbox):
    def failing_from(turn):
        return conversation(lambda messages: "fine" if len(messages) < 2 * turn - 1 else "lost")

    cases = [{"input": {"turns": [str(n)] * (1 + 2 * (n % 2))}} for n in range(20)]
    code, reason = compared(failing_from(3), failing_from(2), [each_turn(contains("fine"))], cases)
    assert code == 2 and "at an earlier turn in 10 trials" in reason


@pytest.mark.parametrize(
    "checks",
    [
        [{"contains": "refund"}, {"not_contains": "secret"}],
        [{"not_contains": "Hello"}, {"regex": "^[^:]*$"}],
    ],
)
@pytest.mark.parametrize(("leaks", "exit"), [(30, 2), (7, 0)])
def test_more_of_a_failing_cases_own_checks_fail(sandbox, checks, leaks, exit):
    def leaking(limit):
        return lambda n: "refund" if n >= 30 else "Hello" + ": secret" * (n < limit)

    cases = [{"id": f"c{n}", "input": n, "checks": checks} for n in range(60)]
    code, reason = compared(leaking(0), leaking(leaks), [], cases)
    assert (code, "parts of the check 'checks' pass in 30" in reason) == (exit, bool(exit))
    assert compared(leaking(leaks), leaking(0), [], cases)[0] == 0


@pytest.mark.parametrize(("later", "exit"), [("Total: unknown", 2), ("Total: 3", 0)])
def test_turns_that_a_check_no_longer_judges(sandbox, later, exit):
    def is_positive(output):
        total = output.removeprefix("Total: ")
        return int(total) > 0 if total.isdigit() else skip("No figure.")

    def saying(reply):
        return conversation(lambda messages: "Total: 1" if len(messages) == 1 else reply)

    cases = [{"input": {"turns": [str(n), "And now?"]}} for n in range(20)]
    code, reason = compared(saying("Total: 2"), saying(later), [each_turn(is_positive)], cases)
    assert (code, "Fewer parts" in reason) == (exit, bool(exit))


def test_users_who_give_up_within_the_limit(sandbox):
    async def user(messages):
        return "[GIVE UP]" if "cannot" in str(messages) else "[DONE]"

    def saying(reply):
        return conversation(lambda _: reply, user=simulated(user, version="1"))

    cases = [{"input": {"turns": [str(n)], "goal": "A refund"}} for n in range(20)]
    code, reason = compared(saying("Done."), saying("I cannot."), [turn_limit(4)], cases)
    assert code == 2 and "gave up in 20 trials" in reason


@pytest.mark.parametrize(("field", "exit"), [(None, 2), ("answer", 1)])
def test_a_search_that_now_finds_the_answer_in_the_sources(sandbox, field, exit):
    def before(_):
        return {"answer": "Yes"} if field else "Yes"

    def after(_):
        return {"answer": "No", "sources": ["Yes"]}

    code, reason = compared(before, after, [contains("Yes", field=field)])
    assert (code, "the answer's `field`" in reason) == (exit, not field)


def test_a_judge_that_falls_back_on_the_cases_own_context(sandbox):
    async def lenient(_messages):
        return {"reason": "It does.", "verdict": "PASS"}

    cases = [case | {"context": "Gold."} for case in CASES]
    before, after = (
        lambda _, key=key: {"answer": "Yes", key: "Found."} for key in ("context", "docs")
    )
    code, reason = compared(before, after, [faithfulness(lenient, field="answer")], cases)
    assert code == 2 and "reads the case's 'context'" in reason


@pytest.mark.parametrize("change", ["thinks", "rewrites"])
def test_a_first_token_that_is_no_longer_the_answers(sandbox, change):
    with ModelServer() as server:
        model = llm(model="m", base_url=server.url, api_key="", stream=True)

        def target(is_changed):
            async def thinks(_):
                yield "<think>Well.</think>" * is_changed or "Yes"
                yield "Yes"

            async def rewrites(_):
                return [await model("Yes") for _ in range(1 + is_changed)][-1]

            return {"thinks": thinks, "rewrites": rewrites}[change]

        limits = {"pass": 0.3, "first_token_ms": 60_000}
        code, reason = compared(target(False), target(True), [contains("Yes")], tolerance=limits)
    assert code == 2 and "first token" in reason


@pytest.mark.parametrize(("wrong", "exit"), [(0, 0), (15, 2)])
def test_a_check_that_is_edited_to_follow_a_new_format(sandbox, wrong, exit):
    def system(form, limit):
        def answer(n):
            return "refused" if n == 39 else form.format(n if n >= limit else "?")

        check = regex(form.format(r"\d+") + "|refused", name="priced")
        cases = [{"id": f"c{n}", "input": n} for n in range(40)]
        return Eval("e", answer, cases, [check], gate=Gate(tolerance=0.1))

    found = system("USD {}", wrong).run_sync(baseline=system("{} dollars", 0).run_sync()).gate
    assert found.exit_code == exit
    assert ("a drop on 15 cases" in found.reasons[0]) == bool(exit)


def test_a_gain_that_stopped_early_is_run_in_full_next(sandbox):
    cases = [{"id": f"c{n}", "input": n, "expected": n} for n in range(1000)]
    gate = Gate(baseline="latest", tolerance=0.03, stop_early=True)

    def trials(limit):
        return Eval("e", lambda n: n % limit, cases, [exact()], gate=gate).run_sync().summary.trials

    assert trials(500) == 1000 > trials(1000)
    assert trials(1000) == 1000


def test_a_search_in_the_cases_own_checks_or_under_compare(sandbox):
    before, after = (lambda _, x=x: x for x in ("Yes", {"answer": "No", "sources": ["Yes"]}))
    own = [case | {"checks": [{"contains": "Yes"}]} for case in CASES]
    assert compared(before, after, [], own)[0] == 2
    ids = [Eval("f", x, CASES, [contains("Yes")]).run_sync().run_id for x in (before, after)]
    assert "another shape" in sandbox.assay("compare", *ids, "--tolerance", "0.3", exit=2)


@pytest.mark.parametrize(("wrong", "exit"), [(0, 0), (15, 1)])
def test_a_new_feature_with_a_built_in_check_that_no_old_output_meets(sandbox, wrong, exit):
    cases, gate = [{"id": f"c{n}", "input": n} for n in range(40)], Gate(tolerance=0.1)
    before = Eval("e", lambda _: "Yes", cases, [contains("Yes")], gate=gate).run_sync()

    def citing(n):
        return ("No" if n < wrong else "Yes") + " [1]" * (n < 30)

    checks = [contains("Yes"), contains("[1]", name="cited")]
    found = Eval("e", citing, cases, checks, gate=gate).run_sync(baseline=before)
    assert found.gate.exit_code == exit


def test_gains_on_what_an_edited_check_newly_asks_offset_no_loss(sandbox):
    app = "def answer(n): return 'Yes' + ' [1]' * (n >= 20)"
    evals = LENIENT.replace("answer, ", "'app:answer', ").replace("[exact()]", "[regex('Yes')]")
    branch(sandbox, "LIMIT = 0", {"app.py": app}, {}, evals.replace("exact", "regex"))
    store_baseline(sandbox)
    sandbox.edit("evals.py", "'Yes'", "'Yes .1'")
    sandbox.write("app.py", "def answer(n): return ('Yes' if n < 25 else 'No') + ' [1]'")
    assert "a drop on 15 cases" in blocked(sandbox, *STORED)


def test_a_critical_case_that_a_check_now_skips(sandbox):
    def hands_off(output):
        return output == "To a person." if "person" in output else skip("It is no hand-off.")

    cases = [{"id": f"c{n}", "input": n, "tags": ["critical"] * (n == 0)} for n in range(20)]
    code, reason = compared(
        lambda _: "To a person.",
        lambda n: "To a person." if n else "No.",
        [hands_off, contains(".")],
        cases,
    )
    assert code == 2 and "1 case tagged 'critical' went unchecked" in reason
