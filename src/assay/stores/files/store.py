"""The `files` backend. A run's lines are kept undecoded, and reads go through the index."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from assay.config import Project
from assay.core.errors import StoreError
from assay.core.experiments import Experiment
from assay.core.files import replace_file, replacing
from assay.core.jsonform import encode
from assay.core.scores import Alignment, Score
from assay.stores.activity import Activity
from assay.stores.arrivals import Arrival, Arrivals, write_arriving
from assay.stores.checking import checked
from assay.stores.contract import Part, check_format, unknown_run
from assay.stores.files import layout
from assay.stores.filters import Filter, ItemFilter, ObservationFilter, ScoreFilter, TraceFilter
from assay.stores.lines import PART_FILES, check_chunk, chunks, read_chunk
from assay.stores.monitor_state import MonitorState
from assay.stores.opening import StoreSettings, note_store, parse_settings
from assay.stores.record import RUN_FILE
from assay.stores.record_files import link, write_copy
from assay.stores.score_store import ScoreStore
from assay.stores.shapes import Batch, ItemCounts, SeriesPoint, Trace, TraceSummary, UsageReport

if TYPE_CHECKING:
    from assay.stores.files.cache import Cache
    from assay.stores.files.index import Index
    from assay.stores.tables.store import TableStore

_Result = TypeVar("_Result")
# These tell the index what a read needs, so that it leaves runs' trials alone.
_OUTSIDE_RUNS = TraceFilter(trace_id="")
_WITH_A_RULE = ScoreFilter(rule="any")
_MOST_WITHOUT_INDEX = 500
"""So many records are read in less time than the index's libraries take to load."""


class FilesSettings(StoreSettings, frozen=True, kw_only=True):
    path: str = ".assay/scores"


def connect(settings: Mapping[str, Any], project: Project) -> ScoreStore:
    parsed = parse_settings(settings, FilesSettings)
    note_store(project, root := project.root / Path(parsed.path).expanduser())
    # Records and such a store are kept, cached and moved together.
    is_beside_records = root.resolve().is_relative_to(project.state_dir.resolve())
    return FilesStore(
        root, parsed.online_ttl_days, project.state_dir if is_beside_records else None
    )


def _read_monitor(path: Path) -> MonitorState:
    return msgspec.json.decode(path.read_bytes(), type=MonitorState)


class _Databases:
    """The index and the cache, shared by every org's handle and loaded on first need."""

    def __init__(self, root: Path, online_ttl_days: float) -> None:
        self._root = root
        self._online_ttl_days = online_ttl_days
        self._lock = Lock()
        self._index: Index | None = None
        self.open_cache: Cache | None = None

    def index(self) -> Index:
        from assay.stores.files.index import Index

        with self._lock:
            self._index = self._index or Index(self._root, self._online_ttl_days)
            return self._index

    def cache(self) -> Cache:
        from assay.stores.files.cache import Cache

        with self._lock:
            self.open_cache = self.open_cache or Cache(self._root / "cache.db")
            return self.open_cache

    def close(self) -> None:
        for database in (self._index, self.open_cache):
            if database is not None:
                database.close()


