"""What the terminal and Markdown reports both say."""

import itertools
import re
import subprocess
import sys

import click
import pytest
from markdown_it import MarkdownIt

from assay import Gate, exact, skip
from assay.core.errors import RecordError
from assay.core.experiments import Cost, JudgeSummary
from assay.core.results import EarlyStop, Estimate
from assay.core.spans import Usage
from assay.reports import Report, terminal_report
from assay.reports.text import printable
from assay.stores.record import JOURNAL_FILE, Record
from tests.support.reporting import HOSTILE, amended, cases, hostile_record, record_of, render


@pytest.fixture(params=["terminal", "md"])
def read(request):
    """The report's words, without the format's own marks."""
    return lambda report: " ".join(
        re.sub(r"[`|*\\]|:(?= )", "", render(report, request.param)).split()
    )


def in_order(text, *parts):
    return re.search(".*".join(map(re.escape, parts)), text, re.DOTALL)


def test_verdict_then_why_then_the_case(read):
    record = record_of(cases(passing=3, failing=1))
    text = read(record)
    assert "FAILED" in text[:12]
    assert "3 of 4 cases passed (75.0%), 1 failed" in text
    assert in_order(
        text, "Failing cases (1)", 'input "f0"', 'expected "other"', 'output "f0"', "exact"
    )
    assert "pass 75.0% 30.1% to 95.4% 3 1" in text
    assert in_order(
        render(record, "terminal"), record.experiment.gate.reasons[0], "Failing", "Metrics"
    )


@pytest.mark.parametrize(
    ("row", "shown"),
    [
        ({"expected": 0}, "0"),
        ({"expected": "0"}, '"0"'),
        ({"expected": False}, "false"),
        ({"expected": ""}, '""'),
        ({"expected": []}, "[]"),
        ({"expected": None}, "null"),
        ({}, "(absent)"),
    ],
)
def test_empty_values_look_different(read, row, shown):
    record = record_of([{"input": None, **row}], evaluators=[lambda output: False])
    assert f"expected {shown} " in read(record)
    assert "output null" in read(record)


def test_identical_errors_are_grouped_and_lead(read):
    def target(text):
        if text.startswith("p"):
            raise RuntimeError("rare" if text == "p0" else "common")
        return text

    text = read(record_of(cases(passing=8, failing=1), target))
    assert in_order(text, "Errors (8)", "common", "7 trials", "p1", "rare", "1 trial", "Failing")


def test_a_checks_error_names_the_check(read):
    def broken(output):
        raise KeyError("intent")

    assert in_order(read(record_of(cases(2), evaluators=[broken])), "KeyError", "in check broken")


def test_a_trial_whose_checks_all_skip_is_listed(read):
    assert "Errors (2)" in read(record_of(cases(2), evaluators=[lambda output: skip("no")]))


def test_a_failed_assertion_in_the_target_is_shown(read):
    def target(text):
        raise AssertionError("no stock")

    assert in_order(read(record_of(cases(1), target)), "Failing cases (1)", "no stock")


def test_critical_cases_come_first_and_the_rest_is_counted(read):
    rows = cases(failing=40)
    rows[-1]["tags"] = ["critical"]
    text = read(record_of(rows))
    assert "Failing cases (40) f39 critical" in text
    shown = text.count('input "f')
    assert f"{40 - shown} more cases" in text


def test_flaky_cases_show_a_repeat_that_failed(read):
    turn = itertools.count()

    def target(text):
        return "wobble" if text == "p0" and next(turn) == 1 else text

    text = read(record_of(cases(passing=2, failing=1), target, repeats=3))
    assert in_order(text, "Failing cases (1) f0", "Flaky cases (1) p0 passed 2 of 3", '"wobble"')
    assert "1 always pass, 1 flaky, 1 never pass" in text
    assert "pass^3 33.3%" in text


def test_comparison_flips_and_unpaired_cases(read):
    rows = cases(passing=10, failing=3)
    baseline = record_of(rows)
    rows[11]["expected"] = "f1"
    del rows[12], rows[0]
    answers = {"p1": "broken", "f0": "other"}
    gate = Gate(baseline=baseline.experiment.run_id, tolerance=0.03)
    record = record_of(rows, lambda text: answers.get(text, text), gate=gate)
    text = read(Report(record, baseline))
    assert in_order(text, "got worse (1) p1", 'old output "p1"', 'output "broken"')
    assert in_order(text, "got better (1)", "f0 0.0% 100.0%")
    assert in_order(text, "not compared", "f1 edited failed in the baseline", "p0 removed")
    assert in_order(text, "not compared", "f2 removed failed in the baseline", "p0 removed")
    assert "10 paired cases; the tolerance is 3" in text
    assert "median latency" in text
    assert "old output" not in read(record)


