"""Marks the words that changed between two outputs, or the characters where no space parts them."""

import re
from typing import Any, Literal
from unicodedata import category

from msgspec import Struct
from rapidfuzz.distance import Indel, Postfix, Prefix

from assay.core.inline_data import with_file_names
from assay.reports.html.values import kind_of, whole_text

MAX_COMPARED = 4000
"""Characters of each side, from just before the first difference."""

_CONTEXT = 300
_UNSPACED = (
    r"\u0e00-\u109f\u1780-\u17ff\u2e80-\ua4cf\uf900-\ufaff\uff66-\uff9f\U00020000-\U0003ffff"
)
"""Thai to Burmese, Khmer, and the scripts of Chinese and Japanese."""
_TOKENS = re.compile(rf"[^\W{_UNSPACED}]+|\s+|.")
_LEAST_SHARED = 0.2
_LEAST_REWRITTEN = 100
_CHANCE_MATCH = 3
"""Between two changes, a match of so few bytes is a coincidence, and would only chop them up."""


class Piece(Struct, frozen=True, gc=False):
    text: str
    kind: Literal["same", "changed", "gap"] = "same"


class Diff(Struct, frozen=True):
    old: list[Piece]
    new: list[Piece]
    note: str | None = None


def diff(before: Any, after: Any) -> Diff:
    old, new = (whole_text(with_file_names(value)) for value in (before, after))
    if kind_of(before) != kind_of(after) and old == new:
        return Diff([Piece(old, "changed")], [Piece(new, "changed")], "Only the type changed.")
    start, shared_end = _unchanged_ends(old, new)
    one, other = (text[start : len(text) - shared_end][:MAX_COMPARED] for text in (old, new))
    left, right = _marked(one, other)
    note = "The output did not change." if old == new else None
    shared = sum(len(piece.text) for piece in left if piece.kind == "same")
    compared = min(len(one), len(other))
    if compared > _LEAST_REWRITTEN and shared < _LEAST_SHARED * compared:
        left, right = [Piece(one)], [Piece(other)]
        note = "Rewritten: the two share too little for the changes to be marked."
    elif max(len(old), len(new)) - start - shared_end > MAX_COMPARED:
        left, right = _without_ragged_end(left), _without_ragged_end(right)
    return Diff(_framed(left, start, len(old)), _framed(right, start, len(new)), note)


def _unchanged_ends(old: str, new: str) -> tuple[int, int]:
    """How much to leave out at the start and the end of long texts."""
    if old == new or max(len(old), len(new)) <= MAX_COMPARED:
        return 0, 0
    head = Prefix.similarity(old, new)
    tail = Postfix.similarity(old[head:], new[head:])
    return max(head - _CONTEXT, 0), max(tail - _CONTEXT, 0)


def _without_ragged_end(pieces: list[Piece]) -> list[Piece]:
    """Two texts are cut at different words, which would look like one more change."""
    is_ragged = len(pieces) > 1 and pieces[-1].kind == "changed"
    return pieces[:-1] if is_ragged and len(pieces[-2].text) > _CONTEXT else pieces


def _framed(pieces: list[Piece], before: int, size: int) -> list[Piece]:
    after = size - before - sum(len(piece.text) for piece in pieces)
    head = [Piece(f"{before:,} unchanged characters", "gap")] if before else []
    tail = [Piece(f"{after:,} more characters", "gap")] if after > 0 else []
    return [*head, *pieces, *tail]


def _tokens(text: str) -> list[str]:
    """An accent or a vowel sign stays with its letter, since it cannot be drawn alone."""
    tokens: list[str] = []
    for token in _TOKENS.findall(text):
        is_sign = tokens and category(token[0]).startswith("M")
        tokens.append(tokens.pop() + token if is_sign else token)
    return tokens


def _marked(old: str, new: str) -> tuple[list[Piece], list[Piece]]:
    old_tokens, new_tokens = _tokens(old), _tokens(new)
    left: list[Piece] = []
    right: list[Piece] = []
    steps = list(Indel.opcodes(old_tokens, new_tokens))
    for place, step in enumerate(steps):
        gone = "".join(old_tokens[step.src_start : step.src_end])
        come = "".join(new_tokens[step.dest_start : step.dest_end])
        inner = 0 < place < len(steps) - 1
        size = len(gone.strip().encode(errors="replace"))
        by_chance = inner and size <= _CHANCE_MATCH and "\n" not in gone
        same = step.tag == "equal" and not by_chance
        _extend(left, gone, same)
        _extend(right, come, same)
    return left, right


def _extend(pieces: list[Piece], text: str, same: bool) -> None:
    if not text:
        return
    piece = Piece(text, "same" if same else "changed")
    if pieces and pieces[-1].kind == piece.kind:
        piece = Piece(pieces.pop().text + text, piece.kind)
    pieces.append(piece)
