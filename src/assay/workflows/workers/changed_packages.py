"""Finds the packages that this branch has changed, which are installed once for both sides."""

import re
from collections.abc import Collection, Iterable, Iterator
from importlib.metadata import PackageNotFoundError, packages_distributions, requires, version
from pathlib import PurePosixPath

from assay.workflows.project.tree import OTHER_LANGUAGES, is_dependency_file
from assay.workflows.workers.branch_changes import ChangedFile

_NAME = r"[A-Za-z][\w.-]*"
# As requirements.txt, a list in pyproject.toml, or Poetry's table has one.
_REQUIREMENT = re.compile(
    rf"""(?:^["']?|[\[,] *["'])({_NAME})(?:\[.*?\])? *(?:[<>~!=]=|[<>;]|["'],?$|$|= *["'][\^~<>])"""
)
_BOUNDED = re.compile(rf"({_NAME})[^;]*?(?:==|~=|<)")


def changed_packages(
    changes: Iterable[ChangedFile], imported: Collection[str], *, had_program: bool
) -> Iterator[str]:
    """`imported` has the top-level names that the old code loaded from installed packages."""
    providers = packages_distributions()
    used = {_canonical(package) for name in imported for package in providers.get(name, ())}
    for change in changes:
        if OTHER_LANGUAGES.fullmatch(PurePosixPath(change.name).name):
            moved = ["packages"] if had_program and change.removed_lines else []
        else:
            moved = sorted({*_pinned_anew(change, used), *_required_otherwise(change, used)})
        if moved:
            yield (
                f"The old code ran with this branch's {', '.join(moved)}, from {change.name}. Run "
                "the eval on the merge-base with its own packages, which stores a baseline."
            )


def _pinned_anew(change: ChangedFile, used: Iterable[str]) -> Iterator[str]:
    """In any file, such as a Dockerfile. A lock file gives the version a line of its own."""
    for package in used if change.old and not change.name.endswith(".md") else ():
        name, installed = package.replace("-", "[-_.]"), re.escape(version(package))
        pin = rf"""(?i)(?<![\w.-]){name}(?:==|["']?\s+version\W+){installed}(?![\w.])""".encode()
        if re.search(pin, change.new) and not re.search(pin, change.old):
            yield package


def _required_otherwise(change: ChangedFile, used: Collection[str]) -> Iterator[str]:
    if not is_dependency_file(change.name):
        return
    old, new = (_required(lines) for lines in (change.removed_lines, change.added_lines))
    yield from new.intersection(used)
    for package in old:
        try:
            # One such as llama-index has no code of its own, and pins the packages that do.
            bounded = (_BOUNDED.match(line) for line in requires(package) or ())
            if any(name in used for name in (package, *(_canonical(x[1]) for x in bounded if x))):
                yield package
        except PackageNotFoundError:
            # The old code may quietly do without one that the branch has dropped.
            if package not in _required(change.new.splitlines()):
                yield f"removal of {package}"


def _required(lines: Iterable[bytes]) -> set[str]:
    texts = (line.decode(errors="replace").partition("#")[0].strip() for line in lines)
    return {_canonical(name) for text in texts for name in _REQUIREMENT.findall(text)}


def _canonical(package: str) -> str:
    return re.sub(r"[-_.]+", "-", package).lower()
