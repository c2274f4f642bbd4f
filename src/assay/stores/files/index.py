"""The SQLite index of a files store. A read first adds what it needs and the index lacks."""

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from zlib import crc32

import msgspec
import sqlalchemy as sa
from filelock import FileLock

from assay.core.errors import StoreError, UsageError
from assay.core.scores import Score
from assay.stores.files import layout
from assay.stores.filters import ExperimentFilter, Filter, ItemFilter, RevisionFilter, ScoreFilter
from assay.stores.lines import PART_FILES, chunks
from assay.stores.record import RUN_FILE
from assay.stores.shapes import Trace
from assay.stores.sql.migrate import NewerSchemaError
from assay.stores.sql.sqlite import SqliteDatabase
from assay.stores.tables.rows import key
from assay.stores.tables.schema import Table
from assay.stores.tables.store import TableStore
from assay.stores.wal import is_damage, remove_database

_PROGRESS = Table("progress", "path", "stamp byte_offset checksum run_id rescored_from")
_CHECKED_BYTES = 512
_GARBLED = (msgspec.DecodeError, UnicodeDecodeError, KeyError, TypeError, AttributeError)
"""What reading raises where a row's bytes are damaged and SQLite's own structure is not."""

_Result = TypeVar("_Result")


class _Progress(NamedTuple):
    """How much of one file is in the index."""

    stamp: str = ""
    """The file's size, time and inode when it was last looked at."""
    offset: int = 0
    checksum: int = 0
    """Of the bytes just before `offset`, to notice a file that was rewritten."""
    run_id: bytes = b""
    rescored_from: bytes = b""


class _Arrived(msgspec.Struct):
    """The times on a line of traces. One with no arrival is taken to have come when it began."""

    timestamp: float
    arrived: float | None = None


class _OutdatedError(Exception):
    """The index holds something that the files no longer do."""


class Index:
    def __init__(self, root: Path, online_ttl_days: float) -> None:
        self._root = root
        self._path = root / "index.db"
        self._online_ttl_days = online_ttl_days
        self._threads = threading.Lock()
        self._database: SqliteDatabase | None = None
        self._identity: int | None = None

    def read(self, org: str, where: Filter[Any], query: Callable[[TableStore], _Result]) -> _Result:
        """Answer a query, with everything that `where` could match in the index."""
        with self._threads, FileLock(self._root / "index.lock"):
            try:
                return query(self._updated(org, where))
            except (_OutdatedError, NewerSchemaError, *_GARBLED):
                pass
            except StoreError as error:
                if not is_damage(error.__cause__):
                    raise
            self._disconnect()
            remove_database(self._path)
            return query(self._updated(org, where))

    def close(self) -> None:
        with self._threads:
            self._disconnect()

    def _updated(self, org: str, where: Filter[Any]) -> TableStore:
        database = self._connect()
        store = TableStore(database, self._online_ttl_days).for_org(org)
        _Update(layout.org_folder(self._root, org), database, store).run(where)
        return store

    def _connect(self) -> SqliteDatabase:
        identity = self._path.stat().st_ino if self._path.exists() else None
        if self._database is None or identity != self._identity:
            self._disconnect()
            if identity is None:
                remove_database(self._path)
            self._database = SqliteDatabase(self._path, durable=False)
            self._identity = self._path.stat().st_ino
            with self._database.transaction() as connection:
                connection.exec_driver_sql(
                    f"CREATE TABLE IF NOT EXISTS {_PROGRESS.name} "
                    f"({', '.join(_PROGRESS.columns)}, PRIMARY KEY (org, path))"
                )
        return self._database

    def _disconnect(self) -> None:
        if self._database is not None:
            self._database.close()
            self._database = None


