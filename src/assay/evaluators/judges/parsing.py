"""Finds a judge's own answer in its reply. Where there is doubt, there is no answer."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from assay.core.lazy import late_pattern
from assay.core.thinking import THOUGHT_END, THOUGHT_START

_MAX_STARTS = 100
_OBJECT_START = late_pattern(r'\{\s*"')
_FENCED = re.compile(r"```\w*+(.*)```", re.DOTALL)
_REFUSALS = ("false", "fail", "failed", "no")


class UnreadableError(Exception):
    """A judge's reply has no usable answer. The text follows "could not be used, because"."""


def find_answer(
    reply: str, keys: Sequence[str], material: str, labels: Sequence[str] = ()
) -> dict[str, Any]:
    """The JSON object in `reply` that has any of `keys`, with its keys in lower case.

    If the judged `material` itself holds something like an answer, the judge may be quoting that.
    Then nothing but one bare object is believed.
    """
    answer = _own_object(reply, keys, material, labels)
    return _heeding_refusals(answer) if "passed" in keys else answer


def _heeding_refusals(answer: dict[str, Any]) -> dict[str, Any]:
    """A score must not pass an output that the judge failed under another key than "passed"."""
    refusing = [key for key, value in answer.items() if str(value).lower() in _REFUSALS]
    passed = answer.get("passed")
    if "pass" in refusing and not passed:
        return answer | {"passed": False}
    if "pass" in refusing or (refusing and passed is None):
        raise UnreadableError('it seems to fail the output, but its "passed" is not false')
    return answer


def _own_object(
    reply: str, keys: Sequence[str], material: str, labels: Sequence[str]
) -> dict[str, Any]:
    planted = _has_key(material, keys)
    text = reply.strip()
    answer = _bare_object(text)
    if answer is None:
        text = _after_thinking(text, planted)
        answer = _bare_object(text)
    if answer is None:
        if planted and "{" in text:
            raise UnreadableError("its own answer cannot be told from one in the material")
        return _among_prose(text, keys, labels)
    if planted and answer in _objects(material)[0]:
        raise UnreadableError("it only repeats an answer that is in the material")
    return answer


def _has_key(text: str, keys: Sequence[str]) -> bool:
    """Whether a key is there, however it is quoted, or may be spelled there with escapes."""
    text = text.lower()
    if "\\" in text and re.search(r"\\u00[4-7]", text):
        return True
    return any(key in text and re.search(rf"""{key}\\*["']\s*:""", text) for key in keys)


def _fields(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, value in pairs:
        if fields.setdefault(name.lower(), value) is not value and fields[name.lower()] != value:
            raise ValueError("One key has two values.")
    return fields


# Not strict, because models put real line breaks inside strings.
_decoder = json.JSONDecoder(object_pairs_hook=_fields, strict=False)


def _bare_object(text: str) -> dict[str, Any] | None:
    fenced = _FENCED.fullmatch(text)
    with suppress(ValueError, RecursionError):
        value = _decoder.decode(fenced[1] if fenced else text)
        return value if isinstance(value, dict) else None
    return None


def _after_thinking(text: str, planted: bool) -> str:
    """Some servers leave the opening tag in the prompt, so a closing one is enough."""
    first = THOUGHT_END.split(text, maxsplit=1)[-1].strip()
    if THOUGHT_START.match(text) and _bare_object(first) is not None:
        return first  # Its reason is free to mention the tags.
    *thoughts, rest = THOUGHT_END.split(text)
    if planted and thoughts and (len(thoughts) > 1 or not THOUGHT_START.match(text)):
        raise UnreadableError("the end of its thinking cannot be told from a quotation")
    return THOUGHT_START.split(rest, maxsplit=1)[0].strip()


def _among_prose(text: str, keys: Sequence[str], labels: Sequence[str]) -> dict[str, Any]:
    objects, prose = _objects(text)
    answers = [found for found in objects if any(name in found for name in keys)]
    if _has_key(" ".join(prose), keys):
        raise UnreadableError("its JSON is malformed")
    if not answers:
        raise UnreadableError(f'it has no JSON object with "{keys[0]}"')
    if any(answer.get(name) != answers[0].get(name) for answer in answers for name in keys):
        raise UnreadableError("it gives answers that disagree")
    given = str(answers[-1].get(keys[0])).strip().casefold()
    # Single letters, as in "output A", are words of any sentence.
    rivals = (label for label in labels if len(label) > 1 and label.casefold() != given)
    if any(re.search(rf"\b{re.escape(label)}\b", prose[-1]) for label in rivals):
        raise UnreadableError("it goes on to name another verdict")
    return answers[-1]


def _objects(text: str) -> tuple[list[dict[str, Any]], list[str]]:
    """The outermost JSON objects in a text, and the pieces of it around them."""
    objects, prose = [], []
    taken = position = 0
    for _ in range(_MAX_STARTS):
        start = _OBJECT_START.search(text, position)
        if start is None:
            break
        try:
            found, position = _decoder.raw_decode(text, start.start())
        except (ValueError, RecursionError):
            position = start.end()
        else:
            objects.append(found)
            prose.append(text[taken : start.start()])
            taken = position
    return objects, [*prose, text[taken:]]
