"""Tells whether a stored run was made with settings that no longer hold, as an experiment is."""

import re
import sys
from contextlib import suppress
from itertools import chain
from pathlib import Path

from assay.core.experiments import Fingerprint
from assay.core.git import GitError, git_grep, git_names
from assay.core.held_credentials import variables_in
from assay.core.importing import outside_variables
from assay.core.jsonform import digest
from assay.core.redaction import is_secret_name, mask_secrets
from assay.core.sources import project_source
from assay.core.text import valid_text


def named_variables() -> dict[str, str]:
    """A hash of each variable that is set and that the project's code names.

    A credential has none, since only its being set is kept.
    """
    source = project_source()
    has_fields = "pydantic_settings" in sys.modules
    return {
        name: "" if is_secret_name(name) or mask_secrets(value) != value else digest(value)
        for name, value in current_variables().items()
        if f'"{name}"' in source
        or f"'{name}'" in source
        or (is_secret_name(name) and re.search(rf"{_import_of_reader(name)}\b", source))
        or (has_fields and _is_field(name, source))
    }


def other_variables(then: Fingerprint) -> list[str]:
    """Those of a stored run that have another value now, or none."""
    now = current_variables() if then.variables else {}
    hashes = ((name, was) for name, was in then.variables.items() if was)
    return [name for name, was in hashes if name not in now or digest(now[name]) != was]


def unexplained_variables(then: Fingerprint, root: Path) -> dict[str, bool]:
    """Those that this branch did not change, and whether each is still set."""
    names = (name for name in other_variables(then) if not _is_changed_by_branch(name, then, root))
    return {name: name in current_variables() for name in names}


def newly_set_variables(then: Fingerprint, now: Fingerprint, root: Path) -> list[str]:
    """Those that the stored run's code names, and that it had to do without."""
    found = []
    is_noted = then.assay_version == now.assay_version and then.version_dirty is False
    for name in sorted(now.variables.keys() - then.variables.keys()) if is_noted else ():
        reader = [f"-e{_import_of_reader(name)}"] if is_secret_name(name) else []
        if git_grep(root, "-Ew", "-e", name, *reader, str(then.code_version), "--", ":/*.py"):
            found += [] if _is_changed_by_branch(name, then, root) else [name]
    return found


def _is_changed_by_branch(name: str, then: Fingerprint, root: Path) -> bool:
    """As in a workflow or a template."""
    with suppress(GitError):
        options = ("--name-only", f"-G{re.escape(name)}", str(then.code_version))
        return bool(git_names(root, "diff", *options, "--", ":/", ":/!*.py", ":/!*.md"))
    return True


def current_variables() -> dict[str, str]:
    """From the shell, `.env` and `.env.local`. What a module sets is part of its code."""
    files = [Path(".env"), *sorted(Path().glob(".env*.local"))]
    found = dict(chain.from_iterable(map(variables_in, files))) | outside_variables()
    return {valid_text(name): valid_text(value) for name, value in found.items()}


def _import_of_reader(credential: str) -> str:
    """A pattern for importing the SDK that reads a key unasked, as tavily does TAVILY_API_KEY."""
    return f"(import|from) {re.escape(credential.partition('_')[0].lower())}"


def _is_field(name: str, source: str) -> bool:
    """Whether a class of settings may have it as a field, with or without a prefix."""
    parts = name.lower().split("_")
    for start in range(len(parts)):
        prefix, field = "_".join(parts[:start]), "_".join(parts[start:])
        if f"    {field}:" in source and (not prefix or f"{prefix}_" in source.lower()):
            return True
    return False
