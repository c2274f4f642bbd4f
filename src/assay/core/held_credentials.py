"""Finds the credentials that a project holds outside the environment: in its code and `.env`."""

import linecache
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from itertools import chain
from pathlib import Path
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

from assay.core.credentials import LONGEST_SETTING, MIN_SECRET_LENGTH, credentials_in
from assay.core.lazy import late_pattern
from assay.core.sources import is_project_file, project_modules

_DEPTH = 3
_MOST_ENTRIES = 200  # More than this is data, and not settings.
_ASSIGNMENT = late_pattern(
    r"""^[ \t]*(?:export )?(\w+)[ \t]*=[ \t]*(?:"([^"]*)"|'([^']*)'|(\S*))""", re.MULTILINE
)
_HOLD_NOTHING = frozenset({ModuleType, BuiltinFunctionType, int, float, bool, bytes, type(None)})
_written_down: set[str] = set()


def credentials_in_modules(modules: Iterable[dict[str, Any]]) -> list[str]:
    """In their variables, and in the settings, clients and closures that those hold."""
    found: list[str] = []
    seen: dict[int, int] = {}
    unnamed: set[str] = set()
    for variables in modules:
        _add_held(variables, _DEPTH, seen, found)
        for name, value in variables.copy().items():
            is_word = type(value) is str and " " not in value and _is_own_name(name)
            if is_word and (texts := _in_text(name, value, True)) and _source_of(variables):
                unnamed.update(texts)
    # A random value that is not written in the source was fetched, as keys are. It may be written
    # in any of the modules, since a constant is often imported from another.
    if unnamed := unnamed.difference(found, _written_down):
        source = "".join(chain.from_iterable(_source_of(each) for _, each in project_modules()))
        _written_down.update(text for text in unnamed if text in source)
    return [*found, *(unnamed - _written_down)]


def _source_of(variables: dict[str, Any]) -> list[str]:
    return linecache.getlines(str(variables.get("__file__")))


def credentials_in_dotenv(folder: Path) -> Iterator[str]:
    """Settings libraries read these files without putting anything in the environment."""
    with suppress(OSError):
        for name, value in chain.from_iterable(map(variables_in, folder.glob(".env*"))):
            yield from credentials_in(name, value, under_any_name=True)


def variables_in(dotenv: Path) -> Iterator[tuple[str, str]]:
    with suppress(OSError):
        text = dotenv.read_text("utf-8-sig", "replace") if dotenv.is_file() else ""
        yield from ((name, "".join(values)) for name, *values in _ASSIGNMENT.findall(text))


def _add_held(parts: dict[Any, Any], depth: int, seen: dict[int, int], found: list[str]) -> None:
    """`seen` has the depth to which each object was searched, by its id."""
    for name, value in parts.copy().items():
        kind = type(value)
        if kind in _HOLD_NOTHING or (kind is FunctionType and not value.__closure__):
            continue
        if not _is_own_name(name):
            continue
        if kind is str:
            found += _in_text(name, value)
        elif kind in (list, tuple, set, frozenset):
            # Lists of anything but text are left alone: they are cases more often than settings.
            for item in tuple(value) if len(value) <= _MOST_ENTRIES else ():
                if type(item) is str:
                    found += _in_text(name, item)
        elif depth > seen.get(id(value), 0):
            seen[id(value)] = depth
            if 0 < len(inner := _parts(value)) <= _MOST_ENTRIES:
                _add_held(inner, depth - 1, seen, found)


def _is_own_name(name: object) -> bool:
    return type(name) is str and name[:2] != "__"


def _in_text(name: str, value: str, under_any_name: bool = False) -> tuple[str, ...]:
    fits = MIN_SECRET_LENGTH <= len(value) <= LONGEST_SETTING
    return _remembered(name, value, under_any_name) if fits else ()


@lru_cache(maxsize=8192)
def _remembered(name: str, value: str, under_any_name: bool) -> tuple[str, ...]:
    """Every run searches the project again, and little of it has changed."""
    return tuple(credentials_in(name, value, under_any_name=under_any_name))


def _parts(value: Any) -> dict[Any, Any]:
    """What a value holds, by name. None of users' code runs, so a proxy is not disturbed."""
    kind = type(value)
    with suppress(Exception):  # Not every object has state.
        if kind is dict:
            return value  # type: ignore[no-any-return]
        if kind is partial:
            return {"func": value.func, **value.keywords}
        if kind is MethodType:
            return _parts(value.__self__)
        if kind is FunctionType:
            cells = (cell.cell_contents for cell in value.__closure__ or ())
            return dict(zip(value.__code__.co_freevars, cells, strict=True))
        if issubclass(kind, type):
            home = vars(sys.modules[value.__module__]).get("__file__")
            return dict(vars(value)) if is_project_file(home) else {}
        if not issubclass(kind, ModuleType):
            return dict(object.__getattribute__(value, "__dict__"))
    return {}
