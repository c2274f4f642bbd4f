"""A case's values as a form holds them."""

import json
from collections.abc import Mapping
from typing import Any

from msgspec import UNSET, Struct

from assay.core.errors import UsageError
from assay.core.jsonform import decode, digest, nests_too_deeply
from assay.core.redaction import mask_secrets
from assay.reports.html.values import conversation
from assay.reports.text import visible
from assay.server.pages.page_request import one_of

MAX_EDITED = 100_000


class Draft(Struct, frozen=True):
    """One value in a text box. It is shown unaltered, so that it comes back as it was."""

    text: str
    form: str
    """One of text, json and none."""

    @classmethod
    def of(cls, value: Any, like: Any = None) -> "Draft":
        """With no value, it is ready for one of the type of `like`."""
        if value is UNSET:
            is_text = like is None or isinstance(like, str) or conversation(like)
            return cls("", "text" if is_text else "json")
        value = mask_secrets(value)
        # A form would change hidden characters and carriage returns; JSON's escapes keep them.
        if isinstance(value, str) and visible(value) == value:
            return cls(value, "text")
        text = json.dumps(value, indent=2, ensure_ascii=False)
        return cls(text if visible(text) == text else json.dumps(value, indent=2), "json")

    @classmethod
    def typed(cls, text: str, form: str) -> "Draft":
        return cls(text.replace("\r\n", "\n"), form)

    @property
    def fits(self) -> bool:
        return len(self.text) <= MAX_EDITED

    def value(self) -> Any:
        if self.form == "text":
            return self.text
        if nests_too_deeply(self.text.encode()):
            raise UsageError("That JSON nests too deeply.")
        try:
            return decode(self.text)
        except ValueError as error:
            raise UsageError(f"That is not valid JSON ({error}). Fix it, or choose Text.") from None


def drafts_of(row: Mapping[str, Any], output: Any = None) -> dict[str, Draft]:
    tags = row.get("tags") or ()
    return {
        "input": Draft.of(row.get("input", UNSET)),
        "expected": Draft.of(row.get("expected", UNSET), like=output),
        "tags": Draft(visible(tags if isinstance(tags, str) else ", ".join(tags)), "text"),
        "note": Draft(visible(row.get("note") or ""), "text"),
    }


def drafts_in(
    form: Mapping[str, str], row: Mapping[str, Any], output: Any = None
) -> dict[str, Draft]:
    """What was typed, and the row's own where the form has no such box."""
    drafts = drafts_of(row, output)
    for name in drafts.keys() & form.keys():
        kind = one_of({"form": form.get(f"{name}_form", "text")}, "form", "text", "json")
        typed = Draft.typed(form[name], kind)
        # A box that was left alone follows what someone else has saved in the meantime.
        if _mark(name, typed) not in form.get("untouched", "").split():
            drafts[name] = typed
    return drafts


def marks_of(drafts: Mapping[str, Draft]) -> str:
    """For the form's field `untouched`."""
    return " ".join(_mark(name, draft) for name, draft in drafts.items())


def _mark(name: str, draft: Draft) -> str:
    return digest([name, draft.text, draft.form])


def edited(row: Mapping[str, Any], drafts: Mapping[str, Draft]) -> dict[str, Any]:
    """A box that was left alone changes nothing, and one that was emptied removes its field."""
    changed = dict(row)
    for name, before in drafts_of(row).items():
        if drafts[name] != before and drafts[name].text.strip():
            changed[name] = drafts[name].value()
        elif drafts[name] != before:
            changed.pop(name, None)
    if "input" not in changed:
        raise UsageError("A case needs an input.")
    return changed
