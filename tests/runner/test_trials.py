"""What reaches a target and its evaluators, and what becomes of their answers."""

import asyncio
import contextvars
import dataclasses
import datetime
import functools
import io
import json
import threading

import numpy as np
import pydantic
import pytest

from assay import AssayError, Eval, Gate, exact, op, skip
from assay.reports import write_report, write_reports
from tests.support.projects import numbered

pytestmark = pytest.mark.usefixtures("sandbox")


def same(value):
    return value


def run(graph=same, cases=None, evaluators=None, **settings):
    checks = [exact()] if evaluators is None else evaluators
    return Eval("e", graph, numbered(1) if cases is None else cases, checks, **settings).run_sync()


def only(result):
    (trial,) = result.trials()
    return trial


async def doubled(value):
    await asyncio.sleep(0)
    return value * 2


class Doubler:
    async def __call__(self, value):
        return value * 2

    def method(self, value):
        return value * 2


@pytest.mark.parametrize(
    "graph",
    [
        lambda value: value * 2,
        doubled,
        lambda value: doubled(value),
        functools.partial(doubled),
        Doubler(),
        Doubler().method,
    ],
)
def test_any_callable_is_a_target(graph):
    result = run(graph, [{"input": n, "expected": 2 * n} for n in range(40)])
    assert (result.summary.passed, result.gate.verdict, result.gate.exit_code) == (40, "pass", 0)


def test_a_target_and_a_check_can_be_named(sandbox):
    sandbox.write("bot.py", "def answer(x):\n    return x\ndef fine(output):\n    return True\n")
    assert run("bot:answer", evaluators=["bot:fine"]).summary.passed == 1
    with pytest.raises(AssayError, match="Did you mean 'answer'"):
        run("bot:anser")


def yields(count):
    yield from range(count)


async def yields_async(count):
    for item in range(count):
        yield item


@pytest.mark.parametrize("graph", [yields, yields_async, lambda count: yields_async(count)])
@pytest.mark.parametrize(("count", "output"), [(0, None), (1, 0), (3, [0, 1, 2])])
def test_a_generator_gives_nothing_an_item_or_a_list(graph, count, output):
    def everything(outputs):
        return outputs == list(range(count))

    trial = only(run(graph, [{"input": count, "expected": output}], [exact(), everything]))
    assert (trial.status, trial.output) == ("pass", output)


def test_evaluators_take_what_they_name():
    seen = {}

    def spy(input, output, expected, row, outputs):
        seen.update(input=input, output=output, expected=expected, row=row, outputs=outputs)
        return True

    row = {"id": "a", "input": 2, "expected": 4, "tags": ["t"], "source": "manual"}
    run(lambda value: [value], [row], [spy])
    assert seen == {"input": 2, "output": [2], "expected": 4, "row": row, "outputs": [[2]]}


@pytest.mark.parametrize(
    ("returned", "status", "score"),
    [
        (True, "pass", 1),
        (False, "fail", 0),
        (0.5, "pass", 0.5),
        (0.49, "fail", 0.49),
        (1, "pass", 1),
        (np.bool_(False), "fail", 0),
        (np.float32(0.75), "pass", 0.75),
        ({"passed": False, "score": 0.9, "reason": "why"}, "fail", 0.9),
        ({"score": 0.2}, "fail", 0.2),
    ],
)
def test_the_verdict_forms(returned, status, score):
    verdict = only(run(evaluators=[lambda: returned])).checks["lambda"]
    assert (verdict.status, verdict.score) == (status, score)


@pytest.mark.parametrize(
    "returned",
    [
        *("FAIL", (False, "why"), {"passed": "false"}, {}, None, 7, -0.1, float("nan"), [True]),
        *({"passed": True, "score": 42}, {"passed": 1}, {"reason": "fine"}, np.array([1, 0])),
    ],
)
def test_any_other_return_is_an_error_that_says_what_is_allowed(returned):
    result = run(evaluators=[lambda: returned])
    verdict = only(result).checks["lambda"]
    assert (verdict.status, verdict.score, result.gate.exit_code) == ("error", None, 3)
    assert repr(returned) in verdict.reason
    assert "True or False" in verdict.reason


def test_a_skip_leaves_the_other_checks_to_decide():
    def not_here():
        return skip("no tools")

    assert only(run(evaluators=[not_here, exact()])).status == "pass"
    alone = only(run(evaluators=[not_here]))
    assert (alone.status, alone.checks["not_here"].reason) == ("error", "no tools")


def test_checks_of_one_name_are_all_kept():
    trial = only(run(evaluators=[lambda: False, lambda: True]))
    assert {name: v.status for name, v in trial.checks.items()} == {
        "lambda": "fail",
        "lambda#2": "pass",
    }
    assert trial.status == "fail"


