"""A credential reaches no file and no output, wherever it turns up."""

import json
import subprocess
from base64 import b64decode
from dataclasses import dataclass
from random import Random
from string import ascii_letters, ascii_lowercase, digits, hexdigits
from urllib.parse import quote_plus

import pytest

from assay import Eval, op
from assay.core.credentials import credentials_in, looks_generated
from assay.core.jsonform import encode, to_json
from assay.core.masks import MASK, Mask
from assay.stores.record import Record
from tests.support.model_server import ModelServer, failure
from tests.support.projects import numbered

KEY = "k9Zr-plain-looking-credential"


def assert_nowhere(sandbox, *secrets):
    files = [path for path in sandbox.root.rglob("*") if path.is_file()]
    texts = [sandbox.printed.encode(), *(path.read_bytes() for path in files)]
    assert len(files) > 8
    for secret in secrets:
        assert not any(secret.encode() in text for text in texts)


@pytest.mark.new_interpreters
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


RANDOM = [
    "Zq8Lw3Vt7Xn1Rb5Kd9Hs",
    "9f3c1a7be04d46c2a85e7d10b3f6c9e4",
    "ghp_T4mW9zQ2xK7vB1nR8cJ5yL3dF6hS0gP",
]
AWKWARD = "wJ4lr/XUtn+FEMI7K&MDENG=bPx9R"


@pytest.mark.parametrize(
    ("name", "value", "secrets"),
    [
        ("PGPASSWORD", "Tr0ub4dor&3", ["Tr0ub4dor&3"]),
        ("GITHUB_PAT", RANDOM[2], [RANDOM[2]]),
        ("ANYTHING", RANDOM[1], [RANDOM[1]]),
        ("OPENAI_KEY_2", "x7Gh2kP9qz", ["x7Gh2kP9qz"]),
        ("SERVICE_API_KEYS", "alpha-key-1, beta-key-2", ["alpha-key-1", "beta-key-2"]),
        ("POOL", json.dumps(RANDOM), RANDOM),
        ("DATABASE_URL", "postgresql://app:p%40ss-w0rd@db/app", ["p@ss-w0rd", "p%40ss-w0rd"]),
        ("WEBHOOK", f"https://hooks.example.com/services/T1/{RANDOM[0]}", [RANDOM[0]]),
        ("CONNECTION", "Server=db;Password=Tr0ub4dor3;Pooling=true", ["Tr0ub4dor3"]),
        ("PARTITION_KEY", "customer_id2", []),
        ("CACHE_KEY", "user-profile-cache-v2", []),
        ("STOP_TOKEN", "END_OF_ANSWER", []),
        ("OBJECT_KEY", "reports/2024/summary.csv", []),
        ("SECRET_NAME", "prod/payments", []),
        ("LLM", "meta-llama/Llama-3.1-405B-Instruct-Turbo", []),
        ("CLUSTER", "MyCompanyProductionCluster", []),
        ("GITHUB_SHA", RANDOM[1] + "0a1b2c3d", []),
        ("ASSISTANT_ID", f"asst_{RANDOM[0]}", []),
        ("CREDENTIALS", f"/tmp/{RANDOM[0]}/key.json", []),
        ("AUTH_URL", "https://login.example.com/oauth2/authorize", []),
    ],
)
def test_what_counts_as_a_secret_in_the_environment(name, value, secrets):
    mask = Mask(credentials_in(name, value, under_any_name=True))
    assert [mask.apply(f"see {secret}.") for secret in secrets] == [f"see {MASK}."] * len(secrets)
    assert (mask.apply(value) == value) == (not secrets)


def test_random_keys_are_recognised_in_any_alphabet_and_encoding():
    random = Random(1)
    for alphabet in (hexdigits[:16], ascii_letters + digits, ascii_lowercase + digits):
        keys = ["".join(random.choices(alphabet, k=32)) for _ in range(500)]
        assert sum(map(looks_generated, keys)) >= 495
    for size in range(8, 60):
        key = "".join(random.choices(ascii_letters + digits + '/+=&"\\é', k=size))
        mask, around = Mask([key]), random.randbytes(size % 7)
        for form in (key, quote_plus(key), json.dumps(key)[1:-1], repr(key.encode())[2:-1]):
            assert mask.found_in(encode(f"<{form}>"))
            assert mask.apply(f"<{form}>") == f"<{MASK}>"
        recorded = to_json(around + key.encode() + around)
        assert mask.found_in(encode(recorded))
        assert b64decode(mask.apply(recorded)) == around + MASK.encode() + around


