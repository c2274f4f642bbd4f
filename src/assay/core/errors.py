"""Assay's exceptions. Each message names the cause and, where there is one, the fix."""

from collections.abc import Iterable


class AssayError(Exception):
    """The root of the tree. `exit_code` is what the command line exits with."""

    exit_code = 2


class UsageError(AssayError, ValueError):
    """The work cannot be done as it was asked for."""


class DatasetError(UsageError):
    """A dataset is missing, malformed or selects nothing."""


class ConfigError(UsageError):
    """`assay.toml`, or a module that it names, cannot be used."""


class BaselineError(UsageError):
    """There is no comparable baseline."""


class SharedStateError(BaselineError):
    """The merge-base's code used something that this branch's may have changed."""


class RecordError(UsageError):
    """A run record is missing, damaged, in use or of a newer format."""


class StoreError(AssayError):
    """A score store cannot be opened, read or written."""


class TargetError(AssayError):
    """The system under test gave no usable output."""


class EvaluatorError(AssayError):
    """An evaluator cannot reach a verdict on this trial."""


class InfrastructureError(AssayError):
    """Something other than the system under test broke, so trying again may help."""

    exit_code = 3


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence to append to a message, naming the closest choice if one is close."""
    from difflib import get_close_matches

    close = get_close_matches(word, list(choices), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""
