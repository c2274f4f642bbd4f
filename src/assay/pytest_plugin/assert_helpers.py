"""Finds the functions that do a test's asserting, since editing one edits the test."""

import ast
import inspect
import sys
from collections.abc import Callable, Collection, Iterator
from copy import deepcopy
from types import FunctionType, ModuleType
from typing import Any, NamedTuple, TypeVar

from assay.core.sources import is_project_file
from assay.core.syntax import SourceFile, shape

_Item = TypeVar("_Item")
_DOTTED = (ast.Name, ast.Attribute)


class Reference(NamedTuple):
    """A name that goes into an assert, with the attributes that are read from it."""

    path: tuple[str, ...]
    scope: dict[str, Any] | None
    """The globals that hold it, or None for a fixture."""
    must_be_absent: bool
    """Whether it is on the left of `not in`."""

    @property
    def name(self) -> str:
        return ".".join(self.path)


def asserting_parts(
    test: Any, source: Callable[[str], SourceFile]
) -> tuple[list[Any], list[Reference]]:
    """The code that a test's asserts rest on, and the globals and fixtures that go into them.

    The code is that of the project's functions which they call or which assert, with what those
    call in their own modules, and the global numbers that it names. The target is not among them.
    """

    def body(function: FunctionType) -> list[ast.AST]:
        found = source(function.__code__.co_filename).function(function.__code__)
        statements = getattr(found, "body", [])
        return statements if isinstance(statements, list) else [statements]

    def asserts(function: FunctionType) -> list[ast.AST]:
        return [node for node in _own_nodes(body(function)) if isinstance(node, ast.Assert)]

    checking = _with_sources(asserts(test), body(test))
    pending = [*_called(checking, test), *filter(asserts, _called(body(test), test))]
    shapes: dict[FunctionType, Any] = {}
    while pending:
        if (helper := pending.pop()) not in shapes:
            shapes[helper] = shape_without_prose(body(helper))
            called = _called(body(helper), helper)
            pending += (each for each in called if each.__globals__ is helper.__globals__)
    receivers = [call.func.value for call in _method_calls(checking)]
    models = (_named(x, test.__globals__) for x in (*receivers, *_validators(body(test), checking)))
    schemas = (_class_shape(model, source) for model in models if isinstance(model, type))
    named = (_named(node, test.__globals__) for node in _own_nodes(checking))
    limits = (value for value in named if type(value) in (int, float))
    deciding = [x.test if isinstance(x, ast.Assert) else x for x in checking]
    references = list(_references(deciding, test, inspect.signature(test).parameters))
    references += (found for helper in shapes for found in _references(body(helper), helper, ()))
    return [*shapes.values(), *filter(None, schemas), *limits], references


def _references(
    nodes: list[ast.AST], function: FunctionType, fixtures: Collection[str]
) -> Iterator[Reference]:
    tests = (x for x in _own_nodes(nodes) if isinstance(x, ast.Compare))
    absent = {part for x in tests if isinstance(x.ops[0], ast.NotIn) for part in ast.walk(x.left)}
    for node in _own_nodes(nodes):
        path = tuple(ast.unparse(node).split(".")) if isinstance(node, _DOTTED) else ("",)
        if path[0] in fixtures:
            yield Reference(path, None, node in absent)
        elif path[0] and path[0] not in function.__code__.co_varnames:
            yield Reference(path, function.__globals__, node in absent)


def shape_without_prose(body: Any) -> Any:
    """A docstring, the message of an assert, or what a test prints decides no result."""
    if not isinstance(body, list):
        return shape(body)
    module = ast.Module(deepcopy([x for x in body if not _only_prints(x)]), [])
    for node in ast.walk(module):
        if isinstance(node, ast.Assert):
            node.msg = None
    return shape(module.body[ast.get_docstring(module) is not None :])


def _only_prints(statement: ast.AST) -> bool:
    calls = [node.func for node in ast.walk(statement) if isinstance(node, ast.Call)]
    return isinstance(statement, ast.Expr) and list(map(ast.unparse, calls)) == ["print"]


