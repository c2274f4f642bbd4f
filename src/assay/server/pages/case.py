"""One case of one run: its page, its judges' traces, and edits to it in the dataset."""

import json
from functools import partial
from typing import Any

from msgspec import UNSET, Struct
from starlette.responses import Response

from assay.core.errors import UsageError
from assay.core.jsonform import decode, nests_too_deeply
from assay.core.redaction import redact
from assay.reports.html.values import whole_text
from assay.reports.text import visible
from assay.server.pages.visit import Visit, one_of, see_other
from assay.stores import Item
from assay.workflows.browsing.cases import census_of, find_item
from assay.workflows.browsing.results import NotFoundError, OpenRun

_MAX_EDITED = 100_000
_DONE = {
    "save": "Saved. The next run uses the new expected value.",
    "archive": "Archived.",
    "restore": "Restored. The next run includes it.",
}


class Draft(Struct, frozen=True):
    """An expected value as the form holds it."""

    text: str
    form: str
    """One of text, json and none."""

    @classmethod
    def of(cls, expected: Any) -> "Draft":
        if expected is UNSET:
            return cls("", "text")
        # A form would change hidden characters and carriage returns; JSON's escapes keep them.
        if isinstance(expected, str) and visible(expected) == expected:
            return cls(expected, "text")
        text = json.dumps(expected, indent=2, ensure_ascii=False)
        return cls(text if visible(text) == text else json.dumps(expected, indent=2), "json")

    def value(self) -> Any:
        """None stands for no expected value, as in `Dataset.update`."""
        if self.form == "none":
            return None
        if self.form == "text":
            return self.text
        if nests_too_deeply(self.text.encode()):
            raise UsageError("That JSON nests too deeply.")
        try:
            value = decode(self.text)
        except ValueError as error:
            raise UsageError(f"That is not valid JSON ({error}). Fix it, or choose Text.") from None
        if value is None:
            raise UsageError(
                "To expect null, edit the dataset itself. Or choose No expected value."
            )
        return value


def show(visit: Visit) -> Response:
    done = _DONE.get(visit.query.get("done", ""))
    return _case_page(visit, visit.run(), ("pass", done) if done else None)


def edit(visit: Visit) -> Response:
    opened = visit.run()
    run, item = opened.experiment, _item(visit, opened)
    action = one_of(visit.form, "action", *_DONE)
    standing = visit.results.standing(run, item.case.id)
    draft = None
    try:
        changes: dict[str, Any] = {"status": "archived" if action == "archive" else None}
        if action == "save":
            text = visit.form.get("expected", "").replace("\r\n", "\n")
            draft = Draft(text, one_of(visit.form, "form", "text", "json", "none"))
            if visit.form.get("seen") != standing.case_hash:
                now = whole_text(standing.expected)[:200] or "nothing"
                raise UsageError(
                    f"The case changed while you were editing, and now expects: {now}. "
                    "Save again to replace that."
                )
            changes = {"expected": draft.value()}
        visit.results.edit_case(run, item.case.id, changes)
    except UsageError as error:
        return _case_page(
            visit, opened, ("fail", f"Nothing was saved. {redact(str(error))}"), draft
        )
    return see_other(
        f"{visit.links.case(run.run_id, item.case.id, item.trial.repeat, action)}#edit"
    )


def _case_page(
    visit: Visit, opened: OpenRun, outcome: tuple[str, str] | None, draft: Draft | None = None
) -> Response:
    run, item = opened.experiment, _item(visit, opened)
    standing, locked = None, "Editing a case needs a key that can write."
    try:
        if visit.viewer.can_write:
            standing = visit.results.standing(run, item.case.id)
            draft = draft or Draft.of(standing.expected)
    except UsageError as error:
        locked = redact(str(error))
    trial = (run.run_id, item.case.id, item.trial.repeat)
    return visit.page(
        "case.html",
        400 if outcome and outcome[0] == "fail" else 200,
        run=run,
        case=item.case,
        trial=item.trial,
        statuses=census_of(opened).statuses_of(item.case.id) if run.repeats > 1 else [],
        standing=standing,
        locked=locked,
        draft=draft if draft and len(draft.text) <= _MAX_EDITED else None,
        outcome=outcome,
        here=visit.links.case(*trial),
        whole=partial(visit.links.download, *trial),
        judge_link=partial(visit.links.judge_trace, *trial),
    )


def judge_trace(visit: Visit) -> Response:
    opened = visit.run()
    item, judge = _item(visit, opened), visit.query.get("name", "")
    verdict = item.trial.checks.get(judge)
    if verdict is None or not verdict.spans:
        raise NotFoundError(f"No judge named {judge[:200]!r} left a trace on this case.")
    back = visit.links.case(item.run_id, item.case.id, item.trial.repeat)
    context = {"case": item.case, "judge": judge, "verdict": verdict, "back": back}
    return visit.page("judge_trace.html", run=opened.experiment, **context)


def download(visit: Visit) -> Response:
    """As a file, since a browser struggles to lay out megabytes of text."""
    item = _item(visit, visit.run())
    parts = {
        "input": item.case.input,
        "expected": item.case.expected,
        "output": item.trial.output,
        "trial": item,
    }
    part = one_of(visit.query, "part", *parts)
    name = f"{part}.{'txt' if isinstance(parts[part], str) else 'json'}"
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    return Response(whole_text(parts[part]), headers=headers, media_type="text/plain")


def _item(visit: Visit, run: OpenRun) -> Item:
    return find_item(run, visit.query.get("id", ""), visit.number("repeat", 0))
