"""What live objects say about themselves, in forms that are the same in every process."""

import functools
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from hashlib import blake2b
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

from assay.core.redaction import is_secret_name, looks_secret
from assay.core.sources import is_project_file

SCALARS = (type(None), bool, int, float, str, bytes)
_TOLD_BY_TEXT = ("datetime", "decimal", "fractions", "operator", "uuid")


def is_credential(name: str, value: Any) -> bool:
    """A variable such as `key`, `SORT_KEY` or `END_TOKEN = "</s>"` is a setting, and counts."""
    return (
        issubclass(type(value), str)
        and is_secret_name(name)
        and not re.fullmatch(r"(?i)(?!.*(api|secret|access)).*key|token", name)
        and not re.fullmatch(r"<.*>|\[.*\]", value)
    )


def credentials_in(variables: Mapping[str, Any]) -> Iterator[str]:
    """The credentials that variables hold, also one step inside a dict or a settings object."""
    for name, value in variables.items():
        held = {name: value}
        if type(value) is dict and len(value) < 1000:
            held = value
        elif not issubclass(type(value), type | ModuleType):
            with suppress(Exception):  # A proxy is not asked, and not every object has state.
                held |= object.__getattribute__(value, "__dict__")
        for key, item in list(held.items()):
            if type(key) is str and is_credential(key, item) and looks_secret(item):
                yield item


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
            values[name] = cell.cell_contents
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


def code_of(member: Any) -> Any:
    """The function behind a class's property, static method or the like."""
    if isinstance(member, staticmethod | classmethod):
        return member.__func__
    if isinstance(member, functools.cached_property):
        return member.func
    return member.fget if isinstance(member, property) else member


def project_functions(value: Any) -> list[Any]:
    """The project's functions that a value is, or holds as items."""
    items = value.values() if type(value) is dict else value
    functions = []
    for item in items if type(value) in (dict, list, tuple) else [value]:
        function = item.__func__ if type(item) is MethodType else item
        if type(function) is FunctionType and is_project_file(function.__code__.co_filename):
            functions.append(item)
    return functions


def library_settings(value: Any) -> Any:
    """Of a library's object, only plain public settings and users' functions are steady."""
    kind = type(value)
    if kind.__module__ in _TOLD_BY_TEXT or kind is range:
        return str(value)
    if kind.__module__ == "logging":
        return None
    if kind.__module__ == "numpy" and hasattr(kind, "tobytes") and not value.dtype.hasobject:
        return blake2b(value.tobytes(), digest_size=8).hexdigest()
    settings: dict[str, Any] = {}
    with suppress(Exception):
        settings["__name__"] = str(value.__name__)
    for name, item in attributes_of(value).items():
        parts = item if type(item) in (list, tuple) else [item]
        if functions := project_functions(item):
            settings[name] = functions
        elif all(type(part) in SCALARS for part in parts) and name[0] != "_":
            settings[name] = None if is_secret_name(name) else item
    return settings
