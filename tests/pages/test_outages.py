"""Signing in, labelling and editing on every store, which also goes down during a save."""
# ruff: noqa: F811

import sqlite3
import uuid
from contextlib import closing, contextmanager

import pytest
from playwright.sync_api import expect

from assay.server.catalog.database import Catalog
from assay.server.catalog.keys import revoke_key
from assay.stores import ScoreFilter, Trace, open_store
from tests.pages.test_browser import browser, page, pytestmark  # noqa: F401
from tests.pages.test_editing import click
from tests.pages.test_reviewing import press
from tests.pages.test_writing import row_of
from tests.support.help_desk import help_desk, sign_in
from tests.support.model_server import ModelServer
from tests.support.pages import Pages
from tests.support.postgres import postgres_server  # noqa: F401
from tests.support.service import answer, service_in_thread, shared_service  # noqa: F401

DRAFT = "my <draft>\n“two” lines"


@contextmanager
def files_down(folder):
    """No file can be written where a plain file stands for its folder."""
    away = (scores := folder / "orgs/local/scores").rename(folder / "away")
    scores.touch()
    yield
    scores.unlink()
    away.rename(scores)


@contextmanager
def sqlite_down(path, *tables):
    with closing(sqlite3.connect(path)) as database:
        database.executescript("".join(f"ALTER TABLE {t} RENAME TO away_{t};" for t in tables))
        yield
        database.executescript("".join(f"ALTER TABLE away_{t} RENAME TO {t};" for t in tables))


@contextmanager
def postgres_down(server):
    server.crash()
    try:
        yield
    finally:
        server.start()


@contextmanager
def clickhouse_down(url):
    import chdb

    with closing(chdb.connect(url.removeprefix("chdb://"))) as engine:
        tables = ("assay_scores", "assay_experiments", "assay_traces")
        for table in tables:
            engine.query(f"DETACH TABLE {table} SYNC")
        try:
            yield
        finally:
            for table in tables:
                engine.query(f"ATTACH TABLE {table}")


@pytest.fixture
def database(request, tmp_path):
    """A store's setting, and a way to take it down."""
    backend, path = request.param, tmp_path / "scores.db"
    if backend == "postgres":
        server = request.getfixturevalue("postgres_server")
        return {"backend": backend, "url": server.new_database()}, lambda: postgres_down(server)
    if backend == "clickhouse":
        if not (url := request.getfixturevalue("clickhouse_url")).startswith("chdb://"):
            pytest.skip("only the embedded ClickHouse is the tests' to take down")
        setting = {"backend": backend, "url": url, "org": uuid.uuid4().hex}
        return setting, lambda: clickhouse_down(url)
    setting = {"backend": backend, "path": str(path)}
    if backend == "files":
        return setting, lambda: files_down(path)
    return setting, lambda: sqlite_down(path, "assay_scores", "assay_experiments", "assay_traces")


def labels_in(setting):
    with open_store(setting) as store:
        return sorted(
            (each.name, each.passed) for each in store.scores(ScoreFilter(source="human"))
        )


def retry_after(page, outage, button, kept):
    """Presses the button during the outage, and tries again both during it and after."""
    with outage:
        for name in (button, "Try again"):
            click(page, name)
            expect(page.get_by_role("heading", name="Your change may not be saved")).to_be_visible()
            assert kept in page.locator("main").inner_text()
    click(page, "Try again")


@pytest.mark.parametrize("database", ["files", "sqlite", "postgres", "clickhouse"], indirect=True)
def test_a_projects_labels_and_edits_outlive_an_outage(page, sandbox, database):
    setting, down = database
    with help_desk(sandbox, setting) as desk:
        run = desk.url + desk.run("replies")
        page.goto(f"{run}/review")
        press(page, "p")
        retry_after(page, down(), "Fail", "fail")
        expect(page.get_by_text("2 of 4 labelled")).to_be_visible()
        assert labels_in(setting) == [("polite", False), ("polite", True)]

        page.goto(f"{run}/case?id=c1")
        page.get_by_role("textbox", name="Expected").fill(DRAFT)
        page.get_by_label("Text").check()
        with down():  # The dataset is a file, so its edit needs no store.
            click(page, "Save expected")
            expect(page.get_by_text("Saved.")).to_be_visible()
        assert row_of(sandbox, "c1", "questions")["expected"] == DRAFT


