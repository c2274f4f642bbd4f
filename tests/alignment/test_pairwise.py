import json
import re

import pytest

from assay import Eval, ScoreFilter, compare_pairwise, exact, llm, pairwise
from assay.core.errors import UsageError
from assay.stores import open_store
from tests.support.model_server import Say, failure, verdict


def run_of(outputs, **options):
    cases = [{"id": f"c{n}", "input": n} for n in range(len(outputs))]
    return Eval("e", lambda n: outputs[n].upper(), cases, [lambda output: True]).run_sync(**options)


def prefers_the_longer(seen):
    """Of two that are as long as each other, it prefers whichever came first."""
    a, b = re.findall(r"<output_[ab]-\w+>\n(.*)", seen.prompt)
    return Say(verdict("A" if len(a) >= len(b) else "B"), delay=0.002)


@pytest.fixture
def longer(server):
    server.script(prefers_the_longer)
    model = llm(model="m", base_url=server.url, prices={"input": 1000, "output": 0})
    return pairwise(model, "Longer.", name="longer")


async def test_orders_that_disagree_are_a_tie_marked_inconsistent(longer, server):
    a, b = run_of(["x", "x", "xx", "x", "x"]), run_of(["yy", "yy", "y", "y", "x"])
    found = (await compare_pairwise(a, b, [longer])).judges["longer"]
    assert (found.wins, found.losses, found.ties, found.inconsistent) == (2, 1, 2, 1)
    assert (found.win_rate.mean, found.inconsistency_rate) == pytest.approx((0.6, 0.2))
    assert len(server.requests) == found.usage.calls == 8
    assert found.usage.cost_usd == pytest.approx(0.08)
    with open_store() as store:
        scores = {score.case: score for score in store.scores(ScoreFilter(target="pair"))}
        assert len(store.get_trace(scores["c3"].judge_trace_id).spans) == 2
    assert [scores[f"c{n}"].label for n in range(5)] == ["b", "b", "a", "tie", "tie"]
    assert [case for case in scores if scores[case].metadata["inconsistent"]] == ["c3"]
    assert (scores["c0"].run_id, scores["c0"].other_run_id) == (b.run_id, a.run_id)


async def test_calls_are_bounded_and_a_second_comparison_is_free(longer, server):
    a, b = run_of(["x"] * 12), run_of(["yy"] * 12)
    await compare_pairwise(a, b, longer, concurrency=2)
    again = (await compare_pairwise(a.run_id, b.run_id, longer)).judges["longer"]
    assert server.peak <= 4 and len(server.requests) == 24
    assert (again.wins, again.cache_hits, again.usage.calls) == (12, 12, 0)
    with open_store() as store:
        assert len(store.scores(ScoreFilter(target="pair"))) == 12
    await compare_pairwise(a, b, longer, cache=False)
    assert len(server.requests) == 48


async def test_an_outage_stops_soon_and_is_no_tie(longer, server):
    server.script(failure(401))
    result = await compare_pairwise(run_of(["x"] * 200), run_of(["y"] * 200), [longer])
    found = result.judges["longer"]
    assert (result.exit_code, found.ties, found.win_rate) == (3, 0, None)
    assert 0 < found.errored < 50


async def test_one_unreadable_answer_is_counted_apart(longer, server):
    server.script(lambda seen: "eh" if "ODD" in seen.prompt else prefers_the_longer(seen))
    result = await compare_pairwise(run_of(["x"] * 30), run_of(["odd"] + ["yy"] * 29), [longer])
    found = result.judges["longer"]
    assert (result.exit_code, found.errored, found.ties, found.win_rate.n) == (0, 1, 0, 29)


async def test_a_spent_budget_is_an_error(longer):
    a, b = run_of(["x"] * 20), run_of(["yy"] * 20)
    result = await compare_pairwise(a, b, [longer], max_cost=0.05, concurrency=1)
    assert result.exit_code == 3 and result.judges["longer"].wins < 5


async def test_repeats_are_not_more_cases_and_crashes_are_left_out(longer):
    a, b = run_of(["x"] * 4, repeats=3), run_of(["yy", "yy", "yy", None], repeats=3)
    result = await compare_pairwise(a, b, [longer])
    assert (result.pairs, result.left_out, result.judges["longer"].win_rate.n) == (9, 3, 3)


async def test_what_cannot_be_compared_is_refused_before_any_call(longer, server):
    with pytest.raises(UsageError, match="not a pairwise judge"):
        await compare_pairwise(run_of(["x"]), run_of(["y"]), [exact()])
    with pytest.raises(UsageError, match="no unchanged case"):
        await compare_pairwise(run_of(["x"]), run_of([None]), [longer])
    assert not server.requests


def test_the_command_prints_the_win_rate_and_exits_3_on_an_outage(server, sandbox):
    server.script(prefers_the_longer)
    sandbox.write("assay.toml", server.table("judge"))
    sandbox.write("judges.py", "import assay\nlonger = assay.pairwise('llm:judge', 'Longer.')")
    a, b = run_of(["x"] * 4), run_of(["yy", "yy", "yy", "y"])
    command = ("compare", a.run_id, b.run_id, "--pairwise", "judges:longer")
    printed = sandbox.assay(*command, "--out", "out")
    assert "87.5%" in printed and "1 (25.0%)" in printed
    assert "Pairwise" in (sandbox.root / "out/report.md").read_text()
    written = json.loads((sandbox.root / "out/pairwise.json").read_text())
    assert written["judges"]["pairwise"]["wins"] == 3
    server.script(failure(401))
    assert "ERROR" in sandbox.assay(*command, "--no-cache", exit=3)
