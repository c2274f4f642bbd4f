"""The one step that turns an output into what the built-in checks and judges read.

`answer_of` joins a stream and drops a model's thinking. `text_of` and `parsed` go on from there,
to text and to a JSON value. `normal` gives the one form of Unicode in which values are compared.
"""

import json
import re
import unicodedata
from contextlib import suppress
from typing import Any

from msgspec import UNSET

from assay.core.attachments import signed_type
from assay.core.conversations import Transcript
from assay.core.fields import dig
from assay.core.jsonform import as_text, decode, to_json
from assay.core.lazy import late_pattern
from assay.core.streams import StreamedText, joined
from assay.core.thinking import without_thinking
from assay.core.trials import Yielded
from assay.tracing.messages import spoken_by_agent

# Not NFKC, which would turn 2² into 22.
_LOOKALIKES = str.maketrans(
    dict.fromkeys([0xA0, *range(0x2000, 0x200B), 0x202F, 0x205F], " ")
    | dict.fromkeys([0x2010, 0x2011], "-")
    | dict.fromkeys([0xAD, 0x200B, 0x2060, 0xFEFF], "")
)
# NFC is quadratic in a run of marks, so it gets blocks, which end after any marks or Hangul parts.
_BLOCK = late_pattern(r".{1,500}[\W\u1160-\u11ff]{0,30}", re.DOTALL)
_ESCAPES = late_pattern(r"(?:\\u[0-9a-fA-F]{4}|\\.)++")
_FENCE_LABEL = late_pattern(r"\A\s*json[5c]?", re.IGNORECASE)
_THINKING_BLOCKS = ("thinking", "redacted_thinking", "reasoning")
_THINKING_FIELDS = ("reasoning", "reasoning_content", "reasoning_details", "thinking_blocks")


def answer_of(output: Any) -> Any:
    """A stream of text as one text, and text without its thinking. Other values are unchanged."""
    if isinstance(output, Yielded):
        output = joined(output)
    if isinstance(output, StreamedText):
        output = str(output)
    if isinstance(output, bytes) and not signed_type(output):
        with suppress(UnicodeDecodeError):
            output = output.decode()
    return without_thinking(output) if isinstance(output, str) else output


def text_of(output: Any) -> str:
    """The answer as text in normal form. An object is its JSON, with strings as people see them."""
    # The user's own words must not satisfy a check on the agent.
    answer = spoken_by_agent(output) if type(output) is Transcript else answer_of(output)
    if isinstance(answer, str):
        return plain_text(answer)
    value = _without_thoughts(to_json(answer))
    return normal(value if isinstance(value, str) else _unescaped(as_text(value)))


def plain_text(text: str) -> str:
    """Text in normal form, with its escapes undone if it is a JSON object or array."""
    if "\\" in text and isinstance(_decoded(text), dict | list):
        text = _unescaped(text)
    return normal(text)


def parsed(output: Any) -> Any:
    """The value of an answer that is JSON text, or that has one fenced block of JSON.

    Anything else is the answer itself, except that a stream which spells no object or array stays
    the list of its items.
    """
    answer = answer_of(output)
    if not isinstance(answer, str):
        return answer
    value = _decoded(answer.removeprefix("\ufeff"))
    if value is UNSET and "```" in answer:
        value = _fenced(answer)
    if isinstance(output, Yielded | StreamedText) and not isinstance(value, dict | list):
        return output.chunks if isinstance(output, StreamedText) else output
    return answer if value is UNSET else value


def normal(text: str) -> str:
    """NFC, with plain spaces and hyphens for the no-break ones, and no invisible characters."""
    if text.isascii():
        return text
    blocks = _BLOCK.findall(text.translate(_LOOKALIKES))
    return "".join(unicodedata.normalize("NFC", block) for block in blocks)


def normal_value(value: Any) -> Any:
    """A JSON value with all of its text in normal form."""
    if isinstance(value, str):
        return normal(value)
    if isinstance(value, dict):
        return {normal_value(key): normal_value(item) for key, item in value.items()}
    return [normal_value(item) for item in value] if isinstance(value, list) else value


def _without_thoughts(value: Any) -> Any:
    """A JSON value in which no model's message holds its thinking."""
    if isinstance(value, list):
        return [_without_thoughts(item) for item in value]
    if not isinstance(value, dict):
        return without_thinking(value) if isinstance(value, str) else value
    if value.get("role") == "assistant" or value.get("type") == "ai":
        value = {key: item for key, item in value.items() if key not in _THINKING_FIELDS}
        if isinstance(blocks := value.get("content"), list):
            value["content"] = [b for b in blocks if dig(b, "type") not in _THINKING_BLOCKS]
    return {key: _without_thoughts(item) for key, item in value.items()}


def _unescaped(json_text: str) -> str:
    return _ESCAPES.sub(lambda escapes: json.loads(f'"{escapes[0]}"'), json_text)


def _decoded(text: str) -> Any:
    try:
        return decode(text)
    except (ValueError, RecursionError):
        return UNSET


def _fenced(text: str) -> Any:
    """The value in the text's one code fence. With several, no one of them is the answer."""
    # From the first mark to the last, since the value's own strings may hold a fence.
    inside = text[text.find("```") : text.rfind("```")].strip("`")
    return _decoded(_FENCE_LABEL.sub("", inside))
