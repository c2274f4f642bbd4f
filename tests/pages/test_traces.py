"""The pages of traces, the dashboard and datasets, on the service."""

import time

import pytest

from assay import Monitor
from assay.core.scores import Score
from assay.core.spans import Span, Usage
from assay.stats.falls import RateWatch
from assay.stores import MonitorState, ScoreFilter, Trace, open_store
from assay.stores.arrivals import Arrival
from assay.stores.monitor_state import CheckState
from assay.workflows.browsing import scanning
from tests.support.pages import ODD_IDS, Pages, project_pages, words
from tests.support.service import shared_service  # noqa: F401

NOW = time.time()


def signed_in(service, org):
    pages = Pages(f"{service.url}/ui")
    pages.page("/sign-in", {"credential": org.key})
    return pages


class Team:
    def __init__(self, service):
        self.org = service.org(holder="ada")
        self.store = service.app.state.service.store.for_org(self.org.name)
        self.pages = signed_in(service, self.org)

    def items(self, dataset):
        return self.org.rows(f"/datasets/{dataset}/items")

    def submit(self, path, button, code=200, **typed):
        """Fills in the form that has this button, and presses it."""
        page = self.pages.page(path) if isinstance(path, str) else path
        [pressed] = [each for each in page.xpath("//main//button") if words(each) == button]
        [form] = pressed.xpath("ancestor::form")
        values = dict(form.form_values())
        # A browser drops the newline that follows the opening tag.
        values |= {box.name: (box.text or "").removeprefix("\n") for box in form.iter("textarea")}
        values |= {pressed.get("name"): pressed.get("value")} if pressed.get("name") else {}
        return self.pages.page(form.action.partition("#")[0], values | typed, code)


@pytest.fixture
def team(shared_service):  # noqa: F811
    return Team(shared_service)


def trace(id, age=60, model="small", usd=0.5, prompt="hi", **fields):
    usage = Usage(1, 10, 5, priced_usd=usd or 0.0, unpriced=int(usd is None))
    messages = [{"role": "system", "content": "Be kind."}, {"role": "user", "content": prompt}]
    call = Span("a", "chat", "chat", "llm", NOW - age, 1, None, messages, model=model, usage=usage)
    given = {"name": "answer", "input": f"ask {id}", "output": "fine", "duration_ms": 200.0}
    return Trace(trace_id=id, timestamp=NOW - age, spans=(call,), **given | fields)


def inputs(page):
    return [words(cell).removeprefix("ask ") for cell in page.xpath("//tbody/tr/td[1]")]


def every_page(pages, path, **query):
    page = pages.page(path, **query)
    following = page.xpath("//a[@rel='next']/@href")
    return inputs(page) + (every_page(pages, following[0]) if following else [])


def test_each_filter_finds_its_traces_alone_and_with_others(team):
    assert "No traces yet" in team.pages.text("/traces")
    team.store.put_traces(
        [
            trace("a", 10, user="kim", session_id="s", output={"reply": 'Say "Größe"'}),
            trace("b", 20, "large", user="kim", error="timed out"),
            trace("c", 7200, "large", name="search", session_id="s"),
            trace("a/live/polite", role="judge", user="kim", error="x", judged_trace="a"),
            trace("r/c#0", model="large", run_id="r"),
        ]
    )
    team.store.put_scores(
        [
            Score(name="polite", passed=False, trace_id="a", timestamp=NOW),
            Score(name="short", passed=False, trace_id="a", timestamp=NOW),
            Score(name="polite", passed=True, trace_id="b", timestamp=NOW - 1),
            Score(name="stars", value=2, trace_id="c", timestamp=NOW - 2),
            Score(name="polite", passed=False, trace_id="r/c#0"),
        ]
    )
    hour_ago = time.strftime("%Y-%m-%dT%H:%M", time.gmtime(NOW - 3600))
    for query, found in {
        "": "abc",
        'q="GRÖSSE"': "a",
        "q=timed": "b",
        "q=c": "c",
        "last=1h": "ab",
        f"until={hour_ago}": "c",
        f"since={hour_ago}&model=large": "b",
        "name=search": "c",
        "model=large": "bc",
        "model=large&user=kim": "b",
        "model=large&name=answer": "b",
        "user=kim": "ab",
        "session=s": "ac",
        "session=s&result=fail": "a",
        "error=yes": "b",
        "error=no": "ac",
        "result=fail": "a",
        "score=polite": "ab",
        "score=polite&result=pass": "b",
        "score=stars&at_most=2": "c",
        "score=stars&at_most=1.5": "",
    }.items():
        assert inputs(team.pages.page(f"/traces?{query}")) == list(found), query
    for query in ("since=soon", "at_most=nan", "last=1y", "result=x", "error=1", "cursor=x"):
        team.pages.page(f"/traces?{query}", code=400)
    home = team.pages.text("/")
    assert "Browse the traces" in home
    assert "No runs yet" not in home


