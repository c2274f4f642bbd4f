"""An eval's variants, run from Python."""

import asyncio
import random
import re
import time
from collections import Counter
from pathlib import Path

import pytest

from assay import Eval, FakeModel, Gate, exact, graph, llm, llm_judge, recorded
from assay.core.errors import InfrastructureError, UsageError
from assay.runner.interrupt import Interrupt
from tests.support.model_calls import server as server
from tests.support.model_server import Say
from tests.support.projects import numbered

pytestmark = pytest.mark.usefixtures("sandbox")


async def at_rate(input, rate):
    return input if random.Random(f"{input} {rate}").random() < rate else -1


def rates(*values, cases=200, target=at_rate, **settings):
    settings.setdefault("threshold", 0)
    return Eval("e", target, numbered(cases), [exact()], variants={"rate": values}, **settings)


def places(group):
    return [(variant.name, variant.place) for variant in group.ranking.variants]


def test_variants_are_ranked_and_each_has_its_own_gate():
    group = rates(0.5, 0.9, 0.89, threshold=0.7).run_sync()
    assert dict(places(group)) == {"rate=0.9": "tied", "rate=0.89": "tied", "rate=0.5": "worse"}
    assert [run.gate.verdict for run in group] == ["failed", "pass", "pass"]
    assert (group.gate.verdict, group.gate.exit_code, group.cheapest) == ("failed", 1, None)
    assert len(group.rows()) == 600
    assert "cannot be told from it" in str(group)
    assert "tied for best" in group._repr_html_()


@pytest.mark.parametrize("settings", [{}, {"repeats": 2}])
def test_a_clear_winner_is_the_only_best(settings):
    group = rates(0.4, 0.9, **settings).run_sync()
    assert group.best == [group["rate=0.9"]]
    assert places(group) == [("rate=0.9", "best"), ("rate=0.4", "worse")]


def test_named_targets():
    outputs = {f"c{n}": n for n in range(30)}
    targets = {"old": recorded(dict.fromkeys(outputs, 0)), "new": recorded(outputs)}
    eval = Eval("e", targets, numbered(30), [exact()])
    assert places(eval.run_sync()) == [("new", "best"), ("old", "worse")]
    assert eval.run_sync(variant=["new"]).gate.exit_code == 0


def test_variants_keep_in_step_within_one_limit_on_concurrency():
    started, in_flight, leads = Counter(), [], []

    async def target(input, rate):
        started[rate] += 1
        in_flight.append(input)
        leads.append((len(in_flight), started[rate] - min(started[x] for x in (1, 2, 3))))
        await asyncio.sleep(0.001 * rate)
        in_flight.pop()
        return input

    rates(1, 2, 3, cases=40, target=target, concurrency=4).run_sync()
    assert max(flying for flying, _ in leads) == 4
    assert max(lead for _, lead in leads) <= 4


def test_each_variant_has_its_own_latest():
    quality = {0.9: 0.9, 0.4: 0.4}

    async def target(input, rate):
        return input if input % 10 < quality[rate] * 10 else -1

    eval = rates(0.9, 0.4, target=target, gate=Gate(baseline="latest", tolerance=0.05))
    first = eval.run_sync()
    quality[0.9] = 0.6
    second = eval.run_sync()
    assert [run.gate.verdict for run in second] == ["regressed", "pass"]
    assert [run.comparison.baseline for run in second] == [run.run_id for run in first]


@pytest.mark.parametrize("stop_early", [False, True])
def test_a_variant_that_is_down_is_an_error_and_has_no_rank(stop_early):
    async def target(input, rate):
        if not rate:
            raise InfrastructureError("The model is down.")
        return await at_rate(input, rate)

    group = rates(0, 0.9, 0.3, target=target).run_sync(stop_early=stop_early)
    beaten = "dropped" if stop_early else "worse"
    assert places(group) == [("rate=0.9", "best"), ("rate=0.3", beaten), ("rate=0", "error")]
    assert (group.gate.exit_code, group.ranking.variants[-1].quality) == (3, None)


def test_a_call_that_blocks_the_loop_times_out_in_any_variant():
    async def target(input, rate):
        time.sleep(30 * (rate == 2))
        return input

    group = rates(1, 2, cases=1, target=target, timeout=0.05).run_sync()
    assert "did not finish" in group["rate=2"].verdicts["c0"].error


