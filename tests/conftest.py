import gc
import os
import sys

import pytest

from assay.stores import open_store
from tests.support.projects import Sandbox


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The libraries that the tests import stay, and would slow every full garbage collection."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture
def sandbox(tmp_path, monkeypatch):
    """An empty project that is the working directory. Its modules are forgotten afterwards."""
    box = Sandbox(tmp_path / "project")
    monkeypatch.chdir(box.root)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    loaded = set(sys.modules)
    yield box
    for name in sys.modules.keys() - loaded:
        if str(getattr(sys.modules[name], "__dict__", {}).get("__file__")).startswith(
            str(box.root)
        ):
            del sys.modules[name]


@pytest.fixture(scope="session")
def clickhouse_url(tmp_path_factory):
    """ASSAY_TEST_CLICKHOUSE_URL names a server's scratch database; else the embedded engine.

    That serves one folder a process, so every folder of tests shares this fixture.
    """
    if url := os.environ.get("ASSAY_TEST_CLICKHOUSE_URL"):
        yield url
        return
    pytest.importorskip("chdb", reason="chDB, the embedded ClickHouse, is not installed")
    url = f"chdb://{tmp_path_factory.mktemp('clickhouse')}"
    # The engine stops with its last connection, and is slow to start.
    with open_store({"backend": "clickhouse", "url": url}):
        yield url
