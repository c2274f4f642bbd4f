"""A credential reaches no file and no output, wherever it turns up."""

from tests.support.model_server import ModelServer, failure
from tests.support.projects import numbered

KEY = "k9Zr-plain-looking-credential"


def assert_nowhere(sandbox, *secrets):
    files = [path for path in sandbox.root.rglob("*") if path.is_file()]
    texts = [sandbox.printed.encode(), *(path.read_bytes() for path in files)]
    assert len(files) > 8
    for secret in secrets:
        assert not any(secret.encode() in text for text in texts)


def test_a_key_from_the_environment_is_masked_in_errors_outputs_reasons_and_traces(sandbox):
    sandbox.env |= {"VENDOR_API_KEY": KEY, "UNMARKED": "sk-abc123def456ghi789"}
    sandbox.cases(numbered(4))
    sandbox.write(
        "evals.py",
        """
        import os
        from assay import Eval, exact, op

        @op
        def call(number, key):
            if number == 0:
                raise RuntimeError(f"rejected {key} and {os.environ['UNMARKED']}")
            return {"debug": "x" * (150 + 10 * number) + key}

        def tells(output):
            return {"passed": False, "reason": output["debug"]}

        def answer(number):
            return call(number, os.environ["VENDOR_API_KEY"])

        e = Eval("e", answer, "dataset:cases", [exact(), tells])
        """,
    )
    report = sandbox.run("--report", "md,json,junit", exit=3)
    assert "rejected [redacted] and [redacted]" in report["items"][0]["error"]
    assert_nowhere(sandbox, KEY, KEY[:8], "sk-abc123def456ghi789")


def test_a_configured_key_is_masked_in_a_providers_refusal(sandbox):
    sandbox.env["SOMETHING"] = KEY
    sandbox.cases(numbered(2))
    sandbox.write(
        "evals.py",
        'from assay import *\ne = Eval("e", llm("llm:app"), "dataset:cases", [exact()])',
    )
    with ModelServer(failure(401, f"Incorrect API key: {KEY}")) as server:
        sandbox.write("assay.toml", server.table("app", api_key="${SOMETHING}"))
        assert "401" in sandbox.run(exit=3)["items"][0]["error"]
    assert_nowhere(sandbox, KEY)


def test_ordinary_words_in_such_variables_stay_in_outputs(sandbox):
    sandbox.env |= {"SORT_KEY": "created_at", "DB_PASSWORD": "password"}
    text = "reset your password; sorted by created_at"
    sandbox.cases([{"input": text, "expected": text}])
    sandbox.write("evals.py", 'from assay import *\ne = Eval("e", str, "dataset:cases", [exact()])')
    assert sandbox.run()["items"][0]["output"] == text


def test_a_key_that_the_applications_code_holds_is_masked(sandbox):
    sandbox.cases(numbered(2))
    sandbox.env["ELSEWHERE"] = KEY
    sandbox.write(
        "app.py",
        """
        import os
        API_KEY = os.environ.pop("ELSEWHERE")
        def answer(number):
            raise PermissionError(f"bad key {API_KEY}")
        """,
    )
    sandbox.write(
        "evals.py", 'from assay import *\ne = Eval("e", "app:answer", "dataset:cases", [exact()])'
    )
    assert "bad key [redacted]" in sandbox.run(exit=3)["items"][0]["error"]
    assert_nowhere(sandbox, KEY)


def test_a_key_that_is_loaded_during_the_run_is_masked(sandbox):
    sandbox.cases(numbered(2))
    sandbox.env["ELSEWHERE"] = KEY
    sandbox.write(
        "evals.py",
        """
        import os
        from assay import Eval, exact

        def answer(number):
            os.environ["VENDOR_API_KEY"] = key = os.environ["ELSEWHERE"]
            assert number, f"bad key {key}"
            return "x" * 190 + key

        e = Eval("e", answer, "dataset:cases", [exact()])
        """,
    )
    assert "bad key [redacted]" in sandbox.run(exit=1)["items"][0]["error"]
    assert_nowhere(sandbox, KEY[:8])


def test_a_key_in_a_settings_object_is_masked_and_a_special_token_is_not(sandbox):
    sandbox.cases(numbered(2))
    sandbox.env["ELSEWHERE"] = KEY
    sandbox.write(
        "app.py",
        """
        import os, types
        END_TOKEN = "<|endoftext|>"
        settings = types.SimpleNamespace(api_key=os.environ.pop("ELSEWHERE"))
        def answer(number):
            raise PermissionError(f"bad key {settings.api_key} {END_TOKEN}")
        """,
    )
    sandbox.write(
        "evals.py", 'from assay import *\ne = Eval("e", "app:answer", "dataset:cases", [exact()])'
    )
    assert "bad key [redacted] <|endoftext|>" in sandbox.run(exit=3)["items"][0]["error"]
    assert_nowhere(sandbox, KEY)
