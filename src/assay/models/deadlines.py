"""Observes whether an application may stop waiting for a call, which a replay must not hide."""

import asyncio
import math
import threading
from contextlib import suppress

from assay.models.background import waiting_thread
from assay.tracing.capture import Capture, capture_var


def seconds_to_deadline(capture: Capture) -> float | None:
    """None if nothing can be timing the call, and infinity if its limit cannot be seen.

    A limit in asyncio is a timer that the trial has set. Sync code can only give up on a call
    by making it in another thread.
    """
    thread, loop = capture.began_on
    running = None
    with suppress(RuntimeError):
        running = asyncio.get_running_loop()
    limits = [
        timer.when() - each.time()
        for each in filter(None, {loop, running})
        for timer in list(getattr(each, "_scheduled", ()))
        if not timer.cancelled() and timer._context.get(capture_var) is capture
    ]
    caller = waiting_thread.get() or (None if running else threading.get_ident())
    is_handed_off = loop is None and caller not in (None, thread)
    has_own_timers = running is not None and not hasattr(running, "_scheduled")
    return min(limits, default=math.inf if is_handed_off or has_own_timers else None)
