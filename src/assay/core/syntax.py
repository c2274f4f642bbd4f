"""What a source file says, as far as a fingerprint needs to know."""

import ast
from collections.abc import Iterator
from copy import copy
from functools import cached_property, lru_cache
from types import CodeType
from typing import Any

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_MUTATORS = frozenset(
    "add append appendleft clear discard extend insert pop popleft remove setdefault update".split()  # noqa: SIM905
)
_UNSTEADY_CALLS = frozenset(
    {"time", "time_ns", "monotonic", "perf_counter", "now", "utcnow", "today", "getpid"}
    | {"uuid1", "uuid4", "urandom", "token_hex", "gethostname", "home", "expanduser"}
    | {"mkdtemp", "mkstemp", "gettempdir", "TemporaryDirectory", "NamedTemporaryFile"}
)
_CONSTRUCTORS = ("__init__", "__post_init__")
_DECLARATIONS = (ast.Global, ast.Nonlocal)


class SourceFile:
    def __init__(self, text: str) -> None:
        self.text = text
        self._changed_within: dict[ast.stmt, set[str]] = {}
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

    def class_named(self, name: str) -> ast.ClassDef | None:
        """The definition of a class, unless the file has several of that name."""
        found = [n for n in self._nodes if isinstance(n, ast.ClassDef) and n.name == name]
        return found[0] if len(found) == 1 else None

    @cached_property
    def changing_globals(self) -> frozenset[str]:
        """Counters, caches and what differs in every process, such as a start time."""
        unsteady: set[str] = set()
        for statement in self.tree.body:
            if isinstance(statement, ast.Assign | ast.AnnAssign) and any(
                (isinstance(node, ast.Call) and _last_name(node.func) in _UNSTEADY_CALLS)
                or (isinstance(node, ast.Name) and node.id in unsteady)
                for node in ast.walk(statement)
            ):
                unsteady |= _bound_by(statement)
        return frozenset(unsteady | self._changed(ast.Name, self.tree))

    def changing_in_closure(self, code: CodeType) -> set[str]:
        """The variables that a function, or another in the same outer one, changes."""
        around = [s for s in self.tree.body if code.co_firstlineno <= (s.end_lineno or 0)]
        if around and around[0] not in self._changed_within:
            self._changed_within[around[0]] = self._changed(ast.Name, around[0])
        return self._changed_within[around[0]] if around else set()

    @cached_property
    def changing_attributes(self) -> set[str]:
        return self._changed(ast.Attribute, self.tree)

    @cached_property
    def _methods(self) -> set[ast.AST]:
        return {
            part for node in self._nodes if isinstance(node, ast.ClassDef) for part in node.body
        }

    def _changed(self, kind: type[ast.expr], within: ast.AST) -> set[str]:
        """What functions change, other than their own locals. Constructors only set up."""
        names: set[str] = set()
        for function in ast.walk(within):
            if isinstance(function, _FUNCTIONS) and _name(function) not in _CONSTRUCTORS:
                nodes = list(_own_nodes(function))
                shared = {n for s in nodes if isinstance(s, _DECLARATIONS) for n in s.names}
                own = {name for node in nodes if (name := _name_bound(node))} - shared
                if function in self._methods and function.args.args:
                    own.discard(function.args.args[0].arg)
                for changed in filter(None, map(_changed_by, nodes)):
                    if isinstance(changed, kind) and _first_name(changed) not in own:
                        names.add(_last_name(changed))
                names |= shared if kind is ast.Name else set()
        return names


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


def variables_read(node: ast.AST) -> Iterator[str]:
    """The environment variables that the code asks for by a literal name."""
    for part in ast.walk(node):
        match part:
            case (
                ast.Subscript(value=reader, slice=ast.Constant(str(name)))
                | ast.Call(ast.Attribute(reader, "get"), [ast.Constant(str(name)), *_])
                | ast.Call(reader, [ast.Constant(str(name)), *_])
            ) if _last_name(reader) in ("environ", "getenv"):
                yield name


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


def _first_name(node: ast.AST) -> str:
    while isinstance(node, ast.Subscript | ast.Attribute):
        node = node.value
    return getattr(node, "id", "")


def _name(definition: ast.AST) -> str:
    return getattr(definition, "name", "")


def _name_bound(node: ast.AST) -> str | None:
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        return node.id
    return node.arg if isinstance(node, ast.arg) else None


def _own_nodes(function: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(function):
        if not isinstance(child, _FUNCTIONS):
            yield child
            yield from _own_nodes(child)


def _changed_by(node: ast.AST) -> ast.AST | None:
    """The variable or attribute that is written to, or whose items are."""
    if isinstance(node, ast.Attribute) and node.attr in _MUTATORS:
        node = node.value
    elif not isinstance(node, ast.Subscript | ast.Attribute) or isinstance(node.ctx, ast.Load):
        return None
    while isinstance(node, ast.Subscript):
        node = node.value
    return node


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
        elif changed := _changed_by(node):
            names.add(_first_name(changed))
    return names
