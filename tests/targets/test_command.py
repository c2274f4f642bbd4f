import subprocess
import sys

import pytest

from assay import AssayError, Eval, command, exact
from tests.support.projects import wait_until

pytestmark = pytest.mark.usefixtures("sandbox")


def trial(target, input="x", expected="x", **settings):
    cases = [{"input": input, "expected": expected}]
    (only,) = Eval("e", target, cases, [exact()], **settings).run_sync().trials()
    return only


@pytest.mark.parametrize(
    "value", [{"q": "$(touch oops); é\n"}, None, "long " * 500_000], ids=["object", "null", "long"]
)
def test_json_goes_in_and_comes_out_as_it_is(value):
    assert trial(command("cat"), value, value).status == "pass"


def test_arguments_meet_no_shell(sandbox):
    words = "; touch oops $HOME *"
    assert trial(command("echo", words, text=True), expected=words).status == "pass"
    assert not (sandbox.root / "oops").exists()


def test_a_folder_and_variables_can_be_given(sandbox, monkeypatch):
    monkeypatch.setenv("OUTER", "value")
    sandbox.write("app/main.py", "import json, os\nprint(json.dumps(os.environ['INNER']))")
    target = command([sys.executable, "main.py"], cwd="app", env={"INNER": "${OUTER}"})
    assert trial(target, expected="value").status == "pass"


@pytest.mark.parametrize(
    ("script", "error"),
    [
        ("echo '\"x\"'; echo broke >&2; exit 4", "exited with status 4: broke"),
        ("echo Starting; echo '\"x\"'", "must print one JSON value"),
        ("true", "must print one JSON value"),
        ("yes", "more than 64 MiB"),
    ],
)
def test_a_program_that_misbehaves_errors_its_trial(script, error):
    result = trial(command(["sh", "-c", script]), input="ignored " * 100_000)
    assert result.status == "error"
    assert error in result.error


def test_a_timeout_ends_the_program_and_its_children(sandbox):
    result = trial(command(["sh", "-c", "sleep 1000 & echo $! > child; wait"]), timeout=2)
    assert "did not finish" in result.error
    ps = ["ps", "-o", "stat=", "-p", sandbox.lines("child")[0]]
    wait_until(lambda: subprocess.run(ps, capture_output=True).stdout.strip()[:1] in (b"", b"Z"))


def test_a_missing_program_is_refused_before_the_run():
    with pytest.raises(AssayError, match="'no-such-program' was not found"):
        trial(command("no-such-program --flag"))
