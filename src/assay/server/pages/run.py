"""One run's results, and its cases as a spreadsheet."""

import csv
import io
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any, cast

from msgspec import UNSET
from starlette.responses import Response, StreamingResponse

from assay.core.experiments import Experiment
from assay.core.jsonform import as_text
from assay.core.measures import TAGS, slice_prefix
from assay.core.trials import CheckStatus
from assay.reports.csv_report import spreadsheet_cell
from assay.reports.html.values import has_output
from assay.reports.report import Result, resume_command
from assay.reports.trial_scores import named_score, named_scores
from assay.server.pages.page_request import PageRequest, one_of
from assay.stores import Item, ItemFilter
from assay.workflows.browsing.cases import RunOverview, case_page, overview_of
from assay.workflows.browsing.narrowing import narrowed, within_slice
from assay.workflows.browsing.results import Results
from assay.workflows.catalog.run import Run

_FILTERS = ("q", "status", "check", "tag", "slice", "flaky")
_CHOOSING = {"tag": "tagged {}", "slice": "in {}", "q": "that match “{}”"}
"""The filters that the metrics follow. The others choose trials by their result."""
_MOST_TAGS = 200
_RUNS_LOOKED_AT = 1000
_CHUNK = 1 << 16


def results(page_request: PageRequest) -> Response:
    opened, filters = page_request.run(), _filters(page_request)
    run, overview = page_request.results.with_current_judges(opened), overview_of(opened)
    cursor, after = page_request.query.get("cursor"), page_request.query.get("after")
    part = page_request.number("chunk", 0)
    page = case_page(opened, overview, _parts(opened, filters), cursor, after, part)
    following = None
    if page.part is not None:
        last = page.rows[-1].case.id if page.rows and run.repeats > 1 else None
        following = page_request.links.run(
            run.run_id, **filters, cursor=page.cursor, after=last, chunk=page.part or None
        )
    result = Result(run) if run.summary and run.status != "running" else None
    chosen = {name: filters[name] for name in _CHOOSING if name in filters}
    subset = narrowed(opened, *map(chosen.get, _CHOOSING)) if result and chosen else None

    def trials_link(metric: str, status: str) -> str:
        check = None if metric == "pass" else metric
        kept = chosen if subset else {}
        return f"{page_request.links.run(run.run_id, **kept, status=status, check=check)}#cases"

    return page_request.page(
        "run.html",
        run=run,
        result=result,
        narrowed=subset and Result(subset),
        narrowed_by=" and ".join(_CHOOSING[name].format(value) for name, value in chosen.items()),
        slices=_slices(run),
        slice_link=lambda name: page_request.links.slice(run.run_id, name),
        moved_link=lambda row: page_request.links.slice(run.run_id, row.slice),
        mark=page_request.results.mark(run),
        progress=(len(overview.statuses), overview.cases * run.repeats),
        current=_current_instead(page_request.results, run),
        resume=resume_command(run) if run.is_resumable else None,
        filters=filters,
        checks=[(name, name) for name in run.fingerprint.evaluators],
        tags=_tags(overview),
        page=page,
        paged=cursor is not None or part > 0,
        next=following,
        trials_link=trials_link,
    )


def _current_instead(results: Results, run: Experiment) -> Experiment | None:
    """For a kind of run that does not stand for its eval, the one that does."""
    if not (run.is_selection or run.only_supplies_numbers or run.rescored_from):
        return None
    current = results.current(run.eval, islice(results.runs(run.eval), _RUNS_LOOKED_AT))
    return current if current and current.run_id != run.run_id else None


def _filters(page_request: PageRequest) -> dict[str, str]:
    """As the boxes will show them. Only a check can skip, so without one that status goes."""
    filters = page_request.filters(*_FILTERS)
    if search := filters.pop("q", "").strip():
        filters = {"q": search} | filters
    if filters.get("status") == "skip" and "check" not in filters:
        del filters["status"]
    return filters


def _parts(run: Run, filters: dict[str, str]) -> tuple[ItemFilter, ...]:
    return within_slice(run, _where(run.run_id, filters), filters.get("slice"))


def _where(run_id: str, filters: dict[str, str]) -> ItemFilter:
    status = (
        one_of(filters, "status", "pass", "fail", "error", "skip") if "status" in filters else None
    )
    return ItemFilter(
        run_id=run_id,
        status=cast(CheckStatus | None, status),
        check=filters.get("check"),
        tag=filters.get("tag"),
        flaky=one_of(filters, "flaky", "yes", "no") == "yes" if "flaky" in filters else None,
        search=filters.get("q"),
    )


def _tags(overview: RunOverview) -> list[tuple[str, str]]:
    names = {tag for tag, _ in overview.tags.most_common(_MOST_TAGS)}
    return [(tag, f"{tag} ({overview.tags[tag]:,})") for tag in sorted(names)]


def _slices(run: Experiment) -> list[tuple[str, str]]:
    """Those of fields, since tags have a list of their own."""
    sizes = {
        name: x.cases for name, x in run.slices.items() if not name.startswith(slice_prefix(TAGS))
    }
    return [(name, f"{name} ({cases:,})") for name, cases in sizes.items()]


def export(page_request: PageRequest) -> Response:
    run = page_request.run()
    checks = list(run.experiment.fingerprint.evaluators)
    header = ["case", "repeat", "status", "tags", "input", "expected", "output", "error"]
    header += ["duration_ms", "cost_usd"]
    header += [f"{check} {part}" for check in checks for part in ("status", "score", "reason")]
    named = list(named_scores(run.experiment).values())
    header += ["tokens", *(f"{check} scores.{part}" for check, part in named)]
    parts = _parts(run, _filters(page_request))
    items = (item for where in parts for item in run.item_source.stream(where, page_size=200))
    chunks = _csv(chain([header], (_cells(item, checks, named) for item in items)))
    # Read now, so that a store that is down gives an error page and not an empty file.
    first = next(chunks)
    headers = {"Content-Disposition": 'attachment; filename="cases.csv"'}
    return StreamingResponse(chain([first], chunks), headers=headers, media_type="text/csv")


def _cells(item: Item, checks: list[str], named: list[tuple[str, str]]) -> list[Any]:
    case, trial = item.case, item.trial
    values = (case.input, case.expected, trial.whole_output if has_output(trial) else UNSET)
    cells = [case.id, trial.repeat, trial.status, ", ".join(case.tags)]
    cells += [None if value is UNSET else _as_cell(value) for value in values]
    cells += [trial.error, round(trial.duration_ms, 3), trial.usage and trial.usage.cost_usd]
    for verdict in map(trial.checks.get, checks):
        cells += [None] * 3 if verdict is None else [verdict.status, verdict.score, verdict.reason]
    cells.append(trial.usage and (trial.usage.tokens or None))
    return cells + [named_score(trial, check, part) for check, part in named]


def _as_cell(value: Any) -> Any:
    """A number stays one, so that a negative one needs no apostrophe."""
    return value if type(value) in (int, float) else as_text(value)


def _csv(rows: Iterator[list[Any]]) -> Iterator[str]:
    buffer = io.StringIO()
    buffer.write("\ufeff")  # Tells Excel that it is UTF-8.
    table = csv.writer(buffer)
    for row in rows:
        table.writerow([spreadsheet_cell(cell) if isinstance(cell, str) else cell for cell in row])
        if buffer.tell() > _CHUNK:
            yield buffer.getvalue()
            buffer.seek(0)
            buffer.truncate()
    yield buffer.getvalue()
