"""What happens in the process that collects and runs the tests."""

import inspect
import re
from collections.abc import Generator
from typing import Any

import msgspec
import pytest
from msgspec import Struct

from assay.config import use_project
from assay.core.file_activity import observing_files
from assay.core.redaction import mask_secrets, redact
from assay.pytest_plugin.file_uses import FileUses
from assay.pytest_plugin.options import Settings
from assay.pytest_plugin.process_state import ProcessState
from assay.pytest_plugin.rows import CaseRow
from assay.pytest_plugin.running import RunCase

TRIAL = "assay_trial"
"""The attribute of a test's report that carries its trial."""
NO_CASE = "assay_no_case"
"""The attribute that carries the id of a test which passed, and had no case to run."""
COLLECTED = "assay_collected"

_RUN_CASE = pytest.StashKey[RunCase]()
_REPEAT = re.compile(r"\[#\d+\]$|-#\d+(?=\]$)")


class CollectedTests(Struct):
    """What collection found, before any test was deselected."""

    ids: list[str] = []
    unread: list[str] = []
    """The modules with cases that were skipped, or could not be imported."""
    selections: list[str] = []
    """How `cases(...)` narrowed each dataset."""
    taken: bool = False


def _parameters(item: pytest.Item) -> dict[str, Any]:
    return getattr(getattr(item, "callspec", None), "params", {})


def _rows_of(item: pytest.Item) -> list[CaseRow]:
    return [value for value in _parameters(item).values() if isinstance(value, CaseRow)]


def _mask_report(report: pytest.TestReport) -> None:
    """A failure shows the test's arguments and the values in its asserts."""
    report.sections = [(title, mask_secrets(text)) for title, text in report.sections]
    if report.failed and (masked := mask_secrets(text := report.longreprtext)) != text:
        report.longrepr = masked


class CaseTests:
    def __init__(self, settings: Settings, uses: FileUses) -> None:
        self.settings = settings
        self.state = ProcessState(settings, uses)
        self.collected = CollectedTests()

    @pytest.fixture
    def run_case(self, request: pytest.FixtureRequest) -> RunCase:
        """Runs this test's case. The test's outcome is the case's."""
        item = request.node
        repeat = _parameters(item).get("assay_repeat", 0)
        run = RunCase(self.state, self._case_id(item), repeat, self.state.body(item.function))
        item.stash[_RUN_CASE] = run
        return run

    @pytest.fixture
    def assay_repeat(self, request: pytest.FixtureRequest) -> int:
        """Which repeat of its case this test is, from 0."""
        return int(getattr(request, "param", 0))

    def _case_id(self, item: pytest.Item) -> str:
        """The test's id, without the repeat or the group that xdist may append."""
        id = f"{item.parent.nodeid if item.parent else ''}::{item.name}"
        return _REPEAT.sub("", id) if self.settings.repeats > 1 else id

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self) -> Generator[None, object, object]:
        with use_project(self.settings.project):
            return (yield)

    def pytest_make_parametrize_id(self, val: object) -> str | None:
        return val["id"].encode("unicode_escape").decode() if isinstance(val, CaseRow) else None

    @pytest.hookimpl(trylast=True)
    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if self.settings.repeats > 1 and "run_case" in metafunc.fixturenames:
            if "assay_repeat" not in metafunc.fixturenames:
                metafunc.fixturenames.append("assay_repeat")
            repeats = range(self.settings.repeats)
            metafunc.parametrize("assay_repeat", repeats, indirect=True, ids="#{}".format)

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        if "run_case" in getattr(item, "fixturenames", ()):
            self.collected.ids.append(self._case_id(item))
            for row in _rows_of(item):
                if row.chosen_by and row.chosen_by not in self.collected.selections:
                    self.collected.selections.append(row.chosen_by)

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if not report.passed:
            path = collector.path
            files = path.rglob("*.py") if path.is_dir() else [path]
            if any(b"run_case" in file.read_bytes() for file in files):
                self.collected.unread.append(collector.nodeid)
        return report

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self.collected.taken = True
        tests = (item for item in session.items if isinstance(item, pytest.Function))
        self.state.collect(test.function for test in tests if "run_case" in test.fixturenames)
        if hasattr(session.config, "workeroutput"):
            session.config.workeroutput[COLLECTED] = msgspec.json.encode(self.collected)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self) -> Generator[None, None, None]:
        with self.state.references.noting_set_up():
            yield

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Generator[None, object, object]:
        if not self.state.references.is_asserted(fixturedef.argname):
            return (yield)
        read: list[str] = []
        with observing_files(lambda use, path: read.extend([path] * (use == "read"))):
            value = yield
        self.state.references.note_fixture(fixturedef.argname, fixturedef.func, value, read)
        return value

    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> bool | None:
        """Runs an async test of a case that no async plugin has taken."""
        if _RUN_CASE not in pyfuncitem.stash or not inspect.iscoroutinefunction(pyfuncitem.obj):
            return None
        wanted = inspect.signature(pyfuncitem.obj).parameters
        arguments = {name: v for name, v in pyfuncitem.funcargs.items() if name in wanted}
        self.state.wait_for(pyfuncitem.obj(**arguments))
        return True

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        """Checks fail the test only after its body, so that every one of them is heard."""
        __tracebackhide__ = True
        try:
            yield
            if (run := item.stash.get(_RUN_CASE, None)) is None:
                return
            run.require_awaited()
        except BaseException as error:
            if (run := item.stash.get(_RUN_CASE, None)) is not None:
                run.ended = True
                if (objections := run.objections()) and run.has_output:
                    item.add_report_section("call", "checks", redact("\n".join(objections)))
                run.note_body(error)
            raise
        run.ended = True
        run.note_body(None)
        if objections := run.objections():
            pytest.fail(redact("\n".join(objections)), pytrace=False)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[Any]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if "run_case" in getattr(item, "fixturenames", ()):
            _mask_report(report)
        if call.when != "call" or (run := item.stash.get(_RUN_CASE, None)) is None:
            return report
        if not run.ended:  # A subtest's report.
            if report.failed and call.excinfo is not None:
                run.note_body(call.excinfo.value)
            return report
        del item.stash[_RUN_CASE]
        if report.passed and not run.was_called and not _rows_of(item):
            setattr(report, NO_CASE, self._case_id(item))
        skipped = call.excinfo is not None and call.excinfo.errisinstance(pytest.skip.Exception)
        if not skipped and (observed := run.observed()) is not None:
            setattr(report, TRIAL, observed)
            if self.settings.gate_only and report.failed and (objections := run.objections()):
                report.outcome, report.wasxfail = "skipped", redact(objections[0]).splitlines()[0]
        return report
