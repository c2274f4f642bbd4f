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
            f"To install its packages, run:\n  {_install_command(extra)}"
        ) from error


def _install_command(extra: str) -> str:
    """Names the extra's own packages, since `assay` on a public index is someone else's."""
    import shlex
    from importlib.metadata import PackageNotFoundError, requires
    from importlib.util import find_spec

    try:
        declared = requires("assay") or []
    except PackageNotFoundError:  # Run from a checkout that was never installed.
        declared = []
    marker = f" extra == '{extra}'"
    packages = [
        line.removesuffix(marker).removesuffix(";").removesuffix(" and")
        for line in declared
        if line.endswith(marker)
    ]
    python = shlex.quote(sys.executable)
    # uv makes environments that have no pip.
    tool = f"{python} -m pip install" if find_spec("pip") else f"uv pip install --python {python}"
    return " ".join([tool, *(f'"{package}"' for package in packages or [f".[{extra}]"])])
