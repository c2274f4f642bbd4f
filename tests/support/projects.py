"""A project folder to run the real command line, and real git, in."""

import json
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

from tests.support.forking import FOR_COMMANDS, FOR_DASK

GIT_ENV = {
    "GIT_AUTHOR_NAME": "Test",
    "GIT_AUTHOR_EMAIL": "test@example.com",
    "GIT_COMMITTER_NAME": "Test",
    "GIT_COMMITTER_EMAIL": "test@example.com",
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_CONFIG_PARAMETERS": "'maintenance.auto=false'",  # Each commit would start a process.
}


def numbered(count, **fields):
    """Cases whose input and expected value are their number."""
    return [{"id": f"c{n}", "input": n, "expected": n, **fields} for n in range(count)]


class Sandbox:
    def __init__(self, root, *, may_fork=True):
        self.may_fork = may_fork
        self.root = Path(root)
        self.root.mkdir(parents=True, exist_ok=True)
        # Without bytecode, an edit within the same second is never missed.
        self.env = {**os.environ, **GIT_ENV, "PYTHONDONTWRITEBYTECODE": "1"}
        self.env["PYTEST_ADDOPTS"] = "-p no:schemathesis -p no:hypothesispytest"  # Slow to load.
        self.env = {k: v for k, v in self.env.items() if k not in ("GITHUB_ACTIONS", "GITLAB_CI")}
        self.python = sys.executable

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def edit(self, name, old, new):
        text = (self.root / name).read_text()
        assert old in text
        (self.root / name).write_text(text.replace(old, new))

    def cases(self, rows, name="cases"):
        self.write(f"datasets/{name}.jsonl", "".join(json.dumps(row) + "\n" for row in rows))

    def interpreter(self, forked=FOR_COMMANDS):
        """The command for Python: a fork where that will do, or else a new interpreter."""
        will_do = forked and self.may_fork and self.python == sys.executable
        return forked.command if will_do else [self.python]

    def pytest_command(self, *flags):
        plugin = ("-p", "assay.pytest_plugin")
        return [*self.interpreter(), "-m", "pytest", "-q", *plugin, "--tb=no", *flags]

    def start(self, *arguments, forked=None, **options):
        """By default in a new interpreter, which may be sent any signal."""
        return subprocess.Popen(
            [*self.interpreter(forked), "-P", "-m", "assay", *map(str, arguments)],
            cwd=self.root,
            env=self.env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            **options,
        )

    def assay(self, *arguments, exit=0, **options):
        """What the command printed. Its exit code must be `exit`, with no traceback."""
        forked = FOR_DASK if "--dask" in arguments else FOR_COMMANDS
        return finish(self.start(*arguments, forked=None if options else forked, **options), exit)

    def run(self, *arguments, exit=0, name="e"):
        """`assay run`, giving its JSON report."""
        self.printed = self.assay("run", name, *arguments, "--out", "out", exit=exit)
        return json.loads((self.root / "out/experiment.json").read_text())

    def records(self, name="e"):
        return sorted((self.root / ".assay/runs/evals" / name).glob("[!.]*"))

    def lines(self, name):
        path = self.root / name
        return path.read_text().splitlines() if path.exists() else []

    def git(self, *arguments):
        done = subprocess.run(
            ["git", *map(str, arguments)],
            cwd=self.root,
            env=self.env,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def commit(self):
        if not (self.root / ".git").exists():
            self.git("init", "-q", "-b", "main")
        self.git("add", "-A", "--", ".", ":!out", ":!*.log")
        self.git("commit", "-q", "--allow-empty", "-m", "A change")
        return self.git("rev-parse", "HEAD")


def finish(process, exit):
    try:
        printed = process.communicate(timeout=120)[0]
    finally:
        process.kill()
    assert process.returncode == exit, printed
    assert "Traceback" not in printed, printed
    return printed


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
