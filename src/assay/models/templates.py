"""A prompt with `{{fields}}` that each case's input fills."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec import UNSET

from assay.config import current_project
from assay.core.errors import ConfigError, UsageError, did_you_mean
from assay.core.fields import dig
from assay.core.jsonform import as_text, preview, to_json
from assay.core.lazy import late_pattern

# A name has no quotes or braces, so the JSON that a prompt shows is left alone.
_FIELD = late_pattern(r"\{\{([^{}\"\n]*[^{}\"\s][ \t]*)\}\}")
_HOW = "Write {{input}} for the case's whole input, or {{name}} for one of its fields."


class Template:
    """Text that has a field is the template. Any other names its file, from the project's root."""

    def __init__(self, source: str | os.PathLike[str]) -> None:
        if not isinstance(source, str | os.PathLike):
            raise UsageError(f"prompt= takes a template, or the path of one, not {source!r}.")
        self.source = source

    @property
    def file(self) -> Path | None:
        if isinstance(self.source, str) and _FIELD.search(self.source):
            return None
        return current_project().root / self.source

    def read(self) -> "Prompt":
        if (file := self.file) is None:
            return Prompt(str(self.source))
        name = preview(os.fspath(self.source))
        try:
            text = file.read_text("utf-8-sig").removesuffix("\n")
        except UnicodeError:
            raise ConfigError(f"The prompt {name} is not UTF-8. Save it as UTF-8.") from None
        except (OSError, ValueError) as error:
            raise ConfigError(
                f"The prompt {name} has no field, and is no file that can be read in "
                f"{current_project().root} ({getattr(error, 'strerror', error)}). {_HOW}"
            ) from None
        if not _FIELD.search(text):
            raise ConfigError(f"The prompt {name} has no field, so it is the same for all. {_HOW}")
        return Prompt(text)


class Prompt:
    """A template that has been read."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._parts = _FIELD.split(text)

    def fill(self, input: Any) -> str:
        """Values go in as they are: one that looks like a field is not filled in its turn."""
        input, parts = to_json(input), list(self._parts)
        parts[1::2] = [as_text(_value(input, field.strip())) for field in parts[1::2]]
        return "".join(parts)


def _value(input: Any, field: str) -> Any:
    value = dig(input, field) if isinstance(input, Mapping | list) else UNSET
    if value is UNSET:
        value = dig({"input": input}, field)
    if value is not UNSET:
        return value
    if not isinstance(input, Mapping):
        problem = f"the input is {preview(input, 60)}. Write {{{{input}}}} for all of it."
    else:
        problem = f"the input has only {preview(list(input))}.{did_you_mean(field, input)}"
    raise UsageError(f"The prompt needs the field {field!r}, and {problem}")
