"""Versions of users' code: they change when its behaviour may have, and on no other ground."""

import ast
import functools
import linecache
import re
import sys
from collections.abc import Mapping
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from assay.core.jsonform import canonical, digest, to_json
from assay.core.redaction import is_secret_name, mask_secrets, register_named_secrets
from assay.core.sources import is_project_file, portable_path
from assay.core.syntax import SourceFile, imports, names_read, parse_source, shape

_MAX_DEPTH = 40
_SCALARS = (type(None), bool, int, float, str, bytes)


def code_version(function: Any, root: Path | None = None) -> str:
    """The version of an evaluator: its code, the code it calls and the values that they read."""
    return CodeWalk(root or Path.cwd()).version(function)


class CodeWalk:
    """Follows a callable through closures, globals and imports, within the project's own code.

    With `whole_modules`, as for a target, every module that is reached counts in full, with all
    that it imports. A module that defines evals is the exception: editing a check there must not
    look like editing the target.
    """

    def __init__(self, root: Path, *, whole_modules: bool = False) -> None:
        self.remotes: list[Any] = []
        """The models and endpoints that were met."""
        self._root = root
        self._whole_modules = whole_modules
        self._sources: dict[str, SourceFile] = {}
        self._modules: dict[str, str] = {}
        self._imported: set[str] = set()
        self._seen: dict[int, Any] = {}
        self._strings: set[object] = set()
        self._whole_sources: list[SourceFile] = []

    def version(self, value: Any) -> str:
        return digest([self._value(value, 0), self._modules])

    def add_script(self, path: Path) -> None:
        """Count the modules that a Python script imports."""
        if path.suffix == ".py":
            for name in imports(self._source(str(path)).tree, ""):
                self._import(name, beside=path.parent)

    def add_module(self, name: str) -> None:
        """Count a module in full if it is the project's, with those that it imports."""
        self._import(name)

    @property
    def modules(self) -> Mapping[str, str]:
        """The version of each module that counts in full."""
        return self._modules

    def mentions(self, text: str) -> bool:
        """Whether the code that was reached holds this string."""
        return text in self._strings or any(
            f"{text}{quote}" in source.text for source in self._whole_sources for quote in "\"'"
        )

    def _value(self, value: Any, depth: int) -> Any:
        if isinstance(value, str):
            return mask_secrets(to_json(value)).replace(str(self._root), ".")
        if isinstance(value, _SCALARS):
            return to_json(value)
        if isinstance(value, PurePath):
            return portable_path(Path(value), self._root)
        if isinstance(value, re.Pattern):
            return [to_json(value.pattern), value.flags]
        if id(value) in self._seen or depth > _MAX_DEPTH:
            return None
        self._seen[id(value)] = value
        return self._compound(value, depth + 1)

    def _compound(self, value: Any, depth: int) -> Any:
        if hasattr(type(value), "__assay_identity__"):
            if getattr(value, "remote", False):
                self.remotes.append(value)
                if self._whole_modules:
                    return type(value).__name__
            return value.__assay_identity__()
        if isinstance(value, dict):
            return self._named({str(key): item for key, item in value.items()}, depth)
        if isinstance(value, list | tuple):
            return [self._value(item, depth) for item in value]
        if isinstance(value, set | frozenset):
            return sorted((self._value(item, depth) for item in value), key=canonical)
        if isinstance(value, functools.partial):
            return self._value([value.func, value.args, value.keywords], depth)
        if isinstance(value, MethodType):
            return self._value([value.__func__, value.__self__], depth)
        if isinstance(value, FunctionType):
            return self._function(value, depth)
        if isinstance(value, type):
            return self._class(value, depth)
        if isinstance(value, ModuleType):
            self._import(value.__name__)
            return value.__name__
        return self._instance(value, depth)

    def _named(self, values: Mapping[str, Any], depth: int) -> dict[str, Any]:
        return {name: self._value(values[name], depth) for name in sorted(values)}

    def _settings(self, values: Mapping[str, Any], source: SourceFile, depth: int) -> Any:
        """Variables or attributes, less the credentials and those that change as the code runs."""
        register_named_secrets({name: values[name] for name in values if _is_credential(name)})
        kept = {
            name: value
            for name, value in values.items()
            if name not in source.changing_names
            and not (isinstance(value, str) and _is_credential(name))
        }
        return self._named(kept, depth)

    def _function(self, function: FunctionType, depth: int) -> Any:
        code = function.__code__
        closure = _closure(function)
        if not is_project_file(code.co_filename):
            if hasattr(function, "__wrapped__"):
                return self._value(function.__wrapped__, depth)
            return [function.__qualname__, self._named(closure, depth)]
        source = self._source(code.co_filename)
        self._strings.update(code.co_consts)
        node = source.function(code)
        defaults = self._value([function.__defaults__, function.__kwdefaults__], depth)
        state = [defaults, self._settings(closure, source, depth)]
        if node is None:
            used = {name: function.__globals__.get(name) for name in code.co_names}
            return [_bytecode(code), state, self._named(used, depth)]
        if self._whole_modules and not source.defines_evals:
            self._import(function.__globals__.get("__name__", ""))
        return [shape(node), state, self._globals(node, function.__globals__, source, depth)]

    def _globals(
        self, node: ast.AST, scope: dict[str, Any], source: SourceFile, depth: int
    ) -> dict[str, Any]:
        package = scope.get("__package__") or ""
        for name in imports(node, package):
            self._import(name)
        found: dict[str, Any] = {}
        for name, attributes in sorted(names_read(node).items()):
            if name not in scope or name.startswith("__"):
                continue
            value = scope[name]
            if isinstance(value, ModuleType) and not self._whole_modules:
                if is_project_file(getattr(value, "__file__", None)):
                    used = {key: getattr(value, key, None) for key in attributes}
                    found[name] = self._settings(used, source, depth)
                continue
            is_code = callable(value) or isinstance(value, ModuleType) or _is_credential(name)
            found[name] = [
                self._definitions(name, scope, source, depth),
                self._settings({name: value}, source, depth)
                if is_code or not self._whole_modules
                else None,
            ]
        return found

    def _definitions(self, name: str, scope: dict[str, Any], source: SourceFile, depth: int) -> Any:
        """The statements that build a global, which tell more than a library's object does."""
        parts: list[Any] = []
        for statement in source.statements_about(name):
            if id(statement) in self._seen or _is_credential(name):
                continue
            if not isinstance(statement, ast.Import | ast.ImportFrom):
                if not getattr(scope[name], "__module__", "").startswith("assay.tracing"):
                    self._seen[id(statement)] = statement
                    parts += [shape(statement), self._globals(statement, scope, source, depth)]
            elif self._whole_modules:
                for module in imports(statement, scope.get("__package__") or ""):
                    self._import(module)
        return parts

    def _class(self, kind: type, depth: int) -> Any:
        if self._home(kind) is None:
            return kind.__qualname__
        members = {
            name: getattr(member, "__func__", None) or getattr(member, "fget", member)
            for name, member in vars(kind).items()
            if not name.startswith("_") or isinstance(member, (*_SCALARS, FunctionType))
        }
        written = {
            name: member
            for name, member in members.items()
            if not name.startswith("__")
            or (isinstance(member, FunctionType) and Path(member.__code__.co_filename).is_file())
        }
        fields = list(vars(kind).get("__annotations__", ()))
        return [kind.__qualname__, fields, self._value([kind.__bases__, written], depth)]

    def _instance(self, value: Any, depth: int) -> Any:
        kind = type(value)
        state = dict(getattr(value, "__dict__", {}))
        if "__wrapped__" in state:
            return self._value(state["__wrapped__"], depth)
        state |= {name: getattr(value, name, None) for name in getattr(kind, "__slots__", ())}
        source = self._home(kind)
        if source is not None:
            return [self._value(kind, depth), self._settings(state, source, depth)]
        if kind.__module__ in ("datetime", "decimal", "fractions") or kind is range:
            return str(value)
        # Of a library's object, only the plain public settings are steady enough to count.
        plain = {
            name: item
            for name, item in state.items()
            if isinstance(item, _SCALARS) and not name.startswith("_") and not is_secret_name(name)
        }
        return [kind.__qualname__, getattr(value, "__name__", None), self._named(plain, depth)]

    def _home(self, kind: type) -> SourceFile | None:
        """The source of one of the project's classes. A notebook's is found through a method."""
        files = [getattr(sys.modules.get(kind.__module__), "__file__", None)]
        if not files[0]:
            files = [m.__code__.co_filename for m in vars(kind).values() if type(m) is FunctionType]
        return next((self._source(file) for file in files if file and is_project_file(file)), None)

    def _source(self, filename: str) -> SourceFile:
        if filename not in self._sources:
            linecache.checkcache(filename)
            self._sources[filename] = parse_source("".join(linecache.getlines(filename)))
        return self._sources[filename]

    def _import(self, dotted: str, beside: Path | None = None) -> None:
        """Count a module of the project in full, with what it imports, without importing any."""
        pending = [dotted]
        while pending:
            name = pending.pop()
            if name in self._imported or name.partition(".")[0] in sys.stdlib_module_names:
                continue
            self._imported.add(name)
            for spec in _specs(name, beside):
                if spec.name in self._modules or not is_project_file(spec.origin):
                    continue
                source = self._source(spec.origin or "")
                self._modules[spec.name] = digest(source.text)
                self._whole_sources.append(source)
                pending += imports(source.tree, spec.parent or "")
                self._find_remotes(sys.modules.get(spec.name))

    def _find_remotes(self, module: ModuleType | None) -> None:
        variables = dict(vars(module)) if module else {}
        register_named_secrets(
            {name: variables[name] for name in variables if _is_credential(name)}
        )
        for value in variables.values():
            if getattr(type(value), "remote", None) is True and id(value) not in self._seen:
                self._seen[id(value)] = value
                self.remotes.append(value)


