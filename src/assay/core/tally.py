"""The few numbers per trial that stay in memory: all that summaries and the gate read."""

import math
from array import array
from collections.abc import Iterable
from sys import intern
from typing import Any, TypeVar

from assay.core.measures import MAX_NAMED_SCORES
from assay.core.roster import Roster
from assay.core.spans import GAP, LLM, PROGRAM, UNREAD, Usage, first_model_token_ms, unmetered
from assay.core.spending import Spending
from assay.core.trials import PASSED, UNTIMED, Trial, Verdict

NOT_RUN, PASS, FAIL, ERROR, SKIP = range(5)
_CODES = {"pass": PASS, "fail": FAIL, "error": ERROR, "skip": SKIP}
_IMPLIED_SCORES = (None, 1.0, 0.0, None, None)
"""By status, the score of a check that only passes or fails."""

SCORE = "score"
"""The name of a check's own score, beside any named ones."""

REPLAYED = "replayed"
"""Among the amounts, the share of a trial's model calls that were replayed, where any was."""

_STRAY = (
    "a model was called outside any trial, or in another process. Wait for background work before "
    "returning, and give shared workers the caller's contextvars.copy_context()."
)
_UNMETERED = (
    "is marked as a model's, and holds no call that Assay could see. Call the model through "
    "llm(), or instrument its client with OpenTelemetry."
)

Estimates = dict[str, "array[float]"]
"""By metric, an amount for some of the trials that have no measured one. The rest are NaN."""

_Rows = TypeVar("_Rows", bound=Any)


