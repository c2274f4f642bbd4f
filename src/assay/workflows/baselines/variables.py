"""Tells whether a stored run was made with settings that no longer hold, as an experiment is."""

import linecache
import re
import sys
from contextlib import suppress
from pathlib import Path

from assay.core.experiments import Fingerprint
from assay.core.git import GitError, git_names
from assay.core.held_credentials import variables_in
from assay.core.importing import outside_variables
from assay.core.jsonform import digest
from assay.core.redaction import is_secret_name, mask_secrets
from assay.core.sources import is_project_file, project_modules
from assay.core.text import valid_text


def named_variables() -> dict[str, str]:
    """A hash of each variable that is set and that the project's code names, less credentials."""
    files = filter(is_project_file, (scope.get("__file__") for _, scope in project_modules()))
    source = "".join(line for file in files for line in linecache.getlines(str(file)))
    has_fields = "pydantic_settings" in sys.modules
    return {
        name: digest(value)
        for name, value in current_variables().items()
        if f'"{name}"' in source
        or f"'{name}'" in source
        or (has_fields and _is_field(name, source))
        if not is_secret_name(name) and mask_secrets(value) == value
    }


def other_variables(then: Fingerprint) -> list[str]:
    """Those of a stored run that have another value now, or none."""
    now = current_variables() if then.variables else {}
    return [x for x, was in then.variables.items() if x not in now or digest(now[x]) != was]


def unexplained_variables(then: Fingerprint, root: Path) -> dict[str, bool]:
    """Those that no workflow or template of this branch changed, and whether each is still set."""
    found = {}
    for name in other_variables(then):
        with suppress(GitError):
            options = ("--name-only", f"-G{re.escape(name)}", str(then.code_version))
            if not git_names(root, "diff", *options, "--", ":/", ":/!*.py", ":/!*.md"):
                found[name] = name in current_variables()
    return found


def current_variables() -> dict[str, str]:
    """From the shell and `.env`. What a module sets is part of its code."""
    found = dict(variables_in(Path(".env"))) | outside_variables()
    return {valid_text(name): valid_text(value) for name, value in found.items()}


def _is_field(name: str, source: str) -> bool:
    """Whether a class of settings may have it as a field, with or without a prefix."""
    parts = name.lower().split("_")
    for start in range(len(parts)):
        prefix, field = "_".join(parts[:start]), "_".join(parts[start:])
        if f"    {field}:" in source and (not prefix or f"{prefix}_" in source.lower()):
            return True
    return False
