"""Scores, alignment records and the judge cache, on every backend."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from assay import Score, ScoreFilter
from assay.core.errors import UsageError
from assay.core.scores import Alignment
from assay.core.trials import Verdict
from assay.stores import ItemFilter, ObservationFilter, Trace, open_store
from tests.support.stored_runs import AWKWARD, START, call, trial

DAY = 86400


def score(trace_id="t", name="quality", value=1.0, timestamp=START, **fields):
    return Score(name=name, value=value, trace_id=trace_id, timestamp=timestamp, **fields)


def alignment(version, kappa, timestamp=START):
    counts = {"true_positives": 40, "false_positives": 3, "false_negatives": 2}
    return Alignment(
        judge="polite",
        version=version,
        kappa=kappa,
        true_negatives=15,
        validated=kappa >= 0.6,
        timestamp=timestamp,
        **counts,
    )


def test_every_kind_of_score_comes_back_as_written(store):
    fields = [
        {"value": 0.25, "run_id": "r", "case": "a", "comment": AWKWARD},
        {"value": False, "trace_id": "t", "source": "judge", "metadata": {"n": [1, None]}},
        {"label": "calm", "trace_id": "t", "op_id": "step"},
        {"value": -3, "session_id": "s", "source": "api"},
        {"label": "tie", "run_id": "r", "other_run_id": "q", "case": "a"},
    ]
    scores = [Score(name="n", timestamp=START - age, **each) for age, each in enumerate(fields)]
    store.put_scores(scores)
    assert store.scores() == scores
    for each, target in zip(scores, ["item", "trace", "op", "session", "pair"], strict=True):
        assert store.scores(ScoreFilter(target=target)) == [each]


def test_checks_that_passed_or_failed_become_scores(store, publish):
    judged = Verdict("fail", 0.25, "rude", judged=True, spans=(call("ask"),))
    publish(
        [
            trial("a", "fail", checks={"exact": Verdict("pass", 1.0), "polite": judged}),
            trial("b", "error", checks={"exact": Verdict("skip"), "polite": Verdict("error")}),
        ]
    )
    exact, polite = sorted(store.scores(ScoreFilter(run_id="run-1")), key=lambda s: s.name)
    assert (exact.value, exact.passed, exact.data_type, exact.source) == (
        1,
        True,
        "boolean",
        "code",
    )
    assert (polite.value, polite.comment, polite.source) == (0.25, "rude", "judge")
    assert (polite.trace_id, polite.evaluator_version) == ("run-1/a#0", "v1")
    assert store.get_trace(polite.judge_trace_id).judged_trace == polite.trace_id


def test_a_retried_upload_counts_each_score_once(store):
    scores = [score(f"t{number}") for number in range(250)]
    store.put_scores(scores[:120])
    store.put_scores(scores + scores)
    store.put_scores([])
    assert len(store.scores()) == 250
    assert [point.count for point in store.score_series(ScoreFilter(), DAY)] == [250]


def test_an_edit_replaces_that_persons_label_and_keeps_its_history(store):
    first = Score.human("polite", True, run_id="r", case="a", author="ana", timestamp=START)
    edit = Score.human("polite", False, trace_id="r/a#0", author="ana", timestamp=START + 40 * DAY)
    other = Score.human("polite", True, run_id="r", case="a", author="bo", timestamp=START + 1)
    for each in (first, other, edit, first):
        store.put_scores([each])
    assert store.scores(ScoreFilter(run_id="r", source="human")) == [edit, other]
    assert store.scores(ScoreFilter(until=START + DAY)) == [other]
    assert sum(point.count for point in store.score_series(ScoreFilter(), DAY)) == 2
    assert store.score_history(edit.score_id) == [edit, first]


def test_an_explicit_id_names_one_score(store):
    store.put_scores([score(id="one"), score(id="two")])
    store.put_scores([score("elsewhere", name="renamed", value=0.5, id="one")])
    assert {s.score_id: s.value for s in store.scores()} == {"one": 0.5, "two": 1.0}
    assert [s.score_id for s in store.scores(ScoreFilter(name="quality"))] == ["two"]
    assert [s.name for s in store.scores(ScoreFilter(score_id="one"))] == ["renamed"]


def test_scores_of_one_moment_page_without_repeats_while_more_arrive(store):
    store.put_scores([score(f"t{number}") for number in range(7)])
    first = store.scores(limit=3)
    store.put_scores([score("new", timestamp=START + 1)])
    second = store.scores(limit=3, cursor=first.next_cursor)
    third = store.scores(limit=3, cursor=second.next_cursor)
    assert [len(first), len(second), len(third), third.next_cursor] == [3, 3, 1, None]
    assert {s.trace_id for s in first + second + third} == {f"t{n}" for n in range(7)}


def test_a_listing_without_a_limit_is_never_cut_short(store):
    store.put_scores([score(f"t{number}") for number in range(2100)])
    assert len({s.score_id for s in store.scores()}) == 2100
    assert len(store.scores(limit=1500)) == 1500
    with pytest.raises(UsageError, match="limit"):
        store.scores(limit=0)


def test_runs_of_one_name_in_two_datasets_do_not_mix(store, publish):
    for dataset, status in [("faq", "pass"), ("chat", "fail")]:
        publish([trial("a", status)], run_id=dataset, dataset=dataset, metadata={"run_name": "n"})
        store.put_scores([Score(name="x", value=status == "pass", run_name="n", dataset=dataset)])
    assert len(store.scores(ScoreFilter(run_name="n"))) == 4
    assert [s.passed for s in store.scores(ScoreFilter(run_name="n", dataset="faq"))] == [True] * 2


def test_a_series_has_a_point_for_each_bucket_and_name(store):
    day = START - START % DAY
    store.put_scores(
        [
            score("a", value=0.2, passed=False, timestamp=day),
            score("b", value=0.6, passed=True, timestamp=day + DAY - 0.001),
            score("c", value=1.0, timestamp=day + 3 * DAY),
            score("a", name=AWKWARD, value=None, label="calm", timestamp=day),
        ]
    )
    series = store.score_series(ScoreFilter(), DAY)
    assert [(p.start, p.name, p.count, p.mean, p.pass_rate) for p in series] == [
        (day, AWKWARD, 1, None, None),
        (day, "quality", 2, pytest.approx(0.4), 0.5),
        (day + 3 * DAY, "quality", 1, 1.0, None),
    ]
    assert store.score_series(ScoreFilter(name="quality", since=day + 1), DAY)[0].count == 1
    with pytest.raises(UsageError, match="bucket_s"):
        store.score_series(ScoreFilter(), 0)


def test_huge_values_do_not_break_a_series(store):
    store.put_scores([score("a", value=1e200), score("b", value=3e200)])
    assert store.score_series(ScoreFilter(), DAY)[0].mean == pytest.approx(2e200)


def test_only_online_scores_expire(store):
    now = time.time()
    kept = [
        score("recent", rule="toxicity", timestamp=now - 364 * DAY),
        score("old", timestamp=now - 900 * DAY),
        Score.human("quality", True, trace_id="old", timestamp=now - 901 * DAY),
    ]
    expired = [score(f"{age}", rule="toxicity", timestamp=now - age * DAY) for age in (366, 900)]
    store.put_scores(kept + expired)
    assert store.scores() == kept
    assert sum(point.count for point in store.score_series(ScoreFilter(), DAY)) == 3


def test_a_batch_with_a_bad_score_is_refused_whole(store):
    with pytest.raises(UsageError, match="comment"):
        store.put_scores([score("a"), score("b", comment=7)])
    assert store.scores() == []


def test_text_that_is_not_unicode_is_stored_escaped(store):
    store.put_scores([score(name="a\udc80", comment="\ud800")])
    assert [s.comment for s in store.scores(ScoreFilter(name="a\udc80"))] == ["\\ud800"]


def test_the_newest_alignment_of_a_version_stands(store):
    records = [alignment("v2", 0.9, START + 2), alignment("v1", 0.7, START + 1), alignment("v1", 0)]
    for record in (*records, records[0]):
        store.put_alignment(record)
    assert store.alignments("polite") == records
    assert store.latest_alignment("polite", "v1") == records[1]
    assert store.latest_alignment("polite", "v3") is store.latest_alignment("rude", "v1") is None
    assert records[0].labels == 60


def test_the_cache_gives_back_its_bytes(store):
    entries = {f"k{n}": b'{"n":%d}' % n for n in range(2500)} | {AWKWARD: '"é\\u0000"'.encode()}
    store.put_cached(entries)
    store.put_cached({"k0": b"null"})
    assert store.get_cached([*entries, "absent"]) == entries | {"k0": b"null"}
    assert store.get_cached([]) == {}


def test_orgs_never_meet(store, other_org, publish):
    publish([trial("a", spans=(call("ask"),))])
    store.put_scores([Score.human("polite", True, trace_id="t", id="same"), score()])
    store.put_traces([Trace(trace_id="t", timestamp=START)])
    store.put_alignment(alignment("v1", 0.7))
    store.put_cached({"key": b"1"})
    cursor = store.scores(limit=1).next_cursor

    other = other_org
    assert other.list_experiments() == other.scores() == other.scores(cursor=cursor) == []
    assert other.traces() == other.observations() == other.alignments("polite") == []
    assert other.score_history("same") == other.score_series(ScoreFilter(), DAY) == []
    assert other.get_trace("t") is other.get_experiment("run-1") is None
    assert (other.get_cached(["key"]), other.read_lines("run-1", "cases", 0)) == ({}, b"")
    assert other.count_items(ItemFilter(run_id="run-1")).total == 0
    assert other.usage_report(ObservationFilter(), DAY).total.usage.calls == 0

    publish([trial("a", "fail")], to=other)
    other.put_scores([Score.human("polite", False, trace_id="t", id="same")])
    assert [s.passed for s in store.scores(ScoreFilter(run_id="run-1"))] == [True]
    assert [s.passed for s in store.scores(ScoreFilter(score_id="same"))] == [True]
    assert [item.trial.status for item in other.get_experiment("run-1").items] == ["fail"]


def test_threads_share_one_handle(store):
    def work(worker):
        store.put_scores([score(f"{worker}-{n}", name=f"w{worker}") for n in range(20)])
        store.put_cached({f"k{worker}": b"1"})
        return len(store.scores(ScoreFilter(name=f"w{worker}")))

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(8))) == [20] * 8
    assert len(store.get_cached([f"k{worker}" for worker in range(8)])) == 8


def test_another_handle_sees_later_writes(store, setting):
    with open_store(setting) as second:
        for count in (1, 2):
            store.put_scores([score(f"t{count}")])
            assert len(second.scores()) == count
