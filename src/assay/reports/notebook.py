"""A run in a notebook: as HTML for a cell's output, and as flat rows for a data frame."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from html import escape
from importlib import import_module
from itertools import islice
from types import ModuleType
from typing import Any

from msgspec import UNSET

from assay.core.errors import UsageError
from assay.core.experiments import Experiment
from assay.core.trials import CheckStatus, Verdict
from assay.reports.blocks import (
    Block,
    Card,
    Facts,
    Headline,
    Notes,
    Section,
    Table,
    Text,
    Tone,
    literal,
    more,
)
from assay.reports.case_sections import trouble_sections
from assay.reports.headline import headline
from assay.reports.outline import closing_sections, leading_sections, number_sections, provenance
from assay.reports.report import Report, trials_with_cases
from assay.reports.text import clip, printable
from assay.reports.trial_scores import named_score, named_scores
from assay.reports.wording import json_value
from assay.stores.record import Record

_CASES = 5
_TRIALS = 10
_CHECKS = 8
_MAX_CELL = 80
_MAX_VALUE = 300
_MAX_SENTENCE = 2000
_PARTS = ("status", "score", "reason")
_ANY_TYPE = ("input", "expected", "output")
_STATUS_TONES: dict[CheckStatus, Tone] = {
    "pass": "good",
    "fail": "bad",
    "error": "warning",
    "skip": "quiet",
}
# Styles are inline, so that they touch no other cell. The colours read on light and on dark.
_STYLES: dict[Tone, str] = {
    "plain": "",
    "good": "color:#2e9150;",
    "warning": "color:#b0730c;",
    "bad": "color:#dd4a42;",
    "quiet": "opacity:.7;",
}
_LITERAL = "font-family:monospace;white-space:pre-wrap;overflow-wrap:break-word;"


def notebook_html(report: Report) -> str:
    top = headline(report, _CASES)
    numbers = [*leading_sections(report, _CASES), *number_sections(report, _CASES), _trials(report)]
    parts = [
        html_headline(top),
        *(f"<div><b>{html_span(alert)}</b></div>" for alert in top.alerts),
        html_block(top.reasons),
        *(html_section(section, unfolded=True) for section in numbers),
        *(html_section(section, unfolded=False) for section in trouble_sections(report, _CASES)),
        *(html_section(section, unfolded=True) for section in closing_sections(report, _CASES)),
        html_block(Facts(provenance(report.experiment))),
    ]
    # Without these classes, MathJax would typeset whatever lies between two dollar signs.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def html_headline(top: Headline) -> str:
    name, counts = html_span(Text(top.eval)), html_span(Text(top.counts))
    return f"<p><b>{html_span(top.verdict)} {name}</b>: {counts}</p>"


def _trials(report: Report) -> Section:
    checks, metrics = list(report.summary.checks)[:_CHECKS], report.experiment.metrics
    rows = []
    for case, trial in islice(trials_with_cases(report.record), _TRIALS):
        name = f"{case.id}#{trial.repeat}" if report.experiment.repeats > 1 else case.id
        values = (case.input, case.expected, trial.whole_output if trial.checks else UNSET)
        rows.append(
            [
                literal(name),
                _status(trial.status),
                *(literal(clip(json_value(value), _MAX_CELL)) for value in values),
                *(
                    _verdict(trial.checks.get(check), f"{check}.score" in metrics)
                    for check in checks
                ),
            ]
        )
    header = ["case", "status", *_ANY_TYPE, *checks]
    left_out = more(report.summary.trials, len(rows), "trial")
    return Section("Trials", [Table(header, rows, "<" * len(header))], left_out)


def _status(status: CheckStatus) -> Text:
    return Text(status, _STATUS_TONES[status])


def _verdict(verdict: Verdict | None, is_scored: bool) -> Text:
    if verdict is None:
        return Text("")
    score = f" {verdict.score:.3g}" if is_scored and verdict.score is not None else ""
    return Text(verdict.status + score, _STATUS_TONES[verdict.status])


def html_section(section: Section, *, unfolded: bool) -> str:
    body = "".join(map(html_block, section.blocks))
    if section.left_out:
        body += html_block(
            Notes([Text(f"Not shown: {section.left_out} (see run.rows()).", "quiet")])
        )
    title = f"<summary><b>{html_span(Text(section.title))}</b></summary>"
    return f'<details{" open" if unfolded else ""} style="margin:.6em 0">{title}{body}</details>'


def html_block(block: Block) -> str:
    match block:
        case Notes(lines):
            return "".join(f"<div>{html_span(line)}</div>" for line in lines)
        case Card(title, remark, facts):
            heading = f"<b>{html_span(title)}</b> {html_span(Text(remark, 'quiet'))}"
            return f"<p>{heading}</p>{html_block(facts)}"
        case Facts(rows):
            return _table("", (_row("td", row, "<<") for row in rows))
        case Table(_, cells, align):
            head = f"<thead>{_row('th', block.titles, align)}</thead>"
            return _table(head, (_row("td", row, align) for row in cells))


def _table(head: str, rows: Iterable[str]) -> str:
    style = "margin:.3em 0;table-layout:auto"
    return f'<table style="{style}">{head}<tbody>{"".join(rows)}</tbody></table>'


def _row(tag: str, cells: Iterable[Text], align: str) -> str:
    sides = ("right" if side == ">" else "left" for side in align)
    parts = (
        f'<{tag} style="text-align:{side}">{html_span(cell)}</{tag}>'
        for cell, side in zip(cells, sides, strict=True)
    )
    return f"<tr>{''.join(parts)}</tr>"


def html_span(text: Text) -> str:
    shown = escape(printable(clip(text.text, _MAX_VALUE if text.literal else _MAX_SENTENCE)))
    style = _STYLES[text.tone] + (_LITERAL if text.literal else "")
    return f'<span style="{style}">{shown}</span>' if style else shown


def flat_rows(record: Record) -> Iterator[dict[str, Any]]:
    """A row for each trial, in the cases' order. Every row has the same keys."""
    run, roster = record.experiment, record.roster
    named = _score_columns(run)
    slices: defaultdict[str, list[str]] = defaultdict(list)
    for name, positions in roster.slices.items():
        for position in positions:
            slices[roster.ids[position]].append(name)
    for case, trial in trials_with_cases(record):
        row = {
            "case": case.id,
            "repeat": trial.repeat,
            "status": trial.status,
            "passed": trial.status == "pass",
            "input": case.input,
            "expected": None if case.expected is UNSET else case.expected,
            "has_expected": case.expected is not UNSET,
            "output": trial.whole_output,
            "error": trial.error,
            "duration_ms": trial.duration_ms,
            "cost_usd": trial.usage.cost_usd if trial.usage else None,
            "tokens": (trial.usage.tokens or None) if trial.usage else None,
            "tags": list(case.tags),
            "slices": list(slices.get(case.id, ())),
            "split": case.split,
            "cluster": case.cluster,
        }
        for name in run.fingerprint.evaluators:
            verdict = trial.checks.get(name)
            for part in _PARTS + ("label",) * (name in run.classifications):
                row[f"{name}.{part}"] = getattr(verdict, part, None)
        for column, (check, part) in named.items():
            row[column] = named_score(trial, check, part)
        yield row


