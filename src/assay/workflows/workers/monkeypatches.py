"""Finds what was changed in the project's modules after their import, as a notebook may do.

A worker imports them afresh, and would otherwise test the code without those changes.
"""

import ast
import linecache
import sys
import traceback
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from types import FunctionType, MappingProxyType, ModuleType
from typing import Any

from msgspec.structs import replace

from assay.core.codehash import CodeWalk
from assay.core.redaction import is_secret_name
from assay.core.sources import is_project_file
from assay.core.syntax import SourceFile, parse_source
from assay.runner.setup import TrialSetup

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_WRITING_METHODS = {*dir(list), *dir(dict), *dir(set)} - {
    *dir(tuple),
    *dir(MappingProxyType),
    *dir(frozenset),
}


def names_assigned_by_main() -> frozenset[str]:
    """Each name in what a script or a notebook's cells write to, as in `bot.settings.limit = 2`.

    So are those in what the project's functions write to, if the script calls them.
    """
    main = vars(sys.modules["__main__"])
    cells = main.get("_ih") or [""]  # IPython's history.
    if is_project_file(file := main.get("__file__")):
        cells = ["".join(linecache.getlines(file or ""))]
    script = list(_parsed(cells))
    names = _names_written(node for cell in script for node in ast.walk(cell))
    calls = [call for cell in script for call in _calls_in(cell)]
    # The script's own functions may have been called by a framework, such as pytest or click.
    frames = (frame.f_code for frame, _ in traceback.walk_stack(sys._getframe()))
    calls += [[code.co_name] for code in frames if is_project_file(code.co_filename)]
    return frozenset(names | _names_written_through(calls, script) if calls else names)


def _parsed(sources: Iterable[str]) -> Iterator[ast.AST]:
    for source in sources:
        with suppress(SyntaxError, ValueError):
            yield ast.parse(source)


def _names_written_through(calls: list[list[str]], script: list[ast.AST]) -> set[str]:
    """Follows calls by name alone, so every function of that name counts."""
    modules = (module for module in sys.modules.copy().values() if type(module) is ModuleType)
    files = filter(is_project_file, {vars(module).get("__file__") for module in modules})
    sources = ("".join(linecache.getlines(str(file))) for file in files)
    writes: defaultdict[str, set[str]] = defaultdict(set)
    onward: defaultdict[str, list[list[str]]] = defaultdict(list)
    for node in (node for tree in (*script, *_parsed(sources)) for node in ast.walk(tree)):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            writes[node.name] |= _names_written(ast.walk(node))
            onward[node.name] += _calls_in(node)
        elif isinstance(node, ast.alias) and node.asname:
            onward[node.asname].append([node.name])
    names: set[str] = set()
    while calls:
        function, *owners = calls.pop()
        names |= writes[function]
        if not writes[function].isdisjoint(("self", "cls")):
            names.update(owners)
        calls += onward.pop(function, ())
    return names


def _calls_in(scope: ast.AST) -> Iterator[list[str]]:
    """The path of each callee, without those of the functions that are only defined there."""
    for node in ast.iter_child_nodes(scope):
        if isinstance(node, ast.Call):
            yield _path(node.func)
        if not isinstance(node, _FUNCTIONS):
            yield from _calls_in(node)


def _names_written(nodes: Iterable[ast.AST]) -> set[str]:
    names: set[str] = set()
    for node in nodes:
        names.update(node.names if isinstance(node, ast.Global) else _path(_written_by(node)))
    return names


def _path(node: ast.AST | None) -> list[str]:
    """The names in `a.b[0].c`, last first."""
    names = []
    while isinstance(node, ast.Attribute | ast.Subscript):
        names.append(getattr(node, "attr", ""))
        node = node.value
    return [*names, getattr(node, "id", "")]


def monkeypatches(setup: TrialSetup, root: Path, assigned: frozenset[str]) -> dict[str, str]:
    """The version of each global that is not what its module's source says, or is `assigned`."""
    walk = CodeWalk(root, whole_modules=True)
    walk.version([code.function for code in (setup.target, *setup.evaluators.values()) if code])
    files = filter(is_project_file, map(str, walk.files))
    sources = {file: parse_source("".join(linecache.getlines(file))) for file in files}
    # Counters and caches are the code's own affair.
    changing = {name for source in sources.values() for name in _written_by_functions(source)}
    found = {}
    for module, loaded in sys.modules.copy().items():
        scope = vars(loaded) if type(loaded) is ModuleType and module != "__main__" else {}
        if scope.get("__name__") == module and (source := sources.get(scope.get("__file__", ""))):
            touched = {n for n in assigned & scope.keys() if type(scope[n]) is not ModuleType}
            for name in set(_departures(source, scope)) - changing | touched:
                if not (is_secret_name(name) and isinstance(scope[name], str)):
                    what = f"{module}.{name}, which this process changed after importing it"
                    found[what] = _version_now(scope[name], root)
    return dict(sorted(found.items()))


def set_up_by_script(setup: TrialSetup, root: Path) -> list[str]:
    """The system's globals that a script or a notebook may have filled, as `module.name`."""
    if not (assigned := names_assigned_by_main()):
        return []
    found = monkeypatches(replace(setup, evaluators={}), root, assigned)
    names = (what.partition(",")[0] for what in found)
    return [name for name in names if name.rpartition(".")[2] in assigned]


def _version_now(value: Any, root: Path) -> str:
    """Of a copy, since a list, a dict or an object otherwise counts as it was when first hashed."""
    with suppress(Exception):
        value = deepcopy(value)
    return CodeWalk(root, global_values=isinstance(value, type)).version(value)


def _written_by_functions(source: SourceFile) -> Iterator[str]:
    functions = (f for f in ast.walk(source.tree) if isinstance(f, _FUNCTIONS))
    for node in (node for function in functions for node in ast.walk(function)):
        if isinstance(node, ast.Global):
            yield from node.names
        written = _written_by(node)
        while isinstance(written, ast.Subscript):
            written = written.value
        if isinstance(written, ast.Name | ast.Attribute):
            yield written.id if isinstance(written, ast.Name) else written.attr


def _written_by(node: ast.AST) -> ast.AST | None:
    match node:
        case ast.Subscript(ctx=ast.Store()) | ast.Attribute(ctx=ast.Store()):
            return node
        case ast.Attribute(owner, method) if method in _WRITING_METHODS:
            return owner
        case ast.Call(ast.Name("setattr"), [owner, *_]):
            return owner
    return None


def _departures(source: SourceFile, scope: dict[str, Any]) -> Iterator[str]:
    for statement in source.tree.body:
        match statement:
            case (
                ast.Assign(targets=[ast.Name(name)], value=written)
                | ast.AnnAssign(target=ast.Name(name), value=ast.expr() as written)
            ) if name in scope and source.statements_about(name) == [statement]:
                with suppress(ValueError, TypeError):  # Only a literal's value is known.
                    if ast.literal_eval(written) != scope[name]:
                        yield name
            case (
                ast.FunctionDef(name=name, decorator_list=[])
                | ast.AsyncFunctionDef(name=name, decorator_list=[])
            ) if name in scope and not source.statements_about(name):
                live = scope[name]
                is_own = type(live) is FunctionType and live.__globals__ is scope
                if not (is_own and live.__qualname__ == name):
                    yield name
