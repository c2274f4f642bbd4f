"""The options and the output that several commands have in common."""

import logging
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING, Any, TypeVar

import click

from assay.core.heartbeat import on_terminate
from assay.core.text import counted
from assay.reports.text import printable
from assay.runner.interrupt import Interrupt

if TYPE_CHECKING:
    from assay.reports import Report
    from assay.workflows.groups.group import Group

# A signal to the whole process group comes twice: by itself, and passed on by the supervisor.
_SAME_SIGNAL_S = 0.2
_Command = TypeVar("_Command", bound=Callable[..., Any])


def all_of(*options: Callable[[Any], Any]) -> Callable[[_Command], _Command]:
    """One decorator for several options, which the help lists in this order."""
    return lambda command: reduce(lambda made, option: option(made), reversed(options), command)


def _formats(_context: click.Context, _option: click.Parameter, names: Sequence[str]) -> list[str]:
    if not names:
        return []
    from assay.reports import parse_formats

    return parse_formats(",".join(names))


report_options = all_of(
    click.option(
        "--report",
        "formats",
        metavar="FORMATS",
        multiple=True,
        callback=_formats,
        help="Also write these, separated by commas: md, json, junit, html, csv.",
    ),
    click.option(
        "--out",
        metavar="DIR",
        type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
        help="Where the reports go. By default, in the run's record.",
    ),
)
tolerance_option = click.option(
    "--tolerance",
    "tolerances",
    metavar="[NAME=]VALUE",
    multiple=True,
    help="The change that matters: 0.03 is 3 points, and cost_usd=20% is a fifth more than the "
    "baseline's cost. May be repeated.",
)
selection_options = all_of(
    click.option("--split", help="Only the cases of this split."),
    click.option("--tag", "tags", multiple=True, help="Only cases with any of these tags."),
    click.option("--id", "ids", multiple=True, help="Only this case. May be repeated."),
    click.option("--sample", type=int, metavar="N", help="Only N cases, the same everywhere."),
)


def given(flags: dict[str, Any]) -> Any:
    """The flags that were used, as options of a workflow. `--no-cache` becomes `cache=False`."""
    return {"progress": True} | {
        name.removeprefix("no_"): False if name.startswith("no_") else value
        for name, value in flags.items()
        if value is not None and value is not False and value != ()
    }


def show(report: "Report", formats: list[str], out: Path | None, default_out: Path) -> None:
    """Print a run's report, and write its files. `--out` alone writes Markdown and JSON."""
    from assay import reports
    from assay.core.sources import portable_path

    _echo(reports.terminal_report(report, color=sys.stdout.isatty()))
    formats = formats or (["md", "json"] if out else [])
    for path in reports.write_reports(report, formats, out or default_out) if formats else ():
        _echo(f"Wrote {click.format_filename(portable_path(path))}")


def show_group(group: "Group", formats: list[str], out: Path | None) -> None:
    """Print a group's summary, and write its files. `--out` gets a folder for each run."""
    from assay.core.sources import portable_path
    from assay.reports import terminal_report
    from assay.reports.groups.formats import terminal_summary, write_group_reports
    from assay.reports.groups.report import gate_of

    for report in group.report.unranked:
        if gate_of(report).verdict != "pass":
            _echo(terminal_report(report, color=sys.stdout.isatty()) + "\n")
    _echo(terminal_summary(group.report, color=sys.stdout.isatty()))
    if formats := formats or (["md", "json"] if out else []):
        summary, *others = write_group_reports(
            group.report, formats, out or group.path, in_records=out is None
        )
        where = "beside it" if out else "in the runs' records"
        files = f", and {counted(len(others), 'more file')} {where}" if others else ""
        _echo(f"Wrote {click.format_filename(portable_path(summary))}{files}")


def _echo(text: str) -> None:
    """A reader that has left, as `head` does, changes neither the files nor the exit code."""
    try:
        click.echo(text)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def print_line(line: str = "", *, err: bool = False) -> None:
    """Print users' text without letting it control the terminal."""
    click.echo(printable(line), err=err)


def print_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(len(row[i]) for row in rows if i < len(row)) for i in range(len(rows[0]))]
    for row in rows:
        print_line("  ".join(map(str.ljust, row, widths)).rstrip())


def leave_warnings_to_the_report() -> None:
    """A run logs its store's trouble for callers who print no report. Commands print one."""
    logging.getLogger("assay").addHandler(logging.NullHandler())


@contextmanager
def interruptible() -> Iterator[Interrupt]:
    """The first Ctrl-C or SIGTERM stops a run cleanly. A second Ctrl-C does not wait for that."""
    interrupt, process = Interrupt(), os.getpid()
    first_at: list[float] = []

    def stop(number: int, _frame: FrameType | None) -> None:
        if os.getpid() != process:
            # A worker that the target forked: `Process.terminate` must still end it.
            signal.signal(number, earlier[signal.Signals(number)])
            signal.raise_signal(number)
            return
        if not first_at:
            first_at.append(time.monotonic())
        elif time.monotonic() - first_at[0] > _SAME_SIGNAL_S:
            raise KeyboardInterrupt
        cause = "Ctrl-C" if number == signal.SIGINT else "a signal"
        interrupt.request(f"The run was interrupted by {cause}.")

    earlier = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        with on_terminate(lambda: interrupt.request("The run was interrupted by a signal.")):
            yield interrupt
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