def _score_columns(run: Experiment) -> dict[str, tuple[str, str]]:
    """Each named score's column is its metric's name, unless a part of the verdict has that."""
    return {
        f"{check}.scores.{part}" if part in _PARTS else metric: (check, part)
        for metric, (check, part) in named_scores(run).items()
    }


def pandas_frame(record: Record) -> Any:
    """Inputs, expected values and outputs stay objects, so that 1 never becomes 1.0."""
    pandas = _library("pandas")
    types = dict.fromkeys(_ANY_TYPE, object) | dict.fromkeys(_numbers(record.experiment), float)
    columns = _columns(record).items()
    return pandas.DataFrame({name: pandas.Series(x, dtype=types.get(name)) for name, x in columns})


def polars_frame(record: Record) -> Any:
    """A column has one type, so one that holds several, or objects or lists, is JSON text."""
    polars, columns = _library("polars"), _columns(record)
    for name in columns.keys() & _ANY_TYPE:
        if not _is_uniform(columns[name]):
            columns[name] = [None if v is None else json_value(v) for v in columns[name]]
    types = {name: polars.Float64 for name in _numbers(record.experiment) if name in columns}
    return polars.DataFrame(columns, schema_overrides=types)


def _is_uniform(values: list[Any]) -> bool:
    kinds = set(map(type, values)) - {type(None)}
    if kinds == {int}:
        return all(abs(value or 0) < 2**63 for value in values)
    return len(kinds) <= 1 and kinds <= {str, float, bool}


def _numbers(run: Experiment) -> list[str]:
    """The columns that hold numbers, even where every one is missing."""
    scores = (f"{check}.score" for check in run.fingerprint.evaluators)
    return ["cost_usd", "tokens", *scores, *_score_columns(run)]


def _columns(record: Record) -> dict[str, list[Any]]:
    columns: dict[str, list[Any]] = {}
    for row in flat_rows(record):
        for name, value in row.items():
            columns.setdefault(name, []).append(value)
    return columns


def _library(name: str) -> ModuleType:
    try:
        return import_module(name)
    except ImportError as error:
        raise UsageError(
            f"to_{name}() needs {name} ({error}). Install it, or use run.rows() for plain dicts."
        ) from error
