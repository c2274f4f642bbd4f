"""One case of one run: its page, its judges' traces, and edits to it in the dataset."""

from functools import partial
from typing import Any

from msgspec import UNSET
from starlette.responses import Response

from assay.core.errors import ConfigError, StoreError, UsageError
from assay.core.redaction import redact
from assay.reports.html.values import whole_text
from assay.server.pages.drafts import Draft
from assay.server.pages.page_request import PageRequest, as_file, one_of, see_other
from assay.server.problems import ProblemError
from assay.workflows.browsing.cases import find_item, overview_of
from assay.workflows.browsing.results import NotFoundError
from assay.workflows.browsing.reviewing import labels_given
from assay.workflows.catalog.run import Run

_DONE = {"save": "Saved.", "archive": "Archived.", "restore": "Restored."}
_UNSAVED = "The expected value in the box is not saved yet."


def _expected(draft: Draft) -> Any:
    """None stands for no expected value, as in `Dataset.update`."""
    if draft.form == "none":
        return None
    if (value := draft.value()) is None:
        raise UsageError("To expect null, edit the dataset itself. Or choose No expected value.")
    return value


def show(page_request: PageRequest) -> Response:
    done = _DONE.get(page_request.query.get("done", ""))
    return _case_page(page_request, page_request.run(), ("pass", done) if done else None)


def edit(page_request: PageRequest) -> Response:
    opened, form = page_request.run(), page_request.form
    run, item = opened.experiment, find_item(opened, *page_request.trial())
    action, seen = one_of(form, "action", *_DONE), form.get("seen")
    draft = None
    if action == "save" or "expected" in form:
        draft = Draft.typed(form.get("expected", ""), one_of(form, "form", "text", "json", "none"))
    try:
        standing = page_request.results.current_case(run, item.case.id)
        stored = Draft.of(standing.expected, item.trial.whole_output)
        if action != "save":
            status = "archived" if action == "archive" else None
            page_request.results.edit_case(run, item.case.id, {"status": status})
        elif seen != standing.case_hash:
            seen, now = standing.case_hash, whole_text(standing.expected)[:200] or "nothing"
            raise UsageError(
                f"The case changed while you were editing, and now expects: {now}. "
                "Save again to replace that."
            )
        # A box that was left alone may hold a mask where the dataset has a secret.
        elif draft and (draft != stored or standing.expected is UNSET):
            page_request.results.edit_case(run, item.case.id, {"expected": _expected(draft)})
    except (UsageError, ProblemError) as error:
        refusal = "fail", f"Nothing was saved. {redact(str(error))}"
        return _case_page(page_request, opened, refusal, draft, seen)
    if action != "save" and draft not in (None, stored):
        warning = "inconclusive", f"{_DONE[action]} {_UNSAVED}"
        return _case_page(page_request, opened, warning, draft, seen)
    return see_other(
        f"{page_request.links.case(run.run_id, item.case.id, item.trial.repeat, action)}#edit"
    )


def _case_page(
    page_request: PageRequest,
    opened: Run,
    outcome: tuple[str, str] | None,
    draft: Draft | None = None,
    seen: str | None = None,
) -> Response:
    """`draft` is what was typed, and `seen` the hash of the case that it is to replace."""
    run, item = opened.experiment, find_item(opened, *page_request.trial())
    standing, locked = None, "Editing a case needs a key that can write."
    try:
        if page_request.viewer.can_write:
            standing = page_request.results.current_case(run, item.case.id)
            if draft is None:
                stored, seen = (
                    Draft.of(standing.expected, item.trial.whole_output),
                    standing.case_hash,
                )
                draft = stored if stored.fits else None
    except UsageError as error:
        locked = redact(str(error))
    try:
        labels = labels_given(page_request.results, opened, item)
    except (StoreError, ConfigError):
        labels = None
    trial = (run.run_id, item.case.id, item.trial.repeat)
    return page_request.page(
        "case.html",
        400 if outcome and outcome[0] == "fail" else 200,
        run=run,
        case=item.case,
        trial=item.trial,
        statuses=overview_of(opened).statuses_of(item.case.id) if run.repeats > 1 else [],
        labels=labels,
        standing=standing,
        locked=locked,
        draft=draft,
        seen=seen or "",
        outcome=outcome,
        needs_pull=page_request.viewer.datasets and run.origin not in ("service", "langfuse"),
        here=page_request.links.case(*trial),
        whole=partial(page_request.links.download, *trial),
        judge_link=partial(page_request.links.judge_trace, *trial),
    )


def judge_trace(page_request: PageRequest) -> Response:
    opened = page_request.run()
    item, judge = find_item(opened, *page_request.trial()), page_request.query.get("name", "")
    verdict = item.trial.checks.get(judge)
    if verdict is None or not verdict.spans:
        raise NotFoundError(f"No judge named {judge[:200]!r} left a trace on this case.")
    back = page_request.links.case(item.run_id, item.case.id, item.trial.repeat)
    context = {"case": item.case, "judge": judge, "verdict": verdict, "back": back}
    return page_request.page("judge_trace.html", run=opened.experiment, **context)


def download(page_request: PageRequest) -> Response:
    item = find_item(page_request.run(), *page_request.trial())
    parts = {
        "input": item.case.input,
        "expected": item.case.expected,
        "output": item.trial.whole_output,
        "trial": item,
    }
    return as_file(page_request, parts)
