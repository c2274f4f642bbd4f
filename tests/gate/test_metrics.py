"""Scores, classes, cost, latency and slices, through whole runs."""

import time

import pytest
from msgspec.structs import replace

from assay import Eval, Gate, Usage, exact, graph, llm, llm_judge, recall_at_k, scored
from assay.core.errors import UsageError
from assay.core.tally import Tally
from assay.gate import conclude
from assay.models import Reply

pytestmark = pytest.mark.usefixtures("sandbox")

SIZED = """
from assay import Eval, Gate, fuzzy
gate = Gate(tolerance={"pass": 0.2, "latency_ms": "25%"})
e = Eval("e", str, "dataset:cases", [fuzzy()], gate=gate)
"""


def cases(count, **fields):
    return [
        {"id": f"c{n}", "input": n, "expected": n, **{k: make(n) for k, make in fields.items()}}
        for n in range(count)
    ]


def grade(output):
    return output


@scored(scale=(1, 5), threshold=4)
def stars(output):
    return output


@scored(names=["clear", "kind"])
def style(output):
    return output


def run(target, checks, rows, *, by=("tags",), concurrency=16, **gate):
    made = Eval("e", target, rows, checks, gate=Gate(**gate), slices=by, concurrency=concurrency)
    return made.run_sync()


def compare(before, after, checks, rows, *, by=("tags",), **gate):
    first = run(before, checks, rows, by=by, threshold=0)
    return run(after, checks, rows, by=by, baseline=first.run_id, **{"tolerance": 0.03, **gate})


def test_a_score_that_falls_is_a_regression_though_every_trial_passes():
    found = compare(lambda n: 0.95, lambda n: 0.55, [grade], cases(300))
    assert (found.gate.verdict, found.gate.exit_code, found.summary.pass_rate) == (
        "regressed",
        1,
        1,
    )
    assert found.gate.reasons[0].startswith("The mean score of 'grade' fell 0.4, from 0.95 to 0.55")
    assert len(found.comparison.metrics["grade.score"].worst_cases) == 25


def test_recall_that_falls_is_a_regression_though_no_trial_ever_passed():
    rows = [{"id": f"c{n}", "input": n, "expected": list(range(10))} for n in range(200)]
    found = compare(lambda n: list(range(9)), lambda n: [0], [recall_at_k(10)], rows)
    assert found.gate.verdict == "regressed"
    assert "'recall@10' fell 0.8, from 0.9 to 0.1," in found.gate.reasons[0]


@pytest.mark.parametrize(("before", "after"), [(1.0, 0.6), (0.4, 0.0)])
def test_a_score_is_compared_where_one_side_gave_only_ones_or_zeros(before, after):
    found = compare(lambda n: before, lambda n: after, [grade], cases(40))
    assert found.comparison.metrics["grade.score"].verdict == "regressed"


@pytest.mark.parametrize(
    ("tolerance", "verdict"),
    [
        (0.05, "regressed"),
        (0.2, "pass"),
        ({"stars.score": 0.3}, "regressed"),
        ({"stars.score": 0.8}, "pass"),
        ({"stars.score": "5%"}, "regressed"),
        ({"stars.score": "20%"}, "pass"),
        ({"latency_ms": 1000}, "regressed"),
    ],
)
def test_a_tolerance_is_a_share_of_the_scale_unless_it_names_the_score(tolerance, verdict):
    found = compare(lambda n: 5, lambda n: 4.5, [stars], cases(200), tolerance=tolerance)
    assert found.gate.verdict == verdict


def test_a_declared_scale_decides_what_passes_and_what_is_an_error():
    outputs = [1, 3.9, 4, 5, True, False, 0, 6, float("nan")]
    found = run(
        outputs.__getitem__, [stars], cases(9), threshold={"stars.score": 4}, max_error_rate=1
    )
    verdicts = [x.checks["stars"] for x in sorted(found.trials(), key=lambda x: x.case)]
    assert [x.status for x in verdicts] == [
        *["fail", "fail", "pass", "pass", "pass", "fail"],
        *["error"] * 3,
    ]
    assert "a score from 1 to 5" in verdicts[-2].reason
    mean = found.metrics["stars.score"]
    assert (mean.mean, mean.scale) == (pytest.approx((1 + 3.9 + 4 + 5 + 5 + 1 + 3) / 9), (1, 5))
    assert "The mean score of 'stars' is 2.54, under the threshold of 4." in found.gate.reasons


