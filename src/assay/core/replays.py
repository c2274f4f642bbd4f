"""Where a run took its replayed replies from, and which of its requests were new."""

from typing import Literal

from msgspec import Struct

RequestChangeKind = Literal["edited", "volatile", "added", "unanswered", "reauthorised"]
"""Volatile is edited in nothing but a time or a random id. Unanswered is the same request, for
which no reply was kept, and reauthorised the same one with other credentials."""


class RequestChange(Struct, frozen=True, kw_only=True):
    """The first request of a trial that had to go to the model."""

    case: str
    check: str | None
    """The judge that sent it, if the target did not."""
    call: int
    """Its place among the calls of that target or judge, from 1."""
    kind: RequestChangeKind
    diff: tuple[str, ...] = ()
    """Lines that begin with "-", "+", or "@" for the part of the request that they are in."""
    volatile: tuple[str, str] | None = None
    """The time or id, then and now."""
    cases: int = 1
    """How many of the cases that were looked at changed in just this way."""


class Replay(Struct, frozen=True, kw_only=True):
    source: str
    """The id of the run whose replies were offered."""
    reference: str | None = None
    """How that run was named, if it was."""
    judges: bool = True
    """Whether the checks' calls are replayed too."""
    live_servers: tuple[str, ...] = ()
    """Those that may run the project's code, as "host:port". The target calls them live."""
    live_trials: int = 0
    """The planned trials that made a live call."""
    changes: tuple[RequestChange, ...] = ()
    """Those of the cases whose results moved come first."""
