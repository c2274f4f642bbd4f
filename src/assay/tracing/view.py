"""`TraceView`: what an evaluator sees of a trial's trace."""

from collections.abc import Iterable
from functools import cached_property
from itertools import groupby

from msgspec.structs import astuple

from assay.core.errors import EvaluatorError
from assay.core.spans import (
    AGENT,
    EMBEDDING,
    GAP,
    GRAPH,
    LLM,
    MESSAGES,
    NOTES,
    PROGRAM,
    TOOL,
    TOOL_REQUEST,
    UNREAD,
    Span,
    Usage,
    ancestors,
    elapsed_ms,
    total_usage,
)
from assay.tracing.calls import ToolCall, require_known_replies, tool_calls
from assay.tracing.summary import summarize

_OFF_PATH = frozenset({GRAPH, AGENT, "branch", LLM, EMBEDDING, TOOL_REQUEST})
_PLAIN_ENDINGS = frozenset({"stop", "end_turn", "stop_sequence", "length", "max_tokens"})


class OpRow(Span, frozen=True):
    """A span, with the names of the steps that enclose it as `ctx`, outermost first."""

    ctx: tuple[str, ...] = ()

    @property
    def cost_usd(self) -> float | None:
        """None unless this is a model call whose price is known."""
        return None if self.usage is None else self.usage.cost_usd


class TraceView:
    """The steps of one trial. It is made from spans alone, so live and stored runs read alike."""

    def __init__(
        self,
        spans: Iterable[Span],
        duration_ms: float | None = None,
        first_token_ms: float | None = None,
    ) -> None:
        self.first_token_ms = first_token_ms
        """From the trial's start. None if nothing was streamed."""
        self._spans = sorted(spans, key=lambda span: span.start)
        self._duration_ms = duration_ms
        for span in self._spans:
            if span.op_type == GAP:
                raise EvaluatorError(f"The trace is incomplete: {span.error}")

    @cached_property
    def rows(self) -> list[OpRow]:
        """Every step, in start order."""
        by_id = {span.op_id: span for span in self._spans}
        return [
            OpRow(*astuple(span), ctx=tuple(up.op_name for up in ancestors(span, by_id))[::-1])  # type: ignore[misc]
            for span in self._spans
            if span.op_type not in NOTES
        ]

    def ops(
        self,
        name: str | None = None,
        type: str | None = None,
        under: str | None = None,
        status: str | None = None,
    ) -> list[OpRow]:
        """The steps that fit every filter. A name may be a dotted tail of the full name."""
        return [
            row
            for row in self.rows
            if (name is None or _ends_with((*row.ctx, row.op_name), name))
            and (type is None or row.op_type == type)
            and (status is None or row.status == status)
            and (under is None or _is_under(row, under))
        ]

    def first(self, name: str) -> OpRow | None:
        return next(iter(self.ops(name)), None)

    def last(self, name: str) -> OpRow | None:
        return next(reversed(self.ops(name)), None)

    def path(self, types: Iterable[str] | str | None = None, collapse: bool = False) -> list[str]:
        """Step names in order; with `collapse`, a run of one name is given once.

        Groups, branches and model calls are left out unless `types` names them.
        """
        if types is None:
            rows = [
                row
                for row in self.rows
                if row.op_type not in _OFF_PATH or (row.op_type == LLM and row.usage is None)
            ]
        else:
            wanted = {types} if isinstance(types, str) else set(types)
            # A step marked as a model's stands for the model calls that it makes.
            marked = {row.op_id for row in self.ops(type=LLM) if row.usage is None}
            rows = [
                row
                for row in self.rows
                if row.op_type in wanted and not (row.usage and row.parent_id in marked)
            ]
        names = [row.op_name for row in rows]
        return [name for name, _ in groupby(names)] if collapse else names

    def llm_calls(self) -> list[OpRow]:
        """The model calls, priced or not."""
        return [row for row in self.rows if row.usage is not None]

    def tool_calls(self) -> list[ToolCall]:
        """Every tool call. One that a model asked for and a tool step ran is there once."""
        if not self.from_messages and not any(span.op_type == TOOL for span in self._spans):
            for row in self.llm_calls():
                unseen = row.op_type == LLM and row.outputs is None and row.status == "ok"
                if unseen and row.finish_reason not in _PLAIN_ENDINGS:
                    raise EvaluatorError(
                        f"The reply of {row.op_name!r} is not in the trace, so its tool calls are "
                        "unknown. Have the instrumentation record message content, or mark the "
                        'tools with @op(type="tool").'
                    )
        require_known_replies(self._spans)
        return tool_calls(self._spans)

    def errors(self) -> list[OpRow]:
        """The steps that did not end `ok`."""
        return [row for row in self.rows if row.status != "ok"]

    @property
    def from_messages(self) -> bool:
        """Whether the target returned its conversation, and tool calls were read from that."""
        return any(span.op_type == MESSAGES for span in self._spans)

    @property
    def unread_host(self) -> str | None:
        """In a trace with no model call, a host that was sent a POST which might have been one."""
        return next((span.op_name for span in self._spans if span.op_type == UNREAD), None)

    @property
    def programs(self) -> list[str]:
        """The names of those that the trial started."""
        return [span.op_name for span in self._spans if span.op_type == PROGRAM]

    @cached_property
    def usage(self) -> Usage:
        return total_usage(self._spans) or Usage()

    @property
    def duration_ms(self) -> float:
        """The trial's time where it is known, or else from the first start to the last end."""
        return elapsed_ms(self._spans) if self._duration_ms is None else self._duration_ms

    @property
    def cost_usd(self) -> float | None:
        """None when any call's price is unknown."""
        return None if self.unread_host else self.usage.cost_usd

    @property
    def unpriced(self) -> int:
        return self.usage.unpriced

    @property
    def tokens_in(self) -> int:
        return self.usage.tokens_in

    @property
    def tokens_out(self) -> int:
        return self.usage.tokens_out

    @property
    def tokens(self) -> int:
        return self.usage.tokens

    def summary(self) -> str:
        """The trace as text for a judge. It has no times or ids, so equal runs read the same."""
        return summarize(self._spans, tool_calls(self._spans))

    def __repr__(self) -> str:
        return f"<TraceView of {len(self.rows)} steps>"


def _ends_with(names: tuple[str, ...], tail: str) -> bool:
    """Names may hold dots themselves, as models' do, so a tail must begin where a name does."""
    return any(".".join(names[start:]) == tail for start in reversed(range(len(names))))


def _is_under(row: OpRow, group: str) -> bool:
    return any(_ends_with(row.ctx[: depth + 1], group) for depth in range(len(row.ctx)))