def _is_credential(name: str) -> bool:
    """A variable such as `key` or `SORT_KEY` is more often a setting, which must count."""
    return is_secret_name(name) and not re.fullmatch(
        r"(?i)(?!.*(api|secret|access)).*key|token", name
    )


def _specs(dotted: str, beside: Path | None) -> list[ModuleSpec]:
    """The packages on the way to a module, and the module."""
    top, *rest = dotted.split(".")
    try:
        spec = (beside and PathFinder.find_spec(top, [str(beside)])) or find_spec(top)
    except (ImportError, ValueError):
        return []
    specs = []
    while spec is not None:
        specs.append(spec)
        folders = list(spec.submodule_search_locations or ())
        if not rest or not folders or not is_project_file(spec.origin or folders[0]):
            break
        spec = PathFinder.find_spec(f"{spec.name}.{rest.pop(0)}", folders)
    return specs


def _closure(function: FunctionType) -> dict[str, Any]:
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            values[name] = cell.cell_contents
        except ValueError:
            continue
    return values


def _bytecode(code: CodeType) -> Any:
    """Stands in for source that is gone, as in an interactive session."""
    constants = [_bytecode(c) if isinstance(c, CodeType) else repr(c) for c in code.co_consts]
    return [code.co_code.hex(), code.co_names, constants]
