"""Datasets, items, evaluators and score configs."""

import pytest

from tests.support.stored_runs import AWKWARD


def test_a_dataset_is_upserted_counted_and_deleted_with_its_items(each_org):
    org = each_org
    first = org.post("/datasets", {"name": "faq", "description": AWKWARD, "metadata": {"a": None}})
    assert (first["description"], first["metadata"]) == (AWKWARD, {"a": None})
    org.post("/dataset-items", {"datasetName": "faq", "input": "hi"})
    second = org.post("/v1/eval/datasets", {"name": "faq", "description": "new"})
    assert second["createdAt"] == first["createdAt"] != second["updatedAt"]
    assert second["createdAt"].endswith("Z")
    assert org.get("/datasets") == {"data": [second], "nextCursor": None}
    assert org.get("/datasets/faq") == second | {"items": 1}

    assert [org.send("DELETE", "/datasets/faq").status_code for _ in range(2)] == [204, 404]
    org.post("/dataset-items", {"datasetName": "faq"}, 404)
    org.post("/datasets", {"name": "faq"})
    assert org.get("/datasets/faq")["items"] == 0


@pytest.mark.parametrize("name", ["", "-a", "../a", "a b", "a\n", "é", "a" * 65, 7])
def test_a_name_outside_the_rule_is_refused(org, name):
    for path in ("/datasets", "/evaluators", "/rubrics"):
        assert "name" in org.post(path, {"name": name}, 400)["detail"]


def test_an_expected_output_that_is_falsy_differs_from_none(org):
    org.post("/datasets", {"name": "d"})
    values = [0, False, "", [], None, 2**70]
    for value in values:
        org.post("/datasets/d/items", {"input": value, "expectedOutput": value})
    org.post("/datasets/d/items", {"input": "none"})
    *given, without = org.rows("/dataset-items", datasetName="d")
    assert repr([item["expectedOutput"] for item in given]) == repr(values)
    assert "expectedOutput" not in without


def test_items_of_one_moment_page_in_order_and_keep_their_place(each_org):
    each_org.dataset("d", *range(7))
    each_org.dataset("e", "the same id in another dataset")
    edited = each_org.post("/datasets/d/items", {"id": "i1", "input": 9, "status": "ARCHIVED"})
    assert edited["createdAt"] != edited["updatedAt"]
    assert len(each_org.get("/datasets/d/items", limit=3)["data"]) == 3
    items = each_org.rows("/datasets/d/items", limit=3)
    assert [item["input"] for item in items] == [0, 9, 2, 3, 4, 5, 6]
    assert items[1] == edited


def test_any_text_is_an_items_id(each_org):
    each_org.dataset("d")
    for id in (AWKWARD, "日" * 1024):
        assert each_org.post("/datasets/d/items", {"id": id})["id"] == id


def test_definitions_page_newest_first(each_org):
    for number in range(7):
        each_org.post("/evaluators", {"name": f"e{number}"})
    found = each_org.rows("/evaluators", limit=3)
    assert [each["scoreName"] for each in found] == [f"e{n}" for n in reversed(range(7))]
    assert "cursor" in each_org.get("/evaluators", 400, cursor="made-up")["detail"]
    each_org.get("/evaluators", 400, limit=-1)


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ({"id": "a"}, "two items"),
        ({"expected": 1}, "Did you mean 'expectedOutput'"),
        ({"status": "gone"}, "ARCHIVED"),
        ({"metadata": {"assay": {"trajectory": 5}}}, "trajectory"),
        ({"metadata": {"assay": {"input": 5}}}, "cannot repeat"),
    ],
)
def test_a_batch_with_a_bad_item_is_refused_whole(org, bad, cause):
    org.dataset("d")
    assert (
        cause in org.post("/datasets/d/items/batch", {"items": [{"id": "a"}, bad]}, 400)["detail"]
    )
    assert org.get("/datasets/d")["items"] == 0


@pytest.mark.parametrize(
    "fields",
    [{"dataType": "CATEGORICAL"}, {"minValue": 2, "maxValue": 1}, {"categories": ["a"]}],
)
def test_a_score_config_that_cannot_be_met_is_refused(org, fields):
    org.post("/score-configs", {"name": "q", **fields}, 400)
    assert org.rows("/rubrics") == []


def test_a_page_of_large_items_ends_early_and_loses_none(each_org):
    each_org.dataset("d")
    for number in range(6):
        each_org.post("/datasets/d/items", {"id": str(number), "input": "x" * 4_000_000})
    first = each_org.get("/datasets/d/items")
    rest = each_org.rows("/datasets/d/items", cursor=first["nextCursor"])
    assert [[item["id"] for item in page] for page in (first["data"], rest)] == [[*"0123"], [*"45"]]


def test_empty_text_for_an_optional_field_or_parameter_is_as_if_left_out(org):
    org.dataset("d")
    item = org.post(
        "/datasets/d/items", {"id": "", "status": "", "input": "", "expectedOutput": ""}
    )
    assert (item["status"], item["input"], item["expectedOutput"]) == ("ACTIVE", "", "")
    assert org.post("/evaluators", {"name": "e", "model": "", "scoreName": ""})["scoreName"] == "e"
    assert org.post("/rubrics", {"name": "q", "dataType": ""})["dataType"] == "NUMERIC"
    score = org.post("/scores", {"name": "q", "value": 0, "stringValue": "", "dataType": ""})
    blank = dict.fromkeys(("name", "runName", "traceId", "datasetName", "limit", "cursor"), "")
    assert org.rows("/scores", **blank) == [score]
    assert org.get("/metrics", range="", interval="")["range"]["range"] == "24h"
    judge = {"name": "", "model": "judge", "criteria": ""}
    assert org.run("d", runName="", judge=judge)["scored"] == 1
    org.post("/datasets", {"name": ""}, 400)


@pytest.mark.parametrize("label", [None, "text/plain", "application/x-www-form-urlencoded"])
def test_json_is_read_whatever_its_content_type_says(org, label):
    response = org.send("POST", "/datasets", {"Content-Type": label}, data='{"name": "d"}')
    assert (response.status_code, response.json()["name"]) == (201, "d")


def test_an_item_that_names_another_dataset_than_its_path_is_refused(org):
    org.dataset("d")
    org.post("/datasets/d/items", {"datasetName": "other", "input": 1}, 400)
    org.post("/datasets/d/items/batch", {"items": [{"datasetName": "other"}]}, 400)
    org.post("/datasets/d/items", {"datasetName": "d", "input": 2})
    assert [item["input"] for item in org.rows("/datasets/d/items")] == [2]
