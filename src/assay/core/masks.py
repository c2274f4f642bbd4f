"""Replaces known secrets in text, however they were escaped, encoded or cut."""

import binascii
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from typing import Any
from urllib.parse import quote, quote_plus

from msgspec.json import encode

from assay.core.credentials import looks_generated
from assay.core.lazy import late_pattern

MASK = "[redacted]"
URL_PASSWORD = late_pattern(r"(://[^/\s:@]*:)[^/\s]+(?=@)")

_BASE64 = late_pattern(r"[A-Za-z0-9+/]{11,}={,2}")
_BESIDE_ELLIPSIS = late_pattern(
    r"(?<![\w+/-])[\w+/-]{8,}+(?=\.\.\.|…)|(?:(?<=\.\.\.)|(?<=…))[\w+/-]{8,}=*"
)
_KEY_BYTES = bytes(bytes([byte]).isalnum() or byte in b"_+/-" for byte in range(256))
_LONG_RUN = b"\1" * 20
_FEW_FORMS = 10
"""Searching for each of so many is quicker than the pass that would rule them all out."""


class Mask:
    """A set of secrets, each in every form that it may take."""

    def __init__(self, secrets: Iterable[str]) -> None:
        self.secrets = frozenset(secrets)
        self._encoded = [form for secret in self.secrets for form in _base64_forms(secret)]
        forms = {form for secret in self.secrets for form in _escaped_forms(secret)}
        # Longest first, so that a secret which contains another is masked whole.
        self._forms = sorted(forms.union(self._encoded), key=len, reverse=True)
        self._ends = [end for s in self.secrets if looks_generated(s) for end in (s[:8], s[-8:])]
        in_json = {encode(form)[1:-1] for form in self._forms}
        self._long = [form for form in in_json if _has_long_run(form)]
        self._short = list(in_json.difference(self._long))

    def found_in(self, json_text: bytes) -> bool:
        """Keys are long unbroken runs, which most data lacks. So one pass rules many out."""
        long = self._long if len(self._long) <= _FEW_FORMS or _has_long_run(json_text) else ()
        return any(map(json_text.__contains__, (*long, *self._short)))

    def apply(self, value: Any) -> Any:
        """A JSON value without the secrets. Everything else stays as it is."""
        if isinstance(value, str):
            return self._text(value) if self._forms else value
        if isinstance(value, dict):
            return {self.apply(key): self.apply(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.apply(item) for item in value]
        return value

    def _text(self, text: str) -> str:
        for form in self._forms:
            if form in text:
                if form in self._encoded:
                    text = _BASE64.sub(self._inside_base64, text)
                in_url = form.startswith("://")
                text = text.replace(form, URL_PASSWORD.sub(rf"\1{MASK}", form) if in_url else MASK)
        if self._ends and ("..." in text or "…" in text):
            text = _BESIDE_ELLIPSIS.sub(self._fragment, text)
        return text

    def _inside_base64(self, match: re.Match[str]) -> str:
        """Bytes are recorded in base64, and must still decode."""
        with suppress(binascii.Error):
            data = masked = binascii.a2b_base64(match[0])
            for secret in sorted(self.secrets, key=len, reverse=True):
                masked = masked.replace(secret.encode(), MASK.encode())
            if masked != data:
                return binascii.b2a_base64(masked, newline=False).decode()
        return match[0]

    def _fragment(self, match: re.Match[str]) -> str:
        """What is left of a key that another library has shortened."""
        return MASK if any(end in match[0] for end in self._ends) else match[0]


def _has_long_run(data: bytes) -> bool:
    return _LONG_RUN in data.translate(_KEY_BYTES)


@lru_cache(maxsize=1024)
def _escaped_forms(secret: str) -> frozenset[str]:
    """As it is, and as an address, JSON, Python or HTML would write it."""
    if secret.startswith("://") or re.fullmatch(r"[\w.-]+", secret, re.ASCII):
        return frozenset([secret])
    import html
    import json

    in_url = {quote(secret), quote(secret, safe=""), quote_plus(secret)}
    in_url |= {re.sub("%..", lambda code: code[0].lower(), form) for form in in_url}
    in_json = json.dumps(secret)[1:-1]
    in_python = (repr(secret)[1:-1], repr(secret.encode())[2:-1])
    escaped = (in_json, in_json.replace("/", r"\/"), html.escape(secret), *in_python)
    return frozenset({secret, *in_url, *escaped})


@lru_cache(maxsize=1024)
def _base64_forms(secret: str) -> frozenset[str]:
    """The characters that depend on the secret alone, for each of the three ways it may fall."""
    forms = set()
    for before in range(0 if secret.startswith("://") else 3):
        data = bytes(before) + secret.encode()
        form = binascii.b2a_base64(data).decode()[(0, 2, 3)[before] : len(data) * 4 // 3]
        forms |= {form, form.replace("+", "-").replace("/", "_")}
    return frozenset(forms)
