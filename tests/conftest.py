import sys

import pytest

from tests.support.projects import Sandbox


@pytest.fixture
def sandbox(tmp_path, monkeypatch):
    """An empty project that is the working directory. Its modules are forgotten afterwards."""
    box = Sandbox(tmp_path / "project")
    monkeypatch.chdir(box.root)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield box
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(box.root)):
            del sys.modules[name]
