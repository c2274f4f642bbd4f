"""Reads a run's record: the folder that holds everything about it."""

from array import array
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import accumulate, islice
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from assay.core.arguments import resuming
from assay.core.attachments import with_attachments
from assay.core.cases import Case
from assay.core.errors import RecordError
from assay.core.experiments import RECORD_FORMAT, Experiment
from assay.core.roster import Roster
from assay.core.tally import Tally
from assay.core.trials import Trial
from assay.stores.record_files import offer_files

RUN_FILE = "run.json"
CASES_FILE = "cases.jsonl"
JOURNAL_FILE = "trials.jsonl"

_READ_BUFFER = 1 << 15
"""The default is one block of the disk, which takes a system call every few rows."""

_Row = TypeVar("_Row")


class _Versioned(msgspec.Struct):
    format: int


class TrialLine(msgspec.Struct, gc=False, kw_only=True):
    """Which trial a journal's line is an attempt at. Subclass it to decode more of the line."""

    case: str
    repeat: int
    extra: bool = False


class Record:
    """A view of a record as it was when first read. It streams, so any size fits in memory."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @cached_property
    def experiment(self) -> Experiment:
        path = self.folder / RUN_FILE
        try:
            data = path.read_bytes()
            found = msgspec.json.decode(data, type=_Versioned).format
            if found <= RECORD_FORMAT:
                return msgspec.json.decode(data, type=Experiment)
        except OSError as error:
            raise RecordError(f"{self.folder} is not a run record: {error}") from error
        except ValueError as error:
            raise RecordError(f"{path} is damaged ({error}). Run the eval again.") from error
        raise RecordError(
            f"{path} has format {found}, and this version of Assay reads up to "
            f"{RECORD_FORMAT}. Upgrade Assay."
        )

    def require_ended(self) -> Experiment:
        """The run, for a use that needs it to have ended."""
        if (run := self.experiment).status == "running":
            raise RecordError(
                f"Run {run.run_id} has not ended. Wait for it, or finish it with {resuming()}."
            )
        return run

    @cached_property
    def _has_files(self) -> bool:
        """Asking also lets the references in its cases and trials be read."""
        return offer_files(self.folder)

    def cases(self) -> Iterator[Case]:
        """The selected cases, as they were when the run started."""
        cases = self._rows(CASES_FILE, Case)
        return map(_with_attachments, cases) if self._has_files else cases

    @contextmanager
    def case_reader(self) -> Iterator[Callable[[int], Case]]:
        """A function that gives the case at a position. It is quickest in order."""
        decode = msgspec.json.Decoder(Case).decode
        with (self.folder / CASES_FILE).open("rb", _READ_BUFFER) as file:
            following = 0
            offsets = array("Q")

            def read(position: int) -> Case:
                nonlocal following
                if position != following:
                    if not offsets:
                        file.seek(0)
                        offsets.extend(accumulate(map(len, file), initial=0))
                    file.seek(offsets[position])
                following = position + 1
                return decode(file.readline())

            yield (lambda at: _with_attachments(read(at))) if self._has_files else read

    def attempts(self) -> Iterator[Trial]:
        """Every line of the journal, also those that a retry has replaced."""
        _ = self._has_files
        return self._rows(JOURNAL_FILE, Trial)

    def trials(self, *, extra: bool = False) -> Iterator[Trial]:
        """The last attempt of each planned trial, in the order they finished.

        With `extra`, the trials beyond the plan instead.
        """
        if self.experiment.status != "running" and not self.experiment.retries:
            return (trial for trial in self.attempts() if trial.extra == extra)
        return self._trials_at(sorted(self._last_offsets(extra)))

    def ordered_trials(self) -> Iterator[Trial]:
        """The last attempt of each planned trial, by case and then repeat."""
        return self._trials_at(self._last_offsets(extra=False))

    def _last_offsets(self, extra: bool) -> Iterable[int]:
        """Where each trial's last attempt starts in the journal, in the tally's order."""
        tally, decode = self.tally, msgspec.json.Decoder(TrialLine).decode
        columns, positions = tally.extra if extra else tally, self.roster.positions
        offsets, offset = array("q", [-1]) * len(columns.statuses), 0
        with (self.folder / JOURNAL_FILE).open("rb") as journal:
            # A live journal may have grown since it was tallied.
            tallied = tally.completed + len(tally.extra.statuses) + tally.retries
            for line in islice(journal, tallied):
                if (trial := decode(line)).extra == extra:
                    offsets[columns.row(positions[trial.case], trial.repeat)] = offset
                offset += len(line)
        return (offset for offset in offsets if offset >= 0)

    def _trials_at(self, offsets: Iterable[int]) -> Iterator[Trial]:
        decode = msgspec.json.Decoder(Trial).decode
        with (self.folder / JOURNAL_FILE).open("rb") as journal:
            for offset in offsets:
                journal.seek(offset)
                yield decode(journal.readline())

    @cached_property
    def roster(self) -> Roster:
        run = self.experiment
        roster = Roster(run.cluster, run.rules.must_pass_tag, run.measures)
        for case in self.cases():
            roster.add(case)
        return roster

    @cached_property
    def tally(self) -> Tally:
        """The run's numbers. A record that holds less than its summary says is refused."""
        tally, summary = self.count(), self.experiment.summary
        if summary is not None and self.experiment.status == "finished":
            if tally.planned != summary.planned:
                raise self._damaged(CASES_FILE, "cases are missing")
            if tally.completed < summary.trials:
                raise self._damaged(JOURNAL_FILE, "trials are missing")
        return tally

    def count(self, visit: Callable[[int, Trial], None] | None = None) -> Tally:
        """Tally what the journal holds, showing each line and its case's position to `visit`."""
        experiment, positions = self.experiment, self.roster.positions
        tally = Tally(self.roster, experiment.repeats, experiment.fingerprint.evaluators)
        for number, trial in enumerate(self.attempts(), 1):
            position = positions.get(trial.case)
            if (
                position is None
                or trial.repeat < 0
                or trial.extra != (trial.repeat >= tally.repeats)
                or (trial.checks and trial.checks.keys() != tally.checks.keys())
            ):
                raise self._damaged(JOURNAL_FILE, f"line {number} is not a trial of this run")
            tally.add(position, trial)
            if visit is not None:
                visit(position, trial)
        return tally

    def _rows(self, name: str, kind: type[_Row]) -> Iterator[_Row]:
        decode: Any = msgspec.json.Decoder(kind).decode
        try:
            with (self.folder / name).open("rb", _READ_BUFFER) as lines:
                for number, line in enumerate(lines, 1):
                    # A last line without its newline was cut off by a crash, and never counted.
                    if line[-1:] != b"\n":
                        return
                    try:
                        yield decode(line)
                    except ValueError as error:
                        raise self._damaged(name, f"line {number}: {error}") from error
        except OSError as error:
            raise self._damaged(name, str(error)) from error

    def _damaged(self, name: str, problem: str) -> RecordError:
        return RecordError(
            f"{self.folder / name} is damaged ({problem}). Restore it or run the eval again."
        )


def _with_attachments(case: Case) -> Case:
    input, expected = with_attachments((case.input, case.expected))
    return msgspec.structs.replace(case, input=input, expected=expected)
