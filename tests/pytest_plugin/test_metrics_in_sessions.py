"""Scales, classes and slices in a test session."""

import pytest

from assay.stores.record import Record
from tests.support.model_server import ModelServer

GRADED = """
from assay import classification, scored

@scored(scale=(1, 5), threshold=3, names=["kind"])
def stars(output):
    return {"kind": 5 if output >= 0 else 3}

def agreement(expected, predicted):
    return sum(map(str.__eq__, expected, predicted)) / len(expected)

which = classification(name="which", aggregates={"agreement": agreement})

@each_case
def test_reply(case, run_case):
    run_case.sync(answer, case, [stars, which])
"""


@pytest.fixture
def graded(suite):
    rows = [{"id": f"c{n}", "input": n, "expected": n, "lang": "es"} for n in range(10)]
    rows += [{"id": f"c{n}", "input": n, "expected": n, "lang": "en"} for n in range(10, 30)]
    suite.box.cases(rows)
    suite.tests(GRADED)
    return suite


def test_scores_classes_and_slices_are_measured_and_gated(graded):
    sliced = "--assay-slice-by=lang"
    first = graded.run(sliced, "--assay-threshold=stars.kind=4.5", "--assay-threshold=0.9")
    assert first["rules"]["threshold"] == {"stars.kind": 4.5, "pass": 0.9}
    assert (first["metrics"]["stars.kind"]["mean"], first["metrics"]["stars.kind"]["scale"]) == (
        5,
        [1, 5],
    )
    assert first["metrics"]["which.agreement"]["mean"] == first["metrics"]["which.macro_f1"]["mean"]
    assert first["slices"]["lang:es"]["cases"] == 10
    gate = ["--assay-baseline=latest", "--assay-gate-only", "--assay-gate-slice=lang:es"]
    gate += ["--assay-tolerance=0.5", "--assay-tolerance=stars.kind=20%"]
    broken = graded.run(sliced, *gate, WRONG="10", exit=1)
    assert broken["gate"]["verdict"] == "regressed" and "'lang:es'" in broken["gate"]["reasons"][0]
    assert broken["comparison"]["metrics"]["stars.kind"]["tolerance"] == 1
    assert broken["comparison"]["metrics"]["latency_ms"]["comparable"]


@pytest.mark.parametrize(
    ("option", "said"),
    [
        ("--assay-threshold=star.score=4", "Did you mean 'stars.score'"),
        ("--assay-slice-by=tongue", "No case has the field 'tongue'"),
    ],
)
def test_a_gate_that_cannot_be_applied_is_refused_and_the_trials_are_kept(graded, option, said):
    report = graded.run(option, exit=2)
    assert said in graded.printed and report["gate"]["verdict"] == "error"
    assert report["metrics"]["stars.score"]["mean"] == 5
    assert len(list(Record(graded.box.records("pytest")[0]).trials())) == 30


def test_one_name_on_two_scales_is_refused(graded):
    graded.tests(
        """
        def stars(output):
            return 0.7

        def test_other(run_case):
            run_case.sync(answer, {"input": 1}, [stars])
        """,
        "test_other.py",
    )
    graded.run(exit=2)
    assert "the name 'stars' to checks with different scales" in graded.printed


def test_workers_give_every_metric_but_a_users_aggregate(graded):
    report = graded.run("-p", "xdist", "-n", "1")
    assert {"stars.kind", "which.macro_f1"} <= report["metrics"].keys()
    assert "The aggregates of 'which' are left out" in report["warnings"][0]


def test_a_call_that_the_last_test_leaves_to_a_thread_is_not_free(suite):
    suite.tests(
        """
        import threading
        from assay import llm

        def reply(n):
            if os.environ.get("LATE"):
                threading.Timer(0.2, llm("llm:m").sync, ["Note it."]).start()
            return llm("llm:m").sync("Hi")

        def test_reply(run_case):
            run_case.sync(reply, {"input": 1}, [lambda output: True])
        """
    )
    with ModelServer() as server:
        suite.box.write("assay.toml", server.table("m"))
        suite.run("--assay-threshold=tokens=1000")
        late = suite.run("--assay-threshold=tokens=1000", LATE="1", exit=3)
    assert "outside any trial" in late["gate"]["reasons"][0]
