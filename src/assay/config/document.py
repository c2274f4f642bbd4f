"""Parses `assay.toml`, and says on which line it is wrong. No message shows a value from it."""

import json
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from assay.config.settings import Settings
from assay.core.errors import ConfigError, did_you_mean
from assay.core.lazy import late_pattern

_SECTIONS = ("llm", "score_store")
_SHAPES = {
    "evals": 'a list of modules, such as evals = ["evals"]',
    "scores": 'text, such as scores = "score_store:team"',
    "shared_services": 'a list of hosts, such as shared_services = ["db.internal"]',
    "shared_files": 'a list of paths, such as shared_files = ["models"]',
    "unrelated_files": 'a list of paths, such as unrelated_files = ["tests", "README.md"]',
    "programs_without_models": 'a list of names, such as programs_without_models = ["git"]',
    "llm": "one table for each model, such as [llm.judge]",
    "score_store": "one table for each store, such as [score_store.team]",
}
_BACKSLASH = "Put text with backslashes, such as a Windows path, in single quotes."
_SYNTAX_HINTS = {
    r"[\u2018\u2019\u201c\u201d\u201e]": 'Use straight quotes (").',
    r"[\u00a0\u200b\u202f\u3000\ufeff]": "The line has a no-break or invisible space: retype it.",
    r'=\s*"[^"]*\\': _BACKSLASH,
    r"=\s*(?:True|False|TRUE|FALSE)\b": "Write true and false in lower case.",
    r"^```": "Remove the Markdown fence.",
    r"^\s*(?://|;)": "A comment starts with #.",
    r"^\s*[\w.-]+\s*:": "Write key = value.",
    r"=\s*(?!true|false)[A-Za-z$/.~]": 'Put text in quotes: key = "text".',
    r",\s*$": "Remove the comma at the end.",
}
_POSITION = late_pattern(r" \(at (?:line (\d+), column \d+|end of document)\)")
_CONTROL = late_pattern(r"[\x00-\x1f]")


def read_settings(path: Path) -> Settings:
    try:
        data = path.read_bytes()
        lines = re.split(r"\r\n?|\n", data.decode(json.detect_encoding(data)))
        document = tomllib.loads("\n".join(lines))
    except OSError as error:
        raise ConfigError(f"{path} cannot be read: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{path}, line {line}: this is not UTF-8. Save it as UTF-8.") from None
    except RecursionError:
        raise ConfigError(f"{path} nests too deeply.") from None
    except ValueError as error:
        raise _syntax_error(path, lines, str(error)) from None
    for keys, problem in _problems(document):
        raise ConfigError(f"{path}, line {_line_of(keys, lines)}: {problem}")
    return msgspec.convert(document, Settings)


def _syntax_error(path: Path, lines: list[str], complaint: str) -> ConfigError:
    position = _POSITION.search(complaint)
    line = int(position[1]) if position and position[1] else len(lines)
    hints = (hint for sign, hint in _SYNTAX_HINTS.items() if re.search(sign, lines[line - 1]))
    if "overwrite" in complaint or "twice" in complaint:
        hints = (hint for hint in ["It is set further up too: keep one."])
    message = f"{path}, line {line}: not valid TOML ({_POSITION.sub('', complaint)})."
    return ConfigError(f"{message} {next(hints, '')}".rstrip())


def _problems(document: dict[str, Any]) -> Iterator[tuple[tuple[str, ...], str]]:
    for key, value in document.items():
        if key not in _SHAPES:
            hint = did_you_mean(key.lower(), _SHAPES) or f" There are: {', '.join(_SHAPES)}."
            yield (key,), f"there is no setting {key!r}.{hint}"
        try:
            msgspec.convert({key: value}, Settings)
        except msgspec.ValidationError:
            yield (key,), f"{key!r} takes {_SHAPES[key]}."
    for section in _SECTIONS:
        for name, table in document.get(section, {}).items():
            for key, value in table.items():
                keys = (section, name, key)
                if key in _SHAPES and key not in _SECTIONS:
                    yield keys, f"{key!r} is inside [{section}.{name}]. Move it above every table."
                # TOML reads "data\new.db" as a name with a line break in it.
                if key == "path" and isinstance(value, str) and _CONTROL.search(value):
                    yield keys, f"a backslash in 'path' was read as an escape. {_BACKSLASH}"


def _line_of(keys: tuple[str, ...], lines: list[str]) -> int:
    """The parser keeps no positions, so this is the line after the longest start without it."""
    last_without = 0
    for count in range(1, len(lines) + 1):
        try:
            table = tomllib.loads("\n".join(lines[:count]))
        except tomllib.TOMLDecodeError:
            continue
        for key in keys[:-1]:
            table = table.get(key, {})
        if keys[-1] in table:
            break
        last_without = count
    return last_without + 1
