"""One case of a dataset."""

from collections.abc import Iterable
from hashlib import blake2b
from operator import add
from typing import Any

from msgspec import UNSET, Struct, field

from assay.core.attachments import KEY, MARK, with_attachments
from assay.core.jsonform import canonical, digest
from assay.core.lazy import late_pattern

_new_hash = blake2b(digest_size=8).copy
_BATCH = 4096
_HASHED_ID = late_pattern(r"\b[0-9a-f]{16}\b")


class Case(Struct, frozen=True, omit_defaults=True, gc=False):
    """`expected` is `msgspec.UNSET` when the case has none, which is not the same as null."""

    id: str
    input: Any
    case_hash: str
    expected: Any = UNSET
    tags: tuple[str, ...] = ()
    split: str | None = None
    cluster: str | None = None
    trajectory: dict[str, Any] | None = None
    note: str | None = None
    status: str = "active"
    origin: dict[str, Any] | None = field(default=None, name="from")
    extra: dict[str, Any] | None = None
    """The row's other keys."""
    masked: bool = False
    """Whether this is a record's copy, in which a secret was masked. Its hash is the original's."""
    checks: list[Any] | None = None
    """The case's own, as they are written in a dataset."""

    def row(self) -> dict[str, Any]:
        """The case as a line of a dataset, which is what evaluators get as `row`."""
        row = {"id": self.id, "input": self.input}
        if self.expected is not UNSET:
            row["expected"] = self.expected
        optional = {
            "checks": self.checks,
            "tags": list(self.tags) or None,
            "split": self.split,
            "cluster": self.cluster,
            "trajectory": self.trajectory,
            "note": self.note,
            "status": None if self.status == "active" else self.status,
            "from": self.origin,
        }
        row.update((key, value) for key, value in optional.items() if value is not None)
        return row | self.extra if self.extra else row


def case_content(input: Any, expected: Any = UNSET, trajectory: Any = None) -> bytes:
    """What decides a case's result, so that editing a tag or a note keeps it paired."""
    return canonical((input, trajectory) if expected is UNSET else (input, trajectory, expected))


def content_hash(content: bytes, checks: Any = None) -> str:
    hashed = _new_hash()
    hashed.update(content)
    return f"{hashed.hexdigest()}+{digest(checks)}" if checks else hashed.hexdigest()


def case_hash(input: Any, expected: Any = UNSET, trajectory: Any = None, checks: Any = None) -> str:
    """An attachment counts by its content, and not by its name."""
    if MARK in (content := case_content(input, expected, trajectory)):
        input, expected = with_attachments((input, expected), lambda file: {KEY: file.sha256})
        content = case_content(input, expected, trajectory)
    return content_hash(content, checks)


def label_hash(case: Case) -> str:
    """A hash of what the case expects, whatever its input."""
    return case_hash(None, case.expected, case.trajectory)


def without_checks(case_hash: str) -> str:
    """Where this much of the hash is unchanged, a recorded output can be scored again."""
    return case_hash.partition("+")[0]


def has_hashed_id(id: str) -> bool:
    """A case without an id is named by its input, so an edit gives it another."""
    return _HASHED_ID.search(id) is not None


def dataset_version(ids: Iterable[str], hashes: Iterable[str]) -> str:
    """Covers a selection of cases, in whatever order they come."""
    version, entries = _new_hash(), sorted(map(add, hashes, ids))
    for start in range(0, len(entries), _BATCH):
        version.update(b"\xff".join(map(str.encode, entries[start : start + _BATCH])) + b"\xff")
    return version.hexdigest()
