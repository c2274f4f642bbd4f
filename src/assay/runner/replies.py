"""Gives a trial the replies that an earlier one got, for the requests that it sends again."""

import asyncio
from collections import deque
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from threading import get_ident
from typing import Any, Self
from urllib.parse import urlsplit

from msgspec import Struct
from msgspec.structs import replace

from assay.core.recordings import Recording, seconds_saved
from assay.core.spans import Span
from assay.core.trials import Trial
from assay.tracing.capture import current_capture


class Replies(Struct, frozen=True, gc=False):
    """The target's and each check's, in the order of their calls."""

    target: list[Recording]
    checks: dict[str, list[Recording]]
    is_paced: bool = False
    """Whether the target's are to take as long as they did live."""

    @classmethod
    def of_trial(cls, trial: Trial, *, judges: bool = True, live: Collection[str] = ()) -> Self:
        """`live` has the servers whose replies the target is not to be given."""
        checks = trial.checks.items() if judges else ()
        by_check = {name: _replayable(verdict.spans) for name, verdict in checks if verdict.spans}
        user_spans = trial.dialogue.user_spans if trial.dialogue else ()
        spans: Iterable[Span] = trial.spans
        if live:
            spans = (span for span in spans if urlsplit(span.endpoint or "").netloc not in live)
        return cls(_replayable((*spans, *user_spans)), by_check)


def _replayable(spans: Iterable[Span]) -> list[Recording]:
    """Once a request has no reply, its later ones are left out, or a first try would get them."""
    replies, unanswered = [], set()
    for span in spans:
        if (kept := span.recording) is None or kept.request in unanswered:
            continue
        if kept.reply:
            replies.append(replace(kept if kept.waited else _timed(kept, span), spelt_out=None))
        else:
            unanswered.add(kept.request)
    return replies


def _timed(recording: Recording, span: Span) -> Recording:
    waited = round(span.start, 4), round(span.duration_ms / 1000, 4)
    first_token = span.first_token_ms and round(span.first_token_ms / 1000, 4)
    return replace(recording, waited=waited, first_token=first_token)


def first_token_if_live(spans: Sequence[Span], yielded_at: float | None) -> float | None:
    """The earliest that a trial's first token could have come, had no call been replayed.

    `yielded_at` is when the target gave it, if it streams. Both are in seconds since the epoch.
    """
    streams = (
        span.start + (span.first_token_ms or 0) / 1000
        for span in spans
        if span.first_token_ms is not None or (span.recording and span.recording.first_token)
    )
    if (at := yielded_at or min(streams, default=None)) is None:
        return None
    before = []
    for span in spans:
        if (kept := span.recording) and kept.waited and span.start <= at:
            before.append(
                replace(kept, waited=(kept.waited[0], kept.first_token or kept.waited[1]))
            )
    return at + seconds_saved(before)


def answered_from(
    recordings: Sequence[Recording] | None, function: Callable[..., Any], is_paced: bool = False
) -> Callable[..., Any]:
    """The function, with each of these replies on offer once to the calls that it makes."""
    return partial(_call, recordings, function, is_paced) if recordings else function


def _call(
    recordings: Sequence[Recording],
    function: Callable[..., Any],
    is_paced: bool,
    /,
    *args: Any,
    **keywords: Any,
) -> Any:
    capture = current_capture()
    assert capture is not None
    capture.replies, capture.began_on = {}, (get_ident(), asyncio._get_running_loop())
    capture.is_paced = is_paced
    for recording in recordings:
        capture.replies.setdefault(recording.request, deque()).append(recording)
    return function(*args, **keywords)