class Columns:
    """Results, with a row for each trial.

    Where the target gave no output, every check has the trial's status, so that the trial stays
    in every denominator. Scores, labels and amounts get a column once some trial has one.
    """

    def __init__(self, checks: Iterable[str], rows: int) -> None:
        self.statuses = bytearray(rows)
        self.checks = {name: bytearray(rows) for name in checks}
        self.durations_ms = array("f", [math.nan]) * rows
        """NaN where the trial has not run or its target gave no output."""
        self.scores: dict[str, dict[str, array[float]]] = {}
        """By check, and then by name. NaN where a trial gave none, or only passed or failed."""
        self.labels: dict[str, list[str | None]] = {}
        """By check, the class that each trial predicted."""
        self.amounts: dict[str, array[float]] = {}
        """By metric. NaN where a trial left no trace, and infinite where the amount is unknown."""
        self.replayed_ms: Estimates = {}
        """The time that each planned trial with replayed calls would have taken live."""
        self.fruitless: Estimates = {}
        """What each used before it errored, unless an outage was the cause."""
        self.outages: set[int] = set()
        """The rows of those whose target met one."""
        self.throttled_ms = 0
        self.streams_output = self._has_turns = False
        self.has_parts = False
        """Whether any verdict is made of several."""
        self.called_models = False
        self.missed_calls: str | None = None
        """Why some trial may have made model calls that its trace lacks."""
        self.had_stray_calls = False
        self.programs: set[str] = set()
        """Those that traced trials started."""

    @property
    def outcomes(self) -> dict[str, bytearray]:
        """Every column of status codes. "pass" is the trial's own."""
        return {"pass": self.statuses, **self.checks}

    @property
    def has_steps(self) -> bool:
        """Whether any trial has a trace, or turns."""
        return self._has_turns or "tokens" in self.amounts

    def _blank(self) -> "array[float]":
        return array("d", [math.nan]) * len(self.statuses)

    def _note_scores(self, check: str, row: int, verdict: Verdict) -> None:
        if (columns := self.scores.get(check)) is None:
            columns = self.scores[check] = {SCORE: self._blank()}
        if verdict.scores:
            for name in verdict.scores:
                if name not in columns and len(columns) <= MAX_NAMED_SCORES:
                    columns[name] = self._blank()
        if len(columns) > 1:
            for name, column in columns.items():
                column[row] = (verdict.scores or {}).get(name, math.nan)
        counts = verdict.score is not None and verdict.status in ("pass", "fail")
        columns[SCORE][row] = verdict.score or 0.0 if counts else math.nan

    def _note_label(self, check: str, row: int, label: str) -> None:
        if check not in self.labels:
            self.labels[check] = [None] * len(self.statuses)
        self.labels[check][row] = intern(str(label))

    def _note(
        self, kind: "dict[str, array[float]]", metric: str, row: int, value: float | None
    ) -> None:
        """`kind` holds columns by metric, and gains this one's with its first value."""
        if value is not None:
            if metric not in kind:
                kind[metric] = self._blank()
            kind[metric][row] = value

    def _note_first_token(self, row: int, wait_ms: float | None) -> None:
        self._note(self.amounts, "first_token_ms", row, wait_ms)

    def _note_fruitless(self, row: int, trial: Trial) -> None:
        self._note(self.fruitless, "latency_ms", row, trial.duration_ms)
        if trial.usage is not None:
            self._note(self.fruitless, "cost_usd", row, trial.usage.priced_usd)
            self._note(self.fruitless, "tokens", row, trial.usage.tokens)

    def _note_replayed(self, row: int, trial: Trial) -> None:
        parts = [trial.usage, *(verdict.usage for verdict in trial.checks.values())]
        if trial.dialogue is not None:
            parts.append(trial.dialogue.user_usage)
        used = sum(filter(None, parts), Usage())
        self._note(self.amounts, REPLAYED, row, used.replayed / used.calls)

    def _note_usage(self, row: int, trial: Trial) -> None:
        if "tokens" not in self.amounts:
            self.amounts |= {"cost_usd": self._blank(), "tokens": self._blank()}
        cost, tokens = 0.0, 0.0
        if (usage := trial.usage) is not None:
            self.called_models = True
            cost = math.inf if usage.unpriced else usage.priced_usd
            tokens = math.inf if usage.lost or usage.unreported else usage.tokens or math.inf
        self.had_stray_calls |= trial.stray_calls
        missed, is_marked = _STRAY if trial.stray_calls else None, False
        for span in trial.spans:
            if span.usage is not None:
                tokens = math.inf if span.lacks_tokens else tokens
                self.throttled_ms += span.throttled_ms
            elif span.op_type == GAP:
                missed = f"a trace is incomplete: {span.error}"
            elif span.op_type == LLM:
                is_marked = True
            elif span.op_type == UNREAD and usage is None:
                cost = tokens = math.nan
            elif span.op_type == PROGRAM:
                self.programs.add(span.op_name)
        if is_marked and not missed and (steps := unmetered(trial.spans)):
            missed = f"the step {steps[0].op_name!r} {_UNMETERED}"
        if missed:
            self.missed_calls, cost, tokens = missed, math.inf, math.inf
        self.amounts["cost_usd"][row], self.amounts["tokens"][row] = cost, tokens


class ExtraTrials(Columns):
    """Trials beyond the plan, of which each case may have any number."""

    def __init__(self, checks: Iterable[str]) -> None:
        super().__init__(checks, 0)
        self.positions = array("q")
        self.repeats = array("q")
        """Each row's case, and its repeat."""
        self._rows: dict[int, dict[int, int]] = {}

    def row(self, position: int, repeat: int) -> int:
        """The trial's row, which is added if it is new."""
        rows = self._rows.setdefault(position, {})
        if repeat not in rows:
            rows[repeat] = len(self.positions)
            self.positions.append(position)
            self.repeats.append(repeat)
            scores = (column for named in self.scores.values() for column in named.values())
            for numbers in (self.durations_ms, *scores, *self.amounts.values()):
                numbers.append(math.nan)
            for labels in self.labels.values():
                labels.append(None)
            for column in self.outcomes.values():
                column.append(NOT_RUN)
        return rows[repeat]

    def statuses_of(self, position: int) -> dict[int, int]:
        """A case's statuses, by repeat."""
        return {repeat: self.statuses[row] for repeat, row in self._rows.get(position, {}).items()}