def test_paging_gives_each_match_once_and_a_search_that_pauses_says_so(team, monkeypatch):
    team.store.put_traces([trace(str(n), n, output=f"kind {n % 3}") for n in range(130)])
    assert every_page(team.pages, "/traces", q="kind 1") == [str(n) for n in range(1, 130, 3)]
    monkeypatch.setattr(scanning, "SCAN_S", 0)
    paused = team.pages.text("/traces", q="ask 129")
    assert "More may match" in paused
    assert "No trace matches" not in paused
    assert every_page(team.pages, "/traces", q="ask 129") == ["129"]


def test_a_session_reads_as_a_conversation_without_its_repeated_history(team):
    said = [{"role": "user", "content": "one"}, {"role": "assistant", "content": "two"}]
    later = [*said, {"role": "user", "content": "three"}]
    team.store.put_traces(
        [
            trace("a", 20, session_id="s", input="one", output="two"),
            trace("b", 10, session_id="s", input=later, output="four"),
        ]
    )
    lines = team.pages.page("/session?id=s").xpath("//div[contains(@class, 'line')]")
    assert list(map(words, lines)) == ["user one", "agent two", "user three", "agent four"]


def test_the_dashboard_adds_up_and_never_shows_a_stopped_monitor_as_healthy(team):
    assert "No traces yet" in team.pages.text("/dashboard")
    team.store.put_traces([trace("a"), trace("b", error="x"), trace("c", model="odd", usd=None)])
    team.store.put_traces([trace("old", 3 * 86400), trace("r/c#0", run_id="r")])
    team.store.put_scores([Score(name="ok", passed=id == "a", trace_id=id) for id in "ab"])
    good = CheckState(rate=RateWatch(900, 1000), passed=900)
    fallen = CheckState(rate=RateWatch(900, 1000, 30, 50, fallen=True), passed=930, alarm_since=NOW)
    for name, check, due in (
        ("a", good, 900),
        ("b", fallen, 900),
        ("c", good, 0),
        ("d", fallen, 0),
    ):
        seen = {"last_seen": NOW, "last_scored": NOW, "due": time.time() + due}
        team.store.put_monitor(
            MonitorState(name=name, position=Arrival(0), checks={"ok": check}, **seen)
        )
    page = team.pages.page("/dashboard")
    statuses = [words(title) for title in page.xpath("//article//h3")]
    assert statuses == ["a Healthy", "b Alarm", "c Stopped", "d Stopped"]
    assert words(page).count("fallen from its usual 90.0% to 60.0% over 50 traces") == 2
    assert page.xpath("//dl//b/text()")[:3] == ["3", "1", "at least $1.00"]
    assert "50.0% of 2 passed" in words(page)
    assert team.pages.page("/dashboard?last=7d").xpath("//dl//b/text()")[0] == "4"
    assert "The monitor c has stopped" in team.pages.text("/")
    team.store.delete_traces(trace_id="b")
    page = team.pages.page("/dashboard")
    assert page.xpath("//dl//b/text()")[:3] == ["2", "0", "at least $0.5000"]
    assert "100.0% of 1 passed" in words(page)


def test_a_label_is_its_authors_latest_and_is_held_to_its_config(team):
    team.store.put_traces([trace("a")])
    team.submit("/trace?id=a", "Pass", name="polite")
    assert "rude" in words(team.submit("/trace?id=a", "Fail", comment="rude"))
    team.org.post("/score-configs", {"name": "stars", "minValue": 2, "maxValue": 5})
    for name in ("stars", " "):
        assert "Nothing was saved" in words(team.submit("/trace?id=a", "Fail", 400, name=name))
    [label] = team.store.scores(ScoreFilter(source="human"))
    assert (label.name, label.passed, label.trace_id) == ("polite", False, "a")
    assert "ada" in label.author


def test_a_case_has_the_applications_input_and_can_be_corrected_first(team):
    given = {"question": "Where\r\nis it?", "n": 1.0}
    prompted = trace("b", prompt="Context: x. Question: why?", input=None)
    team.store.put_traces([trace("a", input=given), prompted])
    team.submit("/trace?id=a", "Save as a case")
    assert "last user message of its prompt" in team.pages.text("/trace?id=b")
    refused = team.submit("/trace?id=b", "Save as a case", 400, input="{why", input_form="json")
    team.submit(refused, "Save as a case", input="why?", input_form="text", expected="because")
    assert "already has" in words(team.submit("/trace?id=b", "Save as a case", 400, input="x"))
    first, second = team.items("from-traces")
    assert (first["input"], "expectedOutput" in first) == (given, False)
    assert (second["input"], second["expectedOutput"]) == ("why?", "because")
    assert second["metadata"] == {"assay": {"from": {"trace": "b"}}}


