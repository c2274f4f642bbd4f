"""What a report says about the whole run, in no particular format."""

from collections.abc import Iterator

from assay.core.experiments import Experiment, JudgeSummary
from assay.core.results import Comparison, Estimate
from assay.core.text import counted
from assay.reports import wording as say
from assay.reports.blocks import (
    ROWS_PER_CASE,
    Facts,
    Notes,
    Section,
    Table,
    Text,
    facts,
    literal,
    more,
)
from assay.reports.case_histories import history_sections
from assay.reports.case_sections import change_sections
from assay.reports.comparison_section import comparison_section
from assay.reports.confusion import confusion_sections
from assay.reports.differences import difference_sections
from assay.reports.metric_sections import (
    amount_sections,
    estimate_cells,
    metrics_section,
    shown_amounts,
)
from assay.reports.replay import replay_sections
from assay.reports.report import Result
from assay.reports.slice_sections import moved_sections, standing_sections
from assay.stores.derive import annotation


def leading_sections(report: Result, limit: int) -> Iterator[Section]:
    """What comes straight after the verdict."""
    return moved_sections(report.experiment, limit * 2)


def number_sections(report: Result, limit: int) -> Iterator[Section]:
    """The metrics, and how they compare with the baseline's."""
    run = report.experiment
    if run.metrics:
        yield metrics_section(report, limit * ROWS_PER_CASE)
    if run.comparison:
        yield comparison_section(run.comparison, limit * ROWS_PER_CASE)
    yield from standing_sections(run, limit * 2)
    yield from confusion_sections(run, limit)
    yield from amount_sections(run)


def closing_sections(report: Result, limit: int) -> Iterator[Section]:
    """Everything that follows the numbers and the cases to fix."""
    if comparison := report.experiment.comparison:
        yield from history_sections(report.experiment, limit)
        yield from difference_sections(report.experiment)
        if comparison.pairwise:
            yield _pairwise(comparison)
        yield from change_sections(comparison, limit)
    yield from run_sections(report, limit)


def run_sections(report: Result, limit: int) -> Iterator[Section]:
    """How the run went, apart from any baseline."""
    run, rows = report.experiment, limit * ROWS_PER_CASE
    yield from replay_sections(run, limit)
    yield from _reliability(run)
    if run.judges:
        yield _judges(run, rows)
    yield Section("Time and cost", [Facts(facts(_time_and_cost(report)))])
    if run.warnings:
        notes = Notes([Text(warning, "warning") for warning in run.warnings[:rows]])
        yield Section("Warnings", [notes], more(len(run.warnings), rows, "warning"))


def provenance(run: Experiment) -> list[tuple[Text, Text]]:
    """Which run this is, and of what."""
    rows = [(Text("run", "quiet"), literal(run.run_id))]
    if run.label:
        rows.append((Text("label", "quiet"), literal(run.label)))
    for label, key in (("name", "run_name"), ("model", "model")):
        if given := annotation(run, key):
            rows.append((Text(label, "quiet"), literal(given)))
    if run.variant:
        rows.append((Text("variant", "quiet"), literal(run.variant.name)))
    if run.rescored_from:
        rows.append((Text("rescored from", "quiet"), literal(run.rescored_from)))
    if commit := run.fingerprint.code_version:
        dirty = " with uncommitted changes" if run.fingerprint.version_dirty else ""
        rows.append((Text("commit", "quiet"), Text(commit[:12] + dirty)))
    if chosen := {key: value for key, value in run.selection.items() if value}:
        rows.append((Text("selection", "quiet"), literal(say.json_value(chosen))))
    return rows


