"""Scores, and the configs that bind them."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from assay import Score
from assay.core.errors import UsageError
from assay.core.trials import Verdict
from assay.stores import open_store, publish_record
from tests.support.stored_runs import finished_record, trial


def test_a_score_comes_back_and_is_found_by_each_filter(org):
    fields = {"traceId": "t", "runName": "r", "datasetName": "d", "name": "q"}
    given = fields | {"value": 0.25, "datasetItemId": "i", "comment": "x" * 5000}
    score = org.post("/scores", given)
    org.post("/scores", {"name": "other", "stringValue": "calm"})
    assert score.items() >= (given | {"dataType": "NUMERIC", "author": "ana"}).items()
    for name, value in fields.items():
        assert org.rows("/scores", **{name: value}) == [score]
    assert [each["dataType"] for each in org.rows("/scores")] == ["CATEGORICAL", "NUMERIC"]


def test_only_an_id_or_an_idempotency_key_makes_a_retry_count_once(org):
    for _ in range(2):
        org.post("/scores", {"name": "new", "value": 1, "traceId": "t"})
        org.post("/scores", {"name": "id", "value": 1, "id": "same"})
        batch = {"scores": [{"name": "key", "value": 1}] * 3}
        org.post("/scores/batch", batch, headers={"Idempotency-Key": "upload-1"})
    assert [len(org.rows("/scores", name=name)) for name in ("new", "id", "key")] == [2, 1, 3]


def test_scores_of_one_moment_page_without_repeats(org):
    ids = org.post("/scores/batch", {"scores": [{"name": "q", "value": 1}] * 7})["ids"]
    found = org.rows("/scores", limit=3)
    assert len({score["timestamp"] for score in found}) == 1
    assert sorted(score["id"] for score in found) == sorted(set(ids)) == ids


@pytest.mark.parametrize(
    ("config", "good", "bad"),
    [
        ({"minValue": 1, "maxValue": 5}, [1, 5], [0.99, 5.01, "five"]),
        ({"dataType": "BOOLEAN"}, [0, 1], [0.5, "yes"]),
        ({"dataType": "CATEGORICAL", "categories": ["calm", "rude"]}, ["rude"], ["Rude", 1]),
    ],
)
def test_a_config_binds_every_score_of_its_name(org, config, good, bad):
    def score(value, name="q"):
        return {"name": name, "stringValue" if isinstance(value, str) else "value": value}

    kind = org.post("/score-configs", {"name": "q", **config})["dataType"]
    for value in good:
        assert org.post("/scores", score(value))["dataType"] == kind
    for value in bad:
        assert "score config" in org.post("/scores", score(value), 400)["detail"]
        org.post("/scores/batch", {"scores": [score(good[0]), score(value)]}, 400)
        org.post("/scores", score(value, "unbound"))
    assert len(org.rows("/scores", name="q")) == len(good)


def test_a_config_binds_what_comes_through_the_store_backend(org, tmp_path):
    org.post("/score-configs", {"name": "exact", "dataType": "BOOLEAN"})
    record = finished_record(tmp_path / "r", [trial("a", checks={"exact": Verdict("pass", 0.7)})])
    with open_store(org.store_setting) as store:
        with pytest.raises(UsageError, match="0 or 1"):
            store.put_scores([Score(name="exact", value=3, trace_id="t")])
        with pytest.raises(UsageError, match=r'0 or 1, not 0.7.*case "a".*Change the config'):
            publish_record(record, store)
        assert org.rows("/scores") == []
        org.post("/score-configs", {"name": "exact"})
        publish_record(record, store)
        assert store.find_experiment(record.experiment.run_id) == record.experiment
    assert [score["value"] for score in org.rows("/scores")] == [0.7]


def test_a_config_overrules_the_type_that_a_score_claims(org):
    org.post("/score-configs", {"name": "n", "maxValue": 1})
    org.post("/score-configs", {"name": "c", "dataType": "CATEGORICAL", "categories": ["calm"]})
    for claimed in ("NUMERIC", "BOOLEAN", "CATEGORICAL"):
        number, label = {"name": "n", "value": 0.5}, {"name": "c", "stringValue": "calm"}
        for score, kind in ((number, "NUMERIC"), (label, "CATEGORICAL")):
            assert org.post("/scores", score | {"dataType": claimed})["dataType"] == kind
        org.post("/scores", {"name": "n", "value": 2, "dataType": claimed}, 400)
    org.post("/scores", {"name": "unbound", "value": 0.5, "dataType": "BOOLEAN"}, 400)
    assert "stringValue" in org.post("/scores", {"name": "n"}, 400)["detail"]


def test_an_idempotency_key_that_is_used_again_overwrites_nothing(org):
    org.dataset("d")
    for value in (1, 2, 2):
        org.post("/scores", {"name": "q", "value": value}, headers={"Idempotency-Key": "1"})
        org.post("/datasets/d/items", {"input": value}, headers={"Idempotency-Key": "1"})
    assert [score["value"] for score in org.rows("/scores")] == [2, 1]
    assert [item["input"] for item in org.rows("/datasets/d/items")] == [1, 2]


def test_a_limit_is_capped_and_the_cursor_leads_to_the_rest(org):
    org.post("/scores/batch", {"scores": [{"name": "q", "value": 1}] * 501})
    sizes = [len(org.get("/scores", limit=limit)["data"]) for limit in (None, 0, 500, 1000)]
    assert sizes == [100, 100, 500, 500]
    assert len(org.rows("/scores", limit=1000)) == 501


@pytest.mark.parametrize("value", ["NaN", "Infinity", "1e999", "true", '"1"', "null", "9" * 400])
def test_a_value_is_a_finite_number(org, value):
    body, headers = f'{{"name": "q", "value": {value}}}', {"Content-Type": "application/json"}
    assert org.send("POST", "/scores", headers, data=body).status_code == 400


def test_of_writes_that_share_a_commit_only_the_bad_ones_fail(org):
    org.post("/score-configs", {"name": "q", "maxValue": 29})

    def write(value):
        return org.send("POST", "/scores", json={"name": "q", "value": value}).status_code

    values = [value for pair in zip(range(30), range(30, 60), strict=True) for value in pair]
    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(write, values)) == [201, 400] * 30
    assert sorted(score["value"] for score in org.rows("/scores")) == list(range(30))
