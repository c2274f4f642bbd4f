"""Does once, in a fork server, the work that each of its forks would do on first use."""

import sys
import tempfile
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from zlib import crc32

from assay.core.lazy import _LatePattern

for name, module in list(sys.modules.items()):
    for value in vars(module).values() if name.startswith("assay.") else ():
        if type(value) is _LatePattern:
            _ = value.search

if reports := sys.modules.get("assay.reports.html.environment"):
    from jinja2 import FileSystemBytecodeCache

    # The servers share what they compile. Jinja notices an edited template, but not a setting.
    settings = crc32(Path(reports.__file__).read_bytes() + version("jinja2").encode())
    templates = reports._environment()
    templates.bytecode_cache = FileSystemBytecodeCache(pattern=f"assay-{settings}-%s.cache")
    for name in templates.list_templates():
        templates.get_template(name)

if pytest_config := sys.modules.get("_pytest.config"):
    for name in pytest_config.default_plugins:
        import_module(f"_pytest.{name}")

if "alembic.command" in sys.modules:
    from assay.stores.sql.sqlite import SqliteDatabase

    with tempfile.TemporaryDirectory() as folder:
        SqliteDatabase(Path(folder, "warm.db"), durable=False).close()
