"""Imports that wait until they are needed, so that start-up stays quick."""

import sys
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any

from assay.core.errors import UsageError


def lazy_exports(package: str, homes: Mapping[str, str]) -> Callable[[str], Any]:
    """Build a module `__getattr__` that imports each name from its home on first use."""

    def load(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        value = getattr(import_module(homes[name]), name)
        setattr(sys.modules[package], name, value)
        return value

    return load


def require_extra(module: str, extra: str, purpose: str) -> None:
    """Import an optional dependency, or say how to install it."""
    try:
        import_module(module)
    except ImportError as error:
        raise UsageError(
            f"{purpose} needs Assay's '{extra}' extra ({error}). "
            f'In your checkout of Assay, run: pip install ".[{extra}]"'
        ) from error
