"""Tells a model's answer from the thinking that some servers leave in front of it."""

import re

from assay.core.lazy import late_pattern

THOUGHT_START = late_pattern(
    r"<(?:think|thinking|thought|reasoning)>|\[THINK\]|<\|channel\|>analysis", re.IGNORECASE
)
THOUGHT_END = late_pattern(
    r"</(?:think|thinking|thought|reasoning)>|\[/THINK\]|<\|channel\|>final<\|message\|>",
    re.IGNORECASE,
)
_SPACE = late_pattern(r"\s*")
# A chat template may hold the opening tag. After a space or a quote, the tag is only mentioned.
_LONE_END = late_pattern(r"""(?<![ `'"])</think>""")


def without_thinking(text: str) -> str:
    """What follows the leading thinking. Thinking that never ends leaves no answer."""
    if "<" not in text and "[" not in text:
        return text
    position = 0
    while THOUGHT_START.match(text, _after_space(text, position)):
        end = THOUGHT_END.search(text, position)
        if end is None:
            return ""
        position = end.end()
    if not position:
        end = _LONE_END.search(text)
        if end is None or THOUGHT_START.search(text, 0, end.start()):
            return text
        position = end.end()
    return text[position:].lstrip()


def _after_space(text: str, position: int) -> int:
    space = _SPACE.match(text, position)
    return space.end() if space else position
