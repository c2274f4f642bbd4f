"""Projects under test write no bytecode, so that an edit in the same second is never missed.

A library that is only ever imported there would then be compiled by every process that uses it.
"""

import py_compile
import sys
from contextlib import suppress
from pathlib import Path


def cache_libraries(names):
    """Write the bytecode that these loaded modules lack, if they are installed ones."""
    for name in names:
        spec = getattr(sys.modules.get(name), "__dict__", {}).get("__spec__")
        is_library = spec and spec.cached and str(spec.origin).startswith(sys.prefix)
        if is_library and not Path(spec.cached).exists():
            with suppress(OSError):  # The environment may be read-only.
                py_compile.compile(spec.origin, spec.cached, quiet=2)