def test_a_judge_is_asked_on_its_scale():
    asked = []

    async def model(messages):
        asked.append(messages[0]["content"])
        return '{"score": 2}'

    judge = llm_judge(model, "It helps.", name="helpful", scale=(1, 5))
    found = run(str, [judge], cases(2), threshold={"helpful.score": 2, "pass": 0})
    assert (found.gate.verdict, found.summary.passed) == ("pass", 0)
    assert "from 1 (meets none of the criteria) to 5" in asked[0]


def test_each_named_score_is_a_metric():
    found = compare(
        lambda n: {"clear": 0.6, "kind": 0.9},
        lambda n: {"clear": 0.9, "kind": 0.6, "reason": "Curt."},
        [style],
        cases(60),
        threshold={"style.clear": 0.9},
    )
    verdicts = {name: x.verdict for name, x in found.comparison.metrics.items() if "." in name}
    assert verdicts == {"style.score": None, "style.clear": "pass", "style.kind": "regressed"}
    assert run(lambda n: {"clear": 1, "kind": 0.4}, [style], cases(1)).gate.verdict == "failed"


def test_a_score_that_only_errors_pulled_down_is_an_error():
    def flaky(n):
        return 5 if n else 1 / 0

    assert run(flaky, [stars], cases(30), threshold={"stars.score": 4.9}).gate.verdict == "error"


def spanish(n):
    return "es" if n < 12 else "en"


@pytest.mark.parametrize(
    ("gate", "verdict", "alerts"),
    [
        ({"slices": True}, "regressed", ()),
        ({"slices": ["lang"]}, "regressed", ()),
        ({"slices": ["lang:es"]}, "regressed", ()),
        ({"tolerance": {"pass": 0.03, "lang:es": 0.5}}, "regressed", ()),
        ({"threshold": {"lang:es": 0.8}}, "failed", ("lang:es down 91.7 points",)),
        ({"threshold": {"exact[lang:es]": 0.8}}, "failed", ("lang:es down 91.7 points",)),
        ({}, "inconclusive", ("lang:es down 91.7 points",)),
    ],
)
def test_a_broken_slice_is_named_first(gate, verdict, alerts):
    found = compare(
        lambda n: n if 0 < n < 48 else None,
        lambda n: n if n >= 12 else None,
        [exact()],
        cases(60, lang=spanish),
        by=["lang"],
        **gate,
    )
    assert (found.gate.verdict, found.gate.alerts) == (verdict, alerts)
    assert "'lang:es'" in found.gate.reasons[verdict == "inconclusive"]
    moved = [(name, x.moved) for name, x in found.comparison.slices.items()]
    assert moved == [("lang:es", "worse"), ("lang:en", "better")]
    assert found.experiment.slices["lang:es"].cases == 12


def test_gated_slices_pass_only_on_their_own_evidence():
    rows = cases(150, tags=lambda n: [f"t{n % 3}"])
    assert compare(int, int, [exact()], rows).gate.verdict == "pass"
    made = Eval(
        "e", int, rows, [exact()], gate=Gate(baseline="latest", tolerance=0.03, slices=True)
    )
    assert "3 gated slices have too few cases" in made.run_sync().gate.reasons[0]
    assert made.run_sync(tolerance=0.1).gate.verdict == "pass"


def spender(words, *, prices=True, calls=lambda n: True):
    async def reply(messages):
        return Reply("Hello.", usage=Usage(tokens_out=words))

    model = llm(reply, prices={"input": 1, "output": 1} if prices else None)

    async def answer(n):
        if calls(n):
            await model.chat("Hi")
        return n

    return answer


def test_a_large_rise_in_cost_is_flagged_and_can_be_gated():
    rows = cases(130)
    found = compare(spender(10), spender(100), [exact()], rows)
    assert found.gate.verdict == "pass"
    assert [alert.split()[:2] for alert in found.gate.alerts[:2]] == [
        ["cost_usd", "up"],
        ["tokens", "up"],
    ]
    assert found.gate.reasons[0].startswith("The cost per trial rose")
    cost = found.metrics["cost_usd"]
    assert cost.median == pytest.approx(cost.mean) == cost.p95
    for gate, verdict in [
        ({"tolerance": {"cost_usd": "20%"}}, "regressed"),
        ({"tolerance": {"tokens": 5}}, "regressed"),
        ({"tolerance": {"cost_usd": "2000%"}}, "pass"),
        ({"threshold": {"cost_usd": cost.mean / 2}}, "failed"),
        ({"threshold": {"cost_usd.p95": cost.mean * 2}}, "pass"),
    ]:
        assert compare(spender(10), spender(100), [exact()], rows, **gate).gate.verdict == verdict


