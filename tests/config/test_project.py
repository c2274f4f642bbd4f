import pytest

from assay.config import load_project
from assay.core.errors import ConfigError

CLEAN = 'evals = ["checks"]\n\n[llm.judge]\nmodel = "café"\napi_key = "${JUDGE_KEY}"\n'


def load(folder, content, name="assay.toml"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_project(folder)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_ways_of_saving_give_the_same_settings(tmp_path, monkeypatch, encoding, ending):
    monkeypatch.setenv("JUDGE_KEY", "k")
    project = load(tmp_path, CLEAN.replace("\n", ending).encode(encoding))
    assert project.settings.evals == ["checks"]
    assert project.table("llm", "judge") == {"model": "café", "api_key": "k"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('# notes\n\neval = [\n"a",\n]\n', "line 3: .*Did you mean 'evals'"),
        ('evals = [\n"a",\n]\n[LLM.judge]\n', "line 4: .*Did you mean 'llm'"),
        ("\nevals = 3\n", "line 2: 'evals' takes a list"),
        ('[llm]\nmodel = "m"\n', r"line 1: .*\[llm\.judge\]"),
        ('[llm.a]\nmodel = "m"\nscores = "x"\n', "line 3: .*above every table"),
        ("\nscores = \u201cx\u201d\n", "line 2: .*straight quotes"),
        ("[llm.a]\napi_key = ${KEY}\n", "line 2: .*in quotes"),
        ("[llm.a]\nmodel: m\n", "line 2: .*key = value"),
        ("[llm.a]\ncache = False\n", "line 2: .*lower case"),
        ('scores = "a"\nscores = "b"\n', "line 2: .*keep one"),
        ('[score_store.a]\npath = "C:\\Users\\me"\n', "line 2: .*single quotes"),
        ('[score_store.a]\npath = "data\\new.db"\n', "line 2: .*single quotes"),
        (CLEAN.encode("cp1252"), "line 4: .*UTF-8"),
    ],
)
def test_a_mistake_is_named_with_its_line(tmp_path, content, message):
    with pytest.raises(ConfigError, match=message):
        load(tmp_path, content)


def test_a_syntax_error_does_not_show_the_value(tmp_path):
    with pytest.raises(ConfigError) as raised:
        load(tmp_path, "[llm.a]\napi_key = hunter2hunter2\n")
    assert "hunter2" not in str(raised.value)


def test_a_file_with_a_hidden_ending_is_not_passed_over(tmp_path):
    with pytest.raises(ConfigError, match=r"Rename it to assay\.toml"):
        load(tmp_path, CLEAN, "assay.toml.txt")


def test_an_unset_variable_and_an_unknown_table_are_named(tmp_path, monkeypatch):
    monkeypatch.delenv("JUDGE_KEY", raising=False)
    project = load(tmp_path, CLEAN)
    with pytest.raises(ConfigError, match="JUDGE_KEY"):
        project.table("llm", "judge")
    with pytest.raises(ConfigError, match="Did you mean 'judge'"):
        project.table("llm", "jugde")