def test_an_assert_fails_and_any_other_exception_errors():
    def asserts(output):
        assert output == "other", "not the other"

    def raises(output):
        raise KeyError("missing")

    checks = only(run(evaluators=[asserts, raises])).checks
    assert (checks["asserts"].status, checks["raises"].status) == ("fail", "error")
    assert "not the other" in checks["asserts"].reason
    assert "KeyError: 'missing'" in checks["raises"].reason
    assert "test_trials.py:" in checks["raises"].reason


@pytest.mark.parametrize("error", [ValueError("no"), SystemExit(0), asyncio.CancelledError()])
@pytest.mark.parametrize("is_async", [False, True])
def test_errored_trials_stay_in_the_denominator(error, is_async):
    def target(value):
        if value >= 3:
            raise error
        return value

    async def async_target(value):
        await asyncio.sleep(0)
        return target(value)

    result = run(async_target if is_async else target, numbered(8))
    summary = result.summary
    assert (summary.passed, summary.failed, summary.errored, summary.pass_rate) == (3, 0, 5, 0.375)
    assert (result.gate.verdict, result.gate.exit_code) == ("error", 3)
    assert result.metrics["exact"].mean == 0.375


def test_no_expected_value_never_passes_a_comparison():
    for graph in (lambda _: {}, lambda _: None):
        checks = [exact("typo"), exact(), lambda output, expected: output == expected]
        verdicts = only(run(graph, [{"input": 1}], checks)).checks
        assert "pass" not in {verdict.status for verdict in verdicts.values()}
        assert verdicts["exact(typo)"].status == "error"


def test_a_function_can_skip_cases_without_an_expected_value():
    def optional(output, expected):
        return skip("nothing expected") if expected is None else output == expected

    assert only(run(cases=[{"input": 1}], evaluators=[optional, lambda: True])).status == "pass"


@pytest.mark.parametrize("value", [0, False, "", [], None])
def test_empty_values_are_values(value, sandbox):
    sandbox.cases([{"input": value, "expected": value}])
    result = run(cases="dataset:cases")
    (case,) = result.record.cases()
    assert only(result).status == "pass"
    assert [repr(case.expected), repr(only(result).output)] == [repr(value)] * 2


@dataclasses.dataclass
class Reply:
    text: str
    score: float


class Parsed(pydantic.BaseModel):
    when: datetime.date


@pytest.mark.parametrize(
    ("output", "stored"),
    [
        (Reply("hi", float("nan")), {"text": "hi", "score": "nan"}),
        ({"none": None, "score": [float("nan")]}, {"none": None, "score": ["nan"]}),
        (Parsed(when="2024-05-01"), {"when": "2024-05-01"}),
        (datetime.datetime(2024, 5, 1, 12, 30), "2024-05-01T12:30:00"),
        (b"\xff\x00", "/wA="),
        ({(1, 2): {3}}, {"(1, 2)": [3]}),
        (np.arange(2), [0, 1]),
        ("half \ud800", "half \\ud800"),
        (10**30, 10**30),
    ],
)
def test_evaluators_get_the_object_and_the_record_its_json(output, stored, tmp_path):
    result = run(lambda _: output, evaluators=[lambda outputs: outputs[0] is output])
    (path,) = write_reports(result.report, "json", tmp_path)
    (item,) = json.loads(path.read_text(), parse_constant=pytest.fail)["items"]
    assert (item["status"], item["output"]) == ("pass", stored)


def test_an_output_that_contains_itself_is_still_recorded():
    loop = ["start"]
    loop.append(loop)
    assert only(run(lambda _: loop, evaluators=[lambda: True])).output[0] == "start"


def test_changing_an_input_or_output_changes_no_other_trial_and_no_record():
    def chat(messages):
        messages.append("reply")
        return messages

    def spoils(input, output):
        fresh = input == ["hello"] and output == ["hello", "reply"]
        output.clear()
        return fresh

    result = run(chat, [{"input": ["hello"]}], [spoils], repeats=3)
    assert [(t.status, t.output) for t in result.trials()] == [("pass", ["hello", "reply"])] * 3


def test_objects_in_python_cases_reach_the_target():
    cases = iter([{"id": "a", "input": Reply("hi", 1), "expected": "hi"}])
    assert run(lambda reply: reply.text, cases).summary.passed == 1


def test_context_flows_in_and_never_between_trials():
    user = contextvars.ContextVar("user")
    user.set("caller")

    async def target(value):
        before = user.get()
        user.set(value)
        if value % 2:
            await asyncio.sleep(0)
        return [before, user.get()]

    cases = [{"input": n, "expected": ["caller", n]} for n in range(50)]
    assert run(target, cases).summary.passed == 50


def test_a_targets_own_timeouts_and_task_groups_work():
    async def target(value):
        try:
            async with asyncio.timeout(0.01), asyncio.TaskGroup() as group:
                group.create_task(asyncio.sleep(60))
        except TimeoutError:
            return value

    assert run(target, numbered(20)).summary.passed == 20