def shorter_lists(items: list[_Item]) -> Iterator[list[_Item]]:
    """What a list may have been before its last items, or any one, were added."""
    for at in range(len(items)):
        yield items[:at]
        yield items[:at] + items[at + 1 :]


def with_fewer_checks(body: Any) -> Iterator[Any]:
    """A test's body, with each of the `shorter_lists` for the one that it gives to `run_case`."""
    body = deepcopy(body) if isinstance(body, list) else []
    calls = (
        x for x in _own_nodes(body) if isinstance(x, ast.Call) and "run_case" in _names(x.func)
    )
    given = (x for call in calls for x in (*call.args[2:], *(k.value for k in call.keywords)))
    if checks := next((x for x in given if isinstance(x, ast.List)), None):
        for fewer in shorter_lists(checks.elts):
            checks.elts = fewer
            yield body


def with_fewer_asserts(body: Any) -> Iterator[Any]:
    """A test's body, with each of the `shorter_lists` of its asserts."""
    statements = body if isinstance(body, list) else []
    for kept in shorter_lists([x for x in statements if isinstance(x, ast.Assert)]):
        yield [x for x in statements if x in kept or not isinstance(x, ast.Assert)]


def _with_sources(asserts: list[ast.AST], body: list[ast.AST]) -> list[ast.AST]:
    """With the statements that work out what they expect. Those that run the target are not."""
    assigning = [node for node in _own_nodes(body) if isinstance(node, ast.Assign | ast.For)]
    calls = (node for node in _own_nodes(body) if isinstance(node, ast.Call))
    given = {name for call in calls if "run_case" in _names(call.func) for name in _names(call)}
    found, wanted = list(asserts), {name for node in asserts for name in _names(node)}
    for node in reversed(assigning):
        bound, value = (
            ([node.target], node.iter) if isinstance(node, ast.For) else (node.targets, node.value)
        )
        targets = {name for target in bound for name in _names(target)}
        if targets & wanted and not targets & given and "run_case" not in _names(value):
            found.append(value)
            wanted |= _names(value)
    return found


def _validators(body: list[ast.AST], known: list[ast.AST]) -> Iterator[ast.AST]:
    """What the result is given to outside an assert. A schema there fails the test by raising."""
    assigning = (node for node in _own_nodes(body) if isinstance(node, ast.Assign))
    results = {x for y in assigning if "run_case" in _names(y.value) for x in _names(y.targets[0])}
    seen = set(_own_nodes(known))
    for call in (x for x in _own_nodes(body) if isinstance(x, ast.Call) and x not in seen):
        if results & _names(call) and "run_case" not in _names(call):
            yield from (call.func, getattr(call.func, "value", call.func))


def _names(node: ast.AST) -> set[str]:
    return {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}


def _method_calls(nodes: list[ast.AST]) -> Iterator[Any]:
    calls = (node for node in _own_nodes(nodes) if isinstance(node, ast.Call))
    return (call for call in calls if isinstance(call.func, ast.Attribute))


def _class_shape(kind: type, source: Callable[[str], SourceFile]) -> Any:
    """That of a schema which validates the output, if it is the project's."""
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    return shape(source(str(file)).class_named(kind.__name__)) if is_project_file(file) else None


def _own_nodes(nodes: list[ast.AST]) -> Iterator[ast.AST]:
    """Without the functions that are defined in them, which may stand for the target."""
    for node in nodes:
        if not isinstance(node, ast.Lambda | ast.FunctionDef | ast.AsyncFunctionDef):
            yield node
            yield from _own_nodes(list(ast.iter_child_nodes(node)))


def _called(nodes: list[ast.AST], caller: FunctionType) -> Iterator[FunctionType]:
    for node in _own_nodes(nodes):
        found = _named(node.func, caller.__globals__) if isinstance(node, ast.Call) else None
        found = inspect.unwrap(found) if type(found) is FunctionType else None
        if type(found) is FunctionType and is_project_file(found.__code__.co_filename):
            yield found


def _named(node: ast.AST, scope: dict[str, Any]) -> Any:
    if isinstance(node, ast.Attribute) and type(owner := _named(node.value, scope)) is ModuleType:
        return vars(owner).get(node.attr)
    return scope.get(node.id) if isinstance(node, ast.Name) else None
