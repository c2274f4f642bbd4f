"""What a report says about single cases."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from assay.core.cases import Case
from assay.core.results import Comparison, Flip
from assay.core.text import counted
from assay.core.trials import BEFORE_THE_ERROR, Trial, Verdict
from assay.reports.blocks import Card, Facts, Section, Table, Text, literal, more
from assay.reports.changes import Change, got_better, worsened_apart
from assay.reports.findings import ErrorGroup, Example, Findings, Listing, errors_of
from assay.reports.report import Report
from assay.reports.trial_scores import check_of
from assay.reports.wording import before_and_now, json_value, percent, reason

_MAX_CHECKS = 8
_WORST_IN_A_TABLE = 3


def trouble_sections(report: Report, limit: int) -> list[Section]:
    """The cases to fix, at most `limit` of each kind. What decided the verdict comes first."""
    findings, gate = report.findings, report.experiment.gate
    failures = [
        *_listing("Cases that got worse", findings.worse, limit),
        *_worse_on_metric(findings, limit),
        *worse_tables(report, limit),
        *_listing(kind_title("failing", findings.failing), findings.failing, limit),
        *_listing(kind_title("flaky", findings.flaky), findings.flaky, limit),
    ]
    errors = list(_errors(report, limit))
    return errors + failures if gate and gate.verdict == "error" else failures + errors


def kind_title(kind: str, listing: Listing) -> str:
    return f"{'other ' * bool(listing.elsewhere)}{kind} cases".capitalize()


def error_size(report: Report) -> str:
    """A trial has an error for each check that errored."""
    errors, trials = report.findings.error_count, report.summary.errored
    return f"{errors:,}" + f" in {counted(trials, 'trial')}" * (errors != trials)


def _listing(title: str, listing: Listing, limit: int) -> Iterator[Section]:
    if listing.total:
        cards = [_case_card(example) for example in listing.examples[:limit]]
        yield Section(f"{title} ({listing.size})", cards, more(listing.total, len(cards), "case"))


def _worse_on_metric(findings: Findings, limit: int) -> Iterator[Section]:
    if (found := findings.metric) is None:
        return
    listing, cards = findings.worse_on_metric, []
    for example in listing.examples[:limit]:
        trial, rows = example.trial, value_rows(example.case, example.trial, example.before)
        if (check := passed_check(trial, found.metric)) and trial.checks[check].reason:
            rows.append((literal(check, "warning"), literal(trial.checks[check].reason or "")))
        remarks = ["critical"] * example.critical + [movement(example.flip, found)]
        title = literal(example.case.id, "bad")
        cards.append(Card(title, ", ".join(remarks), Facts(rows + _reason_rows(trial))))
    title_text = f"Cases that got worse on {found.metric} ({listing.total:,})"
    yield Section(title_text, cards, more(listing.total, len(cards), "case"))


def passed_check(trial: Trial, metric: str) -> str | None:
    """The metric's check, where it passed and so is among no reasons for failing."""
    check = check_of(metric, trial.checks)
    return check if check is not None and trial.checks[check].passed else None


def movement(flip: Flip | None, found: Change) -> str:
    """One case's figures. For a metric of the whole confusion matrix, they are its pass shares."""
    unit = "share" if found.change.method == "influence" else found.change.unit
    return before_and_now(flip.baseline, flip.candidate, unit, ratio=False) if flip else ""


def worse_tables(report: Report, limit: int) -> Iterator[Section]:
    """The few worst cases on each metric that has no list of its own."""
    comparison = report.experiment.comparison
    apart = (
        [x for x in worsened_apart(comparison) if x != report.findings.metric] if comparison else []
    )
    if not apart:
        return
    rows = [
        [
            literal(found.metric) if not place else Text(""),
            Text(f"{found.change.worse:,}" if not place else ""),
            literal(flip.case),
            Text(movement(flip, found)),
        ]
        for found in apart[: limit * 2]
        for place, flip in enumerate(found.change.worst_cases[:_WORST_IN_A_TABLE])
    ]
    table = Table(["metric", "cases worse", "the worst", "change"], rows, "<><<")
    yield Section("Worst cases by metric", [table], more(len(apart), limit * 2, "metric"))


def score_text(verdict: Verdict) -> str:
    """A check's score, and its named ones."""
    named = ", ".join(f"{name} {score:.3g}" for name, score in (verdict.scores or {}).items())
    return f"score {verdict.score or 0:.3g}" + (f" ({named})" if named else "")


