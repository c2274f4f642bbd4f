"""Opens files as text. Every kind of line ending is read as a newline."""

import codecs
import json
import re
from math import inf
from pathlib import Path
from typing import TextIO

NOT_TEXT = (
    "it has bytes that are not text in the file's encoding. Save the file as UTF-8, "
    'or pass its encoding to Dataset, such as encoding="cp1252".'
)
FENCED = "Remove the Markdown fence (```) from around the cases."
_UTF8 = re.compile(rb"[\xc2\xc3][\x80-\xbf]|\xe2\x80[\x80-\xbf]")


def unicode_encoding(path: Path) -> str:
    with path.open("rb") as file:
        return json.detect_encoding(file.read(4))


def unicode_text(path: Path, encoding: str | None) -> TextIO:
    """JSON or YAML. Stray bytes come through as surrogates, to be refused with their line."""
    return _open(path, encoding or unicode_encoding(path), "surrogateescape")


def spreadsheet_text(path: Path, encoding: str | None) -> TextIO:
    """CSV, in one of the encodings that spreadsheets write. A free guess garbles accents."""
    return _open(path, encoding or _spreadsheet_encoding(path), "strict")


def _spreadsheet_encoding(path: Path) -> str:
    from charset_normalizer import from_path

    candidates = ["utf_8", "utf_16", "cp1252"]
    # Ranking by tidiness alone takes Unicode that is rich in symbols for Windows-1252.
    matches = from_path(path, cp_isolation=candidates, threshold=inf, preemptive_behaviour=False)
    for match in sorted(matches, key=lambda match: match.encoding == "cp1252"):
        if match.encoding != "cp1252" or (match.chaos < 0.2 and not _UTF8.search(match.raw)):
            return match.encoding
    raise UnicodeError("it is not wholly UTF-8, UTF-16 or Windows-1252")


def _open(path: Path, encoding: str, errors: str) -> TextIO:
    is_utf8 = codecs.lookup(encoding).name == "utf-8"
    return path.open(encoding="utf-8-sig" if is_utf8 else encoding, errors=errors)
