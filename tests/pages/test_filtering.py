"""Finding a run's cases: in its record, and in a store."""

import contextlib
import itertools
from types import SimpleNamespace

import pytest

from assay import Eval, Gate, exact, skip
from assay.stores import ItemFilter, open_store, record_items
from assay.stores.record_items import RecordItems
from tests.support.pages import listed, project_pages, words
from tests.support.projects import Sandbox

ROWS = [
    {"id": f"c{n}", "input": n, "expected": {"intent": "order"}, "tags": ["odd"] * (n % 2)}
    for n in range(12)
]


def key_fact(input):
    return skip("no fact is needed") if input > 8 else {"passed": input > 2, "reason": "a fact"}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    box, calls = Sandbox(tmp_path_factory.mktemp("filtering")), itertools.count()

    def answer(n):
        if n == 7 and next(calls):
            raise RuntimeError("Boom")
        return {"intent": "other" if n < 5 else "order", "ids": [n, 100], "say": 'Die "Straße"'}

    checks, gate = [exact("intent", name="intent"), key_fact], Gate(max_error_rate=1)
    with contextlib.chdir(box.root):
        run = Eval("e", answer, ROWS, checks, repeats=2, gate=gate).run_sync()
        store = open_store()
    with store, project_pages(box) as pages:
        yield SimpleNamespace(run=run, store=store, pages=pages, path=f"/runs/{run.run_id}")


@pytest.mark.parametrize(
    ("search", "cases"),
    [
        ('"intent": "other"', 5),
        ('"intent": "other" ', 5),
        ('"intent":"other"', 5),
        ('{ "intent": "other", "ids": [ 3, 100 ]', 1),
        ('other", "ids', 5),
        (" c11 ", 1),
        ('die "strasse"', 12),
        ('"intent": "oth er"', 0),
    ],
)
def test_a_search_finds_what_the_page_shows(site, search, cases):
    assert len(listed(site.pages.page(site.path, q=search))) == cases
    assert site.store.count_items(ItemFilter(run_id=site.run.run_id, search=search)).cases == cases


@pytest.mark.parametrize("most_kept", [0, 10**6])
def test_a_record_answers_every_filter_as_a_store_does(site, most_kept, monkeypatch):
    monkeypatch.setattr(record_items, "_MOST_KEPT", most_kept)
    choices = {
        "status": ["pass", "fail", "error", "skip"],
        "check": ["key_fact", "absent"],
        "tag": ["odd"],
        "flaky": [True, False],
        "case_ids": [["c7", "c1", "absent"], []],
        "repeat": [1],
        "search": ["boom", "a fact"],
    }
    singles = [{name: value} for name, values in choices.items() for value in values]

    def answers(source, where):
        first = source.items(where, limit=3)
        cursor = first.next_cursor
        rest = cursor and (source.items(where, cursor=cursor), source.count_items(where, cursor))
        return first, rest, source.count_items(where), list(source.stream(where))

    record = RecordItems(site.run.record)
    for one, other in itertools.combinations([{}, *singles], 2):
        where = ItemFilter(run_id=site.run.run_id, **one | other)
        assert answers(record, where) == answers(site.store, where), where


def boxes(page):
    return {box.name: box.value for box in page.xpath("//form[@role]//select") if box.value}


def test_the_boxes_agree_with_the_list(site):
    skipped = site.pages.page(site.path, check="key_fact", status="skip")
    assert (boxes(skipped), len(listed(skipped))) == ({"check": "key_fact", "status": "skip"}, 3)
    any_check = site.pages.page(site.path, status="skip")
    assert (boxes(any_check), len(listed(any_check))) == ({}, 12)
    unknown = site.pages.page(site.path, check="gone", tag="none")
    assert (boxes(unknown), listed(unknown)) == ({"check": "gone", "tag": "none"}, [])


@pytest.mark.parametrize(
    ("filters", "said"),
    [
        ({}, 'intent +1 got "other", expected "order"'),
        ({"check": "key_fact"}, "key_fact +1 a fact"),
        ({"check": "key_fact", "status": "skip"}, "key_fact no fact is needed"),
    ],
)
def test_the_reason_is_that_of_the_chosen_check(site, filters, said):
    rows = site.pages.page(site.path, **filters).xpath("//table[contains(@class, 'listing')]//tr")
    assert words(rows[1][-1]) == said
