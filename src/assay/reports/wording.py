"""How every report words a number or a value."""

from math import floor, log10
from typing import Any

import msgspec

from assay.core.inline_data import with_file_names
from assay.core.jsonform import encode
from assay.core.measures import UNIT_SCALE
from assay.core.results import Estimate, Measured, MetricChange, Unit
from assay.core.spans import ASK_FOR_USAGE, Usage
from assay.core.text import counted
from assay.core.trials import Verdict
from assay.gate import wording as gate_wording


def percent(share: float) -> str:
    """Rounding never turns "nearly all" into 100%, nor "a few" into 0%."""
    if 1e-9 < share < 1 - 1e-9:
        share = min(max(share, 0.001), 0.999)
    return f"{abs(share):.1%}"


def figure(value: float, unit: Unit) -> str:
    if unit == "share":
        return percent(value)
    if unit == "score" and abs(value) < 10:
        return f"{round(value, 3) + 0.0:.3f}".removesuffix("0")
    return duration(value) if unit == "ms" else gate_wording.figure(value, unit)


def interval(estimate: Estimate) -> str:
    return f"{figure(estimate.ci_lo, estimate.unit)} to {figure(estimate.ci_hi, estimate.unit)}"


def scale(result: Measured) -> str:
    """Nothing for the usual one, from 0 to 1."""
    ends = result.scale
    return "" if ends is None or ends == UNIT_SCALE else f"{ends[0]:g} to {ends[1]:g}"


def points(difference: float) -> str:
    """A difference of two shares in percentage points. A small one shows its first digit."""
    if abs(size := difference * 100) < 1e-10:
        return "0.0"
    return f"{size:+.{1 if abs(size) >= 0.05 else -floor(log10(abs(size)))}f}"


def difference(value: float, unit: Unit) -> str:
    if unit == "share":
        return points(value)
    return "0" if abs(value) < 1e-12 else "+-"[value < 0] + figure(abs(value), unit)


def change(found: MetricChange) -> str:
    """In the metric's own unit, and for an amount also against the baseline's."""
    text = difference(found.diff, found.unit)
    if found.higher_is_better or not found.diff:
        return text
    return text + _ratio(found.baseline, found.candidate, found.unit)


def change_interval(found: MetricChange) -> str:
    return f"{difference(found.ci_lo, found.unit)} to {difference(found.ci_hi, found.unit)}"


def tolerance(found: MetricChange) -> str:
    limit = found.tolerance
    return "" if limit is None else difference(limit, found.unit).removeprefix("+")


def before_and_now(before: float, now: float, unit: Unit, ratio: bool = True) -> str:
    text = f"{figure(before, unit)} before, {figure(now, unit)} now"
    return text + _ratio(before, now, unit) * ratio


def _ratio(before: float, now: float, unit: Unit) -> str:
    """Under a millisecond, it would only show the clock's noise."""
    return "" if unit == "ms" and max(before, now) < 1 else relative_change(before, now)


def p_value(p: float) -> str:
    return "<0.0001" if p < 0.0001 else f"{p:.4g}"


def duration(ms: float) -> str:
    if ms < 0.01:
        return "<0.01 ms"
    if ms < 999.5:
        return f"{ms:.2f} ms" if ms < 10 else f"{ms:.0f} ms"
    if ms < 59_950:
        return f"{ms / 1000:.1f} s"
    minutes, seconds = divmod(round(ms / 1000), 60)
    return f"{minutes} min {seconds} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def dollars(usd: float | None) -> str:
    """An unknown cost never reads as zero, and neither does a tiny one."""
    if usd is None:
        return "unknown"
    if usd == 0 or usd >= 1:
        return f"${usd:,.2f}"
    if usd < 0.000001:
        return "<$0.000001"
    return f"${usd:.4f}" if usd >= 0.01 else f"${usd:.6f}"


def spending(usd: float | None, usage: Usage) -> str:
    if not usage.calls:
        return "unknown (no model call was seen)" if usd is None else dollars(usd)
    text = (
        f"{dollars(usd)} for {counted(usage.calls, 'call')}, "
        f"{usage.tokens_in:,} tokens in and {usage.tokens_out:,} out"
    )
    if usage.replayed:
        text += f"; {usage.replayed:,} replayed"
        if usage.cost_usd is not None:
            text += f" (with every call live, {dollars(usage.cost_usd)})"
    if usage.unpriced:
        lacking = {
            "price": usage.unpriced - usage.unreported - usage.lost,
            "usage": usage.unreported,
            "reply": usage.lost,
        }
        text += "".join(f"; no {x} for {counted(n, 'call')}" for x, n in lacking.items() if n > 0)
        if usage.priced_usd:
            text += f", {dollars(usage.priced_usd)} for the rest"
        if usage.unreported:
            text += f". {ASK_FOR_USAGE}"
    return text


def relative_change(before: float | None, after: float | None) -> str:
    """Text to append to a pair of figures, or nothing where there is no ratio."""
    return f" ({after / before - 1:+z,.0%})" if before and after is not None else ""


def reason(verdict: Verdict) -> str:
    """A judge's words seldom give its score, which tells a near miss from a bad one."""
    if verdict.judged and verdict.score and verdict.reason:
        return f"score {verdict.score:.3g}: {verdict.reason}"
    return verdict.reason or ""


def json_value(value: Any) -> str:
    """JSON on one line, so that `0`, `"0"`, `false`, `""`, `[]` and `null` all look different."""
    if value is msgspec.UNSET:
        return "(absent)"
    return msgspec.json.format(encode(with_file_names(value)), indent=0).decode()
