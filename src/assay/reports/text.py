"""Escapes that keep users' text as text, wherever a report is shown."""

import re

from assay.core.lazy import late_pattern
from assay.core.redaction import mask_secrets

# Control characters, line separators, invisible and bidirectional marks, and what XML bans.
_HIDDEN = (
    r"\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ud800-\udfff"
    r"\ufeff\ufffe\uffff"
)
_UNSEEN = late_pattern(f"[{_HIDDEN}]")
# A CI runner obeys `##[command]` and its kin anywhere in a line of the log.
_UNSAFE = late_pattern(rf"[\t\n{_HIDDEN}]|#(?=#\w*\[)")
_BACKTICKS = late_pattern(r"`+")
_QUOTED_OR_WORD = late_pattern(r"`([^`]+)`[.,;:]?(?!\S)|\S+")
# Words and figures that no forge turns into markup, a link, a mention or a reference.
_ORDINARY = late_pattern(
    r"(?!\W*(?:www\.|gh-\d))[(\"']*[+\-<$]?(?<!<(?=\D))\$?[^\W_]+(?:[.,'/^_\-][^\W_]+)*"
    r"%?[)\"'.,;:?…]*|[=<…·]",
    re.IGNORECASE,
)


def printable(text: str) -> str:
    """One line that cannot move a cursor, reorder its neighbours or command a CI runner."""
    text = _UNSAFE.sub(_escape, mask_secrets(text))
    # A runner also obeys a line that starts with `::`, however far it is indented.
    return text.replace(":", r"\x3a", 1) if text.lstrip().startswith("::") else text


def visible(text: str) -> str:
    """Text for a page: it keeps its lines and tabs, and shows what else is hidden as escapes."""
    return _UNSEEN.sub(_escape, mask_secrets(text))


def _escape(match: re.Match[str]) -> str:
    return r"\x23" if match[0] == "#" else match[0].encode("unicode_escape").decode()


def clip(text: str, limit: int) -> str:
    """At most `limit` characters. The middle goes, since an answer tends to be at the end."""
    text = mask_secrets(text)  # A record may be older than the knowledge that a value is secret.
    if len(text) <= limit:
        return text
    tail = (limit - 1) // 3
    return f"{text[: limit - 1 - tail]}…{text[len(text) - tail :]}"


def markdown_code(text: str) -> str:
    """A code span. Inside one, GitHub and GitLab leave markup, mentions and references alone."""
    text = printable(text) or " "
    fence = "`" * (max(map(len, _BACKTICKS.findall(text)), default=0) + 1)
    pad = " " if text.strip(" `") != text and text.strip(" ") else ""
    return f"{fence}{pad}{text}{pad}{fence}"


def markdown_text(text: str) -> str:
    """Prose, with every word that could be more than a word put in a code span.

    A backslash would not do: forges look for `@name` and `#12` after rendering the Markdown.
    """
    return _QUOTED_OR_WORD.sub(_markdown_word, printable(text).strip())


def _markdown_word(match: re.Match[str]) -> str:
    if match[1]:
        return markdown_code(match[1]) + match[0].rpartition("`")[2]
    if _ORDINARY.fullmatch(match[0]):
        return match[0].replace("$", r"\$").replace("<", "&lt;")
    return markdown_code(match[0])


def xml_text(text: str) -> str:
    """One line for an XML element or a double-quoted attribute."""
    text = printable(text).replace("&", "&amp;")
    return text.replace("<", "&lt;").replace(">", "&gt;").replace('"', "&quot;")
