import time
from contextlib import closing
from hashlib import sha256

import pytest

from assay import Eval, exact, publish
from assay.server.catalog.database import Catalog
from assay.server.catalog.keys import revoke_key
from assay.server.pages.site import PAGES
from assay.stores import ScoreFilter, Trace, open_store
from assay.stores.record import Record
from tests.support.images import RED
from tests.support.model_server import ModelServer
from tests.support.pages import Pages, listed, words
from tests.support.projects import numbered
from tests.support.service import answer, service_in_thread

QUERY = {"id": "i0", "judge": "quality", "name": "quality", "part": "output"}
LISTS = ("/", "/dashboard", "/traces", "/datasets")


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    data = tmp_path_factory.mktemp("service")
    with ModelServer(answer) as gateway, service_in_thread(data, gateway=gateway.url) as running:
        yield running


def signed_in(org):
    pages = Pages(f"{org.url}/ui")
    pages.page("/sign-in", {"credential": org.key})
    return pages


@pytest.fixture
def owner(service):
    org = service.org(holder="ada")
    org.dataset("private", "a secret question", "another")
    org.run("private", judge={"model": "judge", "name": "quality", "criteria": "It is kind."})
    with open_store(org.store_setting) as store:
        store.put_attachment(RED)
    org.dataset("quality", "a secret case")
    trace = Trace(trace_id="i0", timestamp=time.time(), input="a secret", session_id="i0")
    service.app.state.service.store.for_org(org.name).put_traces([trace])
    org.pages = signed_in(org)
    [org.its_run] = org.pages.page("/").xpath("//a[@class='over']/@href")
    return org


def every_request(owner):
    form = {"action": "archive", "label": "pass", "name": "new", "dataset": "found"}
    [form["seen"]] = owner.pages.page("/dataset/case", **QUERY).xpath("//*[@name='seen']/@value")
    for method, path, _ in PAGES:
        path = path.replace("/runs/{run_id}", owner.its_run).replace("{name:path}", "private-runs")
        path = path.replace("{digest}", sha256(RED).hexdigest())
        yield path, form if method == "POST" else None


def usual_status(path):
    """The owner's run is one of no group."""
    return 404 if "/variants" in path else 200


def test_every_page_needs_sign_in_and_belongs_to_one_org(service, owner):
    stranger, other = Pages(f"{service.url}/ui"), signed_in(service.org())
    for path, form in every_request(owner):
        assert "API key or token" in stranger.text(path, form, 401, **QUERY)
        text = other.text(path, form, 200 if path in LISTS else 404, **QUERY)
        assert "secret" not in text.lower()
    assert "No runs yet" in other.text("/")
    assert owner.rows("/datasets/private/items")[0]["status"] == "ACTIVE"
    for path, form in every_request(owner):
        assert owner.pages.send(path, form, **QUERY).status_code == usual_status(path), path


def test_a_read_key_looks_and_cannot_change(service, owner):
    reader = signed_in(service.org(owner.name, write=False))
    for path, form in every_request(owner):
        assert reader.send(path, form, **QUERY).status_code == (
            403 if form else usual_status(path)
        ), path
    assert not reader.page(f"{owner.its_run}/case", id="i0").xpath("//main//form")


def test_signing_in_returns_to_the_page_and_only_to_ours(service, owner):
    pages = Pages(f"{service.url}/ui")
    [action] = pages.page(owner.its_run, code=401, q="another").xpath("//form/@action")
    refused = pages.send(action, {"credential": owner.key[:-1]})
    assert refused.status_code == 401 and owner.key[:-1] not in refused.text
    assert pages.send(action, {"credential": owner.key}, headers={}).status_code == 403
    assert listed(pages.page(action, {"credential": owner.key})) == ["i1"]

    elsewhere = pages.session.post(
        f"{pages.url}/sign-in?next=//example.invalid/ui/",
        {"credential": owner.key},
        headers={"Origin": "https://assay.invalid", "Sec-Fetch-Site": "same-origin"},
        allow_redirects=False,
    )
    assert elsewhere.headers["location"] == "/ui/"
    for part in ("HttpOnly", "Path=/ui/", "SameSite=lax", "Secure"):
        assert part in elsewhere.headers["set-cookie"]


