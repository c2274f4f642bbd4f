"""One judgement, whoever made it, and how well a judge agrees with people."""

import re
import sys
import time
from hashlib import blake2b
from typing import Any, Literal, get_args
from zlib import crc32

from msgspec import Struct, field
from msgspec.structs import force_setattr

from assay.core import trials
from assay.core.errors import UsageError
from assay.core.jsonform import canonical
from assay.core.lazy import late_pattern

ScoreSource = Literal["code", "judge", "human", "api"]
ScoreTarget = Literal["item", "trace", "op", "session", "pair"]
DataType = Literal["numeric", "boolean", "categorical"]

LAST_TIMESTAMP = 253402300799
"""The end of the year 9999. A larger time was almost surely given in milliseconds."""

_SOURCES, _TARGETS, _DATA_TYPES = map(get_args, (ScoreSource, ScoreTarget, DataType))
_NUMBER = (float, int)
_TRIAL_TRACE = late_pattern(r"([^/]+)/(.*)#([0-9]{1,9})", re.DOTALL)


class Score(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """A judgement of an item, a trace, a step, a session or a pair of runs.

    `target` and `data_type` are worked out when left out. A trial can be named by `run_id`,
    `case` and `repeat` or by its `trace_id`; the other form is filled in.
    """

    name: str
    value: float | None = None
    """A number; 1 or 0 for a boolean score."""
    label: str | None = None
    """The category of a categorical score."""
    passed: bool | None = None
    data_type: DataType | None = None
    source: ScoreSource = "code"
    target: ScoreTarget | None = None
    trace_id: str | None = None
    run_id: str | None = None
    case: str | None = None
    """The case, or dataset item, by its id."""
    repeat: int = 0
    op_id: str | None = None
    session_id: str | None = None
    other_run_id: str | None = None
    """The run that `run_id` was compared with, in a pair."""
    evaluator_version: str | None = None
    judge_trace_id: str | None = None
    author: str | None = None
    rule: str | None = None
    """The online rule that made the score. Only such scores expire."""
    comment: str | None = None
    run_name: str | None = None
    dataset: str | None = None
    metadata: dict[str, Any] | None = None
    timestamp: float = field(default_factory=time.time)
    """Seconds since the epoch. Of one score's revisions, reads give the latest."""
    id: str | None = None
    """Takes the place of the derived `score_id`."""

    @classmethod
    def human(cls, name: str, value: bool | float | str, **fields: Any) -> "Score":
        """A person's label: `Score.human("polite", True, run_id=run.run_id, case="c1")`."""
        if isinstance(value, str):
            return cls(name=name, label=value, source="human", **fields)
        return cls(name=name, value=value, source="human", **fields)

    @property
    def score_id(self) -> str:
        """Derived from who judged what, so that judging it again is a revision."""
        if self.id is not None:
            return self.id
        subject = self.trace_id or (self.run_id, self.run_name, self.dataset, self.case)
        # A person's label stands for the trial whichever way it was named or judged.
        how = None if self.source == "human" else (self.target, self.evaluator_version)
        who = (self.name, self.source, self.author, self.rule, how)
        what = (subject, self.op_id, self.session_id, self.other_run_id)
        # One run's ids share a prefix, which keeps its writes together in an index.
        run = crc32((self.trace_id or "").partition("/")[0].encode(errors="replace"))
        return f"{run:08x}{blake2b(canonical((who, what)), digest_size=12).hexdigest()}"

    def __post_init__(self) -> None:
        self._settle_subject()
        self._settle_value()
        if not self.name or not isinstance(self.name, str):
            raise UsageError(f"A score needs a name, not {self.name!r}.")
        if self.source not in _SOURCES:
            raise self._refusal(f"has source {self.source!r}. Use one of {_SOURCES}")
        if not (isinstance(self.timestamp, _NUMBER) and 0 <= self.timestamp <= LAST_TIMESTAMP):
            raise self._refusal(f"has timestamp {self.timestamp!r}. Give seconds since the epoch")

    def _settle_subject(self) -> None:
        if self.target is None:
            force_setattr(self, "target", self._likely_target())
        elif self.target not in _TARGETS:
            raise self._refusal(f"has target {self.target!r}. Use one of {_TARGETS}")
        if self.trace_id is None:
            if self.run_id is not None and self.case is not None:
                name = trials.trace_id(self.run_id, self.case, self.repeat)
                force_setattr(self, "trace_id", name)
            elif not (self.id or self.session_id or self.run_id or self.run_name or self.case):
                raise self._refusal(
                    "judges nothing. Give run_id and case, a trace_id, a session_id or an id"
                )
        elif self.case is None and (trial := _TRIAL_TRACE.fullmatch(self.trace_id)):
            force_setattr(self, "run_id", self.run_id or trial[1])
            force_setattr(self, "case", trial[2])
            force_setattr(self, "repeat", int(trial[3]))

    def _likely_target(self) -> ScoreTarget:
        if self.other_run_id is not None:
            return "pair"
        if self.op_id is not None:
            return "op"
        if self.case is not None:
            return "item"
        return "session" if self.session_id is not None and self.trace_id is None else "trace"

    def _settle_value(self) -> None:
        value = self.passed if self.value is None and self.label is None else self.value
        if self.data_type is None:
            kind = "boolean" if isinstance(value, bool) else "numeric"
            force_setattr(self, "data_type", kind if self.label is None else "categorical")
        elif self.data_type not in _DATA_TYPES:
            raise self._refusal(f"has data_type {self.data_type!r}. Use one of {_DATA_TYPES}")
        if self.data_type == "categorical" and self.label is None:
            raise self._refusal("is categorical, so it needs a label")
        if value is None and self.data_type == "categorical":
            return
        if not isinstance(value, _NUMBER) or not abs(value) <= sys.float_info.max:
            raise self._refusal(f"has value {value!r}. Give a finite number, a bool or a label")
        force_setattr(self, "value", float(value))
        if self.data_type == "boolean":
            if value not in (0, 1):
                raise self._refusal(f"is boolean, so its value is 0 or 1, not {value!r}")
            if self.passed is None:
                force_setattr(self, "passed", bool(value))

    def _refusal(self, problem: str) -> UsageError:
        return UsageError(f"The score {self.name!r} {problem}.")


MIN_KAPPA = 0.6
MIN_LABELS = 30
"""A judge is validated by that agreement, on this many labelled outputs."""


class Alignment(Struct, frozen=True, kw_only=True):
    """How one version of a judge agreed with people's labels. "Positive" is a judge's PASS."""

    judge: str
    version: str
    kappa: float | None
    """None where it is undefined, as when both sides always gave the same answer."""
    kappa_lo: float | None = None
    kappa_hi: float | None = None
    true_positives: int
    false_positives: int
    false_negatives: int
    true_negatives: int
    validated: bool
    timestamp: float = field(default_factory=time.time)

    @property
    def labels(self) -> int:
        agreed = self.true_positives + self.true_negatives
        return agreed + self.false_positives + self.false_negatives