class Tally(Columns):
    """A run's results. Its own columns hold the planned trials, `repeats` for each case."""

    def __init__(self, roster: Roster, repeats: int, checks: Iterable[str]) -> None:
        self.roster = roster
        self.repeats = repeats
        self.planned = len(roster) * repeats
        super().__init__(checks, self.planned)
        self.extra = ExtraTrials(self.checks)
        for name, declared in roster.measures.checks.items():
            if declared.scale is not None and name in self.checks:
                for columns in (self, self.extra):
                    columns.scores[name] = {SCORE: columns._blank()}
        self.retries = 0
        self.spending = Spending()

    @property
    def completed(self) -> int:
        """How many of the planned trials have a result."""
        return self.planned - self.statuses.count(NOT_RUN)

    def row(self, position: _Rows, repeat: _Rows) -> _Rows:
        """Where a planned trial is in each column. It also takes NumPy arrays."""
        row: _Rows = position * self.repeats + repeat
        return row

    def rows(self, position: int) -> slice:
        """Where a case's planned trials are in each column."""
        return slice(position * self.repeats, (position + 1) * self.repeats)

    def case_at(self, row: _Rows) -> _Rows:
        """The position of a row's case. It also takes a NumPy array of rows."""
        position: _Rows = row // self.repeats
        return position

    def statuses_of(self, position: int) -> bytearray:
        """The statuses of a case's planned trials, by repeat."""
        return self.statuses[self.rows(position)]

    def add(self, position: int, trial: Trial) -> None:
        """Count a trial, in place of any earlier attempt. Money spent on both stays counted."""
        columns: Columns = self
        if trial.extra:
            columns, row = self.extra, self.extra.row(position, trial.repeat)
        else:
            row = position * self.repeats + trial.repeat
        rejudged = False
        if columns.statuses[row]:
            self.retries += 1
            # Such a line repeats the output and the settled verdicts, which were paid for once.
            rejudged = not math.isnan(columns.durations_ms[row])
            self.spending.note_retry(trial)
            columns.outages.discard(row)
            for used in columns.fruitless.values():
                used[row] = math.nan
        status = columns.statuses[row] = _CODES[trial.status]
        if trial.usage is not None and not rejudged:
            self.spending.add_system(trial, trial.usage)
        if trial.dialogue is not None and not rejudged:
            self.spending.add_user(trial.dialogue)
            columns._has_turns = True
        if not trial.checks:
            for column in columns.checks.values():
                column[row] = status
            if trial.infrastructure:
                columns.outages.add(row)
            elif not trial.extra:
                self._note_fruitless(row, trial)
            return
        columns.durations_ms[row] = trial.duration_ms
        if trial.spans or trial.usage is not None or trial.stray_calls:
            columns._note_usage(row, trial)
            if trial.usage is not None and trial.usage.replayed:
                columns.durations_ms[row] = UNTIMED
                if not trial.extra:
                    self._note(self.replayed_ms, "latency_ms", row, trial.duration_ms)
                    self._note(self.replayed_ms, "first_token_ms", row, trial.live_first_token_ms)
                columns._note_replayed(row, trial)
            else:
                columns._note_first_token(row, first_model_token_ms(trial.spans, trial.start))
        if trial.first_token_ms is not None and not (trial.usage and trial.usage.replayed):
            columns._note_first_token(row, trial.first_token_ms)
            columns.streams_output = True
        checks, scored = columns.checks, columns.scores
        for name, verdict in trial.checks.items():
            column = checks[name]
            if verdict is PASSED and not scored:
                column[row] = PASS
                continue
            if verdict.judged and (not rejudged or column[row] == ERROR):
                self.spending.add_judgement(name, verdict)
                if verdict.usage is not None and verdict.usage.replayed:
                    columns._note_replayed(row, trial)
            code = column[row] = _CODES[verdict.status]
            if verdict.parts:
                columns.has_parts = True
            if (
                name in scored
                or verdict.scores
                or verdict.score not in (_IMPLIED_SCORES[code], None)
            ):
                columns._note_scores(name, row, verdict)
            if verdict.label is not None and not verdict.judged:
                columns._note_label(name, row, verdict.label)