def test_sync_targets_overlap_up_to_the_concurrency():
    together, lock, active = threading.Barrier(16), threading.Lock(), [0, 0]

    def target(value):
        with lock:
            active[:] = active[0] + 1, max(active[1], active[0] + 1)
        together.wait(30)
        with lock:
            active[0] -= 1
        return value

    assert run(target, numbered(32), concurrency=16).summary.passed == 32
    assert active[1] == 16


@pytest.mark.parametrize("concurrency", [101, 10**9])
def test_the_first_trials_get_under_way_while_the_other_slots_fill(concurrency):
    together, events = asyncio.Barrier(101), []

    async def target(value):
        events.append("start")
        for _ in range(5):
            await asyncio.sleep(0)
        events.append("send")
        await together.wait()
        return value

    assert run(target, numbered(101), concurrency=concurrency, timeout=30).summary.passed == 101
    assert events.index("send") < 50


def test_a_slow_sync_call_does_not_hold_back_quick_ones():
    last_ran = threading.Event()

    def target(value):
        if value == 99:
            last_ran.set()
        return value if value != 3 or last_ran.wait(30) else None

    assert run(target, numbered(100), concurrency=4).summary.passed == 100


def test_sync_calls_that_block_after_many_quick_ones_still_overlap():
    together = threading.Barrier(8, timeout=30)

    def answer(number):
        if 400 <= number < 408:
            together.wait()
        return number

    assert run(answer, numbered(900), concurrency=16).summary.passed == 900


def test_a_cases_async_evaluators_run_together():
    together = asyncio.Barrier(2)

    async def meets():
        await together.wait()
        return True

    assert run(evaluators=[meets, meets], timeout=30).summary.passed == 1


async def test_both_entry_points_work_inside_a_running_loop():
    eval = Eval("e", doubled, [{"input": 1, "expected": 2}], [exact()])
    loop = asyncio.get_running_loop()
    patched_before = dict(vars(loop))
    assert eval.run_sync().summary.passed == 1
    assert vars(loop).keys() == patched_before.keys()
    runs = await asyncio.gather(eval.run(), eval.run())
    assert [each.summary.passed for each in runs] == [1, 1]
    assert runs[0].run_id != runs[1].run_id


def test_repeats_tell_flaky_cases_from_stable_ones():
    counts = {}

    async def target(value):
        counts[value] = counts.get(value, 0) + 1
        return value if counts[value] <= [5, 4, 0][value] else None

    result = run(target, numbered(3), repeats=5, gate=Gate(threshold=0.5))
    reliability = result.reliability
    assert (reliability.stable_pass, reliability.flaky, reliability.stable_fail) == (1, 1, 1)
    assert reliability.pass_hat_k[3] == pytest.approx((1 + 0.4 + 0) / 3)
    assert (result.summary.trials, result.summary.pass_rate) == (15, pytest.approx(0.6))
    assert result.verdicts["c0#4"].status == "pass"


def test_clusters_widen_the_interval_and_a_misspelt_field_is_refused():
    cases = [{"input": n, "expected": n if n < 40 else -1, "topic": n // 10} for n in range(60)]
    plain, grouped = (run(cases=cases, cluster=field).metrics["pass"] for field in (None, "topic"))
    assert grouped.ci_hi - grouped.ci_lo > 2 * (plain.ci_hi - plain.ci_lo)
    with pytest.raises(AssayError, match="'topics'"):
        run(cases=cases, cluster="topics")


def test_a_check_of_the_trace_errors_when_none_was_captured():
    def no_tools(trace):
        return not trace.tool_calls()

    assert "No trace was captured" in only(run(evaluators=[no_tools])).error
    assert only(run(op(same), evaluators=[no_tools])).status == "pass"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"evaluators": []}, "no evaluators"),
        ({"evaluators": [exact]}, r"write exact\(\.\.\.\)"),
        ({"evaluators": [lambda outptu: True]}, "Did you mean 'output'"),
        ({"evaluators": [42]}, "not an evaluator"),
        ({"cases": "dataset:absent"}, "absent"),
        ({"cases": []}, "no cases"),
        ({"cases": [{"id": "a", "input": 1}, {"id": "a", "input": 2}]}, "'a'"),
        ({"graph": lambda question, context: ""}, "must take one argument"),
        ({"graph": 7}, "graph= takes a function"),
        ({"concurrency": 0}, "concurrency must be"),
        ({"timeout": -1}, "timeout must be"),
        ({"threshold": 90}, "0.9"),
        ({"threshold": {"exakt": 0.9}}, "Did you mean 'exact'"),
        ({"gate": Gate(baseline="latest")}, "needs a tolerance"),
        ({"files": "prompts/*.txt"}, "matches no file"),
        ({"scores": {"backend": "sqlight"}}, "Did you mean 'sqlite'"),
    ],
)
def test_mistakes_are_refused_before_any_call_and_leave_no_record(settings, message, sandbox):
    calls = []
    with pytest.raises(AssayError, match=message) as refusal:
        run(**{"graph": calls.append, **settings})
    assert refusal.value.exit_code == 2
    assert not calls
    assert not list(sandbox.root.glob(".assay/runs/evals/e/*"))