class _Update:
    """One org's catching up. Progress is saved after the rows, and writing twice is harmless."""

    def __init__(self, folder: Path, database: SqliteDatabase, store: TableStore) -> None:
        self._folder = folder
        self._database = database
        self._store = store
        self._org = key(store.org)
        columns = [_PROGRESS.c[name] for name in _PROGRESS.columns[3:]]
        query = sa.select(_PROGRESS.c.path, *columns).where(_PROGRESS.c.org == self._org)
        self._progress = {path: _Progress(*rest) for path, *rest in database.read(query)}

    def run(self, where: Filter[Any]) -> None:
        if isinstance(where, ScoreFilter | RevisionFilter):
            self._follow_logs(layout.SCORES, self._add_scores)
            self._follow_logs(layout.ONLINE, self._add_scores)
            if isinstance(where, RevisionFilter) or _is_never_a_check(where):
                return
        elif not isinstance(where, ExperimentFilter | ItemFilter):
            self._follow_logs(layout.TRACES, self._add_traces)
        run_id = getattr(where, "run_id", None)
        names = self._listed(layout.RUNS) if run_id is None else [layout.file_name(run_id)]
        for name in names:
            run = self._add_experiment(f"{layout.RUNS}/{name}/{RUN_FILE}")
            if run is not None and _needs_trials(where, run):
                lines = layout.lines_folder(self._folder / layout.RUNS / name)
                for part, file in PART_FILES.items():
                    add = partial(self._store.put_lines, run.run_id.decode(), part)
                    self._follow(f"{layout.RUNS}/{name}/{file}", lines / file, add)

    def _listed(self, kind: str) -> list[str]:
        names = [name for name in layout.names_in(self._folder / kind) if name[0] != "."]
        known = {path.split("/")[1] for path in self._progress if path.startswith(f"{kind}/")}
        if not known.issubset(names):
            raise _OutdatedError
        return names

    def _add_experiment(self, path: str) -> _Progress | None:
        folder = (self._folder / path).parent
        stamp = self._changed(path, folder / RUN_FILE if layout.holds_run(folder) else None)
        if stamp is not None:
            experiment = layout.read_experiment(folder)
            self._store.put_experiment(experiment)
            ids = (experiment.run_id.encode(), (experiment.rescored_from or "").encode())
            self._save(path, _Progress(stamp, 0, 0, *ids))
        return self._progress.get(path)

    def _follow_logs(self, kind: str, add: Callable[[int, bytes], None]) -> None:
        for name in self._listed(kind):
            if name.endswith(".jsonl"):
                self._follow(f"{kind}/{name}", self._folder / kind / name, add)

    def _add_scores(self, _offset: int, lines: bytes) -> None:
        bodies = lines.splitlines()
        scores = list(map(msgspec.json.Decoder(Score).decode, bodies))
        self._store.put_checked_scores(scores, bodies)

    def _add_traces(self, _offset: int, lines: bytes) -> None:
        parts = msgspec.json.Decoder(Trace).decode_lines(lines)
        times = msgspec.json.Decoder(_Arrived).decode_lines(lines)
        arrivals = [line.arrived or line.timestamp for line in times]
        self._store.put_checked_traces(parts, zip(parts, arrivals, strict=True))

    def _follow(self, path: str, file: Path, add: Callable[[int, bytes], None]) -> None:
        stamp = self._changed(path, file)
        if stamp is None:
            return
        done = self._progress.get(path, _Progress())
        if _checksum(file, done.offset) != done.checksum:
            raise _OutdatedError
        for offset, lines in chunks(file, done.offset, end=int(stamp.partition(":")[0])):
            try:
                add(offset, lines)
            except (UsageError, msgspec.DecodeError) as error:
                raise StoreError(
                    f"{file} is damaged after byte {offset} ({error}). "
                    "Restore it, remove the damaged line, or publish its run again."
                ) from error
            end = offset + len(lines)
            done = _Progress("", end, _checksum(file, end))
            self._save(path, done)
        self._save(path, done._replace(stamp=stamp))

    def _changed(self, path: str, file: Path | None) -> str | None:
        """The file's new stamp; None if the index has all of it, or there is no such file."""
        known, status = self._progress.get(path), None
        with suppress(FileNotFoundError, NotADirectoryError):
            status = None if file is None else file.stat()
        if status is None:
            if known is not None:
                raise _OutdatedError
            return None
        stamp = f"{status.st_size}:{status.st_mtime_ns}:{status.st_ino}"
        return None if known is not None and known.stamp == stamp else stamp

    def _save(self, path: str, progress: _Progress) -> None:
        self._database.write({_PROGRESS: [(self._org, path, 0, *progress)]})
        self._progress[path] = progress


def _is_never_a_check(where: ScoreFilter) -> bool:
    """Whether a filter rules out the scores that come from runs."""
    elsewhere = where.rule or where.author or where.session_id or where.target == "pair"
    return bool(elsewhere) or where.source in ("human", "api")


def _needs_trials(where: Filter[Any], run: _Progress) -> bool:
    trace_id: str | None = getattr(where, "trace_id", None)
    if trace_id is None:
        return not (isinstance(where, ExperimentFilter) or getattr(where, "live", None))
    return trace_id.startswith((f"{run.run_id.decode()}/", f"{run.rescored_from.decode()}/"))


def _checksum(path: Path, end: int) -> int:
    with path.open("rb") as file:
        start = file.seek(max(0, end - _CHECKED_BYTES))
        return crc32(file.read(end - start))
