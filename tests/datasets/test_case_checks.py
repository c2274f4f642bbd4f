"""Checks that are written in a case."""

import json
import subprocess

import pytest

from assay import Dataset, Eval, Gate, exact, graph, op, rescore
from assay.core.errors import ConfigError, DatasetError, UsageError
from assay.datasets import case_from_row
from assay.datasets.items import item_of_case, row_of_item
from assay.runner.loop import run_sync
from tests.datasets.test_exports import command
from tests.support.model_server import ModelServer, Say
from tests.support.projects import Sandbox

VERDICTS = [
    ({"contains": ["a", "B"]}, "a b", "pass"),
    ({"contains": "B", "case": True}, "a b", "fail"),
    ({"not_contains": "sorry"}, "Sorry!", "fail"),
    ({"not_contains": "sorry"}, "Yes", "pass"),
    ({"not_contains": ["sorry", "cannot"]}, "I cannot", "fail"),
    ({"not_contains": "sorry"}, None, "fail"),
    ({"not_contains": "sorry", "field": "reply"}, {"other": "Yes"}, "fail"),
    ({"not_contains": "sorry", "field": "reply"}, '{"reply": "Yes"}', "pass"),
    ({"exact": "Paris", "field": "city"}, {"city": "Paris"}, "pass"),
    ({"not_exact": ""}, "", "fail"),
    ("exact", "the expected", "pass"),
    ({"regex": r"\d{3}"}, "no 12", "fail"),
    ({"fuzzy": "colour", "threshold": 0.7}, "color", "pass"),
    ({"numeric": 3.14, "tolerance": 0.01}, "About 3.141", "pass"),
    ({"not_numeric": "no number"}, "7", "error"),
    ({"math_equal": "1/2"}, r"\boxed{0.5}", "pass"),
    ({"not_contains": "sorry"}, "<think>sorry</think>Yes", "pass"),
    ({"not_contains": "sorry"}, "<think>Cut off before any answer", "fail"),
    ({"json_match": {"a": 1}}, '{"a": 1, "b": 2}', "pass"),
    ({"json_schema": {"type": "object"}}, "text", "fail"),
    ({"recall_at_k": ["d1"], "k": 1}, ["d2", "d1"], "fail"),
    ({"budget": {"ms": 60_000}}, "quick", "pass"),
    ({"not_tool_calls": ["refund"]}, "no trace", "error"),
]


def same(input):
    return input


def statuses(run):
    return {trial.case: trial.status for trial in run.trials()}


def test_each_check_gives_its_verdict_with_no_other_evaluator():
    rows = [
        {"id": n, "input": output, "expected": "the expected", "checks": [check]}
        for n, (check, output, _) in enumerate(VERDICTS)
    ]
    found = statuses(Eval("e", same, [*rows, {"id": "none", "input": 1}]).run_sync())
    assert found == {str(n): status for n, (*_, status) in enumerate(VERDICTS)} | {"none": "error"}


def test_checks_of_the_trace():
    @op
    def look_up(text):
        return text

    @graph
    def agent(text):
        return look_up(text)

    checks = {"ops": ["look_up"], "not_ops": ["refund", "look_up"]}
    rows = [{"id": name, "input": "x", "checks": [{name: steps}]} for name, steps in checks.items()]
    assert statuses(Eval("e", agent, rows).run_sync()) == {"ops": "pass", "not_ops": "fail"}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("d.jsonl", '{"input": "Sorry", "checks": [{"contains": "s"}, {"not_contains": "sorry"}]}'),
        ("d.yaml", "- input: Sorry\n  checks:\n    - contains: s\n    - not_contains: sorry\n"),
        ("d.yaml", "- input: Sorry\n  checks:\n    contains: s\n    not_contains: sorry\n"),
        ("d.csv", 'Input,Checks\nSorry,"Contains: s\nnot_contains: ""sorry"""\n'),
        ("d.tsv", 'input\tchecks\nSorry\t[{"contains": "s"}, {"not_contains": "sorry"}]\n'),
    ],
)
def test_every_format_holds_them(write, name, text):
    [case] = Dataset(write(name, text))
    assert case.checks == [{"contains": "s"}, {"not_contains": "sorry"}]
    assert case_from_row(row_of_item(item_of_case(case))) == case
    [trial] = Eval("e", same, name, [lambda output: True]).run_sync().trials()
    assert (trial.status, trial.checks["checks"].reason) == (
        "fail",
        'not_contains: "sorry" matches "Sorry"',
    )


