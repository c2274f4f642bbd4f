"""The files backend: the JSONL is the truth, and the index follows it."""

import shutil
import time
from pathlib import Path

import pytest

from assay import Eval, ExperimentFilter, Score, ScoreFilter, exact
from assay.core.errors import StoreError
from assay.stores import ItemFilter, Trace, open_store, publish_record
from assay.stores.record import Record
from tests.support.projects import numbered
from tests.support.stored_runs import START, call, experiment, trial


@pytest.fixture
def setting(files_setting):
    return files_setting


@pytest.fixture
def root(setting):
    return Path(setting["path"])


def everything(store):
    items = store.items(ItemFilter(run_id="run-1"))
    return store.list_experiments(), items, store.scores(), store.traces(), store.observations()


def overwrite(path, start, end, byte):
    with path.open("r+b") as file:
        file.seek(start)
        file.write(byte * (end - start))


DAMAGE = {
    "deleted": Path.unlink,
    "emptied": lambda path: path.write_bytes(b""),
    "replaced": lambda path: path.write_bytes(b"not a database" * 999),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:30000]),
    "zeroed": lambda path: overwrite(path, 8192, path.stat().st_size, b"\0"),
    "garbled": lambda path: path.write_bytes(path.read_bytes().replace(b'{"', b"\xff?")),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_index_is_rebuilt(store, publish, root, damage):
    publish([trial("a", spans=(call("ask"),)), trial("b", "fail")])
    store.put_scores([Score.human("polite", True, run_id="run-1", case="a")])
    store.put_traces([Trace(trace_id="t", timestamp=START)])
    before = everything(store)
    store.close()
    DAMAGE[damage](root / "index.db")
    assert everything(store) == before


def test_an_index_deleted_while_in_use_is_rebuilt(store, setting, publish, root):
    publish([trial("a")])
    before = everything(store)
    (root / "index.db").unlink()
    with open_store(setting) as second:
        assert everything(second) == everything(store) == before


def test_a_damaged_cache_starts_afresh(store, root):
    (root / "cache.db").write_bytes(b"not a database" * 999)
    assert store.get_cached(["key"]) == {}
    store.put_cached({"key": b"1"})
    assert store.get_cached(["key"]) == {"key": b"1"}


def test_a_line_cut_off_by_a_crash_is_dropped(store, root):
    store.put_scores([Score(name="a", value=1, trace_id="t", timestamp=START)])
    [log] = root.glob("orgs/local/scores/*.jsonl")
    log.write_bytes(log.read_bytes() + b'{"name":"torn","val')
    assert len(store.scores()) == 1
    store.put_scores([Score(name="b", value=1, trace_id="t", timestamp=START + 1)])
    assert [score.name for score in store.scores()] == ["b", "a"]


def test_a_deleted_run_leaves_the_index(store, publish, root):
    publish([trial("a")])
    publish([trial("a")], run_id="run-2")
    assert len(store.scores()) == 2
    shutil.rmtree(root / "orgs/local/runs/run-1")
    assert [score.run_id for score in store.scores()] == ["run-2"]


@pytest.mark.parametrize("name", ["run.json", "trials.jsonl"])
def test_a_damaged_run_is_named_and_publishing_repairs_it(store, publish, root, name):
    record = publish([trial("a")])
    overwrite(root / "orgs/local/runs/run-1" / name, 0, 5, b"?")
    with pytest.raises(StoreError, match=rf"{name} is damaged.*publish"):
        store.scores()
    publish_record(record, store)
    assert len(store.scores()) == 1


def test_a_read_leaves_alone_the_trials_that_it_does_not_need(store, publish, root):
    publish([trial("a")])
    publish([trial("a")], run_id="run-2")
    store.put_scores([Score.human("polite", True, run_id="run-2", case="a")])
    overwrite(root / "orgs/local/runs/run-2/trials.jsonl", 0, 5, b"?")

    assert len(store.list_experiments(ExperimentFilter(eval="replies"))) == 2
    assert len(store.get_experiment("run-1").items) == 1
    assert len(store.scores(ScoreFilter(source="human"))) == 1
    assert len(store.scores(ScoreFilter(trace_id="run-1/a#0"))) == 1


def test_names_stay_inside_the_store_and_apart(store, root, tmp_path):
    names = ["..", "../../../../x", str(tmp_path / "x"), "Run", "run", "a" * 999]
    for name in names:
        store.for_org(name).put_experiment(experiment(name))
    assert [path.name for path in tmp_path.iterdir()] == ["scores"]
    assert len({str(path).lower() for path in root.glob("orgs/*/runs/*")}) == len(names)


def test_expired_months_of_online_scores_are_removed(setting, root):
    with open_store(setting | {"online_ttl_days": 10}) as store:
        for age in (100, 0):
            moment = time.time() - age * 86400
            store.put_scores([Score(name="n", value=1, id=f"{age}", rule="r", timestamp=moment)])
        assert [score.id for score in store.scores()] == ["0"]
    assert len(list(root.glob("orgs/local/online/*.jsonl"))) == 1


def test_a_peek_at_the_cache_sees_other_writers_and_only_its_own_org(tmp_path):
    settings = {"backend": "files", "path": str(tmp_path / "scores")}
    with open_store(settings) as reader, open_store(settings) as writer:
        assert reader.peek_cached("key") is None  # Opening the cache could mean waiting.
        assert reader.get_cached(["key"]) == reader.peek_cached("key") == {}
        writer.put_cached({"key": b"1"})
        assert reader.peek_cached("key") == {"key": b"1"}
        assert reader.for_org("other").peek_cached("key") == {}


def run_of_three(**settings):
    return Eval("e", lambda n: n, numbered(3), [exact()], **settings).run_sync()


def test_a_store_beside_the_records_keeps_no_second_copy_and_moves_with_them(sandbox, monkeypatch):
    run = run_of_three()
    assert list(sandbox.root.rglob("trials.jsonl")) == [Path(run.path, "trials.jsonl")]
    monkeypatch.chdir(sandbox.root.rename(sandbox.root.with_name("moved")))
    with open_store() as store:
        assert len(store.get_experiment(run.run_id).items) == 3
        assert len(store.scores()) == 3


def test_a_run_leaves_that_store_with_its_record_until_a_copy_is_published(sandbox, tmp_path):
    gone, kept = run_of_three(), run_of_three()
    with open_store() as store:
        assert len(store.scores()) == 6
        artifact = shutil.move(gone.path, tmp_path / "artifact")
        assert [run.run_id for run in store.list_experiments()] == [kept.run_id]
        assert store.get_experiment(gone.run_id) is None and len(store.scores()) == 3
        publish_record(Record(artifact), store)
        shutil.rmtree(artifact)
        assert len(store.get_experiment(gone.run_id).items) == 3


def test_a_store_elsewhere_has_its_own_copy(sandbox):
    run = run_of_three(scores={"path": "scores"})
    shutil.rmtree(".assay")
    with open_store({"path": "scores"}) as store:
        assert len(store.get_experiment(run.run_id).items) == 3
