"""Breaks into async code that blocks the event loop, where no timer of the loop's can fire."""

import signal
import sys
import threading
from collections.abc import Callable
from types import FrameType


class StallAlarm:
    """Calls `on_stall` inside the blocking code, unless it is put off again in time.

    It needs the main thread and a free SIGALRM, and does nothing without them.
    """

    def __init__(self, on_stall: Callable[[], None]) -> None:
        def handle(_number: int, _frame: FrameType | None) -> None:
            on_stall()

        self._handler = handle
        if (
            sys.platform != "win32"
            and threading.current_thread() is threading.main_thread()
            and signal.getsignal(signal.SIGALRM) is signal.SIG_DFL
        ):
            signal.signal(signal.SIGALRM, handle)

    @property
    def _ours(self) -> bool:
        return sys.platform != "win32" and signal.getsignal(signal.SIGALRM) is self._handler

    def ring_in(self, seconds: float) -> None:
        if self._ours:
            signal.setitimer(signal.ITIMER_REAL, min(max(seconds, 0.001), 86_400))

    def close(self) -> None:
        if self._ours:
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
