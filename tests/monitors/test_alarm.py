"""The alarm: its test's error rates, and how it reaches people."""

import json
import threading
from copy import copy
from http.server import BaseHTTPRequestHandler, HTTPServer
from random import Random
from statistics import mean

import pytest

from assay import Score
from assay.stats.falls import RateWatch
from assay.stores import open_store
from tests.monitors.conftest import Live

USUAL = (["hello"] * 9 + ["idiot"]) * 60
WORSE = ["hello", "idiot"] * 40


def watched(draw, rate, count):
    watch = RateWatch()
    for _ in range(count):
        watch.observe(draw() < rate)
    return watch


def results_until(watch, draw, rate, fallen, most=5000):
    for count in range(most):
        if watch.fallen == fallen:
            return count
        watch.observe(draw() < rate)
    return most


def test_at_most_one_false_alarm_in_100_000():
    draw, alarms, watch = Random(1).random, 0, RateWatch()
    for _ in range(1_000_000):
        watch.observe(draw() < 0.9)
        if watch.fallen:
            alarms, watch = alarms + 1, RateWatch()
    assert alarms <= 10


def test_a_fall_from_90_to_70_is_found_within_100_and_holds_until_it_is_over():
    draw = Random(2).random
    watches = [watched(draw, 0.9, 500) for _ in range(200)]
    assert mean(results_until(watch, draw, 0.7, fallen=True) for watch in watches) < 100
    for watch in watches[:20]:
        assert results_until(watch, draw, 0.7, fallen=False, most=1000) == 1000
        assert results_until(watch, draw, 0.9, fallen=False) < 2000


@pytest.mark.parametrize(("before", "after", "most"), [(1, 0, 5), (1, 0.9, 200), (0.3, 0.05, 200)])
def test_a_fall_from_any_level_is_found(before, after, most):
    draw = Random(3).random
    assert results_until(watched(draw, before, 1000), draw, after, fallen=True) <= most


@pytest.mark.parametrize("at_first", [0.9, 0.6])
def test_a_slow_decline_is_found_and_holds_until_it_is_over_or_accepted(at_first):
    # Evenly spread draws have no unlucky streak, so only the decline can raise the alarm.
    draw = (n * 0.6180339887 % 1 for n in range(10**6)).__next__
    watch, rate = watched(draw, at_first, 6000), 0.9
    assert results_until(watch, draw, rate, fallen=True, most=30_000) == 30_000
    while rate > 0.7 and not watch.fallen:
        rate -= 1e-6
        watch.observe(draw() < rate)
    assert rate > 0.83
    assert watch.recent < watch.usual == pytest.approx(0.9, abs=0.02)
    assert results_until(watch, draw, rate, fallen=False) == 5000
    accepted = copy(watch)
    accepted.accept()
    assert results_until(accepted, draw, rate, fallen=True) == 5000
    assert results_until(watch, draw, 0.9, fallen=False) < 5000
    assert results_until(watch, draw, 0.9, fallen=True) == 5000


def test_a_rise_is_no_alarm():
    draw = Random(4).random
    assert results_until(watched(draw, 0.6, 1000), draw, 0.95, fallen=True) == 5000


@pytest.fixture
def hook():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.calls.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(server.status)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.calls, server.status = [], 200
        server.url = f"http://127.0.0.1:{server.server_port}/hooks/private-path"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_the_webhook_hears_of_an_alarm_and_of_its_end_though_it_was_down(live, hook):
    monitor = live.monitor(webhook=hook.url)
    live.send(*USUAL)
    assert (live.once(monitor).status(), hook.calls) == ("healthy", [])
    live.send(*WORSE)
    hook.status = 500
    state = live.once(monitor)
    assert (state.status(), state.alarms) == ("alarm", ["polite"])
    assert state.troubles == ["The webhook at 127.0.0.1 answered 500, and will be called again."]
    hook.status = 204
    assert live.once(monitor).troubles == []
    live.send(*USUAL)
    assert live.once(monitor).status() == "healthy"
    refused, alarm, recovered = hook.calls
    assert refused == alarm
    assert (alarm["event"], alarm["check"], recovered["event"]) == ("alarm", "polite", "recovered")
    assert alarm["recent"] < 0.6 < 0.89 < alarm["usual"]


def test_once_exits_1_until_the_fall_is_accepted(sandbox, clock):
    sandbox.write(
        "evals.py",
        """
        from assay import Monitor

        def polite(output):
            return "idiot" not in output

        live = Monitor("live", evaluators=[polite])
        """,
    )
    clock.skip(-20)
    with open_store() as store:
        [id, *_] = Live(store, clock).send(*USUAL, *WORSE)
        store.put_scores([Score.human("polite", False, trace_id=id)])
    assert "ALARM  live: 680 traces, 680 scored now" in sandbox.assay(
        "monitor", "live", "--once", exit=1
    )
    assert f"{id}  judge PASS, people FAIL" in sandbox.assay("align", "judge:polite", exit=1)
    assert "usually 49.4%" in sandbox.assay("monitor", "live", "--once", "--accept")
    assert "Did you mean 'live'" in sandbox.assay("monitor", "liev", exit=2)
