"""Which traces a monitor scores, and what it writes."""

import asyncio
import contextvars
import time

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from assay import Dataset, Monitor, Score, ScoreFilter, Verdict, align, exact
from assay.core.errors import UsageError
from assay.stores.remote.store import RemoteStore
from assay.workflows.datasets.syncing import pull
from tests.monitors.conftest import polite


def test_each_trace_is_scored_once_and_failures_are_gathered_once(each_live, sandbox):
    live, seen = each_live, []

    def polite(input, output):
        seen.append(input)
        return "idiot" not in output

    monitor = live.monitor(polite, failures_to="bad")
    [good] = live.send("hello")
    bad = live.send("you idiot", "idiot!", input="same question")
    state = live.once(monitor)
    assert live.passed() == {good: True, **dict.fromkeys(bad, False)}
    assert live.store.monitors() == [state]
    assert (state.traces, state.status()) == (3, "learning")

    live.send("idiot", input="same question")
    assert live.once(monitor).traces == len(seen) == len(live.passed()) == 4
    if isinstance(live.store, RemoteStore):
        pull(live.store.client, "bad", Dataset("dataset:bad"))
    [case] = Dataset("dataset:bad").all_cases()
    assert (case.input, case.status, case.note) == ("same question", "archived", "polite failed.")
    assert case.origin["trace"] in bad


def test_an_accepted_failure_is_left_alone_and_a_flood_is_bounded(live):
    monitor, bad = live.monitor(failures_to="bad", failures_per_day=3), Dataset("dataset:bad")
    bad.add({"id": "mine", "input": "known"})
    live.send("idiot", input="known")
    live.send("idiot", input="new")
    live.once(monitor)
    [_, proposed] = bad.all_cases()
    accepted = bad.update(proposed.id, {"status": "active", "expected": "sorry"})
    live.send("idiot", input="new")
    live.send(*["idiot"] * 9)
    live.once(monitor)
    assert (list(bad)[1], len(bad.all_rows())) == (accepted, 4)


def test_a_trace_waits_for_its_root_and_for_quiet(each_live):
    live = each_live
    whole = {"input": "hi", "output": "hello"}

    def steps(trace):
        return Verdict("pass", reason=f"{len(trace.rows)} spans")

    def reasons():
        return {s.trace_id: s.comment for s in live.store.scores(ScoreFilter(rule="live"))}

    monitor = live.monitor(steps)
    live.send_span("slow", "child", parent="root")
    live.send_span("rootless", "child", parent="elsewhere")
    live.send_span("late", "root", **whole)
    assert live.once(monitor).incomplete
    assert reasons() == {"late": "1 spans"}

    live.clock.skip(300)
    live.send_span("slow", "root", **whole)
    live.send_span("late", "straggler", parent="root")
    live.once(monitor)
    assert reasons() == {"late": "2 spans", "slow": "2 spans"}

    state = live.once(monitor, after=600)
    assert reasons() == {"late": "2 spans", "slow": "2 spans", "rootless": "1 spans"}
    assert (state.traces, state.incomplete, len(live.passed("steps"))) == (3, None, 3)


def test_once_waits_for_a_trace_that_has_only_just_come(live):
    [id] = live.send("hello")
    began = time.time()
    live.once(after=9)
    assert live.passed() == {id: True}
    assert time.time() - began >= 9.9


def test_large_traces_are_read_a_few_at_a_time(live, monkeypatch):
    real, pages = live.store.get_traces, []

    def get_traces(ids):
        pages.append(len(ids))
        live.clock.skip(10)
        return real(ids)

    monkeypatch.setattr(live.store, "get_traces", get_traces)
    live.send("hello " * 2_000_000)
    live.clock.skip(9)
    live.send(*["hello"] * 30)
    live.once(after=1)
    assert pages == [1, 3, 27]


def test_the_filter_and_the_sample(live):
    chats = live.send(*["hello"] * 1200, name="chat", user="ana")
    other = live.send("hello", name="search", user="bo")
    live.send(None, input=None, name="chat")  # As a health check's trace is.
    for name, options in {
        "tenth": {"where": {"name": ["chat"]}, "sample": 0.1},
        "half": {"where": {"name": "chat"}, "sample": 0.5},
        "bo": {"where": lambda trace: trace.user == "bo"},
    }.items():
        assert not live.once(live.monitor(name=name, **options)).checks["polite"].errored
    tenth, half = (set(live.passed(rule=name)) for name in ("tenth", "half"))
    assert tenth < half < set(chats)
    assert (len(tenth), len(half)) == pytest.approx((120, 600), abs=45)
    assert sorted(tenth)[:3] == ["t00002", "t00012", "t00015"], "the same on every machine"
    assert list(live.passed(rule="bo")) == other


