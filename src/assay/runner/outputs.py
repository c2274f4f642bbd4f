"""What a target produced on one trial, live or read back from a record."""

import marshal
import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from assay.core.attachments import AttachmentError
from assay.core.conversations import Dialogue
from assay.core.inline_data import restored
from assay.core.jsonform import encode
from assay.core.recordings import seconds_saved
from assay.core.redaction import MASK
from assay.core.spans import Span, first_model_token_ms
from assay.core.trials import Trial, Verdict, Yielded
from assay.evaluators.evaluator import Evaluator

if TYPE_CHECKING:
    from assay.tracing import TraceView

_JSON_TYPES = frozenset({str, dict, list, Yielded, int, float, bool, type(None)})


class TargetResult(Struct, gc=False):
    """The first half of a trial."""

    output: Any
    start: float
    duration_ms: float
    spans: tuple[Span, ...] = ()
    yielded: int | None = None
    error: str | None = None
    failed: bool = False
    """Whether `error` is a failed assert, which is an ordinary fail."""
    infrastructure: bool = False
    verdicts: dict[str, Verdict] | None = None
    """Checks that are already settled, and are not run again."""
    output_masked: bool = False
    trace_masked: bool = False
    lossy: bool = False
    """These three say how a result that was read back differs from what the target gave."""
    first_token_ms: float | None = None
    dialogue: Dialogue | None = None
    live_first_token_ms: float | None = None
    stray_calls: bool = False

    @classmethod
    def of_trial(
        cls, trial: Trial, verdicts: dict[str, Verdict] | None = None, *, marks_masking: bool = True
    ) -> "TargetResult":
        """Without `marks_masking`, as in an older record, any mask is taken for Assay's."""
        if trial.output_has_files:
            try:
                trial = replace(trial, output=restored(trial.output))
            except AttachmentError:
                trial = replace(trial, lossy=True)
        streamed = (trial.yielded or 0) > 1 and isinstance(trial.output, list)
        output = Yielded(trial.output) if streamed else _rebuilt(trial.output, trial.output_type)
        masked = trial.masked or not marks_masking
        return cls(
            output,
            trial.start,
            trial.duration_ms,
            trial.spans,
            trial.yielded,
            None if trial.checks else trial.error,
            not trial.checks and trial.status == "fail",
            trial.infrastructure,
            verdicts,
            masked and _has_mask(trial.output),
            masked and _has_mask(trial.spans),
            trial.lossy or type_name(output) != trial.output_type,
            trial.first_token_ms,
            trial.dialogue,
            trial.live_first_token_ms,
            trial.stray_calls,
        )

    def trace(self, *, steps: bool = True) -> "TraceView":
        """Without `steps`, it has only the trial's times."""
        from assay.tracing import TraceView

        wait_ms = self.first_token_ms or first_model_token_ms(self.spans, self.start)
        if self.live_first_token_ms and seconds_saved(span.recording for span in self.spans):
            # A replayed stream is in one piece, which hides how much of it a target waits for.
            wait_ms = self.live_first_token_ms if self.yielded is None else None
        return TraceView(self.spans if steps else (), self.duration_ms, wait_ms)

    def is_altered_for(self, check: Evaluator) -> bool:
        """Whether the check would read something other than what the target gave."""
        return ((self.lossy or self.output_masked) and check.reads_output) or (
            self.trace_masked and check.reads_trace and check.reads_step_values
        )


def _has_mask(value: Any) -> bool:
    return MASK.encode() in encode(value)


def is_lossy(output: Any, recorded: Any) -> bool:
    """Whether reading back its JSON form would give anything but an equal of the output."""
    try:
        if type(output) in _JSON_TYPES:
            # It refuses a subclass at any depth, which would compare equal.
            marshal.dumps(list(output) if type(output) is Yielded else output)
            return bool(recorded != output)
        copy = _rebuilt(recorded, type_name(output))
        return type(copy) is not type(output) or bool(copy != output)
    except Exception:
        return True


def type_name(output: Any) -> str | None:
    kind = type(output)
    return None if kind in _JSON_TYPES else f"{kind.__module__}:{kind.__qualname__}"


def _rebuilt(output: Any, name: str | None) -> Any:
    """The object that evaluators got the first time, where its JSON form allows.

    A record is data from anywhere, so it imports nothing and builds only validated data types.
    """
    if name is None:
        return output
    module, _, qualified = name.partition(":")
    kind = getattr(sys.modules.get(module), "__dict__", {}).get(qualified)
    with suppress(Exception):
        if isinstance(kind, type):
            validate = getattr(kind, "model_validate", None)
            return validate(output) if validate else msgspec.convert(output, kind)
    return output
