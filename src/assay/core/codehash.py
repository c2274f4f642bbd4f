"""Versions of users' code: a hash of what is visible in it, the same on every Python.

A version cannot show all that decides a result, such as a file that the code reads, so no green
result rests on two being equal.
"""

import ast
import enum
import functools
import inspect
import linecache
import re
import sys
from collections.abc import Mapping
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from pathlib import Path, PurePath
from types import (
    BuiltinMethodType,
    FunctionType,
    MappingProxyType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

from assay.core import reflection
from assay.core.credentials import credentials_in
from assay.core.jsonform import digest, to_json
from assay.core.redaction import mask_secrets
from assay.core.reflection import SCALARS, first_seen, label
from assay.core.sources import is_installed, is_project_file, portable_text, project_modules
from assay.core.syntax import (
    SourceFile,
    declarations,
    imported_from,
    imports,
    member_names,
    names_read,
    parse_source,
    shape,
    without_docstring,
)

_MAX_DEPTH = 40


def code_version(function: Any, root: Path | None = None) -> str:
    """The version of an evaluator: its code, the code it calls and the values that they read."""
    return CodeWalk(root or Path.cwd()).version(function)


def declared_version(function: Any) -> str | None:
    """What a user has set as a callable's `version`, which stands in for the hash of its code."""
    declared = getattr(function, "version", None)
    return str(declared) if isinstance(declared, str | int | float) else None


class CodeWalk:
    """Follows a callable through closures, globals and imports, within the project's own code.

    With `whole_modules`, as for a target, every module that is reached counts in full, with all
    that it imports. A module that defines evals is the exception: editing a check there must not
    look like editing the target.

    A global that holds data counts by the statements that define it, since its value may be a
    start time or the application's state. With `global_values` its value counts too.
    """

    def __init__(
        self, root: Path, *, whole_modules: bool = False, global_values: bool = False
    ) -> None:
        self.identified: list[Any] = []
        """The objects that were met and gave their own identity, such as models and checks."""
        self.reached: set[tuple[str, str]] = set()
        """The top-level definitions that were met, by file and name. A whole module has no name."""
        self.trees: list[ast.AST] = []
        """The syntax of the project's functions that were met, and of whole modules."""
        self._global_values = global_values
        self._target: Any = None
        self._root = root
        self._whole_modules = whole_modules
        self._sources: dict[str, SourceFile] = {}
        self._modules: dict[str, str] = {}
        self._imported: set[str] = set()
        self._seen: dict[int, Any] = {}
        self._strings: set[object] = set()
        self._whole_sources: list[SourceFile] = []

    def version(self, value: Any) -> str:
        if self._whole_modules:
            self._target = value.__self__ if type(value) is MethodType else value
        return digest([self._value(value, 0), self._installed_source(value), self._modules])

    def add_script(self, path: Path) -> None:
        """Count the modules that a Python script imports."""
        if path.suffix == ".py":
            for name in imports(self._source(str(path)).tree, ""):
                self._import(name, beside=path.parent)

    def add_module(self, name: str) -> None:
        """Count a module in full if it is the project's, with those that it imports."""
        self._import(name)

    def add_expression(self, expression: ast.AST, scope: dict[str, Any]) -> None:
        """Reach what an expression of a module reads."""
        self._globals(expression, scope, self._source(scope["__file__"]), 0)

    @property
    def modules(self) -> Mapping[str, str]:
        """The version of each module that counts in full."""
        return self._modules

    @property
    def files(self) -> list[Path]:
        """The source files that were reached."""
        return list(map(Path, self._sources))

    @property
    def objects(self) -> list[Any]:
        """The values that were reached, other than texts, numbers and tuples."""
        return list(self._seen.values())

    def mentions(self, text: str) -> bool:
        """Whether the code that was reached holds this string."""
        return text in self._strings or any(
            f"{text}{quote}" in source.text for source in self._whole_sources for quote in "\"'"
        )

    def mentions_folder(self, name: str) -> bool:
        """Whether a string of the modules that count in full has it as a part of a path."""
        part = re.compile(rf"""["'/]{re.escape(name)}["'/.]""")
        return any(part.search(source.text) for source in self._whole_sources)

    def _installed_source(self, value: Any) -> Any:
        """An installed function counts by its own code, though not by what it calls."""
        function = inspect.unwrap(value) if type(value) is FunctionType else None
        if type(function) is FunctionType and is_installed(function.__code__.co_filename):
            return shape(self._source(function.__code__.co_filename).function(function.__code__))
        return None

    def _value(self, value: Any, depth: int) -> Any:
        if not reflection.can_be_read(value):
            return type(value).__qualname__
        if isinstance(value, str | PurePath):
            return portable_text(mask_secrets(to_json(value)), self._root)
        if isinstance(value, SCALARS):
            return to_json(value)
        if isinstance(value, re.Pattern):
            return [to_json(value.pattern), value.flags]
        if id(value) in self._seen or depth > _MAX_DEPTH:
            return None
        if type(value) is not tuple:  # Which equal tuples are one object is Python's affair.
            self._seen[id(value)] = value
        return self._compound(value, depth + 1)

    def _compound(self, value: Any, depth: int) -> Any:
        if hasattr(type(value), "__assay_system__"):  # The rest of it belongs to the test.
            self.identified.append(value)
            return self._value(value.__assay_system__(), depth)
        if hasattr(type(value), "__assay_identity__"):
            self.identified.append(value)
            if self._whole_modules and getattr(value, "remote", False):
                return type(value).__name__  # Its settings have a hash of their own.
            return value.__assay_identity__()
        if isinstance(value, dict | MappingProxyType):
            named = {label(key): item for key, item in value.items()}
            return self._settings(first_seen(value, named), depth)
        if isinstance(value, tuple):
            return [self._value(item, depth) for item in value]
        if isinstance(value, list | set | frozenset):
            items = list(value) if isinstance(value, list) else sorted(value, key=label)
            return [self._value(item, depth) for item in first_seen(value, items)]
        if isinstance(value, enum.Enum):
            return [value.name, self._value((type(value), value.value), depth)]
        if isinstance(value, functools.partial):
            return self._value((value.func, value.args, value.keywords), depth)
        if isinstance(value, MethodType):
            return self._value((value.__func__, value.__self__), depth)
        if isinstance(value, BuiltinMethodType):
            owner = None if isinstance(value.__self__, ModuleType) else value.__self__
            return [value.__name__, self._value(owner, depth)]
        if isinstance(value, FunctionType):
            return self._function(value, depth)
        if isinstance(value, type):
            return self._class(value, depth)
        if isinstance(value, ModuleType):
            self._import(value.__name__)
            return value.__name__
        return self._instance(value, depth)

    def _settings(self, values: Mapping[str, Any], depth: int) -> Any:
        """Named values, less credentials: a new key makes no other system."""
        return {
            name: self._value(value, depth)
            for name, value in sorted(values.items())
            if not (type(value) is str and any(credentials_in(name, value)))
        }

    def _held(self, value: Any, is_written: bool, depth: int) -> Any:
        """What a global or a class holds. Where its source is counted, its data need not be."""
        if callable(value) or not is_written or self._global_values:
            return self._value(value, depth)
        return self._value(tuple(reflection.code_in(value)), depth)

    def _function(self, function: FunctionType, depth: int) -> Any:
        code = function.__code__
        closure = reflection.closure_of(function)
        if not is_project_file(code.co_filename):
            if hasattr(function, "__wrapped__"):
                return self._value(function.__wrapped__, depth)
            return [function.__qualname__, self._settings(closure, depth)]
        source = self._source(code.co_filename)
        self._strings.update(code.co_consts)
        if "<" not in code.co_qualname:
            self.reached.add((code.co_filename, code.co_qualname.partition(".")[0]))
        node = source.function(code)
        defaults = self._value((function.__defaults__, function.__kwdefaults__), depth)
        state = [defaults, self._settings(closure, depth)]
        if node is None:
            used = {name: function.__globals__.get(name) for name in code.co_names}
            return [reflection.bytecode(code), state, self._settings(used, depth)]
        if self._whole_modules and not source.defines_evals:
            self._import(function.__globals__.get("__name__", ""))
        self.trees.append(node)
        form = shape(node if self._whole_modules else without_docstring(node))
        return [form, state, self._globals(node, function.__globals__, source, depth)]

    def _globals(
        self, node: ast.AST, scope: dict[str, Any], source: SourceFile, depth: int
    ) -> dict[str, Any]:
        package = scope.get("__package__") or ""
        for name in sorted(imports(node, package)):
            self._import(name)
        found: dict[str, Any] = {}
        for name, attributes in sorted(names_read(node).items()):
            if name not in scope or name.startswith("__"):
                continue
            if issubclass(type(scope[name]), ModuleType) and not self._whole_modules:
                found[name] = [
                    self._member(scope[name], path, depth) for path in sorted(attributes)
                ]
            else:
                found[name] = self._global(name, scope, source, depth)
        return found

    def _global(self, name: str, scope: dict[str, Any], source: SourceFile, depth: int) -> Any:
        value, definitions = scope[name], self._definitions(name, scope, source, depth)
        if self._whole_modules:
            if getattr(type(value), "remote", False) and scope.get("__name__") in self._modules:
                return [definitions, {name: None}]  # A model, which its module's text accounts for.
            counts = issubclass(type(value), ModuleType) or callable(value)
            return [definitions, counts and {name: self._value(value, depth)}]
        if self._global_values and not callable(value):
            value = first_seen(scope, dict(scope)).get(name, value)
        return [definitions, {name: self._held(value, bool(source.statements_about(name)), depth)}]

    def _member(self, module: ModuleType, dotted: str, depth: int) -> Any:
        """What `module.a.b` reads, so that the rest of a package does not count."""
        name, _, rest = dotted.partition(".")
        value, file = vars(module).get(name), vars(module).get("__file__")
        if issubclass(type(value), ModuleType) and rest:
            return self._member(vars(module)[name], rest, depth)
        if not file or not is_project_file(file) or name not in vars(module) or depth > _MAX_DEPTH:
            return None
        return self._global(name, vars(module), self._source(file), depth + 1)

    def _definitions(self, name: str, scope: dict[str, Any], source: SourceFile, depth: int) -> Any:
        """The statements that build a global, which tell more than a library's object does."""
        parts: list[Any] = []
        if (file := scope.get("__file__")) and not _is_tracing(scope[name]):
            self.reached.add((file, name))
        for statement in source.statements_about(name):
            if id(statement) in self._seen:
                continue
            if not isinstance(statement, ast.Import | ast.ImportFrom):
                if not _is_tracing(scope[name]):
                    self._seen[id(statement)] = statement
                    parts += [shape(statement), self._globals(statement, scope, source, depth)]
            elif self._whole_modules:
                for module in imports(statement, scope.get("__package__") or ""):
                    self._import(module)
            elif isinstance(statement, ast.ImportFrom) and not _is_code(scope[name]):
                home = sys.modules.get(imported_from(statement, scope.get("__package__") or ""))
                named = (one.name for one in statement.names if (one.asname or one.name) == name)
                parts += [self._member(home, original, depth) for original in named if home]
        return parts

    def _class(self, kind: type, depth: int) -> Any:
        source = self._home(kind)
        if source is None:
            return kind.__qualname__
        members = {name: reflection.code_of(member) for name, member in vars(kind).items()}
        node, body = source.class_named(kind.__name__), None
        if node is None:
            written = {name for name in members if not name.startswith("_")}
            written |= {name for name in members if reflection.is_project_function(members[name])}
        else:
            # A library may take the fields out of the class, and adds members of its own.
            written, bare = member_names(node), declarations(node)
            scope = getattr(sys.modules.get(kind.__module__), "__dict__", {})
            if (file := scope.get("__file__")) and "<" not in kind.__qualname__:
                self.reached.add((file, kind.__qualname__.partition(".")[0]))
            body = [shape(bare), self._globals(bare, scope, source, depth)]
        settings = {
            name: self._held(members[name], body is not None, depth)
            for name in sorted(written & members.keys())
        }
        return [kind.__qualname__, body, self._value(kind.__bases__, depth), settings]

    def _instance(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if "__wrapped__" in getattr(value, "__dict__", ()):
            return self._value(value.__wrapped__, depth)
        if self._home(kind) is None and kind is not SimpleNamespace:
            settings = self._value(first_seen(value, reflection.library_settings(value)), depth)
            return [kind.__qualname__, settings, self._whole_modules and self._origin(value, depth)]
        state = reflection.attributes_of(value)
        if value is not self._target:  # A target that was adjusted between runs is another system.
            state = first_seen(value, state)
        return [self._value(kind, depth), self._settings(state, depth)]

    def _origin(self, value: Any, depth: int) -> list[Any]:
        """The code that builds a library's object, such as the chain of `graph=chain.invoke`."""
        parts = []
        for module_name, scope in self._project_scopes:
            for name in [name for name, held in scope.items() if held is value]:
                source = self._source(scope["__file__"])
                statements = source.statements_about(name)
                if all(isinstance(one, ast.Import | ast.ImportFrom) for one in statements):
                    continue
                parts.append(self._definitions(name, scope, source, depth))
                if not source.defines_evals:
                    self._import(module_name)
        return parts

    @functools.cached_property
    def _project_scopes(self) -> list[tuple[str, dict[str, Any]]]:
        scopes = sorted(project_modules())
        return [(name, scope) for name, scope in scopes if is_project_file(scope.get("__file__"))]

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
                form = source.text if self._whole_modules else shape(source.tree)
                self._modules[spec.name] = digest(form)
                self._whole_sources.append(source)
                self.trees.append(source.tree)
                self.reached.add((spec.origin or "", ""))
                pending += imports(source.tree, spec.parent or "")


def _is_tracing(value: Any) -> bool:
    """`@op` names itself on every function that it marks, and they are not its definition."""
    return type(value) is FunctionType and str(value.__module__).startswith("assay.tracing")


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


def _is_code(value: Any) -> bool:
    """A library's object may be callable too, as a database connection is, and hold data."""
    return callable(value) and not hasattr(type(value), "close")
