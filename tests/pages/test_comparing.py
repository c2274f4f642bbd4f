"""What a comparison's page says, beside `assay compare` and the reports."""

import contextlib
import itertools
import json
from types import SimpleNamespace

import pytest
from lxml import html

from assay import Dataset, Eval, FakeModel, Gate, exact, judge
from assay.runner.interrupt import Interrupt
from tests.support.pages import project_pages, words
from tests.support.projects import Sandbox, numbered
from tests.support.reporting import compared, render

EVALS = """
from assay import Eval, exact
split = Eval("split", int, "dataset:cases", [exact()])
"""


def short(output):
    return output < 100


def fails_or_errors(n):
    if 30 <= n < 40:
        raise RuntimeError("down")
    return None if n < 30 else n


def wobbling():
    """Of 60 cases, 39 are flaky. Five of them error, where the others fail."""
    calls = {n: itertools.count() for n in range(60)}

    def answer(n):
        if n < 39 and next(calls[n]):
            return None if n < 34 else 1 / 0
        return n

    return answer


def selections(box):
    rows = [row | {"split": "smoke" if row["input"] < 10 else "test"} for row in numbered(40)]
    box.cases(rows)
    eval = Eval("split", int, "dataset:cases", [exact()], gate=Gate(tolerance=0.5))
    full = eval.run_sync()
    box.cases(row for row in rows if row["id"] != "c1")
    Dataset("dataset:cases").archive("c2")
    return {"full": full, "smoke": eval.run_sync(split="smoke"), "some": eval.run_sync(sample=20)}


def ungated():
    rows, stop = [*numbered(30), {"input": 99, "expected": 99, "tags": ["critical"]}], Interrupt()

    def run(target, **options):
        return Eval("plain", target, rows, [exact()], concurrency=1).run_sync(**options)

    async def stopping(n):
        if n == 20:
            stop.request()
        return n

    broke = run(lambda n: n if n < 99 else None)
    return {"good": run(int), "broke": broke, "cut": run(stopping, interrupt=stop)}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    box = Sandbox(tmp_path_factory.mktemp("comparing"))
    box.write("evals.py", EVALS)
    last_is_critical = [row | {"tags": ["critical"] * (row["input"] == 30)} for row in numbered(60)]
    failing = [row | {"expected": None} if row["input"] <= 30 else row for row in numbered(60)]
    polite = judge(FakeModel('{"reason": "Fine.", "verdict": "PASS"}'), "Polite.", name="polite")
    old = wobbling()
    with contextlib.chdir(box.root):
        runs = selections(box) | ungated()
        runs["errors"] = compared(int, fails_or_errors, [exact()], numbered(80), max_error_rate=0.5)
        runs["flaky"] = compared(
            lambda n: old(n) if 13 <= n < 34 else n if n < 13 or n > 38 else None,
            wobbling(),
            [exact()],
            numbered(60),
            repeats=2,
            confirm=False,
        )
        runs["critical"] = compared(
            int, lambda n: n + 100 * (n <= 30), [exact(), polite], last_is_critical
        )
        runs["hidden"] = compared(
            int, lambda n: n + 100 * (n <= 30), [exact(), short], failing, metrics=["short"]
        )
        many = Eval("many", int, numbered(2), [exact()])
        oldest = many.run_sync(label="the first")
        runs |= {"oldest": oldest, "part": many.run_sync(ids=["c0"])}
        runs["newest"] = [many.run_sync() for _ in range(32)][-1]
    with project_pages(box) as pages:

        def comparison(run, baseline=None, **query):
            against = {"baseline": runs[baseline].run_id} if baseline else {}
            return pages.page(f"/runs/{runs[run].run_id}/comparison", **against, **query)

        yield SimpleNamespace(box=box, pages=pages, comparison=comparison, **runs)


def verdict(page):
    return words(page.xpath("//section[contains(@class, 'verdict')]")[0])