@pytest.mark.parametrize(
    ("check", "cause"),
    [
        ({"not_contain": "x"}, "Did you mean 'not_contains'"),
        ({"python": "print(1)"}, "no check 'python'"),
        ({"contains": "x", "feild": "a"}, "Did you mean 'field'"),
        ({"contains": "x", "regex": "y"}, "Give each its own"),
        ({"not_contains": []}, "no value"),
        ({"contains": None}, "no value"),
        ("contains", "no 'expected'"),
        ({"regex": "("}, "not a regular expression"),
        ({"json_schema": "schema.json"}, "takes an object"),
        ({"not_budget": {"ms": 1}}, "no check 'not_budget'"),
    ],
)
def test_a_check_that_cannot_run_is_refused_with_its_line_before_any_call(write, check, cause):
    write("d.jsonl", '{"input": 0}\n' + json.dumps({"input": 1, "checks": [check]}))
    calls = []
    with pytest.raises(DatasetError, match=r"d\.jsonl, line 2: ") as refusal:
        Eval("e", calls.append, "d.jsonl", [exact()]).run_sync()
    assert cause in str(refusal.value)
    assert not calls
    assert cause in command("dataset", "validate", "d.jsonl", exit=1)


def test_checks_that_appear_after_the_eval_was_loaded_are_never_ignored(write):
    write("d.jsonl", '{"input": 1, "expected": 1, "\\u0063hecks": [{"contains": "x"}]}')
    with pytest.raises(UsageError, match="checks"):
        Eval("e", same, "d.jsonl", [exact()]).run_sync()


def test_they_are_in_the_hash_only_where_there_are_some():
    def hashed(**fields):
        return case_from_row({"input": "q", "expected": "a"} | fields).case_hash

    assert hashed() == hashed(checks=[]) == hashed(checks=None) == "e2c7ebd1e7371a43"
    assert len({hashed(), hashed(checks=["exact"]), hashed(checks=["not_exact"])}) == 3


@pytest.mark.parametrize(
    ("new_checks", "worse", "verdict"),
    [
        ([{"contains": "yes"}, {"not_contains": "harmless"}], True, "regressed"),
        ([{"not_contains": "no"}], True, "regressed"),
        ([{"contains": "yes"}, {"contains": "stricter"}], False, "pass"),
    ],
)
@pytest.mark.parametrize("baseline", ["latest", "by id"])
def test_editing_them_neither_hides_a_drop_nor_makes_one(new_checks, worse, verdict, baseline):
    def cases(edited):
        checks = [edited] * 180 + [[{"contains": "yes"}]] * 120
        return [{"id": n, "input": n, "checks": each} for n, each in enumerate(checks)]

    first = Eval("e", lambda n: "yes", cases([{"contains": "yes"}])).run_sync()
    gate = Gate(baseline="latest" if baseline == "latest" else first.run_id, tolerance=0.05)
    changed = Eval(
        "e", lambda n: "no" if worse and n < 120 else "yes", cases(new_checks), gate=gate
    )
    run = changed.run_sync()
    assert (run.gate.verdict, run.experiment.comparison.cases) == (verdict, 300)


def test_removing_them_hides_no_drop_in_another_check():
    rows = [{"id": n, "input": n, "expected": "yes"} for n in range(100)]
    checked = [row | {"checks": ["contains"]} for row in rows[:40]] + rows[40:]
    Eval("e", lambda n: "yes", checked, [exact()]).run_sync()
    gate = Gate(baseline="latest", tolerance=0.05)
    worse = Eval("e", lambda n: "no" if n < 40 else "yes", rows, [exact()], gate=gate).run_sync()
    assert worse.gate.verdict == "regressed"
    assert any("checks of 40 cases" in warning for warning in worse.warnings)


def test_a_rescore_runs_them():
    rows = [{"id": "a", "input": "x", "expected": "x", "checks": [{"contains": "y"}]}]
    run = Eval("e", same, rows).run_sync()
    rows[0]["checks"] = [{"contains": "x"}]
    [edited] = run_sync(rescore(run, eval=Eval("e", same, rows))).trials()
    assert edited.status == "pass"
    [trial] = run_sync(rescore(run, [exact()])).trials()
    assert {name: verdict.status for name, verdict in trial.checks.items()} == {
        "exact": "pass",
        "checks": "fail",
    }


def test_they_count_in_pytest_on_workers_and_at_the_merge_base(tmp_path):
    box = Sandbox(tmp_path)
    box.write("app.py", "def answer(text):\n    return text\n")
    box.write("evals.py", 'from assay import Eval\ne = Eval("e", "app:answer", "dataset:cases")')
    box.write(".gitignore", ".assay\nout\n")
    box.cases([{"id": n, "input": f"Yes {n}", "checks": ["not_contains: no"]} for n in range(20)])
    box.commit()
    box.git("checkout", "-q", "-b", "change")
    box.edit("app.py", "return text", "return 'No'")
    compared = ["--baseline", "main", "--run-baseline", "--tolerance", "0.1", "--dask", "local"]
    assert box.run(*compared, exit=1)["comparison"]["metrics"]["checks"]["diff"] == -1
    box.write(
        "test_it.py",
        """
        import pytest
        from assay.pytest_plugin import cases

        @pytest.mark.parametrize("case", cases("dataset:cases", sample=1))
        def test_it(run_case, case):
            run_case.sync("app:answer", case)
        """,
    )
    pytest_run = [
        *box.interpreter(),
        "-m",
        "pytest",
        "-q",
        "-p",
        "assay.pytest_plugin",
        "test_it.py",
    ]
    done = subprocess.run(pytest_run, cwd=box.root, env=box.env, capture_output=True, text=True)
    assert done.returncode == 1
    assert "checks failed: not_contains" in done.stdout