@pytest.mark.parametrize(
    "gate", [{"tolerance": {"cost_usd": "20%"}}, {"threshold": {"cost_usd": 1}}]
)
@pytest.mark.parametrize(
    ("target", "why"),
    [
        (lambda: int, "no model call was seen"),
        (lambda: spender(1, prices=False), "no known price"),
        (lambda: spender(1, calls=lambda n: n % 2), "20 trials left no trace"),
    ],
)
def test_an_unknown_cost_never_passes(target, why, gate):
    found = compare(spender(1), target(), [exact()], cases(40), **gate)
    assert found.gate.verdict == "error"
    assert why in " ".join(found.gate.reasons)


def test_a_traced_trial_that_called_no_model_is_free():
    found = run(
        graph(spender(1, calls=lambda n: n % 2)), [exact()], cases(4), threshold={"cost_usd": 1}
    )
    assert found.gate.verdict == "pass"
    assert found.metrics["cost_usd"].mean == pytest.approx(found.experiment.cost.system_usd / 4)


def test_a_ceiling_on_time_lets_no_wrong_answer_through():
    for target, verdict in ((int, "pass"), (lambda n: n // 2, "failed")):
        found = run(target, [exact()], cases(4), threshold={"latency_ms": 9e4})
        assert found.gate.verdict == verdict


def test_a_baseline_of_unknown_cost_never_passes():
    found = compare(int, spender(1), [exact()], cases(40), tolerance={"cost_usd": "20%"})
    assert found.gate.verdict == "error"


def test_the_first_token_is_timed_from_the_start_of_the_trial():
    found = run(spender(1), [exact()], cases(2))
    tally = Tally(found.record.roster, 1, ["exact"])
    for at, trial in enumerate(found.trials()):
        call = replace(trial.spans[-1], start=trial.start + 1, first_token_ms=50 if at else None)
        tally.add(at, replace(trial, spans=(call,)))
    ended = conclude(tally, Gate(threshold={"first_token_ms": 2000}))
    assert ended.metrics["first_token_ms"].mean == pytest.approx(1050)
    assert ended.gate.reasons[0] == "'first_token_ms' is unknown in 1 trial, which did not stream."
    assert ended.gate.exit_code == 2


def test_calibration_and_power_say_what_they_do_not_serve(sandbox):
    sandbox.cases(cases(20))
    sandbox.write("evals.py", SIZED)
    for command in ("calibrate", "power"):
        assert "say nothing of latency_ms, fuzzy.score." in sandbox.assay(command, "e")


def test_latency_is_compared_only_where_it_was_timed_alike(monkeypatch):
    def slow(n):
        time.sleep(0.1)
        return n

    rows, gate = cases(32), {"tolerance": {"latency_ms": "25%"}}
    gate["baseline"] = run(int, [exact()], rows).run_id
    assert run(slow, [exact()], rows, **gate).gate.reasons[0].startswith("The latency rose")
    other = run(slow, [exact()], rows, concurrency=32, **gate)
    assert other.gate.verdict == "inconclusive"
    assert "the concurrency was 16 and is now 32" in other.gate.reasons[0]
    assert other.gate.alerts[0].endswith("(not timed alike)")
    monkeypatch.setattr("socket.gethostname", lambda: "elsewhere")
    moved = run(int, [exact()], rows, **gate | {"tolerance": {"latency_ms": 10_000}})
    assert moved.comparison.metrics["latency_ms"].verdict == "inconclusive"
    assert "different machines" in moved.gate.reasons[0]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"threshold": {"stars.scor": 4}}, "Did you mean 'stars.score'"),
        ({"threshold": {"stars.score": 0.9}}, "outside its scale of 1 to 5"),
        ({"threshold": {"stars.macro_f1": 0.9}}, "not a metric"),
        ({"threshold": {"stars.score.p95": 4}}, "only for cost, tokens and latency"),
        ({"tolerance": {"cost": "20%"}}, "Did you mean 'cost_usd'"),
        ({"tolerance": {"stars.score": 4}}, "every drop"),
        ({"tolerance": {"tokens": -1}}, "how much worse"),
        ({"tolerance": "a lot"}, "a percentage"),
        ({"threshold": {"lang:sp": 0.9}, "by": ["lang"]}, "'lang:en' and 'lang:es'"),
        ({"threshold": {"lang:es": 0.9}}, r"add it to Eval\(slices"),
        ({"by": ["language"]}, "No case has the field 'language'"),
        ({"by": ["id"]}, "10,000 different values of 'id'"),
        ({"slices": "lang"}, r"slices=\['lang'\]"),
    ],
)
def test_a_gate_that_cannot_be_held_is_refused_before_any_call(settings, message):
    calls, rows = [], cases(10_000 if "10,000" in message else 20, lang=spanish)
    with pytest.raises(UsageError, match=message):
        run(calls.append, [stars], rows, **settings)
    assert not calls


