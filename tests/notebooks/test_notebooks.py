import sys

import pytest
from jupyter_client.manager import start_new_kernel
from lxml import html

from assay import Eval, exact
from assay.core.errors import UsageError

HOSTILE = '</td><script>alert(1)</script><img src=x onerror="1"> $x$ \x00\x1b[1m'
VALUES = [0, False, "", [], None, {"a": 1}, 2**70]


@pytest.fixture
def run(sandbox):
    cases = [{"id": f"c{n}", "input": n, "expected": value} for n, value in enumerate(VALUES)]
    cases += [{"id": "bare", "input": 0}, {"id": "raises", "input": 99, "tags": ["far"]}]
    return Eval("e", VALUES.__getitem__, cases, [exact()]).run_sync(repeats=2)


def test_rows_are_flat_in_order_and_tell_absent_from_null(run):
    rows = run.rows()
    assert [(row["case"], row["repeat"]) for row in rows[:3]] == [("c0", 0), ("c0", 1), ("c1", 0)]
    assert [(row["expected"], row["has_expected"]) for row in (rows[8], rows[14])] == [
        (None, True),
        (None, False),
    ]
    assert (rows[-1]["status"], rows[-1]["exact.status"]) == ("error", None)
    assert len({tuple(row) for row in rows}) == 1


def test_pandas_gets_the_values_as_they_were(run):
    frame = run.to_pandas()
    assert repr(list(frame["output"][:14:2])) == repr(VALUES)
    assert frame["passed"].mean() == pytest.approx(run.summary.pass_rate)
    assert frame["exact.score"].sum() == 14 and frame["cost_usd"].isna().all()


def test_polars_gets_json_text_where_a_column_has_several_types(run):
    frame = run.to_polars()
    assert frame["output"].to_list()[:14:2] == [
        "0",
        "false",
        '""',
        "[]",
        None,
        '{"a": 1}',
        str(2**70),
    ]
    assert frame["input"].max() == 99 and frame["tags"].to_list()[-1] == ["far"]
    assert frame["exact.score"].sum() == 14


def test_a_missing_library_is_named(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "polars", None)
    with pytest.raises(UsageError, match="needs polars"):
        run.to_polars()


def test_users_text_stays_text_and_a_large_run_stays_small(sandbox):
    cases = [{"id": f"{HOSTILE}{n}", "input": HOSTILE + "x" * 50_000} for n in range(40)]
    check = exact(name=HOSTILE)
    page = Eval("e", str, [c | {"expected": 1} for c in cases], [check]).run_sync()._repr_html_()
    tree = html.fromstring(page)
    assert not tree.xpath("//script | //img") and "\x00" not in page and "\x1b" not in page
    assert "</td><script>alert(1)</script>" in tree.text_content()
    assert "0 of 40 cases passed" in tree.text_content() and "30 more trials" in page
    assert len(page) < 40_000


@pytest.fixture
def cell(sandbox):
    """Runs code in a real Jupyter kernel, and gives the cell's result in each format."""
    manager, client = start_new_kernel(cwd=str(sandbox.root))

    def execute(code):
        messages = []
        reply = client.execute_interactive(code, output_hook=messages.append, timeout=60)
        assert reply["content"]["status"] == "ok", reply["content"]
        results = (m["content"]["data"] for m in messages if m["msg_type"] == "execute_result")
        return next(results, None)

    yield execute
    client.stop_channels()
    manager.shutdown_kernel(now=True)


def test_an_eval_defined_in_cells_runs_both_ways_and_follows_their_edits(cell):
    cell("from assay import Eval\nLIMIT = 5")
    cell("async def answer(text):\n    return text.upper()")
    check = "def short(output):\n    return len(output) < LIMIT"
    cell(check)
    define = "ev = Eval('e', answer, [{'input': 'hi'}, {'input': 'too long'}], [short])\n"
    shown = cell(define + "first = ev.run_sync()\nfirst")
    assert "1 of 2 cases passed" in shown["text/html"] and "TOO LONG" in shown["text/html"]
    assert "1 of 2 trials passed" in shown["text/plain"]

    def changed():
        again = "now = (await ev.run()).fingerprint\nwas = first.fingerprint\n"
        flags = "now.graph_hash != was.graph_hash, now.evaluators != was.evaluators"
        return cell(define + again + flags)["text/plain"]

    cell("# The same check, in another cell.\n" + check)
    assert changed() == "(False, False)"
    cell("LIMIT = 50")
    assert changed() == "(False, True)"
    cell("LIMIT = 5\ndef answer(text):\n    return text.lower()")
    assert changed() == "(True, False)"
