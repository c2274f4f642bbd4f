"""Follows a guide as its reader would, in one shell.

| In the guide | The reader |
|---|---|
| A block that starts with `# path` | Saves that file, or edits it if the block is a `diff` |
| "Save [...](source) as `path`" | Copies that file |
| An `sh` block | Runs it. A command exits 0, unless it ends in `# exits N` |
| A `text` block | Sees that in what the last `sh` block printed. `...` is any lines, or words |
"""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from difflib import SequenceMatcher
from pathlib import Path
from threading import Timer

from tests.support.forking import FOR_GUIDES

STEP = re.compile(
    r"^```(?P<language>\w*)\n(?:# (?P<file>[\w./-]+\.\w+)\n)?(?P<body>(?s:.*?))^```$"
    r"|\b[Ss]ave \[[^]]+\]\((?P<source>[^)]+)\) as `(?P<copy>[^`]+)`",
    re.MULTILINE,
)
GAP = "..."
SERVICE = "127.0.0.1:8000"
_VARYING = re.compile(
    r"\d{8}-\d{6}-[0-9a-f]{9}"  # a run's id
    r"|(?<![\w.])[0-9a-f]{7,40}\b"  # a commit, or a version
    r"|\b[\d.,]+ (?:ms|s)\b"  # a time
)
_END = "-- end of the block --"


class Reader:
    def __init__(self, sandbox, model_url):
        self._sandbox = sandbox
        self._errors = sandbox.root.with_name("stderr")
        self._exits = sandbox.root.with_name("exits")
        with socket.create_server(("127.0.0.1", 0)) as free:
            self._port = free.getsockname()[1]
        theirs = re.compile(r"OPENAI_|ANTHROPIC_|OTEL_|ASSAY_|GITHUB_|CI$|CI_|FORCE_COLOR")
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self._env = {k: v for k, v in sandbox.env.items() if not theirs.match(k)} | {
            "PATH": FOR_GUIDES.before(path) if sandbox.may_fork else path,
            "COLUMNS": "100",
            "OPENAI_API_KEY": "unused",
            "OPENAI_BASE_URL": model_url,
            "ASSAY_SERVE_PORT": str(self._port),
        }

    def __enter__(self):
        with self._errors.open("w") as errors:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": errors}
            self._shell = subprocess.Popen(
                ["bash"], env=self._env, text=True, start_new_session=True, **pipes
            )
        self._patience = Timer(300, self._stop)
        self._patience.start()
        return self

    def __exit__(self, *_):
        self._patience.cancel()
        with self._shell:
            self._stop()

    def _stop(self):
        """The shell, and whatever the guide left running in it."""
        with suppress(ProcessLookupError):
            os.killpg(self._shell.pid, signal.SIGKILL)

    def follow(self, guide):
        """The guide's text, with what was printed in place of any output that it shows wrongly."""
        printed = []

        def take(step):
            if step["source"]:
                shutil.copy(guide.parent / step["source"], self._sandbox.write(step["copy"], ""))
                return step[0]
            body = step["body"].replace(SERVICE, f"127.0.0.1:{self._port}")
            if step["language"] == "text":
                return f"```text\n{as_printed(step['body'], printed)}```"
            if step["language"] == "sh":
                printed[:] = self._run(body)
            elif step["language"] == "diff":
                self._sandbox.edit(step["file"], _side(body, " -"), _side(body, " +"))
            else:
                assert step["file"], f"A reader would not know what to do with:\n{body}"
                self._sandbox.write(step["file"], body)
            return step[0]

        return STEP.sub(take, guide.read_text())

    def _run(self, commands):
        self._exits.write_text("")
        self._shell.stdin.write(
            f"trap 'echo $? >>{self._exits}' ERR\n{{\n{commands}}} </dev/null\necho '{_END}'\n"
        )
        self._shell.stdin.flush()
        printed = []
        while (line := self._shell.stdout.readline()) and _END not in line:
            printed.append(line.rstrip())
        seen = "\n".join([commands, *printed, self._errors.read_text()])
        assert line and "Traceback" not in seen, seen
        assert self._exits.read_text().split() == re.findall(r"# exits (\d)", commands), seen
        return printed


def _side(diff, signs):
    return "".join(line[1:] for line in diff.splitlines(True) if line[0] in signs)


def _steady(text):
    """Columns move when a time is wider, so runs of spaces count as one."""
    return " ".join(_VARYING.sub("_", text).split())


def _pattern(part):
    """A guide may wrap a long line, and leave words of it out."""
    words = [".*" if word == GAP else re.escape(word) for word in _steady(part).split()]
    return r"\s+".join(words) + "\n+"


def as_printed(shown, printed):
    """`shown`, with the nearest lines that were printed in place of each part that was not."""
    steady = "".join(_steady(line) + "\n" for line in printed)
    parts, fresh, at = re.split(r"(?m)^\.\.\.\n", shown), [], 0
    for number, part in enumerate(parts):
        is_first, is_last = number == 0, number == len(parts) - 1
        pattern = (r"\A" if is_first else "^") + _pattern(part) + r"\Z" * is_last
        if shown and not part:
            fresh.append(part)
        elif part and (found := re.compile(pattern, re.MULTILINE).search(steady, at)):
            fresh.append(part)
            at = found.end()
        else:
            lines = part.splitlines()
            start = 0 if is_first else _nearest(lines[0], printed, steady.count("\n", 0, at))
            end = len(printed) if is_last else _nearest(lines[-1], printed, start) + 1
            fresh.append("".join(f"{line}\n" for line in printed[start:end]) or "(nothing)\n")
            at = sum(len(_steady(line)) + 1 for line in printed[:end])
    return f"{GAP}\n".join(fresh)


def _nearest(line, printed, start):
    def likeness(at):
        return SequenceMatcher(None, _steady(line), _steady(printed[at])).ratio()

    return max(range(start, len(printed)), key=likeness, default=start)