class Stream:
    """As an SDK's streamed reply is: an async iterator, and no generator."""

    def __init__(self, _input):
        self._chunks = ["rude", "words"]

    def __aiter__(self):
        return self

    async def __anext__(self):
        if not self._chunks:
            raise StopAsyncIteration
        return self._chunks.pop(0)


@pytest.mark.parametrize("graph", [Stream, lambda _: map(str, ["rude", "words"])])
def test_an_iterator_is_read_as_a_generator_is(graph):
    trial = only(run(graph, numbered(1), [lambda output: "rude" not in str(output)]))
    assert (trial.status, trial.output) == ("fail", ["rude", "words"])


class Opaque:
    def __init__(self, number):
        self.number = number

    def __eq__(self, other):
        return self.number == other.number

    __hash__ = None

    def __repr__(self):
        return "<too long to show>"


@pytest.mark.parametrize(
    ("output", "expected", "status"),
    [(Opaque(1), Opaque(1), "pass"), (Opaque(1), Opaque(2), "fail"), ({1, 2}, [2, 1], "pass")],
)
def test_exact_goes_by_value_where_json_cannot_tell(output, expected, status):
    assert only(run(lambda _: output, [{"input": 0, "expected": expected}])).status == status


def test_none_stands_for_the_default():
    eval = Eval("e", same, numbered(2), [exact()], files=None)
    assert eval.run_sync(concurrency=None, repeats=None).summary.passed == 2


@pytest.mark.parametrize(
    ("evaluators", "message"),
    [(None, "no evaluators"), ({"a": exact()}, "takes a list"), ([max], "lambda output: max")],
)
def test_evaluators_in_another_form_get_a_message(evaluators, message):
    with pytest.raises(AssayError, match=message):
        Eval("e", same, numbered(1), evaluators).run_sync()


def openai_chunk(text):
    return {"object": "chat.completion.chunk", "choices": [{"delta": {"content": text}}]}


@pytest.mark.parametrize("chunk", [str, openai_chunk])
def test_a_users_check_and_the_reports_get_a_stream_as_one_text(chunk):
    chunks = [chunk(text) for text in ("So sor", "ry, ", "no.")]

    def short(output):
        return len(output) < 10

    def unapologetic(output):
        return "sorry" not in output

    def in_pieces(output, outputs):
        return outputs == chunks == output and json.dumps(output) == '"So sorry, no."'

    eval = Eval("e", lambda _: iter(chunks), numbered(1), [short, unapologetic, in_pieces])
    result = eval.run_sync()
    assert [v.status for v in only(result).checks.values()] == ["fail", "fail", "pass"]
    assert result.rows()[0]["output"] == "So sorry, no."
    assert "So sorry, no." in str(result)
    for form in ("md", "html"):
        write_report(result.report, form, written := io.BytesIO())
        assert b"So sorry, no." in written.getvalue()


def test_a_stream_of_empty_chunks_is_empty_text():
    trial = only(run(lambda _: iter(["", ""]), evaluators=[lambda output: len(output) > 0]))
    assert trial.status == "fail"


def test_a_secret_that_is_split_among_chunks_is_masked(monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", secret := "zq81-long-secret-7f3a9c2e")
    result = run(lambda _: iter(["It is ", secret[:9], secret[9:]]))
    assert only(result).whole_output.startswith("It is ")
    assert secret[9:] not in json.dumps(only(result).output)


def test_checks_of_the_trace_say_what_a_target_did_before_it_raised():
    @op(type="tool")
    def search():
        return "nothing"

    def loops(steps):
        for _ in range(steps):
            search()
        raise RuntimeError("out of steps")

    def few_tools(trace):
        return {"passed": (calls := len(trace.tool_calls())) < 3, "reason": f"{calls} calls"}

    cases = [{"id": f"c{n}", "input": n, "expected": 0} for n in (8, 9, 1)]
    result = run(loops, cases, [exact(), few_tools])
    assert (result.gate.exit_code, result.summary.errored) == (3, 3)
    assert result.verdicts["c9"].error.endswith("\nUp to then, few_tools failed: 9 calls")
    assert "few_tools" not in result.verdicts["c1"].error
    assert "few_tools failed: 8 calls" in str(result)
    assert [group.trials for group, _ in result.report.findings.errors] == [3]
