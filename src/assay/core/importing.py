"""Imports users' code by name."""

import sys
from importlib import import_module
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any

from assay.core.errors import AssayError, ConfigError, did_you_mean
from assay.core.failures import blamed_line, describe_failure
from assay.core.redaction import register_environment_secrets


def import_project_module(name: str, root: Path) -> ModuleType:
    """Import a module with the project's folder on the path. Any failure is one message."""
    if str(root) not in sys.path:
        sys.path.insert(0, str(root))
    try:
        return import_module(name)
    except AssayError as error:
        place = blamed_line(error)
        raise ConfigError(f"{place}: {error}" if place else str(error)) from error
    except (Exception, SystemExit) as error:
        register_environment_secrets()
        raise ConfigError(f"Importing {name!r} failed with {describe_failure(error)}") from error


def load_object(reference: str, root: Path) -> Any:
    """The object that "module:name" refers to."""
    module_name, _, attribute = reference.partition(":")
    if not module_name or not attribute:
        raise ConfigError(f'{reference!r} is not of the form "module:name", as in "bot:answer".')
    module = import_project_module(module_name.removesuffix(".py").replace("/", "."), root)
    try:
        return attrgetter(attribute)(module)
    except AttributeError:
        raise ConfigError(
            f"The module {module_name!r} has no {attribute!r}."
            + did_you_mean(attribute, vars(module))
        ) from None
