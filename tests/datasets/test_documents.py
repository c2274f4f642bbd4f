import pytest

from assay import Dataset
from assay.core.errors import DatasetError


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("d.json", '[{"input": "a"}, {"input": "b"}]'),
        ("d.JSON", '\ufeff{"name": "x", "cases": [{"input": "a"},\r\n {"input": "b"}]}'),
        ("d.json", '{"input": "a"}\n{"input": "b"}\n'),
        ("d.yaml", "- input: a\n- input: b  # a remark\n"),
        ("d.yml", "name: x\ncases:\n  - input: a\n  - {input: b}\n"),
        ("d.yaml", "---\ninput: a\n---\ninput: b\n---\n"),
    ],
)
def test_each_shape_gives_the_same_cases(write, name, text):
    assert list(Dataset(write(name, text))) == list(Dataset([{"input": "a"}, {"input": "b"}]))


def test_yaml_has_only_the_types_of_json(write):
    values = "no, 007, 19:00, 2024-02-01, .nan, '7', !!str 8, 7, 1.5, true, null"
    text = f"- input: [{values}]\n  expected:\n"
    [row] = Dataset(write("d.yaml", text)).all_rows()
    assert row["input"] == [
        "no",
        "007",
        "19:00",
        "2024-02-01",
        ".nan",
        "7",
        "8",
        7,
        1.5,
        True,
        None,
    ]
    assert "expected" not in row


def test_yaml_anchors_and_merges(write):
    text = "base: &b {split: smoke, input: x}\ncases:\n- <<: *b\n  input: a\n"
    [case] = Dataset(write("d.yaml", text))
    assert (case.input, case.split) == ("a", "smoke")


ALIASES = "a0: &a0 [x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(12)
)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("d.json", '[\n{"input": 1},\n{"inputs": 2}\n]', "line 3: there is 'inputs'"),
        ("d.json", '[\n{"input": 1},\n]', "line 2: .*Remove the comma"),
        ("d.json", '[\n{"input": NaN}]', "line 2: NaN"),
        ("d.json", '[{"input": 1, "input": 2}]', "appears twice"),
        ("d.json", '{"input": ["a", "b"], "expected": [1, 2]}', "list of cases"),
        ("d.json", "7", "list of cases"),
        pytest.param("d.json", "[" * 100_000, "128 levels", id="deep json"),
        ("d.yaml", "- input: a\n- input: b\n  input: c\n", "line 3: .*appears twice"),
        ("d.yaml", "- input: a\n- input: Note: b\n", "line 2: not valid YAML"),
        ("d.yaml", "- input: é\n- input: Café order #123\n", "line 2: YAML drops '#123'"),
        ("d.yaml", "- input: white\n  expected: #fff\n", "line 2: YAML drops '#fff'"),
        ("d.yaml", "- input:a\n", "line 1: .*a space after"),
        ("d.json", '[["input", "expected"], ["a", "b"]]', "a table's header"),
        ("d.json", '{"columns": ["q", "a"], "data": [["a", "b"]]}', "records"),
        ("d.csv", "version https://git-lfs.github.com/spec/v1\nsize 12\n", "git lfs pull"),
        ("d.csv", "<!DOCTYPE html>\n<html>\n", "does not look like a column"),
        ("d.csv", "input\n<<<<<<< HEAD\na\n=======\n", "line 2: .*merge conflict"),
        ("d.csv", "input,expected,tags\n“Hi, you”,ho\n", "line 2: .*curly"),
        ("d.yaml", "- id: a\n  input:\n", "line 1: 'input' is blank"),
        ("d.yaml", "- input: !!python/name:os.getcwd ''\n", "tag"),
        ("d.yaml", "- &a {input: *a}\n", "no anchor"),
        ("d.yaml", "tests:\n- vars: {q: hi}\n  assert: []\n", "line 2: .*assertions"),
        ("d.yaml", b"- a\n- caf\xe9\n", "line 2: .*encoding"),
        pytest.param("d.yaml", "[" * 100_000, "128 levels", id="deep yaml"),
        pytest.param("d.yaml", ALIASES, "aliases", id="aliases"),
        ("d.txt", "hi", "Save it as one of"),
    ],
)
def test_a_bad_document_is_refused(write, name, text, message):
    with pytest.raises(DatasetError, match=message):
        len(Dataset(write(name, text)))
