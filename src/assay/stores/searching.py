"""What a search of a run's items reads, and the ways in which what was typed may be stored."""

import re
from typing import Any

from msgspec import UNSET

from assay.core.cases import Case
from assay.core.jsonform import encode, valid_text
from assay.core.trials import Trial

_QUOTE = re.compile(r'(?<!\\)"')
_BETWEEN_STRINGS = re.compile(r"(?:[\s\[\]{}:,\d.e+-]|true|false|null)*")
_SPACED_MARK = re.compile(r"(?:(?<!\s)\s+)?([\[\]{}:,])\s*")


def searched_text(*values: Any) -> str:
    """Text as it is, and any other value as compact JSON, in one letter case."""
    texts = (v if type(v) is str else "" if v is UNSET else encode(v).decode() for v in values)
    return "\n".join(texts).casefold()


def item_text(case: Case, trial: Trial) -> str:
    reasons = [verdict.reason for verdict in trial.checks.values() if verdict.reason]
    if trial.error:
        reasons.append(trial.error)
    return searched_text(case.id, case.input, case.expected, trial.whole_output, *reasons)


def search_forms(search: str) -> list[str]:
    """The texts to look for. The first is without the spaces that a page puts into JSON.

    Inside an object, a text's quotes and newlines are escaped.
    """
    text = valid_text(search).strip().casefold()
    compact = '"'.join(
        _SPACED_MARK.sub(r"\1", part) if _BETWEEN_STRINGS.fullmatch(part) else part
        for part in _QUOTE.split(text)
    )
    return list(dict.fromkeys([compact, text, encode(text)[1:-1].decode()]))
