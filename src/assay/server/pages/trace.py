"""One trace: its page, a person's label on it, and making a case of it."""

from functools import partial
from typing import Any

from starlette.responses import Response

from assay.core.errors import UsageError
from assay.core.scores import Score
from assay.server.pages.drafts import drafts_in, edited
from assay.server.pages.page_request import PageRequest, as_file, one_of, see_other
from assay.server.problems import ProblemError
from assay.stores import ScoreFilter, Trace
from assay.stores.arrivals import is_from_application
from assay.workflows.browsing.results import NotFoundError
from assay.workflows.datasets.from_trace import served_in

_MOST_SCORES = 200
_DATASETS_OFFERED = 100
_LONGEST_NAME, _LONGEST_COMMENT = 256, 4000


def show(page_request: PageRequest) -> Response:
    return _trace_page(page_request, _trace(page_request), {})


def label(page_request: PageRequest) -> Response:
    trace, form = _live_trace(page_request), page_request.form
    passed = one_of(form, "label", "pass", "fail") == "pass"
    name, comment = form.get("name", "").strip(), form.get("comment", "").strip()
    try:
        if not 0 < len(name) <= _LONGEST_NAME or len(comment) > _LONGEST_COMMENT:
            raise UsageError(
                f"A label needs a name of up to {_LONGEST_NAME} characters, and its reason has "
                f"at most {_LONGEST_COMMENT:,}."
            )
        author = page_request.viewer.name
        page_request.results.put_label(
            Score.human(
                name, passed, trace_id=trace.trace_id, author=author, comment=comment or None
            )
        )
    except UsageError as error:
        return _trace_page(page_request, trace, {"label": f"Nothing was saved. {error}"})
    return see_other(f"{page_request.links.trace(trace.trace_id)}#scores")


def make_case(page_request: PageRequest) -> Response:
    datasets, trace = page_request.datasets, _live_trace(page_request)
    name, row = page_request.form.get("dataset", "").strip(), _given(trace)
    drafts = drafts_in(page_request.form, row)
    try:
        id = datasets.add_trace(name, trace, edited(row, drafts))
    except (UsageError, ProblemError) as error:
        return _trace_page(page_request, trace, {"case": f"Nothing was saved. {error}"})
    return see_other(page_request.links.dataset_case(name, id, done="add"))


def download(page_request: PageRequest) -> Response:
    trace = _trace(page_request)
    served = served_in(trace)
    return as_file(page_request, {"input": served.input, "output": served.output, "trace": trace})


def _trace(page_request: PageRequest) -> Trace:
    id = page_request.query.get("id", "")
    if (trace := page_request.results.trace_store().get_trace(id)) is None:
        raise NotFoundError(f"There is no trace {id[:200]!r}.")
    return trace


def _live_trace(page_request: PageRequest) -> Trace:
    if not is_from_application(trace := _trace(page_request)):
        raise UsageError("Only an application's own trace can be labelled or made a case here.")
    return trace


def _given(trace: Trace) -> dict[str, Any]:
    given = served_in(trace).input
    return {} if given is None else {"input": given}


def _trace_page(page_request: PageRequest, trace: Trace, refusals: dict[str, str]) -> Response:
    store, datasets = page_request.results.trace_store(), page_request.viewer.datasets
    scores = store.scores(ScoreFilter(trace_id=trace.trace_id), limit=_MOST_SCORES)
    names = [state.failures_to for state in store.monitors() if state.failures_to]
    names += [each.body["name"] for each in datasets.page(_DATASETS_OFFERED)] if datasets else []
    return page_request.page(
        "trace.html",
        400 if refusals else 200,
        trace=trace,
        served=served_in(trace),
        is_live=is_from_application(trace),
        scores=sorted(scores, key=lambda each: (each.passed is not False, each.name, each.source)),
        has_more_scores=scores.next_cursor is not None,
        datasets=list(dict.fromkeys(names)),
        drafts=drafts_in(page_request.form, _given(trace), served_in(trace).output),
        typed=page_request.form,
        refusals=refusals,
        whole=partial(page_request.links.trace_download, trace.trace_id),
    )
