"""Writes a run's record so that a crash at any point loses nothing that was counted."""

import errno
import math
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from threading import Thread
from weakref import WeakSet

import msgspec

from assay.core.arguments import resuming
from assay.core.attachments import has_mark
from assay.core.cases import Case
from assay.core.credentials import MIN_SECRET_LENGTH, credentials_in_data, may_hold_credentials
from assay.core.errors import InfrastructureError, RecordError
from assay.core.experiments import Experiment
from assay.core.files import replace_file
from assay.core.inline_data import LARGE, may_hold_files
from assay.core.jsonform import decode, encode, encode_into, to_json
from assay.core.masks import MASK, Mask
from assay.core.recordings import unpack
from assay.core.redaction import (
    holds_secret,
    mask_secrets,
    never_mask,
    register_environment_secrets,
)
from assay.core.spans import LLM, Span
from assay.core.trials import Trial
from assay.stores.lines import drop_torn_line
from assay.stores.record import CASES_FILE, JOURNAL_FILE, RUN_FILE, Record
from assay.stores.record_files import AttachmentWriter, named_in, offer_files

_SYNC_EVERY_S = 2.0
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO)
_BUFFER = 1 << 16
"""A larger one would be mapped afresh each time, at a page fault for every 4 KiB."""
_encode_lines = msgspec.json.Encoder().encode_lines
_writers: "WeakSet[RecordWriter]" = WeakSet()


def _disown_journals() -> None:
    """A target's forked worker that outlives a crash must not keep the run from being resumed."""
    for writer in list(_writers):
        writer.unlock()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_disown_journals)


def new_run_id() -> str:
    """Ids sort by their start, to the millisecond."""
    now = time.time()
    stamp = time.strftime("%Y%m%d-%H%M%S", time.gmtime(now))
    return f"{stamp}-{int(now % 1 * 1000):03d}{os.urandom(3).hex()}"


