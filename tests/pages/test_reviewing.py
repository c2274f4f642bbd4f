"""Review shows what the judge saw, and says truly what was labelled and by whom."""
# ruff: noqa: F811

import pytest
from playwright.sync_api import expect

import assay
from assay import Score
from assay.stores import Trace, open_store
from tests.pages.test_browser import browser, follow, page, pytestmark  # noqa: F401
from tests.pages.test_traces import signed_in
from tests.support.help_desk import MESSAGES, help_desk
from tests.support.pages import words
from tests.support.service import shared_service  # noqa: F401


@pytest.fixture
def desk(sandbox):
    with help_desk(sandbox) as pages:
        yield pages


def in_view(pages, run, judge, case="c1"):
    """What can be read without opening a fold."""
    [card] = pages.page(f"{run}/review", judge=judge, id=case).xpath("//*[@class='desk']/div")
    assert "private thought" not in words(card)
    for fold in card.xpath(".//details[not(@open)]"):
        fold.drop_tree()
    return words(card)


def test_all_that_a_judge_saw_is_shown_even_if_cached_or_published(sandbox, shared_service):
    org = shared_service.org()
    with help_desk(sandbox, org.store_setting) as desk:
        runs = [desk.run("kinds"), desk.run("kinds")]
        assert desk.last.judges["faithfulness"].cache_hits == 4
        for pages in (desk, signed_in(shared_service, org)):
            for run in runs:
                grounded = in_view(pages, run, "faithfulness")
                assert "PASSAGE FOR ASK 1" in grounded and "Reply to ask 1" in grounded
                assert "private notes" not in grounded
                fits = in_view(pages, run, "fits")
                assert "It fits the order." in fits and "hat-1" in fits and "retrieve" in fits
                assert "Pass means warm or curt. Fail means rude." in in_view(pages, run, "tone")
                assert "Is it brief? Reply to ask 1" in in_view(pages, run, "homemade")


def test_a_judge_of_each_turn_shows_its_rubric_and_the_whole_conversation(desk):
    shown = in_view(desk, desk.run("talks"), "polite", "talk")
    assert "The reply is polite." in shown and "Answer 1" in shown and "Answer 3" in shown


def test_an_input_of_messages_is_shown_as_the_conversation(page, desk):
    run = desk.run("chats")
    assert f"{len(MESSAGES)} messages, ending: Message 6" in desk.text(run)
    for path in ("case?id=chat", "review"):
        page.goto(f"{desk.url}{run}/{path}")
        turns = page.locator(".turns").first
        expect(turns.locator("li")).to_have_count(len(MESSAGES))
        assert turns.evaluate("list => list.scrollHeight <= list.clientHeight")


def press(page, key):
    with page.expect_navigation():
        page.keyboard.press(key)


def test_after_going_back_twice_the_page_names_the_label_just_given(page, desk):
    page.goto(f"{desk.url}{desk.run('replies')}/review")
    for key in "ppbb":
        press(page, key)
    first = page.url.rpartition("id=")[2]
    press(page, "f")
    assert page.locator(".said").inner_text() == f"You said fail on {first}."


def test_a_judge_that_gave_no_verdict_leaves_nothing_to_label(desk):
    text = desk.text(f"{desk.run('kinds')}/review", judge="broken")
    assert "is labelled" not in text
    assert "The judge gave no verdict" in text and "errored on 4 outputs" in text


def test_the_keys_work_after_a_cancelled_save_but_not_during_one(page, desk):
    page.goto(f"{desk.url}{desk.run('replies')}/review")
    held = []
    page.route("**/review?*", lambda route: held.append(route))
    with page.expect_request("**/review?*"):
        page.evaluate("""() => {
            const press = (key) => document.querySelector(`[data-key=${key}]`).click();
            press("p");
            setTimeout(press, 20, "f");
            window.stopped = new Promise((done) => setTimeout(() => done(stop()), 300));
        }""")
    page.evaluate("stopped")
    assert [route.request.post_data for route in held] == ["label=pass"]
    held[0].abort()
    page.unroute("**/review?*")
    page.keyboard.press("f")
    expect(page.get_by_text("You said fail on the last one")).to_be_visible()


def test_a_disputed_output_shows_each_label_and_can_be_labelled_again(page, desk):
    run = desk.run("replies")
    for author, passed in (("kim", True), ("lee", False)):
        assay.add_labels("polite", {"c1": passed, "c2": not passed}, desk.last, author=author)
    page.goto(f"{desk.url}{run}/review")
    expect(page.locator(".labels")).to_have_count(0)
    expect(page.get_by_text("of 4 random labels")).to_be_visible()
    page.get_by_text("People differ on 2 outputs").click()
    page.get_by_text("1 disagreement").click()
    follow(page, "c1")
    expect(page.locator(".labels li")).to_have_text(["Fail lee", "Pass kim"])
    expect(page.get_by_text("People differ. It counts as fail")).to_be_visible()
    press(page, "p")
    expect(page.get_by_text("1 disagreement")).to_have_count(0)

    page.goto(f"{desk.url}{run}/case?id=c1")
    expect(page.locator(".labels li")).to_have_text(["Pass you", "Fail lee", "Pass kim"])
    expect(page.get_by_text("People differ. It counts as pass")).to_be_visible()
    follow(page, "Change your label")
    expect(page.get_by_text("You said pass on this one")).to_be_visible()


def test_a_disagreement_shows_the_labels_on_another_copy_of_its_output(desk):
    runs = []
    for author, passed in (("kim", True), ("lee", False)):
        runs.append(desk.run("replies"))
        assay.add_labels("polite", {"c1": passed}, desk.last, author=author)
    [link] = desk.page(f"{runs[1]}/review").xpath("//ul[@class='disagreements']//a/@href")
    labels = desk.page(link).xpath("//ul[@class='labels']/li")
    assert list(map(words, labels)) == ["Fail lee", "Pass kim"]


def test_a_disagreement_on_an_applications_trace_leads_to_that_trace(desk):
    run = desk.run("replies")
    judged = {"rule": "live", "evaluator_version": desk.last.judges["polite"].version}
    with open_store(None) as store:
        store.put_traces([Trace(trace_id="t1", timestamp=1e9, input="Hi", output="Go away")])
        verdict = Score(name="polite", passed=True, trace_id="t1", source="judge", **judged)
        store.put_scores([verdict, Score.human("polite", False, trace_id="t1", author="kim")])
    [link] = desk.page(f"{run}/review").xpath("//ul[@class='disagreements']//a/@href")
    assert "Go away" in desk.text(link)
