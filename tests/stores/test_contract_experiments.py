"""Experiments and their items, on every backend."""

import pytest
from msgspec import UNSET
from msgspec.structs import replace

from assay import ExperimentFilter, ScoreFilter
from assay.core.errors import RecordError, StoreError, UsageError
from assay.core.experiments import Fingerprint
from assay.core.trials import PASSED, Verdict
from assay.stores import ItemFilter, Publisher, download, publish_record
from assay.stores.record import Record
from tests.support import stored_runs as runs
from tests.support.stored_runs import AWKWARD, START, call, case, experiment, trial


def keys(items):
    return [f"{item.case.id}#{item.trial.repeat}" for item in items]


def contents(record):
    files = [(record.folder / name).read_bytes() for name in ("cases.jsonl", "trials.jsonl")]
    return record.experiment, *files


def test_an_empty_store_has_nothing(store):
    assert store.list_experiments() == []
    assert store.get_experiment("run-1") is None
    assert store.items(ItemFilter(run_id="run-1")) == []
    assert store.count_items(ItemFilter(run_id="run-1")).total == 0
    assert store.read_lines("run-1", "trials", 0) == b""


def test_experiments_are_filtered_and_newest_first(store):
    def commit(name, dirty):
        return Fingerprint(code_version=name, version_dirty=dirty)

    for number, fields in enumerate(
        [
            {"status": "finished", "fingerprint": commit("abc", False)},
            {"status": "finished", "fingerprint": commit("abc", True)},
            {"origin": "calibrate", "dataset": "other", "metadata": {"run_name": "nightly"}},
            {"eval": "search", "fingerprint": commit("def", False)},
        ]
    ):
        store.put_experiment(experiment(f"r{number}", started_at=START + number, **fields))

    def found(**where):
        return " ".join(run.run_id for run in store.list_experiments(ExperimentFilter(**where)))

    assert found() == "r3 r2 r1 r0"
    assert found(eval="replies") == "r2 r1 r0"
    assert found(eval="replies", status="finished", code_version="abc", clean=True) == "r0"
    assert found(clean=False) == "r2 r1"
    assert found(origin="calibrate") == found(dataset="other") == found(run_name="nightly") == "r2"
    assert found(since=START + 1, until=START + 3) == "r2 r1"
    assert found(eval="") == ""


def test_experiments_of_one_moment_page_without_repeats(store):
    for number in range(7):
        store.put_experiment(experiment(f"r{number}"))
    first = store.list_experiments(limit=3)
    second = store.list_experiments(limit=3, cursor=first.next_cursor)
    third = store.list_experiments(limit=3, cursor=second.next_cursor)
    assert [len(first), len(second), len(third), third.next_cursor] == [3, 3, 1, None]
    assert len({run.run_id for run in first + second + third}) == 7


def test_a_download_equals_the_record(store, publish, tmp_path):
    cases = [case("z", expected=None), case("a", expected=False, tags=("x",)), case("m", {"q": 1})]
    trials = [trial("m", spans=(call("ask"),)), trial("a", "error"), trial("z", output=None)]
    record = publish([*trials, trial("a", "fail", attempt=1)], cases)
    assert contents(download(store, "run-1", tmp_path / "copy")) == contents(record)
    stored = store.get_experiment("run-1")
    assert (stored.experiment, stored.summary.passed) == (record.experiment, 2)
    assert [item.case.expected for item in stored.items] == [None, False, UNSET]


def test_a_run_of_many_chunks_arrives_whole(store, publish, tmp_path):
    trials = [trial(f"c{number}", output="x" * 1000) for number in range(1200)]
    record = publish([*trials, trial("huge", output="é" * 1_500_000), trial("last")])
    assert contents(download(store, "run-1", tmp_path / "copy")) == contents(record)
    assert keys(store.get_experiment("run-1").stream_items()) == [
        f"{each.id}#0" for each in record.cases()
    ]


def test_a_download_overwrites_nothing(store, publish, tmp_path):
    record = publish([trial("a")])
    assert download(store, "run-1", record.folder).folder == record.folder
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "notes").write_text("keep")
    with pytest.raises(RecordError, match="new or empty"):
        download(store, "run-1", tmp_path / "mine")
    assert (tmp_path / "mine" / "notes").read_text() == "keep"
    with pytest.raises(StoreError, match="no experiment 'absent'"):
        download(store, "absent", tmp_path / "copy")


def test_a_finished_experiment_without_its_trials_is_not_downloaded(store, tmp_path):
    record = runs.finished_record(tmp_path / "run", [trial("a"), trial("b")])
    store.put_experiment(record.experiment)
    store.put_lines("run-1", "cases", 0, runs.lines(record.cases()))
    with pytest.raises(StoreError, match="assay publish run-1"):
        download(store, "run-1", tmp_path / "copy")
    assert not (tmp_path / "copy").exists()