def test_a_monitors_proposals_are_accepted_or_dismissed(team, sandbox):
    def polite(output):
        return False

    team.store.put_traces([trace(id) for id in "abc"])
    with open_store(team.org.store_setting) as store:
        Monitor("live", [polite], failures_to="bad", wait=2, scores=store).run_sync(once=True)
    proposed = "/dataset?name=bad&state=proposed"
    team.submit(f"{proposed}&q=ask+a", "Accept")
    team.submit(f"{proposed}&q=ask+b", "Dismiss")
    assert inputs(team.pages.page(proposed)) == ["c"]
    team.submit("/trace?id=c", "Save as a case", input="ask again")
    assert {item["input"]: item["status"] for item in team.items("bad")} == {
        "ask a": "ACTIVE",
        "ask b": "ARCHIVED",
        "ask again": "ACTIVE",
    }


def test_cases_are_added_edited_and_archived_and_no_edit_is_lost(team):
    team.submit("/datasets", "Create dataset", 400, name="no/good")
    team.submit("/datasets", "Create dataset", name="faq", description="Asked often")
    team.submit("/datasets", "Create dataset", 400, name="faq")
    team.submit("/dataset/case?name=faq", "Add the case", 400, expected="4")
    team.submit("/dataset/case?name=faq", "Add the case", id="q", input="2+2", tags="sums, easy")
    team.submit("/dataset/case?name=faq", "Add the case", 400, id="q", input="other")
    stale = team.pages.page(case := "/dataset/case?name=faq&id=q")
    team.submit(case, "Save", expected="4", expected_form="json")
    assert "expects 4" in words(team.submit(stale, "Save", 400, expected="five"))
    team.submit(case, "Archive")
    odd = {"id": "odd", "input": "", "expectedOutput": None, "metadata": {"team": "x"}}
    team.org.post("/datasets/faq/items", odd)
    team.submit("/dataset/case?name=faq&id=odd", "Save")
    sums, kept = team.items("faq")
    assert (sums["expectedOutput"], sums["status"]) == (4, "ARCHIVED")
    assert sums["metadata"] == {"assay": {"tags": ["sums", "easy"]}}
    assert kept.items() >= odd.items()
    assert inputs(team.pages.page("/dataset?name=faq&state=archived&q=SUMS")) == ["2+2"]
    assert team.pages.page("/datasets").xpath("//tbody//td/text()")[:2] == ["1", "1"]


def test_writes_are_guarded_and_orgs_are_apart(team, shared_service):  # noqa: F811
    team.store.put_traces([trace("a", session_id="s")])
    team.org.dataset("faq", "hi")
    reader = signed_in(shared_service, shared_service.org(team.org.name, write=False))
    stranger = signed_in(shared_service, shared_service.org())
    form = {"label": "pass", "name": "new", "dataset": "faq", "input": "x"}
    for path in ("/trace?id=a", "/trace/case?id=a", "/datasets", "/dataset/case?name=faq"):
        reader.page(path, form, 403)
        assert team.pages.send(path, form, {"Origin": "http://127.0.0.1:1"}).status_code == 403
    reads = ["/trace?id=a", "/session?id=s", "/dataset?name=faq", "/dataset/case?name=faq&id=i0"]
    for path in reads:
        assert not reader.page(path).xpath("//main//form[@method='post']")
        stranger.page(path, code=404)
    stranger.page("/trace/case?id=a", form, 404)
    assert not inputs(stranger.page("/traces?q=a"))


def test_users_text_stays_text(team):
    names = ("name", "user", "session_id", "input", "output", "error", "model")
    for text in ODD_IDS:
        team.store.put_traces([trace(text, **dict.fromkeys(names, text))])
        team.store.put_scores([Score(name=text, passed=False, trace_id=text, comment=text)])
    listing = team.pages.page("/traces")
    links = listing.xpath("//tbody//th/a/@href")
    assert len(links) == len(ODD_IDS)
    pages = [listing, team.pages.page("/dashboard"), *map(team.pages.page, links)]
    pages += [team.submit(page, "Save as a case") for page in pages[2:]]
    pages += [team.pages.page("/session", id=text) for text in ODD_IDS]
    for page in [*pages, team.pages.page("/dataset?name=from-traces")]:
        assert not page.xpath("//main//script | //main//img | //@*[starts-with(name(), 'on')]")
    assert sorted(item["input"] for item in team.items("from-traces")) == sorted(ODD_IDS)


def test_a_project_shows_the_traces_of_its_store(sandbox):
    sandbox.write("evals.py", "")
    with open_store() as store:
        store.put_traces([trace("a")])
    with project_pages(sandbox) as pages:
        assert inputs(pages.page("/traces")) == ["a"]
        assert "a person" in pages.text("/trace?id=a", {"name": "good", "label": "fail"})
        assert "0.0% of 1 passed" in pages.text("/dashboard")
        pages.page("/datasets", code=404)
