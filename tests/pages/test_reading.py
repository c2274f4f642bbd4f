import csv
import io
import json
import shutil

import pytest

from tests.support.pages import JUDGE_REASON, listed, project_pages, words
from tests.support.projects import finish, numbered, wait_until


def test_the_evals_lead_to_each_runs_verdict_and_cost(pages):
    home = pages.page("/")
    assert home.xpath("//tbody//th/a/text()") == ["long", "odd ones", "flaky", "shop"]
    history = pages.page(home.xpath("//a[. = 'shop']/@href")[0])
    newer, older = map(words, history.xpath("//tbody/tr"))
    assert all(part in newer for part in ("Regressed", "40.0%", "-25.0 pts", "$0.90"))
    assert "Failed" in older
    [band] = history.xpath("//polygon/@points")
    assert len(band.split()) == 4


def test_a_run_gives_its_verdict_and_why(pages, runs):
    text = pages.text(runs["shop"])
    assert "Regressed exit code 1" in text
    assert "beyond the 5-point tolerance" in text
    assert "UNVALIDATED JUDGE" in text


@pytest.mark.parametrize(
    ("filters", "numbers"),
    [
        ({"status": "pass"}, [n for n in range(25, 60) if n % 3]),
        ({"check": "arrives"}, range(25)),
        ({"check": "polite", "tag": "odd"}, range(3, 60, 6)),
        ({"check": "polite", "status": "pass", "q": "LOST"}, [n for n in range(25) if n % 3]),
        ({"q": "Order 42 is"}, [42]),
        ({"q": "%"}, []),
    ],
)
def test_cases_are_filtered_and_searched(pages, runs, filters, numbers):
    page = pages.page(runs["shop"], **filters)
    assert listed(page) == [f"c{n}" for n in numbers]
    assert words(page.xpath("//p[@class='tally']//b")[0]).startswith(f"{len(numbers)} case")


@pytest.mark.parametrize(
    ("filters", "numbers"),
    [
        ({}, range(60)),
        ({"flaky": "yes"}, range(1, 60, 2)),
        ({"flaky": "no"}, range(0, 60, 2)),
        ({"status": "error"}, [0]),
        ({"status": "pass"}, range(1, 60)),
    ],
)
def test_paging_shows_each_case_once_with_all_its_repeats(pages, runs, filters, numbers):
    page, seen = pages.page(runs["flaky"], **filters), []
    while True:
        seen += listed(page)
        assert len(page.xpath("//*[@class='repeats']/*[@aria-label]")) == 3 * len(listed(page))
        if not (following := page.xpath("//a[@rel='next']/@href")):
            break
        page = pages.page(following[0])
    assert seen == [f"c{n}" for n in numbers]


def test_a_comparison_marks_what_changed_in_each_flipped_case(pages, runs):
    gated = pages.page(f"{runs['shop']}/comparison")
    unlisted_first = sorted(range(25), key=lambda n: n % 3 > 0)
    rest = pages.page(gated.xpath("//a[@rel='next']/@href")[0])
    listed = [case for page in (gated, rest) for case in page.xpath("//article//h3/a/text()")]
    assert listed == [f"c{n}" for n in unlisted_first]
    page = pages.page(f"{runs['shop']}/comparison", show="worse")
    assert page.xpath("//article//h3/a/text()") == [f"c{n}" for n in range(25) if n % 3]
    card = page.xpath("//article")[0]
    assert (card.xpath(".//del/text()"), card.xpath(".//ins/text()")) == (["coming"], ["lost"])
    better = pages.page(f"{runs['shop']}/comparison", show="better")
    assert better.xpath("//article//h3/a/text()") == ["c59"]


def test_the_drop_is_drawn_beyond_the_tolerance(pages, runs):
    [row] = pages.page(f"{runs['shop']}/comparison").xpath("//tr[th = 'arrives']")
    low, point, high, limit, zero = (
        float(row.xpath(f".//*[@class='{name}']/@{end}")[0].rstrip("%"))
        for name, end in [
            ("range", "x1"),
            ("point", "cx"),
            ("range", "x2"),
            ("limit", "x1"),
            ("zero", "x1"),
        ]
    )
    assert low < point < high < limit < zero
    assert (zero - point) / (zero - limit) == pytest.approx(0.4 / 0.05, rel=0.01)


