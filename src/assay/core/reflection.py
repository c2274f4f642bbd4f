"""What live objects say about themselves, in forms that are the same in every process."""

import functools
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from hashlib import blake2b
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, SimpleNamespace
from typing import Any, TypeVar, cast

from assay.core.redaction import is_secret_name
from assay.core.sources import is_project_file

_Contents = TypeVar("_Contents")

SCALARS = (type(None), bool, int, float, str, bytes)
_TOLD_BY_TEXT = ("datetime", "decimal", "fractions", "operator", "uuid")

_MOST_REMEMBERED = 10_000
_first_seen: dict[int, tuple[Any, Any]] = {}


def first_seen(holder: Any, contents: _Contents) -> _Contents:
    """What an object held when this process first hashed it, given a copy of what it holds now.

    So what a run adds to a list or a counter does not look like an edit to the next run.
    """
    if len(_first_seen) < _MOST_REMEMBERED:
        _first_seen.setdefault(id(holder), (holder, contents))
    return cast(_Contents, _first_seen.get(id(holder), (holder, contents))[1])


def can_be_read(value: Any) -> bool:
    """False for a proxy such as Flask's `current_app`, which raises when it is looked at.

    Also for a mock, which only claims to be of some class.
    """
    try:
        getattr(value, "__dict__", None)
        return value.__class__ is type(value) or hasattr(value, "__wrapped__")
    except Exception:
        return False


def label(value: Any) -> str:
    """Text for a key or a set's member, without the memory addresses that `repr` shows."""
    if isinstance(value, str):
        return value
    try:
        return re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value))
    except Exception:
        return type(value).__qualname__


def closure_of(function: FunctionType) -> dict[str, Any]:
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            values[name] = first_seen(cell, cell.cell_contents)
        except ValueError:
            continue
    return values


def bytecode(code: CodeType) -> Any:
    """Stands in for source that is gone, as in an interactive session."""

    def form(constant: Any) -> Any:
        if isinstance(constant, CodeType):
            return bytecode(constant)
        return sorted(map(repr, constant)) if isinstance(constant, frozenset) else repr(constant)

    return [code.co_code.hex(), code.co_names, list(map(form, code.co_consts))]


def attributes_of(value: Any) -> dict[str, Any]:
    """An object's own state, less what it caches on first use."""
    state = dict(getattr(value, "__dict__", {}))
    for kind in type(value).__mro__:
        for name, member in vars(kind).items():
            if isinstance(member, functools.cached_property):
                state.pop(name, None)
            elif type(member) is MemberDescriptorType and "__slots__" in vars(kind):
                state[name] = getattr(value, name, None)
    return {name: item for name, item in state.items() if not name.startswith("__")}


def inner_code(code: CodeType) -> frozenset[CodeType]:
    """That of the functions and comprehensions inside it, at any depth."""
    nested = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return frozenset(nested).union(*map(inner_code, nested))


def code_of(member: Any) -> Any:
    """The function behind a class's property, static method or the like."""
    if isinstance(member, staticmethod | classmethod):
        return member.__func__
    if isinstance(member, functools.cached_property):
        return member.func
    return member.fget if isinstance(member, property) else member


def is_project_function(value: Any) -> bool:
    """Whether users wrote it. What a library compiles, such as a template, has no module."""
    function = value.__func__ if type(value) is MethodType else value
    return (
        type(function) is FunctionType
        and function.__module__ in sys.modules
        and is_project_file(function.__code__.co_filename)
    )


def code_in(value: Any) -> Iterator[Any]:
    """The functions, models and checks that a piece of data holds, at any depth."""
    pending, seen = [value], set()
    while pending:
        item = pending.pop()
        if type(item) in SCALARS or id(item) in seen or not can_be_read(item):
            continue
        seen.add(id(item))
        if is_project_function(item) or hasattr(type(item), "__assay_identity__"):
            yield item
        elif isinstance(item, dict | list | tuple):
            pending += item.values() if isinstance(item, dict) else item
        elif isinstance(item, functools.partial):
            pending += [item.func, item.args, item.keywords]
        elif is_project_class(type(item)) or type(item) is SimpleNamespace:
            pending += attributes_of(item).values()


def is_project_class(kind: type) -> bool:
    module = sys.modules.get(kind.__module__)
    return kind.__module__ == "__main__" or is_project_file(getattr(module, "__file__", None))


def library_settings(value: Any) -> Any:
    """Of a library's object, only plain public settings and users' functions are steady."""
    kind = type(value)
    if kind.__module__ in _TOLD_BY_TEXT or kind is range:
        return str(value)
    if kind.__module__ == "numpy" and hasattr(kind, "tobytes") and not value.dtype.hasobject:
        return blake2b(value.tobytes(), digest_size=8).hexdigest()
    settings: dict[str, Any] = {}
    with suppress(Exception):
        settings["__name__"] = str(value.__name__)
    for name, item in attributes_of(value).items():
        parts = item if type(item) in (list, tuple) else [item]
        held = item.values() if type(item) is dict else parts
        if functions := list(filter(is_project_function, held)):
            settings[name] = functions
        elif all(type(part) in SCALARS for part in parts) and name[0] != "_":
            settings[name] = None if is_secret_name(name) else item
    return settings
