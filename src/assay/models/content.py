"""Attachments in a request: the parts of a message that they become, and the body that is sent.

A request is built, traced and recorded with a short placeholder for each file. The content joins
it only as it is written to the connection, and calls that share a file share that content.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, Literal

from assay.core.attachments import (
    IMAGE_TYPES,
    KEY,
    MARK,
    Attachment,
    AttachmentError,
    as_attachment,
    with_attachments,
)
from assay.core.jsonform import as_text, encode
from assay.core.lazy import late_pattern

Message = dict[str, Any]
Form = Literal["text", "base64", "url"]
Encode = Callable[[Attachment, Form], str]
"""Gives a file's content in one form, or what stands for it."""

_PDF = "application/pdf"
_AUDIO = {"audio/wav": "wav", "audio/x-wav": "wav", "audio/mpeg": "mp3"}
MEDIA_TYPES = frozenset((*IMAGE_TYPES, _PDF, *_AUDIO))
"""What models take besides text."""
_PLACEHOLDER = late_pattern(rb"(@(?:text|base64):[0-9a-f]{64}@)")


def has_attachments(value: Any) -> bool:
    return MARK in encode(value)


def media_part(file: Attachment, encoded: Encode) -> dict[str, Any]:
    """A part in OpenAI's form. It has no real name, which could give the answer away."""
    if file.media_type in _AUDIO:
        audio = {"data": encoded(file, "base64"), "format": _AUDIO[file.media_type]}
        return {"type": "input_audio", "input_audio": audio}
    url = encoded(file, "url")
    if file.media_type == _PDF:
        return {"type": "file", "file": {"filename": "attachment.pdf", "file_data": url}}
    return {"type": "image_url", "image_url": {"url": url}}


def text_part(text: str) -> dict[str, Any]:
    return {"type": "text", "text": text}


def in_form(base64: str, file: Attachment, form: Form) -> str:
    return f"data:{file.media_type};base64,{base64}" if form == "url" else base64


def whole(file: Attachment, form: Form) -> str:
    """The `Encode` that gives the content itself."""
    if form != "text":
        return file.data_url() if form == "url" else file.base64()
    try:
        return file.read_text()
    except UnicodeDecodeError:
        raise AttachmentError(
            f"A model cannot be sent {file.name or 'an attachment'} ({file.media_type}). Convert "
            "it to PNG, JPEG, GIF, WebP, PDF, WAV, MP3 or UTF-8 text."
        ) from None


def with_parts(messages: list[Message], encoded: Encode = whole) -> list[Message]:
    """The messages in OpenAI's form, with a part for each attachment."""
    if not has_attachments(messages):
        return messages
    return [
        message | {"content": _parts(message["content"], encoded)}
        if has_attachments(message.get("content"))
        else message
        for message in messages
    ]


def with_data_urls(value: Any, encoded: Encode = whole) -> Any:
    return with_attachments(value, lambda file: encoded(file, "url"))


def _parts(content: Any, encoded: Encode) -> list[Any]:
    if file := as_attachment(content):
        if file.media_type in MEDIA_TYPES:
            return [media_part(file, encoded)]
        return [text_part(encoded(file, "text"))]
    if isinstance(content, list) and all(map(_is_part, content)):
        return [part for item in content for part in _listed(item, encoded)]
    files: list[Attachment] = []

    def numbered(file: Attachment) -> str:
        files.append(file)
        return f"[attachment {len(files)}]"

    parts = [text_part(as_text(with_attachments(content, numbered)))]
    for number, file in enumerate(files, 1):
        parts += [text_part(f"[attachment {number}]:"), *_parts(file, encoded)]
    return parts


def _is_part(item: Any) -> bool:
    # In OpenAI's form, a part has its content under the name of its type.
    return isinstance(item, str) or (
        isinstance(item, dict) and (KEY in item or str(item.get("type")) in item)
    )


def _listed(item: Any, encoded: Encode) -> list[Any]:
    if isinstance(item, str):
        return [text_part(item)]
    return _parts(item, encoded) if KEY in item else [with_data_urls(item, encoded)]


class Placeholders:
    """The `Encode` for one request. Text that only looks like a placeholder stays as it is."""

    def __init__(self) -> None:
        self._contents: dict[bytes, bytes] = {}

    def __call__(self, file: Attachment, form: Form) -> str:
        written: Form = "text" if form == "text" else "base64"
        placeholder = f"@{written}:{file.sha256}@"
        self._contents[placeholder.encode()] = _in_json(whole(file, written))
        return in_form(placeholder, file, form)

    def filled(self, body: bytes) -> bytes | list[bytes]:
        """A JSON body as it is sent, in pieces if it has attachments."""
        if not self._contents:
            return body
        return [self._contents.get(piece, piece) for piece in _PLACEHOLDER.split(body)]


@lru_cache(maxsize=4)
def _in_json(text: str) -> bytes:
    return encode(text)[1:-1]
