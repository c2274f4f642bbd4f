"""Work that waits until it is needed, so that start-up stays quick."""

import re
import sys
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any, AnyStr, cast

from assay.core.collector import collecting_rarely
from assay.core.errors import UsageError


def lazy_exports(package: str) -> Callable[[str], Any]:
    """Build a package's `__getattr__`, which imports each exported name on first use.

    The exports are the imports under the package's `if TYPE_CHECKING:`, so that type checkers,
    editors and the running program all go by one list.
    """

    def load(name: str) -> Any:
        homes = _export_homes(package)
        if name == "__all__":
            return sorted(homes)
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        # As `from home import name`, which also finds a submodule.
        with collecting_rarely():
            value = getattr(__import__(homes[name], fromlist=[name]), name)
        setattr(sys.modules[package], name, value)
        return value

    return load


@cache
def _export_homes(package: str) -> dict[str, str]:
    """The module that each of a package's exports comes from."""
    import ast

    loader: Any = sys.modules[package].__loader__
    source = loader.get_data(sys.modules[package].__file__)
    [block] = (node for node in ast.parse(source).body if isinstance(node, ast.If))
    imports = (node for node in block.body if isinstance(node, ast.ImportFrom))
    return {alias.name: str(node.module) for node in imports for alias in node.names}


class _LatePattern:
    def __init__(self, source: Any, flags: int) -> None:
        self.pattern, self._flags = source, flags

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        value = self.__dict__[name] = getattr(re.compile(self.pattern, self._flags), name)
        return value


def late_pattern(source: AnyStr, flags: int = 0) -> re.Pattern[AnyStr]:
    """`re.compile`, put off until one of the pattern's methods is used. Most runs use few."""
    return cast("re.Pattern[AnyStr]", _LatePattern(source, flags))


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
