"""Notices steps in the processes that trials start, where no trace can record them."""

import os
import sys
from contextlib import suppress
from mmap import mmap
from pathlib import Path
from typing import IO

ELSEWHERE = (
    "a step ran in another process, where it cannot be recorded. Run it in a thread, or return "
    "the conversation's messages."
)
_STEP, _CALL = 0, 1
_SIZE = 2


class ChildProcesses:
    """They set a byte in memory that a fork inherits, or in a file that a spawned one is given."""

    def __init__(self) -> None:
        self.is_inside_one = False
        self._flags = [mmap(-1, _SIZE)]
        self._file: IO[bytes] | None = None

    def begin_run(self) -> None:
        """A fork that runs evals itself has traces of its own."""
        if self.is_inside_one:
            self.is_inside_one, self._flags, self._file = False, [mmap(-1, _SIZE)], None
        for flags in self._flags:
            flags[:] = bytes(_SIZE)

    def file(self) -> str:
        """For a spawned process to `report_to`."""
        if self._file is None:
            from tempfile import NamedTemporaryFile

            file = NamedTemporaryFile(prefix="assay-steps-")  # noqa: SIM115 (pools outlast runs)
            file.truncate(_SIZE)
            self._flags.append(mmap(file.fileno(), _SIZE))
            self._file = file
        return self._file.name

    def report_to(self, file: str) -> None:
        with suppress(OSError), Path(file).open("r+b") as opened:
            self.is_inside_one, self._flags = True, [mmap(opened.fileno(), _SIZE)]

    def note_step(self) -> None:
        self._flags[0][_STEP] = 1

    def note_call(self) -> None:
        self._flags[0][_CALL] = 1

    @property
    def took_steps(self) -> bool:
        return any(flags[_STEP] for flags in self._flags)

    @property
    def called_models(self) -> bool:
        return any(flags[_CALL] for flags in self._flags)


children = ChildProcesses()
if sys.platform != "win32":
    os.register_at_fork(after_in_child=lambda: setattr(children, "is_inside_one", True))
