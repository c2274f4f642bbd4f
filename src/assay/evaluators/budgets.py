"""`budget`: limits on what one trial may take."""

import math
from collections.abc import Iterator

from assay.core.errors import EvaluatorError, UsageError
from assay.core.spans import ASK_FOR_USAGE, Span, unmetered
from assay.core.trials import PASSED, UNTIMED, Verdict, fail
from assay.evaluators.evaluator import Evaluator, builtin
from assay.tracing.programs import why_uncounted
from assay.tracing.view import TraceView

_TIMES = {"ms", "first_token_ms"}


def budget(
    *,
    ms: float | None = None,
    first_token_ms: float | None = None,
    cost_usd: float | None = None,
    tokens: int | None = None,
    llm_calls: int | None = None,
    name: str | None = None,
) -> Evaluator:
    """Passes when the trial is within every limit given, inclusive. An unknown amount is not."""
    settings = {
        "ms": ms,
        "first_token_ms": first_token_ms,
        "cost_usd": cost_usd,
        "tokens": tokens,
        "llm_calls": llm_calls,
    }
    limits = {what: limit for what, limit in settings.items() if limit is not None}
    if not limits:
        raise UsageError(f"budget needs at least one limit: {', '.join(settings)}.")
    for what, limit in limits.items():
        if (
            isinstance(limit, bool)
            or not isinstance(limit, int | float)
            or not 0 <= limit < math.inf
        ):
            raise UsageError(f"budget's {what} is a number of 0 or more, not {limit!r}.")

    def check(trace: TraceView) -> Verdict:
        if "ms" in limits and trace.duration_ms == UNTIMED:
            raise EvaluatorError("The output was recorded, so the time that it took is unknown.")
        if "first_token_ms" in limits and trace.first_token_ms is None:
            raise EvaluatorError(
                "Nothing was streamed live, so the time to the first token is unknown. Have the "
                "target yield its reply or answer with a stream, or give its model stream=True, "
                "and run without --replay."
            )
        if counts_calls and trace.from_messages and not trace.llm_calls():
            raise EvaluatorError(
                "The target's messages do not say what its model calls used. Make the calls "
                "through assay.llm() or a provider's SDK, or instrument them with OpenTelemetry."
            )
        problems = [*_overruns(trace, limits), *_unknowns(trace, limits)]
        return fail(" ".join(problems)) if problems else PASSED

    counts_calls = not limits.keys() <= _TIMES
    evaluator = builtin(check, "budget", name, **limits)
    evaluator.reads_steps, evaluator.reads_step_values = counts_calls, False
    evaluator.counts_calls = counts_calls
    return evaluator


def _overruns(trace: TraceView, limits: dict[str, float]) -> Iterator[str]:
    used = {
        "ms": trace.duration_ms,
        "first_token_ms": trace.first_token_ms or 0.0,
        # Summing prices leaves an error far below any real one, which must not break a tie.
        "cost_usd": round(trace.usage.priced_usd, 12),
        "tokens": trace.tokens,
        "llm_calls": len(trace.llm_calls()) + len(unmetered(trace.rows)),
    }
    for what, limit in limits.items():
        if used[what] > limit:
            yield f"{what} was {used[what]:.10g}, over the limit of {limit:.10g}."


def _unknowns(trace: TraceView, limits: dict[str, float]) -> Iterator[str]:
    calls = trace.llm_calls()
    if limits.keys() - _TIMES and (host := trace.unread_host):
        yield (
            f"What the trial used is unknown: it showed no model call, but sent {host} a request "
            "that Assay cannot read. Call models through assay.llm() or a provider's SDK, or "
            "instrument the client with OpenTelemetry."
        )
    if limits.keys() - _TIMES and (why := why_uncounted(trace.programs)):
        yield f"What the trial used is unknown: {why}"
    if limits.keys() & {"cost_usd", "tokens"}:
        for call in calls:
            if call.status == "cancelled" or (call.usage and call.usage.lost):
                fate = "was abandoned" if call.status == "cancelled" else "lost a reply"
                yield f"A call to {call.op_name!r} {fate}, so what it used is unknown."
                return
    unpriced: list[Span] = [call for call in calls if call.cost_usd is None]
    if "cost_usd" in limits and (unknown := unpriced + unmetered(trace.rows)):
        model = unknown[0].model or unknown[0].op_name
        lack = f"reported no usage{_fix(unknown[0])}" if _fix(unknown[0]) else "has no price"
        yield f"The cost is unknown, since a call to {model!r} {lack}."
    uncounted: list[Span] = [call for call in calls if call.lacks_tokens]
    if "tokens" in limits and (unknown := uncounted + unmetered(trace.rows)):
        name, fix = unknown[0].op_name, _fix(unknown[0])
        yield f"The tokens are unknown, since a call to {name!r} reported none{fix}."


def _fix(call: Span) -> str:
    return f". {ASK_FOR_USAGE}" if call.usage and call.usage.unreported else ""
