"""What a source file says, as far as a fingerprint needs to know."""

import ast
from collections.abc import Iterator
from functools import cached_property, lru_cache
from types import CodeType
from typing import Any

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_MUTATORS = frozenset(
    "add append appendleft clear discard extend insert pop popleft remove setdefault update".split()  # noqa: SIM905
)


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
        return any(
            isinstance(node, ast.Call) and _last_name(node.func) == "Eval" for node in self._nodes
        )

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
        """The top-level statements that assign, import or change a global."""
        return [statement for statement, names in self._bindings if name in names]

    @cached_property
    def changing_names(self) -> frozenset[str]:
        """Variables and attributes that functions change: counters and caches, not settings."""
        return frozenset(
            name
            for function in self._functions
            if getattr(function, "name", "") not in ("__init__", "__post_init__")
            for node in ast.walk(function)
            for name in _changed_by(node)
        )


# A test suite may build an evaluator afresh for every test, always from the same file.
parse_source = lru_cache(maxsize=32)(SourceFile)


def shape(node: Any) -> Any:
    """A syntax tree as JSON, without layout, comments or the fields that Pythons differ in."""
    if isinstance(node, ast.Constant):
        return repr(node.value)
    if isinstance(node, ast.AST):
        fields = ast.iter_fields(node)
        return [type(node).__name__, {name: shape(value) for name, value in fields if value}]
    return [shape(item) for item in node] if isinstance(node, list) else node


def names_read(node: ast.AST) -> dict[str, set[str]]:
    """Each name that the code reads, with the attributes that it reads of it."""
    names: dict[str, set[str]] = {}
    for part in ast.walk(node):
        if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Load):
            names.setdefault(part.id, set())
        elif isinstance(part, ast.Attribute) and isinstance(part.value, ast.Name):
            names.setdefault(part.value.id, set()).add(part.attr)
    return names


def imports(node: ast.AST, package: str) -> Iterator[str]:
    """The absolute name of everything that the code may import."""
    for part in ast.walk(node):
        if isinstance(part, ast.Import):
            yield from (alias.name for alias in part.names)
        elif isinstance(part, ast.ImportFrom):
            anchor = [package.rsplit(".", part.level - 1)[0]] if part.level else []
            base = ".".join(filter(None, [*anchor, part.module]))
            yield from (f"{base}.{alias.name}" for alias in part.names)


def _covers(function: ast.AST, spot: tuple[Any, Any]) -> bool:
    body = function.body if isinstance(function, ast.Lambda) else None
    if body is None:
        return False
    return bool((body.lineno, body.col_offset) <= spot <= (body.end_lineno, body.end_col_offset))


def _last_name(node: ast.AST) -> str:
    while isinstance(node, ast.Subscript):
        node = node.value
    return getattr(node, "attr", None) or getattr(node, "id", "")


def _changed_by(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Global | ast.Nonlocal):
        return node.names
    if isinstance(node, ast.Subscript | ast.Attribute) and not isinstance(node.ctx, ast.Load):
        return [_last_name(node)]
    if isinstance(node, ast.Attribute) and node.attr in _MUTATORS:
        return [_last_name(node.value)]
    return []


def _bound_by(statement: ast.stmt) -> set[str]:
    if isinstance(statement, (*_FUNCTIONS, ast.ClassDef)):
        # `@agent.tool` changes `agent`.
        return {name for part in statement.decorator_list for name in names_read(part)}
    names: set[str] = set()
    for node in ast.walk(statement):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        names.update(_changed_by(node))
    return names
