"""Reads `assay.toml`."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, Literal

import msgspec

from assay.config.settings import Settings
from assay.core.errors import ConfigError, did_you_mean
from assay.core.lazy import late_pattern
from assay.core.redaction import is_secret_name, register_secret

CONFIG_NAME = "assay.toml"
PROJECT_FILES = (CONFIG_NAME, "evals.py", "evals")
_VARIABLE = late_pattern(r"\$\{(\w+)(?::-([^}]*))?\}")

Section = Literal["llm", "score_store"]


class Project(msgspec.Struct, frozen=True):
    root: Path
    settings: Settings

    @property
    def state_dir(self) -> Path:
        return self.root / ".assay"

    @property
    def runs_dir(self) -> Path:
        return self.state_dir / "runs" / "evals"

    def table(self, section: Section, name: str) -> dict[str, Any]:
        """The table `[section.name]`, with `${VAR}` filled in and its secrets registered.

        Variables are read here, so that a command needs only those of the tables it uses.
        """
        tables = getattr(self.settings, section)
        if name not in tables:
            raise ConfigError(
                f"{self.root / CONFIG_NAME} has no [{section}.{name}] table. "
                f"Add one.{did_you_mean(name, tables)}"
            )
        return {
            key: expand(value, key, f"[{section}.{name}] in {CONFIG_NAME}")
            for key, value in tables[name].items()
        }


def expand(value: Any, key: str, where: str) -> Any:
    """A setting with `${VAR}` and `${VAR:-default}` replaced from the environment."""
    if isinstance(value, dict):
        return {name: expand(item, name, where) for name, item in value.items()}
    if isinstance(value, list):
        return [expand(item, key, where) for item in value]
    if not isinstance(value, str):
        return value

    def lookup(match: re.Match[str]) -> str:
        variable, default = match.groups()
        found = os.environ.get(variable) or default
        if found is None:
            raise ConfigError(
                f"{key} of {where} needs the environment variable {variable}, "
                "which is unset or empty."
            )
        if is_secret_name(variable) or is_secret_name(key):
            register_secret(found)
        return found

    expanded = _VARIABLE.sub(lookup, value)
    if is_secret_name(key):
        register_secret(expanded)
    return expanded


def is_project(folder: Path) -> bool:
    return any((folder / name).exists() for name in PROJECT_FILES)


def load_project(root: Path | str = ".") -> Project:
    root = Path(root).resolve()
    path = root / CONFIG_NAME
    if path.exists():
        from assay.config.document import read_settings

        return Project(root, read_settings(path))
    # Windows hides the ending that Notepad adds, and the settings would be silently left out.
    for name in (f"{CONFIG_NAME}.txt", "Assay.toml", "assay.TOML", "ASSAY.TOML"):
        if (root / name).exists():
            raise ConfigError(f"{root / name} is not read. Rename it to {CONFIG_NAME}.")
    return Project(root, Settings())


_active: ContextVar[Project | None] = ContextVar("assay_project", default=None)


def current_project() -> Project:
    """The project of the run in progress, else the one in the working directory."""
    return _active.get() or load_project()


@contextmanager
def use_project(project: Project) -> Iterator[Project]:
    token = _active.set(project)
    try:
        yield project
    finally:
        _active.reset(token)