def test_a_dataset_with_countless_tags_shows_the_commonest():
    found = run(int, [exact()], cases(1000, tags=lambda n: [f"t{n}", "zz"]))
    assert len(found.experiment.slices) == 200
    assert "tag:zz" in found.experiment.slices
    assert "1,001 different values" in found.experiment.warnings[0]


@pytest.mark.parametrize("repeats", [1, 2])
def test_the_record_alone_gives_the_same_figures(repeats):
    rows = cases(30, lang=spanish, tags=lambda n: ["odd"] * (n % 2))
    made = Eval("e", lambda n: 1 + n % 5, rows, [stars], slices=["tags", "lang"], repeats=repeats)
    found = made.run_sync()
    again = conclude(found.record.tally, found.record.experiment.rules)
    assert (again.metrics, again.slices) == (found.metrics, found.experiment.slices)
    assert list(again.slices) == ["tag:odd", "lang:en", "lang:es"]


def test_stopping_early_sees_a_falling_score_and_says_what_it_cannot_forecast():
    rows = cases(2000)
    found = compare(lambda n: 0.95, lambda n: 0.6, [grade], rows, stop_early=True)
    assert (found.gate.verdict, found.experiment.stopped_early.verdict) == ("regressed",) * 2
    found = compare(int, int, [exact()], rows[:400], stop_early=True, tolerance={"latency_ms": 500})
    assert found.experiment.stopped_early is None
    assert "the gate also holds 'latency_ms'" in found.experiment.warnings[0]


@pytest.mark.parametrize(
    ("broken", "verdict"), [(3, "pass"), (10, "regressed"), (150, "regressed")]
)
def test_a_check_that_collapses_on_cases_which_fail_another_anyway(broken, verdict):
    def cited(input):
        return input >= 150

    def system(limit):
        rows, gate = cases(300), Gate(tolerance=0.03)
        return Eval("e", lambda n: n if n >= limit else None, rows, [exact(), cited], gate=gate)

    after = system(broken).run_sync(baseline=system(0).run_sync())
    assert after.comparison.metrics["pass"].diff == 0
    assert after.gate.verdict == verdict


def test_a_few_cases_on_which_a_check_always_fails_now_are_confirmed():
    def right(input):
        return input >= 8

    def safe(output):
        return output

    found = compare(lambda n: True, lambda n: n >= 5, [right, safe], cases(24))
    assert (found.gate.verdict, found.comparison.metrics["safe"].worse) == ("regressed", 5)


@pytest.mark.parametrize("stop_early", [False, True])
def test_a_checks_hidden_drop_is_seen_beside_a_dip_and_before_an_early_stop(stop_early):
    def right(input, output):
        return input % 3 != 0 and output != "unlucky"

    def safe(output):
        return output != "leak"

    seen = set()

    def leaking(n):
        is_unlucky = n in (1, 2) and n not in seen
        seen.add(n)
        return "leak" if n % 3 == 0 else "unlucky" if is_unlucky else ""

    rows = cases(1500 if stop_early else 60)
    found = compare(lambda n: "", leaking, [right, safe], rows, stop_early=stop_early)
    assert (found.gate.verdict, found.comparison.metrics["safe"].verdict) == ("regressed",) * 2
