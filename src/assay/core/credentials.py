"""Tells credentials from ordinary text, by what a value looks like and where it stands."""

import os
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

from assay.core.lazy import late_pattern

# Shorter values are placeholders such as "mock"; masking those would damage ordinary text.
MIN_SECRET_LENGTH = 8

_CREDENTIAL_NAME = late_pattern(
    r"(?:passw(?:or)?d|passphrase|secret|credential|authorization|api_?key"
    r"|(?:secret|access|private)_key|(?:access|auth|bearer|refresh)_token)s?(?:_?\d+)?$"
)
# Such a name holds data as often as a credential, as PARTITION_KEY and STOP_TOKEN do.
_AMBIGUOUS_NAME = late_pattern(
    r"(?:^|_)(?:(?:api)?key|token|secret|pass(?:word)?|auth|cookie)s?(?:$|[_\d])"
)
_PUBLIC_NAME = late_pattern(r"(?:^|_)(?:id|uuid|sha|hash|digest|commit)s?$|(?:name|version|model)$")

_PLACEHOLDER = late_pattern(r"[a-z_]{,11}|<.*>|\[.*\]|\$?\{.*\}")
_WORD = r"(?:(?:[A-Z]?[a-z]++)(?:[A-Z][a-z]++)*+|[A-Z]++)\d{,4}+|\d{1,8}+"
_WORDS = late_pattern(rf"[\W_]*+(?:(?:{_WORD})(?:[\W_]++|$))*+")
_UNBROKEN = late_pattern(r"[A-Za-z0-9]{10,}")
_SYLLABLE = late_pattern(r"[A-Z]?[a-z]+|[A-Z]+|\d+")
# Six consonants in a row, or digits that break into letters three times.
_UNSPEAKABLE = late_pattern(r"[b-df-hj-np-tv-xz]{6}|(?:\d[A-Za-z]++\d*){2}\d[A-Za-z]")
_TOKEN = late_pattern(r"[\w+/.~-]{16,}={,2}", re.ASCII)
_LIST_ITEM = late_pattern(r"[^\s,;\"'\[\]]+")
_URL = late_pattern(r"[\w+.:-]{1,40}://(?:([^/\s:@]*):([^/\s]+)@)?(\S*)")
_AUTHORIZATION = late_pattern(r"(?:Bearer|Basic|Token) (\S+)", re.IGNORECASE)
_SETTING = late_pattern(r"(?<![\w-])([\w-]++)(?:=|\": ?)[\"']?((?:Bearer |Basic )?[^\s,;&\"')]+)")
LONGEST_SETTING = 16_384


def looks_generated(text: str) -> bool:
    """Whether it has long stretches that no one would read as words, as a random key does."""
    letters = "".join(run for run in _UNBROKEN.findall(text) if not run.isdigit())
    if len(letters) < 16:
        return False
    few_vowels = sum(map(letters.lower().count, "aeiouy")) < 0.27 * len(letters)
    choppy = len(letters) < 3 * len(_SYLLABLE.findall(letters))
    return few_vowels or choppy or _UNSPEAKABLE.search(letters) is not None


def is_placeholder(value: str) -> bool:
    """DB_PASSWORD=password must not eat that word out of outputs."""
    return _PLACEHOLDER.fullmatch(value) is not None


def credentials_in(name: str, value: str, *, under_any_name: bool = False) -> Iterator[str]:
    """The credentials in the value of a variable, a setting or a header.

    `under_any_name` is for places such as the environment, where a random value is a key unless
    its name says that it identifies something.
    """
    value, name = value.strip(), _snake_case(name)
    if not MIN_SECRET_LENGTH <= len(value) <= LONGEST_SETTING or _is_path(value):
        return
    yield from _by_form(value)
    suspect = bool(_CREDENTIAL_NAME.search(name) or _AMBIGUOUS_NAME.search(name))
    if url := _URL.fullmatch(value):
        tokens = re.split(r"[/?&=#@]", url[3] if "@" in url[3] else url[3].partition("/")[2])
    else:
        tokens = _TOKEN.findall(value)
        if suspect and not _AUTHORIZATION.fullmatch(value):
            items = _LIST_ITEM.findall(value) if name.endswith("s") or "," in value else ()
            yield from (item for item in (value, *items) if _is_credential(name, item))
    if (suspect or under_any_name) and not _PUBLIC_NAME.search(name):
        yield from (token for token in tokens if looks_generated(token) and not _is_path(token))


def credentials_in_data(value: Any, name: str = "") -> Iterator[str]:
    """The credentials in a step's arguments or result, as JSON. Most of that is data."""
    if type(value) is dict:
        for key, item in value.items():
            yield from credentials_in_data(item, str(key))
    elif type(value) is list:
        for item in value:
            yield from credentials_in_data(item, name)
    elif type(value) is str and MIN_SECRET_LENGTH <= len(value) <= LONGEST_SETTING:
        plain = _snake_case(name)
        if _CREDENTIAL_NAME.search(plain) or (
            _AMBIGUOUS_NAME.search(plain) and looks_generated(value)
        ):
            yield from credentials_in(name, value)
        elif "\n" not in value:
            yield from _by_form(value)


def may_hold_credentials(json_text: bytes) -> bool:
    """A quick test, so that `credentials_in_data` walks few traces."""
    text = json_text.lower()
    marks = (b"key", b'token"', b"token=", b"secret", b"pass", b"auth", b"cookie", b"credential")
    text = text.replace(b'"status":"pass"', b"")
    return any(mark in text for mark in (*marks, b"@", b"bearer ", b"basic "))


def _by_form(value: str) -> Iterator[str]:
    """What the text itself marks as a credential: in an address, a header or a list of settings."""
    if (url := _URL.fullmatch(value)) and url[2]:
        yield f"://{url[1]}:{url[2]}@"  # Here it is masked however short or plain it is.
        yield from (form for form in (url[2], unquote(url[2])) if not is_placeholder(form))
    elif (header := _AUTHORIZATION.fullmatch(value)) and not _reads_as_words(header[1]):
        yield header[1]
    if "=" in value or '":' in value:
        for name, item in _SETTING.findall(value):
            name, item = _snake_case(name), item.rpartition(" ")[2]
            named = _CREDENTIAL_NAME.search(name) and not is_placeholder(item)
            if named or (_AMBIGUOUS_NAME.search(name) and looks_generated(item)):
                yield item


def _is_credential(name: str, value: str) -> bool:
    if is_placeholder(value):
        return False
    if _CREDENTIAL_NAME.search(name):
        return True
    if _PUBLIC_NAME.search(name) or " " in value:
        return False
    return not _reads_as_words(value) or (name.endswith("token") and "-" in value)


def _reads_as_words(text: str) -> bool:
    return _WORDS.fullmatch(text) is not None and not looks_generated(text)


def _is_path(text: str) -> bool:
    """A key in base64 may start with a slash too, but not with a folder that exists."""
    top, slash, _ = text[1:].partition("/")
    return text[0] == "/" and bool(slash and top) and os.path.isdir(f"/{top}")  # noqa: PTH112


@lru_cache(maxsize=1024)
def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[-.]", "_", name).lower()