def test_a_rubric_needs_the_projects_judge():
    with pytest.raises(ConfigError, match=r"\[llm\.judge\]"):
        Eval("e", same, [{"input": "x", "checks": [{"rubric": "It is kind."}]}]).run_sync()


def test_rubrics_go_to_the_projects_judge(write):
    def reply(seen):
        asked = json.dumps(seen.body)
        if "Broken" in asked:
            return Say("no verdict")
        kind = "Be kind" in asked
        return Say(json.dumps({"reason": "because", "score": float(kind), "passed": kind}))

    write("notes.md", "Be kind")
    checks = {
        "met": [{"rubric": "Be kind"}, {"not_rubric": "Be rude"}],
        "unmet": [{"rubric": "Be kind"}, {"rubric": "Be rude"}],
        "no file": [{"rubric": "notes.md"}],
        "broken": [{"not_rubric": "Broken"}],
        "unjudged": [{"contains": "x"}],
    }
    rows = [{"id": id, "input": "x", "checks": each} for id, each in checks.items()]
    with ModelServer(reply) as server:
        write("assay.toml", server.table("judge"))
        run = Eval("e", same, rows).run_sync()
    assert statuses(run) == dict(
        zip(checks, ["pass", "fail", "fail", "error", "pass"], strict=True)
    )


def test_a_pattern_that_never_ends_is_an_error():
    rows = [{"id": "a", "input": "a" * 60 + "b", "checks": [{"not_regex": "(a+)+$"}]}]
    assert statuses(Eval("e", same, rows, evaluator_timeout=0.2).run_sync()) == {"a": "error"}


PROMPTFOO = """
prompts: ["Tell me about {{city}}"]
defaultTest:
  assert:
    - {type: not-icontains, value: sorry}
tests:
  - description: Capital
    vars: {city: Paris}
    assert:
      - {type: contains, value: "{{city}}"}
      - {type: contains-any, value: [Seine, a.b]}
      - {type: latency, threshold: 900}
      - {type: javascript, value: output.length > 3}
      - {type: contains, value: x, transform: output.trim()}
      - {type: similar, value: France}
"""


def test_import_carries_assertions_over_and_names_the_rest(write):
    write("config.yaml", PROMPTFOO)
    assert "assay dataset import" in command("dataset", "validate", "config.yaml", exit=1)
    said = command("dataset", "import", "config.yaml")
    [case] = Dataset("dataset:config")
    assert (case.input, case.note) == ({"city": "Paris"}, "Capital")
    assert case.checks == [
        {"not_contains": "sorry"},
        {"contains": "Paris", "case": True},
        {"regex": r"Seine|a\.b"},
        {"budget": {"ms": 900}},
    ]
    assert said.count("line 7: not carried over") == len(case.extra["not_imported"]) == 3
    assert all(word in said for word in ("javascript", "transform", "similar"))


@pytest.mark.parametrize(
    ("cell", "passing", "failing"),
    [
        ("Paris", "Paris", "paris"),
        ("https://a.example", "https://a.example", "a"),
        ("contains: {{topic}}", "On tea", "On Tea"),
        ("icontains-all: a, b", "B A", "a"),
        ("not-contains-all: a, b", "a", "b\na"),
        ("not-icontains-any: a, b", "c", "B"),
        ("starts-with: Yes", "Yes.", "Oh Yes"),
        ("is-json", '{"a": 1}', "text"),
        ("not-equals: 4", "5", "4"),
    ],
)
def test_an_imported_cell_means_what_it_meant(write, cell, passing, failing):
    write("t.csv", f'topic,__expected1,__expected2,__metadata:k[]\ntea,"{cell}",,"a,b\\,c"\n')
    assert "not carried" not in command("dataset", "import", "t.csv")
    [case] = Dataset("dataset:t")
    assert (case.input, case.extra) == ({"topic": "tea"}, {"metadata": {"k": ["a", "b,c"]}})
    outputs = {"pass": passing, "fail": failing}
    rows = [{"id": id, "input": text, "checks": case.checks} for id, text in outputs.items()]
    assert statuses(Eval("e", same, rows).run_sync()) == {"pass": "pass", "fail": "fail"}


def test_import_does_not_hand_over_a_variable_that_is_the_answer(write):
    write("t.csv", "question,answer,__expected\nQ,A,contains: {{answer}}\n")
    assert "--input question --expected answer" in command("dataset", "import", "t.csv", exit=2)
    command("dataset", "import", "t.csv", "--input", "question", "--expected", "answer")
    [case] = Dataset("dataset:t")
    assert (case.input, case.checks) == ("Q", [{"contains": "A", "case": True}])
