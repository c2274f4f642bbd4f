"""Keeps an incomplete trace from passing for whole, by noticing steps that have no certain trial.

A thread or task that a trial starts is taken to work for that trial. It may instead be a worker
that every trial shares, and nothing says so until it ends or fails to. Each step that cannot be
placed for certain therefore moves a clock, and a trial during which the clock moved looks, when it
finishes, at whether such a step could have been its own.
"""

import asyncio
import functools
import inspect
import itertools
import queue
import sys
import threading
import traceback
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

# How long a thread that has handed over its result may take to end.
GRACE_SECONDS = 0.1

_FIX = (
    "Wait for background work before returning, and give work to shared workers through a "
    "ThreadPoolExecutor or with the caller's contextvars.copy_context()."
)
UNPLACED = f"a step that may be this trial's ran in a thread or task that is not. {_FIX}"
OUTLIVED = f"a thread or task outlived the trial, so its steps may be other trials'. {_FIX}"


class SpawnedWork(ABC):
    """A thread or task that runs on behalf of a trial. `purpose` stands for the code it runs."""

    def __init__(self, owner: object, purpose: object) -> None:
        self.owner = owner
        self.purpose = purpose
        self.last_step = 0

    @abstractmethod
    def has_ended(self) -> bool: ...

    def may_be_shared(self) -> bool:
        """Whether it could be serving others while its own trial is still going."""
        return True

    def is_single_job(self) -> bool:
        """Whether it serves no one else, and so may safely outlive its trial."""
        return False


class TrialThread(SpawnedWork):
    def __init__(self, thread: threading.Thread, owner: object) -> None:
        super().__init__(owner, code_of(getattr(thread, "_target", None) or thread.run))
        self.thread = thread

    def has_ended(self) -> bool:
        self.thread.join(GRACE_SECONDS)
        return not self.thread.is_alive()


class TrialTask(SpawnedWork):
    def __init__(self, task: "asyncio.Task[Any]", owner: object) -> None:
        super().__init__(owner, purpose_of(task))
        self.task = task

    def has_ended(self) -> bool:
        return self.task.done() or self.task.cancelling() > 0

    def may_be_shared(self) -> bool:
        """Trials run tasks side by side all the time, so only one that waits for jobs counts."""
        return waits_for_jobs(self.task)

    def is_single_job(self) -> bool:
        frame = getattr(self.task.get_coro(), "cr_frame", None)
        is_step = frame is not None and frame.f_globals["__name__"] == "assay.tracing.decorators"
        return is_step and not self.may_be_shared()


def waits_for_jobs(work: object) -> bool:
    """Whether a thread or a task is idle, until something is put in its queue."""
    if isinstance(work, threading.Thread):
        frame = sys._current_frames().get(work.ident or 0)
        frames = traceback.walk_stack(frame) if frame else ()
        return any(each.f_code is queue.Queue.get.__code__ for each, _ in frames)
    awaited: Any = work.get_coro() if isinstance(work, asyncio.Task) else None
    while (code := getattr(awaited, "cr_code", None)) is not None:
        if code is asyncio.Queue.get.__code__:
            return True
        awaited = awaited.cr_await
    return False


def code_of(function: object) -> object:
    while isinstance(function, functools.partial):
        function = function.func
    if callable(function):
        function = inspect.unwrap(function)
    return getattr(function, "__code__", type(function))


def purpose_of(task: "asyncio.Task[Any]") -> object:
    # Wrappers share their code, but take the name of what they wrap.
    coroutine = task.get_coro()
    return id(getattr(coroutine, "cr_code", None)), getattr(coroutine, "__qualname__", None)


def running_task() -> "asyncio.Task[Any] | None":
    loop = asyncio._get_running_loop()
    return None if loop is None else asyncio.current_task(loop)


class UnplacedSteps:
    """The process's record of steps that could not be placed for certain."""

    def __init__(self) -> None:
        self.clock = 0
        self.stray_calls = 0
        """Rises with each model call that no trace records."""
        self.running: dict[object, SpawnedWork] = {}
        self.unfinished: dict[object, tuple[Any, object]] = {}
        """Each thread, task and job of a pool that a trial began, with its trace and purpose."""
        self.timers: WeakKeyDictionary[asyncio.TimerHandle, tuple[Any, object]]
        self.timers = WeakKeyDictionary()
        """The same for each callback that one scheduled. A loop lets go of those that have run."""
        self.private: set[object] = set()
        """The purposes of threads and tasks that trials have been seen to wait for."""
        self._ticks = itertools.count(1)
        self._lost: dict[object, int] = {}

    def _tick(self) -> int:
        tick = self.clock = next(self._ticks)
        return tick

    def until_done(self, work: Any, owner: object, purpose: object) -> None:
        """Count a task, or a pool's future, as unfinished. A hook may see the same one twice."""
        if work not in self.unfinished:
            self.unfinished[work] = owner, purpose
            work.add_done_callback(self.unfinished.pop)

    def step_in(self, work: SpawnedWork) -> None:
        work.last_step = self._tick()

    def step_lost(self, purpose: object = None) -> None:
        self._lost[purpose] = self._tick()

    def step_after_trial(self, work: SpawnedWork, returned: bool) -> None:
        """A trial that timed out or raised leaves work behind that is its own, and harmless."""
        if returned:
            if not work.is_single_job():
                self.step_lost(work.purpose)
        elif work.purpose not in self.private and work.may_be_shared():
            self.step_lost(work.purpose)

    def since(self, clock: int, own: Sequence[SpawnedWork]) -> str | None:
        """Why the trace of a trial that began at `clock` cannot be trusted, if it cannot."""
        caller = running_task()
        if caller is not None:
            self.private.add(purpose_of(caller))
        for mine in own:
            if not mine.last_step or mine is self.running.get(caller):
                continue
            if mine.has_ended():
                self.private.add(mine.purpose)
            elif not mine.is_single_job():
                return OUTLIVED
        # A trial that started such a thread or task itself had no need of another trial's.
        started = {mine.purpose for mine in own}
        if any(tick > clock and lost not in started for lost, tick in self._lost.copy().items()):
            return UNPLACED
        for other in self.running.copy().values():
            unexplained = other.purpose not in started and other.purpose not in self.private
            if other.last_step > clock and unexplained and other.may_be_shared():
                if not other.has_ended():
                    return UNPLACED
                self.private.add(other.purpose)
        return None


unplaced = UnplacedSteps()


def unproven_task() -> "asyncio.Task[Any] | None":
    """The running task, unless trials have been seen to wait for its kind."""
    task = running_task()
    return None if task is None or purpose_of(task) in unplaced.private else task
