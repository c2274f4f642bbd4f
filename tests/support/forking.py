"""Runs `python -m` and `python -c` in a fork of an interpreter that has the libraries loaded.

Importing them is most of what a short command costs. A test starts a small client in place of
Python. The fork takes over its folder, environment and streams, and the client passes on SIGINT,
SIGTERM and the exit code. Killing the client kills the fork. With a terminal, or with other
variables of the kind that Python reads as it starts, the client becomes a new interpreter instead.

A test of how a process starts or ends must not use this.
"""

import atexit
import json
import os
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

_HERE = Path(__file__).parent
# A fork writes its environment over the server's, so that must be the larger.
_ROOM = {"ROOM_FOR_VARIABLES": " " * 50_000}


class ForkedPython:
    """Its servers start when it is first used, and end with this process."""

    is_off = sys.platform != "linux" or "ASSAY_TEST_NO_FORKS" in os.environ

    def __init__(self, *preloaded, servers=1, trials=None):
        self._preloaded, self._servers, self._trials = preloaded, servers, trials
        self._env = os.environ | _ROOM  # Now, before a test has changed it.
        self._starting = threading.Lock()
        self._folder = None

    @property
    def command(self):
        """What to start in place of `sys.executable`."""
        if self.is_off:
            return [sys.executable]
        client = _HERE / "fork_client.py"
        return [sys.executable, "-IS", *map(str, [client, self._started(), self._servers])]

    def before(self, path):
        """A value for PATH, in which a shell finds a forked `assay` first."""
        if self.is_off:
            return path
        if not (program := self._started() / "assay").exists():
            program.write_text(f'#!/bin/sh\nexec {shlex.join(self.command)} -P -m assay "$@"\n')
            program.chmod(0o755)
        return f"{program.parent}{os.pathsep}{path}"

    def _started(self):
        with self._starting:
            if self._folder is None:
                self._folder = Path(tempfile.mkdtemp(prefix="assay-forks-"))
                atexit.register(shutil.rmtree, self._folder)
                (self._folder / "turns").touch()
                (self._folder / "clients").mkdir()
                for number in range(self._servers):
                    atexit.register(_stop, self._serve(self._folder / str(number)))
        return self._folder

    def _serve(self, address):
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
            listener.bind(str(address))
            listener.listen(128)
            descriptor = listener.fileno()
            trials = json.dumps(self._trials and self._trials.command)
            return subprocess.Popen(
                [
                    sys.executable,
                    "-P",
                    _HERE / "fork_server.py",
                    str(descriptor),
                    trials,
                    *self._preloaded,
                ],
                cwd=self._folder,
                env=self._env,
                pass_fds=[descriptor],
                # Python notes what kind of file each stream is when it starts.
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
            )


def _stop(server):
    sys.stderr.write(server.communicate()[0].decode())


_OF_A_RUN = (
    "aiohttp",
    "alembic.command",
    "alembic.config",
    "assay.cli.init",
    "assay.cli.report",
    "assay.cli.run",
    "assay.core.supervisor",
    "assay.evaluators.structure",
    "assay.gate.follow_up",
    "assay.gate.lost_evidence",
    "assay.reports.formats",
    "assay.reports.html.report",
    "assay.reports.json_report",
    "assay.reports.markdown",
    "assay.reports.terminal",
    "assay.runner.loop",
    "assay.stores.files.index",
    "assay.stores.files.store",
    "assay.workflows.baselines.latest",
    "assay.workflows.eval",
    "assay.workflows.groups.running",
    "assay.workflows.runs.leftovers",
    "assay.workflows.runs.merge_base",
    "assay.workflows.runs.record_scoring",
    "assay.workflows.runs.running",
    "assay.workflows.runs.scrutiny",
    "encodings.utf_8_sig",
    "sqlalchemy.dialects.sqlite",
)
_OF_PYTEST = ("assay.pytest_plugin.gating", "assay.pytest_plugin.hooks", "pdb", "pytest")
_OF_A_SERVER = ("assay.server.app", "assay.server.pages.local", "assay.server.serving", "uvloop")
# A trial process watches what is imported after these, so it must have no more than they bring.
_OF_A_TRIAL = [
    f"assay.workflows.workers.{x}" for x in ("child", "project_source", "worktree_source")
]
# With two servers, each command hashes text differently from the one before.
FOR_TRIALS = ForkedPython(*_OF_A_TRIAL, servers=2)
FOR_COMMANDS = ForkedPython(*_OF_A_RUN, *_OF_PYTEST, servers=2, trials=FOR_TRIALS)
FOR_GUIDES = ForkedPython(*_OF_A_RUN, "openai.resources.chat", servers=2, trials=FOR_TRIALS)
FOR_SERVERS = ForkedPython(*_OF_A_RUN, *_OF_A_SERVER)
FOR_DASK = ForkedPython(*_OF_A_RUN, "dask.cli", "distributed", trials=FOR_TRIALS)
