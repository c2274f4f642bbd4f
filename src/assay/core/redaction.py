"""Keeps credentials out of everything that Assay stores or prints."""

import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, overload

from assay.core.credentials import MIN_SECRET_LENGTH as MIN_SECRET_LENGTH
from assay.core.credentials import credentials_in
from assay.core.file_activity import unobserved
from assay.core.held_credentials import credentials_in_dotenv, credentials_in_modules
from assay.core.lazy import late_pattern
from assay.core.masks import MASK as MASK
from assay.core.masks import URL_PASSWORD, Mask
from assay.core.sources import project_modules
from assay.core.text import valid_text

_SECRET_NAME = late_pattern(
    r"(?:^|[_\-.])(?:(?:api)?key|token|secret|password|passwd|credentials?|auth|authorization|cookie)$"
    r"|(?:^|_)(?:secret|password|api_key)_",
    re.IGNORECASE,
)
_SECRET_SHAPES = late_pattern(
    r"\bsk-[\w\-*]{8,}"
    r"|(?<=[Bb]earer )(?=[a-zA-Z]*[\d\-_.])[\w\-.~+/]{8,}=*"
    r"|(?:(?<=[?&]key=)|(?<=api[_-]key=)|(?<=token=)|(?<=password=))[^&\s'\"]+"
)
# An application may make a token for every trial, and each secret slows every search.
_MOST_SECRETS = 200

_secrets: set[str] = set()
_public: set[str] = set()
_mask = Mask(())
_environment_seen: dict[Any, Any] | None = None
_modules_seen: set[str] = set()
_modules_loaded = 0


def is_secret_name(name: str) -> bool:
    """Whether a setting or header of this name is left out of what identifies a model or target."""
    return _SECRET_NAME.search(name) is not None


def register_secret(value: str | None) -> None:
    """Mask this value from now on, for the life of the process."""
    _register([value or ""])


def register_argument(name: str, value: object) -> None:
    """Mask a credential that a step was given, wherever else it turns up."""
    if type(value) is str and value not in _secrets and len(_secrets) < _MOST_SECRETS:
        _register(credentials_in(name, value))


def register_named_secrets(variables: Mapping[str, str]) -> None:
    """Mask the credentials among a process's environment variables."""
    for name, value in variables.items():
        _register(credentials_in(name, value, under_any_name=True))


def register_environment_secrets() -> None:
    """Mask the credentials in the environment, in `.env` files and in the project's modules."""
    global _environment_seen, _modules_loaded
    _environment_seen, _modules_loaded = _environment_seen or {}, 0
    _modules_seen.clear()
    with unobserved():
        _register(credentials_in_dotenv(Path()))
    notice_new_variables()


def notice_new_variables() -> None:
    """An application may load a key at any time, even in the middle of a trial."""
    global _environment_seen, _modules_loaded
    if _environment_seen is None:
        return
    # Comparing the raw table takes a microsecond, and decoding it takes fifty.
    if (environment := getattr(os.environ, "_data", os.environ)) != _environment_seen:
        _environment_seen = dict(environment)
        register_named_secrets(
            {os.fsdecode(n): os.fsdecode(v) for n, v in _environment_seen.items()}
        )
    if len(sys.modules) != _modules_loaded:
        _modules_loaded = len(sys.modules)
        new = {name: module for name, module in project_modules() if name not in _modules_seen}
        _register(credentials_in_modules(new.values()))
        for name, variables in new.items():
            if getattr(variables.get("__spec__"), "_initializing", False):
                _modules_loaded = 0  # Its other variables are still to come.
            else:
                _modules_seen.add(name)


def never_mask(value: str) -> None:
    """For what is known to be public though it looks random, as a commit is."""
    _public.add(value)
    _secrets.discard(value)
    _register(())


def _register(values: Iterable[str]) -> None:
    global _mask
    for value in values:
        secret = valid_text(value).strip()
        if len(secret) >= MIN_SECRET_LENGTH and secret not in _public and secret not in MASK:
            _secrets.add(secret)
    while _mask.secrets != _secrets:  # Another thread may add one meanwhile.
        _mask = Mask(_secrets.copy())


def holds_secret(json_text: bytes) -> bool:
    """A quick test of encoded JSON, so that clean data is never walked."""
    notice_new_variables()
    return _mask.found_in(json_text)


@overload
def mask_secrets(value: str) -> str: ...
@overload
def mask_secrets(value: Any) -> Any: ...
def mask_secrets(value: Any) -> Any:
    """A JSON value without the registered secrets. Everything else stays as it is."""
    return _mask.apply(value)


def redact(message: str) -> str:
    """An error or log message without registered secrets or anything shaped like one."""
    notice_new_variables()
    message = _SECRET_SHAPES.sub(MASK, mask_secrets(valid_text(message)))
    return URL_PASSWORD.sub(rf"\1{MASK}", message)


@contextmanager
def masked_streams() -> Iterator[None]:
    """Mask what anyone prints or logs, such as the exception of a task that no one awaits."""
    with ExitStack() as stack:
        for stream in (sys.stdout, sys.stderr):
            if (own := mask_stream(stream)) is not None:
                stack.callback(own.pop, "write", None)
        yield


def mask_stream(stream: Any) -> dict[str, Any] | None:
    """The stream stays the same object, so log handlers that hold it are covered too.

    Gives the attributes in which its `write` was replaced, if it was.
    """
    with suppress(TypeError, AttributeError):  # There is no stream, or it takes no attribute.
        if "write" not in (own := vars(stream)):
            own["write"] = _masking(stream.write)
            return own  # type: ignore[no-any-return]
    return None


def _masking(write: Callable[[str], int]) -> Callable[[str], int]:
    def masked(text: str) -> int:
        if type(text) is not str or len(text) < MIN_SECRET_LENGTH:
            return write(text)
        notice_new_variables()
        write(mask_secrets(text))
        return len(text)

    return masked
