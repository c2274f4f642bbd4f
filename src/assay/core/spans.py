"""The steps of a trace, and what their model calls used."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from operator import sub
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import astuple, replace

from assay.core.recordings import Recording

# The values of `op_type` that mean something to Assay. Users may add their own.
GRAPH = "graph"
AGENT = "agent"
EMBEDDING = "embedding"
LLM = "llm"
TOOL = "tool"
TOOL_REQUEST = "tool_request"
"""A tool call in returned messages that has no result there."""
MESSAGES = "messages"
"""Records that the target returned its conversation, even one with no tool call.

Its `outputs` are the ids of the conversation's tool steps, in its order."""
GAP = "gap"
"""Records that steps may be missing or misplaced; its `error` says why."""
UNREAD = "unread_request"
"""Records that a trace with no model call sent a request which Assay could not read.

It is also the `source` of a model call that was known only by its address."""
PROGRAM = "started_program"
"""Records that the trial started the program of this name, whose model calls no trace can hold."""
NOTES = (MESSAGES, UNREAD, PROGRAM)
"""The types of span that say something of the trace, and are not steps."""

FUNCTION = "function"
"""The `provider` of a call to a function that stands in for a model."""
FAKE = "fake"
"""The `provider` of a `FakeModel`'s call, which really does use no tokens."""

ASK_FOR_USAGE = (
    'A stream must ask for it, with stream_options={"include_usage": True}, and a client that '
    "Assay cannot read needs OpenTelemetry"
)
"""The fix for a reply that came without its usage."""

MAX_NESTING = 256
"""How many enclosing spans are looked at, so that a very deep trace stays quick to read."""


class Usage(Struct, frozen=True, omit_defaults=True, gc=False):
    """Totals over model calls. Cached tokens are inside `tokens_in`, reasoning in `tokens_out`."""

    calls: int = 0
    tokens_in: int = 0
    tokens_out: int = 0
    tokens_cached: int = 0
    tokens_cache_write: int = 0
    tokens_reasoning: int = 0
    priced_usd: float = 0.0
    """The cost of the calls whose price is known."""
    unpriced: int = 0
    """How many calls have no known cost."""
    replayed: int = 0
    replayed_usd: float = 0.0
    """The part of `calls`, and of `priced_usd`, that an earlier run's replies answered."""
    unreported: int = 0
    """How many replies came without their usage, as a stream does unless it is asked."""
    lost: int = 0
    """How many of the unpriced calls sent a request that got no reply, and may yet be billed."""

    @property
    def tokens(self) -> int:
        return self.tokens_in + self.tokens_out

    @property
    def cost_usd(self) -> float | None:
        """None when any call's price is unknown."""
        return None if self.unpriced else self.priced_usd

    @property
    def spent_usd(self) -> float | None:
        """What the live calls cost."""
        if self.replayed and self.replayed == self.calls:
            return 0.0
        return None if self.unpriced else self.priced_usd - self.replayed_usd

    def with_lost_request(self) -> "Usage":
        """One call's usage, given that a request of it got no reply."""
        return replace(self, unpriced=1, lost=1, unreported=0)

    def __sub__(self, other: "Usage") -> "Usage":
        return Usage(*map(sub, astuple(self), astuple(other)))

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.calls + other.calls,
            self.tokens_in + other.tokens_in,
            self.tokens_out + other.tokens_out,
            self.tokens_cached + other.tokens_cached,
            self.tokens_cache_write + other.tokens_cache_write,
            self.tokens_reasoning + other.tokens_reasoning,
            self.priced_usd + other.priced_usd,
            self.unpriced + other.unpriced,
            self.replayed + other.replayed,
            self.replayed_usd + other.replayed_usd,
            self.unreported + other.unreported,
            self.lost + other.lost,
        )


class Span(Struct, frozen=True, omit_defaults=True, gc=False):
    """One execution of a step. `inputs` and `outputs` are JSON values."""

    op_id: str
    op_name: str
    op_full_name: str
    op_type: str
    start: float
    """Seconds since the epoch."""
    duration_ms: float
    parent_id: str | None = None
    inputs: Any = None
    outputs: Any = None
    status: Literal["ok", "error", "cancelled"] = "ok"
    error: str | None = None
    model: str | None = None
    provider: str | None = None
    usage: Usage | None = None
    """Set on model calls alone, so that a sum over spans counts each token once."""
    call_id: str | None = None
    """On a tool step, the id that the model gave the call."""
    finish_reason: str | None = None
    source: str | None = None
    """The OpenTelemetry instrumentation that reported it. None for Assay's own steps."""
    endpoint: str | None = None
    """Where a model call went, without credentials or query."""
    first_token_ms: float | None = None
    """From the start of a streamed model call to its first token."""
    streamed: bool = False
    """Whether `outputs` lists what a generator yielded."""
    recording: Recording | None = None
    """What `--replay` needs of a model call."""
    unanswered: bool = False
    """Whether a model call met an outage, or was given up before its reply began."""
    throttled_ms: int = 0
    """How long a model call waited for the run's own rate limits."""
    retries: int = 0
    """How often the application sent a model call again after an HTTP error."""

    @property
    def lacks_tokens(self) -> bool:
        """Whether it is a model call that may have used tokens, and counted none."""
        if (usage := self.usage) is None or usage.tokens_in or usage.tokens_out:
            return False
        return self.provider != FAKE and (self.status != "error" or usage.unpriced > 0)


def total_usage(spans: Iterable[Span]) -> Usage | None:
    """The usage of a trace, or None when it has no model call."""
    total = None
    for span in spans:
        if span.usage is not None:
            total = span.usage if total is None else total + span.usage
    return total


def first_model_token_ms(spans: Iterable[Span], start: float) -> float | None:
    """The time from `start` to the first token of any model call that streamed."""
    waits = [
        max(span.start - start, 0) * 1000 + span.first_token_ms
        for span in spans
        if span.first_token_ms is not None
    ]
    return min(waits) if waits else None


def ancestors(span: Span, by_id: Mapping[str, Span]) -> Iterator[Span]:
    """The spans that enclose one, nearest first. Spans from outside may name parents in a loop."""
    seen = {span.op_id}
    while span.parent_id is not None and span.parent_id in by_id and span.parent_id not in seen:
        if len(seen) > MAX_NESTING:
            return
        span = by_id[span.parent_id]
        seen.add(span.op_id)
        yield span


def unmetered(spans: Sequence[Span]) -> list[Span]:
    """Steps marked as a model's that hold no call which Assay could see."""
    steps = [span for span in spans if span.op_type == LLM and span.usage is None]
    if not steps:
        return []
    by_id = {span.op_id: span for span in spans}
    enclosing = {
        outer.op_id
        for span in spans
        if span.usage or span.op_type == LLM
        for outer in ancestors(span, by_id)
    }
    return [step for step in steps if step.op_id not in enclosing]


def elapsed_ms(spans: Sequence[Span]) -> float:
    """The time from the first start to the last end."""
    origin = min((span.start for span in spans), default=0.0)
    return max(((span.start - origin) * 1000 + span.duration_ms for span in spans), default=0.0)


def as_tree(spans: Sequence[Span]) -> list[tuple[int, Span]]:
    """Each span with its depth, after its parent. Siblings keep their order."""
    by_id = {span.op_id: span for span in spans}
    position = {span.op_id: index for index, span in enumerate(spans)}

    def path(span: Span) -> list[int]:
        return [position[step.op_id] for step in (span, *ancestors(span, by_id))][::-1]

    return [(len(path(span)) - 1, span) for span in sorted(spans, key=path)]