def _case_card(example: Example) -> Card:
    remarks = ["critical"] if example.critical else []
    if example.runs > 1:
        remarks.append(f"passed {example.passes} of {example.runs} repeats")
    if example.flip:
        share = example.flip.baseline
        remarks.append(f"passed {'' if share == 1 else percent(share) + ' '}in the baseline")
    rows = [*value_rows(example.case, example.trial, example.before), *_reason_rows(example.trial)]
    rows += [(Text("error", "warning"), literal(why)) for _, why in errors_of(example.trial)[:1]]
    return Card(literal(example.case.id, "bad"), ", ".join(remarks), Facts(rows))


def value_rows(case: Case, trial: Trial, before: Trial | None = None) -> list[tuple[Text, Text]]:
    from assay.reports.transcripts import input_rows, output_rows

    def rows(values: dict[str, Any]) -> list[tuple[Text, Text]]:
        return [(Text(label, "quiet"), literal(json_value(v))) for label, v in values.items()]

    outputs = {"old output": before.whole_output} if before else {}
    if trial.checks or trial.output is not None:
        outputs["output"] = trial.whole_output
    return [
        *(input_rows(case.input) or rows({"input": case.input})),
        *rows({"expected": case.expected}),
        *(output_rows(trial, before) or rows(outputs)),
    ]


def _reason_rows(trial: Trial) -> list[tuple[Text, Text]]:
    rows = [
        (
            literal(name, "bad"),
            literal(reason(verdict) or f"failed with {score_text(verdict)}"),
        )
        for name, verdict in trial.checks.items()
        if verdict.status == "fail"
    ]
    if rest := more(len(rows), _MAX_CHECKS, "failed check"):
        rows[_MAX_CHECKS:] = [(Text("and", "quiet"), Text(rest))]
    if trial.status == "fail" and trial.error:
        rows.append((Text("raised", "bad"), literal(trial.error)))
    elif found := (trial.error or "").partition(BEFORE_THE_ERROR)[2]:
        lines = found.splitlines()[:_MAX_CHECKS]
        rows += [(Text("up to then", "bad"), literal(line)) for line in lines]
    return rows


def _errors(report: Report, limit: int) -> Iterator[Section]:
    findings = report.findings
    if shown := findings.errors[:limit]:
        covered = sum(group.trials for group, _ in shown)
        yield Section(
            f"Errors ({error_size(report)})",
            [_error_card(group, example) for group, example in shown],
            more(findings.error_count, covered, "error"),
        )


def _error_card(group: ErrorGroup, example: Example) -> Card:
    critical = " (critical)" if example.critical else ""
    rows = [
        (Text("first case" if group.trials > 1 else "case", "quiet"), literal(example.case.id)),
        *value_rows(example.case, example.trial),
        *_reason_rows(example.trial),
    ]
    if group.check is not None:
        rows.insert(0, (Text("in check", "quiet"), literal(group.check)))
    return Card(
        literal(group.message, "warning"), counted(group.trials, "trial") + critical, Facts(rows)
    )


def change_sections(comparison: Comparison, limit: int) -> Iterator[Section]:
    """The cases that improved, and those that the comparison could not use."""
    if better := got_better(comparison):
        rows = [
            [
                literal(flip.case),
                Text(percent(flip.baseline)),
                Text(percent(flip.candidate), "good"),
            ]
            for flip in better[:limit]
        ]
        yield Section(
            f"Cases that got better ({len(better):,})",
            [Table(["case", "baseline", "now"], rows, "<>>")],
            more(len(better), limit, "case"),
        )
    if unpaired := comparison.unpaired:
        yield _unpaired(comparison, limit * 4, Counter(case.why for case in unpaired))


def _unpaired(comparison: Comparison, limit: int, kinds: Counter[str]) -> Section:
    # Dropping or editing a case that failed is the way to hide a failure, so those lead.
    cases = sorted(
        comparison.unpaired, key=lambda case: (not case.failed_in_baseline, case.why == "added")
    )
    rows = [
        [
            literal(case.case),
            Text(case.why),
            Text("failed in the baseline" if case.failed_in_baseline else "", "warning"),
        ]
        for case in cases[:limit]
    ]
    left_out = more(len(cases), limit, "case")
    if hidden := sum(case.failed_in_baseline for case in cases[limit:]):
        left_out = f"{left_out}, of which {hidden:,} failed in the baseline"
    breakdown = ", ".join(f"{number:,} {why}" for why, number in kinds.items())
    table = Table(["case", "why", "note"], rows, "<<<")
    return Section(f"Cases not compared ({breakdown})", [table], left_out)
