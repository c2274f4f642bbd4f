import shlex
import sys

import pytest

from assay.core.errors import UsageError
from assay.core.lazy import require_extra

METADATA = """\
Metadata-Version: 2.4
Name: assay
Version: 0.1.0
Requires-Dist: click>=8.5
Requires-Dist: pyjwt[crypto]>=2.15; extra == 'server'
Requires-Dist: uvloop>=0.24; (sys_platform != 'win32') and extra == 'server'
Requires-Dist: openpyxl>=3.1.5; extra == 'xlsx'
"""


@pytest.mark.parametrize(
    ("has_pip", "installer"),
    [
        (True, [sys.executable, "-m", "pip", "install"]),
        (False, ["uv", "pip", "install", "--python", sys.executable]),
    ],
)
def test_the_install_command_needs_no_checkout(tmp_path, monkeypatch, has_pip, installer):
    (tmp_path / "assay-0.1.0.dist-info").mkdir()
    (tmp_path / "assay-0.1.0.dist-info" / "METADATA").write_text(METADATA)
    (tmp_path / "pip.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    if not has_pip:
        monkeypatch.setitem(sys.modules, "pip", None)

    with pytest.raises(UsageError, match="assay serve needs Assay's 'server' extra") as raised:
        require_extra("no_such_module", "server", "assay serve")

    packages = ["pyjwt[crypto]>=2.15", "uvloop>=0.24; (sys_platform != 'win32')"]
    assert shlex.split(str(raised.value).splitlines()[-1]) == installer + packages
