"""Collects the spans of one trace."""

from contextvars import ContextVar
from typing import Any

from assay.core.spans import Span


class Capture:
    """One trace in progress: a target's, or one evaluator's, on one trial.

    Creating one makes it current in the calling context, which the runner gives to no one else.
    One is made for every call of users' code, so it stays cheap until a span arrives.
    """

    __slots__ = ("case", "repeat", "spans")

    def __init__(self, case: str, repeat: int) -> None:
        self.case = case
        self.repeat = repeat
        self.spans: list[Span] = []
        _current.set(self)

    def finish(self, output: Any = None) -> tuple[Span, ...]:
        """The trace in start order, with any steps that `output` itself tells of."""
        return tuple(self.spans)


_current: ContextVar[Capture | None] = ContextVar("assay_capture", default=None)
current_capture = _current.get
