"""What the summary of a group says, in no particular format."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from shlex import join

from assay.core.experiments import Experiment
from assay.core.groups import Place, RankedVariant, Ranking
from assay.core.results import Estimate
from assay.core.spans import Usage
from assay.core.text import counted
from assay.gate.wording import figure, listed
from assay.reports import wording as say
from assay.reports.blocks import TONES, Facts, Headline, Notes, Section, Table, Text, literal, more
from assay.reports.differences import difference_headlines
from assay.reports.groups.report import GroupReport, gate_of, severity
from assay.reports.headline import alerts
from assay.reports.report import Report

_MOST_FLAGGED = 3
PLACES: dict[Place, Text] = {
    "best": Text("best", "good"),
    "tied": Text("tied for best", "good"),
    "worse": Text("worse"),
    "dropped": Text("dropped", "quiet"),
    "error": Text("not ranked", "warning"),
}


def group_headline(group: GroupReport) -> Headline:
    verdicts = Counter(gate_of(report).verdict for report in group.reports)
    counts = [f"{n:,} {'passed' if what == 'pass' else what}" for what, n in verdicts.most_common()]
    counts += [f"{len(group.refusals):,} could not be run"] * bool(group.refusals)
    evals = len(group.rankings) + len(group.unranked)
    variants = len(group.reports) - len(group.unranked)
    if evals == 1 and variants and not group.refusals:
        name, lead = group.rankings[0].eval, f"of {counted(variants, 'variant')}, "
    else:
        name, lead = counted(len(group.reports) + len(group.refusals), "run"), ""
    lines = [Text(note, "quiet") for note in group.notes]
    lines += [Text(f"To finish: `{command}`", "warning") for command in _resume_command(group)]
    flagged = [
        f"{report.experiment.eval}: {', '.join(alert.text for alert in found)}"
        for report in sorted(group.reports, key=severity, reverse=True)
        if (found := alerts(report.experiment))
    ]
    shown = [*flagged[:_MOST_FLAGGED], *filter(None, [more(len(flagged), _MOST_FLAGGED, "run")])]
    if group.missing:
        gone = counted(len(group.missing), "eval")
        shown.insert(0, f"{gone} of the merge-base no longer found: {listed(group.missing)}")
    is_doubtful = group.gate.verdict == "pass" and bool(shown)
    tone = TONES["inconclusive" if is_doubtful else group.gate.verdict]
    summary = "; ".join([lead + ", ".join(counts), *shown])
    return Headline(Text(group.gate.verdict.upper(), tone), name, summary, Notes(lines), ())


def _resume_command(group: GroupReport) -> Iterator[str]:
    runs = [report.experiment for report in group.reports]
    waiting = [refusal.name for refusal in group.refusals if refusal.exit_code == 3]
    if runs and (waiting or any(run.status == "interrupted" for run in runs)):
        siblings = {name for run in runs if run.group for name in run.group.siblings}
        names = [run.variant.of if run.variant else run.eval for run in runs]
        names += [name for name in waiting if name not in siblings]
        yield join(["assay", "run", *dict.fromkeys(names), "--resume", runs[0].run_id])


def group_sections(group: GroupReport, limit: int) -> Iterator[Section]:
    """`limit` is the most rows of a table, and the most sentences of a section."""
    if group.refusals:
        rows = [(literal(one.name), Text(" ".join(one.reason.split()))) for one in group.refusals]
        yield Section("Could not be run", [Facts(rows[:limit])], more(len(rows), limit, "eval"))
    if plain := sorted(group.unranked, key=severity, reverse=True):
        yield Section("Evals", [_evals(plain[:limit])], more(len(plain), limit, "eval"))
    for ranking in group.rankings[:limit]:
        yield ranking_section(group, ranking, limit)
    yield from _sentences("Reasons", _reasons(group), group, limit)
    warnings = ((r, warning) for r in group.reports for warning in _warnings(r.experiment))
    yield from _sentences("Warnings", warnings, group, limit)
    if group.reports:
        yield Section("In all", [Facts(list(_totals([r.experiment for r in group.reports])))])


def ranking_section(group: GroupReport, ranking: Ranking, limit: int) -> Section:
    reports = [group.by_run_id[variant.run_id] for variant in ranking.variants]
    keys = list(_values(reports[0].experiment))
    compares = any(report.experiment.comparison for report in reports)
    rows = []
    for variant, report in list(zip(ranking.variants, reports, strict=True))[:limit]:
        run = report.experiment
        row = [*map(literal, _values(run).values()), *_quality(variant.quality)]
        row += [_passed(report), PLACES[variant.place], *_cost_and_latency(report)]
        rows.append([*row, *([_change(run, ranking.metric)] if compares else []), _verdict(report)])
    header = ["variant" if key == "graph" else key for key in keys]
    header += [_metric_title(ranking.metric), "95% interval", "passed", "rank"]
    header += ["cost per trial", "median latency", *["vs baseline"] * compares, "gate"]
    table = Table(header, rows, "<" * len(keys) + "><><>>" + ">" * compares + "<")
    notes = Notes([Text(sentence) for sentence in conclusions(ranking)])
    left_out = more(len(reports), limit, "variant")
    return Section(f"Variants of {ranking.eval}", [table, notes], left_out)


def conclusions(ranking: Ranking) -> Iterator[str]:
    """Which variants to choose among, and which of them is cheapest."""
    best, places = ranking.best, Counter(variant.place for variant in ranking.variants)
    if not best:
        yield "No variant finished with a result, so none is best."
    elif len(ranking.variants) - places["error"] == 1:
        yield f"Only {_named(best[0])} has a result, so it was compared with nothing."
    elif len(best) == 1:
        yield f"{_named(best[0])} is best: every other ranked variant was shown to be worse."
    else:
        others = _named(best[1]) if len(best) == 2 else counted(len(best) - 1, "other variant")
        yield f"{_named(best[0])} leads, but on these cases {others} cannot be told from it."
        if (cheapest := ranking.cheapest) is None:
            yield "The cost of some of them is unknown, so none is named the cheapest."
        elif len({variant.usd_per_trial for variant in best}) == 1:
            yield "They cost the same."
        else:
            cost = say.dollars(cheapest.usd_per_trial)
            yield f"The cheapest of them is {_named(cheapest)}, at {cost} a trial."
    if places["dropped"]:
        yield "A dropped variant was clearly beaten. Its figures are of the cases that it ran."
    if best and places["error"]:
        yield "A variant that ended in error is not ranked. It may be as good as any."


def _named(variant: RankedVariant) -> str:
    return f"`{variant.name}`"


def _values(run: Experiment) -> dict[str, str]:
    return run.variant.values if run.variant else {}


def _metric_title(metric: str) -> str:
    return "pass rate" if metric == "pass" else "quality"


def _evals(reports: list[Report]) -> Table:
    compares = any(report.experiment.comparison for report in reports)
    header = ["eval", "gate", "pass rate", "95% interval", "passed", *["vs baseline"] * compares]
    rows = [
        [
            literal(report.experiment.eval),
            _verdict(report),
            *_quality(report.experiment.metrics.get("pass")),
            _passed(report),
            *([_change(report.experiment, "pass")] if compares else []),
            *_cost_and_latency(report),
        ]
        for report in reports
    ]
    header += ["cost per trial", "median latency"]
    return Table(header, rows, "<<><".ljust(len(header), ">"))


def _verdict(report: Report) -> Text:
    return Text(gate_of(report).verdict, TONES[gate_of(report).verdict])


def _quality(estimate: Estimate | None) -> list[Text]:
    if estimate is None:
        return [Text("unknown", "quiet"), Text("")]
    mean, low, high = (
        say.percent(x) if estimate.unit == "share" else figure(x, estimate.unit)
        for x in (estimate.mean, estimate.ci_lo, estimate.ci_hi)
    )
    return [Text(mean), Text(f"{low} to {high}", "quiet")]


def _passed(report: Report) -> Text:
    return Text(f"{report.summary.passed:,} of {report.summary.trials:,}")


def _cost_and_latency(report: Report) -> list[Text]:
    cost, latency = map(report.experiment.metrics.get, ("cost_usd", "latency_ms"))
    return [
        Text(say.dollars(cost.mean)) if cost else Text("unknown", "quiet"),
        Text(say.duration(latency.median) if latency and latency.median is not None else ""),
    ]


def _change(run: Experiment, metric: str) -> Text:
    change = run.comparison.metrics.get(metric) if run.comparison else None
    if change is None:
        return Text("none", "quiet")
    return Text(
        f"{say.points(change.diff)} points" if change.unit == "share" else f"{change.diff:+.2f}"
    )


def _reasons(group: GroupReport) -> Iterator[tuple[Report, str]]:
    """Why each run did not pass, and what a run that passed has flagged."""
    for report in sorted(group.reports, key=severity, reverse=True):
        gate = gate_of(report)
        for reason in (*gate.reasons[: gate.verdict != "pass"], *gate.alerts):
            yield report, reason


def _warnings(run: Experiment) -> Iterator[str]:
    """With what differs from the baseline, since a summary may be all that is read."""
    yield from (line.text for line in difference_headlines(run) if line.tone == "warning")
    unpaired = run.comparison.unpaired if run.comparison else ()
    if removed := [one.case for one in unpaired if one.why == "removed"]:
        yield f"Cases of the baseline were removed: {listed(removed, 3)}."
    yield from run.warnings


def _sentences(
    title: str, said: Iterable[tuple[Report, str]], group: GroupReport, limit: int
) -> Iterator[Section]:
    """A sentence that is said of every run stands once."""
    about: defaultdict[str, list[str]] = defaultdict(list)
    for report, sentence in said:
        about[sentence].append(report.experiment.eval)
    lines = [
        Text(f"{subject}: {sentence}")
        for sentence, names in about.items()
        for subject in (
            ["Every run"] if len(names) == len(group.reports) > 1 else [f"`{x}`" for x in names]
        )
    ]
    if lines:
        yield Section(title, [Notes(lines[:limit])], more(len(lines), limit, "line"))


def _totals(runs: list[Experiment]) -> Iterator[tuple[Text, Text]]:
    summaries = [run.summary for run in runs if run.summary]
    ran, planned = sum(x.trials for x in summaries), sum(x.planned for x in summaries)
    yield Text("trials", "quiet"), Text(f"{ran:,}" + f" of {planned:,} planned" * (ran < planned))
    system = sum((run.cost.system for run in runs), Usage())
    is_known = all(run.cost.system_usd is not None for run in runs)
    yield (
        Text("system cost", "quiet"),
        Text(say.spending(system.spent_usd if is_known else None, system)),
    )
    if (user := sum((run.cost.user for run in runs), Usage())).calls:
        yield Text("simulated user", "quiet"), Text(say.spending(user.spent_usd, user))
    if (judges := sum((run.cost.judges for run in runs), Usage())).calls:
        yield Text("judge cost", "quiet"), Text(say.spending(judges.spent_usd, judges))
    if (old := sum((run.baseline_usage for run in runs), Usage())).calls:
        yield Text("merge-base cost", "quiet"), Text(say.spending(old.spent_usd, old))