def test_stopping_early_drops_the_beaten_and_finishes_the_best():
    group = rates(0.9, 0.55, 0.45, cases=500).run_sync(stop_early=True)
    assert [run.summary.trials < 300 for run in group] == [False, True, True]
    assert [run.gate.verdict for run in group] == ["pass"] * 3
    assert group["rate=0.45"].experiment.stopped_early.beaten_by is not None
    again = rates(0.9, 0.55, 0.45, cases=500).run_sync(resume=True)
    assert [run.summary.trials for run in again] == [run.summary.trials for run in group]


def test_a_beaten_variant_goes_on_until_it_is_clear_whether_it_meets_its_threshold():
    async def target(input, rate):
        return input if input % 100 < rate else -1

    eval = rates(100, 49, cases=300, target=target, threshold=0.5)
    groups = [eval.run_sync(stop_early=True) for _ in range(12)]
    # A variant's interval may clear the threshold by chance, a few times in a hundred.
    assert sum(group.gate.exit_code == 1 for group in groups) >= 10
    assert "inconclusive" not in {group.gate.verdict for group in groups}


def test_a_beaten_variant_runs_to_the_end_for_a_threshold_that_has_no_such_interval():
    group = rates(0.99, 0.5, threshold={"latency_ms.p95": 1e6}).run_sync(stop_early=True)
    assert [run.summary.trials for run in group] == [200, 200]


def test_being_beaten_does_not_hide_a_regression():
    is_broken = []

    async def target(input, rate):
        return -1 if is_broken and rate == 2 and input % 2 else input

    eval = rates(1, 2, cases=400, target=target, gate=Gate(baseline="latest", tolerance=0.05))
    eval.run_sync()
    is_broken.append(True)
    group = eval.run_sync(stop_early=True)
    assert [run.gate.verdict for run in group] == ["pass", "regressed"]
    assert group["rate=2"].summary.trials < 400


def test_an_interrupted_group_resumes_and_repeats_no_trial():
    interrupt, calls = Interrupt(), Counter()

    async def target(input, rate):
        calls[input, rate] += 1
        if calls.total() == 50:
            interrupt.request()
        return input

    eval = rates(1, 2, 3, cases=40, target=target, concurrency=1)
    cut = eval.run_sync(interrupt=interrupt)
    assert (cut.gate.exit_code, cut.best) == (3, [])
    done = eval.run_sync(resume=True)
    assert [run.run_id for run in done] == [run.run_id for run in cut]
    assert (done.gate.exit_code, len(calls)) == (0, 120)
    assert calls.total() <= 121


def test_failed_gives_every_variant_the_cases_that_any_failed():
    async def target(input, rate):
        return -1 if input == rate else input

    eval = rates(1, 2, cases=9, target=target)
    eval.run_sync()
    assert [sorted(run.verdicts) for run in eval.run_sync(failed=True)] == [["c1", "c2"]] * 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"variants": {}}, "takes a dict of lists"),
        ({"variants": {"rate": []}}, "is empty"),
        ({"variants": {"rate": "high"}}, "must be a list"),
        ({"variants": {"rate": [1, 1]}}, "twice"),
        ({"variants": {"rate": range(10**12)}}, "more than the 100"),
        ({"variants": dict.fromkeys("abcdefghi", range(50))}, "Vary fewer things"),
        ({"variants": {"rate": ["a/b", "A b"]}}, "would share the folder"),
        ({"variants": {"rate": [object()]}}, "Name the values"),
        ({"graph": {}}, "is empty"),
        ({"target": at_rate}, "graph="),
    ],
)
def test_a_bad_definition_is_refused(settings, message):
    given = {} if "target" in settings else {"graph": at_rate}
    with pytest.raises(UsageError, match=message):
        Eval("e", dataset=numbered(1), **given | settings)


@pytest.mark.parametrize("wrap", [lambda function: function, graph])
def test_a_key_that_the_target_lacks_is_refused_before_any_call(sandbox, wrap):
    targets = {"takes": lambda input, rate: pytest.fail("called"), "lacks": wrap(lambda input: 1)}
    with pytest.raises(UsageError, match=r"lacks, rate=1 cannot be.*rate="):
        Eval("e", targets, numbered(2), [exact()], variants={"rate": [1]}).run_sync()
    assert not list(sandbox.root.rglob("*.json"))


