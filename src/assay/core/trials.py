"""What happened when one case ran once."""

from collections.abc import Collection
from typing import Any, Literal

from msgspec import Struct

from assay.core.conversations import Dialogue
from assay.core.spans import Span, Usage
from assay.core.streams import joined
from assay.core.text import valid_text

TrialStatus = Literal["pass", "fail", "error"]
CheckStatus = Literal["pass", "fail", "error", "skip"]

UNTIMED = 0.0
"""The `duration_ms` of a trial whose output was recorded elsewhere. Any other's is above it."""


BEFORE_THE_ERROR = "\nUp to then, "
"""In a trial's `error`, it parts the target's own from what checks of the trace found."""


class Verdict(Struct, frozen=True, omit_defaults=True, gc=False):
    """One check's answer on one trial. An error or a skip has no score."""

    status: CheckStatus
    score: float | None = None
    reason: str | None = None
    label: str | None = None
    op: str | None = None
    """The `op_id` of the step that was checked, when it was one step."""
    judged: bool = False
    """Whether a model was asked, now or (when `cached`) earlier."""
    cached: bool = False
    infrastructure: bool = False
    """Whether the error was a connection's or a provider's, rather than the evaluator's own."""
    usage: Usage | None = None
    spans: tuple[Span, ...] = ()
    """The judge's own trace; see `judge_trace_id`."""
    scores: dict[str, float] | None = None
    """The check's named scores, on the same scale as `score`."""
    turn: int | None = None
    """The turn of a conversation on which it first failed."""
    parts: tuple[int, int] | None = None
    """How many passed and how many did not, for a check of several turns or a case's own checks."""

    @property
    def passed(self) -> bool:
        return self.status == "pass"

    def __bool__(self) -> bool:
        return self.passed


PASSED = Verdict("pass", 1.0)
FAILED = Verdict("fail", 0.0)


def fail(reason: str) -> Verdict:
    return Verdict("fail", 0.0, reason)


def count_parts(verdicts: Collection[Verdict]) -> tuple[int, int] | None:
    """For the verdict that these make together."""
    passed = others = 0
    for each in verdicts:
        more, fewer = each.parts or ((1, 0) if each.passed else (0, 1))
        passed, others = passed + more, others + fewer
    return (passed, others) if passed + others > 1 else None


def skip(reason: str) -> Verdict:
    """What an evaluator returns where it does not apply to the case."""
    return Verdict("skip", reason=valid_text(str(reason)))


class Trial(Struct, frozen=True, omit_defaults=True, gc=False):
    """One line of a run's journal. A later line for the same case and repeat replaces it."""

    case: str
    repeat: int
    case_hash: str
    status: TrialStatus
    start: float
    """Seconds since the epoch."""
    duration_ms: float
    """The target's time, without the evaluators'. Replayed calls add the time that they took."""
    output: Any
    checks: dict[str, Verdict]
    """Empty when the target gave no output."""
    error: str | None = None
    yielded: int | None = None
    """How many items a generator target gave; None for any other target."""
    output_type: str | None = None
    """The output's class as "module:name", where JSON has no such type."""
    infrastructure: bool = False
    """Whether the target failed for a reason that `--resume` tries again."""
    attempt: int = 0
    usage: Usage | None = None
    """The system's own model calls; judges' are on their verdicts."""
    spans: tuple[Span, ...] = ()
    """The system's trace. Empty means that none was captured."""
    extra: bool = False
    """Whether it is beyond the run's plan. Its `repeat` then follows the planned ones."""
    masked: bool = False
    """Whether masking a secret changed the output or the trace, after the checks saw them."""
    lossy: bool = False
    """Whether JSON cannot give back the object that the checks saw as the output."""
    dialogue: Dialogue | None = None
    """Set where the target was a conversation."""
    first_token_ms: float | None = None
    """The time until the first piece of an output that the target streamed."""
    live_first_token_ms: float | None = None
    """Under replay, the least time that the first token would have taken with every call live."""
    stray_calls: bool = False
    """Whether, since the last trial ended, a model was called where no trace recorded it."""
    output_has_files: bool = False
    """Whether `output` points to files that the record keeps apart. See `core.inline_data`."""

    @property
    def whole_output(self) -> Any:
        """The output as checks and people read it: a stream's chunks are one text."""
        if (self.yielded or 0) > 1 and isinstance(self.output, list):
            text = joined(self.output)
            return str(text) if isinstance(text, str) else self.output
        return self.output


class Yielded(list[Any]):
    """Everything that a generator gave. Checks read chunks of text as one text."""


def outputs_of(output: Any, yielded: int | None) -> list[Any]:
    """Everything that a target produced, as a list."""
    if yielded is None or yielded == 1:
        return [output]
    return list(output) if yielded else []


def trace_id(run_id: str, case: str, repeat: int) -> str:
    """A trial's trace is named after the trial, so the name need not be stored."""
    return f"{run_id}/{case}#{repeat}"


def judge_trace_id(trial_trace_id: str, check: str) -> str:
    return f"{trial_trace_id}/{check}"
