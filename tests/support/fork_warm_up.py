"""Does once, in a fork server, the compiling that each of its forks would do on first use."""

import sys
import tempfile
from pathlib import Path

from assay.core.lazy import _LatePattern

for name, module in list(sys.modules.items()):
    for value in vars(module).values() if name.startswith("assay.") else ():
        if type(value) is _LatePattern:
            _ = value.search

if reports := sys.modules.get("assay.reports.html.environment"):
    for name in (templates := reports._environment()).list_templates():
        templates.get_template(name)

if "alembic.command" in sys.modules:
    from assay.stores.sql.sqlite import SqliteDatabase

    with tempfile.TemporaryDirectory() as folder:
        SqliteDatabase(Path(folder, "warm.db"), durable=False).close()
