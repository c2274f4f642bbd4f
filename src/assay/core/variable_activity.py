"""Observes which environment variables the project's own code asks for by name."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from types import CodeType
from typing import Any

from assay.core.sources import is_project_file

_listeners: list[Callable[[str], object]] = []
_copying: set[tuple[CodeType, int]] = set()
"""The places that copy the whole environment, as `dict(os.environ)` does."""


@contextmanager
def observing_variables(listener: Callable[[str], object]) -> Iterator[None]:
    """Tell `listener` of each name that is looked up in any thread, whether it is set or not."""
    _install()
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)


@cache
def _install() -> None:
    """Python raises no audit event for this."""
    plain: Any = type(os.environ)

    class Environment(plain):  # type: ignore[misc]
        def __getitem__(self, name: str) -> Any:
            if _listeners and _is_asked_by_project():
                for listener in tuple(_listeners):
                    listener(name)
            return super().__getitem__(name)

        def keys(self) -> Any:
            caller = sys._getframe(1)
            _copying.add((caller.f_code, caller.f_lasti))
            return super().keys()

    os.environ.__class__ = Environment


def _is_asked_by_project() -> bool:
    frame = sys._getframe(2)
    while frame.f_back and frame.f_globals.get("__name__") in ("os", "collections.abc"):
        if frame.f_code.co_name not in ("getenv", "get", "__contains__"):
            return False
        frame = frame.f_back
    return (
        is_project_file(frame.f_code.co_filename) and (frame.f_code, frame.f_lasti) not in _copying
    )