def cards(page):
    return [words(title) for title in page.xpath("//article/header/h3")]


def test_a_gated_check_lists_its_cases_though_they_failed_before(site):
    page = site.comparison("hidden")
    assert verdict(page).startswith("Regressed") and "No case got worse" not in words(page)
    rest = site.pages.page(page.xpath("//a[@rel='next']/@href")[0])
    assert cards(page) + cards(rest) == [f"c{n}" for n in range(31)]
    assert "Cases that got worse on short (31)" in render(site.hidden.report, "terminal")


@pytest.mark.parametrize(("run", "said", "exit"), [("broke", "regressed", 1), ("cut", "error", 3)])
def test_without_a_tolerance_the_verdict_is_that_of_assay_compare(site, run, said, exit):
    ids = site.good.run_id, getattr(site, run).run_id
    first, reason = site.box.assay("compare", *ids, exit=exit).splitlines()[:2]
    shown = verdict(site.comparison(run, "good"))
    assert first.startswith(said.upper())
    assert shown.startswith(f"{said.capitalize()} exit code {exit} {reason.strip()}")


def test_cases_outside_a_selection_are_not_called_removed(site):
    page = site.comparison("smoke", "full", show="unpaired")
    rows = page.xpath("//section[@id='cases']//tbody/tr")
    assert list(map(words, rows)) == ["c1Removed", "c2Archived"]
    assert "Not selected: 30 of the baseline's cases" in words(page)
    for run, unselected in ((site.smoke, {30}), (site.some, {18, 19})):
        site.box.assay("compare", site.full.run_id, run.run_id, "--out", "out")
        found = json.loads((site.box.root / "out/experiment.json").read_text())["comparison"]
        why = {case["case"]: case["why"] for case in found["unpaired"]}
        assert why.pop("c2") == "archived" and set(why) <= {"c1"}
        assert found["unselected"] in unselected
        assert found["cases"] + len(found["unpaired"]) + found["unselected"] == 40


def test_every_run_can_be_chosen_as_the_baseline_and_told_apart(site):
    options = site.comparison("newest").xpath("//optgroup[@label='Earlier runs']/option")
    assert len(options) == 33
    assert words(options[-1]) == f"{site.oldest.run_id} · pass · 100.0% · the first"
    assert words(options[-2]) == f"{site.part.run_id} · pass · 100.0% · selection"
    [cut] = site.comparison("good").xpath(f"//option[@value='{site.cut.run_id}']")
    assert "error · 100.0% · interrupted" in words(cut)


def test_cases_that_newly_error_got_worse_everywhere(site):
    assert "Worse 40 " in words(site.comparison("errors"))
    assert "See the 40 cases that got worse" in site.pages.text(f"/runs/{site.errors.run_id}")
    for format in ("terminal", "md"):
        assert "Cases that got worse (40)" in render(site.errors.report, format).replace("\\", "")
    assert "got worse 40" in words(html.fromstring(render(site.errors.report, "html")))


def test_flaky_cases_have_one_count(site):
    printed = render(site.flaky.report, "terminal")
    assert "Other flaky cases (26 of 39)" in printed and "39 flaky" in printed
    assert "39 cases, 78 trials" in site.pages.text(f"/runs/{site.flaky.run_id}", flaky="yes")


def test_a_critical_case_and_an_unvalidated_judge_come_first(site):
    report = html.fromstring(render(site.critical.report, "html"))
    for page in (site.comparison("critical"), report):
        assert cards(page)[0] == "c30" and "critical" in words(
            page.xpath("//*[@class='remark']")[0]
        )
        assert "UNVALIDATED JUDGE" in verdict(page)
    assert cards(site.comparison("critical", metric="exact"))[0] == "c30"
    for format in ("terminal", "md", "junit"):
        text = render(site.critical.report, format)
        assert text.index("UNVALIDATED JUDGE") < text.index("c0")