def test_a_backfill_scores_the_past_without_moving_the_level(live):
    [older] = live.send("hello")
    live.clock.skip(5 * 86400)
    [old] = live.send("idiot")
    live.clock.skip(86400)
    [new] = live.send("hello")
    live.once()
    assert live.passed() == {new: True}
    state = live.once(backfill="2d")
    assert live.passed() == {new: True, old: False}
    assert (state.traces, state.backfill) == (1, None)

    def edited(output):
        return False

    edited.__name__ = "polite"
    live.once(live.monitor(edited), backfill="7d")
    assert live.passed() == dict.fromkeys([older, old, new], False)


def test_errors_never_look_healthy(live):
    [crashed] = live.send(None, error="KeyError: 'x'")
    live.send(None, 7)
    state = live.once()
    assert live.passed() == {crashed: False}
    assert (state.checks["polite"].errored, state.status()) == (2, "failing")
    assert "TypeError" in state.troubles[0]
    broken = live.once(live.monitor(name="broken", where=lambda trace: trace.nothing))
    assert "`where` failed: AttributeError" in broken.troubles[0]


def test_labels_on_traces_count_toward_alignment(live):
    ids = live.send("hello", "idiot", "go away", "unlabelled")
    crashed = live.send(None, error="it broke")
    live.once()
    said = zip([*ids[:3], *crashed, "unscored"], [True, False, False, True, True], strict=True)
    live.store.put_scores([Score.human("polite", v, trace_id=id, author="a") for id, v in said])
    result = align(polite, store=live.store)
    assert (result.agreement.n, result.unpaired) == (3, 2)
    [wrong] = result.disagreements
    assert (wrong.item.trace_id, wrong.item.trial.output) == (ids[2], "go away")


def test_a_monitor_that_has_stopped_is_never_healthy(live):
    live.send(*["hello"] * 600)
    state = live.once()
    assert (state.status(), state.status(time.time() + 16 * 60)) == ("healthy", "stopped")
    assert live.once(after=2 * 86400).status() == "idle"

    async def run_then_stop():
        task = asyncio.create_task(live.monitor().run())
        while not (running := live.store.monitors()[0]).held:
            await asyncio.sleep(0.02)
        await asyncio.sleep(0.5)
        task.cancel()
        await asyncio.wait([task])
        return running

    assert asyncio.run(run_then_stop()).status(time.time() + 61) == "stopped"
    assert live.store.monitors()[0].status() == "stopped"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"evaluators": []}, "no evaluators"),
        ({"evaluators": [exact()]}, "a live trace does not have"),
        ({"sample": 10}, "such as 0.1"),
        ({"where": {"usr": "ana"}}, "Did you mean 'user'"),
        ({"where": "chat"}, "takes a dict"),
        ({"backfill": "last week"}, "length of time"),
        ({"failures_to": "../bad"}, "a dataset's name"),
        ({"daily_budget": -1}, "above 0"),
        ({"webhook": "hooks.example.com/x"}, "starts with https"),
        ({"webhook": "${NO_SUCH_HOOK}"}, "NO_SUCH_HOOK"),
    ],
)
def test_a_wrong_definition_is_refused(options, message, sandbox):
    with pytest.raises(UsageError, match=message):
        Monitor("live", **{"evaluators": [polite]} | options).run_sync(once=True)


def test_a_checks_spans_are_not_exported_and_the_applications_still_are(live):
    exported, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exported))
    tracer = provider.get_tracer("app")

    def request():
        tracer.start_span("request").end()

    def judged(output):
        with tracer.start_as_current_span("chat", attributes={"gen_ai.request.model": "m"}):
            host.call_soon_threadsafe(request, context=contextvars.Context())
        return True

    async def judged_async(output):
        return judged(output)

    async def serve():
        nonlocal host
        host = asyncio.get_running_loop()
        await live.monitor(judged, judged_async).run(once=True)
        request()

    host = None
    [id] = live.send("hello")
    live.clock.skip(11)
    asyncio.run(serve())
    assert live.passed("judged") == live.passed("judged_async") == {id: True}
    assert [span.name for span in exported.get_finished_spans()] == ["request"] * 3
