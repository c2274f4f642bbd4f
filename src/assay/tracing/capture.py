"""Collects the spans of one trace."""

from asyncio import AbstractEventLoop, Task
from collections import deque
from contextvars import ContextVar
from operator import attrgetter
from threading import Lock
from time import perf_counter, time
from typing import Any, Literal, Protocol

from msgspec.structs import replace

from assay.core.jsonform import to_json, valid_text
from assay.core.recordings import Recording
from assay.core.spans import GAP, LLM, PROGRAM, UNREAD, Span, Usage
from assay.core.trials import Yielded
from assay.tracing.messages import conversation_in, without_history
from assay.tracing.ownership import (
    SpawnedWork,
    TrialTask,
    TrialThread,
    running_task,
    unplaced,
    unproven_task,
)
from assay.tracing.processes import ELSEWHERE, children

UNFINISHED = "The step was still running when the trial ended."

# Steps are timed on the monotonic clock, so that their order survives a change of the wall clock.
EPOCH = time() - perf_counter()
_adopting = Lock()


class Turns(Protocol):
    """A conversation, which makes its trace turn by turn."""

    def spans(self, steps: "list[Step]") -> list[Span]: ...


class Capture:
    """One trace in progress: a target's, or one evaluator's, on one trial.

    Creating one makes it current in the calling context, which the runner gives to no one else.
    One is made for every call of users' code, so it stays cheap until a step arrives.
    """

    __slots__ = (
        "_clock",
        "began_on",
        "case",
        "first_token_at",
        "is_paced",
        "programs",
        "repeat",
        "replies",
        "returned",
        "spawned",
        "steps",
        "turns",
        "unread",
    )
    began_on: "tuple[int, AbstractEventLoop | None]"
    """The thread and the loop of its first line. It is set along with `replies`."""
    is_paced: bool
    """Whether they are to take as long as they did live. So is this."""

    def __init__(self, case: str, repeat: int) -> None:
        self.case = case
        self.repeat = repeat
        self.steps: list[Step] | None = []
        """None once the trace is finished."""
        self.spawned: tuple[SpawnedWork, ...] = ()
        self.returned = False
        self.unread: str | None = None
        """A host that was sent a request which Assay could not read."""
        self.programs: tuple[str, ...] = ()
        self.replies: dict[str, deque[Recording]] | None = None
        """By request, the replies of an earlier trial that are still on offer to this one."""
        self.turns: Turns | None = None
        self.first_token_at: float | None = None
        """The `perf_counter()` at which the first piece of a streamed output arrived."""
        self._clock = unplaced.clock
        capture_var.set(self)

    def adopt(self, work: SpawnedWork) -> None:
        with _adopting:
            self.spawned += (work,)

    def finish(self, output: Any = None, given: Any = None) -> tuple[Span, ...]:
        """The trace in start order, with any steps that `output` itself tells of.

        Steps that are still open are recorded as cancelled, and later ones are not recorded.
        Messages that only repeat the input, `given`, are not this trial's.
        """
        steps, self.steps = self.steps, None
        self.returned = output is not None
        turns = self.turns
        is_plain = output is None or type(output) is str
        messages = None if is_plain or turns else conversation_in(output)
        if not steps and messages is None and turns is None and self._clock == unplaced.clock:
            return ()
        spans = (turns.spans if turns else spans_of_steps)(steps or [])
        if messages is not None:
            messages = without_history(messages, given)
        elif children.took_steps:
            end = EPOCH + perf_counter()
            spans.append(Span(GAP, GAP, GAP, GAP, end, 0.0, status="error", error=ELSEWHERE))
        if messages is not None:
            from assay.tracing.calls import with_conversation

            spans = with_conversation(spans, messages, EPOCH + perf_counter())
        if self.unread and spans and all(span.usage is None for span in spans):
            end = EPOCH + perf_counter()
            spans.append(Span(UNREAD, self.unread, self.unread, UNREAD, end, 0.0))
        if self.programs and spans:
            end = EPOCH + perf_counter()
            spans += (Span(f"{PROGRAM} {x}", x, x, PROGRAM, end, 0.0) for x in self.programs)
        if self._clock != unplaced.clock and (gap := unplaced.since(self._clock, self.spawned)):
            end = EPOCH + perf_counter()
            spans.append(Span(GAP, GAP, GAP, GAP, end, 0.0, status="error", error=gap))
        return tuple(spans)


class Step:
    """A span in the making."""

    __slots__ = (
        "capture", "end", "error", "inputs", "name", "outputs", "parent", "start", "status", "type",
    )  # fmt: skip

    @staticmethod
    def enclosing() -> "Step | None":
        """The innermost open step. The OpenTelemetry hook widens this to its spans."""
        return step_var.get()

    def __init__(self, capture: Capture, name: str, type: str, inputs: Any) -> None:
        parent = self.enclosing()
        self.capture = capture
        self.parent = parent if parent is not None and parent.capture is capture else None
        self.name = name
        self.type = type
        self.inputs = inputs
        self.outputs: Any = None
        self.status: Literal["ok", "error", "cancelled"] = "ok"
        self.error: str | None = None
        self.end: float | None = None
        self.start = perf_counter()
        if (steps := capture.steps) is not None:
            steps.append(self)

    def note_free_request(self) -> None:
        """It sent one that names a model and uses none of its tokens."""

    def succeed(self, outputs: Any) -> None:
        end = perf_counter()
        self.outputs = to_json(outputs)
        self.end = end

    def fail(self, error: BaseException) -> None:
        from assay.core.failures import describe_failure

        self.status = "error" if isinstance(error, Exception) else "cancelled"
        self.error = describe_failure(error)
        self.end = perf_counter()

    def span(self, op_id: str, parent: Span | None) -> Span | None:
        """None for a step that turns out to be of no interest."""
        end, streamed = self.end, type(self.outputs) is Yielded
        return Span(
            op_id,
            self.name,
            self.name if parent is None else f"{parent.op_full_name}.{self.name}",
            self.type,
            EPOCH + self.start,
            ((perf_counter() if end is None else end) - self.start) * 1000,
            None if parent is None else parent.op_id,
            self.inputs,
            # An open generator goes on adding to its list.
            list(self.outputs) if streamed else self.outputs,
            "cancelled" if end is None else self.status,
            UNFINISHED if end is None else self.error,
            streamed=streamed,
        )