def test_signing_out_or_revoking_the_key_ends_the_visit(service, owner):
    assert "API key or token" in signed_in(owner).text("/sign-out", {}, 401)
    with closing(Catalog(service.data)) as catalog:
        revoke_key(catalog, owner.key)
    assert "was revoked" in owner.pages.text("/", code=401)


def test_the_services_address_leads_to_the_pages(service):
    for path in ("/", "/ui"):
        assert Pages(service.url).send(path).url == f"{service.url}/ui/"


def test_edits_go_to_the_orgs_dataset(owner):
    path = f"{owner.its_run}/case?id=i0"
    [seen] = owner.pages.page(path).xpath("//input[@name='seen']/@value")
    owner.pages.page(path, {"action": "save", "seen": seen, "form": "json", "expected": "[1]"})
    owner.pages.page(path, {"action": "archive"})
    edited, untouched = owner.rows("/datasets/private/items")
    assert (edited["expectedOutput"], edited["status"]) == ([1], "ARCHIVED")
    assert (edited["input"], untouched["status"]) == ("a secret question", "ACTIVE")


def test_a_label_is_a_human_score_by_whoever_signed_in(owner):
    page = owner.pages.page(f"{owner.its_run}/review")
    assert words(page.xpath("//blockquote")[0]) == "It is kind."
    owner.pages.page(page.xpath("//form[@class='answer']/@action")[0], {"label": "fail"})
    with open_store(owner.store_setting) as store:
        [score] = store.scores(ScoreFilter(source="human"))
    assert (score.name, score.author, score.passed) == ("quality", "ada", False)


def test_published_runs_are_compared_and_say_where_to_edit(service, project, sandbox):
    org = service.org()
    for folder in project.records("shop"):
        publish(Record(folder), org.store_setting)
    (old, new), pages = project.runs["shop"], signed_in(org)
    assert pages.page(f"/runs/{new}/comparison").xpath("//del/text()")[0] == "coming"
    assert pages.page(f"/runs/{old}/comparison", baseline=new).xpath("//del/text()") == ["coming"]
    assert "assay dataset push" in pages.text(f"/runs/{new}/case", id="c1")


def test_another_orgs_run_is_no_baseline_and_its_labels_do_not_show(service, project, sandbox):
    first, second = service.org(), service.org()
    (old, new), records = project.runs["shop"], list(map(Record, project.records("shop")))
    for record in records:
        publish(record, first.store_setting)
        if record.experiment.run_id == old:
            publish(record, second.store_setting)
    mine, theirs = signed_in(first), signed_in(second)
    mine.page(f"/runs/{old}/comparison", baseline=new)
    assert "There is no run" in theirs.text(f"/runs/{old}/comparison", code=404, baseline=new)
    [action] = mine.page(f"/runs/{old}/review").xpath("//form[@class='answer']/@action")
    assert "1 of 60 labelled" in mine.text(action, {"label": "pass"})
    assert " 0 of 60 labelled" in theirs.text(f"/runs/{old}/review")


def test_any_number_of_archived_cases_are_told_from_removed_ones(service, sandbox):
    org, rows = service.org(), numbered(620)
    runs = []
    for cases in (rows, rows[:10]):
        sandbox.cases(cases, "d")
        runs.append(Eval("e", int, "dataset:d", [exact()]).run_sync())
        publish(runs[-1].path, org.store_setting)
    # One case is gone from the dataset, and another's id now belongs to a different case.
    stored = [*rows[:-2], rows[-2] | {"input": "another"}]
    sandbox.cases([row | {"status": "archived"} for row in stored[10:]], "d")
    sandbox.env["ASSAY_KEY"] = org.key
    sandbox.assay("dataset", "push", "d", "--url", org.url)
    text = signed_in(org).text(
        f"/runs/{runs[1].run_id}/comparison", baseline=runs[0].run_id, show="unpaired", page=31
    )
    assert text.count("Archived") == 8 and text.count("Removed") == 2