class FilesStore(ScoreStore):
    def __init__(self, root: Path, online_ttl_days: float, state_dir: Path | None) -> None:
        self.root = root
        self.state_dir = state_dir
        """The project's `.assay`, if the store is inside it."""
        self._online_ttl_s = online_ttl_days * 86400
        self._databases = _Databases(root, online_ttl_days)
        with self._errors():
            layout.prepare(root)

    def close(self) -> None:
        self._databases.close()

    def put_experiment(self, experiment: Experiment) -> None:
        check_format(experiment)
        folder = self._run_folder(experiment.run_id)
        with self._errors():
            folder.mkdir(parents=True, exist_ok=True)
            replace_file(folder / RUN_FILE, encode(experiment))

    def find_experiment(self, run_id: str) -> Experiment | None:
        folder = self._run_folder(run_id)
        with self._errors():
            return layout.read_experiment(folder) if layout.holds_run(folder) else None

    def put_lines(self, run_id: str, part: Part, offset: int, lines: bytes) -> None:
        check_chunk(offset, lines)
        folder = self._run_folder(run_id)
        with self._errors():
            if not (folder / RUN_FILE).exists():
                raise unknown_run(run_id)
            (folder / layout.POINTER_FILE).unlink(missing_ok=True)
            layout.write_at(folder / PART_FILES[part], offset, lines)

    def share_lines(self, run_id: str, record: Path) -> bool:
        folder = self._run_folder(run_id)
        with self._errors():
            if (
                self.state_dir is None
                or not record.resolve().is_relative_to(self.state_dir.resolve() / "runs")
                or (folder / PART_FILES["cases"]).exists()
            ):
                return False
            path = Path(os.path.relpath(record.resolve(), folder.resolve()))
            replace_file(folder / layout.POINTER_FILE, os.fsencode(path.as_posix()))
        return True

    def lines_folder(self, run_id: str) -> Path | None:
        with self._errors():
            folder = layout.lines_folder(self._run_folder(run_id))
            return folder if all((folder / x).exists() for x in PART_FILES.values()) else None

    def shared_records(self) -> list[Path] | None:
        with self._errors():
            runs = (self._folder / layout.RUNS).resolve()
            if len(names := layout.names_in(runs)) > _MOST_WITHOUT_INDEX:
                return None
            held = filter(layout.holds_run, (runs / name for name in names if name[0] != "."))
            records = [Path(os.path.normpath(layout.lines_folder(run))) for run in held]
        return None if any(record.parent == runs for record in records) else records

    def read_lines(self, run_id: str, part: Part, offset: int) -> bytes:
        check_chunk(offset)
        with self._errors():
            path = layout.lines_folder(self._run_folder(run_id)) / PART_FILES[part]
            return read_chunk(path, offset) if path.exists() else b""

    def put_scores(self, scores: Sequence[Score]) -> None:
        logs: dict[tuple[str, float], list[bytes]] = {}
        for score, body in zip(*checked(scores, Score), strict=True):
            kind = layout.SCORES if score.rule is None else layout.ONLINE
            logs.setdefault((kind, score.timestamp // 86400), []).append(body)
        with self._errors():
            for (kind, day), bodies in logs.items():
                layout.append(self._folder / kind / layout.month_file(day * 86400), bodies)
            if any(kind == layout.ONLINE for kind, _ in logs):
                self._remove_expired_months()

    def _remove_expired_months(self) -> None:
        oldest_kept = layout.month_file(time.time() - self._online_ttl_s)
        for path in (self._folder / layout.ONLINE).glob("*.jsonl"):
            if path.name < oldest_kept:
                path.unlink(missing_ok=True)

    def put_traces(self, traces: Sequence[Trace]) -> None:
        bodies = checked(traces, Trace)[1]

        def write(arrival: float) -> None:
            lines = [b'%s,"arrived":%.6f}' % (body[:-1], arrival) for body in bodies]
            layout.append(self._folder / layout.TRACES / layout.month_file(time.time()), lines)

        if bodies:
            with self._errors():
                write_arriving(write, again=write)

    def put_alignment(self, alignment: Alignment) -> None:
        with self._errors():
            layout.append(self._folder / layout.ALIGNMENTS_FILE, checked([alignment], Alignment)[1])

    def put_monitor(self, state: MonitorState) -> None:
        from filelock import FileLock

        [state], [body] = checked([state], MonitorState)
        path = self._folder / layout.MONITORS / f"{layout.file_name(state.name)}.json"
        with self._errors():
            path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(path.with_name(".lock")):
                if not path.exists() or _read_monitor(path).term <= state.term:
                    with replacing(path) as file:
                        file.write(body)
                        file.flush()
                        os.fsync(file.fileno())

    def monitors(self) -> list[MonitorState]:
        with self._errors():
            states = map(_read_monitor, (self._folder / layout.MONITORS).glob("[!.]*.json"))
            return sorted(states, key=lambda state: state.name)

    def alignments(self, judge: str) -> list[Alignment]:
        """Read without the index, since every judged run asks."""
        path = self._folder / layout.ALIGNMENTS_FILE
        with self._errors():
            if not path.exists():
                return []
            decode = msgspec.json.Decoder(Alignment).decode_lines
            records = [record for _, lines in chunks(path) for record in decode(lines)]
        found = {(r.timestamp, r.version): r for r in records if r.judge == judge}
        return [found[moment] for moment in sorted(found, reverse=True)]

    def get_cached(self, keys: Sequence[str]) -> dict[str, bytes]:
        return self._databases.cache().get(self.org, keys)

    def peek_cached(self, key: str) -> dict[str, bytes] | None:
        cache = self._databases.open_cache
        return None if cache is None else cache.peek(self.org, key)

    def put_cached(self, entries: Mapping[str, bytes]) -> None:
        self._databases.cache().put(self.org, entries)

    def put_attachment(self, data: bytes) -> None:
        with self._errors():
            write_copy(self._attachment(sha256(data).hexdigest()), data)

    def copy_attachment(self, path: Path) -> None:
        with self._errors():
            if not link(path, self._attachment(path.stem)):
                super().copy_attachment(path)

    def lacking_attachments(self, digests: Sequence[str]) -> list[str]:
        with self._errors():
            return [digest for digest in digests if not self._attachment(digest).exists()]

    def get_attachment(self, digest: str) -> bytes | None:
        with self._errors():
            path = self._attachment(digest)
            data = path.read_bytes() if path.exists() else b""
        return data if sha256(data).hexdigest() == digest else None

    def _attachment(self, digest: str) -> Path:
        return self._folder / layout.ATTACHMENTS / layout.file_name(digest)

    def fetch(self, where: Filter[Any], limit: int, cursor: str | None) -> Batch:
        # Runs look for people's labels and for an accepted baseline, and most stores have neither.
        given = getattr(where, "source", None) in ("human", "api") and cursor is None
        if given and not any((self._folder / k).exists() for k in (layout.SCORES, layout.ONLINE)):
            return Batch([])

        def fetch_intact(index: TableStore) -> Batch:
            batch = index.fetch(where, limit, cursor)
            # Decoded here too, where a damaged row can still have the index rebuilt.
            for row in batch.rows:
                msgspec.json.decode(row, type=where.row_type)
            return batch

        return self._read(where, fetch_intact)

    def get_trace(self, trace_id: str) -> Trace | None:
        return self._read(TraceFilter(trace_id=trace_id), lambda index: index.get_trace(trace_id))

    def get_traces(self, trace_ids: Sequence[str]) -> list[Trace]:
        where = TraceFilter() if any("#" in id for id in trace_ids) else _OUTSIDE_RUNS
        return self._read(where, lambda index: index.get_traces(trace_ids))

    def trace_summaries(self, trace_ids: Sequence[str]) -> list[TraceSummary]:
        self._read(_WITH_A_RULE, lambda _: None)
        where = TraceFilter() if any("#" in id for id in trace_ids) else _OUTSIDE_RUNS
        return self._read(where, lambda index: index.trace_summaries(trace_ids))

    def activity(self, since: float, until: float, bucket_hours: int) -> Activity:
        self._read(_WITH_A_RULE, lambda _: None)
        return self._read(_OUTSIDE_RUNS, lambda index: index.activity(since, until, bucket_hours))

    def arrivals(self, after: Arrival, quiet_s: float, limit: int) -> Arrivals:
        began = time.time()  # What comes while the index is catching up may not be in it.
        return self._read(
            _OUTSIDE_RUNS, lambda index: index.arrivals(after, quiet_s + time.time() - began, limit)
        )

    def online_scores(self, score_ids: Sequence[str]) -> list[Score]:
        return self._read(_WITH_A_RULE, lambda index: index.online_scores(score_ids))

    def count_items(self, where: ItemFilter, cursor: str | None = None) -> ItemCounts:
        return self._read(where, lambda index: index.count_items(where, cursor))

    def score_series(self, where: ScoreFilter, bucket_s: float) -> list[SeriesPoint]:
        return self._read(where, lambda index: index.score_series(where, bucket_s))

    def usage_report(self, where: ObservationFilter, bucket_s: float) -> UsageReport:
        return self._read(where, lambda index: index.usage_report(where, bucket_s))

    def _read(self, where: Filter[Any], query: Callable[[TableStore], _Result]) -> _Result:
        with self._errors():
            return self._databases.index().read(self.org, where, query)

    @property
    def _folder(self) -> Path:
        return layout.org_folder(self.root, self.org)

    def _run_folder(self, run_id: str) -> Path:
        return self._folder / layout.RUNS / layout.file_name(run_id)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, msgspec.DecodeError) as error:
            raise StoreError(f"The score store {self.root} cannot be used: {error}") from error
