"""What a source file says, as far as a fingerprint needs to know."""

import ast
from collections.abc import Iterator
from copy import copy
from functools import cached_property, lru_cache
from itertools import groupby
from types import CodeType
from typing import Any

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_SCOPES = (*_FUNCTIONS, ast.For, ast.ListComp, ast.DictComp, ast.GeneratorExp)


class SourceFile:
    def __init__(self, text: str) -> None:
        self.text = text
        try:
            self.tree = ast.parse(text)
        except (SyntaxError, ValueError):
            self.tree = ast.Module([], [])

    @cached_property
    def _nodes(self) -> list[ast.AST]:
        return list(ast.walk(self.tree))

    @cached_property
    def _functions(self) -> list[ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda]:
        return [node for node in self._nodes if isinstance(node, _FUNCTIONS)]

    @cached_property
    def _bindings(self) -> list[tuple[ast.stmt, set[str]]]:
        return [(statement, _bound_by(statement)) for statement in self.tree.body]

    @cached_property
    def defines_evals(self) -> bool:
        return self.calls("Eval")

    def calls(self, name: str) -> bool:
        return any(self._calls_of(name))

    def eval_arguments(self, position: int | None, keyword: str) -> Iterator[ast.expr]:
        """What each `Eval(...)` is given for one parameter."""
        return self.arguments("Eval", position, keyword)

    def arguments(self, function: str, position: int | None, keyword: str) -> Iterator[ast.expr]:
        for call in self._calls_of(function):
            yield from _given(call, position, keyword)

    def targets_of(self, eval: str) -> Iterator[ast.expr]:
        """What each `Eval(...)` is given as its target, unless it spells out another name."""
        for call in self._calls_of("Eval"):
            names = (getattr(given, "value", None) for given in _given(call, 0, "name"))
            if all(not isinstance(x, str) or f"{eval}--".startswith(f"{x}--") for x in names):
                yield from _given(call, 1, "graph")

    def is_computed_locally(self, expression: ast.expr) -> bool:
        """Whether it reads a variable of a function or a loop, whose value has left no trace."""
        around = (x for x in self._nodes if isinstance(x, _SCOPES) and expression in ast.walk(x))
        return any(
            (_variables_of(scope) - _variables_of(expression)) & names_read(expression).keys()
            for scope in around
        )

    def _calls_of(self, name: str) -> Iterator[ast.Call]:
        return (x for x in self._nodes if isinstance(x, ast.Call) and _last_name(x.func) == name)

    def function(self, code: CodeType) -> ast.AST | None:
        """The definition of a code object. Lambdas on one line are told apart by column."""
        matches = [
            node
            for node in self._functions
            if getattr(node, "name", "<lambda>") == code.co_name
            and min(part.lineno for part in [node, *getattr(node, "decorator_list", [])])
            == code.co_firstlineno
        ]
        if len(matches) > 1:
            spots = [(line, col) for line, _, col, end in code.co_positions() if line and end]
            matches = [node for node in matches if spots and _covers(node, max(spots))]
        return matches[-1] if matches else None

    def statements_about(self, name: str) -> list[ast.stmt]:
        """The top-level statements that assign, import or set up a global."""
        return [statement for statement, names in self._bindings if name in names]

    def class_named(self, name: str) -> ast.ClassDef | None:
        """The definition of a class, unless the file has several of that name."""
        found = [n for n in self._nodes if isinstance(n, ast.ClassDef) and n.name == name]
        return found[0] if len(found) == 1 else None


# A test suite may build an evaluator afresh for every test, always from the same file.
parse_source = lru_cache(maxsize=32)(SourceFile)


def _given(call: ast.Call, position: int | None, keyword: str) -> Iterator[ast.expr]:
    yield from () if position is None else call.args[position : position + 1]
    yield from (given.value for given in call.keywords if given.arg == keyword)


def shape(node: Any) -> Any:
    """A syntax tree as JSON, without layout, comments or what Pythons differ in."""
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if isinstance(node, ast.JoinedStr):
        return ["JoinedStr", {"values": _pieces(node)}]
    if isinstance(node, ast.AST):
        fields = ast.iter_fields(node)
        return [type(node).__name__, {name: shape(value) for name, value in fields if value}]
    return [shape(item) for item in node] if isinstance(node, list) else node


