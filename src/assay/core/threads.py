"""The threads that users' sync code runs in."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

_Call = TypeVar("_Call")
_IDLE_S = 5.0


class ThreadPool(Generic[_Call]):
    """Grows to as many threads as there are calls that block, and no further.

    A thread that takes a call makes sure that another is on its way. That thread gets the
    interpreter only once the first blocks, so quick calls are drained in a batch by one thread and
    slow ones fan out at once. The threads are daemons: one that hangs cannot hold the process.
    """

    def __init__(self, work: Callable[[_Call], None], drained: Callable[[], None]) -> None:
        """`drained` is called, from a thread, whenever no call is left waiting."""
        self.queue: deque[_Call] = deque()
        self._work = work
        self._drained = drained
        self._lock = threading.Lock()
        self._sleepers: list[threading.Lock] = []
        self._waking = False
        self._waiter: threading.Lock | None = None
        self._closed = False

    def wake(self) -> None:
        """Make sure that a thread is on its way to `queue`."""
        with self._lock:
            if self._waking:
                return
            self._waking = True
            if self._sleepers:
                self._sleepers.pop().release()
                return
        threading.Thread(target=self._serve, name="assay-worker", daemon=True).start()

    def wait_for_queue(self, patience_s: float) -> bool:
        """Hand `queue` to one thread and wait, which wakes far fewer threads than `wake` does.

        It is for calls that should be quick. If they are not done in time, it goes on as `wake`
        would, and gives False. Otherwise `drained` is not called.
        """
        waiter = threading.Lock()
        waiter.acquire()
        with self._lock:
            if is_handed := bool(self._sleepers) and not self._waking:
                self._waiter, self._waking = waiter, True
                self._sleepers.pop().release()
        if is_handed:
            try:
                if waiter.acquire(timeout=patience_s):
                    return True
            finally:
                self._stop_waiting()
        self.wake()
        return False

    def _stop_waiting(self) -> bool:
        with self._lock:
            waiter, self._waiter = self._waiter, None
            if waiter is not None:
                self._waking = False
                waiter.release()
        return waiter is not None

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self.queue.clear()
            while self._sleepers:
                self._sleepers.pop().release()

    def _serve(self) -> None:
        queue, work = self.queue, self._work
        alarm = threading.Lock()
        alarm.acquire()
        while True:
            with self._lock:
                self._waking = self._waiter is not None
            while True:
                try:
                    call = queue.popleft()
                except IndexError:
                    break
                # If this call blocks, the next thread takes the rest, or reports those done.
                if not self._waking:
                    self.wake()
                work(call)
            if not self._stop_waiting():
                self._drained()
            if not self._sleep(alarm):
                return

    def _sleep(self, alarm: threading.Lock) -> bool:
        with self._lock:
            if self._closed:
                return False
            self._sleepers.append(alarm)
        if alarm.acquire(timeout=_IDLE_S):
            return True
        with self._lock:
            if alarm in self._sleepers:
                self._sleepers.remove(alarm)
                return False
        return alarm.acquire()
