"""The first lines of every report: the verdict, and what must be read with it."""

from collections.abc import Iterator

from assay.core.experiments import Experiment
from assay.core.results import ROUNDING, GateResult
from assay.core.scores import MIN_KAPPA, MIN_LABELS
from assay.core.text import counted
from assay.gate.wording import in_brief, listed
from assay.reports import wording as say
from assay.reports.blocks import ROWS_PER_CASE, TONES, Headline, Notes, Text, Tone, more
from assay.reports.changes import Change, is_blocking, moved_slices
from assay.reports.differences import difference_headlines
from assay.reports.metric_sections import leading_means
from assay.reports.replay import replay_headlines
from assay.reports.report import Result, resume_command
from assay.stats.proportions import ALPHA

_MOST_OF_A_KIND = 3


def headline(report: Result, limit: int) -> Headline:
    run, gate = report.experiment, report.experiment.gate
    verdict = Text("NO VERDICT")
    if gate:
        verdict = Text(gate.verdict.upper(), _tone(run, gate))
    reasons = gate.reasons if gate else ()
    lines = [Text(reason) for reason in reasons[: limit * ROWS_PER_CASE]]
    if rest := more(len(reasons), len(lines), "reason"):
        lines.append(Text(f"And {rest}."))
    lines += [*_unvalidated_judges(run), *difference_headlines(run), *replay_headlines(run)]
    if stop := run.stopped_early:
        evidence = counted(stop.cases_decided_on, "case")
        saved = f"{stop.trials_saved:,} of {counted(report.summary.planned, 'trial')}"
        lines.append(Text(f"Stopped early on the evidence of {evidence}, which saved {saved}."))
    if run.status == "interrupted" and run.is_resumable:
        lines.append(Text(f"To finish the run: `{resume_command(run)}`", "warning"))
    return Headline(verdict, run.eval, _means(run) + _counts(report), Notes(lines), alerts(run))


def _tone(run: Experiment, gate: GateResult) -> Tone:
    if gate.verdict == "pass" and run.only_supplies_numbers and run.comparison is None:
        return "plain"
    return TONES["inconclusive" if gate.verdict == "pass" and gate.alerts else gate.verdict]


def _unvalidated_judges(run: Experiment) -> Iterator[Text]:
    unchecked = []
    for name, judge in run.judges.items():
        if judge.validated:
            continue
        if judge.labels < MIN_LABELS or judge.kappa is None or judge.kappa >= MIN_KAPPA - ROUNDING:
            unchecked.append(name)
            continue
        yield Text(
            f"UNVALIDATED JUDGE: people's labels contradict {name!r} (kappa {judge.kappa:.2f} on "
            f"{counted(judge.labels, 'label')}, where {MIN_KAPPA} is needed), so do not rely on "
            "its verdicts. `assay align` lists the disagreements.",
            "bad",
        )
    if unchecked:
        yield Text(
            f"UNVALIDATED JUDGE: people's labels have not confirmed the verdicts of "
            f"{listed(unchecked)}. `assay align` checks a judge.",
            "warning",
        )


def alerts(run: Experiment) -> list[Text]:
    """A few words on what keeps the run from exiting 0, then on what else got much worse.

    A drop in the pass rate alone needs none, since that is what the verdict is taken to mean.
    Nor are there any where they would stand before the true reason, such as a critical case.
    """
    if run.gate is None or run.comparison is None:
        return []
    slices = {
        found.slice: found
        for found in reversed(moved_slices(run.comparison)[0])
        if is_blocking(found.change)
        and not found.change.only_follows(run.comparison.metrics[found.metric])
    }
    changes = [Change(name, x) for name, x in run.comparison.metrics.items()]
    whole = [found for found in changes if is_blocking(found.change)]
    if run.gate.exit_code and not (slices or whole):
        return []
    if [found.metric for found in whole] == ["pass"]:
        if not (slices or run.gate.alerts):
            return []
        checks = [x for x in changes if x.metric in run.fingerprint.evaluators]
        if run.gate.alerts and len(checks) > 1:
            whole += [x for x in checks if x.change.gain < 0 and x.change.adjusted_p < ALPHA]
    ranked = [slices[name] for name in run.comparison.slices if name in slices]
    return [
        Text(in_brief(found.metric, found.slice, found.change), "bad")
        for found in (*ranked[:_MOST_OF_A_KIND], *whole[: 2 * _MOST_OF_A_KIND])
    ] + [Text(alert, "warning") for alert in run.gate.alerts]


def _means(run: Experiment) -> str:
    means = list(leading_means(run).items())[:_MOST_OF_A_KIND]
    said = ", ".join(f"{check} {say.figure(mean.mean, mean.unit)}" for check, mean in means)
    return f"mean {said}; " if said else ""


def _counts(report: Result) -> str:
    summary, repeats = report.summary, report.experiment.repeats
    unit = "case" if repeats == 1 else "trial"
    text = f"{summary.passed:,} of {counted(summary.trials, unit)} passed"
    weighed = ""
    if summary.pass_rate is not None:
        share, rate = say.percent(summary.passed / summary.trials), say.percent(summary.pass_rate)
        text += f" ({share})"
        if rate != share:  # Some cases have run fewer repeats than others.
            weighed = f"; with each case weighed equally, the pass rate is {rate}"
    rest = {
        "failed": summary.failed,
        "errored": summary.errored,
        "not run": summary.planned - summary.trials,
    }
    others = "".join(f", {number:,} {what}" for what, number in rest.items() if number)
    return text + others + weighed
