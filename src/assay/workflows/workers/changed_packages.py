"""Finds the packages that this branch has changed, which are installed once for both sides."""

import json
import re
import sys
import tomllib
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import cache, partial
from importlib.metadata import (
    Distribution,
    PackageNotFoundError,
    distribution,
    distributions,
    packages_distributions,
    version,
)
from itertools import islice, product
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from packaging.specifiers import SpecifierSet

from assay.workflows.project.tree import OTHER_LANGUAGES, is_dependency_file
from assay.workflows.workers.branch_changes import ChangedFile

_FIX = "Run the eval on the merge-base with its own packages, which stores a baseline."
_NOT_COMPILED = (".py", ".md", ".rst")
_NAME = r"[A-Za-z][\w.-]*"
# As requirements.txt, a list in pyproject.toml, or Poetry's table has one.
_REQUIREMENT = re.compile(
    rf"""(?:^(?:- )?["']?|[\[,] *["'])({_NAME})(?:\[.*?\])? *"""
    r"""(?:[<>~!=]=|[<>;@]|["'],?$|$|= *["'][\^~<>])"""
)
_VERSIONS = re.compile(rf"({_NAME})(?:\[.*?\])? *\(?((?: *(?:[<>]=?|[=~!]=) *[\w.+!*]+ *,?)+)")
_ENTRY_POINT = re.compile(rb"""\w["']? *= *["']?[A-Za-z_][\w.]*:[A-Za-z_][\w.]*(?:["']|$)""")
_ANY_PIN = re.compile(rb"[\w\]][=~]=\d")
_BOUNDED = re.compile(rf"({_NAME})[^;]*?(?:==|~=|<)")


def changed_packages(
    changes: Iterable[ChangedFile], imported: Collection[str], *, had_program: bool
) -> Iterator[str]:
    """`imported` has the top-level names that the old code loaded from installed packages."""
    used = cache(partial(_providers, imported))
    for change in changes:
        if OTHER_LANGUAGES.fullmatch(PurePosixPath(change.name).name):
            moved = ["packages"] if had_program and change.removed_lines else []
        elif change.name.endswith((".whl", ".tar.gz")):
            package = _canonical(re.split(r"-\d", PurePosixPath(change.name).name)[0])
            moved = [package] if package in used() else []
        elif is_dependency_file(change.name):
            moved = sorted(set(_required_otherwise(change, used())))
            is_lost = any(map(_ENTRY_POINT.search, change.removed_lines))
            if is_lost or _entry_points(change.old) != _entry_points(change.new):
                moved.append("entry points")
        else:
            moved = sorted(_pinned_anew(change, used())) if _ANY_PIN.search(change.new) else []
        if moved:
            what = ", ".join(moved)
            yield f"The old code ran with this branch's {what}, from {change.name}. {_FIX}"


def changed_installs(
    unread: Collection[ChangedFile], missed: Collection[str], imported: Collection[str]
) -> Iterator[str]:
    """The modules that the old code lacked, or had built, as this branch is installed."""
    lists = (x for x in unread if is_dependency_file(x.name) and x.removed_lines)
    for module, change in islice(product(sorted(missed), lists), 1):
        yield (
            f"The old code could not import {module}, which this branch's {change.name} may have "
            f"left out. {_FIX}"
        )
    others = [change for change in unread if not change.name.endswith(_NOT_COMPILED)]
    used = cache(partial(_providers, imported))
    for installed in distributions() if others else ():
        if (origin := urlsplit(_origin(installed))).scheme == "file":
            source, package = Path(url2pathname(origin.path)).resolve(), _canonical(installed.name)
            built = next((x for x in others if x.path.is_relative_to(source)), None)
            if built and package in used():
                yield f"The old code ran with {package}, as built from {built.name}. {_FIX}"


def _providers(modules: Iterable[str]) -> set[str]:
    """It reads the list of files of every installed package."""
    providers = packages_distributions()
    return {_canonical(package) for name in modules for package in providers.get(name, ())}


def _origin(installed: Distribution) -> str:
    """The address that it was installed from, unless that was an index."""
    with suppress(ValueError, LookupError):
        return str(json.loads(installed.read_text("direct_url.json") or "")["url"])
    return ""


def _entry_points(text: bytes) -> Any:
    """Those of a pyproject.toml. Even an editable install has a copy of them."""
    with suppress(ValueError, LookupError, TypeError):
        return tomllib.loads(text.decode())["project"]["entry-points"]
    return None


def _pinned_anew(change: ChangedFile, used: Iterable[str]) -> Iterator[str]:
    """In a file such as a Dockerfile or a workflow."""
    for package in used if change.old and not change.name.endswith(".md") else ():
        name, installed = package.replace("-", "[-_.]"), re.escape(version(package))
        pin = rf"(?i)(?<![\w.-]){name}(?:\[.*?\])?[=~]={installed}(?![\w.])".encode()
        if re.search(pin, change.new) and not re.search(pin, change.old):
            yield package


