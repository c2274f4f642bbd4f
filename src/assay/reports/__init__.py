"""Turns a run's record into something to read: on a terminal, in a pull request, or by a tool."""

from typing import TYPE_CHECKING

from assay.core.lazy import lazy_exports

if TYPE_CHECKING:
    from assay.reports.formats import FORMATS, parse_formats, write_report, write_reports
    from assay.reports.report import Report
    from assay.reports.terminal import terminal_report

__all__ = [
    "FORMATS",
    "Report",
    "parse_formats",
    "terminal_report",
    "write_report",
    "write_reports",
]

__getattr__ = lazy_exports(
    __name__,
    {
        "FORMATS": "assay.reports.formats",
        "Report": "assay.reports.report",
        "parse_formats": "assay.reports.formats",
        "terminal_report": "assay.reports.terminal",
        "write_report": "assay.reports.formats",
        "write_reports": "assay.reports.formats",
    },
)