def test_judges_and_costs(read):
    usage = Usage(calls=3, tokens_in=30, tokens_out=6, priced_usd=0.02)
    corrected = Estimate(0.7, 0.02, 0.66, 0.74, 4, "prediction-powered")
    shared = {"models": ("m",), "cache_hits": 1, "usage": usage}
    judges = {
        "exact": JudgeSummary(
            version="v1", validated=True, kappa=0.8, labels=60, corrected=corrected, **shared
        ),
        "polite": JudgeSummary(version="v2", **shared),
    }
    cost = Cost(judges_usd=0.04, judges=usage + usage, system=Usage(calls=4, unpriced=4))
    text = read(amended(record_of(cases(3, 1)), judges=judges, cost=cost))
    assert (
        "exact v1 m kappa 0.80 on 60 labels 3 1 $0.0200 75.0% (30.1% to 95.4%) 70.0% (66.0%" in text
    )
    assert "polite v2 m UNVALIDATED JUDGE" in text
    assert "system cost unknown for 4 calls" in text
    assert "judge cost $0.0400 for 6 calls" in text


def test_early_stop_retries_warnings_and_interruption(read):
    record = record_of(cases(10))
    stop = EarlyStop(verdict="pass", cases_decided_on=4, trials_saved=6)
    text = read(amended(record, stopped_early=stop, retries=2, warnings=("Mind the gap.",)))
    assert in_order(text, "saved 6 of 10 trials", "2 trials tried again", "Mind the gap.")
    resume = f"assay run demo --resume {record.experiment.run_id}"
    assert resume in read(amended(record, status="interrupted"))
    with pytest.raises(RecordError, match=resume):
        amended(record, status="running", summary=None, gate=None)


def test_a_clean_run_needs_no_journal(read):
    folder = record_of(cases(3)).folder
    (folder / JOURNAL_FILE).unlink()
    assert "3 of 3 cases passed" in read(Record(folder))


@pytest.mark.parametrize("color", [False, True])
def test_the_terminal_shows_hostile_text_as_text(color, monkeypatch):
    monkeypatch.setenv("COLUMNS", "50")
    for text in HOSTILE:
        record = record_of([{"id": text, "input": "word " * 7 + text, "expected": text}])
        shown = terminal_report(Report(record), color)
        assert ("\x1b" in shown) == color
        lines = (click.unstyle(shown) if color else shown).split("\n")
        assert printable(text) in [line.strip() for line in lines]
        assert all(printable(line) == line for line in lines)


def test_markdown_shows_hostile_text_as_text():
    record = hostile_record()
    judges = {
        text: JudgeSummary(version="v", models=(text,), cache_hits=0, usage=Usage())
        for text in HOSTILE
    }
    source = render(amended(record, judges=judges, warnings=tuple(HOSTILE), eval="@x <b>"), "md")
    blocks = MarkdownIt().enable(["table", "strikethrough"]).parse(source)
    inline = [token for block in blocks for token in block.children or ()]
    assert {token.type for token in inline} == {
        "text",
        "code_inline",
        "strong_open",
        "strong_close",
    }
    prose = " ".join(token.content for token in inline if token.type == "text")
    assert not re.search(r"[@#\[!]|<\D|://|www\.|GH-|:smile:|/close", prose)
    html = [block.content.strip() for block in blocks if block.type == "html_block"]
    assert html == [f"<details><summary>{len(HOSTILE) - 3} more</summary>", "</details>"]
    cells = [
        blocks[at + 1].children[0].content
        for at, block in enumerate(blocks)
        if block.type == "td_open" and blocks[at + 1].children
    ]
    assert all(cells.count(printable(text)) == 2 for text in HOSTILE)
    assert not re.search(r"^\s*(/|::)", source, re.MULTILINE)


def test_markdown_fits_a_comment_and_says_what_it_left_out():
    def check(number):
        def failing(output):
            return {"passed": False, "reason": "\u202e`" * 2000}

        failing.__name__ = f"check_{number}"
        return failing

    rows = [{"id": f"{n}" + "語" * 150, "input": "😀" * 3000, "expected": n} for n in range(60)]
    record = record_of(rows, evaluators=[exact(), *map(check, range(12))])
    source = render(amended(record, warnings=("@a " * 500,) * 300), "md")
    assert len(source.encode()) < 65_536
    assert f"Left out: {60 - source.count('- input:')} more cases" in source
    assert "5 more failed checks" in source
    assert in_order(source, "more warnings", record.experiment.run_id)


def test_the_terminal_report_imports_nothing_heavy():
    script = (
        "import sys, pathlib; from assay.reports import Report, terminal_report;"
        "from assay.stores.record import Record;"
        "terminal_report(Report(Record(pathlib.Path(sys.argv[1]))), True);"
        "print(sorted({'rich', 'jinja2', 'numpy', 'scipy'} & set(sys.modules)))"
    )
    folder = record_of(cases(1, 1)).folder
    assert subprocess.check_output([sys.executable, "-c", script, folder], text=True) == "[]\n"
