"""How the gate's reasons write numbers and names."""

from collections.abc import Sequence
from math import floor, log10

from assay.core.results import MetricChange, Unit

_AMOUNTS = {
    "cost_usd": "cost per trial",
    "tokens": "token count per trial",
    "latency_ms": "latency",
    "first_token_ms": "time to the first token",
}
_STATISTICS = {"mean": "", "median": "median ", "p95": "95th percentile of the "}


def listed(names: Sequence[str], limit: int = 5) -> str:
    shown = [repr(name) for name in names[:limit]]
    if len(names) > limit:
        shown.append(f"{len(names) - limit:,} more")
    return f"{', '.join(shown[:-1])} and {shown[-1]}" if len(shown) > 1 else "".join(shown)


def subject(metric: str, unit: Unit, slice: str | None = None, statistic: str = "mean") -> str:
    """A metric as a sentence starts with it."""
    check, _, part = metric.rpartition(".")
    if unit == "share":
        what = "pass rate" if metric == "pass" else f"pass rate of {metric!r}"
    elif unit == "score":
        kind = {"score": "mean score", "macro_f1": "macro F1"}.get(part)
        what = f"{kind} of {check!r}" if kind else f"score {metric!r}"
    else:
        what = _STATISTICS[statistic] + _AMOUNTS[metric]
    return f"The {what}" if slice is None else f"The {what} in {slice!r}"


def figure(value: float, unit: Unit, unlike: float | None = None) -> str:
    """A value in its unit, with the digits that it takes to tell it from `unlike`."""
    if unit == "share":
        return f"{hundredths(value, unlike)}%"
    digits = max(2 - floor(log10(abs(value))), 0) if abs(value) > 1e-12 else 0
    if unlike is not None and abs(value - unlike) > 1e-10:
        while round(value, digits) == round(unlike, digits):
            digits += 1
    text = f"{abs(value):,.{digits}f}"
    text = text.rstrip("0").rstrip(".") if digits else text
    sign = "-" if value < -1e-12 else ""
    return sign + {"usd": f"${text}", "ms": f"{text} ms"}.get(unit, text)


def size_of(change: MetricChange) -> str:
    """How far a metric moved, either way: in points, on its scale, or relative to the baseline."""
    size, limit = abs(change.diff), change.tolerance if change.gain < 0 else None
    if change.unit == "share":
        return f"{hundredths(size, limit)} points"
    if change.unit == "score" or not change.baseline:
        return figure(size, change.unit, limit)
    return f"{size / change.baseline:,.{0 if size > change.baseline else 1}%}"


def in_brief(metric: str, slice: str | None, change: MetricChange) -> str:
    """A change in a few words, as in "cost_usd up 580%" or "lang:es down 91.7 points"."""
    names = (slice, None if slice and metric == "pass" else metric)
    moved = f"{'up' if change.diff > 0 else 'down'} {size_of(change)}"
    doubt = "" if change.comparable else " (not timed alike)"
    return f"{' '.join(filter(None, names))} {moved}{doubt}"


def hundredths(share: float, unlike: float | None = None) -> str:
    """A share in percent, with the digits that it takes to tell it from `unlike`."""
    digits = 1
    if unlike is not None and abs(share - unlike) > 1e-8:
        while round(share * 100, digits) == round(unlike * 100, digits):
            digits += 1
    return f"{share * 100:z.{digits}f}"


def setting(share: float) -> str:
    """A share that the user chose, in percent."""
    return f"{share * 100:.6g}"


def p_value(p: float) -> str:
    return "p < 0.0001" if p < 0.0001 else f"p = {p:.2g}"
