"""The background publisher, on stores that are slow, flaky or dead."""

import threading
import time

import pytest

from assay import ExperimentFilter
from assay.core.errors import RecordError, StoreError
from assay.stores import Publisher, open_store, publish_record
from assay.stores.record import Record
from tests.support import stored_runs as runs
from tests.support.postgres import PASSWORD, running_postgres
from tests.support.stored_runs import case, trial

FINISHED = ExperimentFilter(status="finished")


@pytest.fixture
def setting(files_setting):
    return files_setting


@pytest.fixture
def folder(tmp_path):
    runs.begin(tmp_path / "run", [case("a"), case("b")])
    return tmp_path / "run"


def started(folder, store):
    publisher = Publisher(folder, store)
    publisher.start()
    return publisher


def wait_for_items(store, count):
    deadline = time.monotonic() + 60
    while not ((run := store.get_experiment("run-1")) and len(run.items) == count):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return run


def before_trials(store, monkeypatch, hook):
    put_lines = store.put_lines

    def hooked(run_id, part, offset, lines):
        if part == "trials":
            hook()
        put_lines(run_id, part, offset, lines)

    monkeypatch.setattr(store, "put_lines", hooked)


def test_trials_appear_while_the_run_goes_on_and_a_half_written_line_waits(store, folder):
    publisher = started(folder, store)
    both = runs.lines([trial("a"), trial("b")])
    with (folder / "trials.jsonl").open("ab", buffering=0) as journal:
        journal.write(both[:-9])
        assert wait_for_items(store, 1).status == "running"
        journal.write(both[-9:])
    runs.end(folder)
    assert publisher.finish(60) is None
    assert wait_for_items(store, 2).status == "finished"


def test_a_store_that_hangs_is_left_behind_and_never_looks_finished(store, folder, monkeypatch):
    reached, release = threading.Event(), threading.Event()
    before_trials(store, monkeypatch, lambda: (reached.set(), release.wait()))
    runs.append(folder, [trial("a"), trial("b")])
    record = runs.end(folder)
    publisher = started(folder, store)
    reached.wait()

    message = publisher.finish(0.05)
    assert "longer than scores_timeout" in message
    assert "`assay publish run-1`" in message
    assert store.list_experiments(FINISHED) == []
    release.set()
    publish_record(record, store)
    assert store.list_experiments(FINISHED) == [record.experiment]


def test_a_passing_outage_loses_nothing(store, folder, monkeypatch):
    failures = [StoreError("down"), StoreError("still down")]

    def fail_at_first():
        if failures:
            raise failures.pop()

    before_trials(store, monkeypatch, fail_at_first)
    publisher = started(folder, store)
    runs.append(folder, [trial("a"), trial("b")])
    runs.end(folder)
    assert publisher.finish(60) is None
    assert len(store.scores()) == 2


def test_publishing_again_never_unfinishes_a_run(store, publish, monkeypatch):
    record = publish([trial("a")])
    before_trials(store, monkeypatch, lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        publish_record(record, store)
    assert store.list_experiments(FINISHED) == [record.experiment]


def test_a_record_that_lost_trials_is_not_published(store, folder):
    runs.append(folder, [trial("a"), trial("b")])
    runs.end(folder)
    (folder / "trials.jsonl").write_bytes(runs.lines([trial("a")]))
    with pytest.raises(RecordError, match="trials are missing"):
        publish_record(Record(folder), store)
    assert store.list_experiments() == []


def test_the_database_dies_in_mid_run(folder):
    with (
        running_postgres() as server,
        open_store({"backend": "postgres", "url": server.url()}) as store,
    ):
        publisher = started(folder, store)
        runs.append(folder, [trial("a")])
        wait_for_items(store, 1)
        server.crash()
        runs.append(folder, [trial("b")])
        record = runs.end(folder)

        message = publisher.finish(60)
        assert "PostgreSQL store 127.0.0.1" in message
        assert "`assay publish run-1`" in message
        assert PASSWORD not in message
        with pytest.raises(StoreError):
            store.scores()

        server.start()
        assert (len(store.scores()), store.list_experiments(FINISHED)) == (1, [])
        publish_record(record, store)
        assert (len(store.scores()), store.list_experiments(FINISHED)) == (2, [record.experiment])
