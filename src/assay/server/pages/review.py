"""Labelling a judge's cases, one key each."""

from functools import partial

from starlette.responses import Response

from assay.core.scores import MIN_KAPPA, MIN_LABELS
from assay.server.pages.page_request import PageRequest, one_of, see_other
from assay.workflows.browsing.judged_material import material_of
from assay.workflows.browsing.reviewing import give_label, open_desk
from assay.workflows.labelling.agreement import MIN_PER_CLASS

_NEEDS = {"labels": MIN_LABELS, "each": MIN_PER_CLASS, "kappa": MIN_KAPPA}


def show(page_request: PageRequest) -> Response:
    opened = page_request.run()
    run = opened.experiment
    judge = page_request.query.get("judge") or next(iter(run.judges), None)
    if judge is None:
        return page_request.page("review.html", run=run, judge=None, desk=None)
    chosen = page_request.trial() if "id" in page_request.query else None
    desk = open_desk(page_request.results, opened, judge, page_request.viewer.name, chosen)
    return page_request.page(
        "review.html",
        run=run,
        judge=judge,
        desk=desk,
        item=desk.item,
        rubric=run.judges[judge].rubric or page_request.results.rubric(run, judge),
        material=desk.item and material_of(desk.item, judge),
        whole=partial(page_request.links.download, run.run_id, *desk.trial) if desk.trial else None,
        needs=_NEEDS,
        unpublished=not page_request.results.is_published(opened),
    )


def label(page_request: PageRequest) -> Response:
    opened, judge = page_request.run(), page_request.query.get("judge", "")
    passed = one_of(page_request.form, "label", "pass", "fail") == "pass"
    give_label(
        page_request.results, opened, judge, page_request.trial(), passed, page_request.viewer.name
    )
    return see_other(page_request.links.review(opened.experiment.run_id, judge))
