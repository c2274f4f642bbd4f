"""`assay monitor`."""

import os
import time
from typing import TYPE_CHECKING

import click

from assay.cli.shared import interruptible, print_line, print_table
from assay.core.errors import InfrastructureError
from assay.core.text import counted

if TYPE_CHECKING:
    from assay.stores.monitor_state import CheckState, MonitorState


@click.command()
@click.argument("name")
@click.option("--once", is_flag=True, help="Score what has arrived, and exit: 1 on an alarm.")
@click.option("--backfill", metavar="TIME", help="Also score this much of the past, such as 7d.")
@click.option("--accept", is_flag=True, help="Take each fallen rate as the usual one.")
@click.option("--status", is_flag=True, help="Only show its state: exit 3 if it has stopped.")
def monitor(name: str, once: bool, backfill: str | None, accept: bool, status: bool) -> None:
    """Score an application's traces as they come, with the monitor NAME."""
    from assay.config import current_project
    from assay.runner.loop import run_sync
    from assay.workflows.monitors.definition import find_monitor
    from assay.workflows.monitors.running import exit_code, run_monitor, stored_state

    if status and (once or accept or backfill):
        raise click.UsageError("--status only reads, so it takes no other option.")
    # Neither the application's import nor a program that a check starts is live traffic.
    os.environ.setdefault("OTEL_SDK_DISABLED", "true")
    found = find_monitor(current_project(), name)
    if status:
        state = stored_state(found)
        seen = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(state.last_seen))
        _print_state(state, f"last seen {seen}")
        raise SystemExit(exit_code(state))
    if not once:
        print_line(f"Monitor {name} is scoring traces as they come. Ctrl-C stops it.")
    with interruptible() as interrupt:
        work = run_monitor(
            found, once=once, backfill=backfill, accept=accept, interrupt=interrupt, say=print_line
        )
        result = run_sync(work)
    if once and interrupt.reason:
        raise InfrastructureError("The monitor was interrupted. The next run goes on from here.")
    _print_state(result.state, f"{result.scored:,} scored now")
    if result.gathered:
        print_line(
            f"  Added {counted(result.gathered, 'failure')} to the dataset {found.failures_to}, "
            "archived until accepted."
        )
    raise SystemExit(exit_code(result.state) if once else 0)


def _print_state(state: "MonitorState", news: str) -> None:
    from assay.stores.monitor_state import MIN_HISTORY

    status = state.status()
    print_line(f"{status.upper()}  {state.name}: {counted(state.traces, 'trace')}, {news}")
    if state.traces:
        print_table([[f"  {name}", *_columns(check)] for name, check in state.checks.items()])
    notes = list(state.troubles)
    if state.alarms:
        notes.append(f"If the fall is intended: assay monitor {state.name} --once --accept")
    if status == "learning":
        notes.append(f"The usual level needs {MIN_HISTORY} results, and some that pass.")
    if status == "idle":
        notes.append("No trace has been scored in a day. Check `where`, or use --backfill.")
    if state.daily_budget is not None:
        notes.append(f"Spent today: ${state.today.spent_usd:.4f} of ${state.daily_budget:g}.")
    if state.today.unjudged:
        left = counted(state.today.unjudged, "trace")
        notes.append(f"The budget left {left} unjudged, which a later --backfill can score.")
    if state.incomplete is not None:
        notes.append("Some traces are waiting for the rest of their spans.")
    if status == "behind":
        notes.append(f"It is {state.lag_s / 60:,.0f} minutes behind. Lower `sample`.")
    for note in notes:
        print_line(f"  {note}")


def _columns(check: "CheckState") -> list[str]:
    rate = check.rate
    counts = f"{check.passed:,} passed, {check.failed:,} failed"
    fall = f"fell to {rate.recent or 0:.1%} over {counted(rate.recent_count, 'trace')}"
    return [
        counts + (f", {check.errored:,} errored" if check.errored else ""),
        "" if rate.usual is None else f"usually {rate.usual:.1%}",
        fall if rate.fallen else "",
    ]
