"""Finds what both sides get from a changed file that the old code never read.

That is a variable which a workflow or a Makefile sets, or a package which a lock file pins.
"""

import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from importlib.metadata import packages_distributions, version

from assay.workflows.project.tree import is_dependency_file
from assay.workflows.workers.branch_changes import ChangedFile

_ASSIGNED = re.compile(rb"""(?<![\w.$-])([A-Z][A-Z0-9_]*)["']?(?:=| *[:?]=|: )""")
_PROSE = (".md", ".rst")


def changed_variables(
    unread: Sequence[ChangedFile],
    variables: Mapping[str, str],
    *,
    asked: Collection[str],
    asked_by_project: Collection[str],
    words_read: Collection[bytes],
) -> Iterator[str]:
    """`words_read` are of the old code's files, and name what it may take from a listing."""
    parts_read = {part for word in words_read for part in word.upper().split(b"_")}

    def is_used(name: str) -> bool:
        return name in asked or parts_read.issuperset(name.encode().split(b"_"))

    for change in unread:
        if change.name.endswith(_PROSE):
            continue
        names = {name for name in asked_by_project if change.has_gained(_value(variables, name))}
        added, removed = map(_assignments, (change.added_lines, change.removed_lines))
        for name in filter(is_used, added.keys() | removed.keys()):
            if name in variables:
                value = _value(variables, name)
                now, then = added.get(name, []), removed.get(name, [])
                is_expanded = any(b"$" in text for text in now) and bool(then)
                is_changed = (is_expanded or _holds(now, value)) and not _holds(then, value)
            else:
                is_changed = name not in added
            names |= {name} if is_changed else set()
        for name in sorted(names):
            yield (
                f"The old code reads the variable {name}, which this branch's {change.name} may "
                "have set or unset for both sides. Let the application load it from a file."
            )


def changed_packages(
    unread: Sequence[ChangedFile], imported: Collection[str], *, had_program: bool
) -> Iterator[str]:
    """Packages are installed once, for both sides. Those of another program cannot be seen."""
    files = [change for change in unread if is_dependency_file(change.name)]
    providers = packages_distributions() if files else {}
    packages = sorted({package for name in imported for package in providers.get(name, ())})
    for change in files:
        moved = [package for package in packages if _is_moved(package, change)]
        if moved or (had_program and change.removed_lines):
            yield (
                f"The old code ran with this branch's {', '.join(moved) or 'packages'}, from "
                f"{change.name}. Run the eval on the merge-base with its own packages, which "
                "stores a baseline."
            )


def _is_moved(package: str, change: ChangedFile) -> bool:
    """A lock file may give the version a line of its own."""
    name = re.compile(
        rb"(?i)(?<![\w.-])%b(?![\w.-])" % re.sub(rb"[-_.]+", rb"[-_.]", package.encode())
    )
    is_named = any(map(name.search, change.added_lines | change.removed_lines))
    installed = re.escape(version(package).encode())
    pinned = re.compile(name.pattern + rb"""["']?\s+version\W+%b["']""" % installed)
    return is_named or bool(pinned.search(change.new) and not pinned.search(change.old))


def _assignments(lines: Collection[bytes]) -> dict[str, list[bytes]]:
    """What follows each variable's name, on the lines that set it."""
    found: dict[str, list[bytes]] = {}
    for line in lines:
        for match in () if line.startswith(b"#") else _ASSIGNED.finditer(line):
            found.setdefault(match[1].decode(), []).append(line[match.end() :])
    return found


def _holds(assigned: list[bytes], value: bytes) -> bool:
    whole = re.compile(rb"""[\s"']*%b(?![\w.-])""" % re.escape(value))
    return any(whole.match(text) for text in assigned)


def _value(variables: Mapping[str, str], name: str) -> bytes:
    return os.fsencode(variables.get(name, ""))
