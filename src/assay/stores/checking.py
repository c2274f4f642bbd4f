"""Encodes what callers hand to a store, refusing whatever could not be read back."""

from collections.abc import Sequence
from typing import TypeVar

import msgspec

from assay.core.errors import UsageError
from assay.core.jsonform import encode, nests_too_deeply, to_json
from assay.core.redaction import holds_secret, mask_secrets

_Row = TypeVar("_Row")


def checked(rows: Sequence[_Row], kind: type[_Row]) -> tuple[list[_Row], list[bytes]]:
    """Each row as a read would give it, and as JSON. Registered secrets are masked in both."""
    if isinstance(rows, kind):
        raise UsageError(f"Pass a list of {kind.__name__} records, not a single one.")
    try:
        bodies = _plain_bodies(rows) or [encode(mask_secrets(to_json(row))) for row in rows]
        return list(map(msgspec.json.Decoder(kind).decode, bodies)), bodies
    except msgspec.ValidationError as error:
        raise UsageError(f"This {kind.__name__} cannot be stored: {error}") from error


def _plain_bodies(rows: Sequence[object]) -> list[bytes] | None:
    """The rows' JSON, unless one of them needs cleaning first."""
    try:
        bodies = list(map(encode, rows))
    except (TypeError, ValueError, RecursionError):
        return None
    return None if any(map(nests_too_deeply, bodies)) or holds_secret(b"".join(bodies)) else bodies
