"""Keeps an application that ends or freezes the process from passing a session."""

import os
import sys
import traceback
from collections.abc import Generator
from contextlib import suppress

import pytest

from assay.core.heartbeat import report_verdict
from assay.core.supervisor import supervise
from assay.pytest_plugin.file_uses import watched_uses

_GUARDED = pytest.StashKey[bool]()


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, None, None]:
    """Only a plugin named with `-p` hears of this, which is before any of the project has run."""
    _supervise_session(early_config)
    watched_uses(early_config)
    return (yield)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, int, int]:
    with suppress(OSError):
        # A conftest.py has run by now, and any thread that it started would not survive a fork.
        if len(os.listdir("/proc/self/task")) == 1:  # noqa: PTH208
            _supervise_session(config)
    exit_code = yield
    if _GUARDED in config.stash:
        report_verdict(int(exit_code))
    return exit_code


def _supervise_session(config: pytest.Config) -> None:
    """The process is left alone unless it is pytest's own: `pytest.main()` returns to a caller."""
    frames = [frame for frame, _ in traceback.walk_stack(sys._getframe())]
    callers = [(f.f_globals.get("__name__"), f.f_code.co_name.lstrip("_")) for f in frames]
    in_a_test = any(module == "_pytest.main" for module, _ in callers)
    if ("_pytest.config", "console_main") in callers and not in_a_test:
        config.stash[_GUARDED] = True
        supervise("", trust_failure=True)
