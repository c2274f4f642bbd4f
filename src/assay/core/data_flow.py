"""Traces a module's expressions back to the statements that give them their values."""

import ast
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import PurePath, PurePosixPath

from assay.core.syntax import names_read


def sources_of(expressions: Iterable[ast.AST], module: ast.AST) -> dict[ast.AST, str]:
    """Each with the name that it binds, which is empty for a passing one such as a loop's.

    A name is taken from its last binding above the use, in any scope, or else from its first.
    """
    bindings: defaultdict[str, list[tuple[int, ast.AST, bool]]] = defaultdict(list)
    for name, line, value, is_lasting in _bindings(module):
        bindings[name].append((line, value, is_lasting))
    found = dict.fromkeys(expressions, "")
    waiting = list(found)
    for node in waiting:
        for name in sorted(_names_used(node) & bindings.keys()):
            known = sorted((x for x in bindings[name] if x[1] is not node), key=lambda x: x[0])
            above = [x for x in known if x[0] <= getattr(node, "lineno", 0)]
            for _, value, is_lasting in above[-1:] or known[:1]:
                if value not in found:
                    found[value] = name if is_lasting else ""
                    waiting.append(value)
    return found


def sources_of_global(name: str, module: ast.AST) -> dict[ast.AST, str]:
    """The same, of what it holds once the module has run. A passing name has none."""
    use = ast.Name(name, ast.Load(), lineno=sys.maxsize)
    found = sources_of([use], module)
    del found[use]
    return found if next(iter(found.values()), "") else {}


def strings_in(nodes: Iterable[ast.AST]) -> set[str]:
    parts = (part for node in nodes for part in ast.walk(node) if isinstance(part, ast.Constant))
    return {part.value for part in parts if isinstance(part.value, str)}


def is_named_in(file: PurePath, strings: Iterable[str]) -> bool:
    """Whether one of them is the end of its path."""
    paths = (PurePosixPath(text).parts for text in strings if text.endswith(file.name))
    ends = (tuple(part for part in parts if part not in ("..", "/")) for parts in paths)
    return any(file.parts[-len(end) :] == end for end in ends)


def _names_used(node: ast.AST) -> set[str]:
    """Less its own variables. A fixture's parameters are the fixtures of those names."""
    parts = list(ast.walk(node))
    parameters = {part.arg for part in parts if isinstance(part, ast.arg)}
    bound = {x.id for x in parts if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store)}
    is_fixture = "fixture" in "".join(map(ast.dump, getattr(node, "decorator_list", ())))
    used = names_read(node).keys() - bound
    return used | parameters if is_fixture else used - parameters


def _bindings(module: ast.AST) -> Iterator[tuple[str, int, ast.AST, bool]]:
    for node in ast.walk(module):
        targets: list[ast.expr]
        match node:
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                yield node.name, node.lineno, node, True
                continue
            case ast.Assign(targets=targets, value=value):
                is_lasting = True
            case ast.AnnAssign(target=target, value=ast.expr() as value):
                targets, is_lasting = [target], True
            case (
                ast.For(target=target, iter=value)
                | ast.withitem(optional_vars=ast.expr() as target, context_expr=value)
            ):
                targets, is_lasting = [target], False
            case _:
                continue
        for part in (part for each in targets for part in ast.walk(each)):
            if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store):
                yield part.id, value.lineno, value, is_lasting