def _pieces(text: ast.JoinedStr) -> list[Any]:
    """An f-string's parts. Parsers differ in where they split its text, and leave empty pieces."""
    pieces: list[Any] = []
    for is_text, parts in groupby(text.values, lambda part: isinstance(part, ast.Constant)):
        if not is_text:
            pieces += map(shape, parts)
        elif joined := "".join(vars(part)["value"] for part in parts):
            pieces.append(ascii(joined))
    return pieces


def without_docstring(function: ast.AST) -> ast.AST:
    if isinstance(function, ast.FunctionDef | ast.AsyncFunctionDef) and ast.get_docstring(function):
        function = copy(function)
        function.body = function.body[1:]
    return function


def names_read(node: ast.AST) -> dict[str, set[str]]:
    """Each name that the code reads, with the dotted attributes that it reads of it.

    The types that a function is annotated with do not change what it does.
    """
    names: dict[str, set[str]] = {}
    pending = [node]
    while pending:
        part = pending.pop()
        steps: list[str] = []
        while isinstance(part, ast.Attribute):
            steps.insert(0, part.attr)
            part = part.value
        if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Load):
            names.setdefault(part.id, set()).update([".".join(steps)] if steps else [])
        elif not isinstance(part, ast.arg):
            returns = getattr(part, "returns", None)
            pending += [child for child in ast.iter_child_nodes(part) if child is not returns]
    return names


def declarations(kind: ast.ClassDef) -> ast.ClassDef:
    """A class without its methods."""
    bare = copy(kind)
    bare.body = [part for part in kind.body if not isinstance(part, _FUNCTIONS)]
    return bare


def member_names(kind: ast.ClassDef) -> set[str]:
    """What a class's body defines, by the names that the class has them under."""
    names = {name for part in kind.body for name in [_name(part), *_bound_by(part)]}
    return names | {f"_{kind.name.lstrip('_')}{name}" for name in names if name.startswith("__")}


def imports(node: ast.AST, package: str) -> Iterator[str]:
    """The absolute name of everything that the code may import."""
    for part in ast.walk(node):
        if isinstance(part, ast.Import):
            yield from (alias.name for alias in part.names)
        elif isinstance(part, ast.ImportFrom):
            yield from (f"{imported_from(part, package)}.{alias.name}" for alias in part.names)


def imported_from(statement: ast.ImportFrom, package: str) -> str:
    anchor = [package.rsplit(".", statement.level - 1)[0]] if statement.level else []
    return ".".join(filter(None, [*anchor, statement.module]))


def _covers(function: ast.AST, spot: tuple[Any, Any]) -> bool:
    body = function.body if isinstance(function, ast.Lambda) else None
    if body is None:
        return False
    return bool((body.lineno, body.col_offset) <= spot <= (body.end_lineno, body.end_col_offset))


def _last_name(node: ast.AST) -> str:
    while isinstance(node, ast.Subscript):
        node = node.value
    return getattr(node, "attr", None) or getattr(node, "id", "")


def _first_name(node: ast.AST) -> str:
    while isinstance(node, ast.Subscript | ast.Attribute):
        node = node.value
    return getattr(node, "id", "")


def _name(definition: ast.AST) -> str:
    return getattr(definition, "name", "")


def _bound_by(statement: ast.stmt) -> set[str]:
    """The names that a top-level statement assigns, imports, stores into or calls a method of."""
    if isinstance(statement, (*_FUNCTIONS, ast.ClassDef)):
        # `@agent.tool` changes `agent`.
        return {name for part in statement.decorator_list for name in names_read(part)}
    names: set[str] = set()
    for node in ast.walk(statement):
        match node:
            case ast.alias(name, asname):
                names.add(asname or name.partition(".")[0])
            case ast.Expr(ast.Call(ast.Attribute(owner))):
                names.add(_first_name(owner))
            case (
                ast.Name(ctx=ast.Store())
                | ast.Subscript(ctx=ast.Store())
                | ast.Attribute(ctx=ast.Store())
            ):
                names.add(_first_name(node))
    return names


def _variables_of(scope: ast.AST) -> set[str]:
    return {
        node.arg if isinstance(node, ast.arg) else node.id
        for node in ast.walk(scope)
        if isinstance(node, ast.arg)
        or (isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store))
    }
