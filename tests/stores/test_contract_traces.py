"""Traces, model calls and their totals, on every backend."""

from itertools import permutations

from assay.core.trials import Verdict
from assay.stores import ObservationFilter, Trace, TraceFilter
from assay.stores.shapes import Latency
from tests.support.stored_runs import AWKWARD, START, call, case, span, trial

HOUR = 3600


def test_a_trial_has_a_trace_and_so_has_its_judge(store, publish):
    spans = (span("answer"), call("ask", parent_id="answer"))
    judged = Verdict("pass", 1.0, judged=True, spans=(call("judge", "large", start=START + 1),))
    trials = [trial("a", output={"text": "hi"}, spans=spans, checks={"polite": judged})]
    publish(trials, [case("a", [1, 2])], metadata={"run_name": "nightly", "user": "ana"})

    system = store.get_trace("run-1/a#0")
    assert (system.input, system.output, system.model) == ([1, 2], {"text": "hi"}, "small")
    assert (system.spans, system.name, system.case) == (spans, "replies", "a")
    assert store.get_trace("run-1/a#0/polite").spans == judged.spans
    listed = store.traces(TraceFilter(run_name="nightly", dataset="replies"))
    assert [(trace.role, trace.spans) for trace in listed] == [("judge", ()), ("system", ())]
    assert len(store.traces(TraceFilter(run_id="run-1", role="system"))) == 1
    assert store.traces(TraceFilter(dataset="other")) == []
    calls = store.observations(ObservationFilter(user="ana"))
    assert [each.span.model for each in calls] == ["large", "small"]


def test_spans_arrive_in_any_order_and_more_than_once(store):
    spans = (
        span("root"),
        call("first", start=START + 1, parent_id="root"),
        call("second", start=START + 2, parent_id="root", outputs=AWKWARD),
    )
    for number, order in enumerate(permutations(spans)):
        for each in (*order, order[0]):
            part = Trace(
                trace_id=f"t{number}", timestamp=each.start, name=each.op_id, spans=(each,)
            )
            store.put_traces([part])
        trace = store.get_trace(f"t{number}")
        assert (trace.name, trace.timestamp, trace.spans) == ("root", START, spans)
    assert [trace.name for trace in store.traces()] == ["root"] * 6
    assert len(store.observations()) == 12


def test_traces_and_calls_of_one_moment_page_without_repeats(store):
    store.put_traces(
        [Trace(trace_id=f"t{n}", timestamp=START, spans=(call("a"), call("b"))) for n in range(7)]
    )
    assert len({trace.trace_id for trace in store.stream(TraceFilter(), 3)}) == 7
    calls = list(store.stream(ObservationFilter(), 3))
    assert len(calls) == len({(each.trace_id, each.span.op_id) for each in calls}) == 14


def test_a_call_belongs_to_its_spans_user_else_the_traces(store):
    spans = (call("a"), call("b", "large"))
    trace = Trace(trace_id="t", timestamp=START, user="key", spans=spans, span_users={"b": "ana"})
    store.put_traces([trace])
    assert store.get_trace("t") == trace

    def found(**where):
        return [(c.span.op_id, c.user) for c in store.observations(ObservationFilter(**where))]

    assert found(user="key") == found(model="small") == [("a", "key")]
    assert found(user="ana", model="large") == [("b", "ana")]
    assert found(since=START + 1) == []


def test_usage_is_totalled_by_time_and_model(store):
    hour = START - START % HOUR
    small = [call(f"s{n}", start=hour, duration_ms=float(n), usd=0.125) for n in range(1, 101)]
    large = call("l", AWKWARD, None, start=hour + 2 * HOUR, duration_ms=900.0, status="error")
    store.put_traces(
        [
            Trace(trace_id="a", timestamp=hour, user="ana", spans=(span("step"), *small)),
            Trace(trace_id="b", timestamp=hour, user="bo", spans=(large,)),
        ]
    )
    report = store.usage_report(ObservationFilter(since=hour), HOUR)

    usage = report.total.usage
    assert (usage.calls, usage.tokens_in, usage.tokens_out) == (101, 10100, 2020)
    assert (usage.priced_usd, usage.cost_usd, report.total.errors) == (12.5, None, 1)
    assert (report.users, report.total.latency) == (2, Latency(51, 96, 100))
    assert [(row.start, row.usage.calls) for row in report.series] == [
        (hour, 100),
        (hour + 2 * HOUR, 1),
    ]
    assert [(row.model, row.usage.cost_usd, row.latency) for row in report.by_model] == [
        ("small", 12.5, Latency(50, 95, 99)),
        (AWKWARD, None, Latency(900, 900, 900)),
    ]
    empty = store.usage_report(ObservationFilter(until=hour), HOUR)
    assert (empty.total.latency, empty.users, empty.series, empty.by_model) == (None, 0, [], [])
