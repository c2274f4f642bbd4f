"""Tells one request from another, and decides which replies a record may keep."""

import os
from collections.abc import Iterator, Mapping
from functools import lru_cache, partial
from typing import Any

from msgspec.structs import replace

from assay.core.credentials import MIN_SECRET_LENGTH, credentials_in_data
from assay.core.jsonform import canonical, decode, encode, nests_too_deeply
from assay.core.masks import MASK, Mask
from assay.core.recordings import Recording, pack
from assay.core.redaction import holds_secret
from assay.models.envelope import Envelope, Pairs, may_matter, read_envelope, short_hash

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
        self._read = lru_cache(maxsize=64)(partial(read_envelope, os.environ.copy()))

    def envelope(self, address: str, query: str, headers: Mapping[str, str]) -> Envelope:
        given: Pairs = tuple([header for header in headers.items() if may_matter(header[0])])
        return self._read(address, query, given)


class RequestIdentity:
    """All that decides a reply. Credentials do not, and nor does the order of a message's keys."""

    __slots__ = ("_settings", "envelope", "key")

    def __init__(self, envelope: Envelope, body: bytes) -> None:
        fields = decode(body)
        prompt = [fields.pop(name, None) for name in _PROMPT_FIELDS]
        self.envelope = envelope
        # Deeper keys keep their order, since a model fills in a schema from the top down.
        self._settings = encode(envelope.routing | dict(sorted(fields.items())))
        self.key = short_hash(self._settings + canonical(prompt), 8)

    def recording(self, spelt_out: set[str]) -> Recording:
        """One with no reply yet. `spelt_out` has the settings that the record already explains."""
        settings, shown = short_hash(self._settings, 4), None
        if settings not in spelt_out and len(spelt_out) < _MOST_SPELT_OUT:
            spelt_out.add(settings)
            if not nests_too_deeply(self._settings):
                shown = Mask(_credentials(self._settings)).apply(decode(self._settings))
        return Recording(self.key, settings, spelt_out=shown, credentials=self.envelope.credentials)

    def with_reply(self, recording: Recording, body: bytes, whole: bytes | None) -> Recording:
        """`whole` is what a stream adds up to, where a secret may show that no one event has."""
        for text in (body,) if whole is None else (body, whole):
            echoes = any(secret.encode() in text for secret in _credentials(self._settings))
            if echoes or _MASK in text or holds_secret(text):
                return recording
        return replace(recording, reply=pack(body), streamed=whole is not None)


@lru_cache(maxsize=32)
def _credentials(settings: bytes) -> frozenset[str]:
    """A request may hand the provider a key for a tool's server, which the reply may repeat."""
    if nests_too_deeply(settings):
        return frozenset()
    fields = decode(settings)
    found = (*credentials_in_data(fields), *_header_values(fields))
    return frozenset(secret for secret in found if len(secret) >= MIN_SECRET_LENGTH)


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
