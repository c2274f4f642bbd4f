from itertools import permutations

import pytest

from assay import TraceView, budget, op, trajectory
from assay.core.errors import EvaluatorError, UsageError
from assay.core.spans import Span
from assay.evaluators.structure import exact
from tests.support.traces import asks, model_call, says, trace_of


def call(name, **args):
    return {"name": name, "args": args}


def making(*calls):
    return trace_of(lambda: [asks(*[("1", made["name"], made["args"]) for made in calls])])


def taking(*names):
    return trace_of(lambda: [op(lambda: None, name=name)() for name in names])


def test_a_loose_reference_does_not_take_the_call_that_a_strict_one_needs():
    reference = [call("find", city="Oslo"), call("find", city="Oslo", day=2)]
    made = [call("find", city="Oslo", day=2), call("find", city="Oslo", day=9)]
    for wanted in permutations(reference):
        for order in permutations(made):
            assert trajectory.tool_calls(wanted, "unordered", "subset")(making(*order), {}).passed


@pytest.mark.parametrize("mode", ["strict", "unordered", "superset"])
def test_repeats_count(mode):
    verdict = trajectory.tool_calls([call("poll")] * 3, mode)(making(*[call("poll")] * 2), {})
    assert (verdict.status, verdict.reason) == ("fail", "1 missing call: poll().")


@pytest.mark.parametrize("mode", ["strict", "unordered", "subset", "superset"])
@pytest.mark.parametrize("args", ["exact", "subset"])
def test_broken_arguments_fail_and_are_shown(mode, args):
    trace = making({"name": "buy", "args": '{"qty":'})
    verdict = trajectory.tool_calls([call("buy")], mode, args)(trace, {})
    assert verdict.status == "fail"
    assert '{"qty":' in verdict.reason


def test_an_empty_reference_means_call_nothing():
    check, row = trajectory.tool_calls(), {"trajectory": {"tool_calls": []}}
    assert check(making(), row).passed
    assert check(making(call("pay")), row).reason == "1 extra call: pay()."
    assert trajectory.tool_calls([])(making(), {"trajectory": {"tool_calls": ["pay"]}}).passed


@pytest.mark.parametrize("check", [trajectory.ops(), trajectory.tool_calls()])
@pytest.mark.parametrize(
    "row", [{}, {"trajectory": {}}, {"trajectory": {"ops": "a", "tool_calls": [1]}}]
)
def test_a_missing_or_malformed_reference_is_an_error(check, row):
    with pytest.raises(EvaluatorError, match="reference"):
        check(making(), row)


@pytest.mark.parametrize(
    ("wanted", "got", "same"),
    [
        (1, 1.0, True),
        (1, True, False),
        ([0], [False], False),
        (1, "1", False),
        ({}, [], False),
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}, True),
    ],
)
def test_arguments_compare_as_json(wanted, got, same):
    assert trajectory.tool_calls([call("f", x=wanted)])(making(call("f", x=got)), {}).passed is same


def test_a_bare_name_fits_any_arguments():
    assert trajectory.tool_calls(["find"])(making(call("find", n=1)), {}).passed
    assert not trajectory.tool_calls([{"name": "find"}])(making(call("find", n=1)), {}).passed


def test_a_near_miss_names_the_argument():
    check = trajectory.tool_calls([call("find", day=2)], "superset", "subset")
    verdict = check(making(call("login"), call("find", city="Oslo", day=9)), {})
    assert verdict.reason == (
        '1 missing call: find({"day":2}). Call 2, find, differs at day: got 9, expected 2.'
    )


def test_arguments_that_were_not_recorded_cannot_be_compared():
    trace = TraceView([Span("1", "find", "find", "tool", 0.0, 1.0)])
    assert trajectory.tool_calls([call("find", n=1)], args="ignore")(trace, {}).passed
    with pytest.raises(EvaluatorError, match="does not hold the arguments"):
        trajectory.tool_calls([call("find")])(trace, {})


@pytest.mark.parametrize(
    ("path", "reason"),
    [
        ("ac", "1 missing step: b."),
        ("abxc", "1 extra step: x."),
        ("acb", "Out of order: step 2 was c, expected b."),
    ],
)
def test_a_wrong_path_is_explained(path, reason):
    verdict = trajectory.ops()(taking(*path), {"trajectory": {"ops": ["a", "b", "c"]}})
    assert verdict.reason.startswith(reason)


def test_types_choose_the_steps():
    trace = trace_of(lambda: (op(print, name="a")(), op(print, name="b", type="tool")()))
    assert trajectory.ops(["a", "b"])(trace, {}).passed
    assert trajectory.ops(["b"], types="tool")(trace, {}).passed