class Inside:
    """Makes a step the parent of what runs in the block, and records what the block raises."""

    __slots__ = ("_outer", "_step")

    def __init__(self, step: Step) -> None:
        self._step = step

    def __enter__(self) -> None:
        self._outer = step_var.get()
        step_var.set(self._step)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        # The garbage collector closes an abandoned coroutine in whatever context it is in.
        if step_var.get() is self._step:
            step_var.set(self._outer)
        if error is not None and not isinstance(error, _ENDINGS):
            self._step.fail(error)


_ENDINGS = (StopIteration, StopAsyncIteration, GeneratorExit)


class ModelCall(Step):
    """A call to a model. It starts with its request, so one never answered is still traced.

    `inputs` is a JSON value that no one will change.
    """

    __slots__ = (
        "endpoint", "finish_reason", "first_token_ms", "model", "open_requests", "provider",
        "recording", "retries", "throttled_ms", "unanswered", "usage",
    )  # fmt: skip

    def __init__(
        self, capture: Capture, name: str, model: str | None, provider: str | None, inputs: Any
    ) -> None:
        self.model = model
        self.provider = provider
        self.endpoint: str | None = None
        self.finish_reason: str | None = None
        self.first_token_ms: float | None = None
        self.recording: Recording | None = None
        self.unanswered = False
        self.retries = self.throttled_ms = 0
        self.open_requests = 0
        """Its requests that have had no reply. A provider may bill for them all the same."""
        self.usage: Usage | None = Usage(calls=1)
        """None leaves it out of the trace."""
        super().__init__(capture, valid_text(name), LLM, inputs)

    def fail(self, error: BaseException) -> None:
        from assay.core.failures import is_infrastructure

        super().fail(error)
        self.unanswered = self.status == "cancelled" or is_infrastructure(error)

    def supersede(self, attempt: "ModelCall") -> None:
        """Stand for an earlier attempt that failed, which is then no call of its own."""
        self.open_requests += attempt.open_requests
        self.retries = attempt.retries + 1
        attempt.usage = None

    def has_children(self) -> bool:
        return any(step.parent is self for step in self.capture.steps or ())

    def span(self, op_id: str, parent: Span | None) -> Span | None:
        if (usage := self.usage) is None:
            return None
        span = super().span(op_id, parent)
        return span and replace(
            span,
            model=self.model,
            provider=self.provider,
            usage=usage.with_lost_request() if self.open_requests else usage,
            finish_reason=self.finish_reason,
            endpoint=self.endpoint,
            first_token_ms=self.first_token_ms,
            recording=self.recording,
            throttled_ms=self.throttled_ms,
            retries=self.retries,
            unanswered=self.unanswered or self.end is None,
        )


def spans_of_steps(steps: list[Step]) -> list[Span]:
    made: dict[Step | None, Span | None] = {}
    spans: list[Span] = []
    for step in sorted(steps, key=attrgetter("start")):
        parent = made.get(step.parent)
        span = step.span(str(len(spans) + 1), parent)
        made[step] = span or parent
        if span is not None:
            spans.append(span)
    if any(span.source is not None for span in spans):
        from assay.tracing.overlap import count_once

        return count_once(spans)
    return spans


capture_var: ContextVar[Capture | None] = ContextVar("assay_capture", default=None)
step_var: ContextVar[Step | None] = ContextVar("assay_step", default=None)
thread_var: ContextVar[TrialThread | None] = ContextVar("assay_thread", default=None)
exports_spans: ContextVar[bool] = ContextVar("assay_exports_spans", default=True)
"""Whether OpenTelemetry spans that start here also reach the application's own provider."""
current_capture = capture_var.get


def claim_step() -> Capture | None:
    """The trace that a step starting here belongs to. A step that has none is noted as lost."""
    if children.is_inside_one:
        children.note_step()
    capture = capture_var.get()
    if capture is None:
        unplaced.step_lost()
        return None
    thread = thread_var.get()
    if thread is not None and thread.owner is not capture:
        thread = None
    if capture.steps is None:
        if work := thread or _followed(running_task(), capture):
            unplaced.step_after_trial(work, capture.returned)
        return None
    if work := thread or _followed(unproven_task(), capture):
        unplaced.step_in(work)
    return capture


def claim_model_call() -> Capture | None:
    """`claim_step` for a model call. One that no trace records leaves the run's cost unknown."""
    if children.is_inside_one:
        children.note_call()
    capture = claim_step()
    # A trial that gave no output has no cost for its late calls to be missing from.
    if capture is None and ((ended := capture_var.get()) is None or ended.returned):
        unplaced.stray_calls += 1
    return capture


def _followed(task: "Task[Any] | None", capture: Capture) -> SpawnedWork | None:
    if task is None:
        return None
    if task not in unplaced.running:
        work = unplaced.running[task] = TrialTask(task, capture)
        task.add_done_callback(unplaced.running.pop)
        capture.adopt(work)
    return unplaced.running[task]