def test_variant_chooses_among_values_and_adds_keys():
    def target(input, rate, shift=0):
        return input + shift

    eval = rates(1, 2, cases=3, target=target)
    group = eval.run_sync(variant=["rate=2", "shift=0", "shift=1"])
    assert [(run.experiment.eval, run.summary.passed) for run in group] == [
        ("e--rate-2--shift-0", 3),
        ("e--rate-2--shift-1", 0),
    ]
    assert [run.experiment.eval for run in eval.run_sync(variant={"rate": 3})] == ["e--rate-3"]


@pytest.mark.parametrize(
    ("declared", "typed", "given"),
    [(["a", "b"], "4.1", "4.1"), ([0, 0.5], "0.7", 0.7), ([Path("a.md")], "b.md", Path("b.md"))],
)
def test_a_new_value_of_a_declared_key_is_of_the_same_kind(declared, typed, given):
    def target(_, model):
        return model == given

    eval = Eval(
        "e", target, [{"input": 1, "expected": True}], [exact()], variants={"model": declared}
    )
    group = eval.run_sync(variant=[f"model={declared[0]}", f"model={typed}"])
    assert [run.summary.passed for run in group] == [0, 1]


@pytest.mark.parametrize("declared", [{"short": "Be brief."}, [str.upper]])
def test_text_cannot_stand_for_a_named_value_or_an_object(declared):
    eval = Eval("e", lambda _, how: 1, [{"input": 1}], [exact()], variants={"how": declared})
    with pytest.raises(UsageError, match="no variant with how=shrot"):
        eval.run_sync(variant="how=shrot")


def test_models_and_prompts_are_compared_with_no_function(sandbox, server, monkeypatch):
    monkeypatch.chdir(sandbox.root)
    server.script(lambda seen: Say(re.sub(r"\D", "", seen.prompt), model=seen.body["model"]))
    tables = (
        f'[llm.{name}]\nmodel = "{name}"\nbase_url = "{server.url}"\n'
        f"prices = {{ input = {price}, output = {price} }}\n"
        for name, price in [("large", 1000), ("small", 100)]
    )
    sandbox.write("assay.toml", "".join(tables))
    (sandbox.root / "a.md").write_bytes(b"\xef\xbb\xbfSay\r\n{{ n }}\r\n")
    cases = [{"input": {"n": n}, "expected": str(n)} for n in range(10)]
    variants = {"model": ["llm:large", "llm:small"], "prompt": ["a.md", 'As {"x": {{n}}}']}
    eval = Eval("e", llm(temperature=0), cases, [exact()], variants=variants, concurrency=1)
    group = eval.run_sync()
    assert (len(group.best), group.cheapest.fingerprint.models) == (4, ("small",))
    assert {"Say\n3", 'As {"x": 3}'} <= {seen.prompt for seen in server.requests}
    assert {seen.body["temperature"] for seen in server.requests} == {0}
    short = eval.run_sync(max_cost=0.1)
    assert 0.1 <= sum(run.cost.system_usd for run in short) <= 0.115
    assert short.gate.exit_code == 3

    by_id = Eval("f", llm("llm:large", prompt="a.md"), cases, [exact()])
    costs = [run.cost.system_usd for run in by_id.run_sync(variant={"model": ["small", "other"]})]
    assert costs == [pytest.approx(0.015), None]


@pytest.mark.parametrize(
    ("prompt", "message"),
    [
        ("{{question}} {{lang}}", "The case 'b'.*needs the field 'lang'"),
        ("{{qestion}}", "Did you mean 'question'"),
        ("Answer {question}", "has no field, and is no file"),
        ("missing.md", "has no field, and is no file"),
    ],
)
def test_a_template_that_cannot_be_filled_is_refused_before_any_call(prompt, message):
    model = FakeModel("x")
    inputs = {"a": {"question": "?", "lang": "es"}, "b": {"question": "?"}}
    cases = [{"id": id, "input": input, "expected": "x"} for id, input in inputs.items()]
    with pytest.raises(UsageError, match=message):
        Eval("e", llm(model, prompt=prompt), cases, [exact()]).run_sync()
    assert model.calls == []


def test_a_templates_values_stay_text():
    echo = FakeModel(lambda messages: messages[-1]["content"])
    assert llm(echo, prompt="{{a}}|{{b.0}}").sync({"a": "{{b}}", "b": [[1]]}) == "{{b}}|[1]"
    assert llm(echo, prompt="<{{input}}>").sync(r"\1") == r"<\1>"
    assert echo.sync("plain") == "plain"
    with pytest.raises(UsageError, match="writes its own prompt"):
        llm_judge(llm(echo, prompt="{{input}}"), "It helps.")
