"""Users' values as a page shows them: readable, told apart by type, and never too long."""

from typing import Any

import msgspec
from msgspec import UNSET, Struct

from assay.core.jsonform import encode
from assay.core.trials import Trial
from assay.reports.findings import errors_of
from assay.reports.text import clip
from assay.reports.wording import json_value

MAX_SHOWN = 12_000
"""Characters of one value. A browser lays out this much at once without a pause."""

_KINDS = {str: "text", bool: "boolean", int: "number", float: "number", type(None): "null"}
_MAX_TURNS = 200
_LEAST_OF_A_TURN = 300


class Shown(Struct, frozen=True):
    kind: str
    """One of text, number, boolean, null, JSON and absent."""
    text: str
    size: int
    """In characters, before it was cut."""

    @property
    def is_cut(self) -> bool:
        return self.size > len(self.text)


class Turn(Struct, frozen=True):
    role: str
    content: Shown | None
    rest: Shown | None
    """The message's other keys, such as its tool calls."""


def kind_of(value: Any) -> str:
    return "absent" if value is UNSET else _KINDS.get(type(value), "JSON")


def whole_text(value: Any) -> str:
    """Text as it is, and anything else as indented JSON."""
    if value is UNSET or isinstance(value, str):
        return value or ""
    return msgspec.json.format(encode(value), indent=2).decode()


def shown(value: Any, limit: int = MAX_SHOWN) -> Shown:
    text = whole_text(value)
    return Shown(kind_of(value), clip(text, limit), len(text))


def one_line(value: Any, limit: int = 160) -> str:
    """For a table's cell."""
    if messages := _messages(value):
        value = next((m["content"] for m in reversed(messages) if m.get("content")), value)
    text = value if isinstance(value, str) and value.strip() else json_value(value)
    return clip(" ".join(clip(text, limit * 4).split()), limit)


def conversation(value: Any, limit: int = MAX_SHOWN) -> list[Turn]:
    """The turns of a list of chat messages. Any other value has none."""
    messages = _messages(value)
    share = max(4 * limit // len(messages), _LEAST_OF_A_TURN) if messages else 0
    return [_turn(message, min(share, limit)) for message in messages]


def _messages(value: Any) -> list[dict[str, Any]]:
    is_chat = (
        isinstance(value, list)
        and len(value) <= _MAX_TURNS
        and all(isinstance(item, dict) and isinstance(item.get("role"), str) for item in value)
    )
    return value if is_chat else []


def _turn(message: dict[str, Any], limit: int) -> Turn:
    rest = {key: item for key, item in message.items() if key != "role" and item is not None}
    content = shown(rest.pop("content"), limit) if "content" in rest else None
    return Turn(clip(message["role"], 40), content, shown(rest, limit) if rest else None)


def has_output(trial: Trial) -> bool:
    return bool(trial.checks) or trial.output is not None


def troubles(trial: Trial) -> list[tuple[str | None, str]]:
    """Why a trial did not pass: each check and its reason, or None and the target's error."""
    found = errors_of(trial)
    found += [(name, v.reason or "") for name, v in trial.checks.items() if v.status == "fail"]
    if trial.status == "fail" and trial.error:
        found.append((None, trial.error))
    return found
