"""Makes the exit code the verdict's, whatever users' code does to its process.

The process forks before any of that code runs. The child does the work, with the same terminal
and streams. The parent only waits, and believes nothing but a verdict that the child reported.
"""

import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

from assay.core import heartbeat
from assay.core.heartbeat import BEAT_S, BEATS, LONGEST_CALL_S, NO_VERDICT, TERMINATED, VERDICT

_UNKNOWN = 3
_SILENCE_S = 5.0
_AFTER_SIGTERM_S = 30.0
_exit = os._exit
_unfinished: list[int] = []
"""The process's id, once for each run that is going on in it."""


def supervise(advice: str, *, trust_failure: bool = False) -> None:
    """Return in a supervised child, which must end with `heartbeat.report_verdict`.

    `advice` follows the message when there is no verdict. With `trust_failure`, an exit status
    other than 0 needs no report.
    """
    # A debugger that started this process holds the connection to its user.
    if sys.platform == "win32" or heartbeat.is_supervised() or "pydevd" in sys.modules:
        return
    for stream in filter(None, (sys.stdout, sys.stderr)):
        stream.flush()
    numbers = heartbeat.shared_numbers()
    lifeline, held_by_parent = os.pipe()
    stacks, stacks_written = os.pipe()
    awaited = {signal.SIGINT, signal.SIGTERM, signal.SIGCHLD, signal.SIGALRM}
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    if child := os.fork():
        try:
            _Parent(child, numbers, stacks, awaited).conclude(advice, trust_failure)
        finally:
            os._exit(_UNKNOWN)
    import faulthandler

    os.close(held_by_parent)
    os.close(stacks)
    _die_with_parent(lifeline)
    faulthandler.register(signal.SIGXCPU, stacks_written, chain=True)
    heartbeat.start_beating(numbers)  # Its thread keeps the signals blocked.
    signal.pthread_sigmask(signal.SIG_SETMASK, blocked)


@contextmanager
def guarding_exit() -> Iterator[None]:
    """For a process that cannot be supervised, as a user's script: `os._exit(0)` gives 3."""
    _unfinished.append(process := os.getpid())
    if os._exit is _exit and not heartbeat.is_supervised():
        os._exit = _exit_without_verdict
    try:
        yield
    finally:
        _unfinished.remove(process)
        if not _unfinished and os._exit is _exit_without_verdict:
            os._exit = _exit


def _exit_without_verdict(status: int) -> NoReturn:
    if status % 256 == 0 and os.getpid() in _unfinished:
        with suppress(OSError):
            os.write(2, b"Error: The project's code called os._exit. There is no verdict.\n")
        status = _UNKNOWN
    _exit(status)


def _die_with_parent(lifeline: int) -> None:
    """The system signals a pipe's owner when its other end closes, as `kill -9` makes it do."""
    import fcntl

    if hasattr(fcntl, "F_SETSIG"):
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    else:
        signal.signal(signal.SIGIO, lambda *_: signal.raise_signal(signal.SIGKILL))
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC | os.O_NONBLOCK)
    os.set_inheritable(lifeline, True)  # It outlasts an exec.
    with suppress(BlockingIOError):
        os.read(lifeline, 1)
        os._exit(_UNKNOWN)  # The parent has gone already.


class _Parent:
    def __init__(
        self, child: int, numbers: "memoryview[float]", stacks: int, awaited: set[signal.Signals]
    ) -> None:
        self._child = child
        self._numbers = numbers
        self._stacks = stacks
        self._awaited = awaited
        self._asked_to_stop = False
        self._why_killed: str | None = None

    def conclude(self, advice: str, trust_failure: bool) -> NoReturn:
        status = self._wait()
        if self._numbers[VERDICT] != NO_VERDICT:
            os._exit(int(self._numbers[VERDICT]))
        if trust_failure and status > 0:
            os._exit(status)
        if self._why_killed:
            cause = self._why_killed
        elif status < 0:
            cause = f"The process was ended by a signal ({signal.strsignal(-status)})."
        else:
            cause = f"The project's code ended the process (status {status}), as os._exit does."
        cursor = "\x1b[?25h\n" if os.isatty(2) else ""  # A progress bar may have hidden it.
        message = f"{cursor}Error: {cause} There is no verdict. {advice}".rstrip()
        os.write(2, message.encode(errors="replace") + b"\n")
        if status == -signal.SIGKILL and not self._why_killed:
            signal.raise_signal(signal.SIGKILL)  # CI systems read this as a lack of memory.
        os._exit(_UNKNOWN)

    def _wait(self) -> int:
        """The child's exit status. Time is counted in ticks, so none passes while suspended."""
        for number in self._awaited:
            signal.signal(number, lambda *_: None)  # An ignored signal could not be awaited.
        signal.setitimer(signal.ITIMER_REAL, BEAT_S, BEAT_S)
        beats = silent_s = terminated_s = 0.0
        while not (ended := os.waitpid(self._child, os.WNOHANG))[0]:
            number, from_terminal = self._next_signal()
            if number == signal.SIGALRM:
                silent_s = silent_s + BEAT_S if beats == self._numbers[BEATS] else 0
                beats = self._numbers[BEATS]
                terminated_s += BEAT_S * self._numbers[TERMINATED]
                if silent_s > self._longest_silence_s() or terminated_s > _AFTER_SIGTERM_S:
                    self._kill()
            elif number != signal.SIGCHLD:
                self._asked_to_stop = True
                if number == signal.SIGTERM:
                    self._numbers[TERMINATED] = 1
                if not from_terminal:  # Ctrl-C has reached the child by itself.
                    os.kill(self._child, number)
        return os.waitstatus_to_exitcode(ended[1])

    def _next_signal(self) -> tuple[signal.Signals, bool]:
        if not hasattr(signal, "sigwaitinfo"):
            return signal.Signals(signal.sigwait(self._awaited)), False
        info = signal.sigwaitinfo(self._awaited)
        # A positive code is the kernel's own. The sender's id is also 0 from outside a container.
        return signal.Signals(info.si_signo), info.si_code > 0

    def _longest_silence_s(self) -> float:
        if self._asked_to_stop or self._numbers[VERDICT] != NO_VERDICT:
            return _SILENCE_S
        return _SILENCE_S + (self._numbers[LONGEST_CALL_S] or float("inf"))

    def _kill(self) -> None:
        if self._why_killed is None:
            what = "did not stop when asked" if self._asked_to_stop else "outran its timeout"
            place = f" It was at {places}." if (places := self._places()) else ""
            self._why_killed = (
                f"A call {what} and could not be interrupted, as happens in C code or a regular "
                f"expression that backtracks.{place}"
            )
        os.kill(self._child, signal.SIGKILL)

    def _places(self) -> str:
        """The innermost line of the project's code in each of the child's threads."""
        import re

        from assay.core.sources import is_project_file, portable_path

        os.kill(self._child, signal.SIGXCPU)
        time.sleep(BEAT_S)
        os.set_blocking(self._stacks, False)
        places: list[str] = []
        with suppress(BlockingIOError):
            for stack in os.read(self._stacks, 2**16).decode(errors="replace").split("\n\n"):
                frames = re.findall(r'File "(.*)", line (\d+) in (?!<module>)', stack)
                own = [f"{portable_path(f)}:{line}" for f, line in frames if is_project_file(f)]
                places += own[:1]
        return " or ".join(list(dict.fromkeys(places))[:3])
