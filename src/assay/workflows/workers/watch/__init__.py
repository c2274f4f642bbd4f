"""Watches the merge-base's processes, so that nothing of this branch reaches them unnoticed.

Every Python that the old code starts loads this package under another name, and may not have
Assay. So it uses only the standard library, and its modules import each other relatively.
"""

import os
import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path

from .files import watch_files
from .layout import Layout
from .programs import watch_programs
from .servers import watch_servers

PACKAGE_ALIAS = "_assay_watch"
SITECUSTOMIZE = f"import {PACKAGE_ALIAS}\n{PACKAGE_ALIAS}.watch_subprocess(__file__)\n"


def watch(layout: Layout) -> None:
    """Lasts until the process ends."""
    watch_files(layout)
    watch_programs(layout)
    watch_servers(layout)
    layout.start_listening()
    layout.note_process()
    os.register_at_fork(after_in_child=layout.note_process)


def watch_subprocess(sitecustomize: str) -> None:
    """Watch, and then run the `sitecustomize` that ours has displaced."""
    site = Path(sitecustomize).parent
    watch(Layout(site.parent))
    others = [entry for entry in sys.path if Path(entry) != site]
    if (spec := PathFinder.find_spec("sitecustomize", others)) and spec.loader:
        spec.loader.exec_module(module_from_spec(spec))