def test_any_two_runs_can_be_compared(pages, project):
    old, new = project.runs["shop"]
    assert "This run had no baseline" in pages.text(f"/runs/{old}/comparison")
    page = pages.page(f"/runs/{old}/comparison", baseline=new)
    assert page.xpath("//article//h3/a/text()") == ["c59"]
    assert "made just now" in words(page)
    text = pages.text(f"/runs/{old}/comparison", code=400, baseline=project.runs["long"][0])
    assert "no unchanged case in common" in text


def test_a_case_has_its_verdicts_its_trace_and_its_judges(pages, runs):
    page = pages.page(f"{runs['shop']}/case", id="c3")
    assert "arrives Fail 0 it said: Order 3 is lost. Go away." in words(page)
    steps = page.xpath("//summary[@class='step']")
    assert [step.xpath(".//b/text()")[0] for step in steps] == ["reply", "look_up", "writer"]
    assert [step.xpath("*/@class")[0][-1] for step in steps] == ["0", "1", "1"]
    assert "$0.0150" in words(steps[2])
    judged = pages.text(page.xpath("//a[contains(., 'trace')]/@href")[0])
    assert "The reply is polite." in judged and JUDGE_REASON in judged


def test_each_repeat_has_an_address(pages, runs):
    links = pages.page(f"{runs['flaky']}/case", id="c1").xpath("//nav[@class='tabs']/a/@href")
    verdicts = [words(pages.page(link).xpath("//h1")[0]) for link in links]
    assert sorted(verdicts) == ["c1 Fail", "c1 Pass", "c1 Pass"]
    assert "no such order" in pages.text(f"{runs['flaky']}/case", id="c0")


def test_a_long_output_is_cut_on_pages_and_whole_in_its_download(pages, runs):
    for path in ("", "/case?id=long", "/comparison"):
        assert len(pages.send(runs["long"] + path).content) < 50_000
    page = pages.page(f"{runs['long']}/comparison")
    assert (page.xpath("//del/text()"), page.xpath("//ins/text()")) == (["False"], ["True"])
    [link] = pages.page(f"{runs['long']}/case?id=long").xpath("//p[@class='cut']/a/@href")
    assert pages.send(link).text == "word " * 100_000 + "broken=True " + "word " * 100_000


def test_the_export_has_the_filtered_trials(pages, runs):
    data = pages.send(f"{runs['shop']}/cases.csv", check="arrives").content.decode("utf-8-sig")
    rows = list(csv.DictReader(io.StringIO(data)))
    assert [row["case"] for row in rows] == [f"c{n}" for n in range(25)]
    assert rows[1]["output"] == "Order 1 is lost. Thank you."
    assert (rows[1]["arrives status"], rows[1]["polite status"]) == ("fail", "pass")


@pytest.mark.parametrize(
    ("path", "status", "said"),
    [
        ("/nowhere", 404, "No page has this address"),
        ("/evals/nothing", 404, "no runs of an eval named 'nothing'"),
        ("/evals/shop?before=nan", 400, "a time in seconds"),
        ("/runs/*", 404, "There is no run '*'"),
        ("/runs/%00", 404, "There is no run"),
        ("RUN?status=fine", 400, "pass, fail, error"),
        ("RUN?cursor=x", 400, "Start from the first page"),
        ("RUN/case?id=c1&repeat=-1", 400, "not a whole number"),
        ("RUN/case?id=c1&repeat=1", 404, "no result for case 'c1'"),
        ("RUN/judge?id=c1&name=arrives", 404, "No judge named 'arrives'"),
        ("RUN/review?judge=arrives", 404, "no judge 'arrives'"),
        ("RUN/comparison?baseline=gone", 404, "no run 'gone'"),
        ("RUN/comparison?page=99", 200, "No more cases"),
    ],
)
def test_a_wrong_address_says_what_is_wrong(pages, runs, path, status, said):
    assert said in pages.text(path.replace("RUN", runs["shop"]), code=status)


ELSEWHERE = """
import os, time
from assay import Eval, exact

def answer(number):
    while number == 3 and os.path.exists("../hold"):
        time.sleep(0.02)
    return number

e = Eval("e", answer, "dataset:cases", [exact()], concurrency=1)
own = Eval("own", answer, "dataset:cases", [exact()], scores={"backend": "sqlite", "path": "o.db"})
"""


