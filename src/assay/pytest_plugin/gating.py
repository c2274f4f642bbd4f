"""What happens in the one process that hears of every test: the record, the gate, the reports."""

import os
from typing import Any

import msgspec
import pytest

from assay.config import use_project
from assay.core.errors import AssayError, UsageError
from assay.core.measures import Measures, Timing
from assay.core.policy import Gate
from assay.core.redaction import redact, register_environment_secrets
from assay.core.sources import portable_path
from assay.core.text import counted
from assay.gate import check_rules
from assay.pytest_plugin.hooks import COLLECTED, NO_CASE, TRIAL, CollectedTests
from assay.pytest_plugin.options import Settings
from assay.pytest_plugin.process_state import ProcessState
from assay.reports import terminal_report, write_reports
from assay.reports.text import printable
from assay.runner.loop import run_sync
from assay.workflows.baselines.search import MissingGitBaselineError
from assay.workflows.baselines.session_search import SearchedPaths
from assay.workflows.catalog.run import Run
from assay.workflows.catalog.run_catalog import RunCatalog
from assay.workflows.runs.pytest_sessions import SessionRun

REPLAYED_RECORD = "assay_replayed_record"
"""Tells xdist's workers the folder of the record that they replay, and the live servers."""


class Gating:
    def __init__(
        self,
        settings: Settings,
        collected: CollectedTests,
        state: ProcessState,
    ) -> None:
        self._state = state
        self._settings = settings
        self._collected = collected
        self._catalog = RunCatalog(settings.project, settings.scores)
        self._session_run: SessionRun | None = None
        self._no_case: set[str] = set()
        self._crashed = False
        self._run: Run | None = None
        self._notes: list[str] = []

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        config, settings = session.config, self._settings
        if config.option.collectonly or config.getoption("setuponly", False):
            return
        register_environment_secrets()
        config.add_cleanup(self._catalog.__exit__)
        try:
            with use_project(settings.project):
                if settings.rules.tolerance is None:  # The metrics are known only at the end.
                    comparing = Gate(baseline=settings.rules.baseline)
                    check_rules(comparing, [], set_tolerance="--assay-tolerance 0.03")
                if settings.scores:
                    _ = self._catalog.store  # A wrong name is refused before any call.
                searched = _searched_paths(config)
                measures = Measures(slice_by=settings.slice_by, timing=_timing(config))
                self._session_run = SessionRun(
                    self._catalog,
                    settings.name,
                    settings.rules,
                    settings.repeats,
                    searched,
                    measures,
                )
                config.add_cleanup(self._session_run.close)
                if settings.replay:
                    source = self._session_run.replay(settings.replay, judges=settings.cache)
                    self._state.replayed = source.trials
                    self._state.live_servers = source.replay.live_servers if source.replay else ()
        except MissingGitBaselineError as error:
            fix = "Run these tests on that commit first."
            pytest.exit(f"Assay: {error.cause} {fix}", error.exit_code)
        except AssayError as error:
            pytest.exit(f"Assay: {redact(str(error))}", error.exit_code)

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        if self._state.replayed is not None:
            folder = str(self._state.replayed.record.folder)
            node.workerinput[REPLAYED_RECORD] = [folder, *self._state.live_servers]

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        # Taken off the report, which pytest keeps in memory and other plugins write to files.
        if (line := vars(report).pop(TRIAL, None)) and self._session_run is not None:
            self._session_run.add(line.encode())
        elif id := vars(report).pop(NO_CASE, None):
            self._no_case.add(id)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any, error: object) -> None:
        self._crashed = self._crashed or error is not None
        if collected := getattr(node, "workeroutput", {}).get(COLLECTED):
            self._collected = msgspec.json.decode(collected, type=CollectedTests)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._session_run is None:
            return
        try:
            with use_project(self._settings.project):
                exit_code = self._conclude(self._session_run, session)
        except AssayError as error:
            self._notes.append(f"Error: {redact(str(error))}")
            exit_code = error.exit_code
        if exit_code and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = exit_code
            self._notes.append(f"No test failed, but because of this pytest exits {exit_code}.")

    def _conclude(self, session_run: SessionRun, session: pytest.Session) -> int:
        """The exit code for a session that pytest itself would pass."""
        settings = self._settings
        planned = [id for id in dict.fromkeys(self._collected.ids) if id not in self._no_case]
        if not session_run.seen and not (planned and settings.formats):
            if settings.gate_was_asked_for or settings.formats:
                raise UsageError("No test ran a case, so there is nothing to gate or report.")
            return 0
        cut_short = self._cut_short(session, planned, session_run.seen)
        self._run = run = run_sync(
            session_run.finish(
                planned, self._collected.selections, cut_short, self._state.aggregates
            )
        )
        for path in write_reports(run.report, settings.formats, settings.out or run.path):
            self._notes.append(f"Wrote {path}")
        if session_run.problem is not None:
            return session_run.problem.exit_code
        if cut_short and not settings.gate_was_asked_for:
            self._notes.append("This partial run is no baseline. The exit code is pytest's own.")
            return 0
        # To pytest, 2 means an interruption, so a strict gate's doubt is a plain failure.
        return 1 if run.gate.exit_code == 2 else run.gate.exit_code

    def _cut_short(
        self, session: pytest.Session, planned: list[str], seen: set[tuple[str, int]]
    ) -> str | None:
        config, repeats = session.config, range(self._settings.repeats)
        missing = [id for id in planned if any((id, repeat) not in seen for repeat in repeats)]
        if self._crashed and (missing or not self._collected.taken):
            return "A pytest worker crashed."
        if missing:
            return (
                f"{counted(len(missing), 'test')} of a case gave no result (skipped, deselected, "
                f"failed early or never reached), such as {missing[0]}."
            )
        if self._collected.unread:
            return f"The cases in {self._collected.unread[0]} were not collected."
        if config.getoption("lf", False) or any("::" in path for path in config.args):
            return "Single tests were chosen, so there may be other cases."
        if not self._collected.taken or session.exitstatus not in (0, 1):
            return "The pytest session was interrupted."
        return None

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._run is not None or self._notes:
            terminalreporter.section("assay")
        if self._run is not None:
            terminalreporter.line(terminal_report(self._run.report, terminalreporter.hasmarkup))
        for note in self._notes:
            terminalreporter.line(printable(note))


def _timing(config: pytest.Config) -> Timing | None:
    """Each xdist worker runs one test at a time. A remote one is an unknown machine."""
    workers = config.getoption("tx", None) or ["popen"]
    return Timing.here(len(workers)) if set(workers) == {"popen"} else None


def _searched_paths(config: pytest.Config) -> SearchedPaths:
    def from_root(paths: list[str]) -> list[str]:
        here = config.invocation_params.dir
        return [portable_path(os.path.normpath(here / path), config.rootpath) for path in paths]

    ignored = [*(config.option.ignore or ()), *(config.option.ignore_glob or ())]
    return SearchedPaths(from_root(config.args), from_root(ignored))
