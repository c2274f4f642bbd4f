"""A case's page shows all of the case, keeps what was typed, and gives true instructions."""
# ruff: noqa: F811

import json
import re

import pytest
from playwright.sync_api import expect

from assay.core.redaction import register_secret
from assay.stores import Trace
from tests.pages.test_browser import browser, follow, page, pytestmark  # noqa: F401
from tests.pages.test_reviewing import desk  # noqa: F401
from tests.pages.test_traces import Team, signed_in
from tests.pages.test_writing import edit_form, row_of
from tests.server.conftest import gateway, gateway_server, on_sqlite, release, service  # noqa: F401
from tests.support.help_desk import MESSAGES, help_desk, sign_in
from tests.support.pages import words

FILE = "datasets/questions.jsonl"


def click(page, name):
    with page.expect_navigation():
        page.get_by_role("button", name=name).click()


def test_a_case_shows_its_own_fields_and_checks(desk, sandbox):
    sandbox.edit(FILE, '"id": "c1"', '"id": "c1", "checks": [{"not_contains": "sorry"}]')
    text = desk.text(f"{desk.run('replies')}/case", id="c1")
    assert '"sku": "hat-1"' in text and '"not_contains": "sorry"' in text


@pytest.mark.parametrize("change", ['"id": "c1", "expected": 1', '"id": "renamed"', '"id": '])
def test_a_draft_outlives_any_change_to_the_file(page, desk, sandbox, change):
    page.goto(f"{desk.url}{desk.run('lengths')}/case?id=c1")
    page.get_by_role("textbox", name="Expected").fill('"my\u200bdraft"')
    sandbox.edit(FILE, '"id": "c1"', change)
    click(page, "Save expected")
    expect(page.get_by_text("Nothing was saved.")).to_be_in_viewport()
    assert page.get_by_role("textbox", name="Expected").input_value() == '"my\u200bdraft"'
    if "expected" not in change:
        sandbox.edit(FILE, change + ",", '"id": "c1",')
    click(page, "Save expected")
    assert row_of(sandbox, "c1", "questions")["expected"] == "my\u200bdraft"


def test_archiving_keeps_an_unsaved_value_and_says_so(page, desk, sandbox):
    page.goto(f"{desk.url}{desk.run('lengths')}/case?id=c1")
    page.get_by_role("textbox", name="Expected").fill("77")
    click(page, "Archive case")
    assert "is not saved yet" in page.locator("#edit").inner_text()
    assert row_of(sandbox, "c1", "questions")["status"] == "archived"
    click(page, "Save expected")
    assert row_of(sandbox, "c1", "questions")["expected"] == 77
    assert "next run" not in page.locator("#edit .notice").inner_text()
    click(page, "Restore case")
    expect(page.locator("#edit .notice")).to_have_text("Restored.")


def test_leaving_with_an_unsaved_value_asks_first(browser, desk):
    with browser.new_page() as page:
        page.goto(f"{desk.url}{desk.run('lengths')}/case?id=c1")
        page.get_by_role("textbox", name="Expected").press_sequentially("77")
        asked = []
        page.on("dialog", lambda dialog: (asked.append(dialog.type), dialog.dismiss()))
        page.get_by_role("link", name="Assay", exact=True).click()
        click(page, "Save expected")
        assert asked == ["beforeunload"]


def test_a_first_expected_value_takes_the_outputs_type(desk, sandbox, service):
    for eval, dataset, case, saved in (
        ("lengths", "questions", "c1", 6),
        ("chats", "chats", "chat", "6"),
    ):
        action, fields = edit_form(desk, f"{desk.run(eval)}/case", id=case)
        desk.page(action, fields | {"expected": "6"})
        assert row_of(sandbox, case, dataset)["expected"] == saved

    team = Team(service)
    team.store.put_traces([Trace(trace_id="t", timestamp=1e9, input="2 * 3", output=5)])
    team.submit("/trace?id=t", "Save as a case", expected="6")
    team.submit("/dataset/case?name=from-traces", "Add the case", input="3 * 3", expected="9")
    assert [item["expectedOutput"] for item in team.items("from-traces")] == [6, 9]