def test_lines_need_their_experiment(store):
    with pytest.raises(StoreError, match="no experiment"):
        store.put_lines("absent", "cases", 0, runs.lines([case("a")]))


@pytest.mark.parametrize(("offset", "lines"), [(-1, b"{}\n"), (1 << 70, b"{}\n"), (0, b'{"id"')])
def test_lines_must_be_whole_and_in_range(store, offset, lines):
    store.put_experiment(experiment())
    with pytest.raises(UsageError, match="whole"):
        store.put_lines("run-1", "cases", offset, lines)


def test_an_experiment_of_a_newer_format_is_refused(store):
    with pytest.raises(UsageError, match="Upgrade Assay"):
        store.put_experiment(experiment(format=99))
    assert store.list_experiments() == []


def test_publishing_twice_counts_everything_once(store, publish):
    record = publish([trial("a", spans=(call("ask"),)), trial("b", "fail")])
    before = store.scores(), store.traces(), store.observations()
    publish_record(record, store)
    assert (store.scores(), store.traces(), store.observations()) == before
    assert list(map(len, before)) == [2, 2, 1]
    assert store.count_items(ItemFilter(run_id="run-1")).total == 2


def test_the_live_publisher_writes_what_publishing_does(store, other_org, tmp_path):
    folder = tmp_path / "run"
    runs.begin(folder, [case("a"), case("b")])
    publisher = Publisher(folder, store)
    publisher.start()
    runs.append(folder, [trial("a", spans=(call("ask"),))])
    runs.append(folder, [trial("b", "fail")])
    record = runs.end(folder)
    assert publisher.finish(60) is None
    publish_record(record, other_org)

    def everything(side):
        run = side.get_experiment("run-1")
        return run.experiment, run.items, side.scores(), side.traces(), side.observations()

    assert everything(store) == everything(other_org)
    assert store.find_experiment("run-1").status == "finished"


def test_a_resumed_run_replaces_its_earlier_attempts(store, publish):
    broken = trial("a", "error", checks={}, error="429", spans=(call("first"),))
    record = publish([broken, trial("b")])
    assert store.get_trace("run-1/a#0").error == "429"
    again = trial("a", attempt=1, start=START + 9, spans=(call("second", start=START + 9),))
    runs.append(record.folder, [again])
    publish_record(runs.end(record.folder), store)
    # A late copy of the first upload changes nothing.
    store.put_lines("run-1", "trials", 0, runs.lines([broken]))

    assert [item.trial for item in store.case_items("run-1", "a")] == [again]
    assert [score.passed for score in store.scores(ScoreFilter(case="a"))] == [True]
    assert [trace.case for trace in store.traces()] == ["a", "b"]
    assert [span.op_id for span in store.get_trace("run-1/a#0").spans] == ["second"]
    assert len(store.observations()) == 2, "both attempts were paid for"


def test_a_journal_that_lost_its_end_and_was_resumed(store, tmp_path):
    folder = tmp_path / "run"
    runs.begin(folder, [case("a"), case("b"), case("c")])
    runs.append(folder, [trial("a"), trial("b", output="lost " * 9), trial("c", output="lost")])
    publish_record(Record(folder), store)
    assert len(store.get_experiment("run-1").items) == 3
    (folder / "trials.jsonl").write_bytes(runs.lines([trial("a"), trial("c", "fail"), trial("b")]))
    record = runs.end(folder)
    publish_record(record, store)

    assert contents(download(store, "run-1", tmp_path / "copy")) == contents(record)
    assert [item.trial.output for item in store.get_experiment("run-1").items] == ["hi"] * 3


def test_a_rescore_stands_beside_the_original(store, publish):
    original = publish([trial("a", spans=(call("ask"),))])
    for run_id, version, status in [("re-1", "v1", "fail"), ("re-2", "v2", "fail")]:
        publish(
            [trial("a", status, spans=(call("ask"),))],
            run_id=run_id,
            origin="rescore",
            rescored_from="run-1",
            fingerprint=replace(original.experiment.fingerprint, evaluators={"exact": version}),
        )
    on_trace = store.scores(ScoreFilter(trace_id="run-1/a#0"))
    assert sorted((s.run_id, s.target, s.evaluator_version, s.passed) for s in on_trace) == [
        ("re-1", "trace", "v1", False),
        ("re-2", "trace", "v2", False),
        ("run-1", "item", "v1", True),
    ]
    assert len(store.list_experiments(ExperimentFilter(rescored_from="run-1"))) == 2
    assert len(store.traces()) == len(store.observations()) == 1


