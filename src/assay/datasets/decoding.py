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
_SPREADSHEET_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
"""In order of trust: nearly any bytes can be read as the last."""
# What other encodings look like as Windows-1252. Each branch goes on from a byte above ASCII.
_GARBLED = re.compile(
    rb"""[\x80-\xff](?:
        (?<=[\xc2\xc3])[\x80-\xbf] | (?<=\xe2)\x80[\x80-\xbf]    # UTF-8
      | (?<=[\x82\x83\x86-\x8b\x98\xa4\xa6\xa8\xaf\xb8])[@-Z\x80-\xff]    # a rare sign, joined on
      | (?<=[\x82\x83\x88\x98\xa4\xa6\xa8\xaf\xb8])[a-z]
      | (?<=[a-z][\x82\x83\x88\x8a\x8e\x9f\xc0-\xd6\xd8-\xde])    # a capital after a small letter
      | (?<=[a-z][\xa1-\xa9\xb1\xb3\xb9\xbc-\xbf])[a-z]    # a sign inside a word
      | (?<=[\xdd\xfd]) | (?<=[a-z]\xfe)    # Turkish
      | (?<=[\xf8\xd8])[\xe1\xed] | (?<=[\xe8\xc8])[aeiouk\xe1\xed] | (?<=\xec)[a-z]    # Czech
      | (?<=[a-ln-z][\xb9\xb3]) | (?<=\xb3)[a-z] | (?<=[ij]\xea)(?!n)    # Polish
      | (?<=[\x9c\x8c])[cmwlpr\xe6]
      | (?<=\xf5)(?!e)    # Hungarian; in Portuguese an e follows
      | (?<=[\xa1-\xff])[\xa1-\xff]{3}    # a long run
      | (?<![A-Za-z\xc0-\xff].)(?<=[\x8a-\x90\xc0-\xd6\xd8-\xff])    # a word with no plain letter
        [\x8a-\x90\x9c\x9e\xa1-\xba\xbc-\xff]+(?![A-Za-z\x80-\xff])
    )""",
    re.VERBOSE | re.DOTALL,
)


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

    # With no threshold, since tidiness alone takes Unicode that is rich in symbols for the last.
    matches = from_path(
        path, cp_isolation=_SPREADSHEET_ENCODINGS, threshold=inf, preemptive_behaviour=False
    )
    if not matches:
        raise UnicodeError("it is not wholly UTF-8, UTF-16 or Windows-1252")
    match = min(matches, key=lambda match: _SPREADSHEET_ENCODINGS.index(match.encoding))
    if match.encoding == "cp1252" and (found := _GARBLED.search(match.raw)):
        line = len(match.raw[: found.end()].splitlines())
        text = match.raw[max(0, found.start() - 10) : found.end() + 10].decode("cp1252")
        raise UnicodeError(f"it is not UTF-8, and as Windows-1252 line {line} has {text!r}")
    return match.encoding


def _open(path: Path, encoding: str, errors: str) -> TextIO:
    is_utf8 = codecs.lookup(encoding).name == "utf-8"
    return path.open(encoding="utf-8-sig" if is_utf8 else encoding, errors=errors)
