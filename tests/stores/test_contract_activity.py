"""What the pages of traces read, on every backend."""

import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from assay.core.scores import Score
from assay.core.spans import Span, Usage
from assay.stores import ScoreFilter, Trace, TraceFilter
from assay.stores.activity import rough_ms

DAY = time.time() // 86400 * 86400 - 86400


def trace(id, hour=0, usd=1.0, model="small", **fields):
    start = DAY + hour * 3600 + 5
    usage = Usage(1, 10, 5, priced_usd=usd or 0.0, unpriced=int(usd is None))
    call = Span("a", "chat", "chat", "llm", start, 1, model=model, usage=usage)
    return Trace(trace_id=id, timestamp=start, spans=(call,), **{"duration_ms": 100.0} | fields)


def test_totals_count_each_of_the_applications_traces_once_as_it_now_stands(store):
    store.put_traces([trace("a"), trace("b", usd=9.0), trace("c", 2, None, "odd", error="boom")])
    store.put_traces([trace("b", usd=2.0, duration_ms=2000.0), trace("a")])
    store.put_traces([trace("a/judge", role="judge"), trace("r/c#0", run_id="r"), trace("z", 30)])
    for passed, moment in ((True, DAY + 10), (False, DAY + 3700)):
        store.put_scores([Score(name="ok", passed=passed, trace_id="a", timestamp=moment)])
    store.put_scores(
        [
            Score(name="ok", passed=True, trace_id="b", timestamp=DAY),
            Score(name="ok", passed=True, run_id="r", case="c", timestamp=DAY),
            Score(name="mood", label="calm", trace_id="b", timestamp=DAY),
        ]
    )
    hours, day = store.activity(DAY, DAY + 86400, 1), store.activity(DAY, DAY + 86400, 24)
    assert [(t.start - DAY, t.rough_ms, t.traces, t.errors) for t in hours.traffic] == [
        (0, pytest.approx(100, 0.05), 1, 0),
        (0, pytest.approx(2000, 0.05), 1, 0),
        (7200, pytest.approx(100, 0.05), 1, 1),
    ]
    assert [(s.model, s.calls, s.tokens, s.priced_usd, s.unpriced) for s in day.spending] == [
        ("odd", 1, 15, 0.0, 1),
        ("small", 2, 30, 3.0, 0),
    ]
    assert [(s.name, s.count, s.passed, s.judged, s.total, s.valued) for s in day.scores] == [
        ("mood", 1, 0, 0, 0.0, 0),
        ("ok", 2, 1, 2, 1.0, 2),
    ]

    first, last = store.trace_summaries(["c", "missing", "a"])
    assert (first.models, first.cost_usd, first.scores) == (["odd"], None, [])
    assert (last.cost_usd, [score.passed for score in last.scores]) == (1.0, [False])

    def listed(**fields):
        return sorted(each.trace_id for each in store.traces(TraceFilter(**fields)))

    assert listed(live=True) == ["a", "b", "c", "z"]
    assert listed(live=False) == ["a/judge", "r/c#0"]
    assert listed(live=True, failed=True) == ["c"]
    assert Counter(s.trace_id for s in store.scores(ScoreFilter(passed=False))) == {"a": 1}


def test_writers_of_one_hour_at_once_lose_no_count_and_add_none(store):
    def write(start):
        for usd in (5.0, 1.0):
            store.put_traces([trace(f"t{number}", usd=usd) for number in range(start, start + 120)])

    with ThreadPoolExecutor(4) as writers:
        list(writers.map(write, range(0, 480, 120)))
    day = store.activity(DAY, DAY + 86400, 24)
    assert [row.traces for row in day.traffic] == [480]
    assert [(row.calls, row.priced_usd) for row in day.spending] == [(480, 480.0)]


def test_a_rough_duration_is_within_five_percent():
    numbers = random.Random(1)
    for ms in (10 ** numbers.uniform(-2, 9) for _ in range(2000)):
        assert rough_ms(ms) == pytest.approx(ms, rel=0.05)
    assert [rough_ms(odd) for odd in (None, -1.0, float("nan"))] == [0, 0, 0]
