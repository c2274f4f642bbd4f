"""Each metric against the baseline's."""

from collections.abc import Iterator, Sequence

from assay.core.results import Comparison, MetricChange
from assay.core.text import counted
from assay.reports import wording as say
from assay.reports.blocks import TONES, Facts, Notes, Section, Table, Text, facts, literal, more
from assay.reports.changes import Change, shown_changes

_AMOUNTS = {
    "latency_ms": "latency",
    "first_token_ms": "time to the first token",
    "cost_usd": "cost",
    "tokens": "tokens",
}


def comparison_section(comparison: Comparison, limit: int) -> Section:
    changes = shown_changes(comparison)
    rows = [(Text("baseline", "quiet"), literal(comparison.baseline))]
    blocks = (
        change_table(changes[:limit], comparison),
        Notes([Text(comparison_legend(comparison), "quiet")]),
        Facts(rows + facts(comparison_facts(comparison))),
    )
    return Section("Against the baseline", blocks, more(len(changes), limit, "metric"))


def change_table(changes: Sequence[Change], comparison: Comparison) -> Table:
    """Of the whole run's changes, or of slices'."""
    found = [each.change for each in changes]
    columns: list[tuple[str, str, list[Text]]] = []
    if is_sliced := any(each.slice for each in changes):
        columns.append(("slice", "<", [literal(each.slice or "") for each in changes]))
        columns.append(("cases", ">", [Text(f"{x.cases:,}") for x in found]))
    columns += [
        ("metric", "<", [literal(each.metric) for each in changes]),
        ("baseline", ">", [Text(say.figure(x.baseline, x.unit)) for x in found]),
        ("now", ">", [Text(say.figure(x.candidate, x.unit)) for x in found]),
        ("change", ">", [_size(x) for x in found]),
        ("95% interval", "<", [Text(say.change_interval(x), "quiet") for x in found]),
    ]
    if not is_sliced:
        columns.append(("worse", ">", [Text(f"{x.worse:,}") for x in found]))
        columns.append(("better", ">", [Text(f"{x.better:,}") for x in found]))
    columns.append(("p", ">", [Text(say.p_value(x.adjusted_p)) for x in found]))
    if not is_sliced and _tolerances_differ(comparison):
        columns.append(("tolerance", ">", [Text(say.tolerance(x), "quiet") for x in found]))
    columns.append(("gate", "<", [gate_cell(x) for x in found]))
    header, align, cells = zip(*columns, strict=True)
    return Table(header, list(zip(*cells, strict=True)), "".join(align))


def _size(change: MetricChange) -> Text:
    tone = gate_cell(change).tone
    return Text(say.change(change), "plain" if tone == "quiet" else tone)


def gate_cell(change: MetricChange) -> Text:
    if change.verdict is not None:
        answered = " on these cases" if decided_on_these_cases(change) else ""
        return Text(change.verdict + answered, TONES[change.verdict])
    if change.flagged:
        return Text("flagged", "warning")
    return Text("not gated" if change.tolerance is None else "not regressed", "quiet")


def decided_on_these_cases(change: MetricChange) -> bool:
    found = change.these_cases
    return found is not None and found.verdict == change.verdict != "inconclusive"


def _tolerances_differ(comparison: Comparison) -> bool:
    return any(
        change.tolerance is not None
        and (change.unit != "share" or change.tolerance != comparison.tolerance)
        for change in comparison.metrics.values()
    )


def comparison_legend(comparison: Comparison) -> str:
    changes = shown_changes(comparison)
    what = "Changes" if all(x.change.unit == "share" for x in changes) else "Changes of rates"
    legend = f"{what} are in points, on {counted(comparison.cases, 'paired case')}"
    if comparison.tolerance is not None and not _tolerances_differ(comparison):
        legend += f"; the tolerance is {comparison.tolerance * 100:g}"
    if len(changes) > 1:
        legend += "; p is adjusted for multiple tests"
    return f"{legend}."


def comparison_facts(comparison: Comparison) -> Iterator[tuple[str, str]]:
    """What the table of means leaves out: extra trials, medians and 95th percentiles."""
    if comparison.unselected:
        yield "not selected", f"{comparison.unselected:,} of the baseline's cases"
    if comparison.extra_trials:
        yield "extra trials", _extra_trials(comparison)
    shown = {found.metric: found.change for found in shown_changes(comparison)}
    for name, label in _AMOUNTS.items():
        if (change := shown.get(name)) and change.medians and change.p95s:
            median, tail = (
                say.before_and_now(*x, change.unit) for x in (change.medians, change.p95s)
            )
            yield label, f"median {median}; 95th percentile {tail}{_unlike(change)}"
    before, now = comparison.baseline_median_ms, comparison.median_ms
    if "latency_ms" not in shown and before is not None and now is not None:
        unlike = _unlike(comparison.metrics.get("latency_ms"))
        yield "median latency", say.before_and_now(before, now, "ms") + unlike
    before, now = comparison.baseline_usd_per_trial, comparison.usd_per_trial
    if "cost_usd" not in shown and (before is not None or now is not None):
        moved = say.relative_change(before, now)
        yield "cost per trial", f"{say.dollars(before)} before, {say.dollars(now)} now{moved}"


def _unlike(change: MetricChange | None) -> str:
    return "" if change is None or change.comparable else "; the runs were not timed alike"


def _extra_trials(comparison: Comparison) -> str:
    moved = ", ".join(
        f"{name} changed by {say.difference(change.measured_diff, change.unit)}"
        for name, change in comparison.metrics.items()
        if change.these_cases is not None
    )
    return f"{comparison.extra_trials:,}, which the table leaves out" + (
        f"; with them, {moved}" if moved else ""
    )
