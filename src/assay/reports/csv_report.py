"""`trials.csv`: a row for each trial, whose cells stay text in a spreadsheet."""

import csv
import re
from codecs import BOM_UTF8, getwriter
from typing import Any, BinaryIO

from assay.core.jsonform import as_text
from assay.reports.notebook import flat_rows
from assay.reports.report import Report
from assay.reports.text import clip

MAX_CELL = 30_000
_FORMULA = re.compile(r"""[\s"]*[=+\-@\uff1d\uff0b\uff0d\uff20]""")


def spreadsheet_cell(text: str) -> str:
    """The text, after an apostrophe if a spreadsheet would take it for a formula."""
    text = clip(text.replace("\0", ""), MAX_CELL)
    return f"'{text}" if _FORMULA.match(text) else text


def write_csv(report: Report, out: BinaryIO) -> None:
    out.write(BOM_UTF8)  # It tells Excel the encoding.
    table = csv.writer(getwriter("utf-8")(out, "backslashreplace"))
    for number, row in enumerate(flat_rows(report.record)):
        if not number:
            table.writerow(map(spreadsheet_cell, row))
        table.writerow(map(_cell, row.values()))


def _cell(value: Any) -> str:
    if value is None:
        return ""
    return str(value) if type(value) in (int, float) else spreadsheet_cell(as_text(value))