class RecordWriter:
    """The one writer of a record. The lock on its journal ends with the process.

    A new record is drafted in a hidden folder and appears only with `open`, so a run that is
    refused leaves nothing behind.
    """

    def __init__(self, folder: Path, *, new: bool) -> None:
        self.final_folder = folder
        self.folder = folder.with_name(f".{folder.name}") if new else folder
        self._sync_due = time.monotonic() + _SYNC_EVERY_S
        self._syncing: Thread | None = None
        self._sync_failure: OSError | None = None
        self._has_trials = False
        self._attachments = AttachmentWriter(self.folder)
        self._unmasked: dict[str, Case] = {}
        """The cases that hold a secret, by id. The record has them masked; trials get these."""
        with self._writing():
            self.folder.mkdir(parents=True, exist_ok=not new)
            self._journal: int | None = self._lock_journal()
        _writers.add(self)

    def write_cases(self, cases: Iterable[Case], *, any_objects: bool = False) -> None:
        with self._writing(), (self.folder / CASES_FILE).open("wb") as file:
            lines = bytearray()
            for case in map(_as_json, cases) if any_objects else cases:
                encode_into(case, lines, -1)
                lines += b"\n"
                if len(lines) > _BUFFER:
                    file.write(self._stored_cases(bytes(lines)))
                    lines.clear()
            file.write(self._stored_cases(bytes(lines)))

    def _stored_cases(self, lines: bytes) -> bytes:
        """Stores their attachments, and masks their secrets."""
        for attachment in named_in(lines) if has_mark(lines) else ():
            if attachment.name:
                self._attachments.keep(attachment)
        if not holds_secret(lines):
            return lines
        cases = msgspec.json.Decoder(Case).decode_lines(lines)
        shown = list(map(case_without_secrets, cases))
        for case, masked in zip(cases, shown, strict=True):
            if masked is not case:
                self._unmasked[case.id] = case
        return _encode_lines(shown)

    def recall_cases(self, cases: Iterable[Case]) -> None:
        """On a resume, take from the dataset the cases that the record has masked."""
        masked = {case.id for case in Record(self.folder).cases() if case.masked}
        self._unmasked = {case.id: case for case in cases if case.id in masked}

    def unmasked(self, case: Case) -> Case:
        """One of the record's cases, as trials must get it."""
        return self._unmasked.get(case.id, case) if case.masked else case

    def unmasking(self, read: Callable[[int], Case]) -> Callable[[int], Case]:
        return (lambda position: self.unmasked(read(position))) if self._unmasked else read

    def open(self, experiment: Experiment) -> None:
        """Make the record visible, and ready for trials."""
        self.save(experiment)
        with self._writing():
            if self.folder != self.final_folder:
                if sys.platform == "win32":  # It cannot rename a folder that has an open file.
                    self.unlock()
                self.folder = self.folder.rename(self.final_folder)
            self._attachments.folder = self.folder
            offer_files(self.folder)
            if self._journal is None:
                self._journal = self._lock_journal()
            drop_torn_line(self._journal)

    def append(self, trials: list[Trial]) -> None:
        """Trials that finished together go in one write."""
        assert self._journal is not None
        if not self._has_trials:
            self._has_trials = True
            register_environment_secrets()  # Applications set up their clients on first use.
        if len(trials) > 1 and trials[0].spans and len(encode(trials[0])) > LARGE:
            for trial in trials:  # Together, they would be in memory several times over.
                self.append([trial])
            return
        data = _encode_lines(trials)
        if may_hold_files(data):
            with self._writing():
                trials = list(map(self._attachments.detach, trials))
            data = _encode_lines(trials)
        has_steps = any(span.op_type != LLM for trial in trials for span in trial.spans)
        if needs_masking(data) if has_steps else holds_secret(data):
            data = _encode_lines(map(without_secrets, trials))
        try:
            written = os.write(self._journal, data)
            while written < len(data):
                written += os.write(self._journal, data[written:])
        except OSError as error:
            raise self._cannot_write(error) from error

    def sync_now_and_then(self) -> None:
        """A killed process loses nothing; this bounds what a power cut can lose."""
        if self._sync_failure is not None:
            raise self._cannot_write(self._sync_failure) from self._sync_failure
        if self._journal is not None and time.monotonic() > self._sync_due:
            self._sync_due = math.inf
            # On the loop, the wait for the disk would count in the latency of every trial.
            syncing = Thread(
                target=self._sync, args=[self._journal], name="assay-sync", daemon=True
            )
            syncing.start()
            self._syncing = syncing

    def _sync(self, journal: int) -> None:
        try:
            os.fsync(journal)
        except OSError as error:
            self._sync_failure = error
        self._sync_due = time.monotonic() + _SYNC_EVERY_S

    def save(self, experiment: Experiment) -> None:
        never_mask(experiment.fingerprint.code_version or "")
        data = encode(experiment)
        if holds_secret(data):
            data = encode(mask_secrets(decode(data)))
        with self._writing():
            replace_file(self.folder / RUN_FILE, msgspec.json.format(data) + b"\n")

    def unlock(self) -> None:
        journal, self._journal = self._journal, None
        if journal is not None:
            os.close(journal)

    def close(self) -> None:
        if self._syncing is not None:
            self._syncing.join()  # Until then, the system would keep the lock.
        self.unlock()
        if self.folder != self.final_folder:
            shutil.rmtree(self.folder, ignore_errors=True)
            with suppress(OSError):
                self.folder.parent.rmdir()

    def _lock_journal(self) -> int:
        flags = os.O_RDWR | os.O_APPEND | os.O_CREAT | getattr(os, "O_BINARY", 0)
        journal = os.open(self.folder / JOURNAL_FILE, flags, 0o666)
        try:
            if sys.platform == "win32":
                import msvcrt

                os.lseek(journal, 2**31 - 2, os.SEEK_SET)
                msvcrt.locking(journal, msvcrt.LK_NBLCK, 1)
            else:
                import fcntl

                fcntl.flock(journal, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            os.close(journal)
            raise RecordError(
                f"Another process is writing the run {self.folder.name}. Wait for it to end."
            ) from None
        return journal

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise self._cannot_write(error) from error

    def _cannot_write(self, error: OSError) -> Exception:
        problem = f"The record in {self.final_folder} cannot be written: {error.strerror}."
        if error.errno not in _NO_ROOM:
            return RecordError(problem)
        return InfrastructureError(f"{problem} Free some space, then go on with {resuming()}.")


def remove_abandoned_drafts(folder: Path) -> bool:
    """Remove what killed processes left among an eval's records, and say if there was any."""
    found = False
    # A draft has its cases only once it is locked.
    for cases in folder.glob(f".[0-9]*-*-*/{CASES_FILE}"):
        if (cases.parent / JOURNAL_FILE).exists() and "." not in cases.parent.name[1:]:
            with suppress(RecordError), closing(RecordWriter(cases.parent, new=False)):
                shutil.rmtree(cases.parent, ignore_errors=True)
                found = True
    return found


def _as_json(case: Case) -> Case:
    fields = ("input", "expected", "trajectory", "origin", "extra")
    values = {name: getattr(case, name) for name in fields}
    return msgspec.structs.replace(
        case, **{name: to_json(item) for name, item in values.items() if item is not msgspec.UNSET}
    )


def case_without_secrets(case: Case) -> Case:
    """The id and hash stay as they are, since they tie the case to its trials."""
    form = decode(encode(case))
    shown = mask_secrets(form) | {"id": case.id, "case_hash": case.case_hash}
    return case if shown == form else msgspec.convert(shown | {"masked": True}, Case)


def needs_masking(json_text: bytes) -> bool:
    """A quick test of encoded trials, so that clean ones are never walked."""
    return holds_secret(json_text) or (b'"op_id"' in json_text and may_hold_credentials(json_text))


def without_secrets(trial: Trial) -> Trial:
    """Ids and names stay as they are, since they tie the line to its case and checks."""
    given = Mask(_credentials_of_steps(trial))
    if not given.secrets and not holds_secret(encode(trial)):
        return trial
    seen = decode(encode((trial.output, _without_masked_replies(trial.spans, given))))
    checks = {
        name: msgspec.structs.replace(verdict, spans=_without_masked_replies(verdict.spans, given))
        for name, verdict in trial.checks.items()
    }
    if dialogue := trial.dialogue:
        cleared = _without_masked_replies(dialogue.user_spans, given)
        dialogue = msgspec.structs.replace(dialogue, user_spans=cleared)
    output, spans = shown = given.apply(mask_secrets(seen))
    return msgspec.structs.replace(
        trial,
        output=output,
        spans=spans,
        error=given.apply(mask_secrets(trial.error)),
        checks={
            name: given.apply(mask_secrets(decode(encode(verdict))))
            for name, verdict in checks.items()
        },
        dialogue=dialogue and given.apply(mask_secrets(decode(encode(dialogue)))),
        masked=trial.masked or shown != seen,
    )


def _without_masked_replies(spans: Iterable[Span], given: Mask) -> tuple[Span, ...]:
    """A packed reply cannot be masked, and would not be the model's if it were."""

    def cleared(span: Span) -> Span:
        if (kept := span.recording) is None or not kept.reply:
            return span
        said = (unpack(kept.reply) or b"") + encode(span.outputs)
        if not (holds_secret(said) or given.found_in(said)):
            return span
        return msgspec.structs.replace(span, recording=msgspec.structs.replace(kept, reply=b""))

    return tuple(map(cleared, spans))


def _credentials_of_steps(trial: Trial) -> Iterator[str]:
    """Those that its steps were given or gave. A model's prompt and reply are only text."""
    for span in trial.spans:
        if span.op_type != LLM:
            for found in credentials_in_data([span.inputs, span.outputs]):
                if len(found) >= MIN_SECRET_LENGTH and MASK not in found:
                    yield found
