import json
import shutil
from functools import partial
from pathlib import Path

import pytest

from assay import Dataset
from tests.support.projects import Sandbox

EXAMPLE = Path(__file__).parents[2] / "examples" / "support_bot"
EVALS = """
from assay import Dataset, Eval, exact
faq = Dataset("sheet.csv", id="N", input="Question", expected="Answer", cluster="Topic")
shout = Eval("shout", graph=str.upper, dataset=faq, evaluators=[exact()])
"""


@pytest.fixture
def box(tmp_path):
    return Sandbox(tmp_path)


@pytest.fixture
def project(write):
    write("evals.py", EVALS)
    write("sheet.csv", "N,Question,Answer,Topic\n1,hi,HI,a\n2,ho,no,a\n3,hu,HU,b\n")


def test_validate_lists_every_problem_with_its_line(box, write):
    lines = ['{"id": "a", "input": 1}', "oops", "", '{"id": "a", "input": 2}', '{"inputs": 1}', "1"]
    write("datasets/d.jsonl", "\n".join(lines))
    result = json.loads(box.assay("dataset", "validate", "d", "--json", exit=1))
    assert [problem["line"] for problem in result["problems"]] == [2, 4, 5]
    assert [warning["line"] for warning in result["warnings"]] == [6]
    assert "2 valid cases, 3 problems" in box.assay(
        "dataset", "validate", "datasets/d.jsonl", exit=1
    )


def test_validate_fails_an_empty_file_and_an_unknown_name(box, write):
    write("datasets/replies.jsonl", "")
    assert "no cases" in box.assay("dataset", "validate", "replies", exit=1)
    assert "Did you mean 'replies'" in box.assay("dataset", "validate", "replys", exit=2)


def test_an_evals_name_brings_its_mapping(box, project):
    result = json.loads(box.assay("dataset", "stats", "shout", "--json"))
    assert (result["cases"], result["with_expected"]) == (3, 3)
    assert result["clusters"] == {"a": 2, "b": 1}


def test_case_text_cannot_drive_the_terminal(box, write):
    write("d.jsonl", '{"input": 1, "tags": ["\\u001b[2Jx"]}\n')
    assert r"\x1b[2Jx" in box.assay("dataset", "stats", "d.jsonl")


def test_import_writes_the_same_cases_once(box, project):
    mapping = ["--id", "N", "--input", "Question", "--expected", "Answer"]
    assert "leak" in box.assay("dataset", "import", "sheet.csv", exit=2)
    assert not Path("datasets/sheet.jsonl").exists()
    box.assay("dataset", "import", "sheet.csv", *mapping)
    original = Dataset("sheet.csv", id="N", input="Question", expected="Answer")
    assert list(Dataset("dataset:sheet")) == list(original)
    assert "--force" in box.assay("dataset", "import", "sheet.csv", *mapping, exit=2)


def test_diff_against_a_commit(box, write):
    rows = [{"id": id, "input": id, "expected": 1} for id in "abcd"]
    write("datasets/d.jsonl", "\n".join(map(json.dumps, rows)))
    box.commit()
    dataset = Dataset(write("datasets/d.jsonl", "\n".join(map(json.dumps, rows[:0:-1]))))
    dataset.update("b", {"expected": True, "tags": ["x"]})
    dataset.archive("c")
    dataset.add({"id": "e", "input": "e"})
    assert box.assay("dataset", "diff", "d", "--against", "main").splitlines() == [
        "datasets/d.jsonl against main: 1 added, 1 removed, 1 archived, 1 changed, 1 unchanged",
        "  added     e",
        "  removed   a",
        "  archived  c",
        "  changed   b (expected, tags)",
    ]
    write("new.csv", "input\nhi\n")
    assert "1 added" in box.assay("dataset", "diff", "new.csv")
    assert "no commit 'nope'" in box.assay("dataset", "diff", "d", "--against", "nope", exit=2)


def test_a_trial_is_saved_as_a_case(box, project):
    box.assay("run", "shout", exit=1)
    [record] = [path.parent for path in Path(".assay/runs/evals/shout").glob("*/run.json")]
    save = ["dataset", "save-trial", record.name, "2", "--to", "kept"]
    box.assay(*save, "--accept-output", "--tag", "seen")
    assert Dataset("dataset:kept").all_rows() == [
        {
            "id": "2",
            "input": "ho",
            "expected": "HO",
            "tags": ["seen"],
            "cluster": "a",
            "from": {"run": record.name, "case": "2", "repeat": 0},
        }
    ]
    assert "already" in box.assay(*save, exit=2)
    assert "no repeat 3" in box.assay(*save, "--repeat", "3", exit=2)
    box.assay(*save, "--id", "again", "--expected-json", "null")
    assert Dataset("dataset:kept").all_rows()[1]["expected"] is None


def test_the_example_passes_until_it_stops_fixing_typos(box, tmp_path):
    litter = shutil.ignore_patterns(".assay", "__pycache__")
    shutil.copytree(EXAMPLE, tmp_path, dirs_exist_ok=True, ignore=litter)

    run = partial(box.run, name="replies")
    assert "406 valid cases, no problems" in box.assay("dataset", "validate", "replies")
    assert run()["summary"]["passed"] == 371
    again = run("--baseline", "latest")
    assert (again["gate"]["verdict"], again["comparison"]["cases"]) == ("pass", 406)
    box.edit("bot.py", "FIX_TYPOS = True", "FIX_TYPOS = False")
    assert run("--baseline", "latest", exit=1)["gate"]["verdict"] == "regressed"


@pytest.mark.parametrize(
    ("one", "other", "warning"),
    [
        ("Billing", "billing ", "expected value 'billing ' is also spelt 'Billing'"),
        ("late_fee", "Late fee", "expected value 'Late fee' is also spelt 'late_fee'"),
        ({"queue": "A"}, {"queue": "a"}, "expected.queue value 'a' is also spelt 'A'"),
        (["a", "b"], ["B"], "expected value 'B' is also spelt 'b'"),
        ({"x": "A"}, {"y": "a"}, None),
        ("-5", "5", None),
    ],
)
def test_validate_finds_an_expected_label_that_is_spelt_two_ways(box, one, other, warning):
    box.cases([{"input": 1, "expected": one}, {"input": 2, "expected": other}])
    printed = box.assay("dataset", "validate", "cases")
    assert warning in printed if warning else "warning" not in printed


def test_one_column_can_be_both_the_expected_value_and_a_tag(sandbox):
    sandbox.write("tickets.csv", "Text,Queue\nhacked,security\n")
    [case] = Dataset("tickets.csv", input="Text", expected="Queue", tags="Queue")
    assert (case.expected, case.tags) == ("security", ("security",))