def test_saving_over_a_colleagues_edit_keeps_the_boxes_that_only_they_changed(service):
    team, path = Team(service), "/dataset/case?name=faq&id=i0"
    team.org.dataset("faq", "old")
    mine = team.pages.page(path)
    team.submit(path, "Save", input="theirs", note="their note")
    team.submit(team.submit(mine, "Save", 400, expected="mine"), "Save")
    [item] = team.items("faq")
    assert (item["input"], item["expectedOutput"]) == ("theirs", "mine")
    assert item["metadata"]["assay"]["note"] == "their note"


def test_a_masked_secret_is_not_saved_over_the_real_one(desk, sandbox, service):
    register_secret(secret := "sk-proj-" + "a1B2c3D4" * 6)
    sandbox.edit(FILE, '"id": "c1"', f'"id": "c1", "expected": "{secret}"')
    action, fields = edit_form(desk, f"{desk.run('lengths')}/case", id="c1")
    assert secret not in desk.text(action, fields)
    assert row_of(sandbox, "c1", "questions")["expected"] == secret

    team = Team(service)
    team.org.dataset("keys", secret)
    team.submit("/dataset/case?name=keys&id=i0", "Save", tags="leak")
    assert team.items("keys")[0]["input"] == secret


def test_an_edit_on_the_service_names_the_pull_that_a_project_needs(sandbox, service):
    org = service.org()
    with help_desk(sandbox, org.store_setting) as desk:
        path = f"{desk.run('lengths')}/case?id=c1"
    sandbox.assay("dataset", "push", "questions")
    pages = signed_in(service, org)
    action, fields = edit_form(pages, path)
    [saved] = pages.page(action, fields | {"expected": "5"}).xpath("//*[@id='edit']")
    [command] = saved.xpath(".//code/text()")
    assert "expected" not in row_of(sandbox, "c1", "questions")
    sandbox.assay(*command.split()[1:])
    assert row_of(sandbox, "c1", "questions")["expected"] == 5

    org.dataset("hosted", "hi")
    hosted = pages.text(f"/runs/{org.run('hosted')['experimentId']}/case", id="i0")
    assert "pull" not in hosted


def test_a_cancelled_run_has_its_name_its_model_and_a_request_that_resumes_it(service, release):
    team = Team(service)
    team.org.dataset("slow", "quick", "wait")
    run = team.org.when(team.org.start("slow", runName="nightly"), scored=1)
    team.org.post(f"/runs/{run['id']}/cancel", status=202)
    team.org.when(run, status="cancelled")
    shown = team.pages.page(f"/runs/{run['experimentId']}")
    about = words(shown.xpath("//p[@class='meta']")[0])
    assert "nightly" in about and "small" in about and "assay run" not in words(shown)
    assert "nightly · small" in team.pages.text("/evals/slow-runs")
    release.set()
    path, body = re.search(r"POST (\S+) (\{.*?\})", words(shown)).groups()
    resumed = team.org.post(path, json.loads(body), 200)
    assert (resumed["id"], resumed["status"]) == (run["id"], "finished")


def test_the_reference_has_an_example_that_works_and_leads_to_the_pages_and_back(page, service):
    org = service.org()
    page.goto(f"{service.url}/docs")
    example = page.locator("pre").first.inner_text()
    for path, body in re.findall(r"^post (\S+) '(.*)'$", example, re.MULTILINE):
        run = org.send("POST", f"/{path}", json=json.loads(body)).json()
    follow(page, "the pages")
    sign_in(page, org)
    expect(page.get_by_text("faq-runs").first).to_be_visible()
    page.goto(f"{service.url}/ui/runs/{run['experimentId']}")
    follow(page, "API reference")
    expect(page).to_have_url(f"{service.url}/docs")


def test_a_session_says_when_a_turn_came_with_earlier_messages(service):
    team = Team(service)
    team.store.put_traces([Trace(trace_id="t", timestamp=1e9, input=MESSAGES, session_id="s")])
    assert "the last of 7 messages" in team.pages.text("/session", id="s")