def test_a_key_is_masked_however_it_is_encoded_cut_or_printed(sandbox):
    sandbox.env |= {"VENDOR": AWKWARD, "VENDOR_SECRET": AWKWARD, "PARTITION_KEY": "customer_id2"}
    sandbox.cases(numbered(6))
    sandbox.write(
        "evals.py",
        """
        import asyncio, os, sys, urllib.parse
        from assay import Eval, command, exact

        async def fails():
            raise OSError(os.environ["VENDOR"])

        async def answer(number):
            key = os.environ["VENDOR"]
            asyncio.ensure_future(fails())
            await asyncio.sleep(0.01)
            print("using", key)
            if number == 0:
                await command(["sh", "-c", 'printf "$VENDOR%1985s" . >&2; exit 1'])(number)
            forms = [urllib.parse.quote_plus(key), key.encode(), {key: 1}, [b"a" + key.encode()]]
            return [*forms, "see customer_id2"][number - 1]

        e = Eval("e", answer, "dataset:cases", [exact()])
        """,
    )
    sandbox.printed = sandbox.start("run", "--report", "md,json,junit,html").communicate()[0]
    assert "OSError: [redacted]" in sandbox.printed
    assert_nowhere(sandbox, AWKWARD[-10:], quote_plus(AWKWARD), to_json(AWKWARD.encode())[:30])
    trials = sorted(Record(sandbox.records()[0]).trials(), key=lambda trial: trial.case)
    assert [trial.masked for trial in trials] == [False, True, True, True, True, False]
    assert (b64decode(trials[2].output), trials[5].output) == (MASK.encode(), "see customer_id2")


def test_credentials_among_a_steps_arguments_are_masked_after_checks_saw_them(sandbox):
    @dataclass
    class Client:
        api_key: str
        region: str = "eu-west-1"

    @op
    def query(url, headers, client, key):
        return f"refused {headers['Authorization']}"

    def answer(_):
        headers = {"Authorization": f"Bearer {RANDOM[0][::-1]}"}
        return query("postgresql://app:s3cr@db/app", headers, Client("vault-value-7"), "row-12345")

    def saw_them(trace):
        return trace.rows[0].inputs["client"]["api_key"] == "vault-value-7"

    [trial] = Eval("e", answer, numbered(1), [saw_them]).run_sync().trials()
    assert (trial.status, trial.masked, trial.output) == ("pass", True, f"refused Bearer {MASK}")
    assert trial.spans[0].inputs == {
        "url": f"postgresql://app:{MASK}@db/app",
        "headers": {"Authorization": f"Bearer {MASK}"},
        "client": {"api_key": MASK, "region": "eu-west-1"},
        "key": "row-12345",
    }


def test_a_key_in_a_case_reaches_the_target_and_nothing_else(sandbox, tmp_path):
    sandbox.write(".env", f"export VENDOR='{RANDOM[0]}'\n")
    cases = tmp_path / "cases.jsonl"
    cases.write_text("".join(json.dumps({"input": f"{n} {RANDOM[0]}"}) + "\n" for n in range(2)))
    sandbox.write(
        "evals.py",
        f"""
        import os
        from assay import Eval

        def answer(text):
            if text[0] == "1" and "OUTAGE" in os.environ:
                raise ConnectionError
            return len(text)

        e = Eval("e", answer, {str(cases)!r}, [lambda: False])
        """,
    )
    sandbox.env["OUTAGE"] = "1"
    sandbox.assay("run", exit=3)
    del sandbox.env["OUTAGE"]
    report = sandbox.run("--resume", "--report", "md,json,junit,html", exit=1)
    assert [item["output"] for item in report["items"]] == [22, 22]
    (sandbox.root / ".env").unlink()
    assert_nowhere(sandbox, RANDOM[0])


def test_a_failing_pytest_shows_no_key(sandbox):
    sandbox.env["VENDOR"] = RANDOM[2]
    source = """
        import os

        def test_it(run_case):
            got = run_case.sync(str, {"input": "a long way before the key " + os.environ["VENDOR"]})
            assert got.output == "other"
        """
    sandbox.write("test_it.py", source)
    command = [sandbox.python, "-m", "pytest", "-p", "assay.pytest_plugin", "--junitxml=junit.xml"]
    done = subprocess.run(command, env=sandbox.env, capture_output=True, text=True)
    sandbox.printed = done.stdout
    assert (done.returncode, MASK in done.stdout) == (1, True)
    assert_nowhere(sandbox, RANDOM[2][-10:], RANDOM[2][:10])
    [folder] = sandbox.root.glob(".assay/runs/evals/*/*")
    assert [trial.masked for trial in Record(folder).trials()] == [True]


def test_a_random_looking_constant_is_kept_where_another_module_imports_it(sandbox):
    order = "9f3c7d2e81b64a05c9d8e7f6a1b2c3d4"
    sandbox.write("samples.py", f"ORDER = {order!r}")
    sandbox.write(
        "evals.py",
        """
        from samples import ORDER
        from assay import Eval
        e = Eval("e", lambda _: ORDER, [{"input": 1}], [lambda output: True])
        """,
    )
    assert sandbox.run()["items"][0]["output"] == order