def _pairwise(comparison: Comparison) -> Section:
    counts = ("wins", "losses", "ties", "errored")
    header = ["judge", "win rate", "95% interval", *counts, "inconsistent", "cached", "cost"]
    rows = []
    for name, judge in comparison.pairwise.items():
        swayed = judge.inconsistency_rate
        rows.append(
            [
                literal(name),
                *estimate_cells(judge.win_rate),
                *(Text(f"{getattr(judge, count):,}") for count in counts),
                Text("" if swayed is None else f"{judge.inconsistent:,} ({say.percent(swayed)})"),
                Text(f"{judge.cache_hits:,}"),
                Text(say.dollars(judge.usage.cost_usd)),
            ]
        )
    legend = "Wins are the candidate's. A tie is half a win, and orders that disagree make a tie."
    return Section("Pairwise", [Table(header, rows, "<><>>>>>>>"), Notes([Text(legend, "quiet")])])


def _reliability(run: Experiment) -> Iterator[Section]:
    if run.repeats == 1 or not (found := run.reliability):
        return
    stability = (
        f"{found.stable_pass:,} always pass, {found.flaky:,} flaky, "
        f"{found.stable_fail:,} never pass"
    )
    chances = sorted(found.pass_hat_k.items())
    if len(chances) > 8:
        del chances[7:-1]
    pairs = [("cases", stability), *((f"pass^{k}", say.percent(chance)) for k, chance in chances)]
    yield Section(f"Reliability over {run.repeats:,} repeats", [Facts(facts(pairs))])


def _judges(run: Experiment, limit: int) -> Section:
    header = ["judge", "version", "model", "alignment", "calls", "cache hits", "cost"]
    corrected = any(judge.corrected for judge in run.judges.values())
    if corrected:
        header += ["raw pass rate", "corrected"]
    rows = []
    for name, judge in list(run.judges.items())[:limit]:
        row = [
            literal(name),
            literal(judge.version[:8], "quiet"),
            literal(", ".join(judge.models)) if judge.models else Text("unknown", "quiet"),
            _alignment(judge),
            Text(f"{judge.usage.calls:,}"),
            Text(f"{judge.cache_hits:,}"),
            Text(say.dollars(judge.usage.spent_usd)),
        ]
        if corrected:
            row += [_rate(run.metrics.get(name)), _rate(judge.corrected)]
        rows.append(row)
    table = Table(header, rows, "<<<<>>><<"[: len(header)])
    return Section("Judges", [table], more(len(run.judges), limit, "judge"))


def _alignment(judge: JudgeSummary) -> Text:
    evidence = ""
    if judge.kappa is not None:
        evidence = f"kappa {judge.kappa:.2f} on {counted(judge.labels, 'label')}"
    if judge.validated:
        return Text(evidence or "validated", "good")
    return Text(f"UNVALIDATED JUDGE ({evidence})" if evidence else "UNVALIDATED JUDGE", "warning")


def _rate(estimate: Estimate | None) -> Text:
    return Text(f"{say.percent(estimate.mean)} ({say.interval(estimate)})" if estimate else "")


def _time_and_cost(report: Result) -> Iterator[tuple[str, str]]:
    run, summary = report.experiment, report.summary
    if run.finished_at is not None:
        yield "elapsed", say.duration((run.finished_at - run.started_at) * 1000)
    is_tabled = "latency_ms" in shown_amounts(run)
    if summary.median_ms is not None and summary.p95_ms is not None and not is_tabled:
        median, slowest = say.duration(summary.median_ms), say.duration(summary.p95_ms)
        yield "latency", f"{median} median, {slowest} at the 95th percentile"
    if run.retries:
        yield "retries", f"{counted(run.retries, 'trial')} tried again on resuming"
    yield "system cost", say.spending(run.cost.system_usd, run.cost.system)
    if run.cost.user.calls:
        spent = say.spending(run.cost.user_usd, run.cost.user)
        yield "simulated user", f"{spent}; {say.duration(run.cost.user_ms)} in all"
    if run.judges or run.cost.judges.calls:
        yield "judge cost", say.spending(run.cost.judges_usd, run.cost.judges)
    if (used := run.baseline_usage).calls:
        yield "merge-base cost", say.spending(used.spent_usd, used)
