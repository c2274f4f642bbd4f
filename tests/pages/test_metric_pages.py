"""Scores, classes and slices in the pages."""

import contextlib
import csv
import io
from types import SimpleNamespace

import pytest

from assay import Eval, classification, exact, scored
from assay.stores import ItemFilter, open_store
from assay.workflows.browsing import narrowing
from assay.workflows.browsing.cases import case_page, overview_of
from assay.workflows.catalog.run import Run
from tests.support.pages import listed, project_pages, words
from tests.support.projects import Sandbox, numbered
from tests.support.reporting import compared

ROWS = [
    {
        "id": f"c{n}",
        "input": n,
        "expected": "ab"[n % 2],
        "lang": "es" if n < 20 else "en",
        "tags": ["first"] * (n < 10),
    }
    for n in range(80)
]


@scored(scale=(1, 5), threshold=2, names=["kind"])
def stars(output):
    return {"kind": output["stars"], "reason": "Terse."}


def short(output):
    return output < 100


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    box = Sandbox(tmp_path_factory.mktemp("metrics"))
    with contextlib.chdir(box.root):
        graded = compared(
            lambda n: {"topic": "ab"[n % 2], "stars": 5},
            lambda n: {"topic": "a" if n < 20 else "ab"[n % 2], "stars": 3 if n < 20 else 4},
            [classification("topic"), stars],
            ROWS,
            by=["lang"],
            tolerance={"pass": 0.5, "stars.kind": 0.2},
        )
        rows = [row | {"expected": None} if row["input"] < 30 else row for row in numbered(60)]
        hidden = compared(
            int, lambda n: n + 100 * (n < 30), [exact(), short], rows, metrics=["short"]
        )
        few = compared(int, lambda n: None if n < 4 else n, [exact()], numbered(40))
    with project_pages(box) as pages:
        paths = {"graded": graded, "hidden": hidden, "few": few}
        yield SimpleNamespace(pages=pages, **{k: f"/runs/{x.run_id}" for k, x in paths.items()})


def figures(page):
    rows = page.xpath("//section[@id='metrics']//tr[th[@scope='row']]")
    return {words(row[0]): words(row[1]) for row in rows}


@pytest.mark.parametrize(
    ("filters", "cases", "rate", "kind"),
    [
        ({}, 50, "87.5%", "3.75"),
        ({"slice": "lang:es"}, 20, "50.0%", "3.00"),
        ({"slice": "lang:es", "status": "fail"}, 10, "50.0%", "3.00"),
        ({"tag": "first"}, 10, "50.0%", "3.00"),
        ({"slice": "lang:en", "q": "c2"}, 10, "100.0%", "4.00"),
        ({"q": "c1"}, 11, "45.5%", "3.00"),
        ({"slice": "lang:xx"}, 0, "87.5%", "3.75"),
    ],
)
def test_a_filter_recomputes_the_metrics(site, filters, cases, rate, kind):
    page = site.pages.page(site.graded, **filters)
    assert (len(listed(page)), figures(page)["pass"], figures(page)["stars.kind"]) == (
        cases,
        rate,
        kind,
    )
    assert next(iter(figures(page))) == "stars.score"


def test_a_slice_has_its_own_confusion_matrix_and_export(site):
    [link] = site.pages.page(site.graded).xpath(
        "//table[contains(@class, 'slices')]//a[.='lang:es']/@href"
    )
    page = site.pages.page(link)
    assert "of the 20 cases in lang:es" in words(page)
    cells = [
        [words(cell) for cell in row]
        for row in page.xpath("//table[contains(@class, 'matrix')]/tbody/tr")
    ]
    assert cells == [
        ["a", "10", "", "50.0%", "100.0%", "0.67"],
        ["b", "10", "0", "never predicted", "0.0%", "0.00"],
    ]
    exported = site.pages.send(f"{site.graded}/cases.csv", slice="lang:es").text
    assert [row["stars scores.kind"] for row in csv.DictReader(io.StringIO(exported))] == [
        "3.0"
    ] * 20


def test_the_comparison_opens_on_the_cases_of_the_metric_that_regressed(site):
    assert "See the 30 cases that got worse on short" in site.pages.text(site.hidden)
    text = site.pages.text(f"{site.hidden}/comparison")
    assert "Regressed" in text and "No case got worse" not in text
    first = site.pages.page(f"{site.hidden}/comparison")
    pages = first, site.pages.page(first.xpath("//a[@rel='next']/@href")[0])
    links = [
        set(page.xpath("//section[@id='cases']//a[contains(@href, '/case?')]/@href"))
        for page in pages
    ]
    assert [len(links[0]), len(links[1] - links[0])] == [20, 10]
    assert "worst of" not in text and "100.0% before, 0.0% now" in text
    assert "No case passes less often" in site.pages.text(f"{site.hidden}/comparison", show="worse")
    text = site.pages.text(f"{site.graded}/comparison", metric="stars.kind")
    assert "5.00 before, 3.00 now" in text and "Terse." in text
    assert text.index("Slices that moved") < text.index("Change against the baseline")
    site.pages.page(f"{site.graded}/comparison", code=400, metric="nothing")


def test_the_list_of_runs_says_what_moved(site):
    assert "short down 50.0 points" in site.pages.text("/evals/demo")


def test_the_comparison_shows_extra_trials(site):
    text = site.pages.text(f"{site.few}/comparison")
    assert "Extra trials: " in text and "on these cases" in text and "Trial by trial" in text


def test_a_slice_larger_than_one_filter_is_paged_whole(sandbox, monkeypatch):
    monkeypatch.setattr(narrowing, "MAX_CASE_IDS", 55)
    rows = [row | {"odd": row["input"] % 2} for row in numbered(400)]
    ended = Eval(
        "e", lambda n: n if 110 <= n < 220 else None, rows, [exact()], slices=["odd"]
    ).run_sync()
    with contextlib.closing(open_store()) as store:
        run = Run.in_store(ended.experiment, store)
        parts = narrowing.within_slice(run, ItemFilter(run_id=run.run_id, status="fail"), "odd:1")
        seen, cursor, part = [], None, 0
        while part is not None:
            page = case_page(run, overview_of(run), parts, cursor, None, part)
            seen, cursor, part = (
                seen + [row.case.input for row in page.rows],
                page.cursor,
                page.part,
            )
            assert page.counts.cases == 145
    assert seen == [n for n in range(1, 400, 2) if not 110 <= n < 220]
