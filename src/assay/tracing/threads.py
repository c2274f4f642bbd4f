"""Carries the current trace into threads, which do not inherit context variables.

Only Assay's own variables are carried, so the application behaves as it does outside an eval.
"""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import partial, wraps
from typing import Any

from assay.tracing.capture import Capture, Step, capture_var, step_var, thread_var
from assay.tracing.hooks import Patch
from assay.tracing.ownership import TrialThread, doubts

Function = Callable[..., Any]
_registering = threading.Lock()


def follow_threads(patch: Patch) -> None:
    patch(ThreadPoolExecutor, "submit", _submit_in_trace)
    patch(threading.Thread, "start", _start_in_trace)
    patch(threading.Thread, "join", _note_join)


def _call_in(
    place: tuple[Capture, Step | None, TrialThread | None], function: Function, /, *a: Any, **k: Any
) -> Any:
    capture, step, thread = (
        capture_var.set(place[0]),
        step_var.set(place[1]),
        thread_var.set(place[2]),
    )
    try:
        return function(*a, **k)
    finally:
        capture_var.reset(capture)
        step_var.reset(step)
        thread_var.reset(thread)


def _submit_in_trace(submit: Function) -> Function:
    @wraps(submit)
    def traced(pool: ThreadPoolExecutor, function: Function, /, *args: Any, **kwargs: Any) -> Any:
        capture = capture_var.get()
        # A pool of interpreters pickles its work, and a trace cannot go with it.
        if capture is None or type(pool).__name__ == "InterpreterPoolExecutor":
            return submit(pool, function, *args, **kwargs)
        work = partial(_call_in, (capture, step_var.get(), thread_var.get()), function)
        # The work is this trial's, but a worker that the pool starts for it is not.
        outside = copy_context()
        outside.run(capture_var.set, None)
        return outside.run(submit, pool, work, *args, **kwargs)

    return traced


def _start_in_trace(start: Function) -> Function:
    @wraps(start)
    def traced(thread: threading.Thread) -> None:
        capture = capture_var.get()
        if capture is not None and thread.ident is None:
            _adopt(thread, capture)
        start(thread)

    return traced


def _adopt(thread: threading.Thread, capture: Capture) -> None:
    adopted = TrialThread(thread, capture)
    place, run = (capture, step_var.get(), adopted), thread.run

    def run_in_trace() -> None:
        del vars(thread)["run"]
        doubts.running[thread] = adopted
        try:
            _call_in(place, run)
        finally:
            del doubts.running[thread]

    vars(thread)["run"] = run_in_trace
    with _registering:
        capture.threads += (adopted,)


def _note_join(join: Function) -> Function:
    @wraps(join)
    def traced(thread: threading.Thread, timeout: float | None = None) -> None:
        capture = capture_var.get()
        if capture is not None and capture.steps is not None:
            doubts.private.update(own.purpose for own in capture.threads if own.thread is thread)
        join(thread, timeout)

    return traced
