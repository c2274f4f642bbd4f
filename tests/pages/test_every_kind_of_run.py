"""The pages, the terminal, `assay list` and the reports tell one story of every kind of run."""

import json
import re
import subprocess

from lxml import etree, html

from tests.released.frozen import command
from tests.support.pages import project_pages, words
from tests.support.projects import finish, numbered, wait_until

EVALS = """
import os, time
from assay import Eval, Gate, exact

BROKEN = 0
seen = set()

def answer(n, style="plain"):
    while n == 45 and n in seen and os.path.exists("../hold"):
        open("../held", "w").close()
        time.sleep(0.02)
    again = n in seen
    seen.add(n)
    if n == 0 and BROKEN:
        raise RuntimeError("down")
    return None if n < BROKEN or (n == 59 and again) or style == "odd" and n % 2 else n

gate = Gate(threshold=0.9, tolerance=0.03, max_error_rate=0.5)
e = Eval("e", answer, "dataset:cases", [exact()], gate=gate, concurrency=1)
v = Eval("v", answer, "dataset:cases", [exact()], variants={"style": ["plain", "odd"]})
"""
TESTS = """
import pytest
from assay import exact
from assay.pytest_plugin import cases
from evals import answer

@pytest.mark.parametrize("case", cases("dataset:cases"))
def test_answer(case, run_case):
    run_case.sync(answer, case, [exact()])
"""
COUNTS = r"(\d+) of (\d+) \w+ passed \(([\d.]+%)\)(?:, (\d+) failed)?(?:, (\d+) errored)?"


def told(text):
    """The verdict and the counts in a report's or a page's words."""
    verdict = re.search(r"\b(pass|failed|regressed|error|inconclusive)\b", text, re.IGNORECASE)
    passed, trials, share, failed, errored = re.search(COUNTS, text).groups("0")
    rate = re.search(r"weighed equally, the pass rate is ([\d.]+%)", text)
    assert share == f"{int(passed) / int(trials):.1%}"
    counts = tuple(map(int, (trials, passed, failed, errored)))
    return verdict[1].lower(), rate[1] if rate else share, counts


def verdict_card(page):
    return told(" ".join(page.xpath("//section[contains(@class, 'verdict')]//text()")))


def listed_runs(*name):
    """By run id, the words of its line in `assay list`."""
    lines = command("list", *name).splitlines()[1:]
    return {found[0]: line for line in lines if (found := re.search(r"\d{8}-\S+", line))}


class Story:
    def __init__(self, box, pages):
        self.box, self.pages, self.known = box, pages, set()

    def new_runs(self):
        found = {path.name for path in self.box.root.glob(".assay/runs/*/*/[!.]*/")}
        new, self.known = sorted(found - self.known), found
        return new

    def after(self, *arguments, exit=0):
        """The runs that a command makes. What it printed must be true of the first."""
        printed = self.box.assay(*arguments, exit=exit)
        runs = self.new_runs()
        facts = list(map(self.agreed, runs))
        if arguments[0] != "calibrate" and arguments[1] != "v":
            assert told(printed) == facts[0]
        return runs

    def agreed(self, run_id):
        """Holds every view of a run to its JSON report."""
        out = self.box.root.parent / run_id
        terminal = command("report", run_id, "--report", "md,json,junit,html", "--out", out)
        run = json.loads((out / "experiment.json").read_text())
        summary, statuses = run["summary"], [item["status"] for item in run["items"]]
        counts = (len(statuses), *map(statuses.count, ("pass", "fail", "error")))
        assert counts == tuple(summary[key] for key in ("trials", "passed", "failed", "errored"))
        verdict, rate = run["gate"]["verdict"], f"{summary['pass_rate']:.1%}"
        page, report = self.pages.page(f"/runs/{run_id}"), html.parse(out / "report.html")
        markdown = (out / "report.md").read_text().replace("\\", "")
        gate, *testcases = etree.parse(out / "junit.xml").iter("testcase")
        views = [told(terminal), told(markdown), told(gate[0].text)]
        views += [verdict_card(page), verdict_card(report)]
        assert views == [(verdict, rate, counts)] * 5
        kinds = [testcase[0].tag if len(testcase) else "pass" for testcase in testcases]
        assert counts == (len(kinds), *map(kinds.count, ("pass", "failure", "error")))
        for status, count in zip(("", "pass", "fail", "error"), counts, strict=True):
            tally = self.pages.page(f"/runs/{run_id}", status=status).xpath("//p[@class='tally']")
            assert re.findall(r"(\d+) (?:case|trial)", words(tally[0]))[-1] == str(count)
        assert listed_runs(run["eval"])[run_id].split()[1:3] == [verdict, rate]
        row = words(self.row(run["eval"], run_id))
        assert f" {verdict.capitalize()}" in row and rate in row
        if comparison := run["comparison"]:
            worse = comparison["metrics"]["pass"]["worse"]
            compared = self.pages.page(f"/runs/{run_id}/comparison")
            assert verdict_card(compared) == views[0]
            assert f"Worse {worse} " in words(compared) and f"{worse} worse" in words(page)
            for text in (terminal, markdown, words(report.getroot())):
                assert re.findall(r"Cases that got worse \(?(\d+)", text) == [str(worse)]
        return views[0]

    def row(self, name, run_id):
        history = self.pages.page(f"/evals/{name}")
        return history.xpath(f"//tbody/tr[th/a/@href = '/runs/{run_id}']")[0]

    def mark(self, run_id, name="e"):
        """The colour of a run's badge, and its note, which `assay list` must have too."""
        row = self.row(name, run_id)
        note = "".join(row.xpath(".//*[@class='run-notes']/text()")).lower()
        assert note in listed_runs(name)[run_id]
        return row.xpath(".//span[contains(@class, 'badge')]/@class")[0].split()[1], note

    def current(self, name="e", *, has_report=True, is_defined=True):
        [home] = self.pages.page("/").xpath(f"//tr[th/a = '{name}']/td[1]/a/@href")
        history = self.pages.page(f"/evals/{name}")
        assert history.xpath("//a[. = 'Open the current run']/@href") == [home]
        run_id = home.removeprefix("/runs/")
        if is_defined:
            assert listed_runs()[run_id].split()[0] == name
        if has_report:
            assert json.loads(command("report", name, "--format", "json"))["run_id"] == run_id
        return run_id

    def trend(self):
        """Each point's run and colour, and whether it is drawn lower than the first."""
        points = self.pages.page("/evals/e").xpath("//div[@class='chart']//a")
        depths = [float(point.xpath("svg/@y")[0].rstrip("%")) for point in points]
        return [
            (
                x.get("href").removeprefix("/runs/"),
                x.xpath(".//g/@class")[0].split()[-1],
                y > depths[0],
            )
            for x, y in zip(points, depths, strict=True)
        ]

    def start_held(self, *arguments):
        (self.box.root.parent / "held").unlink(missing_ok=True)
        process = self.box.start("run", "e", *arguments)
        wait_until((self.box.root.parent / "held").exists)
        return process


