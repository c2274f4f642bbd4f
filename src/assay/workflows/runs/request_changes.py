"""Finds what the model saw differently: each trial's first request that could not be replayed."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from functools import cached_property
from itertools import islice
from os.path import commonprefix
from typing import Any

from msgspec.structs import replace

from assay.core.jsonform import as_text
from assay.core.replays import Replay, RequestChange
from assay.core.spans import Span
from assay.core.trials import Trial
from assay.stores.record import Record
from assay.stores.trial_index import TrialIndex

_MOST_LOOKED_AT = 200
_MOST_KEPT = 25
_MOST_LINES = 12
_MOST_COMPARED = 2000
_LEAD, _WIDTH = 60, 240
_VOLATILE = re.compile(
    r"\d{4}[-/]\d\d[-/]\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:[.,]\d+)?)?)?"
    r"|\b\d\d?:\d\d:\d\d(?:[.,]\d+)?|\b1\d{9,18}(?:\.\d+)?\b"
    r"|[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
    r"|(?<![a-zA-Z0-9])(?:0x)?(?=[a-f]*\d)(?=\d*[a-f])[0-9a-f]{8,}(?![a-zA-Z0-9])"
)

_Line = tuple[str, str]
"""The part of a request that it is in, and its text."""
_Hunk = tuple[list[_Line], list[_Line]]
"""Lines that went, and those that came in their place."""


def with_changes(replay: Replay, record: Record, source: TrialIndex) -> Replay:
    """What a replay came to, from the journal of the run that it served."""
    finder, live = _ChangeFinder(record, source.record), 0
    moved: list[RequestChange] = []
    steady: list[RequestChange] = []
    seen: set[str] = set()
    for trial in record.trials():
        if not any(map(_first_live, _traces(trial).values())):
            continue
        live += 1
        if trial.case in seen or len(moved) == _MOST_LOOKED_AT:
            continue
        if (earlier := source.planned(trial.case, trial.repeat)) is None:
            continue
        found = moved if earlier.status != trial.status else steady
        if len(found) < _MOST_LOOKED_AT and (change := finder.first(earlier, trial, replay.judges)):
            found.append(change)
            seen.add(trial.case)
    return replace(replay, live_trials=live, changes=_grouped([*moved, *steady]))


def _traces(trial: Trial) -> dict[str | None, Sequence[Span]]:
    traces: dict[str | None, Sequence[Span]] = {None: trial.spans}
    if trial.dialogue is not None:
        traces["simulated user"] = trial.dialogue.user_spans
    return traces | {name: verdict.spans for name, verdict in trial.checks.items()}


def _first_live(spans: Iterable[Span]) -> Span | None:
    return next((span for span in spans if span.usage and not span.usage.replayed), None)


def _grouped(changes: Iterable[RequestChange]) -> tuple[RequestChange, ...]:
    """One edit of a prompt shows in every case, and is worth reading once."""
    groups: dict[object, RequestChange] = {}
    for change in changes:
        key = change.check, change.kind, _edit_in(change.diff)
        known = groups.get(key)
        groups[key] = change if known is None else replace(known, cases=known.cases + 1)
    return tuple(groups.values())[:_MOST_KEPT]


def _edit_in(diff: Sequence[str]) -> tuple[str, ...]:
    """Where a request was edited and how, without the case's own text around the edit."""
    places, gone, come = (
        _VOLATILE.sub("\0", "\n".join(line[1:] for line in diff if line[0] == sign))
        for sign in "@-+"
    )
    for _ in ("from the start", "from the end"):
        alike = len(commonprefix([gone, come]))  # noqa: RUF071
        gone, come = gone[alike:][::-1], come[alike:][::-1]
    return places, gone, come


