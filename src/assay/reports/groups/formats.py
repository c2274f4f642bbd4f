"""A group's summary for a terminal, a pull request's comment and a notebook, and its files."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from shlex import quote

import msgspec
from msgspec.structs import asdict

from assay.core.errors import UsageError
from assay.core.files import replace_file
from assay.core.jsonform import encode
from assay.core.outputs import note_outputs
from assay.core.text import counted
from assay.reports.blocks import Notes
from assay.reports.formats import FORMATS, write_reports
from assay.reports.groups.outline import group_headline, group_sections
from assay.reports.groups.report import GroupReport, gate_of, severity
from assay.reports.report import Report
from assay.reports.text import markdown_code, markdown_text, printable

GROUP_FILE = "group.json"
_ROWS = 200
# How many rows of a table, and how many characters of a value: the first that fits is used.
_SIZES = ((_ROWS, 250), (50, 120), (20, 60), (5, 30), (1, 16))
# How many cases of a kind, and characters of a value, in the part on each run.
_DETAIL_SIZES = ((10, 250), (3, 250), (1, 60))


def terminal_summary(group: GroupReport, color: bool) -> str:
    from assay.reports.terminal import Screen

    screen, top = Screen(color), group_headline(group)
    verdict = screen.paint(top.verdict.text, top.verdict.tone, bold=True)
    name = screen.paint(printable(top.eval), bold=True)
    lines = [f"{verdict}  {name}: {top.counts}", *screen.block(top.reasons, 2)]
    for section in group_sections(group, _ROWS):
        lines += ["", *screen.section(section)]
    if group.reports:
        example = max(group.reports, key=severity).experiment.eval
        hint = f"See one run's cases by its name, as in: assay report {quote(printable(example))}"
        lines += ["", screen.paint(hint, "quiet")]
    return "\n".join(line.rstrip() for line in lines)


def notebook_summary(group: GroupReport) -> str:
    from assay.reports.notebook import html_block, html_headline, html_section

    top = group_headline(group)
    parts = [
        html_headline(top),
        html_block(top.reasons),
        *(html_section(section, unfolded=True) for section in group_sections(group, _ROWS)),
    ]
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def markdown_summary(group: GroupReport) -> bytes:
    """The summary, and then each run's own report, the worst first, for as long as they fit."""
    from assay.reports.markdown import MAX_BYTES

    for rows, width in _SIZES:
        summary = _paragraphs(_markdown_top(group, rows, width))
        if len(summary) <= MAX_BYTES * 2 // 3:
            break
    ordered = sorted(group.reports, key=severity, reverse=True)
    room, parts = MAX_BYTES - len(summary) - 200, [summary]
    troubled = sum(gate_of(report).verdict != "pass" for report in ordered)
    for number, report in enumerate(ordered):
        share = room // max(troubled - number, 1)
        for cases, width in _DETAIL_SIZES:
            if len(part := _paragraphs(_markdown_details(report, cases, width))) <= share:
                break
        if len(part) > room:
            left = counted(len(ordered) - number, "more run")
            parts.append(f"_Left out: {left}. Each has a report in its own folder._\n".encode())
            break
        parts.append(part)
        room -= len(part) + 1
    return b"\n".join(parts)


def _paragraphs(texts: Iterable[str]) -> bytes:
    return ("\n\n".join(texts) + "\n").encode()


def _markdown_top(group: GroupReport, rows: int, width: int) -> Iterator[str]:
    from assay.reports.markdown import ICONS, MarkdownPage

    page, top = MarkdownPage(rows, width), group_headline(group)
    yield f"## {ICONS.get(top.verdict.tone, '')}{top.verdict.text}: {markdown_text(top.eval)}"
    yield markdown_text(f"{top.counts[0].upper()}{top.counts[1:]}.")
    if top.reasons.lines:
        yield page.block(Notes(top.reasons.lines[-rows:]))
    for section in group_sections(group, rows):
        yield from page.section(section)


def _markdown_details(report: Report, cases: int, width: int) -> Iterator[str]:
    from assay.reports.markdown import MarkdownPage

    # Markdown in a summary is read only between blank lines.
    name = markdown_code(report.experiment.eval)
    yield from ("<details><summary>", f"{name}: {gate_of(report).verdict}", "</summary>")
    yield from MarkdownPage(cases, width).paragraphs(report)
    yield "</details>"


def write_group_reports(
    group: GroupReport, formats: list[str], folder: Path, *, in_records: bool = False
) -> list[Path]:
    """The summary, and each run's reports: in a folder of its name, or else in its record."""
    files = {FORMATS["md"].file_name: markdown_summary(group)}
    if "json" in formats:
        files[GROUP_FILE] = msgspec.json.format(encode(_as_json(group)), indent=2) + b"\n"
    paths = [folder / name for name in files]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path in paths:
            replace_file(path, files[path.name])
    except OSError as error:
        raise UsageError(
            f"{folder} cannot be written ({error.strerror}). The runs are saved, and "
            "`assay report` writes their reports again."
        ) from error
    note_outputs(Path.cwd(), *paths)
    for report in group.reports:
        own = report.record.folder if in_records else folder / report.experiment.eval
        paths += write_reports(report, formats, own)
    return paths


def _as_json(group: GroupReport) -> dict[str, object]:
    runs = (report.experiment for report in group.reports)
    return {
        "gate": group.gate,
        "runs": [{"eval": r.eval, "run_id": r.run_id, "gate": r.gate} for r in runs],
        "rankings": [
            asdict(ranking)
            | {
                "best": [variant.name for variant in ranking.best],
                "cheapest": ranking.cheapest and ranking.cheapest.name,
            }
            for ranking in group.rankings
        ],
        "refusals": group.refusals,
        "missing": group.missing,
    }