def test_every_view_agrees_on_the_current_run_the_verdict_and_the_counts(sandbox):
    sandbox.cases(numbered(60))
    sandbox.write("evals.py", EVALS)
    sandbox.write("test_answer.py", TESTS)
    sandbox.commit()
    sandbox.git("switch", "-qc", "change")
    sandbox.edit("evals.py", "BROKEN = 0", "BROKEN = 30")
    with project_pages(sandbox) as pages:
        story = Story(sandbox, pages)
        early, _ = story.after("calibrate", "e", "--runs", "2")
        assert story.mark(early) == ("quiet", "calibration, not gated")
        assert "No gated run yet" in pages.text("/") and not listed_runs()

        red, baseline = story.after("run", "e", "--run-baseline", exit=1)
        assert story.mark(baseline) == ("quiet", "baseline, not gated")
        assert list(listed_runs("e"))[:2] == [red, baseline]
        assert "✅" not in command("report", baseline, "--format", "md")
        assert "verdict is regressed." in pages.text(f"/runs/{baseline}")

        [one] = story.after("run", "e", "--id", "c50")
        [rescore] = story.after("rescore", baseline)
        story.after("calibrate", "e", "--runs", "2")
        assert [story.mark(one), story.mark(rescore)] == [
            ("quiet", "selection"),
            ("quiet", "rescore"),
        ]
        assert story.current() == red
        assert story.trend() == [(baseline, "quiet", False), (red, "bad", True)]
        assert "Threshold: 90.0%" in pages.text("/evals/e")

        [stopped] = story.after("run", "e", "--baseline", baseline, "--stop-early", exit=1)
        assert (story.current(), story.mark(stopped)) == (stopped, ("bad", "stopped early"))
        assert story.trend()[-1] == (stopped, "bad", True)

        hold = sandbox.write("../hold", "")
        with story.start_held("--repeats", "2") as process:
            try:
                [long] = story.new_runs()
                assert story.mark(long) == ("quiet", "running")
                assert "still going" in pages.text(f"/runs/{long}")
            finally:
                process.kill()
        wait_until(lambda: "killed" in listed_runs("e")[long])
        assert (story.current(has_report=False), story.mark(long)) == (long, ("warning", "killed"))
        ran = len(sandbox.lines(sandbox.records()[-1] / "trials.jsonl"))
        text = pages.text(f"/runs/{long}")
        assert f"--resume {long}" in text and f"{ran} of 120 trials ran" in text
        assert "no judge" not in words(story.row("e", long))
        [offered] = pages.page(f"/runs/{red}/comparison").xpath("//option[@disabled]")
        assert re.fullmatch(rf"{long} · unfinished · killed · change · \w+ \(dirty\)", offered.text)

        process = story.start_held("--repeats", "3")
        process.terminate()
        printed, [cut] = finish(process, 3), story.new_runs()
        assert told(printed) == story.agreed(cut) and "weighed equally" in printed
        assert (story.current(), story.mark(cut)) == (cut, ("warning", "interrupted"))
        hold.unlink()
        assert told(sandbox.assay("run", "e", "--resume", exit=1)) == story.agreed(cut)
        assert (story.current(), story.mark(cut)) == (cut, ("bad", ""))

        variants = story.after("run", "v", exit=1)
        assert sorted(story.current(f"v--{style}") for style in ("plain", "odd")) == variants

        session = sandbox.pytest_command()
        printed = subprocess.run(session, env=sandbox.env, capture_output=True, text=True).stdout
        [tests] = story.new_runs()
        assert told(re.search(r"^[A-Z]+  .*", printed, re.MULTILINE)[0]) == story.agreed(tests)
        name = json.loads(command("report", tests, "--format", "json"))["eval"]
        assert story.current(name, is_defined=False) == tests