def _required_otherwise(change: ChangedFile, used: set[str]) -> Iterator[str]:
    old, new = _locked(change.old), _locked(change.new)
    if old or new:
        named = {name for name in old.keys() | new.keys() if old.get(name) != new.get(name)}
        moved, dropped = named & used, old.keys() - new.keys()
    else:
        lines = _code(change.added_lines | change.removed_lines)
        named = {_canonical(word) for line in lines for word in re.findall(_NAME, line)}
        named.update(package for package in used if _is_installed_from(package, lines))
        moved = named & used | {name for name in _required(lines) if _pinned_by(name) & used}
        dropped = _required(_code(change.removed_lines)) - _required(_code(change.new.splitlines()))
    yield from moved
    for package in dropped:
        try:
            version(package)
        except PackageNotFoundError:
            yield f"removal of {package}"  # The old code may quietly do without it.


def _is_installed_from(package: str, lines: Iterable[str]) -> bool:
    """Whether one of these requirements is the address that it came from, with no name."""
    url = _origin(distribution(package)).removesuffix(".git")
    return bool(url) and any(url in line for line in lines)


def installed_as(one: bytes, other: bytes, recorded: Iterable[str] | None = None) -> Iterator[str]:
    """The imported packages that are as one text of a list asks, and not as the other does.

    `recorded` has an earlier run's, each as "name-version", in place of those installed now.
    """
    then, now = _wanted(one), _wanted(other)
    if moved := {name for name in then.keys() & now.keys() if then[name] != now[name]}:
        earlier = {_canonical(x): had for x, _, had in (y.rpartition("-") for y in recorded or ())}
        for name in sorted(moved & _providers(list(sys.modules))):
            had = version(name) if recorded is None else earlier.get(name)
            if had and _is_met(had, then[name]) and not _is_met(had, now[name]):
                yield name


def left_installed(old: bytes, new: bytes) -> Iterator[str]:
    """The imported packages that a list has dropped, and that no other package brings in."""
    then, now = (set(_locked(x)) or _required(_code(x.splitlines())) for x in (old, new))
    if loaded := (then - now) and (then - now) & _providers(list(sys.modules)):
        lines = (x for each in distributions() for x in each.requires or () if "extra ==" not in x)
        needed = {_canonical(re.findall(_NAME, line)[0]) for line in lines}
        yield from sorted(loaded - needed)


def _is_met(installed: str, specifiers: Iterable[str]) -> bool:
    with suppress(ValueError):
        return any(SpecifierSet(each).contains(installed, True) for each in specifiers)
    return False


def _wanted(text: bytes) -> dict[str, set[str]]:
    if locked := _locked(text):
        return {x: {f"=={str(pin[0]).lstrip('=')}" for pin in pins} for x, pins in locked.items()}
    found: dict[str, set[str]] = {}
    for name, versions in (x for line in _code(text.splitlines()) for x in _VERSIONS.findall(line)):
        found.setdefault(_canonical(name), set()).add(versions)
    return found


def _locked(text: bytes) -> dict[str, list[Any]]:
    """Each package's versions and sources, if this is a lock file of uv, Poetry, PDM or Pipenv."""
    entries: list[dict[str, Any]] = []
    with suppress(ValueError, AttributeError, LookupError, TypeError):
        if text.startswith(b"{"):
            entries = [{"name": x, **pin} for x, pin in json.loads(text)["default"].items()]
        else:
            document = tomllib.loads(text.decode())
            entries = [{**entry} for entry in document.get("package") or document["packages"]]
    locked: dict[str, list[Any]] = {}
    for entry in entries:
        pin = [entry.get(key) for key in ("version", "source", "vcs", "ref", "revision")]
        locked.setdefault(_canonical(str(entry.get("name"))), []).append(pin)
    return locked


def _pinned_by(package: str) -> set[str]:
    """Those whose versions it holds down, itself or through others, as a meta-package does."""
    found = [package]
    for name in found:
        with suppress(PackageNotFoundError):
            bounded = filter(None, map(_BOUNDED.match, distribution(name).requires or ()))
            found += {_canonical(match[1]) for match in bounded}.difference(found)
    return set(found)


def _code(lines: Iterable[bytes]) -> list[str]:
    return [re.sub(r"(^|\s)#.*", "", line.decode(errors="replace")).strip() for line in lines]


def _required(lines: Iterable[str]) -> set[str]:
    return {_canonical(name) for line in lines for name in _REQUIREMENT.findall(line)}


def _canonical(package: str) -> str:
    return re.sub(r"[-_.]+", "-", package).lower()
