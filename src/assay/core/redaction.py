"""Keeps credentials out of everything that Assay stores or prints."""

import os
import re
from collections.abc import Mapping
from typing import Any

from msgspec.json import encode

from assay.core.text import valid_text

MASK = "[redacted]"
# Shorter values are placeholders such as "mock"; masking those would damage ordinary text.
MIN_SECRET_LENGTH = 8

_SECRET_NAME = re.compile(
    r"(?:^|[_\-.])(?:(?:api)?key|token|secret|password|passwd|credentials?|auth|authorization|cookie)$"
    r"|(?:^|_)(?:secret|password|api_key)_",
    re.IGNORECASE,
)
_SECRET_SHAPES = re.compile(
    r"\bsk-[\w\-*]{8,}"
    r"|(?<=[Bb]earer )(?=[a-zA-Z]*[\d\-_.])[\w\-.~+/]{8,}=*"
    r"|(?:(?<=[?&]key=)|(?<=api[_-]key=)|(?<=token=)|(?<=password=))[^&\s'\"]+"
)
# SORT_KEY=created_at and DB_PASSWORD=password must not eat those words out of outputs.
_ORDINARY_WORD = re.compile(r"[a-z_]{,11}|<.*>")
_URL_PASSWORD = re.compile(r"(://[^/\s:@]*:)[^/\s]+(?=@)")

_secrets: tuple[str, ...] = ()
_encoded_secrets: tuple[bytes, ...] = ()
_variables_seen = 0


def is_secret_name(name: str) -> bool:
    """Whether a variable, setting or header of this name holds a credential."""
    return _SECRET_NAME.search(name) is not None


def register_secret(value: str | None) -> None:
    """Mask this value from now on, for the life of the process."""
    global _secrets, _encoded_secrets
    secret = valid_text(value or "").strip()
    if len(secret) >= MIN_SECRET_LENGTH and secret not in _secrets:
        # Longest first, so that a secret which contains another is masked whole.
        _secrets = tuple(sorted((*_secrets, secret), key=len, reverse=True))
        _encoded_secrets = tuple(encode(known)[1:-1] for known in _secrets)


def register_environment_secrets() -> None:
    """Mask the values of environment variables that are named like credentials."""
    global _variables_seen
    variables = dict(os.environ)
    register_named_secrets(variables)
    _variables_seen = len(variables)


def notice_new_variables() -> None:
    """An application may load its `.env` file at any time, even in the middle of a trial."""
    if _variables_seen and len(os.environ) != _variables_seen:
        register_environment_secrets()


def register_named_secrets(variables: Mapping[str, Any]) -> None:
    for name, value in variables.items():
        if isinstance(value, str) and is_secret_name(name) and looks_secret(value):
            register_secret(value)


def looks_secret(value: str) -> bool:
    return not _ORDINARY_WORD.fullmatch(value)


def holds_secret(json_text: bytes) -> bool:
    """A quick test of encoded JSON, so that clean data is never walked."""
    notice_new_variables()
    return any(secret in json_text for secret in _encoded_secrets)


def mask_secrets(value: Any) -> Any:
    """A JSON value without the registered secrets. Everything else stays as it is."""
    if isinstance(value, str):
        for secret in _secrets:
            value = value.replace(secret, MASK)
        return value
    if isinstance(value, dict):
        return {mask_secrets(key): mask_secrets(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [mask_secrets(item) for item in value]
    return value


def redact(message: str) -> str:
    """An error or log message without registered secrets or anything shaped like one."""
    notice_new_variables()
    message = _SECRET_SHAPES.sub(MASK, mask_secrets(valid_text(message)))
    return _URL_PASSWORD.sub(rf"\1{MASK}", message)
