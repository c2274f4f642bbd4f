"""The `assay` command. Each command parses, calls a workflow and renders."""

import gc
import os
import sys
from contextlib import suppress
from importlib import import_module

import click

from assay.core.arguments import naming_flags
from assay.core.collector import collecting_rarely
from assay.core.errors import AssayError
from assay.core.version import __version__

# Name: (module, summary). A module is imported only when its command is used.
COMMANDS = {
    "init": ("init", "Start a project, or write its CI pipeline."),
    "list": ("listing", "Show the evals, or one eval's runs."),
    "run": ("run", "Run evals, and exit with the worst verdict."),
    "compare": ("compare", "Compare two runs, case by case."),
    "report": ("report", "Show a run again, or write its reports."),
    "rescore": ("rescore", "Score a run's outputs with new checks."),
    "accept": ("accept", "Make a run its eval's `latest` baseline."),
    "publish": ("publish", "Send a run to the score store."),
    "prune": ("prune", "Remove old runs, and keep baselines and labelled ones."),
    "calibrate": ("calibrate", "Measure an eval's noise, to choose a tolerance."),
    "power": ("power", "Work out how many cases a drop needs to be seen."),
    "align": ("align", "Check a judge against people's labels."),
    "monitor": ("monitor", "Score an application's traces as they come."),
    "serve": ("serve", "Run the team service."),
    "keys": ("keys", "Create, list and revoke the service's API keys."),
    "ui": ("ui", "Look at the project's results in a browser."),
    "dataset": ("dataset", "Check, describe, compare and import datasets."),
}

# These give no verdict, and a process manager expects to signal them directly.
_SERVERS = ("serve", "ui")
_COMMAND_CODE = ("assay.cli", "click.", "contextlib")
_OWN_PROCESS = object()


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = COMMANDS[cmd_name][0]
        with collecting_rarely():
            command: click.Command = getattr(import_module(f"assay.cli.{module}"), module)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])

    def invoke(self, ctx: click.Context) -> object:
        try:
            with naming_flags(_flags):
                return super().invoke(ctx)
        except AssayError as error:
            _complain(str(error))
            raise click.exceptions.Exit(error.exit_code) from None
        except (SystemExit, click.exceptions.Exit) as stop:
            if _is_a_commands_own(stop):
                raise
            from assay.core.failures import blamed_line

            place = blamed_line(stop) or "The project's code"
            _complain(f"{place} called sys.exit, so there is no verdict.")
            raise click.exceptions.Exit(3) from None
        except KeyboardInterrupt:
            _complain("Interrupted.")
            raise click.exceptions.Exit(3) from None


def _flags() -> dict[str, str]:
    context = click.get_current_context(silent=True)
    parameters = context.command.params if context else []
    return {str(each.name): each.opts[0] for each in parameters if isinstance(each, click.Option)}


def _is_a_commands_own(stop: BaseException) -> bool:
    """Whether an exit came from a command itself, and through no code that it called."""
    entry = stop.__traceback__
    while entry and str(entry.tb_frame.f_globals.get("__name__")).startswith(_COMMAND_CODE):
        entry = entry.tb_next
    return entry is None


def _complain(message: str) -> None:
    from assay.core.redaction import redact, register_environment_secrets
    from assay.reports.text import printable

    register_environment_secrets()
    lines = redact(message).splitlines()
    click.echo("Error: " + "\n  ".join(map(printable, lines)), err=True)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.option(
    "-C",
    "folder",
    metavar="DIR",
    type=click.Path(exists=True, file_okay=False),
    help="Work in this project folder. Other paths are relative to it.",
)
@click.version_option(__version__, prog_name="assay")
@click.pass_context
def assay(context: click.Context, folder: str | None) -> None:
    """Find out whether a change made your LLM application worse.

    Exit codes: 0 pass; 1 failed or regressed; 2 could not run as asked, or inconclusive with a
    measured drop beyond the tolerance, a doubt that blocks the comparison, or --strict;
    3 infrastructure broke, so the quality is unknown.
    """
    if folder is not None:
        os.chdir(folder)
    command = context.invoked_subcommand
    only_helps = any(sys.argv[-2:] == [command, flag] for flag in context.help_option_names)
    if context.obj is _OWN_PROCESS and command not in _SERVERS and not only_helps:
        _guard_process(is_run=command == "run")


def _guard_process(*, is_run: bool) -> None:
    """Before the project's code runs, see that it can neither fake a pass nor print a key."""
    from assay.core.supervisor import supervise

    gc.freeze()  # Or the collector would make the child copy every page that it shares.
    supervise("A run that had begun can be continued with --resume." if is_run else "")
    if is_run:
        with collecting_rarely():
            import_module("assay.workflows.runs.running")
            gc.freeze()  # No collection, not even that at exit, need look at Assay's own code.
    from assay.core.redaction import mask_stream, register_environment_secrets

    register_environment_secrets()
    mask_stream(sys.stdout)
    mask_stream(sys.stderr)


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    try:
        assay(prog_name="assay", obj=_OWN_PROCESS)
    except SystemExit as stop:
        _exit(stop.code)
    except BaseException:
        # Python's own exit code would be 1, which CI would read as "the change is worse".
        import traceback
        from pathlib import Path

        from assay.core.importing import shadowing
        from assay.core.redaction import redact

        click.echo(redact(traceback.format_exc()) + shadowing(Path()), err=True)
        _exit(3)


def _exit(code: str | int | None) -> None:
    """Exit, even if a call that timed out is stuck in a thread that Python would wait for."""
    import threading

    from assay.core.heartbeat import report_verdict

    code = code if isinstance(code, int) else 0 if code is None else 3
    with suppress(OSError, ValueError, AttributeError):  # The application may have closed it.
        sys.stdout.flush()
    report_verdict(code)
    if threading.active_count() > 1:
        deadline = threading.Timer(5, os._exit, [code])
        deadline.daemon = True
        deadline.start()
    sys.exit(code)