@pytest.mark.parametrize("database", ["sqlite", "postgres", "clickhouse"], indirect=True)
def test_a_teams_sign_in_labels_and_edits_outlive_an_outage(page, tmp_path, database):
    setting, down = database
    place = {"postgres": "database", "clickhouse": "scores"}.get(setting["backend"])
    settings = {place: setting["url"]} if place else {}

    def catalog_down():
        tables = ("assay_service_keys", "assay_service_items")
        return down() if place == "database" else sqlite_down(tmp_path / "service.db", *tables)

    with (
        ModelServer(answer) as gateway,
        service_in_thread(tmp_path, gateway=gateway.url, **settings) as service,
    ):
        org = service.org(holder="ada")
        org.dataset("faq", "one", "two")
        run = f"{service.url}/ui/runs/{org.run('faq')['experimentId']}"
        store = service.app.state.service.store.for_org(org.name)
        store.put_traces([Trace(trace_id="t", timestamp=1e9, input="three", output="3")])

        page.goto(f"{run}/review")
        with catalog_down():
            sign_in(page, org)
            expect(page.get_by_text("cannot reach its storage")).to_be_visible()
            assert org.key not in page.content()
        sign_in(page, org)
        retry_after(page, down(), "Fail", "fail")
        expect(page.get_by_text("1 of 2 labelled")).to_be_visible()

        for outage in (down, catalog_down):
            page.goto(f"{run}/case?id=i0")
            page.get_by_role("textbox", name="Expected").fill(typed := DRAFT + outage.__name__)
            retry_after(page, outage(), "Save expected", typed)
            assert org.rows("/datasets/faq/items")[0]["expectedOutput"] == typed

        page.goto(f"{service.url}/ui/dataset/case?name=faq&id=i1")
        page.get_by_role("textbox", name="Input").fill(DRAFT)
        retry_after(page, catalog_down(), "Save", DRAFT)
        assert org.rows("/datasets/faq/items")[1]["input"] == DRAFT

        page.goto(f"{service.url}/ui/trace?id=t")
        page.get_by_role("textbox", name="Reason").fill("It is curt.")
        retry_after(page, down(), "Pass", "It is curt.")
        assert labels_in(org.store_setting) == [("good", True), ("llm-judge", False)]
        page.get_by_role("textbox", name="Expected").fill(DRAFT)
        retry_after(page, down(), "Save as a case", DRAFT)
        assert org.rows("/datasets/faq/items")[2]["expectedOutput"] == DRAFT

        click(page, "Sign out")
        expect(page.get_by_role("heading", name="Sign in")).to_be_visible()


def test_a_draft_outlives_its_key(page, shared_service):
    org = shared_service.org()
    org.dataset("faq", "one")
    page.goto(f"{shared_service.url}/ui/dataset/case?name=faq&id=i0")
    sign_in(page, org)
    page.get_by_role("textbox", name="Expected").fill(DRAFT)
    with closing(Catalog(shared_service.data)) as catalog:
        revoke_key(catalog, org.key)
    click(page, "Save")
    expect(page.get_by_text("Your change is not saved yet")).to_be_visible()
    reader, renewed = shared_service.org(org.name, write=False), shared_service.org(org.name)
    sign_in(page, org)
    expect(page.get_by_text("is not valid")).to_be_visible()
    sign_in(page, reader)
    expect(page.get_by_text("can only read")).to_be_visible()
    assert reader.key not in page.content()
    sign_in(page, renewed)
    expect(page.get_by_text("Saved.")).to_be_visible()
    assert renewed.rows("/datasets/faq/items")[0]["expectedOutput"] == DRAFT


def test_a_form_from_another_site_is_not_offered_again(shared_service):
    pages = Pages(f"{shared_service.url}/ui")
    refused = pages.send("/datasets", {"name": "planted"}, {"Origin": "http://example.invalid"})
    assert refused.status_code == 403 and "planted" not in refused.text
