from pathlib import Path

import msgspec
import pytest

from assay import Gate
from assay.core.errors import UsageError
from assay.gate import check_rules, why_not_comparable
from tests.support.tallies import baseline_of, tally_of


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"threshold": 90}, "For 90%, write 0.9"),
        ({"threshold": float("nan")}, "threshold must be a number"),
        ({"threshold": "0.9"}, "threshold must be a number"),
        ({"threshold": True}, "threshold must be a number"),
        ({"threshold": {}}, "map metric names"),
        ({"threshold": {"polite": -1}}, r"threshold\['polite'\]"),
        ({"tolerance": 3}, "write 0.03"),
        ({"tolerance": 1}, "write 0.01"),
        ({"max_error_rate": None}, "max_error_rate"),
        ({"metrics": "polite"}, r"metrics=\['polite'\]"),
        ({"metrics": []}, "metrics must list"),
        ({"baseline": ""}, "baseline must be"),
        ({"baseline": 7}, "baseline must be"),
        ({"must_pass_tag": ["a"]}, "one tag"),
        ({"strict": "no"}, "True or False"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(UsageError, match=message):
        Gate(**settings)
    with pytest.raises(UsageError, match=message):
        msgspec.structs.replace(Gate(), **settings)


@pytest.mark.parametrize(
    "gate",
    [
        Gate(),
        Gate(threshold=1, must_pass_tag=None),
        Gate(threshold={"a": 0.5}, baseline=Path("out"), tolerance=0, metrics=["a"], strict=True),
    ],
)
def test_a_gate_survives_json(gate):
    assert msgspec.json.decode(msgspec.json.encode(gate), type=Gate) == gate


def test_a_path_is_never_taken_for_a_branch(tmp_path):
    assert Gate(baseline=Path("main")).baseline != "main"
    assert Path(Gate(baseline=tmp_path).baseline) == tmp_path


@pytest.mark.parametrize("gate", [Gate(threshold={"polit": 0.9}), Gate(metrics=["polit"])])
def test_an_unknown_metric_is_refused(gate):
    with pytest.raises(UsageError, match="Did you mean 'polite'"):
        check_rules(gate, ["polite"])


def test_a_baseline_needs_a_tolerance():
    check_rules(Gate(baseline="main", tolerance=0), [])
    check_rules(Gate(stop_early=True), [])
    with pytest.raises(UsageError, match="--tolerance"):
        check_rules(Gate(baseline="main"), [])


def test_half_of_the_cases_must_pair():
    def objection(before, **options):
        roster = tally_of("P P P P", **options).roster
        return why_not_comparable(Gate(), roster, {"check": "v1"}, baseline_of(before))

    assert objection("P F") is None
    assert objection("P " * 100) is None
    assert "1 of the 4 selected cases pair with run before (3 added)" in objection("P")
    assert "3 edited" in objection("P P P P", edited={0, 1, 2})
    assert "3 errored in the baseline" in objection("EE EE EE EP")


@pytest.mark.parametrize(
    ("metrics", "versions", "problem"),
    [
        (["pass"], {"a": "v1", "b": "v1"}, None),
        (["pass"], {"a": "v1", "b": "v2"}, "'b' is gated, and has changed"),
        (["pass"], {"a": "v1"}, "'b' counted in run before"),
        (["pass"], {"a": "v1", "b": "v1", "c": "v1"}, "does not have it"),
        (["a"], {"a": "v1", "b": "v2", "c": "v1"}, None),
        (["b"], {"a": "v1", "b": "v2"}, "has changed"),
    ],
)
def test_gated_checks_must_be_unchanged(metrics, versions, problem):
    baseline = baseline_of("P", checks={"a": "P", "b": "P"})
    found = why_not_comparable(Gate(metrics=metrics), baseline.tally.roster, versions, baseline)
    assert found is None if problem is None else problem in found
