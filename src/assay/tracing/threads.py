"""Carries the current trace into threads, which do not inherit context variables.

Only Assay's own variables are carried, so the application behaves as it does outside an eval.
"""

import threading
from asyncio import BaseEventLoop
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from functools import partial, wraps
from typing import Any

from assay.core.sources import is_project_file
from assay.tracing.capture import Capture, Step, capture_var, step_var, thread_var
from assay.tracing.ownership import TrialThread, code_of, purpose_of, unplaced
from assay.tracing.processes import children

Function = Callable[..., Any]
Patch = Callable[[type, str, Callable[[Any], Any]], None]
Variables = dict[ContextVar[Any], Any]


def follow_threads(patch: Patch) -> None:
    children.begin_run()
    patch(ThreadPoolExecutor, "submit", submit_in_trace)
    patch(threading.Thread, "start", _start_in_trace)
    patch(threading.Thread, "join", _note_join)


def _own_variables() -> Variables:
    """The trace, and with it the run's project and its budget for model calls."""
    own = {var: value for var, value in copy_context().items() if var.name.startswith("assay_")}
    # The innermost step may be an OpenTelemetry span, whose own context is not carried.
    return own | {step_var: Step.enclosing()}


def _call_with(variables: Variables, function: Function, /, *args: Any, **kwargs: Any) -> Any:
    tokens = [var.set(value) for var, value in variables.items()]
    try:
        return function(*args, **kwargs)
    finally:
        for token in tokens:
            token.var.reset(token)


def submit_in_trace(submit: Function) -> Function:
    """Wraps an executor's `submit`, so that each job is in the trace of whoever gave it."""

    @wraps(submit)
    def traced(pool: ThreadPoolExecutor, function: Function, /, *args: Any, **kwargs: Any) -> Any:
        capture = capture_var.get()
        # A pool of interpreters pickles its work, and a trace cannot go with it.
        if capture is None or type(pool).__name__ == "InterpreterPoolExecutor":
            return submit(pool, function, *args, **kwargs)
        work = partial(_call_with, _own_variables(), function)
        # The work is this trial's, but a worker that the pool starts for it is not.
        outside = copy_context()
        outside.run(capture_var.set, None)
        job = outside.run(submit, pool, work, *args, **kwargs)
        unplaced.until_done(job, capture, code_of(function))
        return job

    return traced


def note_task(create_task: Function) -> Function:
    @wraps(create_task)
    def traced(loop: BaseEventLoop, *args: Any, **kwargs: Any) -> Any:
        task = create_task(loop, *args, **kwargs)
        context = kwargs.get("context")
        capture = capture_var.get() if context is None else context.get(capture_var)
        if capture is not None:
            unplaced.until_done(task, capture, purpose_of(task))
        return task

    return traced


def note_timer(call_at: Function) -> Function:
    """Only the project's own callbacks count, since libraries keep timers of their own."""

    @wraps(call_at)
    def traced(loop: BaseEventLoop, when: float, callback: Function, *args: Any, **kw: Any) -> Any:
        timer = call_at(loop, when, callback, *args, **kw)
        if (capture := capture_var.get()) is not None:
            code = code_of(callback)
            if is_project_file(getattr(code, "co_filename", None)):
                unplaced.timers[timer] = capture, code
        return timer

    return traced


def _start_in_trace(start: Function) -> Function:
    @wraps(start)
    def traced(thread: threading.Thread) -> None:
        capture = capture_var.get()
        if capture is not None and thread.ident is None and not _adopted(thread, capture):
            _adopt(thread, capture)
        start(thread)

    return traced


def _adopted(thread: threading.Thread, capture: Capture) -> list[TrialThread]:
    return [own for own in capture.spawned if isinstance(own, TrialThread) and own.thread is thread]


def _adopt(thread: threading.Thread, capture: Capture) -> None:
    adopted = TrialThread(thread, capture)
    variables, run = _own_variables() | {thread_var: adopted}, thread.run

    def run_in_trace() -> None:
        del vars(thread)["run"]
        unplaced.running[thread] = adopted
        try:
            _call_with(variables, run)
        finally:
            del unplaced.running[thread], unplaced.unfinished[thread]

    vars(thread)["run"] = run_in_trace
    unplaced.unfinished[thread] = capture, adopted.purpose
    capture.adopt(adopted)


def _note_join(join: Function) -> Function:
    @wraps(join)
    def traced(thread: threading.Thread, timeout: float | None = None) -> None:
        capture = capture_var.get()
        if capture is not None and capture.steps is not None:
            unplaced.private.update(own.purpose for own in _adopted(thread, capture))
        join(thread, timeout)

    return traced
