"""Copies a run's record into a score store, while it runs or afterwards, and back out."""

import threading
import time
from contextlib import suppress
from pathlib import Path

from assay.core.attachments import Attachment
from assay.core.errors import RecordError, StoreError
from assay.core.experiments import Experiment
from assay.core.jsonform import encode
from assay.core.redaction import redact
from assay.stores.contract import check_format, unknown_run
from assay.stores.lines import PART_FILES, chunks
from assay.stores.record import RUN_FILE, Record
from assay.stores.record_files import FOLDER, files_of, named_in, write_copy
from assay.stores.score_store import ScoreStore
from assay.stores.shortening import shortened

POLL_S = 0.25
MAX_BACKOFF_S = 5.0
LAST_TRIES = 3
"""How often a failing store is tried once the run has ended."""


class _Upload:
    """How far one record has got into one store. After a failure it goes on from there."""

    def __init__(self, folder: Path, store: ScoreStore) -> None:
        self.abandoned = False
        self._folder = folder
        self._store = store
        self._sent: set[str] = set()
        self._is_shared: bool | None = None
        self._offsets = dict.fromkeys(PART_FILES, 0)
        self._stored = dict.fromkeys(PART_FILES, 0)
        """The store's own offsets, which fall behind where a line was shortened."""

    def send_lines(self, run_id: str) -> None:
        paths = {part: self._folder / name for part, name in PART_FILES.items()}
        # Sized from the journal backwards, so that no trial is sent ahead of its case.
        ends = {part: _size(paths[part]) for part in reversed(paths)}
        self._send_attachments()
        if self._is_shared is None:
            self._is_shared = self._store.share_lines(run_id, self._folder)
        for part in () if self._is_shared else paths:
            if self._offsets[part] >= ends[part]:
                continue
            for offset, lines in chunks(paths[part], self._offsets[part], ends[part]):
                if self.abandoned:
                    raise StoreError("the upload was given up")
                taken = shortened(lines, part, self._store.takes_lines)
                self._store.put_lines(run_id, part, self._stored[part], taken)
                self._stored[part] += len(taken)
                self._offsets[part] = offset + len(lines)

    def _send_attachments(self) -> None:
        files = files_of(self._folder)
        if new := sorted(files.keys() - self._sent):
            for digest in self._store.lacking_attachments(new):
                if self.abandoned:
                    raise StoreError("the upload was given up")
                self._store.copy_attachment(files[digest])
            self._sent.update(new)

    def complete(self, experiment: Experiment) -> None:
        """The experiment's end is written last, so that it never outruns its trials."""
        self.send_lines(experiment.run_id)
        self._store.put_experiment(experiment)


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


class Publisher:
    """Follows a live record from a background thread. The journal on disk is its only queue."""

    def __init__(self, folder: Path, store: ScoreStore) -> None:
        self._folder = folder
        self._store = store
        self._upload = _Upload(folder, store)
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._follow, name="assay-publisher", daemon=True)
        self._announced: str | None = None
        self._complete = False
        self._problem: str | None = None

    def start(self) -> None:
        """Call it once run.json and cases.jsonl exist."""
        self._thread.start()

    def finish(self, timeout: float) -> str | None:
        """Call it once the final run.json is written. It waits `timeout` seconds at most.

        Returns None when the store has everything, else what went wrong and how to complete it.
        """
        self._ended.set()
        self._thread.join(min(timeout, threading.TIMEOUT_MAX))
        if self._complete:
            return None
        self._upload.abandoned = True
        problem = self._problem or "it needed longer than scores_timeout"
        return (
            f"The score store did not take the whole run: {problem.rstrip('.')}. The record has "
            f"everything; send it with `assay publish {Record(self._folder).experiment.run_id}`."
        )

    def _follow(self) -> None:
        pause, tries = POLL_S, 0
        while tries < LAST_TRIES and not self._upload.abandoned:
            last = self._ended.is_set()
            try:
                self._step(last)
            except Exception as error:
                self._problem = redact(str(error) or type(error).__name__)
                pause = min(pause * 2, MAX_BACKOFF_S)
            else:
                self._problem, self._complete, pause = None, last, POLL_S
            if self._complete:
                return
            if last:
                tries += 1
                time.sleep(POLL_S)
            else:
                self._ended.wait(pause)

    def _step(self, last: bool) -> None:
        if self._announced is None:
            experiment = Record(self._folder).experiment
            self._store.put_experiment(experiment.unfinished())
            self._announced = experiment.run_id
        if last:
            self._upload.complete(Record(self._folder).experiment)
        else:
            self._upload.send_lines(self._announced)


def publish_record(record: Record, store: ScoreStore) -> None:
    """Write what the live run would have written. A damaged record is refused."""
    experiment = record.experiment
    _verify(record)
    stored = None
    with suppress(StoreError):  # Publishing is how a damaged copy is repaired.
        stored = store.find_experiment(experiment.run_id)
    # Sending a run again must not make the store's finished copy look unfinished meanwhile.
    if stored != experiment:
        store.put_experiment(experiment.unfinished())
    try:
        _Upload(record.folder, store).complete(experiment)
    except OSError as error:
        raise RecordError(f"{record.folder} cannot be read: {error}") from error


def download(store: ScoreStore, run_id: str, folder: Path) -> Record:
    """Write a stored experiment as the record `folder`, which appears whole or not at all.

    A folder that already holds this very experiment is used as it is; no other is overwritten.
    """
    from tempfile import TemporaryDirectory

    experiment = store.find_experiment(run_id)
    if experiment is None:
        raise unknown_run(run_id)
    check_format(experiment)
    try:
        if not _holds(folder, experiment):
            folder.parent.mkdir(parents=True, exist_ok=True)
            with TemporaryDirectory(dir=folder.parent, prefix=".download-") as scratch:
                _write_record(store, experiment, Path(scratch, "record")).rename(folder)
    except OSError as error:
        # Another process may have downloaded it meanwhile.
        if not _holds(folder, experiment):
            raise RecordError(
                f"Run {run_id} cannot be written to {folder} ({error.strerror}). "
                "Name a folder that is new or empty."
            ) from error
    return Record(folder)


def _holds(folder: Path, experiment: Experiment) -> bool:
    return (folder / RUN_FILE).exists() and Record(folder).experiment == experiment


def _write_record(store: ScoreStore, experiment: Experiment, folder: Path) -> Path:
    folder.mkdir()
    attachments: dict[str, Attachment] = {}
    for part, name in PART_FILES.items():
        with (folder / name).open("wb") as file:
            while lines := store.read_lines(experiment.run_id, part, file.tell()):
                file.write(lines)
                with suppress(ValueError):  # Verifying the record reports a damaged line.
                    attachments |= {found.sha256: found for found in named_in(lines)}
    for digest, attachment in attachments.items():
        if (data := store.get_attachment(digest)) is not None:
            write_copy(folder / FOLDER / attachment.file_name, data)
    (folder / RUN_FILE).write_bytes(encode(experiment))
    try:
        _verify(Record(folder))
    except RecordError as error:
        raise StoreError(
            f"The score store's copy of run {experiment.run_id} is incomplete. "
            f"Run `assay publish {experiment.run_id}` where its record is."
        ) from error
    return folder


def _verify(record: Record) -> None:
    """Counting a record's trials finds those that are damaged or missing."""
    _ = record.tally