def test_every_run_is_shown_wherever_it_is_kept(sandbox):
    sandbox.write("evals.py", ELSEWHERE)
    sandbox.cases(numbered(5))
    with project_pages(sandbox) as pages:
        assert pages.text("/").count("No runs yet") == 2
        assert "assay run own" in pages.text("/evals/own")
        stored = sandbox.run(name="own")["run_id"]
        shutil.rmtree(sandbox.records("own")[0])
        unstored = sandbox.run("--no-store")["run_id"]
        for name, run in (("own", stored), ("e", unstored)):
            assert run in pages.text(f"/evals/{name}")
            assert len(listed(pages.page(f"/runs/{run}"))) == 5
    assert not list((sandbox.root / ".assay/scores").rglob("run.json"))


def test_a_killed_run_is_shown_and_followed_when_it_resumes(sandbox):
    sandbox.write("evals.py", ELSEWHERE)
    sandbox.cases(numbered(5))
    hold = sandbox.write("../hold", "")
    with sandbox.start("run", "e", "--no-store") as process:
        wait_until(
            lambda: any(len(sandbox.lines(r / "trials.jsonl")) == 3 for r in sandbox.records())
        )
        process.kill()
    run = sandbox.records()[0].name
    with project_pages(sandbox) as pages:
        assert "Unfinished" in pages.text("/")
        page = pages.page(f"/runs/{run}")
        assert listed(page) == ["c0", "c1", "c2"]
        assert f"assay run e --resume {run}" in words(page)
        hold.unlink()
        sandbox.run("--resume", run, "--no-store")
        page = pages.page(f"/runs/{run}")
        assert len(listed(page)) == 5 and "Pass exit code 0" in words(page)


def test_a_run_interrupted_before_any_result_has_its_pages_and_its_report(sandbox):
    sandbox.write("evals.py", ELSEWHERE.replace("time.sleep", "open('began', 'w'); time.sleep"))
    sandbox.cases(numbered(4)[3:])
    sandbox.write("../hold", "")
    process = sandbox.start("run", "e", "--report", "html", "--out", "out")
    wait_until((sandbox.root / "began").exists)
    process.terminate()
    finish(process, 3)
    run = sandbox.records()[0].name
    assert f"--resume {run}" in (sandbox.root / "out/report.html").read_text()
    with project_pages(sandbox) as pages:
        assert "Interrupted" in pages.text("/") and "Interrupted" in pages.text("/evals/e")
        text = pages.text(f"/runs/{run}")
        assert "Error exit code 3" in text and "No case has finished" in text


def test_records_are_shown_when_the_evals_the_store_and_another_record_are_broken(copy, runs):
    copy.write("evals.py", "raise RuntimeError('half written')")
    copy.write(".assay/scores/format", "99")
    (copy.records("long")[0] / "run.json").write_text("{")
    with project_pages(copy) as pages:
        text = pages.text("/")
        assert all(said in text for said in ("half written", "Upgrade Assay", "is damaged", "shop"))
        assert len(listed(pages.page(runs["shop"]))) == 50
        assert "cannot be edited here" in pages.text(f"{runs['shop']}/case", id="c1")


def test_a_missing_baseline_leaves_the_new_outputs(copy, project, runs):
    shutil.rmtree(copy.records("shop")[0])
    shutil.rmtree(copy.root / ".assay/scores")
    with project_pages(copy) as pages:
        text = pages.text(f"{runs['shop']}/comparison")
    assert f"assay publish {project.runs['shop'][0]}" in text and "Order 1 is lost" in text


def test_a_folder_that_is_no_project_is_refused(sandbox):
    assert "assay init" in sandbox.assay("ui", "--port", "0", exit=2)


def test_a_port_in_use_is_refused(pages, project):
    port = pages.url.rpartition(":")[2]
    assert "Choose another --port" in project.assay("ui", "--port", port, exit=2)


def test_a_trial_downloads_as_json(pages, runs):
    found = json.loads(pages.send(f"{runs['shop']}/download", id="c1", part="trial").text)
    assert (found["case"]["input"], found["trial"]["status"]) == (1, "fail")