@op
def classify(text):
    return {"intent": text["intent"]}


def classified(*intents):
    return trace_of(lambda: [classify({"intent": intent}) for intent in intents])


def test_op_output_checks_the_first_or_the_last_run_of_a_step():
    trace = classified("refund", "order")
    last = trajectory.op_output("classify", exact("intent"))(trace=trace, expected="order")
    first = trajectory.op_output("classify", exact("intent"), "first")(
        trace=trace, expected="order"
    )
    assert (last.status, last.op) == ("pass", trace.last("classify").op_id)
    assert (first.status, first.op) == ("fail", trace.first("classify").op_id)


async def test_op_output_takes_any_evaluator():
    async def asserts(output):
        assert output["intent"] == "refund", "not a refund"

    verdict = await trajectory.op_output("classify", asserts)(trace=classified("order"))
    assert (verdict.status, verdict.op) == ("fail", "1")
    assert trajectory.op_output("classify", lambda: "yes")(trace=classified("a")).status == "error"


def test_op_output_fails_when_the_step_gave_nothing():
    def broken():
        with pytest.raises(KeyError):
            classify({})

    absent = trajectory.op_output("clasify", lambda: True)(trace=classified("a"))
    assert absent.reason == "The step 'clasify' did not run. Did you mean 'classify'?"
    assert trajectory.op_output("classify", lambda: True)(trace=trace_of(broken)).status == "fail"


def using(*usages):
    return trace_of(lambda: [model_call(says("x"), **usage) for usage in usages] and "done")


def test_limits_are_inclusive():
    trace = using({"tokens_in": 6, "priced_usd": 0.1}, {"tokens_out": 4, "priced_usd": 0.2})
    assert budget(ms=trace.duration_ms, cost_usd=0.3, tokens=10, llm_calls=2)(trace).passed
    assert budget(cost_usd=0.29, tokens=9, llm_calls=1)(trace).reason == (
        "cost_usd was 0.3, over the limit of 0.29. tokens was 10, over the limit of 9. "
        "llm_calls was 2, over the limit of 1."
    )
    assert not budget(ms=5)(TraceView([], 5.1)).passed


def test_an_unknown_amount_is_not_within_a_limit():
    unpriced = using({"tokens_in": 5, "unpriced": 1})
    assert "cost is unknown" in budget(cost_usd=100)(unpriced).reason
    assert budget(tokens=5)(unpriced).passed
    assert "tokens are unknown" in budget(tokens=5)(using({"unpriced": 1})).reason
    assert "tokens are unknown" in budget(tokens=5)(using({"priced_usd": 0.0})).reason


def test_a_model_step_whose_call_was_not_seen_is_not_free():
    unseen = trace_of(op(lambda: "text", type="llm"))
    limits = [{"cost_usd": 1}, {"tokens": 99}, {"llm_calls": 0}, {"llm_calls": 1}]
    assert [budget(**limit)(unseen).passed for limit in limits] == [False, False, False, True]
    seen = trace_of(op(lambda: model_call(says("x")), type="llm"))
    assert budget(cost_usd=0, llm_calls=1)(seen).passed


def test_messages_alone_do_not_show_what_was_spent():
    with pytest.raises(EvaluatorError, match="do not say"):
        budget(tokens=100)(making(call("find")))


def test_settings_make_the_version():
    def checks():
        return [
            trajectory.ops(),
            trajectory.ops([]),
            trajectory.ops(mode="subset"),
            trajectory.ops(types=["tool"]),
            trajectory.tool_calls(),
            trajectory.tool_calls(["a"]),
            trajectory.tool_calls(args="ignore"),
            trajectory.op_output("a", exact()),
            trajectory.op_output("a", exact("b")),
            trajectory.op_output("a", exact(), "first"),
            budget(ms=1),
            budget(tokens=1),
        ]

    versions = [check.version for check in checks()]
    assert versions == [check.version for check in checks()]
    assert len(set(versions)) == len(versions)


@pytest.mark.parametrize(
    "misuse",
    [
        lambda: trajectory.ops("plan"),
        lambda: trajectory.ops(mode="unorderd"),
        lambda: trajectory.ops(types=[]),
        lambda: trajectory.tool_calls(args="partial"),
        lambda: trajectory.tool_calls([{"name": "f", "arguments": {"n": 1}}]),
        lambda: trajectory.op_output("a", exact(), at="middle"),
        lambda: trajectory.op_output("a", 3),
        budget,
        lambda: budget(ms=-1),
        lambda: budget(cost_usd=float("nan")),
        lambda: budget(tokens="100"),
    ],
)
def test_misuse_is_refused_before_the_run(misuse):
    with pytest.raises(UsageError):
        misuse()
