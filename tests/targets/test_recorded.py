import pytest

from assay import AssayError, Eval, exact, recorded

pytestmark = pytest.mark.usefixtures("sandbox")
CASES = [{"id": 1, "input": "a", "expected": "A"}, {"id": "two", "input": "b", "expected": "B"}]


def statuses(target, repeats=1):
    run = Eval("e", target, CASES, [exact()], repeats=repeats).run_sync()
    return {key: trial.status for key, trial in run.verdicts.items()}


def test_outputs_come_from_a_mapping_and_a_missing_one_errors():
    assert statuses(recorded({1: "A"})) == {"1": "pass", "two": "error"}


def test_outputs_come_from_a_field_of_a_file_however_it_was_saved(sandbox):
    text = '{"key": "two", "v1": {"text": "B"}}\r\n\r\n{"key": 1, "v1": {"text": "no"}}'
    (sandbox.root / "old.jsonl").write_bytes(text.encode("utf-8-sig"))
    assert statuses(recorded("old.jsonl", "v1.text", id="key")) == {"1": "fail", "two": "pass"}


def test_rows_of_one_case_are_its_repeats_and_none_is_used_twice():
    rows = [{"id": 1, "n": 2, "output": "no"}, {"id": 1, "n": 1, "output": "A"}]
    rows += [{"id": "two", "n": 1, "output": "B"}]
    found = statuses(recorded(iter(rows), repeat="n"), repeats=2)
    assert found == {"1#0": "pass", "1#1": "fail", "two#0": "pass", "two#1": "error"}


@pytest.mark.parametrize(
    ("text", "message"),
    [('{"id": 1, "output": 1}\n{"id":', "old.jsonl, line 2"), ('{"id": 1, "reply": 1}', "output=")],
)
def test_a_bad_file_is_refused_with_its_line(sandbox, text, message):
    sandbox.write("old.jsonl", text)
    with pytest.raises(AssayError, match=message):
        statuses(recorded("old.jsonl"))


def test_outputs_come_from_a_spreadsheet(sandbox):
    text = "id;try;Output\r\n1;2;no\r\n1;1;A\r\ntwo;1;B\r\ntwo;2;B\r\n"
    (sandbox.root / "old.csv").write_bytes(text.encode("utf-16"))
    found = statuses(recorded("old.csv", repeat="try"), repeats=2)
    assert found == {"1#0": "pass", "1#1": "fail", "two#0": "pass", "two#1": "pass"}
