"""Reads the file that `{"$file": path}` names, which must be one of the project's."""

import os
import re
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

from assay.config.project import CONFIG_NAME, current_project
from assay.core.attachments import KEY, MAX_BYTES, Attachment, offer
from assay.core.errors import did_you_mean
from assay.core.jsonform import preview
from assay.core.redaction import holds_secret, mask_secrets
from assay.datasets.errors import RowError

Attach = Callable[[dict[str, Any]], Any]
"""Gives the attachment that a case's reference stands for, or raises RowError."""

_KEYS = frozenset({KEY, "sha256", "media_type", "size"})
_LFS_POINTER = b"version https://git-lfs.github.com/spec/"


def harmless_path(file: Attachment) -> Path:
    """Where to write someone else's file, whose name must not lead elsewhere or be run as code."""
    name = re.sub(r"[^\w .-]", "_", file.name.rpartition("/")[2])[-50:].strip(". ") or "file"
    return Path(
        file.sha256[:16], f"{name}.txt" if name.lower().endswith((".py", CONFIG_NAME)) else name
    )


class ProjectFiles:
    """An `Attach` that looks beside the dataset and in the project's folder, reading each once."""

    def __init__(self, dataset: Callable[[], Path | None] = lambda: None) -> None:
        self._dataset = dataset
        self._read: dict[str, Attachment] = {}

    @cached_property
    def root(self) -> Path:
        return current_project().root.resolve()

    def __call__(self, reference: dict[str, Any]) -> Attachment:
        if isinstance(reference, Attachment):
            return reference
        name = reference[KEY]
        if not (isinstance(name, str | Path) and name and _KEYS.issuperset(reference)):
            raise RowError(f'an attachment is {{"{KEY}": "path"}}, not {preview(reference)}.')
        if (name := os.fspath(name)) not in self._read:
            try:
                self._read[name] = self._attach(name)
            except RowError:
                raise
            except (OSError, ValueError, RuntimeError) as error:
                cause = getattr(error, "strerror", None) or error
                raise RowError(f"the attachment {name!r} cannot be read: {cause}.") from None
        return self._read[name]

    def places(self, name: str) -> list[Path]:
        """Where a name may lead, with links followed."""
        dataset = self._dataset()
        folders = [self.root] if dataset is None else [dataset.parent, self.root]
        return list(dict.fromkeys((at / name.replace("\\", "/")).resolve() for at in folders))

    def _attach(self, name: str) -> Attachment:
        path = self._find(name)
        relative = path.relative_to(self.root)
        if any(part.startswith(".") or part.lower() == CONFIG_NAME for part in relative.parts):
            raise RowError(
                f"the attachment {name!r} is hidden or holds settings, so it may be private. "
                "To send it, copy it to a path in which no name starts with a dot."
            )
        if (size := path.stat().st_size) > MAX_BYTES:
            raise RowError(
                f"the attachment {name!r} has {size:,} bytes, and the limit is "
                f"{MAX_BYTES // 2**20} MiB. Shrink it, or give its path as plain text."
            )
        data = path.read_bytes()
        if data.startswith(_LFS_POINTER):
            raise RowError(f"the attachment {name!r} is a Git LFS pointer. Run `git lfs pull`.")
        if holds_secret(data) and mask_secrets(text := data.decode(errors="replace")) != text:
            raise RowError(
                f"the attachment {name!r} holds one of this project's secrets, and files are "
                "stored whole. Take the secret out of it."
            )
        file = Attachment.of(data, relative.as_posix())
        offer(file.sha256, path, is_copy=False)
        return file

    def _find(self, name: str) -> Path:
        places = self.places(name)
        inside = [path for path in places if path.is_relative_to(self.root)]
        found = [path for path in inside if path.is_file()]
        if len(found) > 1:
            raise RowError(f"the attachment {name!r} could be {found[0]} or {found[1]}. Move one.")
        if found:
            return found[0]
        if not inside or any(path.exists() for path in places if path not in inside):
            raise RowError(
                f"the attachment {name!r} leads out of the project, {self.root}. "
                "Copy the file into it."
            )
        near = (file.name for path in inside for file in path.parent.glob("*") if file.is_file())
        raise RowError(
            f"the attachment {name!r} is missing: there is no file {' or '.join(map(str, inside))}."
            + did_you_mean(inside[0].name, near)
        )
