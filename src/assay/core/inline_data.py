"""Files inside text: data URLs, and the bare base64 that bytes become in JSON.

A record keeps such a file apart, and a pointer in its place, as in `data:image/png;sha256,HASH`.
"""

import re
from base64 import b64decode, b64encode
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from msgspec import UNSET

from assay.core.attachments import (
    KEY,
    MAX_BYTES,
    Attachment,
    as_attachment,
    has_mark,
    rewrite,
    signed_type,
)
from assay.core.jsonform import encode
from assay.core.lazy import late_pattern
from assay.core.redaction import holds_secret

LARGE = 2**18
"""Characters from which a text is worth not copying."""

_TYPE = r"[\w.+-]{1,60}/[\w.+-]{1,120}(?:;[\w.+-]{1,40}=[\w.+-]{1,80}){0,4}"
_BASE64 = r"(?=[A-Za-z0-9+/]{40})(?:[A-Za-z0-9+/]{76}\r?\n)*+[A-Za-z0-9+/]*+={0,2}"
_DATA_URL = late_pattern(rf"data:({_TYPE});base64,({_BASE64})", re.ASCII)
_BARE = late_pattern(rf"{_BASE64}\s*")
_POINTER = late_pattern(rf"(data|base64):({_TYPE});sha256,([0-9a-f]{{64}})", re.ASCII)
# How PNG, JPEG, GIF, RIFF and PDF files start in base64.
_OPENINGS = ("iVBORw0K", "/9j/", "R0lGOD", "UklGR", "JVBERi0")
_OPENING_BYTES = tuple(opening.encode() for opening in _OPENINGS)
_DIGITS = bytes(bytes([byte]).isalnum() or byte in b"+/" for byte in range(256))
_RUN = b"\1" * 40


def may_hold_files(json_text: bytes) -> bool:
    """A quick test, so that values with no file of any form are never walked."""
    # Each form has a long run of base64 or hex digits, so only the starts of those are read.
    digits, end = json_text.translate(_DIGITS), 0
    while end >= 0 and (start := digits.find(_RUN, end)) >= 0:
        is_labelled = json_text.endswith((b";base64,", b";sha256,"), 0, start)
        if is_labelled or json_text.startswith(_OPENING_BYTES, start):
            return True
        end = digits.find(0, start)
    return bool(end) and has_mark(json_text)


def replace_inline(text: str, change: Callable[[Attachment, bytes, str], str]) -> str:
    """Text in which each file has become `change(file, its content, how it was written)`."""
    bare = text.startswith(_OPENINGS) and _BARE.fullmatch(text)
    if bare and signed_type(data := _decoded(text)):
        return change(Attachment.of(data), data, text)

    def changed(url: re.Match[str]) -> str:
        data = _decoded(url[2])
        return change(Attachment.of(data, media_type=url[1].partition(";")[0]), data, url[0])

    return _DATA_URL.sub(changed, text)


def _decoded(text: str) -> bytes:
    """Text that was cut anywhere still gives what it has."""
    digits = "".join(text.split()).rstrip("=")
    return b64decode(digits[: len(digits) - (len(digits) % 4 == 1)] + "==")


def replace_pointers(text: str, change: Callable[[Attachment], str]) -> str:
    return _POINTER.sub(lambda pointer: change(_pointed_at(pointer)), text)


def _pointed_at(pointer: re.Match[str]) -> Attachment:
    return Attachment({KEY: "", "sha256": pointer[3], "media_type": pointer[2].partition(";")[0]})


def detached(value: Any, keep: Callable[[Attachment, bytes], None]) -> Any:
    """A JSON value with pointers in place of the files that `restored` can put back exactly."""

    def pointer(file: Attachment, data: bytes, written: str) -> str:
        head, _, digits = written.rpartition(";base64,")
        # One that holds a secret stays in the line, where it is masked.
        if len(data) > MAX_BYTES or b64encode(data).decode() != digits or holds_secret(data):
            return written
        keep(file, data)
        return f"{head or f'base64:{file.media_type}'};sha256,{file.sha256}"

    return rewrite(value, lambda item: replace_inline(item, pointer) if type(item) is str else item)


def restored(value: Any) -> Any:
    """What `detached` was given. Raises AttachmentError if one of its files is not here."""

    def written(pointer: re.Match[str]) -> str:
        head = f"data:{pointer[2]};base64," if pointer[1] == "data" else ""
        return head + _pointed_at(pointer).base64()

    def restore(item: Any) -> Any:
        return _POINTER.sub(written, item) if type(item) is str else as_attachment(item) or item

    return rewrite(value, restore)


def sharing_large_texts(value: Any) -> Any:
    """An equal JSON value, whose large texts are the very objects that recent values have."""
    return rewrite(value, lambda v: _shared(v) if type(v) is str and len(v) > LARGE else v)


@lru_cache(maxsize=4)
def _shared(text: str) -> str:
    return text


def stored_files_in(value: Any) -> list[Attachment]:
    """The files that a recorded value refers or points to, each once."""
    found: dict[str, Attachment] = {}

    def note(item: Any) -> None:
        if type(item) is str:
            files = list(map(_pointed_at, _POINTER.finditer(item))) if ";sha256," in item else []
        else:
            files = list(filter(None, [as_attachment(item)]))
        for file in files:
            found.setdefault(file.sha256, file)

    rewrite(value, note)
    return list(found.values())


def label_of(file: Attachment) -> str:
    """Stands for a file in text. It shows the content's hash, and no name that could be a hint."""
    return f"[attachment-{file.sha256[:16]}]"


def name_of(file: Attachment) -> str:
    """What people are told that a file is."""
    return file.name or f"{file.media_type} {file.sha256[:8]}"


def labelled(value: Any, label: Callable[[Attachment], str] = label_of) -> Any:
    """A JSON value with a label for each file, the same whether it is live or recorded."""

    def change(item: Any) -> Any:
        if type(item) is str:
            return replace_pointers(replace_inline(item, lambda file, *_: label(file)), label)
        return label(file) if (file := as_attachment(item)) else item

    return rewrite(value, change)


def with_file_names(value: Any) -> Any:
    """A recorded value as reports show it."""
    if value is UNSET or b"sha256" not in encode(value):
        return value
    return labelled(value, lambda file: f"[{name_of(file)}]")