class _ChangeFinder:
    def __init__(self, *records: Record) -> None:
        self._records = records

    def first(self, earlier: Trial, trial: Trial, judges: bool) -> RequestChange | None:
        before = _traces(earlier)
        for check, spans in _traces(trial).items():
            calls = [span for span in spans if span.recording]
            if (new := _first_live(calls)) is None or (check is not None and not judges):
                continue
            change = RequestChange(
                case=trial.case, check=check, call=calls.index(new) + 1, kind="added"
            )
            if (old := _counterpart(before.get(check, ()), calls, new)) is None:
                return change
            if _key(old) == _key(new):
                assert old.recording is not None and new.recording is not None
                is_alike = new.recording.is_authorised_like(old.recording)
                return replace(change, kind="unanswered" if is_alike else "reauthorised")
            return self._compared(change, old, new)
        return None

    def _compared(self, change: RequestChange, old: Span, new: Span) -> RequestChange:
        assert old.recording is not None and new.recording is not None
        before, after = list(_prompt_lines(old)), list(_prompt_lines(new))
        if old.recording.settings != new.recording.settings:
            both = [self._settings.get(x.settings) for x in (old.recording, new.recording)]
            for lines, span, settings in zip((before, after), (old, new), both, strict=True):
                assert span.recording is not None
                rough = {"sent to": span.endpoint, "settings": f"#{span.recording.settings}"}
                lines += _lines(settings if all(both) else rough, "")
        hunks = list(_hunks(before, after))
        volatile, diff = _volatile(hunks), tuple(islice(_diff(hunks), _MOST_LINES))
        return replace(
            change, kind="volatile" if volatile else "edited", diff=diff, volatile=volatile
        )

    @cached_property
    def _settings(self) -> dict[str, Mapping[str, Any]]:
        return {
            span.recording.settings: span.recording.spelt_out
            for record in self._records
            for trial in record.attempts()
            for spans in _traces(trial).values()
            for span in spans
            if span.recording and span.recording.spelt_out
        }


def _key(span: Span) -> str | None:
    return span.recording.request if span.recording else None


def _counterpart(earlier: Iterable[Span], calls: Iterable[Span], new: Span) -> Span | None:
    """Among the earlier calls that were not replayed: the same request, or else the first."""
    replayed = Counter(_key(span) for span in calls if span.usage and span.usage.replayed)
    left = []
    for span in earlier:
        if span.recording and span.recording.reply and replayed[_key(span)]:
            replayed[_key(span)] -= 1
        elif span.recording:
            left.append(span)
    return min(left, key=lambda span: _key(span) != _key(new), default=None)


def _prompt_lines(span: Span) -> Iterator[_Line]:
    prompt = span.inputs.get("messages", span.inputs) if isinstance(span.inputs, dict) else None
    if not isinstance(prompt, list):
        yield from _lines(prompt, "")
        return
    for message in prompt:
        fields = dict(message) if isinstance(message, dict) else {"content": message}
        role = as_text(fields.pop("role", None) or fields.get("type") or "input")
        yield from _lines(fields.pop("content", None) or [], f"{role} message")
        yield from _lines(fields, f"{role} message")


def _lines(value: Any, place: str) -> Iterator[_Line]:
    """Items have no number in their place, so that a new one does not move all the others."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _lines(item, f"{place}.{name}" if place else name)
    elif isinstance(value, list):
        for item in value:
            yield from _lines(item, place)
    else:
        yield from ((place, line) for line in as_text(value).split("\n"))


def _hunks(before: list[_Line], after: list[_Line]) -> Iterator[_Hunk]:
    same = next((at for at, (a, b) in enumerate(zip(before, after, strict=False)) if a != b), None)
    start = min(len(before), len(after)) if same is None else same
    before, after = (lines[start : start + _MOST_COMPARED] for lines in (before, after))
    for kind, a, a_end, b, b_end in SequenceMatcher(None, before, after).get_opcodes():
        if kind != "equal":
            yield before[a:a_end], after[b:b_end]


def _volatile(hunks: Sequence[_Hunk]) -> tuple[str, str] | None:
    """The first time or id that differs, if nothing else does."""
    gone, come = ("\n".join(text for hunk in hunks for _, text in hunk[side]) for side in (0, 1))
    if _VOLATILE.sub("\0", gone) != _VOLATILE.sub("\0", come):
        return None
    pairs = zip(_VOLATILE.findall(gone), _VOLATILE.findall(come), strict=False)
    return next(((then, now) for then, now in pairs if then != now), None)


def _diff(hunks: Iterable[_Hunk]) -> Iterator[str]:
    shown = None
    for gone, come in hunks:
        # A long line is shown from just before the point where it changes.
        alike = len(commonprefix([gone[0][1], come[0][1]])) if gone and come else 0  # noqa: RUF071
        for sign, lines in (("-", gone), ("+", come)):
            for at, (place, text) in enumerate(lines[: _MOST_LINES // 2 - 1]):
                if place != shown:
                    yield f"@{(shown := place)}"
                yield sign + _excerpt(text, 0 if at else max(alike - _LEAD, 0))


def _excerpt(text: str, start: int) -> str:
    return "…" * (start > 0) + text[start : start + _WIDTH] + "…" * (len(text) > start + _WIDTH)
