"""Finds a provider's outage that the application caught, whose output then says nothing of it."""

from collections.abc import Sequence

from assay.core.conversations import steps_of_turn
from assay.core.spans import Span
from assay.runner.outputs import TargetResult

_PATIENCE_MS = 500
"""A healthy model takes this long, so a call that is dropped sooner shows no outage."""


def note_caught_outage(result: TargetResult) -> None:
    """Make the trial an error of infrastructure if a model call was never made up for."""
    turns = range(1, len(result.dialogue.turns_ms) + 1) if result.dialogue else ()
    for spans in [steps_of_turn(result.spans, turn) for turn in turns] or [[*result.spans]]:
        if (lost := _unanswered(spans)) is not None:
            cause = lost.error if lost.status == "error" else "It did not answer in time."
            result.error = f"A model call failed, and the application went on without it. {cause}"
            result.failed, result.infrastructure = False, True
            return


def _unanswered(spans: Sequence[Span]) -> Span | None:
    calls = [span for span in spans if span.usage is not None]
    answered = [call for call in calls if call.status != "error" and not call.unanswered]
    for call in calls:
        is_dropped = call.status == "cancelled" and call.duration_ms < _PATIENCE_MS
        if (
            call.unanswered
            and not is_dropped
            and not any(_makes_up_for(call, other) for other in answered)
        ):
            return call
    return None


def _makes_up_for(lost: Span, answered: Span) -> bool:
    """A retry or a fallback does. A call that the application dropped may have been a spare."""
    # A recorded time is exact only to a microsecond or so.
    is_later = answered.start > lost.start + lost.duration_ms / 1000 - 1e-5
    return answered.op_type == lost.op_type and (
        is_later or answered.inputs == lost.inputs or lost.status == "cancelled"
    )
