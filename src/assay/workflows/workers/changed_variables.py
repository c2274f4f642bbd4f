"""Finds the variables that a workflow, a Makefile or the like has changed for both sides."""

import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path

from assay.workflows.workers.branch_changes import ChangedFile, text_of

_ASSIGNED = re.compile(rb"""(?<![\w.$-])([A-Z][A-Z0-9_]*)["']?(?:=| *[:?]=|: )""")
_MOST_FILES = 1000
_LONGEST_LINE = 300
_SETTING = re.compile(
    rb"""([A-Za-z_]\w*)(?:["'],|["']? *(?:: *[\w\[\]| ]+=|[:?]?=|:)(?!=))"""
    rb"""(?: Field\((?:default=)?)?"""
)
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

    def is_named(name: str) -> bool:
        return parts_read.issuperset(os.fsencode(name).split(b"_"))

    def is_used(name: str) -> bool:
        return name in asked or is_named(name)

    values = {name: os.fsencode(value) for name, value in variables.items()}
    own = {name for name in values if name in asked_by_project or is_named(name)}
    for change in unread:
        names = {name for name in own if values[name].strip() == change.new.strip() != b""}
        if change.name.endswith(_PROSE):
            added = removed = {}
        else:
            names |= {name for name in own if change.has_gained(values[name])}
            added, removed = map(_assignments, (change.added_lines, change.removed_lines))
        for name in filter(is_used, added.keys() | removed.keys()):
            if name in variables:
                value = values[name]
                now, then = added.get(name, []), removed.get(name, [])
                is_expanded = any(b"$" in text for text in now) and bool(then)
                is_changed = (is_expanded or _holds(now, value)) and not _holds(then, value)
            else:
                is_changed = name not in added and not change.name.endswith(".py")
            names |= {name} if is_changed else set()
        for name in sorted(names):
            yield (
                f"The old code reads the variable {name}, which this branch's {change.name} may "
                "have set or unset for both sides. Let the application load it from a file."
            )


def replaced_settings(
    files: list[str],
    old_content: Callable[[str], bytes],
    new_content: Callable[[str], bytes],
    places: Mapping[str, Mapping[str, str]],
) -> Iterator[tuple[str, str, str]]:
    """Each file that replaced the value which a place still gives a name, with both of those."""
    held = [(place, *setting) for place, given in places.items() for setting in given.items()]
    for file in files[:_MOST_FILES]:
        now = _settings(new_content(file))
        named = [each for each in held if each[2] and _key(each[1]) in now]
        then = _settings(old_content(file)) if named else {}
        for place, name, text in named:
            value, new = os.fsencode(text), now[_key(name)]
            is_expanded = any(b"$" in each for each in new)
            was = _holds(then.get(_key(name), []), value)
            if was and not (is_expanded or _holds(new, value)):
                yield file, place, name


def newly_assigned(names: Collection[str], old: bytes, new: bytes) -> Iterator[tuple[str, bytes]]:
    """Those of the variables to which a file has begun to give a plain value, with that value."""
    then, now = (_assignments(list(map(bytes.strip, text.splitlines()))) for text in (old, new))
    for name in sorted(now.keys() - then.keys()):
        value = now[name][0].partition(b"#")[0].strip(b"\"', ")
        if name in names and value and b"$" not in value:
            yield name, value


def settings_in(file: Path) -> dict[str, str]:
    """The names to which a short file gives just one value."""
    found = _settings(text_of(file) or b"")
    return {x: os.fsdecode(given[0].strip(b"\"', ")) for x, given in found.items() if not given[1:]}


def _settings(text: bytes) -> dict[str, list[bytes]]:
    """By its `_key`, what follows each name where it is assigned or is given a default."""
    found: dict[str, list[bytes]] = {}
    for line in map(bytes.strip, text.splitlines()):
        for match in () if line.startswith(b"#") else _SETTING.finditer(line[:_LONGEST_LINE]):
            found.setdefault(_key(match[1].decode()), []).append(line[match.end() :])
    return found


def _key(name: str) -> str:
    """The same for a variable, a field of settings and the constant that holds its default."""
    return name.upper().removeprefix("DEFAULT_")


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
