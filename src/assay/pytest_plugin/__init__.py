"""Makes a pytest session one experiment. Load it with `-p assay.pytest_plugin`.

PYTEST_DONT_REWRITE, so that a conftest.py may import this before it names it as a plugin.
"""

from pathlib import Path

import pytest

from assay.pytest_plugin.file_uses import watched_uses
from assay.pytest_plugin.options import pytest_addoption, read_settings
from assay.pytest_plugin.process_guard import pytest_cmdline_main, pytest_load_initial_conftests
from assay.pytest_plugin.rows import CaseRow, cases
from assay.pytest_plugin.running import Got, RunCase

__all__ = [
    "CaseRow",
    "Got",
    "RunCase",
    "cases",
    "pytest_addoption",
    "pytest_cmdline_main",
    "pytest_configure",
    "pytest_load_initial_conftests",
]


def pytest_configure(config: pytest.Config) -> None:
    from assay.pytest_plugin.gating import REPLAYED_RECORD, Gating
    from assay.pytest_plugin.hooks import CaseTests
    from assay.stores.record import Record
    from assay.stores.trial_index import TrialIndex

    settings = read_settings(config)
    tests = CaseTests(settings, watched_uses(config))
    config.pluginmanager.register(tests, "assay-tests")
    config.add_cleanup(tests.state.close)
    if hasattr(config, "workerinput"):  # An xdist worker leaves the record to its controller.
        if replayed := config.workerinput.get(REPLAYED_RECORD):
            folder, *tests.state.live_servers = replayed
            tests.state.replayed = TrialIndex(Record(Path(folder)))
    else:
        gating = Gating(settings, tests.collected, tests.state)
        config.pluginmanager.register(gating, "assay-gate")
