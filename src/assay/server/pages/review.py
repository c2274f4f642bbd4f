"""Labelling a judge's cases, one key each."""

from functools import partial
from typing import Any

from starlette.responses import Response

from assay.core.trials import Verdict
from assay.server.pages.visit import Visit, one_of, see_other
from assay.workflows.agreement import MIN_KAPPA, MIN_LABELS, MIN_PER_CLASS
from assay.workflows.browsing.cases import find_item
from assay.workflows.browsing.reviewing import give_label, open_desk
from assay.workflows.labels import MIN_SAMPLE, TrialKey

_NEEDS = {"labels": MIN_LABELS, "each": MIN_PER_CLASS, "kappa": MIN_KAPPA, "sample": MIN_SAMPLE}


def show(visit: Visit) -> Response:
    opened = visit.run()
    run = opened.experiment
    judge = visit.query.get("judge") or next(iter(run.judges), None)
    if judge is None:
        return visit.page("review.html", run=run, judge=None, desk=None)
    chosen = _trial(visit) if "id" in visit.query else None
    desk = open_desk(visit.results, opened, judge, visit.viewer.name, chosen)
    item = find_item(opened, *desk.trial) if desk.trial else None
    return visit.page(
        "review.html",
        run=run,
        judge=judge,
        desk=desk,
        item=item,
        rubric=visit.results.rubric(run, judge),
        asked=_first_prompt(item.trial.checks[judge]) if item else None,
        whole=partial(visit.links.download, run.run_id, *desk.trial) if desk.trial else None,
        needs=_NEEDS,
        unpublished=opened.copied is not None,
    )


def label(visit: Visit) -> Response:
    opened, judge = visit.run(), visit.query.get("judge", "")
    passed = one_of(visit.form, "label", "pass", "fail") == "pass"
    give_label(visit.results, opened, judge, _trial(visit), passed, visit.viewer.name)
    return see_other(visit.links.review(opened.experiment.run_id, judge))


def _trial(visit: Visit) -> TrialKey:
    return visit.query.get("id", ""), visit.number("repeat", 0)


def _first_prompt(verdict: Verdict) -> Any:
    """Only the first, since a later one may quote the judge's answer."""
    calls = (span for span in verdict.spans if span.usage is not None)
    first = min(calls, key=lambda span: span.start, default=None)
    return first.inputs if first else None
