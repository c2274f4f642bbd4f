import json
import subprocess
import textwrap

import pytest

from tests.support.projects import numbered

HEAD = """
import os
import pytest
from assay import contains, exact, op, skip
from assay.pytest_plugin import cases
from bot import answer

each_case = pytest.mark.parametrize("case", cases("dataset:cases"))
"""
BOT = """
import os

def answer(n):
    if str(n) in os.environ.get("CRASH", "").split():
        os._exit(1)
    if str(n) in os.environ.get("RAISE", "").split():
        raise ConnectionError("the endpoint is down")
    return -1 if n < int(os.environ.get("WRONG", 0)) else n
"""
ONE_TEST = """
@each_case
def test_reply(case, run_case):
    run_case.sync(answer, case, [exact()])
"""


class Suite:
    """A project with 11 cases, and real pytest sessions in it that load no other plugin."""

    def __init__(self, sandbox):
        self.box = sandbox
        sandbox.cases(numbered(11))
        sandbox.write("bot.py", BOT)
        sandbox.write("pytest.ini", "[pytest]\nasyncio_default_fixture_loop_scope = function\n")
        self.tests(ONE_TEST)

    def tests(self, source, name="test_it.py"):
        self.box.write(name, HEAD + textwrap.dedent(source))

    def run(self, *arguments, exit=0, plugin=True, **variables):
        """The session's newest record, as its JSON report if it wrote one."""
        inherited = {k: v for k, v in self.box.env.items() if not k.startswith("PYTEST_")}
        report = self.box.root / "out/experiment.json"
        report.unlink(missing_ok=True)
        own = ["-p", "assay.pytest_plugin", "--assay-out=out"] if plugin else []
        # In the usual place, it would clear out the old folders of this suite's own sessions.
        own += ["--basetemp", str(self.box.root.with_name("pytest"))]
        python = self.box.interpreter()
        done = subprocess.run(
            [*python, "-m", "pytest", "-p", "no:cacheprovider", *own, *arguments],
            cwd=self.box.root,
            env=inherited | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", **variables},
            capture_output=True,
            text=True,
            timeout=120,
        )
        self.printed = done.stdout + done.stderr
        assert done.returncode == exit and "INTERNALERROR" not in self.printed, self.printed
        return json.loads(report.read_text()) if report.exists() else None


@pytest.fixture
def suite(sandbox):
    return Suite(sandbox)
