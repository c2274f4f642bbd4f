"""The service's datasets: browsing them, and adding, editing and archiving their cases."""

from typing import Any

from starlette.responses import Response

from assay.core.errors import UsageError
from assay.core.jsonform import preview
from assay.server.pages.drafts import Draft, drafts_in, drafts_of, edited, marks_of
from assay.server.pages.org_datasets import StoredCase
from assay.server.pages.page_request import PageRequest, one_of, see_other
from assay.server.problems import ProblemError

_DATASETS_ON_A_PAGE = 50
_LONGEST_DESCRIPTION = 2000
_DONE = {
    "add": "Added.",
    "save": "Saved.",
    "accept": "Accepted.",
    "dismiss": "Dismissed. It stays archived, so that it is not proposed again.",
    "archive": "Archived.",
    "restore": "Restored.",
}


def every_dataset(page_request: PageRequest, refusal: str | None = None) -> Response:
    datasets = page_request.datasets
    page = datasets.page(_DATASETS_ON_A_PAGE, page_request.cursor)
    return page_request.page(
        "datasets.html",
        400 if refusal else 200,
        datasets=[(entry, *datasets.counts(entry.body["name"])) for entry in page],
        next_cursor=page.next_cursor,
        refusal=refusal,
        typed=page_request.form,
    )


def create(page_request: PageRequest) -> Response:
    name, description = (page_request.form.get(key, "").strip() for key in ("name", "description"))
    datasets = page_request.datasets
    try:
        if len(description) > _LONGEST_DESCRIPTION:
            raise UsageError(f"A description here has at most {_LONGEST_DESCRIPTION:,} characters.")
        datasets.create(name, description)
    except UsageError as error:
        return every_dataset(page_request, str(error))
    return see_other(page_request.links.dataset(name))


def one_dataset(page_request: PageRequest) -> Response:
    datasets, name = page_request.datasets, page_request.query.get("name", "")
    entry, filters = datasets.get(name), page_request.filters("q", "state")
    if "state" in filters:
        one_of(filters, "state", "active", "proposed", "archived")
    found = datasets.search(name, filters.get("q", ""), filters.get("state"), page_request.cursor)
    return page_request.page(
        "dataset.html",
        name=name,
        description=entry.body.get("description"),
        counts=datasets.counts(name),
        filters=filters,
        found=found,
        cursor=page_request.cursor,
        done=_done(page_request, name),
    )


def show_case(page_request: PageRequest) -> Response:
    """Without an id, the form for a new one."""
    name, case = _named_case(page_request)
    done = _done(page_request, name)
    row = case.row if case else {}
    drafts = drafts_of(row, None if "expected" in row else page_request.datasets.an_expected(name))
    return _case_page(page_request, name, case, drafts, ("pass", done) if done else None)


def save_case(page_request: PageRequest) -> Response:
    (name, case), form = _named_case(page_request), page_request.form
    action = "add" if case is None else one_of(form, "action", *_DONE)
    drafts = drafts_in(form, case.row if case else {})
    try:
        if case is None:
            given = {"id": id} if (id := form.get("id", "").strip()) else {}
            id = page_request.datasets.add(name, edited(given, drafts))
        else:
            id = case.id
            _require_seen(case, form.get("seen"))
            page_request.datasets.change(name, case, edited(_after(action, case), drafts))
    except (UsageError, ProblemError) as error:
        return _case_page(page_request, name, case, drafts, ("fail", f"Nothing was saved. {error}"))
    if "from_list" in form:
        view = page_request.filters("q", "state", "cursor")
        return see_other(page_request.links.dataset(name, **view, done=action))
    return see_other(page_request.links.dataset_case(name, id, done=action))


def _done(page_request: PageRequest, name: str) -> str | None:
    done = _DONE.get(action := page_request.query.get("done", ""))
    if done is None or action == "dismiss":
        return done
    return f"{done} `assay dataset pull {name}` brings the change into a project."


def _after(action: str, case: StoredCase) -> dict[str, Any]:
    if action in ("accept", "restore"):
        return case.with_status("active")
    return case.with_status("archived") if action in ("dismiss", "archive") else case.row


def _require_seen(case: StoredCase, version: str | None) -> None:
    if version != case.version:
        expected = preview(case.row["expected"], 200) if "expected" in case.row else "nothing"
        raise UsageError(
            f"The case changed while you were looking at it. It is now {case.state}, has the input "
            f"{preview(case.row['input'], 200)} and expects {expected}. Save again to keep the "
            "boxes that you changed."
        )


def _named_case(page_request: PageRequest) -> tuple[str, StoredCase | None]:
    name, id = page_request.query.get("name", ""), page_request.query.get("id")
    page_request.datasets.get(name)
    return name, None if id is None else page_request.datasets.case(name, id)


def _case_page(
    page_request: PageRequest,
    name: str,
    case: StoredCase | None,
    drafts: dict[str, Draft],
    outcome: tuple[str, str] | None,
) -> Response:
    return page_request.page(
        "dataset_case.html",
        400 if outcome and outcome[0] == "fail" else 200,
        name=name,
        case=case,
        drafts=drafts,
        untouched=marks_of(drafts_of(case.row)) if case else "",
        outcome=outcome,
        typed=page_request.form,
    )
