"""Tells one request from another, and decides which replies a record may keep."""

from collections.abc import Iterator, Mapping
from functools import lru_cache, partial
from hashlib import blake2b
from typing import Any

from msgspec.structs import replace

from assay.core.credentials import MIN_SECRET_LENGTH, credentials_in_data
from assay.core.importing import outside_variables
from assay.core.jsonform import canonical, decode, encode, nests_too_deeply
from assay.core.masks import MASK, Mask
from assay.core.recordings import Recording, pack
from assay.core.redaction import holds_secret
from assay.models.envelope import Envelope, read_envelope, short_hash

_PROMPT_FIELDS = ("messages", "system", "input", "instructions")
_MOST_SPELT_OUT = 32
_MASK = MASK.encode()


class Recorder:
    """What the recordings of one run share. It is made before any trial can set a variable."""

    def __init__(self) -> None:
        self.spelt_out: set[str] = set()
        """The requests' settings that the record already has in full."""
        self.accepted: set[tuple[int, str]] = set()
        """In a replay, each `Envelope.access` and model for which a live call was answered."""
        self.uploaded_to: set[str] = set()
        """The servers that trials sent something other than a model call, which may be kept."""
        self.envelope = lru_cache(maxsize=64)(partial(read_envelope, outside_variables()))


class RequestIdentity:
    """All that decides a reply. Credentials do not, and nor does the order of a message's keys."""

    __slots__ = ("_hash", "_secrets", "_settings", "envelope", "key")

    def __init__(self, envelope: Envelope, fields: Mapping[str, Any]) -> None:
        # Deeper keys keep their order, since a model fills in a schema from the top down.
        settings = envelope.routing.copy()
        for name in sorted(fields):
            if name not in _PROMPT_FIELDS:
                settings[name] = fields[name]
        self.envelope = envelope
        self._settings = encode(settings)
        start, self._hash, self._secrets = _read_settings(self._settings)
        whole = start.copy()
        whole.update(canonical([*map(fields.get, _PROMPT_FIELDS)]))
        self.key = whole.hexdigest()

    def recording(self, spelt_out: set[str]) -> Recording:
        """One with no reply yet. `spelt_out` has the settings that the record already explains."""
        shown = None
        if self._hash not in spelt_out and len(spelt_out) < _MOST_SPELT_OUT:
            spelt_out.add(self._hash)
            if not nests_too_deeply(self._settings):
                shown = Mask(self._secrets).apply(decode(self._settings))
        marks = self.envelope.credentials
        return Recording(self.key, self._hash, spelt_out=shown, credentials=marks)

    def with_reply(self, recording: Recording, body: bytes, whole: bytes | None) -> Recording:
        """`whole` is what a stream adds up to, where a secret may show that no one event has."""
        if _MASK in (whole or body):
            return recording
        for text in (body,) if whole is None else (body, whole):
            echoes = self._secrets and any(secret.encode() in text for secret in self._secrets)
            if echoes or holds_secret(text):
                return recording
        return replace(recording, reply=pack(body), streamed=whole is not None)


@lru_cache(maxsize=32)
def _read_settings(settings: bytes) -> tuple[blake2b, str, frozenset[str]]:
    """The start of a request's hash, their own, and any key in them that a reply may repeat."""
    fields = None if nests_too_deeply(settings) else decode(settings)
    found = (*credentials_in_data(fields), *_header_values(fields))
    secrets = frozenset(secret for secret in found if len(secret) >= MIN_SECRET_LENGTH)
    return blake2b(settings, digest_size=8), short_hash(settings, 4), secrets


def _header_values(value: Any) -> Iterator[str]:
    if isinstance(value, list):
        for item in value:
            yield from _header_values(item)
    elif isinstance(value, dict):
        for name, item in value.items():
            if name == "headers" and isinstance(item, dict):
                yield from (text for text in item.values() if isinstance(text, str))
            else:
                yield from _header_values(item)
