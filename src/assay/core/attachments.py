"""Files that go with a case or an output. Values hold a small reference, and never the content."""

import re
from base64 import b64encode
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from hashlib import sha256
from pathlib import Path, PurePosixPath
from threading import Lock
from typing import Any

from assay.core.errors import UsageError
from assay.core.lazy import late_pattern

KEY = "$file"
MARK = b'"$file"'
_DOLLAR = ord("$")
MAX_BYTES = 20 * 2**20
UNKNOWN_TYPE = "application/octet-stream"
IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
SHA256 = late_pattern(r"[0-9a-f]{64}")

_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF....WEBP",
    "application/pdf": rb"%PDF-",
    "audio/wav": rb"RIFF....WAVE",
    "audio/mpeg": rb"ID3[\x02-\x04]",
}
_SUFFIX = late_pattern(r"\.[a-z0-9]{1,10}")
_PLACES_KEPT = 4
_places: ContextVar[dict[str, list[Path]]] = ContextVar("assay_attachments", default={})  # noqa: B039
"""By hash, the files that are known to have that content, the most lasting first."""


class AttachmentError(UsageError):
    """An attachment cannot be read, or cannot go where it was sent."""


class Attachment(dict[str, Any]):
    """A case's file. It can be opened as a path can, and as JSON it is only a reference."""

    @classmethod
    def of(cls, data: bytes, name: str = "", media_type: str | None = None) -> "Attachment":
        """The content decides its type, else `media_type`, else its name."""
        kind = signed_type(data) or media_type or _named_type(name)
        digest = sha256(data).hexdigest()
        return cls({KEY: name, "sha256": digest, "media_type": kind, "size": len(data)})

    @property
    def name(self) -> str:
        """Its path in the project, when the case was read."""
        return str(self[KEY])

    @property
    def sha256(self) -> str:
        return str(self["sha256"])

    @property
    def media_type(self) -> str:
        return str(self.get("media_type", UNKNOWN_TYPE))

    @property
    def size(self) -> int:
        return self.path.stat().st_size

    @property
    def file_name(self) -> str:
        """What a stored copy is called. Tools often go by the ending."""
        from mimetypes import guess_extension

        suffix = PurePosixPath(self.name).suffix.lower() or guess_extension(self.media_type) or ""
        return self.sha256 + (suffix if _SUFFIX.fullmatch(suffix) else "")

    @property
    def path(self) -> Path:
        """A file with its content, for reading. In a run, it is the run's own copy."""
        for path in _places.get().get(self.sha256, ()):
            if path.exists():
                return path
        raise AttachmentError(
            f"The attachment {self.name or self.sha256[:16]!r} is not here. Run `assay publish` "
            "where its record is, or run the eval again."
        )

    def read_bytes(self) -> bytes:
        with _reading:
            return _content(self.path, self.sha256)

    def read_text(self) -> str:
        """Raises UnicodeDecodeError unless it is UTF-8."""
        with _reading:
            return _text(self.path, self.sha256)

    def base64(self) -> str:
        with _reading:
            return _base64(self.path, self.sha256, "")

    def data_url(self) -> str:
        with _reading:
            return _base64(self.path, self.sha256, f"data:{self.media_type};base64,")

    def __fspath__(self) -> str:
        return str(self.path)


# Trials that share a file share its content too, however many of them are running.
_reading = Lock()


def has_mark(json_text: bytes) -> bool:
    """JSON without it holds no reference. One byte is far quicker to look for than several."""
    return _DOLLAR in json_text and MARK in json_text


@lru_cache(maxsize=4)
def _content(path: Path, digest: str) -> bytes:
    data = path.read_bytes()
    if sha256(data).hexdigest() != digest:
        raise AttachmentError(f"{path} has changed since it was attached. Run the eval again.")
    return data


@lru_cache(maxsize=4)
def _text(path: Path, digest: str) -> str:
    return _content(path, digest).decode("utf-8-sig")


@lru_cache(maxsize=4)
def _base64(path: Path, digest: str, prefix: str) -> str:
    return prefix + b64encode(_content(path, digest)).decode()


def signed_type(data: bytes) -> str | None:
    """The type that the first bytes show, among those that models take."""
    return next((kind for kind, sign in _SIGNATURES.items() if re.match(sign, data, re.S)), None)


def _named_type(name: str) -> str:
    from mimetypes import guess_type

    kind, compression = guess_type(f"file{PurePosixPath(name).suffix}")
    return kind if kind and not compression else UNKNOWN_TYPE


def offer(digest: str, path: Path, *, is_copy: bool = True) -> None:
    """Say where some content is. Assay's own copies come before a file that people may edit."""
    places = _places.get()
    others = [place for place in places.get(digest, ()) if place != path and place.exists()]
    places[digest] = ([path, *others] if is_copy else [*others, path])[:_PLACES_KEPT]


@contextmanager
def private_attachments() -> Iterator[None]:
    """Inside, a reference reaches only what is offered inside: one tenant's files."""
    token = _places.set({})
    try:
        yield
    finally:
        _places.reset(token)


def is_reference(value: Any) -> bool:
    return isinstance(value, dict) and KEY in value


def as_attachment(value: Any) -> Attachment | None:
    """The attachment that a reference stands for, if its file was ever read."""
    if is_reference(value) and SHA256.fullmatch(str(value.get("sha256"))):
        return Attachment(value)
    return None


def rewrite(value: Any, change: Callable[[Any], Any]) -> Any:
    """A copy with `change` applied to each reference, and to all that is no dict or list."""
    if isinstance(value, dict) and KEY not in value:
        return {key: rewrite(item, change) for key, item in value.items()}
    if isinstance(value, list) or type(value) is tuple:
        items = [rewrite(item, change) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return change(value)


def with_attachments(value: Any, change: Callable[[Attachment], Any] = lambda file: file) -> Any:
    """A copy in which each reference is an `Attachment`, or what `change` makes of that."""
    return rewrite(value, lambda item: change(file) if (file := as_attachment(item)) else item)


def attachments_in(value: Any) -> list[Attachment]:
    found: list[Attachment] = []
    with_attachments(value, found.append)
    return found
