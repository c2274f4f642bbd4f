"""Ordinary ways in which the broken cases leave a comparison. None may end in exit 0."""

import os
from collections import Counter
from pathlib import Path

import pytest

from assay import Eval, Gate, classification, exact
from assay.core.trials import skip
from tests.support.projects import Sandbox, numbered

CASES = numbered(150)
UNNAMED = [{"input": str(n), "expected": n} for n in range(150)]
BROKEN = 45


def good(number):
    return int(number)


def bad(number):
    return -1 if int(number) < BROKEN else int(number)


def run(target, cases=CASES, checks=None, gate=None, **options):
    gate = Gate(**{"tolerance": 0.03} | (gate or {}))
    return Eval("e", target, cases, checks or [exact()], gate=gate).run_sync(**options)


def edit(cases, change, count=BROKEN):
    return [change(case) for case in cases[:count]] + cases[count:]


def renamed(case):
    return case | {"id": f"refund-{case['id']}"}


def reworded(case):
    return case | {"input": f"{case['input']} "}


def right(output, row):
    if output is None or "expected" not in row:
        return skip("Nothing to compare.")
    return output == row["expected"]


def short(output):
    return True


@pytest.mark.parametrize(("cases", "change"), [(CASES, renamed), (UNNAMED, reworded)])
def test_cases_whose_ids_changed_still_count(sandbox, cases, change):
    main = run(good, cases)
    assert run(bad, edit(cases, change), baseline=main).gate.exit_code == 2
    assert run(good, edit(cases, change), baseline=main).gate.exit_code == 0


def test_new_cases_without_ids_do_not_count(sandbox):
    assert run(bad, UNNAMED, baseline=run(good, UNNAMED[BROKEN:])).gate.exit_code == 0
    replacing_one = run(bad, UNNAMED[:-1], baseline=run(good, UNNAMED[BROKEN:]))
    assert replacing_one.gate.exit_code == 0


@pytest.mark.parametrize(("cases", "change"), [(CASES, renamed), (UNNAMED, reworded)])
def test_latest_does_not_start_afresh_when_every_id_changes(sandbox, cases, change):
    gate, changed = {"baseline": "latest", "threshold": 0.5}, edit(cases, change, len(cases))
    run(good, cases, gate=gate)
    run(bad, changed)
    assert run(bad, changed, gate=gate).gate.exit_code == 2


@pytest.mark.parametrize("metric", ["pass", "right"])
def test_a_check_that_skips_some_repeats_loses_evidence(sandbox, metric):
    calls = Counter()

    def sometimes_silent(number):
        calls[number] += 1
        return None if calls[number] == 2 else number

    options = {"checks": [right, short], "gate": {"metrics": [metric]}, "repeats": 3}
    worse = run(sometimes_silent, baseline=run(good, **options), **options)
    assert worse.gate.exit_code == 2 and "fallen 33.3 points" in worse.gate.reasons[0]


def test_a_check_that_skips_edited_cases_loses_evidence(sandbox):
    unlabelled = edit(CASES, lambda case: {"id": case["id"], "input": case["input"]})
    main = run(good, checks=[right, short])
    assert run(bad, unlabelled, [right, short], baseline=main).gate.exit_code == 2


def test_edits_cannot_hide_a_drop_in_macro_f1(sandbox):
    cases = [case | {"expected": "ab"[case["input"] % 2]} for case in CASES]
    options = {"checks": [classification(name="kind")], "gate": {"metrics": ["kind.macro_f1"]}}
    main = run(lambda n: "ab"[n % 2], cases, **options)
    worse = run(lambda n: "ab"[bad(n) % 2], edit(cases, reworded), baseline=main, **options)
    assert worse.gate.exit_code == 2


def test_an_outage_in_the_baseline_cannot_hide_a_drop(sandbox):
    main = run(lambda n: n if n >= BROKEN else 1 / 0)
    worse = run(bad, baseline=main)
    assert worse.gate.exit_code == 2 and "errored on 45 cases" in worse.gate.reasons[0]
    assert run(good, baseline=main).gate.exit_code == 0


def test_latest_holds_a_clear_gain_from_an_uncommitted_edit(sandbox):
    def prompted(number):
        return number if number < int((sandbox.root / "prompt.txt").read_text()) else None

    sandbox.write("prompt.txt", "90")
    sandbox.commit()
    for reach, code in [(90, 1), (150, 0), (105, 1)]:
        sandbox.write("prompt.txt", str(reach))
        assert run(prompted, gate={"baseline": "latest"}).gate.exit_code == code


def test_old_code_that_is_broken_here_cannot_clear_a_drop_with_extra_trials(project):
    project.cases(numbered(10))
    project.write("app.py", "import shutil\nanswer = lambda n: n if shutil.which('tool') else None")
    project.commit()
    tool = Sandbox(project.root.with_name("bin")).write("tool", "")
    tool.chmod(0o755)
    project.env["PATH"] += f"{os.pathsep}{tool.parent}"
    project.run()
    tool.unlink()
    project.git("checkout", "-qb", "branch")
    project.write("app.py", "answer = lambda n: n if n >= 2 else None\n")
    report = project.run("--baseline", "main", "--run-baseline", exit=2)
    assert any("far worse in its extra trials" in warning for warning in report["warnings"])


@pytest.mark.parametrize("edits_the_check", [True, False])
def test_the_baseline_is_not_scored_on_files_that_a_later_run_wrote(sandbox, edits_the_check):
    def generate(system):
        for case in CASES:
            sandbox.write(f"pages/{case['input']}.txt", str(system(case["input"])))

    def page(number):
        return {"path": f"pages/{number}.txt"}

    def holds(output, expected):
        return Path(output["path"]).read_text() == str(expected)

    generate(good)
    main = run(page, checks=[holds])
    generate(bad)
    if edits_the_check:

        def holds(output, expected):
            return Path(output["path"]).read_text().strip() == str(expected)

    assert run(page, checks=[holds], baseline=main).gate.verdict == "regressed"


@pytest.mark.parametrize("edits_the_check", [True, False])
def test_a_damaged_file_that_a_check_reads_does_not_lower_the_baseline(sandbox, edits_the_check):
    def index(system):
        sandbox.write("index.txt", " ".join(str(system(case["input"])) for case in CASES))

    def finds_the_document(output, expected):
        return Path("index.txt").read_text().split()[output] == str(expected)

    index(good)
    main = run(good, checks=[finds_the_document])
    index(bad)
    if edits_the_check:

        def finds_the_document(output, expected):
            return int(Path("index.txt").read_text().split()[output]) == expected

    assert run(good, checks=[finds_the_document], baseline=main).gate.verdict == "regressed"
