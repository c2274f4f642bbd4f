"""Renders a template. Every value is escaped, and shows its hidden characters."""

import re
import time
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from assay.core.version import __version__
from assay.reports import (
    case_histories,
    case_sections,
    changes,
    comparison_section,
    confusion,
    differences,
    headline,
    metric_sections,
    outline,
    run_marks,
    slice_sections,
    wording,
)
from assay.reports.html import charts, diffs, gallery, transcripts, values, waterfall
from assay.reports.html.timelines import Timeline
from assay.reports.text import clip, visible

STATIC = Path(__file__).with_name("static")
_STYLES = ("base.css", "parts.css", "drawings.css", "transcripts.css", "traces.css")
_COMMAND = re.compile(r"`([^`]+)`")
_MAX_SENTENCE = 2000


def render(template: str, /, **context: Any) -> str:
    return _environment().get_template(template).render(context)


@cache
def stylesheet() -> str:
    return "".join((STATIC / name).read_text(encoding="utf-8") for name in _STYLES)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_finalize,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals.update(
        say=wording,
        outline=outline,
        run_marks=run_marks,
        headline=headline,
        changes=changes,
        metric_sections=metric_sections,
        comparison_section=comparison_section,
        slice_sections=slice_sections,
        case_sections=case_sections,
        case_histories=case_histories,
        confusion=confusion,
        differences=differences,
        charts=charts,
        values=values,
        transcripts=transcripts,
        diffs=diffs,
        gallery=gallery,
        waterfall=waterfall,
        timeline=Timeline,
        version=__version__,
    )
    environment.filters.update(
        clip=clip, prose=prose, moment=_moment, number="{:,}".format, at="{:.2f}%".format
    )
    return environment


def _finalize(value: Any) -> Any:
    return visible(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def prose(sentence: str) -> Markup:
    """One of Assay's own sentences, whose commands are between backticks."""
    pieces = _COMMAND.split(visible(clip(sentence, _MAX_SENTENCE)))
    code = Markup("<code>{}</code>").format
    return Markup().join(code(text) if odd % 2 else text for odd, text in enumerate(pieces))


def _moment(seconds: float, form: str = "%d %b %Y, %H:%M UTC") -> str:
    try:
        return time.strftime(form, time.gmtime(seconds)).lstrip("0")
    except (OverflowError, OSError, ValueError):
        return "an unknown time"