@pytest.fixture
def find(store, publish):
    rude = {"exact": Verdict("pass", 1.0), "polite": Verdict("fail", 0.0, "Too CURT")}
    cases = [
        case("steady", tags=("smoke",)),
        case("flaky", {"q": 'Où est "la" Straße?'}, tags=("smoke test", "x")),
        case("broken", expected="100%"),
    ]
    trials = [
        trial("broken", "error", 1, checks={}, error="Boom"),
        trial("broken", "fail", 0),
        trial("flaky", "fail", 1, checks=rude),
        trial("flaky", "pass", 0),
        trial("steady", "pass", 0),
        trial("steady", "pass", 1, output="Paris"),
    ]
    trials = [
        replace(each, checks={"polite": PASSED, **each.checks}) if each.checks else each
        for each in trials
    ]
    publish(trials, cases, repeats=2)

    def find(**where):
        items = store.items(ItemFilter(run_id="run-1", **where))
        assert store.count_items(ItemFilter(run_id="run-1", **where)).total == len(items)
        return " ".join(keys(items))

    return find


@pytest.mark.parametrize(
    ("limit", "rest"), [(2, (1, 2, 1, 2)), (3, (0, 2, 1, 1)), (5, (0, 0, 1, 0))]
)
def test_what_follows_a_page_is_counted_without_a_case_that_is_on_it(store, find, limit, rest):
    where = ItemFilter(run_id="run-1")
    counts = store.count_items(where, store.items(where, limit=limit).next_cursor)
    assert (counts.passed, counts.failed, counts.errored, counts.cases) == rest


def test_items_are_filtered(find):
    assert find() == "steady#0 steady#1 flaky#0 flaky#1 broken#0 broken#1"
    assert find(status="fail") == "flaky#1 broken#0"
    assert find(check="polite") == "flaky#1 broken#1"
    assert find(check="exact", status="pass", tag="x") == "flaky#0 flaky#1"
    assert find(tag="smoke") == "steady#0 steady#1"
    assert find(flaky=True) == "flaky#0 flaky#1"
    assert find(flaky=False, repeat=1) == "steady#1 broken#1"
    assert find(case_ids=["broken", "steady", "absent"], repeat=0) == "steady#0 broken#0"
    assert find(case_ids=[]) == ""


def test_items_are_searched_as_plain_text(find):
    assert find(search="paris") == "steady#1"
    assert find(search="too curt") == "flaky#1"
    assert find(search="boom") == "broken#1"
    assert find(search='OÙ EST "LA" STRASSE') == "flaky#0 flaky#1"
    assert find(search="%") == "broken#0 broken#1"
    assert find(search="_") == ""
    assert find(search="too*curt") == find(search="[t]oo curt") == find(search="curt too") == ""


def test_items_are_counted_and_paged(store, find):
    where = ItemFilter(run_id="run-1")
    counts = store.count_items(where)
    assert (counts.passed, counts.failed, counts.errored, counts.cases) == (3, 2, 1, 3)
    first = store.items(where, limit=3)
    second = store.items(where, limit=3, cursor=first.next_cursor)
    assert (" ".join(keys(first + second)), second.next_cursor) == (find(), None)


@pytest.mark.parametrize("name", [AWKWARD, "".join(map(chr, range(0x4E00, 0x6000)))], ids=len)
def test_any_text_survives_as_any_name(store, publish, tmp_path, name):
    fingerprint = Fingerprint(evaluators={name: name})
    trials = [trial(name, "fail", output=name, checks={name: Verdict("fail", 0.0, name)})]
    cases = [case(name, name, tags=(name,)), case(name + "2")]
    record = publish(trials, cases, run_id=name, eval=name, dataset=name, fingerprint=fingerprint)

    assert store.list_experiments(ExperimentFilter(eval=name)) == [record.experiment]
    assert store.list_experiments(ExperimentFilter(eval=name + "2")) == []
    where = ItemFilter(run_id=name, check=name, tag=name, case_ids=[name], search=name)
    [item] = store.items(where)
    [score] = store.scores(ScoreFilter(name=name, run_id=name, case=name, dataset=name))
    assert item.trial.output == score.comment == store.get_trace(item.trace_id).input == name
    assert contents(download(store, name, tmp_path / "copy")) == contents(record)


@pytest.mark.parametrize("cursor", ["", "é", "bm9wZQ", "WzEsMiwzXQ", "WzFlOTksImEiXQ"])
def test_a_made_up_cursor_is_refused(store, cursor):
    with pytest.raises(UsageError, match="cursor"):
        store.list_experiments(cursor=cursor)
