"""Notices steps whose trial is in doubt, so that a trace never passes for whole when it is not.

A thread that a trial starts is taken to work for that trial. It may instead be a worker that
every trial shares, and nothing says so until it ends or fails to. Each step that cannot be
placed for certain therefore moves a clock, and a trial during which the clock moved looks, when it
finishes, at whether such a step could have been its own.
"""

import functools
import inspect
import itertools
import sys
import threading
from collections.abc import Sequence

# How long a thread that has handed over its result may take to end.
GRACE_SECONDS = 0.1

_FIX = (
    "Wait for background work before returning, and give work to shared workers through a "
    "ThreadPoolExecutor or with the caller's contextvars.copy_context()."
)
UNPLACED = f"a step ran in a thread or task that may not be this trial's, or any trial's. {_FIX}"
OUTLIVED = f"a thread that ran steps outlived the trial, so they may be other trials'. {_FIX}"


class TrialThread:
    """A thread that was started during a trial."""

    __slots__ = ("last_step", "owner", "purpose", "thread")

    def __init__(self, thread: threading.Thread, owner: object) -> None:
        self.thread = thread
        self.owner = owner
        self.purpose = _code_of(getattr(thread, "_target", None) or thread.run)
        self.last_step = 0


def _code_of(function: object) -> object:
    while isinstance(function, functools.partial):
        function = function.func
    if callable(function):
        function = inspect.unwrap(function)
    return getattr(function, "__code__", type(function))


class Doubts:
    """The process's record of steps that could not be placed for certain."""

    def __init__(self) -> None:
        self.clock = 0
        self.running: dict[threading.Thread, TrialThread] = {}
        self.private: set[object] = set()
        """The code of threads that trials have been seen to wait for."""
        self._ticks = itertools.count(1)
        self._lost: dict[object, int] = {}

    def _tick(self) -> int:
        tick = self.clock = next(self._ticks)
        return tick

    def step_in(self, thread: TrialThread) -> None:
        thread.last_step = self._tick()

    def step_lost(self, purpose: object = None) -> None:
        self._lost[purpose] = self._tick()

    def step_after_trial(self, thread: TrialThread | None, returned: bool) -> None:
        """A trial that timed out or raised leaves work behind that is its own, and harmless."""
        if thread is not None:
            if returned or thread.purpose not in self.private:
                self.step_lost(thread.purpose)
        elif returned and _in_task():
            self.step_lost()

    def since(self, clock: int, own: Sequence[TrialThread]) -> str | None:
        """Why the trace of a trial that began at `clock` cannot be trusted, if it cannot."""
        for mine in own:
            if mine.last_step:
                mine.thread.join(GRACE_SECONDS)
                if mine.thread.is_alive():
                    return OUTLIVED
                self.private.add(mine.purpose)
        # A trial that started such a thread itself had no need of another trial's.
        started = {mine.purpose for mine in own}
        suspects = [purpose for purpose, tick in self._lost.copy().items() if tick > clock]
        suspects += [
            other.purpose
            for other in self.running.copy().values()
            if other.last_step > clock and other.purpose not in self.private
        ]
        return None if started.issuperset(suspects) else UNPLACED


def _in_task() -> bool:
    asyncio = sys.modules.get("asyncio")
    try:
        return asyncio is not None and asyncio.current_task() is not None
    except RuntimeError:
        return False


doubts = Doubts()
