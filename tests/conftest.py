import compileall
import gc
import os
import sys
import tempfile

import pytest

# For the hundreds of processes that the tests start. Each would otherwise compile what it imports,
# keep a BLAS thread spinning for a tenth of a second, and, if it is Dask's, profile itself.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED", "False")
# The tests make thousands of repositories and synced files, so those stay in memory if they fit.
if "TMPDIR" not in os.environ and sys.platform == "linux" and os.access("/dev/shm", os.W_OK):
    _memory = os.statvfs("/dev/shm")
    if _memory.f_bavail * _memory.f_frsize > 8e9 and not _memory.f_flag & os.ST_NOEXEC:
        os.environ["TMPDIR"] = tempfile.tempdir = "/dev/shm"

from assay.core import redaction
from assay.stores import open_store
from tests.support.bytecode import cache_libraries
from tests.support.projects import Sandbox


def pytest_configure(config):
    sys.dont_write_bytecode = False
    if not hasattr(config, "workerinput"):
        compileall.compile_dir(config.rootpath / "src", quiet=2)


@pytest.hookimpl(wrapper=True, optionalhook=True)
def pytest_xdist_auto_num_workers():
    """One more than the cores, to use the time in which tests of timeouts and limits wait."""
    return (yield) + 1


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The libraries that the tests import stay, and would slow every full garbage collection."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()
        gc.set_threshold(20_000)


def pytest_collection_modifyitems(items):
    """The longest go first, so that none is left running while the other workers idle."""
    items.sort(key=lambda item: item.path.name != "test_simulations.py")


@pytest.fixture(scope="module", autouse=True)
def without_other_folders_tests(request):
    """A run takes each loaded test module for its project's code, and searches it for secrets."""
    own = request.module.__name__.rpartition(".")[0]
    loaded = sys.modules.copy()  # Another test's thread may be importing.
    tests = [name for name in loaded if name.startswith("tests.") and ".test_" in name]
    hidden = {name: sys.modules.pop(name) for name in tests if name.rpartition(".")[0] != own}
    yield
    sys.modules.update(hidden)


@pytest.fixture(scope="module", autouse=True)
def without_earlier_leftovers():
    """What earlier modules left would slow each collection, and their secrets each masking."""
    gc.collect()
    gc.freeze()
    redaction._secrets.clear()
    redaction._environment_seen = None
    redaction.register_secret(None)


@pytest.fixture
def sandbox(tmp_path, monkeypatch, request):
    """An empty project that is the working directory. Its modules are forgotten afterwards."""
    may_fork = not request.node.get_closest_marker("new_interpreters")
    box = Sandbox(tmp_path / "project", may_fork=may_fork)
    monkeypatch.chdir(box.root)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    loaded = set(sys.modules)
    yield box
    cache_libraries(sys.modules.keys() - loaded)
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
