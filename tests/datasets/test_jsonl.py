import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from msgspec import UNSET

from assay import Dataset
from assay.core.errors import DatasetError
from assay.datasets import case_from_row
from assay.datasets.jsonl import MAX_LINE

CLEAN = '{"id": "a", "input": "café", "expected": 0}\n{"id": 7, "input": "x\u2028y"}\n'
ROWS = [{"id": "a", "input": "café", "expected": 0}, {"id": "7", "input": "x\u2028y"}]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.rstrip("\n"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\n" + CLEAN.replace("\n", " \n\t\n\n"),
        "\ufeff" + CLEAN.replace("\n{", "\n\ufeff{"),
        *(CLEAN.encode(codec) for codec in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32")),
    ],
)
def test_ways_of_saving_give_the_same_cases(write, content):
    assert Dataset(write("d.jsonl", content)).all_rows() == ROWS


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"inputs": "hi", "expected": "ho"}', "'inputs' but no 'input'"),
        ('{"Input": "hi"}', "'Input' but no 'input'"),
        ('{"imput": "hi"}', "'imput' but no 'input'"),
        ('{"question": "hi", "expected": "ho"}', "leak"),
        ('{"question": "hi", "groundTruth": "ho"}', "leak"),
        ('{"question": "hi", "trajectory": {}}', "leak"),
        ('{"input": "hi", "expected_output": "ho"}', 'expected="expected_output"'),
        ('{"input": "hi", "assert": [{"type": "is-json"}]}', "assay dataset import"),
        ('{"input": "hi", "check": ["exact"]}', "'check' but no 'checks'"),
        ('{"question": "hi", "checks": ["exact"]}', 'input="question"'),
        ('{"input": "hi", "expcted": "ho"}', "'expcted' but no 'expected'"),
        ('{"input": "hi", "tag": "critical"}', "'tag' but no 'tags'"),
        ('{"input": "hi", "ID": "b"}', "'ID' but no 'id'"),
        ('{"input": NaN}', "NaN is not JSON"),
        ('{"input": 1e999}', "not valid JSON"),
        ('{"input": 1, "input": 2}', "'input' appears twice"),
        ('{"input": {"a": 1, "a": "\\u003a"}}', "'a' appears twice"),
        ('{"input": "\\ud83d"}', "surrogate"),
        ('{"input": "hi",}', "Remove the comma"),
        ("{'input': 'hi'}", "double quotes"),
        ('{"input": True}', "true, false and null"),
        ('{"input": 1} {"input": 2}', "line of its own"),
        ('{"input":', "ends too soon"),
        ("```", "fence"),
        ('[{"input": 1}]', "array of cases"),
        ("null", "not a case"),
        ("{}", "empty"),
        ('{"id": 1.5, "input": 1}', "whole number"),
        ('{"id": true, "input": 1}', "whole number"),
        ('{"id": " ", "input": 1}', "whole number"),
        ('{"id": "a", "input": 1}', "duplicate id 'a', first used on line 1"),
        ('{"input": 1, "tags": {}}', "must be a list"),
        ('{"input": 1, "tags": [["a"]]}', "'tag' must be text"),
        ('{"input": 1, "status": "archive"}', "Did you mean 'archived'"),
        ('{"input": 1, "trajectory": {"tools": []}}', "not 'tools'"),
        ('{"input": 1, "trajectory": {"ops": "a"}}', "must look like"),
        pytest.param('{"input": ' + "[" * 128 + "]" * 128 + "}", "128 levels", id="deep"),
        pytest.param("[" * 200_000, "128 levels", id="very deep"),
    ],
)
def test_a_bad_line_is_named_with_its_cause(write, line, cause):
    path = write("d.jsonl", f'{{"id": "a", "input": 0}}\n{line}\n')
    with pytest.raises(DatasetError, match=r"^d\.jsonl, line 2: ") as raised:
        Dataset(path).all_rows()
    assert cause in str(raised.value)


def test_lines_are_counted_across_a_long_file(write):
    lines = [json.dumps({"id": n, "input": "x" * 50}) for n in range(5000)]
    lines[4321] = "oops"
    with pytest.raises(DatasetError, match="line 4322:"):
        Dataset(write("d.jsonl", "\n".join(lines))).all_rows()


def test_a_line_past_the_limit_is_refused(write):
    with pytest.raises(DatasetError, match=r"line 2: .*limit"):
        Dataset(write("d.jsonl", f'1\n"{"x" * MAX_LINE}"\n')).all_rows()


def test_another_encoding_must_be_named(write):
    path = write("d.jsonl", '1\n{"input": "café"}\n'.encode("cp1252"))
    with pytest.raises(DatasetError, match=r"line 2: .*encoding="):
        Dataset(path).all_rows()
    assert [case.input for case in Dataset(path, encoding="cp1252")] == [1, "café"]
    with pytest.raises(DatasetError, match="unknown encoding"):
        Dataset(path, encoding="nope").all_rows()


@pytest.mark.parametrize(("indent", "count"), [(None, 2), (2, 2), (None, 9000)])
def test_an_array_saved_as_jsonl_is_refused(write, indent, count):
    path = write("d.jsonl", json.dumps([{"question": "hi"}] * count, indent=indent))
    with pytest.raises(DatasetError, match=r"end in \.json\."):
        Dataset(path).all_rows()


def test_a_line_without_input_is_the_input(write):
    job = {"id": 4, "text": "hi", "status": "open", "tags": ["smoke"]}
    messages = [{"role": "user", "content": "hi"}]
    path = write("d.jsonl", "\n".join(map(json.dumps, [messages, job, "plain"])))
    cases = list(Dataset(path))
    assert [case.input for case in cases] == [messages, job, "plain"]
    assert (cases[1].id, cases[1].tags, cases[1].expected) == ("4", ("smoke",), UNSET)


def test_other_keys_stay_in_the_row():
    row = {"id": "a", "input": 1, "expected": None, "expected_intent": "x", "from": {"run": "r"}}
    assert case_from_row(row, "here").row() == row
    with pytest.raises(DatasetError, match=r"^here: there is 'inputs'"):
        case_from_row({"inputs": 1}, "here")


def test_ideal_is_the_expected_value():
    assert case_from_row({"input": "q", "ideal": ["a"]}).expected == ["a"]


def test_a_capitalised_critical_tag_is_still_critical():
    assert "critical" in case_from_row({"input": 1, "tags": [" Critical "]}).tags
    for tags in ("#critical", "[smoke, critical]"):
        assert "critical" in case_from_row({"input": 1, "tags": tags}).tags


def test_the_hash_covers_what_decides_the_result():
    def hashed(**fields):
        return case_from_row({"input": {"a": 1, "b": 2}} | fields).case_hash

    assert hashed() == hashed(input={"b": 2, "a": 1}, tags=["x"], note="n", id="i")
    others = [hashed(expected=value) for value in (None, 0, False, "", [])]
    assert len({hashed(), hashed(trajectory={"ops": []}), *others}) == 7


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text() | st.floats(-1e300, 1e300),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=6,
)


@settings(derandomize=True, max_examples=60, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.lists(json_values, min_size=1, max_size=4), st.booleans())
def test_any_json_value_survives_each_format(write, values, escaped):
    rows = [{"id": str(n), "input": value, "expected": value} for n, value in enumerate(values)]
    lines = "\n".join(json.dumps(row, ensure_ascii=escaped) for row in rows)
    assert Dataset(write("d.jsonl", lines)).all_rows() == rows
    assert Dataset(write("d.json", json.dumps(rows, indent=1))).all_rows() == rows
